//! A process's memory: reading it, and raising the semaphores of USDT markers in it.

use std::collections::BTreeSet;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::{AddressSpace, Process};
use crate::binary::{FileOffset, RuntimeAddress};

/// The memory that a process had when this was opened. After an exec, nothing can be read or
/// written through it (`mem_rw` in fs/proc/base.c).
#[derive(Clone)]
pub struct Memory(Arc<File>);

impl Memory {
    pub fn of(process: &Process) -> io::Result<Self> {
        Self::open(process, OpenOptions::new().read(true))
    }

    fn open(process: &Process, options: &OpenOptions) -> io::Result<Self> {
        let thread = process.live_thread().unwrap_or(process.pid);
        options
            .open(format!("/proc/{thread}/mem"))
            .map(|it| Self(Arc::new(it)))
    }

    pub fn read(&self, address: RuntimeAddress, bytes: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(bytes, address.0)
    }

    /// Changes a 16-bit counter, unless `change` returns `None`. Returns whether it has.
    fn update(&self, address: RuntimeAddress, change: fn(u16) -> Option<u16>) -> io::Result<bool> {
        let mut bytes = [0; 2];
        self.read(address, &mut bytes)?;
        let Some(count) = change(u16::from_ne_bytes(bytes)) else {
            return Ok(false);
        };
        self.0.write_all_at(&count.to_ne_bytes(), address.0)?;
        Ok(true)
    }
}

/// A marker's semaphore in one process, and the byte of a file that must be mapped there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Semaphore {
    pub address: RuntimeAddress,
    pub inode: u64,
    pub offset: FileOffset,
}

impl Semaphore {
    pub fn is_mapped_in(&self, space: &AddressSpace) -> bool {
        space.has_data(self.address, self.inode, self.offset)
    }
}

/// The semaphores that fnpmu keeps raised in one process.
#[derive(Default)]
pub struct Semaphores {
    memory: Option<Memory>,
    raised: BTreeSet<Semaphore>,
}

impl Semaphores {
    /// Leaves exactly `wanted` raised, which must be mapped in `space`. Returns whether any of them
    /// was down. One that is up already, as after a fork, stays as it is.
    pub fn keep(
        &mut self,
        process: &Process,
        space: &AddressSpace,
        wanted: BTreeSet<Semaphore>,
    ) -> io::Result<bool> {
        let old = std::mem::take(&mut self.raised);
        if let Some(memory) = self.memory.take() {
            for semaphore in old.difference(&wanted).filter(|it| it.is_mapped_in(space)) {
                // This fails after an exec, which has left nothing to lower.
                let _ = memory.update(semaphore.address, |count| count.checked_sub(1));
            }
        }
        if wanted.is_empty() {
            return Ok(false);
        }
        let memory = Memory::open(process, OpenOptions::new().read(true).write(true))?;
        let memory = self.memory.insert(memory);
        let mut was_down = false;
        for semaphore in wanted {
            was_down |= memory.update(semaphore.address, |count| (count == 0).then_some(1))?;
            self.raised.insert(semaphore);
        }
        Ok(was_down)
    }

    pub fn lower(&mut self, process: &Process) {
        if !self.raised.is_empty()
            && let Ok(space) = process.address_space()
        {
            let _ = self.keep(process, &space, BTreeSet::new());
        }
    }
}
