//! Which files are one file to a probe.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;

use crate::kernel::share_pages;

/// Equal for all ways to one file while it is not written to, and for few other files.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint {
    /// Overlays put the number of a layer into the upper bits.
    inode: u32,
    size: u64,
    modified: (i64, i64),
}

impl Fingerprint {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino() as u32,
            size: metadata.size(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        }
    }
}

/// Each overlay of an image is a device of its own, yet a probe goes into the file below them all.
pub(super) fn is_same_file(a: &File, b: &File) -> bool {
    let (Ok(first), Ok(second)) = (a.metadata(), b.metadata()) else {
        return false;
    };
    if (first.dev(), first.ino()) == (second.dev(), second.ino()) {
        return true;
    }
    let changed = |metadata: &Metadata| (metadata.ctime(), metadata.ctime_nsec());
    Fingerprint::of(&first) == Fingerprint::of(&second)
        // A copy into the upper layer keeps all but this.
        && changed(&first) == changed(&second)
        && (is_on_overlay(a) || is_on_overlay(b))
        && share_pages(a, b).unwrap_or(true)
}

fn is_on_overlay(file: &File) -> bool {
    const OVERLAY_MAGIC: i128 = 0x794c_7630;
    rustix::fs::fstatfs(file).is_ok_and(|system| i128::from(system.f_type) == OVERLAY_MAGIC)
}
