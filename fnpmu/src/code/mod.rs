//! Machine code: control flow, and the sites at which it is safe and cheap to probe.
//!
//! [`decode`] turns bytes into instructions, and [`flow`] follows them to a summary of one function.
//! A [`Planner`] keeps those summaries for the objects of a process and combines them into
//! [`Probes`].

mod arguments;
mod copiers;
mod copies;
mod critical;
mod decode;
mod entry;
mod fibers;
mod flow;
mod go;
mod guard_sites;
mod image;
mod known;
mod outlined;
mod planner;
mod probes;
mod program;
mod region;
mod returns;
mod short_name;
mod symbolizer;
#[cfg(test)]
mod tests;
mod unwind;

pub use arguments::{Abi, marker_argument};
pub use copies::{Begin, CopyProbes, CopyRequest, Crossing, Start};
pub use fibers::{Fibers, Switch, imports_fiber_switch};
pub use go::shares_go_runtime;
pub use planner::Planner;
pub use probes::*;
pub use region::{Bounds, Caveat, Copies, EndLocation, Refusal, Side, Statement};
pub use symbolizer::Symbolizer;
pub use unwind::{UnwindIndex, unwind_rules};
pub use {
    copiers::{checks_own_code, known_copier},
    guard_sites::{GuardSite, guard_sites},
};
