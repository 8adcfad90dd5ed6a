//! Text from and for people: decoding files, escaping strings, rounding numbers, aligning columns.

mod escape;
mod file;
mod names;
pub mod parse;
mod table;
#[cfg(test)]
mod tests;
pub mod time;
pub mod units;

pub use escape::{is_active, paragraph, printable, printable_lines, wrap};
pub use file::{decode, read_small_file};
pub use names::{shorten, shorten_apart};
pub use table::{Align, Table};
