//! fnpmu's own heap.

/// Gives freed memory back to the kernel. glibc keeps it for the thread that has freed it, and
/// starting frees megabytes of parsed BTF on a thread that then only waits.
pub fn release_freed_memory() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "only libc has this")]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
