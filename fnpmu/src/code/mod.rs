//! Machine code: control flow, safe probe sites and the proof that a uretprobe is harmless.
//!
//! [`decode`] turns bytes into instructions, and [`flow`] follows them to a summary of one function.
//! A [`Scope`] keeps those summaries for the objects of a process and combines them into [`Probes`].

mod critical;
mod decode;
mod entry;
mod flow;
mod go;
mod image;
mod known;
mod probes;
mod program;
mod proof;
mod region;
mod returns;
mod rust;
mod scope;
mod short_name;
#[cfg(test)]
mod tests;
mod unwind;
mod veto;

pub use probes::*;
pub use region::{Anchor, Bounds, Copies, Doubt, Mark, Refusal, Side};
pub use scope::Scope;
pub use unwind::UnwindIndex;
