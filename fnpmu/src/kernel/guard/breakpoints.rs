//! The places in files that may ever have had a breakpoint, and how to know a copy of one.

use std::collections::BTreeSet;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Weak};

use fnpmu_common::guard::GuardCookie;

use crate::binary::{FileOffset, Object};

/// The kernel's breakpoint: `UPROBE_SWBP_INSN` in each architecture's asm/uprobes.h.
pub const BREAKPOINT: &[u8] = match cfg!(target_arch = "aarch64") {
    true => &0xd420_00a0_u32.to_le_bytes(),
    false => &[0xcc],
};

#[derive(Default)]
pub struct Breakpoints {
    entries: Vec<Entry>,
    last_number: u32,
}

struct Entry {
    object: Weak<Object>,
    number: u32,
    offsets: Arc<BTreeSet<FileOffset>>,
}

/// A file's breakpoints at one moment.
pub struct ProbedFile {
    pub object: Arc<Object>,
    /// What cookies know it by.
    pub number: u32,
    pub offsets: Arc<BTreeSet<FileOffset>>,
}

impl Breakpoints {
    pub fn note(&mut self, object: &Arc<Object>, offsets: impl Iterator<Item = FileOffset>) {
        Arc::make_mut(&mut self.entry(object).offsets).extend(offsets);
    }

    pub fn number_of(&mut self, object: &Arc<Object>) -> u32 {
        self.entry(object).number
    }

    pub fn files(&self) -> Vec<ProbedFile> {
        let file = |entry: &Entry| {
            Some(ProbedFile {
                object: entry.object.upgrade()?,
                number: entry.number,
                offsets: Arc::clone(&entry.offsets),
            })
        };
        self.entries.iter().filter_map(file).collect()
    }

    fn entry(&mut self, object: &Arc<Object>) -> &mut Entry {
        let is_same = |entry: &Entry| entry.object.as_ptr() == Arc::as_ptr(object);
        if let Some(index) = self.entries.iter().position(is_same) {
            return &mut self.entries[index];
        }
        self.entries.retain(|entry| entry.object.strong_count() > 0);
        self.last_number += 1;
        self.entries.push_mut(Entry {
            object: Arc::downgrade(object),
            number: self.last_number,
            offsets: Arc::default(),
        })
    }
}

impl ProbedFile {
    /// The file's bytes from `offset`, if `copy` is a copy of them.
    pub fn original_of(&self, copy: &[u8], offset: FileOffset) -> Option<Vec<u8>> {
        let mut original = vec![0; copy.len()];
        self.object.file().read_at(&mut original, offset.0).ok()?;
        resembles(copy, &original).then_some(original)
    }

    /// Whether `code`, which a process has at `address`, starts at one of these breakpoints.
    pub fn has_breakpoint_like(&self, code: &[u8], address: u64) -> bool {
        let in_page = |position: u64| position % GuardCookie::PAGE;
        let offsets = self.offsets.iter();
        let mut alike = offsets.filter(|offset| in_page(offset.0) == in_page(address));
        alike.any(|offset| self.original_of(code, *offset).is_some())
    }
}

/// Whether at least half of `copy` is as in `original`. The rest may be breakpoints or patches.
fn resembles(copy: &[u8], original: &[u8]) -> bool {
    let unit = BREAKPOINT.len();
    let pairs = copy.chunks(unit).zip(original.chunks(unit));
    2 * unit * pairs.filter(|(a, b)| a == b).count() >= copy.len()
}
