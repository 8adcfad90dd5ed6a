//! Checks on PID namespaces, for when fnpmu itself runs in one.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use anyhow::{Result, ensure};

use super::Process;
use crate::kernel::status;

/// The inode number of the initial PID namespace (`PROC_PID_INIT_INO` in include/linux/proc_ns.h).
const INITIAL: u64 = 0xEFFF_FFFC;

/// Fails unless `/proc` uses the PIDs of fnpmu's own namespace, as side-band records do.
pub fn require_own_proc() -> Result<()> {
    // `NSpid` has a PID for each namespace from that of `/proc` down to the process's own.
    ensure!(
        status("self").is_some_and(|own| own.nspid.is_none_or(|pids| pids.len() == 1)),
        "/proc is not that of fnpmu's PID namespace: mount one, as `unshare --mount-proc` does"
    );
    Ok(())
}

/// Whether fnpmu runs in the host's PID namespace.
pub fn sees_all_processes() -> bool {
    static CONTAINED: LazyLock<bool> = LazyLock::new(|| {
        fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() != INITIAL)
    });
    !*CONTAINED
}

impl Process {
    /// Returns whether this process is in a PID namespace below fnpmu's own, non-initial one. BPF
    /// cannot get its PID then (`bpf_get_ns_current_pid_tgid` in kernel/bpf/helpers.c).
    pub fn is_in_nested_pid_namespace(&self) -> bool {
        let pids = || status(self.pid)?.nspid;
        !sees_all_processes() && pids().is_some_and(|pids| pids.len() > 1)
    }
}
