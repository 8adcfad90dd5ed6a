//! Lets a loaded object use a map that exists already.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use aya::maps::MapData;

/// Makes the descriptor of `map` refer to `existing`, which must have the same definition. The
/// object's programs hold the descriptor's number, so those that are loaded later use `existing`.
pub fn reuse_map(map: &mut MapData, existing: BorrowedFd) -> io::Result<()> {
    let own = map.fd().as_fd().as_raw_fd();
    // SAFETY: `map` owns the descriptor and is borrowed uniquely. The descriptor stays open.
    match unsafe { libc::dup3(existing.as_raw_fd(), own, libc::O_CLOEXEC) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
