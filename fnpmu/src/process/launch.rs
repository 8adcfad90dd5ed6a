//! Starts the command that is to be measured.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Process, require_own_proc};
use crate::kernel::{Traced, status};

/// The `RLIMIT_NOFILE` that fnpmu was started with, and which a command inherits.
static FILE_LIMIT: LazyLock<Rlimit> = LazyLock::new(|| getrlimit(Resource::Nofile));

/// Raises `RLIMIT_NOFILE` to its hard limit, since each process, object and link takes a
/// descriptor. A failure is reported later, by the open that runs out.
pub fn raise_file_limit() {
    let maximum = FILE_LIMIT.maximum;
    let current = maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

/// Starts the command `words`, and holds it once its libraries are mapped. A setuid program that
/// fnpmu may not trace is running already.
pub fn launch(words: &[OsString]) -> Result<Traced> {
    let (program, arguments) = words.split_first().context("the command is empty")?;
    require_own_proc()?;
    let mut traced = Traced::start(Command::new(program).args(arguments), *FILE_LIMIT)
        .map_err(|error| anyhow!("cannot run {program:?}: {}", explain(&error)))?;
    if traced.next_held().is_none() && Process::open(traced.pid()).is_err() {
        bail!("cannot start {program:?}: the command ended before its libraries were loaded");
    }
    Ok(traced)
}

fn explain(error: &std::io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::ENOENT) => format!("{error}: give its path, since sudo may use another PATH"),
        // These come from ptrace: a file that may not be run gives EACCES instead.
        Some(libc::EPERM | libc::ENOSYS) => {
            let cause = match status("self").map(|own| own.tracerpid) {
                Some(tracer) if tracer != 0 => {
                    format!("process {tracer} traces fnpmu's children already, as `strace -f` does")
                }
                _ => "kernel.yama.ptrace_scope or a seccomp filter forbids that".into(),
            };
            format!(
                "fnpmu holds a command with ptrace until its probes are in place, and {cause}. \
                 Start fnpmu with --exe PATH and no command, then run the program yourself"
            )
        }
        _ => error.to_string(),
    }
}

/// Returns a command's exit status as a shell reports it.
pub fn exit_status(status: ExitStatus) -> u8 {
    let killed = status.signal().map(|signal| 128 + signal);
    status.code().or(killed).unwrap_or(1) as u8
}
