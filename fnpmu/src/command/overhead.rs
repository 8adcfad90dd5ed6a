//! `fnpmu overhead`: what one probed call costs on this machine.

use std::io::{self, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use fnpmu_common::Cookie;
use serde::Serialize;

use super::events::EventArgs;
use super::flags::FunctionArgs;
use super::notices;
use crate::code::{Conditions, Exit};
use crate::collect::{Cost, describe_host, probe_costs};
use crate::kernel::{Instance, Program, Reach, privilege};
use crate::model::{FORMAT, Host};
use crate::plan::Plan;
use crate::process::{Objects, Process};
use crate::render::json;
use crate::text::{Align, Table, printable, units};

/// Eight that every machine counts.
const SOFTWARE: &str = "page-faults,context-switches,cpu-migrations,minor-faults,major-faults,\
                        alignment-faults,emulation-faults,page-faults:u";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The events to read: software events, unless others are given
    #[command(flatten)]
    events: EventArgs,
    /// Rounds of 100 calls, for each figure
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// For benchmarks: hold empty programs on these functions until standard input ends
    #[arg(long, hide = true, num_args = 2, value_names = ["PID", "PATTERN"])]
    floor: Vec<String>,
}

#[derive(Serialize)]
struct Answer {
    format: u32,
    host: Host,
    events: Vec<String>,
    costs: Vec<Cost>,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    if let [pid, pattern] = &args.floor[..] {
        return hold_floor(pid.parse()?, pattern).map(|()| ExitCode::SUCCESS);
    }
    if args.events.is_default() {
        args.events.events = vec![SOFTWARE.into()];
    }
    let events = args.events.select()?.events;
    privilege::require()?;
    let mut counts: Vec<usize> = [0, 1, 2, 4]
        .into_iter()
        .filter(|count| *count < events.len())
        .collect();
    counts.push(events.len());
    let answer = Answer {
        format: FORMAT,
        costs: probe_costs(&events, &counts, args.rounds.into())?,
        host: describe_host(),
        events: events.into_iter().map(|event| event.name).collect(),
    };
    let text = if args.json {
        json(&answer, true)?
    } else {
        table(&answer)
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn table(answer: &Answer) -> String {
    let rows: Vec<_> = answer.costs.chunk_by(|a, b| a.events == b.events).collect();
    let kinds = rows[0].iter().map(|cost| {
        (
            format!("{} + {}", cost.entry, cost.exit_probe),
            Align::Right,
        )
    });
    let mut table = Table::new(
        [("entry + exit".to_owned(), Align::Left)]
            .into_iter()
            .chain(kinds),
    );
    for row in rows {
        let name = row[0].events.map_or("empty programs".into(), |count| {
            units::counted(count as u64, "event")
        });
        let cell = |cost: &Cost| {
            format!(
                "{:.2} ({:.2}-{:.2})",
                cost.median_ns / 1e3,
                cost.p10_ns / 1e3,
                cost.p90_ns / 1e3
            )
        };
        table.row([name].into_iter().chain(row.iter().map(cell)));
    }
    format!(
        "Microseconds per probed call: median (10th-90th percentile)\n{}, Linux {}\n\n{table}\n\
         Events, in the order that they are added: {}\n`fnpmu list` shows which entry and exit a function gets.\n",
        printable(&answer.host.cpu_model),
        printable(&answer.host.kernel),
        printable(&answer.events.join(", ")),
    )
}

/// The least that probing these functions can cost: the sites that fnpmu picks, and no work.
fn hold_floor(pid: u32, pattern: &str) -> Result<()> {
    let request = FunctionArgs {
        functions: vec![pattern.into()],
        ..FunctionArgs::default()
    }
    .request()?;
    let loaded = Objects::new(Vec::new(), false).of_process(&Process::open(pid)?)?;
    let plan = Plan::new(
        &request,
        loaded.objects,
        |_| true,
        Conditions::default(),
        None,
    )?;
    let instance = Instance::load(0, true, false)?;
    let mut links = Vec::new();
    for probes in plan
        .functions
        .iter()
        .map(|function| function.probes.as_ref().ok())
    {
        let probes = probes.context("a function cannot be probed")?;
        let mut sites = vec![(Program::Empty, &probes.entry.site)];
        match &probes.exit {
            Exit::Uretprobe => sites.push((Program::EmptyUretprobe, &probes.entry.site)),
            Exit::Returns(returns) => {
                sites.extend(returns.iter().map(|exit| (Program::Empty, &exit.site)))
            }
        }
        for (program, site) in sites {
            let (file, reach) = (
                plan.objects[site.object.0].file(),
                Reach::Process { pid, thread: pid },
            );
            links.push(instance.prober.attach(
                program,
                file,
                &[(site.offset, Cookie(0))],
                reach,
            )?);
        }
    }
    notices::say("measuring nothing");
    io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}
