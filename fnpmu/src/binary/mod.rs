//! ELF files, their debug information and the names of their functions.
//!
//! Any user's process can map any bytes, so every file is read as hostile: through `pread`, never
//! `mmap`, and within the bounds in [`limits`].

mod address;
mod debug;
mod elf;
#[cfg(any(test, fuzzing))]
pub mod exercise;
mod go;
mod limits;
mod markers;
mod names;
mod object;
mod open;
mod symbols;
#[cfg(test)]
mod tests;
mod unusable;

pub use self::object::{Inode, Object};
pub use address::{FileOffset, LinkAddress, RuntimeAddress};
pub use debug::{DebugSearch, FunctionKind, InlinedCopies, InlinedCopy, Position};
pub use debug::{Instance, SourceFile, SourceRow};
pub use elf::Arch;
pub use elf::relocations::RelocationTarget;
pub use go::{GoFrame, GoInfo};
pub use limits::LIBRARIES as MAX_LIBRARIES;
pub use markers::Marker;
pub use names::{Glob, Match, MatchKind, Pattern, Search, nearest_names, readable};
pub use names::{Inlined, InlinedSearch, Relation};
pub use open::open_regular;
pub use symbols::{Symbol, SymbolKind};
pub use unusable::Unusable;
