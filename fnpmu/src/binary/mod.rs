//! ELF files, their debug information and the names of their functions.
//!
//! Any user's process can map any bytes, so every file is read as hostile: through `pread`, never
//! `mmap`, and within the bounds in [`limits`].

mod address;
mod dynamic;
mod elf;
mod glob;
mod go;
mod limits;
mod matching;
mod object;
mod pattern;
mod relocations;
mod search;
mod source;
mod symbols;
mod symtab;
mod unusable;

pub use self::object::Object;
pub use address::{FileOffset, LinkAddress, RuntimeAddress};
pub use elf::{Arch, Section};
pub use go::GoInfo;
pub use matching::{Match, MatchKind, nearest_names};
pub use pattern::Pattern;
pub use relocations::{Relocation, RelocationTarget};
pub use search::{DebugSearch, open_regular};
pub use symbols::{Symbol, SymbolKind};
pub use unusable::Unusable;
