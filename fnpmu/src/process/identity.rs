//! Tells whether two open files are the same file to a uprobe, even through overlayfs.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::kernel::share_pages;

/// A hash key that is equal for all paths to one unmodified file, and for few other files.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint {
    /// The low bits, as overlayfs puts a layer above them (`ovl_map_dev_ino` in
    /// fs/overlayfs/inode.c).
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

/// Returns whether a probe in `a` is also in `b`. Each overlay mount is a device of its own, yet a
/// probe goes into the inode below (`trace_uprobe_enable` in kernel/trace/trace_uprobe.c).
pub(super) fn is_same_file(a: &File, b: &File) -> bool {
    let (Ok(first), Ok(second)) = (a.metadata(), b.metadata()) else {
        return false;
    };
    if (first.dev(), first.ino()) == (second.dev(), second.ino()) {
        return true;
    }
    let changed = |metadata: &Metadata| (metadata.ctime(), metadata.ctime_nsec());
    Fingerprint::of(&first) == Fingerprint::of(&second)
        // A copy-up restores mtime, but not ctime (`ovl_set_timestamps` in fs/overlayfs/copy_up.c).
        && changed(&first) == changed(&second)
        && (is_on_overlay(a) || is_on_overlay(b))
        && share_pages(a, b).unwrap_or(true)
}

/// Returns the device and inode numbers of the file at `path`.
pub(super) fn device_and_inode(path: impl AsRef<Path>) -> Option<(u64, u64)> {
    let metadata = path.as_ref().metadata().ok()?;
    Some((metadata.dev(), metadata.ino()))
}

fn is_on_overlay(file: &File) -> bool {
    const OVERLAY_MAGIC: i128 = 0x794c_7630;
    rustix::fs::fstatfs(file).is_ok_and(|system| i128::from(system.f_type) == OVERLAY_MAGIC)
}
