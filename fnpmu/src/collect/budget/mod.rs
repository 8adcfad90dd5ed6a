//! The overhead budget: quiet functions stay probed, and hot ones get windows.
//!
//! Skipping a call inside BPF would still pay for the trap, so only taking probes off saves time.

mod bucket;
mod estimate;
mod governor;
mod pace;
mod usage;
mod watch;

use std::collections::HashMap;

use anyhow::Result;
use fnpmu_common::FunctionId;

use bucket::TokenBucket;

pub use governor::Governor;
pub use watch::WatchBudget;

use super::bias::ProbeCosts;
use super::sums::UnprobedCalls;

/// All that the budget may do to a target's probes, and ask about them.
pub trait BudgetedProbes {
    fn set_budgeted(&mut self, is_budgeted: bool);
    /// Leaves only the quiet functions attached. Returns how many perf-event uprobes are being
    /// detached, and the functions whose probes the kernel has refused.
    fn regroup(&mut self, is_hot: &dyn Fn(FunctionId) -> bool) -> (usize, Vec<FunctionId>);
    /// Attaches the probes of `function` for a window, together with those of `enclosing`.
    fn open_window(&mut self, function: FunctionId, enclosing: &[FunctionId]) -> Result<()>;
    /// Detaches a window's probes, and returns how many of them are slow perf-event uprobes.
    fn close_window(&mut self, function: FunctionId) -> usize;
    /// Whether perf-event uprobes are still being detached. A global mutex lets only one go at a
    /// time (`perf_uprobe_destroy` in kernel/trace/trace_event_perf.c).
    fn is_congested(&self) -> bool;
    /// The processes that have probes of their own.
    fn pids(&self) -> Vec<u32>;
    /// The CPU time that fnpmu has spent on these probes so far.
    fn work_ns(&self) -> u64;
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    /// The share of one CPU, or of the target's CPU time if that is more.
    pub own: Option<f64>,
    /// This target's part of the host's cap, in CPUs.
    pub host: Option<f64>,
    /// The calibrated costs of the probes, in CPU time.
    pub costs: ProbeCosts,
}

impl Limits {
    /// The smaller of `own` and `host`, for a target that uses at most one CPU.
    pub fn tightest(&self) -> Option<f64> {
        self.own.into_iter().chain(self.host).reduce(f64::min)
    }
}

/// What the budget has done so far.
#[derive(Default)]
pub struct BudgetStatus {
    /// What the probes have cost, or `None` if there has never been a budget.
    pub spent_ns: Option<u64>,
    pub allowed_ns: u64,
    /// The estimates for each function that has been hot.
    pub unprobed: HashMap<FunctionId, UnprobedCalls>,
}
