//! From what a user types to addresses, and from symbols to the labels that a user reads.

mod demangle;
mod glob;
mod inlined;
mod matching;
mod nearest;
mod nesting;
mod pattern;
mod selector;
mod spelling;
mod suffix;
#[cfg(test)]
mod tests;

pub use glob::Glob;
pub use inlined::Inlined;
pub use matching::{Match, MatchKind};
pub use nearest::nearest_names;
pub use pattern::Pattern;
