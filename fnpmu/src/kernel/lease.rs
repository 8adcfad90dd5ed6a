//! Read leases, which hold a writer in its `open` until the lease is given up.
//!
//! The kernel sends SIGIO when a writer arrives, and lets it in regardless after
//! `fs.lease-break-time` (`__break_lease` in fs/locks.c).

#![expect(
    unsafe_code,
    reason = "no crate at hand wraps the lease commands of fcntl"
)]

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

/// A descriptor of a file, on which a lease can be taken. The caller must handle SIGIO.
pub struct Lease(File);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseRefusal {
    /// Someone has the file open for writing.
    Writer,
    /// The file system has no leases, or fnpmu lacks `CAP_LEASE`.
    Unsupported,
}

impl Lease {
    /// Opens `file` anew, since a lease belongs to one open file description.
    pub fn open(file: &File) -> io::Result<Self> {
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(libc::O_NONBLOCK);
        options.open(path).map(Self)
    }

    pub fn take(&self) -> Result<(), LeaseRefusal> {
        match self.control(libc::F_SETLEASE, libc::F_RDLCK) {
            Ok(_) => Ok(()),
            // NFS gives the same error for want of a delegation (`nfs4_add_lease` in
            // fs/nfs/nfs4proc.c), so there it says nothing about writers.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && !self.is_remote() => {
                Err(LeaseRefusal::Writer)
            }
            Err(_) => Err(LeaseRefusal::Unsupported),
        }
    }

    /// Whether a lease that was taken is wanted back, or has expired.
    pub fn is_broken(&self) -> bool {
        self.control(libc::F_GETLEASE, 0).ok() != Some(libc::F_RDLCK)
    }

    pub fn release(&self) {
        let _ = self.control(libc::F_SETLEASE, libc::F_UNLCK);
    }

    fn is_remote(&self) -> bool {
        /// NFS, CIFS and SMB 2, from include/uapi/linux/magic.h.
        const REMOTE: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];
        rustix::fs::fstatfs(&self.0).is_ok_and(|system| REMOTE.contains(&(system.f_type as u32)))
    }

    fn control(&self, command: i32, argument: i32) -> io::Result<i32> {
        // SAFETY: the lease commands take a number, and touch no memory.
        match unsafe { libc::fcntl(self.0.as_raw_fd(), command, argument) } {
            -1 => Err(io::Error::last_os_error()),
            result => Ok(result),
        }
    }
}

impl Drop for Lease {
    /// A child that has not yet exec'd may share the descriptor, and would keep the lease alive.
    fn drop(&mut self) {
        self.release();
    }
}
