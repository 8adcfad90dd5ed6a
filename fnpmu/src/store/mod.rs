//! The files that users keep: recordings and JSON reports. Every released format must go on opening.

pub mod recording;
mod report;

pub use report::parse_report;
