//! Debug information: finding it, and reading source lines and inlining from it.

mod callers;
mod debuginfod;
mod declared;
mod dwarf;
mod files;
mod hint;
mod inlines;
mod instances;
mod lines;
mod search;
mod source;

pub use debuginfod::Debuginfod;
pub use files::{DebugFiles, mini_debug_info};
pub use inlines::{EntryKey, InlinedFunction};
pub use instances::Instance;
pub use search::DebugSearch;
pub use source::{SourceFile, SourceRow};
