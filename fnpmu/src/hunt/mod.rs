//! Finds the functions in which an event happens, by sampling it. Nothing here places a probe.
//!
//! A [`Survey`] samples the processes that `territory` follows, at the period that `pace` chooses.
//! `ranking` then gives the samples the names that `naming` finds for them.

mod naming;
mod pace;
mod ranking;
mod subject;
mod survey;
mod territory;

pub use ranking::Ranked;
pub use subject::Subject;
pub use survey::{Start, Survey};
