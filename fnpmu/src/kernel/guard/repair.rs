//! Takes breakpoints out of a process's copy of its code.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use fnpmu_common::guard::Replacement;
use procfs::process::{MMapPath, MemoryMap};
use rustix::param::page_size;

use super::breakpoints::{BREAKPOINT, ProbedFile};
use super::placement::code_span;
use crate::binary::{FileOffset, Object};
use crate::kernel::hold::{as_tracer, is_ptrace_forbidden};
use crate::kernel::memory_map;

/// How many bytes around a breakpoint are compared with the file. Aligned, they lie in one page.
const BLOCK: u64 = 64;

/// Whether at most a tracer may write to read-only memory through `/proc/PID/mem`, as in Debian's
/// newer kernels (`proc_mem_foll_force` in fs/proc/base.c).
static NEEDS_TRACER: LazyLock<bool> = LazyLock::new(|| {
    static READ_ONLY: u8 = 1;
    let memory = File::options().write(true).open("/proc/self/mem");
    let address = (&raw const READ_ONLY).addr() as u64;
    memory.is_ok_and(|memory| memory.write_all_at(&[READ_ONLY], address).is_err())
});

/// Fails if fnpmu cannot write to read-only memory through `/proc/PID/mem`.
pub fn require_forced_writes() -> Result<()> {
    let is_never = || {
        let options = fs::read_to_string("/proc/cmdline").unwrap_or_default();
        options.contains("proc_mem.force_override=never")
    };
    ensure!(
        !*NEEDS_TRACER || !(is_ptrace_forbidden() || is_never()),
        "the kernel lets at most a tracer write to code: allow fnpmu the ptrace system call, or boot \
         with proc_mem.force_override=always"
    );
    Ok(())
}

/// The address space of one process.
pub struct Memory {
    thread: u32,
    file: File,
    maps: Vec<MemoryMap>,
    /// How many breakpoints have been taken out.
    pub restored: usize,
}

/// Where one file is in a process.
struct Layout {
    /// The mappings of the file itself, whose breakpoints are the kernel's.
    live: Vec<Range<u64>>,
    /// The load biases that those allow. Comparing the code rules the wrong ones out.
    biases: Vec<u64>,
}

impl Memory {
    pub fn of_thread(thread: u32) -> Result<Self> {
        let path = format!("/proc/{thread}/mem");
        let file = File::options().read(true).write(true).open(&path);
        Ok(Self {
            thread,
            file: file.with_context(|| format!("cannot open {path}"))?,
            maps: memory_map(thread)?.0,
            restored: 0,
        })
    }

    /// Goes through a thread that still has the memory, which an ended main thread has not.
    pub fn of_process(pid: u32) -> Result<Self> {
        let threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
        let mut threads = threads.filter_map(|it| it.file_name().to_str()?.parse().ok());
        let live = threads.find(|thread| memory_map(*thread).is_ok_and(|it| !it.0.is_empty()));
        Self::of_thread(live.unwrap_or(pid))
    }

    /// Repairs the copies of `file`'s code that are in place, and the one that `coming` is about to
    /// put there. Returns the breakpoints' places that `coming` replaces.
    pub fn repair(
        &mut self,
        file: &ProbedFile,
        coming: Option<Replacement>,
    ) -> Result<BTreeSet<FileOffset>> {
        let mut replaced = BTreeSet::new();
        let layout = self.layout(&file.object);
        if layout.biases.is_empty() || file.object.has_changed() {
            return Ok(replaced);
        }
        let is_live = |address| layout.live.iter().any(|it| it.contains(&address));
        let page = page_size() as u64;
        for &offset in file.offsets.iter() {
            let Some(linked) = file.object.link_address(offset) else {
                continue;
            };
            for bias in &layout.biases {
                let address = linked.0.wrapping_add(*bias);
                let moved = coming.filter(|it| it.destination(page).contains(&address));
                replaced.extend(moved.filter(|it| !is_live(it.from)).map(|_| offset));
                let source = moved.map(|it| it.from.wrapping_add(address - it.to));
                let source = source.filter(|source| *source != address);
                for copy in source.into_iter().chain([address]) {
                    if !is_live(copy) {
                        self.restore(copy, file, offset)?;
                    }
                }
            }
        }
        Ok(replaced)
    }

    /// Addresses that hold all of the object's code. They are none if it is not mapped.
    pub fn code_of(&self, object: &Object) -> Range<u64> {
        let (biases, code) = (self.layout(object).biases, code_span(object));
        match (biases.first(), biases.last(), code) {
            (Some(low), Some(high), Some(code)) => {
                code.start.wrapping_add(*low)..code.end.wrapping_add(*high)
            }
            _ => 0..0,
        }
    }

    /// A program that replaces all its code still has its data mapped from the file.
    fn layout(&self, object: &Object) -> Layout {
        let inode = object.file().metadata().map_or(0, |it| it.ino());
        // A mapping and its file can differ in inode (`ovl_mmap` in fs/overlayfs/file.c).
        let is_own = |map: &&MemoryMap| match &map.pathname {
            MMapPath::Path(path) => map.inode == inode || name(path) == name(object.path()),
            _ => false,
        };
        let (mut live, mut biases) = (Vec::new(), Vec::new());
        for map in self.maps.iter().filter(is_own) {
            let (start, end) = map.address;
            live.push(start..end);
            let linked = object.addresses_of_page(FileOffset(map.offset), page_size() as u64);
            biases.extend(linked.iter().map(|linked| start.wrapping_sub(linked.0)));
        }
        biases.retain(|bias| *bias == 0 || !object.has_fixed_address());
        biases.sort_unstable();
        biases.dedup();
        Layout { live, biases }
    }

    /// Puts the file's instruction at `address`, if there is a copy of its breakpoint there.
    fn restore(&mut self, address: u64, file: &ProbedFile, offset: FileOffset) -> Result<()> {
        let (mut copy, before) = ([0; BLOCK as usize], offset.0 % BLOCK);
        let place = before as usize..before as usize + BREAKPOINT.len();
        let read = self
            .file
            .read_exact_at(&mut copy, address.wrapping_sub(before));
        if read.is_ok()
            && copy.get(place.clone()) == Some(BREAKPOINT)
            && let Some(original) = file.original_of(&copy, FileOffset(offset.0 - before))
        {
            let write = || self.file.write_all_at(&original[place], address);
            let written = match *NEEDS_TRACER {
                true => as_tracer(self.thread, write),
                false => write(),
            };
            written.with_context(|| format!("cannot write to the copy at {address:#x}"))?;
            self.restored += 1;
        }
        Ok(())
    }
}

fn name(path: &Path) -> &[u8] {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.strip_suffix(b" (deleted)").unwrap_or(name)
}
