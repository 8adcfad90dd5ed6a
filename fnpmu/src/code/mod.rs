//! Machine code: control flow, safe probe sites and the proof that a uretprobe is harmless.

mod probes;

pub use probes::*;
