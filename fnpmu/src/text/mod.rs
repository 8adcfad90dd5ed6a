//! Text from and for people: decoding files, escaping strings, rounding numbers, aligning columns.

mod escape;
mod file;
pub mod parse;
mod table;
#[cfg(test)]
mod tests;
pub mod time;
pub mod units;

pub use escape::{is_active, paragraph, printable, printable_lines, shorten, wrap};
pub use file::{decode, read_small_file};
pub use table::{Align, Table};
