//! Whether two descriptors lead to one file underneath, as the overlays of one image do.

#![expect(unsafe_code, reason = "a page is mapped, though never touched")]

use std::fs::File;

use std::ptr;

use procfs::process::{MemoryPageFlags, PageInfo, Process};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// Compares the first page frames of two files. `stat` does not name the inode below an overlay,
/// but that inode's pages are cached only once. Returns `None` if the frames are hidden.
pub fn share_pages(a: &File, b: &File) -> Option<bool> {
    with_first_frame(a, |first| {
        with_first_frame(b, |second| Some(first == second))
    })
}

fn with_first_frame(file: &File, then: impl FnOnce(u64) -> Option<bool>) -> Option<bool> {
    let size = rustix::param::page_size();
    let mut pagemap = Process::myself().ok()?.pagemap().ok()?;
    let flags = MapFlags::PRIVATE | MapFlags::POPULATE;
    // SAFETY: a new mapping. Nothing reads it, so a file that shrinks raises no signal.
    let page = unsafe { mmap(ptr::null_mut(), size, ProtFlags::READ, flags, file, 0) }.ok()?;
    let frame = match pagemap.get_info(page.addr() / size) {
        Ok(PageInfo::MemoryPage(entry)) if entry.contains(MemoryPageFlags::PRESENT) => {
            entry.get_page_frame_number().0
        }
        _ => 0,
    };
    // Every frame reads as 0 without `CAP_SYS_ADMIN` (`pagemap_read` in fs/proc/task_mmu.c).
    let answer = (frame != 0).then(|| then(frame)).flatten();
    // SAFETY: it is the mapping made above, and nothing borrows from it.
    let _ = unsafe { munmap(page, size) };
    answer
}
