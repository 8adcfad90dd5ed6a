//! fnpmu's own PID namespace.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use anyhow::{Result, ensure};

use super::Process;
use super::live::status;

/// The inode number that the kernel reserves for the initial PID namespace.
const INITIAL: u64 = 0xEFFF_FFFC;

/// The kernel's news and `/proc` must mean the same process by one number.
pub fn require_own_proc() -> Result<()> {
    // `NSpid` has a PID for each namespace from that of `/proc` down to the process's own.
    ensure!(
        status("self").is_some_and(|own| own.nspid.is_none_or(|pids| pids.len() == 1)),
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
        *CONTAINED
            && status(self.pid)
                .and_then(|it| it.nspid)
                .is_some_and(|pids| pids.len() > 1)
    }
}
