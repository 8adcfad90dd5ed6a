//! `fnpmu demo`: the daemon, `top` and a report, on a workload whose answers are known.

mod workload;

use std::io::{self, IsTerminal, Write};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::workload::{ANSWERS, THREADS};
use super::daemon::Daemon;
use super::flags::{MeasureArgs, duration};
use super::session::{Role, Session};
use super::{notices, output};
use crate::collect::Threads;
use crate::config::Budget;
use crate::event::Machine;
use crate::kernel::privilege;
use crate::model::{Report, Scope, Snapshot};
use crate::render::{Format, ReportWriter};
use crate::source::ClientArgs;
use crate::text::time::format_duration;
use crate::text::{Align, Table, units};
use crate::top::{self, Options, Source};

const REFRESH: Duration = Duration::from_millis(500);
/// A thread's first calls also fault in code and stack.
const TOLERANCE: f64 = 0.01;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Stop after this long [default: until q is pressed, or 2s without a terminal]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// Be the program that is measured
    #[arg(long, hide = true)]
    workload: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.workload {
        return workload::run().map(|()| ExitCode::SUCCESS);
    }
    privilege::require()?;
    // In a group of its own, it outlives Ctrl-C and can still tell its count. It ends with its input.
    let mut child = Command::new(std::env::current_exe()?)
        .args(["demo", "--workload"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .process_group(0)
        .spawn()
        .context("cannot start the demo's workload")?;
    let mut measure = MeasureArgs {
        wait: true,
        ..MeasureArgs::default()
    };
    measure.target.pid = vec![child.id()];
    measure.max_overhead = Some(Budget::OFF);
    measure.functions.functions = ANSWERS
        .iter()
        .map(|(name, ..)| (*name).to_owned())
        .collect();
    measure.events.events = vec!["page-faults,context-switches".into()];
    if Machine::discover().has_pmu() {
        measure.events.presets = vec!["basic".into()];
    }
    let daemon = Daemon::start(
        Session::start(&measure, Role::Interactive, Threads::Live)?,
        REFRESH / 2,
        true,
    )?;
    child
        .stdin
        .as_mut()
        .context("the workload has no input")?
        .write_all(b"\n")?;

    if io::stdout().is_terminal() && io::stdin().is_terminal() {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let source = Source::Remote(
            listener.local_addr()?.to_string(),
            ClientArgs::default().client()?,
        );
        daemon.listen(listener, "/metrics", Default::default())?;
        notices::hold(|| {
            top::run(
                source,
                Options {
                    duration: args.duration,
                    ..Options::every(REFRESH)
                },
            )
        })?;
    } else {
        let time = args.duration.unwrap_or(Duration::from_secs(2));
        notices::say(&format!(
            "measuring {THREADS} threads for {}",
            format_duration(time)
        ));
        std::thread::sleep(time);
    }

    let output = child.wait_with_output()?;
    let requests = String::from_utf8_lossy(&output.stdout)
        .trim()
        .parse()
        .context("the workload failed")?;
    let snapshot = daemon.stop()?.collector.snapshot(false)?;
    output::fitted(ReportWriter::new(
        Box::new(io::stdout()),
        Format::Table,
        false,
    ))
    .write(&Report::of_interval(None, &snapshot))?;
    let (table, agrees) = compare(&snapshot, requests);
    writeln!(
        io::stdout(),
        "\nKnown answers, from {THREADS} threads that sleep inside these functions:\n\n{table}"
    )?;
    ensure!(
        agrees,
        "the measurements differ from the known answers: `fnpmu doctor` may say why"
    );
    writeln!(
        io::stdout(),
        "They agree. Try your own program: sudo fnpmu stat -p PID -f FUNCTION"
    )?;
    Ok(ExitCode::SUCCESS)
}

fn compare(snapshot: &Snapshot, requests: u64) -> (Table, bool) {
    let columns = [
        ("function", Align::Left),
        ("quantity", Align::Left),
        ("known", Align::Right),
        ("measured", Align::Right),
    ];
    let mut table = Table::new(columns);
    let mut agrees = true;
    for (name, total, own) in ANSWERS {
        let function = snapshot
            .functions
            .iter()
            .find(|function| function.function == name);
        let calls = function.map(|function| function.calls);
        agrees &= calls == Some(requests);
        table.row([
            name,
            "calls",
            &units::count(requests),
            &calls.map_or(units::DASH.into(), units::count),
        ]);
        let quantities = [
            ("page faults per call", total, Scope::Total),
            ("  without its callees", own, Scope::Own),
        ];
        for (quantity, known, scope) in
            quantities
                .into_iter()
                .take(if own == total { 1 } else { 2 })
        {
            let measured =
                function.and_then(|function| function.events.get("page-faults")?.per_call(scope));
            agrees &= measured
                .is_some_and(|value| (value - known as f64).abs() <= TOLERANCE * total as f64);
            let measured = measured.map_or(units::DASH.into(), |value| format!("{value:.3}"));
            table.row(["", quantity, &known.to_string(), &measured]);
        }
    }
    (table, agrees)
}
