//! The ring in which the kernel leaves a perf event's records.

#![expect(unsafe_code, reason = "the ring is shared with the kernel")]

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::perf_event_mmap_page;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::param::page_size;

pub struct Ring {
    /// The control page, which the data follows.
    page: NonNull<perf_event_mmap_page>,
    data_bytes: usize,
}

// SAFETY: the mapping belongs to this value alone.
unsafe impl Send for Ring {}

impl Ring {
    /// Maps the ring of `event`. `bytes` must be a power of two.
    pub fn map(event: BorrowedFd, bytes: usize) -> io::Result<Self> {
        let data_bytes = bytes.max(page_size());
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let length = page_size() + data_bytes;
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let page = unsafe { mmap(ptr::null_mut(), length, access, MapFlags::SHARED, event, 0)? };
        Ok(Self {
            page: NonNull::new(page.cast()).ok_or(io::ErrorKind::OutOfMemory)?,
            data_bytes,
        })
    }

    /// Hands over each new record, with its header.
    pub fn read(&mut self, mut take: impl FnMut(&[u8])) {
        let page = self.page.as_ptr();
        // SAFETY: both are aligned words of the control page, which the kernel uses atomically.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*page).data_head),
                AtomicU64::from_ptr(&raw mut (*page).data_tail),
            )
        };
        let (end, start) = (head.load(Ordering::Acquire), tail.load(Ordering::Relaxed));
        let size = self.data_bytes;
        let (at, length) = (start as usize % size, ((end - start) as usize).min(size));
        let first = length.min(size - at);
        // SAFETY: both parts lie in the data area, and the kernel leaves them alone until the
        // tail has passed them.
        let bytes = unsafe {
            let data = page.cast::<u8>().add(page_size());
            let wrapped = std::slice::from_raw_parts(data, length - first);
            [std::slice::from_raw_parts(data.add(at), first), wrapped].concat()
        };
        tail.store(end, Ordering::Release);

        let mut rest = &bytes[..];
        while let Some(length) = field(rest, 6)
            .map(u16::from_ne_bytes)
            .filter(|length| *length >= 8)
            && let Some((record, after)) = rest.split_at_checked(length.into())
        {
            take(record);
            rest = after;
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: it is this value's own mapping, and nothing borrows from it.
        let _ = unsafe { munmap(self.page.as_ptr().cast(), page_size() + self.data_bytes) };
    }
}

pub fn field<const N: usize>(record: &[u8], at: usize) -> Option<[u8; N]> {
    record.get(at..)?.first_chunk().copied()
}
