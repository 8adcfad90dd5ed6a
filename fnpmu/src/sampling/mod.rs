//! Finds the functions in which an event happens, by sampling it. Nothing here attaches a probe.
//!
//! A [`Profiler`] samples the processes that `address_spaces` follows, at the period that `period`
//! chooses. `ranking` then sums the samples by function.

mod address_spaces;
mod event;
mod pattern;
mod period;
mod profiler;
mod ranking;

pub use event::SampledEvent;
pub use profiler::{Profiler, TargetState};
pub use ranking::RankedFunction;
