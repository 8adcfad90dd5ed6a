//! What ends a run, and waiting for it.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use anyhow::Result;

use crate::collect::{Collector, Wake, wait};
use crate::process::Process;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    Interrupted,
    CommandEnded,
    /// No process is selected, and none can be again.
    TargetEnded,
    TimeUp,
}

#[derive(Clone, Copy)]
pub struct StopConditions<'a> {
    /// A descriptor that becomes readable to interrupt the run.
    pub interrupt: BorrowedFd<'a>,
    pub command: Option<&'a Process>,
    pub deadline: Option<Instant>,
}

impl StopConditions<'_> {
    /// Runs `collector` until `due`. Returns early, with the reason, if the run is over.
    pub fn work_until(
        &self,
        collector: &mut Collector,
        due: Instant,
    ) -> Result<Option<StopReason>> {
        let due = self.deadline.map_or(due, |deadline| deadline.min(due));
        Ok(match collector.work_until(due, &self.descriptors())? {
            Wake::Deadline => self.reason(None),
            Wake::Ready(index) => self.reason(Some(index)),
            Wake::TargetsEnded => Some(StopReason::TargetEnded),
        })
    }

    /// Sleeps until `due`, and returns the reason if the run is over.
    pub fn sleep_until(&self, due: Instant) -> Result<Option<StopReason>> {
        let ready = wait(&self.descriptors(), due)?;
        Ok(self.reason(ready.iter().position(|is_ready| *is_ready)))
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let command = self.command.map(Process::as_fd);
        [self.interrupt].into_iter().chain(command).collect()
    }

    /// Returns the reason to stop, given the index of the first readable descriptor.
    fn reason(&self, ready: Option<usize>) -> Option<StopReason> {
        match ready {
            Some(0) => Some(StopReason::Interrupted),
            Some(_) => Some(StopReason::CommandEnded),
            None => (Instant::now() >= self.deadline?).then_some(StopReason::TimeUp),
        }
    }
}
