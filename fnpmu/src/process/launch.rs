//! Starting the command that is to be measured.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::kernel::Held;

/// The limit that fnpmu was started with, and which a command inherits.
static FILE_LIMIT: LazyLock<Rlimit> = LazyLock::new(|| getrlimit(Resource::Nofile));

/// Each process, object and link takes a descriptor. If this fails, opening one says so later.
pub fn raise_file_limit() {
    let maximum = FILE_LIMIT.maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

/// Starts `words`, and holds it once its libraries are mapped.
pub fn launch(words: &[OsString]) -> Result<Held> {
    let (program, arguments) = words.split_first().context("the command is empty")?;
    let mut held =
        Held::start(Command::new(program).args(arguments), *FILE_LIMIT).map_err(|error| {
            let hint = match error.kind() {
                std::io::ErrorKind::NotFound => ": give its path, since sudo may use another PATH",
                _ => "",
            };
            anyhow::anyhow!("cannot run {program:?}: {error}{hint}")
        })?;
    held.load_libraries()
        .with_context(|| format!("cannot start {program:?}"))?;
    Ok(held)
}

/// As a shell reports it.
pub fn exit_status(status: ExitStatus) -> u8 {
    status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .unwrap_or(1) as u8
}
