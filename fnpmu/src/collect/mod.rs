//! Owns the kernel side: follows processes, drains the maps and publishes snapshots.

mod bias;
mod calibrate;
mod collector;
mod drain;
mod event_layout;
mod executor;
mod host;
mod job;
mod keys;
mod links;
mod overhead;
mod placement;
mod prices;
mod rewrites;
mod series;
mod slowest;
mod sums;
mod targets;
#[cfg(test)]
mod tests;
mod totals;
mod watch_budget;
mod world;

pub use calibrate::hit_costs;
pub use collector::{Collector, Wake, wait};

pub use host::describe as describe_host;
pub use job::{Job, Mode, TargetSpec, Threads};
pub use overhead::{Cost, probe_costs, read_cost_ns};
