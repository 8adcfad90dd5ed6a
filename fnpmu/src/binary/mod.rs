//! ELF files, their debug information and the names of their functions.
//!
//! Any user's process can map any bytes, so every file is read as hostile: through `pread`, never
//! `mmap`, and within the bounds in [`limits`].
//!
//! These are the medians of 5 runs of `fnpmu list FILE -f PATTERN`, with the file in the page cache,
//! for a release build on a 2-core AMD EPYC KVM guest with Linux 7.3. The rows without DWARF ran at
//! nice -15 with both cores busy.
//!
//! | File | Pattern | Time | Peak memory |
//! |---|---|---|---|
//! | `libLLVM.so.22.1`: 150 MB, 57,000 symbols | `llvm::Module::getFunction` | 0.09 s | 41 MiB |
//! | | `llvm::Module::*` | 0.10 s | 42 MiB |
//! | | a typo, with suggestions | 0.32 s | 24 MiB |
//! | Generated, 25,000 C++ methods | one that selects 100 | 0.02 s | 13 MiB |
//! | 100,000 methods | | 0.09 s | 25 MiB |
//! | 400,000 methods | | 0.47 s | 84 MiB |
//! | Generated, 100,000 C functions, 52 MB of DWARF from `gcc -O1 -g` | a function with its own code | 0.84 s | 186 MiB |
//! | | a function with only 10 inlined copies | 0.51 s | 63 MiB |

mod address;
mod debug;
mod elf;
#[cfg(any(test, fuzzing))]
pub mod exercise;
mod go;
mod jit;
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
pub use jit::perf_map_advice;
pub use limits::LIBRARIES as MAX_LIBRARIES;
pub use markers::Marker;
pub use names::{Glob, Match, MatchKind, Pattern, Search, nearest_names, readable};
pub use names::{Inlined, InlinedSearch, Relation};
pub use open::open_regular;
pub use symbols::{Symbol, SymbolKind};
pub use unusable::Unusable;
