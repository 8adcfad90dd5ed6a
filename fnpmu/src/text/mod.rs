//! Text for people: escaping users' strings, rounding numbers, and aligning columns.

mod escape;
mod table;
#[cfg(test)]
mod tests;
pub mod time;
pub mod units;

pub use escape::{is_active, printable, printable_lines, shorten, wrap};
pub use table::{Align, Table};
