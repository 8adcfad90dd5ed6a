//! A kernel that keeps links, closes them slowly, and fails when an ordering rule is broken.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use fnpmu_common::FunctionId;

use crate::collect::links::{Kernel, LinkRequest};
use crate::collect::placement::File;
use crate::kernel::{ProbeScope, Program, Urgency};

/// A function in a process.
pub type Probed = (u32, FunctionId);

pub struct Link {
    pub file: File,
    /// `None` is every process.
    pid: Option<u32>,
    /// The functions whose entries it probes all the time.
    entries: Vec<FunctionId>,
    exits: Vec<FunctionId>,
    tag: u64,
}

#[derive(Default)]
pub struct Simulated {
    pub open: BTreeMap<u64, Link>,
    pub closing: Vec<Link>,
    last_link: u64,
    uses_perf_events: bool,
    /// The functions whose entry probes are on only in windows.
    pub sampled: BTreeSet<FunctionId>,
    /// The processes that run, with the functions in the files that each has mapped.
    pub running: BTreeSet<Probed>,
    /// What has been probed, and has had no reason since to lose its probes.
    pub promised: BTreeSet<Probed>,
    /// What has lost its probes since its open calls were last forgotten.
    pub gaps: BTreeSet<Probed>,
    /// How often a rule had something to decide.
    pub successions: u32,
    pub forgettings: u32,
}

impl Link {
    fn covers(&self, (pid, function): Probed) -> bool {
        self.pid.is_none_or(|own| own == pid) && self.entries.contains(&function)
    }
}

impl Simulated {
    pub fn new(uses_perf_events: bool) -> Self {
        Self {
            uses_perf_events,
            ..Self::default()
        }
    }

    pub fn covers(&self, probed: Probed) -> bool {
        self.open.values().any(|link| link.covers(probed))
    }

    pub fn has_exit(&self, (pid, function): Probed) -> bool {
        let mut links = self.open.values();
        links.any(|link| link.pid.is_none_or(|own| own == pid) && link.exits.contains(&function))
    }
}

impl Kernel for Simulated {
    type Link = u64;

    fn attach(&mut self, request: &LinkRequest, scope: ProbeScope, tag: u64) -> Result<u64> {
        let file = request.file();
        let mut all = self.open.values().chain(&self.closing);
        assert!(
            !all.any(|link| link.file.inode() == file.inode() && link.file != file),
            "rule 3: a probe has gone into an inode that has stale ones"
        );
        let functions = |wanted: Program| match request {
            LinkRequest::Points {
                program, points, ..
            } if *program == wanted => points.iter().map(|point| point.probe.function()).collect(),
            _ => Vec::new(),
        };
        let (mut entries, exits) = (functions(Program::Enter), functions(Program::Exit));
        entries.retain(|function| !self.sampled.contains(function));
        let pid = match scope {
            ProbeScope::Process { pid, .. } => Some(pid),
            ProbeScope::AllProcesses => None,
        };
        let link = Link {
            file,
            pid,
            entries,
            exits,
            tag,
        };
        assert!(
            !self.gaps.iter().any(|gap| link.covers(*gap)),
            "rule 2: probes have come back after a gap, and open calls were not forgotten"
        );
        let is_twin = |other: &&Link| {
            other.pid == pid && other.entries.iter().any(|it| link.entries.contains(it))
        };
        for predecessor in self.open.values().filter(is_twin) {
            assert_ne!(predecessor.tag, tag, "a call would count twice");
            self.successions += 1;
        }
        self.last_link += 1;
        self.open.insert(self.last_link, link);
        Ok(self.last_link)
    }

    fn close(&mut self, _: File, link: u64, _: Urgency) -> usize {
        let link = self.open.remove(&link).unwrap();
        let lost = self
            .running
            .iter()
            .filter(|it| link.covers(**it) && !self.covers(**it));
        for lost in Vec::from_iter(lost.copied()) {
            assert!(
                !self.promised.contains(&lost),
                "rule 1: {lost:?} has lost its probes before it had a successor"
            );
            self.gaps.insert(lost);
        }
        self.closing.push(link);
        0
    }

    fn forget_open_calls(&mut self, function: FunctionId) {
        self.forgettings += 1;
        self.gaps.retain(|(_, other)| *other != function);
    }

    fn uses_perf_events(&self, _: ProbeScope) -> bool {
        self.uses_perf_events
    }
}
