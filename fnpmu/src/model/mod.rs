//! Snapshots and what is derived from them. No I/O and no clock.

mod snapshot;

pub use snapshot::*;
