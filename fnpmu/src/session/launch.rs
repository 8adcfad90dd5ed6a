//! The life of the command after `--`: held at its start, running, and ended.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{Signal, pidfd_send_signal};

use super::interrupts::Interrupts;
use super::{Options, StopReason};
use crate::collect::wait;
use crate::kernel::{Traced, status};
use crate::model::RunningProcess;
use crate::process::{self, Process};
use crate::{logging, render};

/// How long a command gets to end after fnpmu's own SIGTERM.
const GRACE: Duration = Duration::from_secs(5);
/// How long a command takes to end if a signal simply kills it.
const MOMENT: Duration = Duration::from_millis(100);

/// A command that has its libraries mapped and has run none of its own code. Dropping it kills it.
pub struct HeldCommand {
    traced: Option<Traced>,
    pub process: Process,
}

pub struct RunningCommand {
    pub(super) traced: Traced,
    pub process: Process,
    interrupts: Interrupts,
    /// Whether the selected processes are the command and its descendants.
    is_target: bool,
    /// Whether the run goes on for as long as any descendant does.
    waits_for_descendants: bool,
    /// A descendant that keeps the run going, now that the command has ended.
    awaited: Option<Process>,
    /// The descendants that had outlived the command when the run ended.
    still_running: Vec<RunningProcess>,
    /// The descendants of a command that was still running when the run ended.
    descendants: Vec<Process>,
}

impl HeldCommand {
    /// Launches the command of `options`, if there is one.
    pub fn launch(options: &Options) -> Result<Option<Self>> {
        if options.command.is_empty() {
            return Ok(None);
        }
        let traced = process::launch(&options.command)?;
        Ok(Some(Self {
            process: Process::open(traced.pid())?,
            traced: Some(traced),
        }))
    }

    /// Lets the command run, and traces it no further.
    pub fn release(self, options: &Options) -> Result<RunningCommand> {
        self.release_with(options, |traced| {
            traced.let_go();
            Ok(())
        })
    }

    /// Begins to pass signals on to the command, and has `release` let it run.
    pub(super) fn release_with(
        mut self,
        options: &Options,
        release: impl FnOnce(&mut Traced) -> Result<()>,
    ) -> Result<RunningCommand> {
        let (process, interrupts) = (
            Process::open(self.process.pid)?,
            Interrupts::catch(options.mode)?,
        );
        self.traced.as_mut().map(release).transpose()?;
        Ok(RunningCommand {
            traced: self.traced.take().expect("only this takes it"),
            process,
            interrupts,
            is_target: options.selector.is_none(),
            waits_for_descendants: options.duration.is_some(),
            awaited: None,
            still_running: Vec::new(),
            descendants: Vec::new(),
        })
    }
}

impl Drop for HeldCommand {
    fn drop(&mut self) {
        if let Some(mut traced) = self.traced.take() {
            let _ = pidfd_send_signal(&self.process, Signal::KILL);
            if self.process.ends_within(GRACE) {
                let _ = traced.status();
            }
        }
    }
}

impl RunningCommand {
    /// Returns the descriptors that become readable when [`Self::review`] is due.
    pub(super) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        let awaited = self.awaited.as_ref().unwrap_or(&self.process);
        [self.interrupts.as_fd(), awaited.as_fd()]
    }

    /// Passes signals on, and returns the reason if the run is over. `selected` returns the selected
    /// processes that run.
    pub(super) fn review(
        &mut self,
        mut selected: impl FnMut() -> Result<Vec<u32>>,
    ) -> Result<Option<StopReason>> {
        self.pass_on_signals();
        if self.interrupts.is_repeated() {
            return Ok(Some(StopReason::CommandInterrupted));
        }
        if !self.process.has_ended() {
            return Ok(None);
        }
        // The signal that has ended the command may only just have reached fnpmu.
        self.pass_on_signals();
        self.awaited = None;
        if self.is_target {
            // A daemon forks and ends at once, so it can slip through a single look.
            for _ in 0..3 {
                let mut awaited = selected()?.into_iter().filter(|pid| self.waits_for(*pid));
                self.awaited = awaited.find_map(|pid| Process::open(pid).ok());
                if self.awaited.is_some() {
                    return Ok(None);
                }
            }
        }
        Ok(Some(match self.interrupts.first() {
            Some(_) => StopReason::CommandInterrupted,
            None => StopReason::CommandEnded,
        }))
    }

    /// Whether the run goes on for a descendant of a command that has ended. After Ctrl-C, a script
    /// may end while its program is still shutting down.
    fn waits_for(&self, descendant: u32) -> bool {
        match self.interrupts.first() {
            Some(interrupt) => interrupt.has_reached(descendant),
            None => self.waits_for_descendants,
        }
    }

    fn pass_on_signals(&mut self) {
        let is_first = self.interrupts.first().is_none();
        self.interrupts.pass_on_to(&self.process);
        let is_waiting = self.interrupts.first().is_some() && !self.interrupts.is_repeated();
        if is_first && is_waiting && !self.process.ends_within(MOMENT / 5) {
            logging::say("waiting for the command to end: another Ctrl-C ends the wait");
        }
    }

    /// Takes note that measuring is over, with these `selected` processes still running.
    pub(super) fn end_run(&mut self, mut selected: Vec<u32>) {
        self.traced.let_go();
        selected.sort_unstable();
        selected.retain(|pid| self.is_target && *pid != self.process.pid);
        match self.process.has_ended() {
            true => self.still_running = named(selected),
            false => {
                self.descendants = Vec::from_iter(selected.into_iter().flat_map(Process::open))
            }
        }
    }

    /// Returns the descendants that run on, for a report. Otherwise [`Self::finish`] logs them.
    pub fn take_still_running(&mut self) -> Vec<RunningProcess> {
        std::mem::take(&mut self.still_running)
    }

    /// Returns the command's exit status. If it is shutting down after a signal, this waits for
    /// that. Any other command that still runs gets SIGTERM, and counts as 0.
    pub fn finish(mut self) -> Result<u8> {
        self.traced.let_go();
        warn_of(&self.still_running);
        self.pass_on_signals();
        let pid = self.process.pid;
        if let Some(interrupt) = self.interrupts.first() {
            while !self.interrupts.is_repeated() && !self.process.has_ended() {
                let descriptors = [self.interrupts.as_fd(), self.process.as_fd()];
                wait(&descriptors, Instant::now() + GRACE)?;
                self.pass_on_signals();
            }
            if !self.process.ends_within(MOMENT) {
                tracing::warn!("the command has not ended, and runs on as process {pid}");
                return Ok(interrupt.exit_status());
            }
        } else if !self.process.has_ended() {
            let _ = pidfd_send_signal(&self.process, Signal::TERM);
            if self.process.ends_within(GRACE) {
                self.traced.status()?;
                let deadline = Instant::now() + MOMENT;
                let left = || deadline.saturating_duration_since(Instant::now());
                let outliving = self.descendants.iter().filter(|it| !it.ends_within(left()));
                warn_of(&named(outliving.map(|it| it.pid)));
            } else {
                tracing::warn!(
                    "the command has not ended after SIGTERM, and runs on as process {pid}"
                );
            }
            return Ok(0);
        }
        Ok(process::exit_status(self.traced.status()?))
    }
}

fn named(pids: impl IntoIterator<Item = u32>) -> Vec<RunningProcess> {
    let named = |pid| status(pid).map(|it| RunningProcess { pid, name: it.name });
    pids.into_iter().filter_map(named).collect()
}

fn warn_of(still_running: &[RunningProcess]) {
    if let Some(note) = render::still_running_note(still_running) {
        tracing::warn!("{note}");
    }
}
