//! A BPF array, mapped into this process.

use std::ptr;
use std::sync::atomic::AtomicU64;

use anyhow::{Result, ensure};
use aya::maps::MapData;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// The words of an array that was created with `BPF_F_MMAPABLE`.
pub struct MappedArray {
    words: &'static [AtomicU64],
    value_size: usize,
}

impl MappedArray {
    /// Maps an array whose values are `V`s.
    pub fn new<V>(map: &MapData) -> Result<Self> {
        let (info, value_size) = (map.info()?, size_of::<V>());
        ensure!(
            info.value_size() as usize == value_size,
            "the BPF object is out of date: run `cargo xtask ebpf`"
        );
        let bytes = info.max_entries() as usize * value_size;
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED);
        // SAFETY: the mapping is new, aligned and `bytes` long. It lasts until `drop`, and no
        // reference outlives `self`.
        let words = unsafe {
            let start = mmap(ptr::null_mut(), bytes, access, flags, map.fd(), 0)?;
            std::slice::from_raw_parts(start.cast(), bytes / size_of::<u64>())
        };
        Ok(Self { words, value_size })
    }

    /// How many values it has.
    pub fn length(&self) -> u32 {
        (size_of_val(self.words) / self.value_size) as u32
    }

    /// The word that lies `offset` bytes into the value at `index`.
    pub fn word(&self, index: u32, offset: usize) -> &AtomicU64 {
        &self.words[(index as usize * self.value_size + offset) / size_of::<u64>()]
    }
}

impl Drop for MappedArray {
    fn drop(&mut self) {
        let start = self.words.as_ptr().cast_mut().cast();
        // SAFETY: it is this value's own mapping, and nothing borrows from it.
        let _ = unsafe { munmap(start, size_of_val(self.words)) };
    }
}
