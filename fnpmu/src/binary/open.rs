//! Opens paths that someone else controls.

use std::ffi::{OsStr, OsString};
use std::fs::{File, FileType};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags, openat, readlinkat};
use rustix::io::Errno;

/// The kernel's own limit, `MAXSYMLINKS`.
const MOST_LINKS: usize = 40;
/// Each folder on the way holds a descriptor.
const MOST_DEPTH: usize = 256;

/// Opens a regular file for reading. With a `root`, `path` and every symlink on the way are
/// resolved as if that directory were `/`. A FIFO or device is refused without being opened.
pub fn open_regular(root: Option<BorrowedFd<'_>>, path: &Path) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let handle = match root {
        None => File::from(rustix::fs::open(path, flags, Mode::empty())?),
        Some(root) => resolve_in(root, path)?,
    };
    require_regular(handle.metadata()?.file_type())?;
    // Reopening the handle reaches the very file that was checked. NONBLOCK keeps a lease of the
    // file's owner from stalling the open (`break_lease` in include/linux/filelock.h).
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let same = format!("/proc/self/fd/{}", handle.as_raw_fd());
    Ok(rustix::fs::open(same, flags, Mode::empty())?.into())
}

/// Does the work of `openat2` with `RESOLVE_IN_ROOT`. systemd forbids that call to every unit with
/// `DynamicUser=` or `RestrictSUIDSGID=`, since a filter cannot see its arguments.
fn resolve_in(root: BorrowedFd<'_>, path: &Path) -> io::Result<File> {
    let last_first = |path: &Path| path.iter().rev().map(OsStr::to_owned).collect();
    let (mut ahead, mut links): (Vec<OsString>, _) = (last_first(path), 0);
    // The kernel is never asked for `..`, so no rename can lead out of the root.
    let mut passed = Vec::<File>::new();
    while let Some(name) = ahead.pop() {
        match name.as_bytes() {
            b"/" => passed.clear(),
            b"." => {}
            b".." => drop(passed.pop()),
            _ if links > MOST_LINKS || passed.len() > MOST_DEPTH => return Err(Errno::LOOP.into()),
            _ => {
                let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let folder = passed.last().map_or(root, AsFd::as_fd);
                let found = File::from(openat(folder, &name, flags, Mode::empty())?);
                if found.metadata()?.is_symlink() {
                    let target = readlinkat(&found, "", Vec::new())?;
                    ahead.extend(last_first(OsStr::from_bytes(target.as_bytes()).as_ref()));
                    links += 1;
                } else {
                    passed.push(found);
                }
            }
        }
    }
    passed.pop().ok_or_else(|| Errno::ISDIR.into())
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
