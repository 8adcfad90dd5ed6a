//! The link sets of all of a target's processes and files.

mod sets;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use fnpmu_common::FunctionId;

use self::sets::{Attacher, LinkSets};
use crate::collect::placement::{File, Placement};
use crate::kernel::{LinkCloser, ProbeScope, Prober, thread_cpu_ns};

/// Under a budget, the functions of a target's first process are spread over this many sets. When
/// one turns hot, it goes on trapping while the rest of its set is attached again, so sets should
/// be small. But each takes descriptors, so further processes get fewer, down to `MIN_SETS`.
const MAX_SETS: usize = 256;
const MIN_SETS: usize = 16;

/// What [`Links::sync`] has done.
#[derive(Default)]
pub struct Outcome {
    /// The placements that were not wanted before.
    pub added: Vec<Arc<Placement>>,
    pub refused: Vec<(Arc<Placement>, anyhow::Error)>,
    /// How many perf-event uprobes have begun to be detached.
    slow_detaches: usize,
}

pub struct Links {
    pub(super) budgeted: bool,
    sets: HashMap<u64, LinkSets>,
    attacher: Attacher,
    /// The CPU time spent on attaching probes for the collector.
    placing_ns: u64,
    /// Whether the first probes are attached. Attaching those is not charged to the budget.
    pub(super) started: bool,
}

impl Links {
    pub(super) fn new(prober: Prober) -> Self {
        let attacher = Attacher {
            closer: LinkCloser::default(),
            prober,
            tag: 0,
        };
        Self {
            budgeted: false,
            sets: HashMap::new(),
            attacher,
            placing_ns: 0,
            started: false,
        }
    }

    /// Attaches `wanted` under `key`. It can be the first part of `planned` placements in all.
    pub(super) fn sync(
        &mut self,
        key: u64,
        scope: ProbeScope,
        wanted: &[Arc<Placement>],
        planned: usize,
        is_hot: &dyn Fn(FunctionId) -> bool,
    ) -> Outcome {
        let prober = self.attacher.prober.clone();
        // Leave BPF verification time out of the attach cost that the budget is charged.
        let work_ns = || thread_cpu_ns().wrapping_sub(prober.loading_ns());
        let before = work_ns();
        let rank = self.sets.len() + usize::from(!self.has(key));
        let sets = self.sets.entry(key).or_insert_with(|| LinkSets::new(scope));
        sets.set_size = match (self.budgeted, MAX_SETS / rank.pow(2)) {
            (false, _) => usize::MAX,
            (true, count) if count > MIN_SETS => planned.div_ceil(count).max(1),
            (true, _) => planned.div_ceil(MIN_SETS).max(MIN_SETS),
        };
        let outcome = sets.sync(&mut self.attacher, scope, wanted, is_hot);
        if self.started {
            self.placing_ns += work_ns().wrapping_sub(before);
        }
        outcome
    }

    pub(super) fn has(&self, key: u64) -> bool {
        self.sets.contains_key(&key)
    }

    pub(super) fn is_tied_to(&self, key: u64, tid: u32) -> bool {
        self.sets.get(&key).is_some_and(|sets| sets.is_tied_to(tid))
    }

    /// Detaches all probes under `key`, and returns whether there were any.
    pub(super) fn close(&mut self, key: u64) -> bool {
        self.sets
            .remove(&key)
            .map(|sets| sets.close(&mut self.attacher))
            .is_some()
    }

    /// Begins to detach all probes in `files`, and returns the functions that had some.
    pub(super) fn detach_from(&mut self, files: &HashSet<File>) -> Vec<FunctionId> {
        let all = self.sets.values_mut();
        all.flat_map(|sets| sets.detach_from(&mut self.attacher, files))
            .collect()
    }

    pub(super) fn is_removing(&self) -> bool {
        self.attacher.closer.backlog() > 0
    }

    pub fn set_budgeted(&mut self, budgeted: bool) {
        self.budgeted = budgeted;
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.sets.values().filter_map(LinkSets::pid)
    }

    /// The CPU time that threads other than the budget's have spent on attaching and detaching.
    pub fn work_ns(&self) -> u64 {
        self.placing_ns + self.attacher.closer.cpu_ns()
    }

    /// Whether perf-event uprobes are still being detached. A global mutex lets only one go at a
    /// time (`perf_uprobe_destroy` in kernel/trace/trace_event_perf.c).
    pub fn is_congested(&self) -> bool {
        !self.attacher.prober.has_uprobe_multi() && self.attacher.closer.backlog() > 0
    }

    /// Leaves only the quiet functions attached. Returns how many perf-event uprobes are being
    /// detached, and the functions whose probes the kernel has refused.
    pub fn regroup(&mut self, is_hot: &dyn Fn(FunctionId) -> bool) -> (usize, Vec<FunctionId>) {
        let (mut slow, mut refused) = (0, Vec::new());
        for sets in self.sets.values_mut() {
            let outcome = sets.regroup(&mut self.attacher, is_hot);
            slow += outcome.slow_detaches;
            let placements = outcome.refused.iter().map(|(placement, _)| placement);
            refused.extend(placements.map(|placement| placement.function));
        }
        (slow, refused)
    }

    /// Attaches the probes of `function` for a window, together with those of `enclosing`.
    pub fn open_window(
        &mut self,
        function: FunctionId,
        enclosing: &[FunctionId],
    ) -> anyhow::Result<()> {
        self.sets
            .values_mut()
            .try_for_each(|sets| sets.open_window(&mut self.attacher, function, enclosing))
    }

    /// Detaches a window's probes, and returns how many of them are slow perf-event uprobes.
    pub fn close_window(&mut self, function: FunctionId) -> usize {
        self.sets
            .values_mut()
            .map(|sets| sets.close_window(&mut self.attacher, function))
            .sum()
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.sets
            .drain()
            .for_each(|(_, sets)| sets.close(&mut self.attacher));
    }
}
