//! Recordings: snapshots, one after another, in a file. `docs/recordings.md` defines the format.
//!
//! Snapshots hold running totals, so any two of a run give the interval between them. A reader
//! decodes only those that it needs, and a damaged one merely joins two intervals.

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
