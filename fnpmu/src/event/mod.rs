//! Perf's event syntax, turned into encodings.

mod encoding;

pub use encoding::{Bias, Encoding, Event, Source};
