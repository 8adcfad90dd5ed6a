//! Tells when a probed file is written to or replaced.
//!
//! The kernel keeps a uprobe at its inode and offset whatever the file holds (`uprobe_mmap` in
//! kernel/events/uprobes.c), so after `cp new old` it would land inside other instructions.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// An inotify descriptor, opened when the first file is watched.
#[derive(Default)]
pub struct FileWatcher(Option<OwnedFd>);

impl FileWatcher {
    pub fn watch(&mut self, file: &File) -> rustix::io::Result<()> {
        let flags = CreateFlags::CLOEXEC | CreateFlags::NONBLOCK;
        let queue = match &self.0 {
            Some(queue) => queue,
            None => self.0.insert(inotify::init(flags)?),
        };
        // A replaced file loses a link: ATTRIB (`fsnotify_link_count` in include/linux/fsnotify.h).
        let changes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        inotify::add_watch(queue, path, changes).map(drop)
    }

    /// Returns a descriptor that is readable while [`FileWatcher::happened`] would return true.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.0.as_ref().map(AsFd::as_fd)
    }

    /// Returns whether any watched file has changed since the last call.
    pub fn happened(&self) -> bool {
        let queue = self.descriptor();
        queue.is_some_and(|queue| rustix::io::read(queue, &mut [0; 4096]).is_ok())
    }
}
