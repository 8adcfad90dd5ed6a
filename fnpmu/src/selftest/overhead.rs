//! The measurements of `fnpmu overhead`: what one probed call costs on this machine.

use std::io::{self, Read};
use std::iter::once;

use anyhow::{Context, Result};
use fnpmu_common::{FunctionId, Probe};
use serde::Serialize;

use crate::code::{Conditions, Exit};
use crate::collect::{Cost, describe_host, probe_costs};
use crate::config::EventRequest;
use crate::event::{self, Machine};
use crate::kernel::{AttachPoint, Instance, Needs, ProbeScope, Program, privilege};
use crate::model::{FORMAT, Host};
use crate::plan::Plan;
use crate::process::{Objects, Process};
use crate::text::{Align, Table, printable, units};
use crate::{logging, session};

/// Eight events that every machine counts.
const SOFTWARE_EVENTS: &str = "page-faults,context-switches,cpu-migrations,minor-faults,\
                               major-faults,alignment-faults,emulation-faults,page-faults:u";

#[derive(Serialize)]
pub struct CallCosts {
    format: u32,
    host: Host,
    events: Vec<String>,
    costs: Vec<Cost>,
}

impl CallCosts {
    /// Measures each kind of probe with none, one, two, four and all of the `wanted` events.
    pub fn measure(mut wanted: EventRequest, rounds: u16) -> Result<Self> {
        if wanted.lists.is_empty() && wanted.presets.is_empty() {
            wanted.lists.push(SOFTWARE_EVENTS.into());
        }
        let events = event::select(&wanted.lists, &wanted.presets, &Machine::discover())?.events;
        privilege::require()?;
        let fewer = [0, 1, 2, 4].into_iter().filter(|it| *it < events.len());
        let counts = Vec::from_iter(fewer.chain([events.len()]));
        Ok(Self {
            format: FORMAT,
            costs: probe_costs(&events, &counts, rounds.into())?,
            host: describe_host(),
            events: events.into_iter().map(|event| event.name).collect(),
        })
    }

    pub fn table(&self) -> String {
        let [emulated, stepped] = ["emulated", "stepped"].map(|entry| self.table_for(entry));
        format!(
            "Microseconds per probed call: median (10th-90th percentile)\n{}, Linux {}\n\n{emulated}\n{stepped}\n\
             Events, in the order that they are added: {}\n`fnpmu list` shows which entry and exit a function gets.\n",
            printable(&self.host.cpu_model),
            printable(&self.host.kernel),
            printable(&self.events.join(", ")),
        )
    }

    /// The costs with one kind of entry: a column for each exit, and a row for each set of events.
    fn table_for(&self, entry: &str) -> Table {
        let costs = Vec::from_iter(self.costs.iter().filter(|it| it.entry == entry));
        let rows = Vec::from_iter(costs.chunk_by(|a, b| a.events == b.events));
        let heading = |it: &&Cost| (format!("{} exit", it.exit_probe), Align::Right);
        let first = (format!("{entry} entry"), Align::Left);
        let mut table = Table::new(once(first).chain(rows[0].iter().map(heading)));
        for row in rows {
            let name = match row[0].events {
                Some(count) => units::counted(count as u64, "event"),
                None => "empty programs".into(),
            };
            let cell = |cost: &&Cost| {
                let [median, p10, p90] =
                    [cost.median_ns, cost.p10_ns, cost.p90_ns].map(|ns| ns / 1e3);
                format!("{median:.2} ({p10:.2}-{p90:.2})")
            };
            table.row(once(name).chain(row.iter().map(cell)));
        }
        table
    }
}

/// Keeps empty BPF programs on the sites that fnpmu would probe, until standard input ends. To a
/// benchmark, that shows the least that probing these functions can cost.
pub fn attach_empty_programs(pid: u32, pattern: &str) -> Result<()> {
    let request = session::request(&[pattern.into()])?;
    let loaded = Objects::new(Vec::new(), false).of_process(&Process::open(pid)?)?;
    let conditions = Conditions::default();
    let plan = Plan::new(&request, loaded.objects, |_| true, conditions, None)?;
    let instance = Instance::load(0, true, Needs::default())?;
    let mut links = Vec::new();
    for function in &plan.functions {
        let probes = function.probes.as_ref().ok();
        let probes = probes.context("a function cannot be probed")?;
        let mut sites = Vec::from_iter(probes.sites().map(|site| (Program::Empty, site)));
        if probes.exit == Exit::Uretprobe {
            sites.push((Program::EmptyUretprobe, &probes.entry.site));
        }
        for (program, site) in sites {
            let file = plan.objects[site.object.0].file();
            let offsets = [AttachPoint::new(site.offset, Probe::new(FunctionId::NONE))];
            let scope = ProbeScope::Process { pid, thread: pid };
            links.push(instance.prober.attach(program, file, &offsets, scope)?);
        }
    }
    logging::say("measuring nothing");
    io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}
