//! Whether two descriptors lead to one file underneath, as the overlays of one image do.

#![expect(unsafe_code, reason = "a page is mapped, though never touched")]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::ptr;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// The bits of a `pagemap` entry that hold the page frame. They are 0 without `CAP_SYS_ADMIN`.
const FRAME: u64 = (1 << 55) - 1;
const PRESENT: u64 = 1 << 63;

/// No system call names the inode below an overlay, but its pages are cached only once.
/// `None` if the kernel does not tell.
pub fn share_pages(a: &File, b: &File) -> Option<bool> {
    with_first_frame(a, |first| {
        with_first_frame(b, |second| Some(first == second))
    })
}

fn with_first_frame(file: &File, then: impl FnOnce(u64) -> Option<bool>) -> Option<bool> {
    let size = rustix::param::page_size();
    let map = File::open("/proc/self/pagemap").ok()?;
    let flags = MapFlags::PRIVATE | MapFlags::POPULATE;
    // SAFETY: a new mapping. Nothing reads it, so a file that shrinks raises no signal.
    let page = unsafe { mmap(ptr::null_mut(), size, ProtFlags::READ, flags, file, 0) }.ok()?;
    let mut entry = [0; 8];
    let read = map.read_exact_at(&mut entry, (page.addr() / size * 8) as u64);
    let entry = u64::from_ne_bytes(entry);
    let known = read.is_ok() && entry & PRESENT != 0 && entry & FRAME != 0;
    let answer = known.then(|| then(entry & FRAME)).flatten();
    // SAFETY: it is the mapping made above, and nothing borrows from it.
    let _ = unsafe { munmap(page, size) };
    answer
}
