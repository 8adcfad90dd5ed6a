//! Finds the functions in which an event happens, by sampling it. Nothing here attaches a probe.
//!
//! A [`Profiler`] samples the processes that `address_spaces` follows, at the period that `period`
//! chooses. `ranking` then sums the samples by function, and `stacks` finds their callers.

mod address_spaces;
mod code;
mod event;
mod lines;
mod pattern;
mod perf_map;
mod period;
mod profiler;
mod ranking;
mod stacks;

pub use code::Function;
pub use event::SampledEvent;
pub use profiler::{Detail, Profiler, TargetState};
pub use ranking::RankedFunction;
