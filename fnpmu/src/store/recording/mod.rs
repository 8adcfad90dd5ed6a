//! Recordings: snapshots, one after another, in a file. [`frame`] and [`codec`] define the format.
//!
//! Snapshots hold running totals, so any two of a run give the interval between them. A reader
//! decodes only those that it needs, and a damaged one merely joins two intervals.
//!
//! Every release must read the recordings of all earlier ones. A reader ignores JSON fields, flags
//! and kinds of frame that it does not know, so these can be added within a format. Any other change
//! gets a new format number, which older releases refuse.

mod codec;
mod frame;
mod memory;
mod period;
mod reader;
mod rotation;
mod writer;

#[cfg(test)]
mod tests;

pub use frame::{FrameTime, is_recording};
pub use memory::RecentSnapshots;
pub use period::{Moment, Period};
pub use reader::Recording;
pub use rotation::Rotation;
pub use writer::Recorder;
