//! The life of the command after `--`: held at its start, running, and ended.

use std::ffi::OsString;
use std::process::Child;
use std::time::Duration;

use anyhow::Result;
use rustix::process::{Signal, pidfd_send_signal};

use crate::kernel::Held;
use crate::process::{self, Process};

/// How long a command gets to end after SIGTERM.
const GRACE: Duration = Duration::from_secs(5);

/// A command that has its libraries mapped and has run none of its own code.
pub struct HeldCommand {
    held: Held,
    pub process: Process,
}

pub struct RunningCommand {
    child: Child,
    pub process: Process,
}

impl HeldCommand {
    /// Launches the command, or returns `None` if `words` is empty.
    pub fn launch(words: &[OsString]) -> Result<Option<Self>> {
        if words.is_empty() {
            return Ok(None);
        }
        let held = process::launch(words)?;
        let process = Process::open(held.pid())?;
        Ok(Some(Self { held, process }))
    }

    /// Lets the dynamic loader go on until no file's data is in two writable mappings. The kernel
    /// raises a USDT semaphore in the first that holds it, which may be the wrong one
    /// (`find_ref_ctr_vma` in kernel/events/uprobes.c).
    pub fn prepare_for_markers(&mut self) -> Result<()> {
        self.held
            .load_further(|| !self.process.files_with_page_mapped_twice().is_empty())
    }

    pub fn release(self) -> Result<RunningCommand> {
        Ok(RunningCommand {
            child: self.held.release()?,
            process: self.process,
        })
    }
}

impl RunningCommand {
    /// Returns the command's exit status. A command that still runs gets SIGTERM, and counts as 0.
    pub fn finish(mut self) -> Result<u8> {
        if self.process.has_ended() {
            return Ok(process::exit_status(self.child.wait()?));
        }
        let _ = pidfd_send_signal(&self.process, Signal::TERM);
        if self.process.ends_within(GRACE) {
            self.child.wait()?;
        } else {
            let pid = self.process.pid;
            tracing::warn!("the command has not ended after SIGTERM, and runs on as process {pid}");
        }
        Ok(0)
    }
}
