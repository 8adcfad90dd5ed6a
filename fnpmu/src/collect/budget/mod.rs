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

use fnpmu_common::FunctionId;

use bucket::TokenBucket;

pub use governor::Governor;
pub use watch::WatchBudget;

use super::bias::ProbeCosts;
use super::sums::UnprobedCalls;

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
