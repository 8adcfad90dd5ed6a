//! The one place that calls `perf_event_open`. `clippy.toml` refuses the call anywhere else.
#![expect(unsafe_code, reason = "perf_event_open has no safe wrapper")]

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use rustix::io::{Errno, Result};

/// Opens a perf event, in the group of `leader` if there is one. Without a `thread` the event sees
/// all threads, and without a `cpu` all CPUs. One of the two must be given.
#[expect(clippy::disallowed_methods, reason = "this is the one caller")]
pub fn open(
    mut attr: perf_event_attr,
    thread: Option<u32>,
    cpu: Option<u32>,
    leader: Option<BorrowedFd>,
) -> Result<OwnedFd> {
    attr.size = size_of::<perf_event_attr>() as u32;
    let [thread, cpu] = [thread, cpu].map(|id| id.map_or(-1, u32::cast_signed));
    let leader = leader.map_or(-1, |fd| fd.as_raw_fd());
    let flags = PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attr` is writable and as large as it says. The kernel only reads an address in it.
    match unsafe { perf_event_open_sys::perf_event_open(&raw mut attr, thread, cpu, leader, flags) }
    {
        ..0 => Err(last_errno()),
        // SAFETY: the descriptor is new, and nothing else owns it.
        fd => Ok(unsafe { OwnedFd::from_raw_fd(fd) }),
    }
}

pub fn last_errno() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}
