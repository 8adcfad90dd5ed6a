//! Opens paths that someone else controls.

use std::fs::{File, FileType};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

/// Opens a regular file for reading. With a `root`, `path` and every symlink on the way are
/// resolved as if that directory were `/`. A FIFO or device is refused without being opened.
pub fn open_regular(root: Option<BorrowedFd<'_>>, path: &Path) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let handle = File::from(match root {
        None => rustix::fs::open(path, flags, Mode::empty())?,
        Some(root) => {
            let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
            let open = || rustix::fs::openat2(root, path, flags, Mode::empty(), inside);
            // After a rename anywhere on the host, `..` can fail with EAGAIN (`handle_dots` in
            // fs/namei.c).
            (0..16)
                .map(|_| open())
                .find(|result| !matches!(result, Err(Errno::AGAIN)))
                .unwrap_or(Err(Errno::AGAIN))?
        }
    });
    require_regular(handle.metadata()?.file_type())?;
    // Reopening the handle reaches the very file that was checked. NONBLOCK keeps a lease of the
    // file's owner from stalling the open (`break_lease` in include/linux/filelock.h).
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let same = format!("/proc/self/fd/{}", handle.as_raw_fd());
    Ok(rustix::fs::open(same, flags, Mode::empty())?.into())
}

pub(super) fn require_regular(kind: FileType) -> io::Result<()> {
    let what = match kind {
        _ if kind.is_file() => return Ok(()),
        _ if kind.is_dir() => "directory",
        _ if kind.is_fifo() => "FIFO",
        _ if kind.is_socket() => "socket",
        _ => "device",
    };
    let message = format!("it is a {what}, not a regular file");
    Err(io::Error::new(io::ErrorKind::InvalidInput, message))
}
