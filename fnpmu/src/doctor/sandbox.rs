//! The checks of what a service manager's or a container's sandbox forbids or hides.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::inotify;
use rustix::process::{PidfdFlags, getpid, pidfd_open};

use super::check::Check;
use crate::binary::open_regular;
use crate::kernel::is_ptrace_forbidden;

pub fn checks() -> [Check; 2] {
    [system_calls(), files()]
}

fn system_calls() -> Check {
    let forbidden = |call: &str| {
        let fix = format!("allow {call}, as in SystemCallFilter= or the seccomp profile");
        (Check::ok("system_calls", format!("{call} fails")), fix)
    };
    if pidfd_open(getpid(), PidfdFlags::empty()).is_err() {
        let (check, fix) = forbidden("pidfd_open");
        check.failed("No process can be followed.", fix)
    } else if inotify::init(inotify::CreateFlags::CLOEXEC).is_err() {
        let (check, fix) = forbidden("inotify_init1");
        let fix = format!("{fix}, or raise fs.inotify.max_user_instances");
        check.limited("A probed file that is replaced goes unnoticed.", fix)
    } else if is_ptrace_forbidden() {
        let detail = "A command cannot be launched. Running processes are measured, but on some \
                      kernels one that copies its code cannot be protected.";
        forbidden("ptrace").0.noting(detail)
    } else {
        Check::ok("system_calls", "allowed")
    }
}

fn files() -> Check {
    let check = |value| Check::ok("files", value);
    // A target's debug files are opened in this way.
    let root = File::open("/proc/self/root");
    let found = root.and_then(|it| open_regular(Some(it.as_fd()), Path::new("/proc/self/stat")));
    let mounts = procfs::process::Process::myself().and_then(|it| it.mountinfo());
    let mut mounts = mounts.into_iter().flatten();
    if let Err(error) = found {
        let detail = format!("No debug file can be opened in a process's root: {error}.");
        check("refused").limited(detail, "allow openat and readlinkat, and mount /proc")
    } else if !Path::new("/proc/stat").exists() {
        let detail = "The host's context switches cannot be read, and go unbudgeted.";
        check("/proc is partial").limited(detail, "remove ProcSubset= from the unit")
    } else if mounts.any(|it| it.root.contains("systemd-private-")) {
        check("private /tmp")
            .noting("Select a program in /tmp by its name or unit, not by its path.")
    } else {
        check("visible")
    }
}
