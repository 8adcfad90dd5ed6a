//! Recognises an exec that would raise a process's privileges, as that of `sudo` does.
//!
//! The kernel runs such a program without them if its tracer lacks CAP_SYS_PTRACE
//! (`cap_bprm_creds_from_file` in security/commoncap.c). The tracer must then let go beforehand.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::ptrace::Syscall;
use crate::kernel::privilege::Capability;

/// Whether a program could gain privileges alone, but not while fnpmu traces it.
pub fn tracing_denies_privileges() -> bool {
    !Capability::SysPtrace.is_held() && rustix::thread::no_new_privs() != Ok(true)
}

/// Whether `call` is an exec of a file that is setuid or setgid or has capabilities, or of a file
/// that fnpmu cannot identify.
pub fn may_gain_privileges(tid: u32, call: &Syscall) -> bool {
    let (directory, path) = if call.enters(libc::SYS_execve) {
        (libc::AT_FDCWD, call.arguments[0])
    } else if call.enters(libc::SYS_execveat) {
        (call.arguments[0] as i32, call.arguments[1])
    } else {
        return false;
    };
    read_path(tid, directory, path).is_none_or(|path| is_privileged(&path))
}

/// Reads the path at `address` in a thread's memory, and returns fnpmu's way to that file.
fn read_path(tid: u32, directory: i32, address: u64) -> Option<PathBuf> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    let memory = File::open(format!("/proc/{tid}/mem")).ok()?;
    let length = memory.read_at(&mut bytes, address).ok()?;
    let path = CStr::from_bytes_until_nul(&bytes[..length]).ok()?;
    let path = Path::new(OsStr::from_bytes(path.to_bytes()));
    let base = PathBuf::from(match directory {
        _ if path.is_absolute() => format!("/proc/{tid}/root"),
        libc::AT_FDCWD => format!("/proc/{tid}/cwd"),
        _ => format!("/proc/{tid}/fd/{directory}"),
    });
    Some(match path.strip_prefix("/").unwrap_or(path) {
        rest if rest.as_os_str().is_empty() => base,
        rest => base.join(rest),
    })
}

fn is_privileged(file: &Path) -> bool {
    let has_set_id = |mode| mode & (libc::S_ISUID | libc::S_ISGID) != 0;
    file.metadata().is_ok_and(|about| has_set_id(about.mode()))
        || rustix::fs::getxattr(file, "security.capability", &mut [0u8; 0]).is_ok()
}
