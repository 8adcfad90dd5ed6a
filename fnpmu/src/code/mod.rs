//! Machine code: control flow, safe probe sites and the proof that a uretprobe is harmless.
//!
//! [`decode`] turns bytes into instructions, and [`flow`] follows them to a summary of one function.
//! A [`Planner`] keeps those summaries for the objects of a process and combines them into
//! [`Probes`].

mod critical;
mod decode;
mod entry;
mod flow;
mod go;
mod image;
mod known;
mod planner;
mod probes;
mod program;
mod proof;
mod region;
mod returns;
mod rust;
mod short_name;
#[cfg(test)]
mod tests;
mod unwind;
mod veto;

pub use planner::Planner;
pub use probes::*;
pub use region::{Bounds, Caveat, Copies, EndLocation, Refusal, Side, Statement};
pub use unwind::UnwindIndex;
