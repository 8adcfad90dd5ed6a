//! Debug information: finding it, and reading source lines and inlining from it.

mod callers;
mod copies;
mod debuginfod;
mod declared;
mod dwarf;
mod entries;
mod files;
mod frames;
mod hint;
mod inlines;
mod instances;
mod lines;
mod search;
mod source;
mod split;

pub use copies::{InlinedCopies, InlinedCopy, Position};
pub use debuginfod::Debuginfod;
pub use files::DebugFiles;
pub use inlines::{FunctionKind, InlineIndex, InlinedFunction};
pub use instances::Instance;
pub use search::DebugSearch;
pub use source::{SourceFile, SourceRow};
