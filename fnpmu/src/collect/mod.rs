//! Owns the kernel side: follows processes, drains the maps and publishes snapshots.

mod bias;
mod budget;
mod calibrate;
mod collector;
mod drain;
mod host;
mod job;
mod ledger;
mod legend;
mod overhead;
mod placement;
mod rigging;
mod series;
mod slowest;
mod sums;
mod targets;

pub use calibrate::Calibrator;
pub use collector::{Collector, Wake, wait};
pub use drain::Threads;
pub use host::describe as describe_host;
pub use job::{Job, TargetSpec};
pub use overhead::{Cost, probe_costs};
pub use sums::Sums;
