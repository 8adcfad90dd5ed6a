//! Resolves the patterns that a user types to addresses, and turns symbols into labels.

mod cpp;
mod demangle;
mod find;
mod glob;
mod import_path;
mod inlined;
mod matcher;
mod moved;
mod nearest;
mod pattern;
mod related;
mod rust;
mod shortlist;
mod spelling;
mod suffix;
#[cfg(test)]
mod tests;

pub use find::{Match, MatchKind, Search, readable};
pub use glob::Glob;
pub use inlined::{Inlined, InlinedSearch};
pub use moved::Relation;
pub use nearest::nearest_names;
pub use pattern::Pattern;
