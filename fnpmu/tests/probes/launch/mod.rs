//! A command after `--` behaves as it would alone, and is measured from its first call to its last.

mod background;
mod signals;
mod wrappers;

use crate::rig::Stat;

fn stat(function: &str) -> Stat {
    Stat::new(&["-f", function, "-e", "page-faults"])
}

/// Returns the letter of a process's state, such as `T` for stopped.
fn state_of(pid: &str) -> Option<char> {
    let process = procfs::process::Process::new(pid.parse().unwrap());
    Some(process.ok()?.stat().ok()?.state)
}
