//! Tells when a probed file is written to or replaced.
//!
//! The kernel keeps a probe at its offset whatever the file holds, so after `cp new old` it would
//! land inside other instructions.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

#[derive(Default)]
pub struct Rewrites(Option<OwnedFd>);

impl Rewrites {
    pub fn watch(&mut self, file: &File) -> rustix::io::Result<()> {
        let queue = match &self.0 {
            Some(queue) => queue,
            None => (self.0).insert(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?),
        };
        // A file that is replaced loses a link, which is a change of attributes.
        let changes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        inotify::add_watch(queue, path, changes).map(drop)
    }

    /// Readable when [`Rewrites::happened`] would say so.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.0.as_ref().map(AsFd::as_fd)
    }

    /// Whether any file has been touched since the last call.
    pub fn happened(&self) -> bool {
        (self.descriptor()).is_some_and(|queue| rustix::io::read(queue, &mut [0; 4096]).is_ok())
    }
}
