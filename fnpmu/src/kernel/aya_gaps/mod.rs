//! What aya 0.14 cannot do. aya does the rest, and each part here can go once aya has it.
//!
//! | Part | aya 0.14 lacks | Why fnpmu needs it |
//! |---|---|---|
//! | [`UprobeMulti`] | `uprobe_multi` programs and links | Perf-event uprobes come off one by one, at up to 100 ms each, which is too slow for the budget |
//! | [`attach_with_semaphore`] | A uprobe's `ref_ctr_offset` | Programs skip a USDT marker whose semaphore is 0 |
//! | [`RawMap`] | Batched lookups | Key by key takes two calls for each element, and starts over when a key is deleted meanwhile (`htab_map_get_next_key` in kernel/bpf/hashtab.c) |
//! | | Lookup-and-delete in a hash map | No update may fall between the last read of a value and its deletion |
//! | | Values that are not `Copy` | The shared layouts are made of `Cell`s |
//! | | Putting a counter into a perf-event array | aya fills a slot only with an output buffer of its own |
//! | [`MappedArray`] | `mmap` of an array | The budget updates single words of values that the programs write too |
//! | [`reuse_map`] | Sharing a map between objects without pinning it | Targets share their hash maps, and a BPF file system needs `CAP_SYS_ADMIN` |
//!
//! The structs named `Attr` are parts of `union bpf_attr` in include/uapi/linux/bpf.h.
#![expect(unsafe_code, reason = "the system calls take raw pointers")]

mod map;
mod mmap;
mod reuse;
mod semaphore;
mod uprobe_multi;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use aya_obj::generated::bpf_cmd;

pub use map::RawMap;
pub use mmap::MappedArray;
pub use reuse::reuse_map;
pub use semaphore::attach_with_semaphore;
pub use uprobe_multi::UprobeMulti;

/// # Safety
///
/// `attr` must be a prefix of the command's part of `union bpf_attr`, with zeroed padding, and
/// each address in it must be valid for what the command does with it.
unsafe fn bpf<A>(command: bpf_cmd, attr: &mut A) -> io::Result<i32> {
    let attr = std::ptr::from_mut(attr);
    // SAFETY: the caller's promise.
    match unsafe { libc::syscall(libc::SYS_bpf, command as i32, attr, size_of::<A>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
///
/// As for [`bpf`], and the command must return a descriptor.
unsafe fn bpf_descriptor<A>(command: bpf_cmd, attr: &mut A) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise, and nothing else owns a new descriptor.
    unsafe { bpf(command, attr).map(|fd| OwnedFd::from_raw_fd(fd)) }
}
