//! Owns the kernel side: follows processes, drains the maps and publishes snapshots.

mod attachment;
mod bias;
mod calibrate;
mod collector;
mod drain;
mod host;
mod job;
mod ledger;
mod legend;
mod placement;
mod series;
mod sums;
mod target;

pub use calibrate::Bench;
pub use collector::{Collector, Wake};
pub use drain::Threads;
pub use job::{Job, TargetSpec};
pub use sums::Sums;
