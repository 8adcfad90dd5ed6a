//! A process's whole memory map.

use std::fs;

use procfs::process::MemoryMaps;
use procfs::{FromBufRead, ProcResult};

/// Reads a memory map. procfs refuses paths that are not UTF-8, so those are made valid first.
pub fn memory_map(thread: u32) -> ProcResult<MemoryMaps> {
    let bytes = fs::read(format!("/proc/{thread}/maps"))?;
    MemoryMaps::from_buf_read(String::from_utf8_lossy(&bytes).as_bytes())
}
