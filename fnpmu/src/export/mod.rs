//! Snapshots and reports as metrics, HTTP, tables, JSON and CSV.

mod client;
pub mod comparison;
mod csv;
pub mod fleet;
pub mod html;
pub mod http;
pub mod hunt;
mod metrics;
mod names;
mod pem;
pub mod recording;
pub mod slowest;
mod summary;
mod table;
mod text;
pub mod units;
mod writer;

#[cfg(test)]
mod tests;

pub use client::{Client, ClientArgs};
pub use names::distinct_names;
pub use summary::{counting_notes, function_notes, run_notes};
pub use table::{Align, Table};
pub use text::{printable, shorten, wrap};
pub use writer::{DEFAULT_WIDTH, Format, ReportWriter, json};
