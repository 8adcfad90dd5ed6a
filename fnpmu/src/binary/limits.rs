//! Limits on the memory and time that one file may cost. `docs/targets.md` states the main ones.
//!
//! | Past the limit on | What happens |
//! |---|---|
//! | The file, its segments, a symbol or string table, or all its names | The file is skipped |
//! | Section headers (65,536) | Only exported names are read, through the dynamic section |
//! | A symbol's name | That symbol is left out |
//! | Demangling, or the nesting in a C++ name | The name stays mangled |
//! | Relocations | They are ignored |
//! | MiniDebugInfo | Its names are missing |
//! | DWARF | There are no lines or inlined copies, with a warning or a note |
//! | [`SOURCE_BYTES`] | The region matches nothing, or no inlined copy is probed |
//! | The notes of markers | There are no markers, with a warning |

use std::time::Duration;

const MIB: u64 = 1 << 20;

/// The size of a file.
pub const FILE_BYTES: u64 = 16 << 30;
/// Program headers. Real files have about a dozen, and every address look-up walks them.
pub const SEGMENTS: u64 = 256;
/// The libraries that a file names, and those that a program needs in all.
pub const LIBRARIES: usize = 512;
/// One table held in memory, after unpacking. Also all function names of a file together.
pub const TABLE_BYTES: u64 = 1024 * MIB;
/// A note, the dynamic section, or a table of section headers, section names or versions.
pub const SMALL_TABLE_BYTES: u64 = 4 * MIB;
/// Entries of one symbol table or of all relocation tables.
pub const ENTRIES: u64 = 8_000_000;
/// One name, mangled or not.
pub const NAME_BYTES: usize = 16 << 10;

/// MiniDebugInfo, after unpacking.
pub const MINI_DEBUG_BYTES: u64 = 128 * MIB;
/// All demangled names of one search. Further names stay mangled.
pub const DEMANGLED_BYTES: usize = 512 << 20;
/// The time that one search may spend demangling.
pub const DEMANGLING_TIME: Duration = Duration::from_secs(20);
/// One pass over a file's DWARF. Its tables can refer to each other, so size does not bound time.
pub const DWARF_TIME: Duration = Duration::from_secs(20);
/// Rows of all line tables.
pub const LINE_ROWS: u64 = 32_000_000;
/// The rows and functions of the source files that one region names.
pub const SOURCE_BYTES: u64 = 128 * MIB;
/// The most names of source files that are compared with a mistyped one.
pub const SOURCE_NAMES: usize = 1 << 14;

/// Formats a size for a message.
pub fn show(bytes: u64) -> String {
    match bytes {
        0..MIB => format!("{bytes} bytes"),
        _ if bytes.is_multiple_of(1024 * MIB) => format!("{} GiB", bytes >> 30),
        _ => format!("{} MiB", bytes.div_ceil(MIB)),
    }
}
