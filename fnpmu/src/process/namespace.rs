//! fnpmu's own PID namespace.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use anyhow::{Result, ensure};

use super::Process;
use super::live::status_field;

/// The inode number that the kernel reserves for the initial PID namespace.
const INITIAL: u64 = 0xEFFF_FFFC;

/// The kernel's news and `/proc` must mean the same process by one number.
pub fn require_own_proc() -> Result<()> {
    let status = fs::read("/proc/self/status").unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    ensure!(
        !status.is_empty() && ids.is_none_or(|ids| ids.split_whitespace().count() == 1),
        "/proc is not that of fnpmu's PID namespace: mount one, as `unshare --mount-proc` does"
    );
    Ok(())
}

impl Process {
    /// BPF can tell PIDs in the initial namespace, or in exactly fnpmu's, but not in one below.
    pub fn is_nameless_to_bpf(&self) -> bool {
        static CONTAINED: LazyLock<bool> = LazyLock::new(|| {
            fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() != INITIAL)
        });
        *CONTAINED && status_field(self.pid, "NSpid").is_some_and(|ids| ids.contains('\t'))
    }
}
