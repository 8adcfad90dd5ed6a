//! The probes that have been planned for a set of files.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::binary::{FileOffset, Inode};
use crate::code::Conditions;
use crate::collect::placement::{File, Placement};
use crate::plan::Choice;

/// Files with their probes, shared by all the processes that map exactly these files.
#[derive(Default)]
pub struct ObjectSet {
    /// The program comes first.
    pub files: Vec<File>,
    pub conditions: Conditions,
    pub placements: Vec<Arc<Placement>>,
    /// The files that hold the probes, each with the offsets of its first probe and its last.
    pub probed: BTreeMap<File, Range<FileOffset>>,
    /// Whether a writer of any of those files would be held until the probes are gone.
    pub is_leased: bool,
    pub choices: Vec<Choice>,
}

impl ObjectSet {
    pub fn set_placements(&mut self, placements: Vec<Arc<Placement>>) {
        for point in placements.iter().flat_map(|placement| &placement.points) {
            let offset = point.offset;
            let span = self
                .probed
                .entry(point.file.clone())
                .or_insert(offset..offset);
            *span = span.start.min(offset)..span.end.max(offset);
        }
        self.placements = placements;
    }

    pub fn has_inode(&self, inode: Inode) -> bool {
        self.files.iter().any(|file| file.inode() == inode)
    }

    pub fn probes_inode(&self, inode: Inode) -> bool {
        self.probed.keys().any(|file| file.inode() == inode)
    }
}
