// Page faults on demand, for the Rust programs beside this file.

unsafe extern "C" {
    fn mmap(at: usize, length: usize, access: i32, flags: i32, file: i32, offset: i64) -> *mut u8;
    fn madvise(at: *mut u8, length: usize, advice: i32) -> i32;
    fn sched_setscheduler(pid: i32, policy: i32, priority: &i32) -> i32;
}

/// Maps a few pages, and keeps ordinary tasks from preempting the thread.
fn set_up() -> *mut u8 {
    // SAFETY: the mapping is new, private and anonymous.
    unsafe {
        sched_setscheduler(0, 1, &1);
        mmap(0, 16 << 12, 3, 0x22, -1, 0)
    }
}

#[inline(always)]
fn fault(pages: *mut u8, count: usize) {
    // SAFETY: the pages are those of `set_up`.
    unsafe {
        madvise(pages, 16 << 12, 4);
        (0..count).for_each(|page| pages.add(page << 12).write_volatile(1));
    }
}
