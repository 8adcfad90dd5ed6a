//! Snapshots and what is derived from them. No I/O and no clock.

mod code;
pub mod comparison;
mod costs;
mod coverage;
mod exposition;
mod groups;
pub mod histogram;
pub mod hunt;
mod interval;
mod key;
pub mod listing;
mod measured;
mod per;
mod ratio;
mod report;
mod run_totals;
mod scaled;
mod skipped;
mod slowest;
mod snapshot;
mod spread;
mod too_short;
mod trust;

#[cfg(test)]
pub mod sample;
#[cfg(test)]
mod tests;

pub use code::{CallKind, Code};
pub use costs::HitCosts;
pub use coverage::GAP_NOTE;
pub use exposition::*;
pub use groups::{CUT, Group, GroupKey, KeyValue, OTHER, UNKNOWN, UNREADABLE, label_name};
pub use interval::Interval;
pub use key::{FunctionKey, OwnedKey, file_name, merge_by_key};
pub use measured::{Measured, Scope, on_cpu_share};
pub use per::Requests;
pub use ratio::Ratio;
pub use report::{
    Costs, FunctionReport, GroupReport, Report, RunningProcess, ThreadReport, rfc3339,
};
pub use run_totals::RunTotals;
pub use scaled::{Scaled, assumed_variance, sum_variance};
pub use skipped::{SkipKind, Skipped, SkippedCode};
pub use slowest::{LongestWait, SlowCall, WaitState};
pub use snapshot::*;
pub use trust::{Level, Quality, Uncertainty};
