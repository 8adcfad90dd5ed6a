//! The link sets of all of a target's processes and files.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use fnpmu_common::FunctionId;

use super::Outcome;
use super::links::{LinkSets, Tools};
use crate::collect::placement::{File, Placement};
use crate::kernel::{Prober, Reach, Reaper, thread_cpu_ns};

/// Under a budget, the functions of a target's first process are spread over this many sets. When
/// one turns hot, it goes on trapping while the rest of its set is placed again, so sets should be
/// small. But each takes descriptors, so further processes get fewer, down to the second number.
const SETS: (usize, usize) = (256, 16);

pub struct Scopes {
    pub(super) budgeted: bool,
    sets: HashMap<u64, LinkSets>,
    tools: Tools,
    /// CPU time spent on placing probes for the collector.
    placing_ns: u64,
    /// The first probes are in place. Placing those is no part of the budget.
    pub(super) started: bool,
}

impl Scopes {
    pub(super) fn new(prober: Prober) -> Self {
        let tools = Tools {
            reaper: Reaper::default(),
            prober,
            tag: 0,
        };
        Self {
            budgeted: false,
            sets: HashMap::new(),
            tools,
            placing_ns: 0,
            started: false,
        }
    }

    /// `wanted` can be a first part, of `planned` in all.
    pub(super) fn sync(
        &mut self,
        key: u64,
        reach: Reach,
        (wanted, planned): (&[Arc<Placement>], usize),
        is_hot: &dyn Fn(FunctionId) -> bool,
    ) -> Outcome {
        let prober = self.tools.prober.clone();
        // Nor is the verifier's work, when a program is first needed.
        let work_ns = || thread_cpu_ns().wrapping_sub(prober.loading_ns());
        let before = work_ns();
        let rank = self.sets.len() + usize::from(!self.has(key));
        let sets = self.sets.entry(key).or_insert_with(|| LinkSets::new(reach));
        sets.set_size = match (self.budgeted, SETS.0 / rank.pow(2)) {
            (false, _) => usize::MAX,
            (true, count) if count > SETS.1 => planned.div_ceil(count).max(1),
            (true, _) => planned.div_ceil(SETS.1).max(SETS.1),
        };
        let outcome = sets.sync(&mut self.tools, reach, wanted, is_hot);
        if self.started {
            self.placing_ns += work_ns().wrapping_sub(before);
        }
        outcome
    }

    pub(super) fn has(&self, key: u64) -> bool {
        self.sets.contains_key(&key)
    }

    pub(super) fn hung_on(&self, key: u64, tid: u32) -> bool {
        self.sets.get(&key).is_some_and(|sets| sets.hung_on(tid))
    }

    /// Returns whether there was anything to close.
    pub(super) fn close(&mut self, key: u64) -> bool {
        self.sets
            .remove(&key)
            .map(|sets| sets.close(&mut self.tools))
            .is_some()
    }

    /// Returns the functions that had probes in `files`.
    pub(super) fn strip(&mut self, files: &HashSet<File>) -> Vec<FunctionId> {
        let all = self.sets.values_mut();
        all.flat_map(|sets| sets.strip(&mut self.tools, files))
            .collect()
    }

    pub(super) fn is_removing(&self) -> bool {
        self.tools.reaper.backlog() > 0
    }

    pub fn set_budgeted(&mut self, budgeted: bool) {
        self.budgeted = budgeted;
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.sets.values().filter_map(LinkSets::pid)
    }

    /// CPU time that other threads than the budget's have spent on placing and removing probes.
    pub fn work_ns(&self) -> u64 {
        self.placing_ns + self.tools.reaper.cpu_ns()
    }

    /// Whether perf-event uprobes are still coming off. They do so one after the other.
    pub fn is_congested(&self) -> bool {
        !self.tools.prober.has_uprobe_multi() && self.tools.reaper.backlog() > 0
    }

    /// Returns how many perf-event uprobes are coming off, and the functions that have been left
    /// without probes.
    pub fn regroup(&mut self, is_hot: &dyn Fn(FunctionId) -> bool) -> (usize, Vec<FunctionId>) {
        let (mut slow, mut refused) = (0, Vec::new());
        for sets in self.sets.values_mut() {
            let outcome = sets.regroup(&mut self.tools, is_hot);
            slow += outcome.slow_detaches;
            refused.extend(
                outcome
                    .refused
                    .iter()
                    .map(|(placement, _)| placement.function),
            );
        }
        (slow, refused)
    }

    /// The probes of `escorts` go on and off with those of `function`.
    pub fn open_window(
        &mut self,
        function: FunctionId,
        escorts: &[FunctionId],
    ) -> anyhow::Result<()> {
        self.sets
            .values_mut()
            .try_for_each(|sets| sets.open_window(&mut self.tools, function, escorts))
    }

    /// Returns how many of its probes are perf events, which are slow to come off.
    pub fn close_window(&mut self, function: FunctionId) -> usize {
        self.sets
            .values_mut()
            .map(|sets| sets.close_window(&mut self.tools, function))
            .sum()
    }
}

impl Drop for Scopes {
    fn drop(&mut self) {
        self.sets
            .drain()
            .for_each(|(_, sets)| sets.close(&mut self.tools));
    }
}
