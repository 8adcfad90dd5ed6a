//! Resolves the patterns that a user types to addresses, and turns symbols into labels.

mod demangle;
mod find;
mod glob;
mod inlined;
mod matcher;
mod moved;
mod nearest;
mod nesting;
mod pattern;
mod related;
mod shortlist;
mod spelling;
mod suffix;
#[cfg(test)]
mod tests;

pub use find::{Match, MatchKind, Search};
pub use glob::Glob;
pub use inlined::{Inlined, InlinedSearch};
pub use moved::Relation;
pub use nearest::nearest_names;
pub use pattern::Pattern;
