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
mod places;
mod source;

pub use debuginfod::Debuginfod;
pub use files::{DebugFiles, mini_debug_info};
pub use inlines::{InlinedFunction, Key};
pub use instances::Instance;
pub use places::DebugSearch;
pub use source::{SourceFile, SourceRow};
