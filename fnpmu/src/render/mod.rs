//! Turns the model into output: tables, JSON, CSV, HTML and Prometheus metrics.

pub mod comparison;
mod csv;
pub mod html;
pub mod hunt;
pub mod listing;
pub mod metrics;
mod names;
pub mod slowest;
mod summary;
mod writer;

#[cfg(test)]
mod tests;

pub use names::distinct_names;
pub use summary::{counting_notes, function_notes, ratio_text, run_notes};
pub use writer::{DEFAULT_WIDTH, Format, ReportWriter, json};
