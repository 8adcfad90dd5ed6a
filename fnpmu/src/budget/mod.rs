//! The overhead budget: which functions are measured in full, counted or sampled, when their
//! windows open, and how many calls went unseen.
//!
//! Skipping a call inside BPF would still pay for the trap, so only taking probes off saves time.
//! Nothing here touches the kernel or a clock. It all goes through a [`Machine`], which is the real
//! one or a simulation.

mod estimate;
mod governor;
mod guess;
mod ledger;
mod levels;
mod load;
mod machine;
mod predictor;
#[cfg(test)]
mod tests;
mod ties;

use std::collections::HashMap;

use fnpmu_common::FunctionId;

pub use governor::{Governor, MANY_FUNCTIONS};
pub use ledger::Ledger;
pub use machine::{FunctionMeter, Machine, PidClass, Probing, Rearranged, Spent, Usage, crowding};

use crate::model::{Level, Uncertainty};

const SECOND_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    /// The share of one CPU, or of the target's CPU time if that is more.
    pub own: Option<f64>,
    /// This target's part of the host's cap, in CPUs.
    pub host: Option<f64>,
}

impl Limits {
    /// The smaller of `own` and `host`, for a target that uses at most one CPU.
    pub fn tightest(&self) -> Option<f64> {
        self.own.into_iter().chain(self.host).reduce(f64::min)
    }
}

/// What a function's probes allow the budget to do with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// Each call passes its entry probe exactly once, so that probe alone can count it.
    #[default]
    Countable,
    /// It takes a frame to tell its calls apart, as for a region or a loop to the entry.
    Uncountable,
    /// `--inside` names it.
    Encloses,
    /// It counts only inside a function that encloses.
    Inside,
}

/// What the budget has done so far.
#[derive(Default)]
pub struct BudgetStatus {
    /// What the target has paid.
    pub paid_ns: u64,
    /// What fnpmu has spent on attaching and detaching.
    pub attach_ns: u64,
    pub allowed_ns: u64,
    /// The budget at which every call would have been measured, if any was not.
    pub budget_for_exact: Option<f64>,
    /// Whether the hooks are on only in windows, so that other calls have only their wall time.
    pub has_windowed_hooks: bool,
    /// An entry for each function that has ever been below the full level.
    pub unseen: HashMap<FunctionId, UnseenCalls>,
}

/// The calls of a function that are in none of its rows. No number here ever falls.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct UnseenCalls {
    pub level: Level,
    /// The time for which its calls were not measured.
    pub off_ns: u64,
    pub calls: f64,
    pub uncertainty: Uncertainty,
}
