//! What selecting processes needs to know of the host, and how `/proc` tells it.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::binary::open_regular;
use crate::kernel::{monotonic_ns, status};
use crate::process::CgroupRule;
use crate::process::address_space::without_deleted_suffix;
use crate::process::identity::{device_and_inode, is_same_file};
use crate::process::live::{cgroups, ids_in, live_thread};
use crate::process::objects::real_path;

/// The host as it is now. A question about a process that has gone is answered with `None`.
pub trait Facts {
    fn now_ns(&self) -> u64;
    fn own_pid(&self) -> u32;
    fn pids(&self) -> Vec<u32>;
    /// Whether a listed process is neither a kernel thread nor a zombie.
    fn is_live(&self, pid: u32) -> bool;
    fn parent(&self, pid: u32) -> Option<u32>;
    fn name(&self, pid: u32) -> Option<Vec<u8>>;
    fn is_in_cgroup(&self, pid: u32, rule: &CgroupRule) -> Option<bool>;
    fn executable_inode(&self, pid: u32) -> Option<u64>;
    /// Whether the process runs the file at `path`, or one that was there before an upgrade.
    fn runs(&self, pid: u32, path: &Path) -> Option<bool>;
    fn inode_at(&self, path: &Path) -> Option<u64>;
}

pub struct Procfs;

impl Facts for Procfs {
    fn now_ns(&self) -> u64 {
        monotonic_ns()
    }

    fn own_pid(&self) -> u32 {
        std::process::id()
    }

    fn pids(&self) -> Vec<u32> {
        ids_in("/proc").collect()
    }

    fn is_live(&self, pid: u32) -> bool {
        live_thread(pid).is_some()
    }

    fn parent(&self, pid: u32) -> Option<u32> {
        Some(status(pid)?.ppid as u32)
    }

    fn name(&self, pid: u32) -> Option<Vec<u8>> {
        let mut line = fs::read(format!("/proc/{pid}/comm")).ok()?;
        line.pop_if(|last| *last == b'\n').map(|_| line)
    }

    fn is_in_cgroup(&self, pid: u32, rule: &CgroupRule) -> Option<bool> {
        Some(rule.matches(&cgroups(live_thread(pid)?)?))
    }

    fn executable_inode(&self, pid: u32) -> Option<u64> {
        self.inode_at(format!("/proc/{}/exe", live_thread(pid)?).as_ref())
    }

    fn runs(&self, pid: u32, path: &Path) -> Option<bool> {
        let tid = live_thread(pid)?;
        let link = format!("/proc/{tid}/exe");
        let running @ (_, running_inode) = device_and_inode(&link)?;
        let open = |path: &Path| open_regular(None, path).ok();
        let is_shared = || Some(is_same_file(&open(path)?, &open(Path::new(&link))?));
        // Overlays of one file agree in the low bits of the inode number: see `Fingerprint`.
        if device_and_inode(path).is_some_and(|named @ (_, inode)| {
            named == running || inode as u32 == running_inode as u32 && is_shared() == Some(true)
        }) {
            return Some(true);
        }
        let was_at = without_deleted_suffix(fs::read_link(link).ok()?.as_os_str().as_bytes());
        // In a container, the same path is another file.
        let same_root = || device_and_inode(format!("/proc/{tid}/root")) == device_and_inode("/");
        Some(was_at == real_path(path) && same_root())
    }

    fn inode_at(&self, path: &Path) -> Option<u64> {
        device_and_inode(path).map(|(_, inode)| inode)
    }
}
