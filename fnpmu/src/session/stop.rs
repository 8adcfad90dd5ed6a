//! What ends a run, and waiting for it.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use anyhow::Result;

use super::RunningCommand;
use crate::collect::{Collector, Wake, wait};
use crate::kernel::Traced;
use crate::sampling::Profiler;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    /// The descriptor [`StopConditions::interrupt`] is readable.
    Interrupted,
    CommandEnded,
    /// The command has ended after a signal such as Ctrl-C, or a second one has ended the wait.
    CommandInterrupted,
    /// No process is selected, and none can be again.
    TargetEnded,
    TimeUp,
}

/// What measures during a run.
pub trait Worker {
    /// Works until `due`, or until one of `watched` is readable.
    fn work_until(&mut self, due: Instant, watched: &[BorrowedFd]) -> Result<Wake>;

    /// Returns the selected processes that still run.
    fn processes(&self) -> Vec<u32>;

    /// Attends to the processes that are being followed. `is_ready` if one of them is held.
    fn follow(&mut self, _traced: &mut Traced, _is_ready: bool) -> Result<()> {
        Ok(())
    }
}

pub struct StopConditions<'a> {
    /// A descriptor that becomes readable to interrupt the run.
    pub interrupt: Option<BorrowedFd<'a>>,
    pub command: Option<&'a mut RunningCommand>,
    pub deadline: Option<Instant>,
}

impl StopConditions<'_> {
    /// Runs `worker` until `due`. Returns early, with the reason, if the run is over.
    pub fn work_until(
        &mut self,
        worker: &mut impl Worker,
        due: Instant,
    ) -> Result<Option<StopReason>> {
        let due = self.deadline.map_or(due, |deadline| deadline.min(due));
        let reason = loop {
            let command = self.command.as_deref();
            let mut watched = Vec::from_iter(self.interrupt);
            watched.extend(command.into_iter().flat_map(RunningCommand::descriptors));
            let held_index = watched.len();
            watched.extend(command.and_then(|command| command.traced.descriptor()));
            let wake = worker.work_until(due, &watched)?;
            match wake {
                Wake::Ready(0) if self.interrupt.is_some() => {
                    return Ok(Some(StopReason::Interrupted));
                }
                Wake::TargetsEnded => break StopReason::TargetEnded,
                Wake::Ready(_) | Wake::Deadline => {}
            }
            if let Some(command) = &mut self.command {
                worker.follow(&mut command.traced, wake == Wake::Ready(held_index))?;
                if matches!(wake, Wake::Ready(index) if index < held_index)
                    && let Some(reason) = command.review(|| processes_now(worker))?
                {
                    break reason;
                }
            }
            let now = Instant::now();
            if self.deadline.is_some_and(|deadline| now >= deadline) {
                break StopReason::TimeUp;
            } else if now >= due {
                return Ok(None);
            }
        };
        if let Some(command) = &mut self.command {
            command.end_run(processes_now(worker)?);
        }
        Ok(Some(reason))
    }
}

/// Returns the selected processes, having read of the latest forks.
fn processes_now(worker: &mut impl Worker) -> Result<Vec<u32>> {
    worker.work_until(Instant::now(), &[])?;
    Ok(worker.processes())
}

impl Worker for Collector {
    fn work_until(&mut self, due: Instant, watched: &[BorrowedFd]) -> Result<Wake> {
        Collector::work_until(self, due, watched)
    }

    fn processes(&self) -> Vec<u32> {
        Collector::processes(self)
    }
}

impl Worker for Profiler {
    fn work_until(&mut self, due: Instant, watched: &[BorrowedFd]) -> Result<Wake> {
        let ready = wait(watched, due)?.into_iter().position(|ready| ready);
        self.step()?;
        Ok(ready.map_or(Wake::Deadline, Wake::Ready))
    }

    fn processes(&self) -> Vec<u32> {
        Profiler::processes(self)
    }
}
