//! Work that is certain to cause an event: a page fault, a miss or a mispredicted branch.

#![expect(
    unsafe_code,
    reason = "it needs fresh pages, and the cache's instructions"
)]

use std::arch::asm;
use std::hint::black_box;
use std::ops::Range;
use std::{io, ptr};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

/// An anonymous mapping of small pages. The first use of each is one fault, and one page walk.
pub struct Pages {
    start: *mut u8,
    count: usize,
    page_size: usize,
}

impl Pages {
    pub fn new(count: usize) -> io::Result<Self> {
        let page_size = rustix::param::page_size();
        let (size, access) = (count * page_size, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), size, access, MapFlags::PRIVATE)? };
        // SAFETY: the advice changes no contents. A kernel without huge pages refuses it.
        let _ = unsafe { madvise(start, size, Advice::LinuxNoHugepage) };
        Ok(Self {
            start: start.cast(),
            count,
            page_size,
        })
    }

    #[inline(always)]
    fn address(&self, page: usize) -> *mut u8 {
        self.start.wrapping_add(page % self.count * self.page_size)
    }

    #[inline(always)]
    pub fn write(&self, pages: Range<usize>) {
        for page in pages {
            // SAFETY: the address is inside the mapping.
            unsafe { self.address(page).write_volatile(1) };
        }
    }

    #[inline(always)]
    pub fn read(&self, page: usize) {
        // SAFETY: the address is inside the mapping.
        unsafe { self.address(page).read_volatile() };
    }

    /// Drops the line that [`Self::read`] reads from every cache.
    #[inline(always)]
    pub fn flush(&self, page: usize) {
        let line = self.address(page);
        // SAFETY: the address is inside the mapping, and the instructions change no contents.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("clflush [{}]", "mfence", "lfence", in(reg) line);
            #[cfg(target_arch = "aarch64")]
            asm!("dc civac, {}", "dsb sy", "isb", in(reg) line);
        }
    }

    /// Makes every page fresh again.
    pub fn discard(&self) -> io::Result<()> {
        let size = self.count * self.page_size;
        // SAFETY: nothing refers to the contents.
        Ok(unsafe { madvise(self.start.cast(), size, Advice::LinuxDontNeed) }?)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        let _ = unsafe { munmap(self.start.cast(), self.count * self.page_size) };
    }
}

/// Takes a branch at random, from a `seed` of which no predictor can learn the sequence. With a
/// seed of 0, the branch always goes one way.
#[inline(always)]
pub fn branch(seed: u64, times: usize) {
    let mut state = black_box(seed);
    for _ in 0..times {
        state = state.wrapping_mul(6_364_136_223_846_793_005);
        if state >> 63 == 1 {
            black_box(&mut state);
        }
    }
}

/// Loads, stores and branches, with page walks, misses in every cache, mispredictions and stalls.
pub fn miss_everywhere(pages: usize) -> io::Result<()> {
    let memory = Pages::new(pages)?;
    for page in 0..pages {
        memory.read(page);
        memory.write(page..page + 1);
        memory.flush(page);
        memory.read(page);
        memory.flush(page);
        memory.write(page..page + 1);
    }
    branch(1, 32 * pages);
    Ok(())
}
