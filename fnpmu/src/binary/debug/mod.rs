//! Debug information: finding it, and reading source lines and inlining from it.

mod debuginfod;
mod dwarf;
mod files;
mod hint;
mod inlines;
mod lines;
mod places;

pub use debuginfod::Debuginfod;
pub use files::{DebugFiles, mini_debug_info};
pub use inlines::InlinedFunction;
pub use places::DebugSearch;
