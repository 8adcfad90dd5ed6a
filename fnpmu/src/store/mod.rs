//! The files that users keep: recordings and JSON reports. Every released format must go on opening.

mod readers;
pub mod recording;
mod report;

pub use readers::Readers;
pub use report::{Saved, parse_report, parse_saved, read_json};
