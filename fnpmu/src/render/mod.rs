//! Turns the model into output: tables, JSON, CSV, HTML, profiles and Prometheus metrics.

pub mod cells;
pub mod code;
pub mod comparison;
mod csv;
pub mod groups;
pub mod html;
pub mod hunt;
pub mod listing;
pub mod metrics;
mod names;
mod notes;
pub mod other;
pub mod profile;
pub mod slowest;
mod summary;
mod writer;

#[cfg(test)]
mod tests;

pub use names::{BUILD_ID_DIGITS, distinct_names};
use notes::Notes;
pub use summary::{
    COUNTED_ALONE, budget_note, counting_notes, coverage_notes, function_notes, run_notes,
    still_running_note,
};
pub use writer::{DEFAULT_WIDTH, Format, ReportWriter, json};
