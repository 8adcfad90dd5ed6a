//! `fnpmu validate`: proves the measurements on this machine, on workloads with known answers.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use super::Trial;
use super::check::{Check, Outcome, Status, table};
use super::workload::{Workload, two_cpus};
use crate::collect::{describe_host, read_cost_ns};
use crate::event::{self, DRAM_LOADS, PAGE_WALKS};
use crate::kernel::counter::Counters;
use crate::kernel::privilege;
use crate::logging;
use crate::model::{EventState, EventStatus, FORMAT, Host};
use crate::text::units::{counted, nanoseconds};
use crate::text::{printable, wrap};

const THREADS: [u64; 2] = [1, 4];
const MISSES: [&str; 5] = [
    "cache-misses",
    DRAM_LOADS,
    "dTLB-load-misses",
    PAGE_WALKS,
    "branch-misses",
];

#[derive(Serialize)]
pub struct Validation {
    format: u32,
    version: &'static str,
    host: Host,
    checks: Vec<Check>,
    /// What a probe takes to read each of these events once.
    read_ns: BTreeMap<&'static str, f64>,
    events: Vec<EventState>,
}

impl Validation {
    pub fn run() -> Result<Self> {
        privilege::require()?;
        logging::say("measuring built-in workloads");
        let mut all = Self {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION"),
            host: describe_host(),
            checks: Vec::new(),
            read_ns: BTreeMap::new(),
            events: Vec::new(),
        };
        let can_move = two_cpus()?.len() == 2;
        for threads in THREADS {
            let events = ["page-faults", "context-switches"];
            all.check(Workload::Requests, threads, 300, &events, |outcome| {
                let plain = events.map(|event| outcome.against_plain_counter(event));
                [outcome.of_requests(), plain.into()].concat()
            })?;
        }
        match can_move {
            true => all.check(
                Workload::Moves,
                4,
                200,
                &["page-faults", "cpu-migrations"],
                Outcome::of_moves,
            )?,
            false => {
                let checks = Outcome::default().of_moves().into_iter();
                all.checks
                    .extend(checks.map(|it| it.not_run("fnpmu may use only one CPU")));
            }
        }
        all.check(Workload::Empty, 1, 10_000, &["page-faults"], |outcome| {
            vec![outcome.of_empty()]
        })?;
        for threads in THREADS {
            all.check(
                Workload::Loops,
                threads,
                1000,
                &["instructions", "branches"],
                |outcome| {
                    let plain = outcome.against_plain_counter("instructions");
                    [outcome.of_loops(can_move), vec![plain]].concat()
                },
            )?;
        }
        for event in MISSES {
            all.check(Workload::Misses, 1, 20, &[event], |outcome| {
                vec![outcome.of_misses(event)]
            })?;
        }
        for name in ["page-faults", "instructions"] {
            if all.obstacle(name)?.is_none() {
                all.read_ns
                    .insert(name, read_cost_ns(&event::named(name)?)?);
            }
        }
        Ok(all)
    }

    /// Measures those of `events` that count here. The checks of the others are not run.
    fn check(
        &mut self,
        workload: Workload,
        threads: u64,
        rounds: u64,
        events: &[&'static str],
        checks_of: impl Fn(&Outcome) -> Vec<Check>,
    ) -> Result<()> {
        let (mut usable, mut obstacles) = (Vec::new(), BTreeMap::new());
        for &event in events {
            match self.obstacle(event)? {
                Some(obstacle) => drop(obstacles.insert(event, obstacle)),
                None => usable.push(event),
            }
        }
        let outcome = match usable.is_empty() {
            true => Outcome::default(),
            false => Trial::run(workload, threads, rounds, &usable)?,
        };
        for mut check in checks_of(&outcome) {
            if threads > 1 {
                check.name += &format!(", {threads} threads");
            }
            self.checks
                .push(match check.event.and_then(|it| obstacles.get(it)) {
                    Some(obstacle) => check.not_run(obstacle),
                    None => check,
                });
        }
        Ok(())
    }

    /// Why the event does not count here, if it does not.
    fn obstacle(&mut self, name: &str) -> Result<Option<String>> {
        let event = event::named(name)?;
        let known = self.events.iter().find(|state| state.name == event.name);
        let state = known
            .cloned()
            .map_or_else(|| Counters::assess(&event), Ok)?;
        if known.is_none() {
            self.events.push(state.clone());
        }
        Ok(state
            .reason
            .filter(|_| state.status != EventStatus::Counting))
    }

    fn count(&self, status: Status) -> usize {
        self.checks.iter().filter(|it| it.status == status).count()
    }

    pub fn has_failed(&self) -> bool {
        self.count(Status::Failed) > 0
    }

    pub fn text(&self) -> String {
        let Host {
            cpu_model, kernel, ..
        } = &self.host;
        let mut notes = Vec::new();
        let reasons = self
            .checks
            .iter()
            .filter_map(|it| Some((it.reason.as_ref()?, it.event?)));
        for (reason, events) in reasons.into_group_map().into_iter().sorted() {
            notes.push(format!(
                "Not run for {}: {reason}.",
                events.iter().unique().join(", ")
            ));
        }
        for EventState {
            name,
            meaning,
            status,
            ..
        } in &self.events
        {
            let meaning = meaning.iter().filter(|_| *status == EventStatus::Counting);
            notes.extend(meaning.map(|meaning| format!("{name} counts {meaning}.")));
        }
        for (event, ns) in &self.read_ns {
            notes.push(format!(
                "A probe takes {} to read {event}.",
                nanoseconds(*ns)
            ));
        }
        let notes = notes
            .iter()
            .flat_map(|note| wrap(&printable(note), 100))
            .join("\n");
        format!(
            "fnpmu {}, Linux {}, {}\n\n{}\n{notes}\n\n{} passed, {} failed and {} did not run.\n",
            self.version,
            printable(kernel),
            printable(cpu_model),
            table(&self.checks),
            counted(self.count(Status::Passed) as u64, "check"),
            self.count(Status::Failed),
            self.count(Status::NotRun),
        )
    }
}
