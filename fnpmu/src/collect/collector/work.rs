//! The collector's loop: it waits for events and timers, and has the targets act on them.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Collector, all_maps};
use crate::collect::Mode;
use crate::collect::targets::Target;
use crate::kernel::monotonic_ns;
use crate::kernel::sideband::ProcessEventKind;

/// How often all processes are scanned, for changes that send no side-band event.
const SCAN_EVERY_NS: u64 = 10_000_000_000;
/// Side-band events wake fnpmu at most this often, or a host that forks a lot would keep it busy.
const SIDEBAND_EVERY_NS: u64 = 2_000_000;
/// The maps are drained early once this many threads have ended, long before they are full.
const DRAIN_AFTER_THREADS: usize = 2048;

/// How often breakpoints are checked: no more often than `least_pause_ns`, and with a pause that is
/// `pause_per_cost` times as long as the last check took.
struct CheckPace {
    least_pause_ns: u64,
    pause_per_cost: u64,
    /// How long a check may wait for fnpmu to wake up for some other reason.
    slack_ns: u64,
}

/// A run that ends in a report can learn of a loss only while its process lives.
const REPORT_PACE: CheckPace = CheckPace {
    least_pause_ns: 25_000_000,
    pause_per_cost: 200,
    slack_ns: 0,
};
/// Each time that fnpmu wakes, a target that runs flat out loses some microseconds.
const BUDGETED_REPORT_PACE: CheckPace = CheckPace {
    least_pause_ns: 250_000_000,
    pause_per_cost: 2000,
    slack_ns: 0,
};
const DAEMON_PACE: CheckPace = CheckPace {
    least_pause_ns: 900_000_000,
    pause_per_cost: 10_000,
    slack_ns: 1_000_000_000,
};

/// Why [`Collector::work_until`] has returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    Deadline,
    /// The descriptor at this index is readable.
    Ready(usize),
    TargetsEnded,
}

pub(super) struct Timers {
    scanned_ns: u64,
    sideband_read_ns: u64,
    next_check_ns: u64,
}

impl Timers {
    pub fn new() -> Self {
        let now_ns = monotonic_ns();
        Self {
            scanned_ns: now_ns,
            sideband_read_ns: now_ns,
            next_check_ns: now_ns,
        }
    }
}

impl Collector {
    /// Follows processes and maintains the counters, until the caller has something to do.
    pub fn work_until(&mut self, deadline: Instant, watched: &[BorrowedFd]) -> Result<Wake> {
        loop {
            let counters_due = self.do_what_is_due()?;
            if self.job.ends_with_targets && self.targets.iter().all(Target::has_ended) {
                // The last process may have left a child.
                self.handle_events()?;
                if self.targets.iter().all(Target::has_ended) {
                    return Ok(Wake::TargetsEnded);
                }
                continue;
            }
            if let Some(index) = self.sleep_until(counters_due.min(deadline), watched)? {
                return Ok(Wake::Ready(index));
            }
            if Instant::now() >= deadline {
                return Ok(Wake::Deadline);
            }
        }
    }

    /// Returns when the counters are next due.
    fn do_what_is_due(&mut self) -> Result<Instant> {
        if self.stop_requests.has_come() {
            self.pause()?;
        }
        let mut maps = all_maps(&mut self.targets);
        let due = self.counters.maintain(Instant::now(), &mut maps)?;
        let due = self.budget_counters()?.map_or(due, |it| it.min(due));
        if monotonic_ns() >= self.timers.scanned_ns + SCAN_EVERY_NS {
            self.scan()?;
        }
        if self.ended_threads >= DRAIN_AFTER_THREADS {
            self.drain()?;
        }
        self.reconcile()?;
        if monotonic_ns() >= self.timers.next_check_ns {
            self.check_breakpoints()?;
        }
        Ok(due)
    }

    /// Waits for an event or a timer, and handles the events. Returns the index of the first of
    /// `watched` that is readable.
    fn sleep_until(&mut self, deadline: Instant, watched: &[BorrowedFd]) -> Result<Option<usize>> {
        let (now_ns, timers) = (monotonic_ns(), &self.timers);
        let sideband_ns =
            Some(timers.sideband_read_ns + SIDEBAND_EVERY_NS).filter(|it| *it > now_ns);
        let due_ns = (self.targets.iter().filter_map(Target::due_ns))
            .chain(self.shared.rewrites.due_ns())
            .chain(sideband_ns)
            .fold(
                timers.next_check_ns.min(timers.scanned_ns + SCAN_EVERY_NS) + self.pace().slack_ns,
                u64::min,
            );
        let due = Instant::now() + Duration::from_nanos(due_ns.saturating_sub(now_ns));

        let mut fds = watched.to_vec();
        let mut exits = Vec::new();
        for (index, target) in self.targets.iter().enumerate() {
            for (pid, exit) in target.exits() {
                exits.push((index, pid));
                fds.push(exit);
            }
        }
        let executor = fds.len();
        fds.push(self.shared.executor.as_fd());
        fds.extend(self.shared.rewrites.descriptors());
        fds.extend([self.shared.guards.as_fd(), self.stop_requests.as_fd()]);
        fds.extend(sideband_ns.is_none().then(|| self.sideband.as_fd()));
        let ready = wait(&fds, deadline.min(due))?;

        if sideband_ns.is_none() && ready.last() == Some(&true) {
            self.timers.sideband_read_ns = monotonic_ns();
        }
        if ready[executor] {
            self.shared.executor.clear();
            for target in &mut self.targets {
                target.advance_delayed()?;
            }
        }
        // A process's forks are read before it is forgotten, or its children would be missed.
        self.handle_events()?;
        let (asked, rest) = ready.split_at(watched.len());
        let asked = asked.iter().position(|is_ready| *is_ready);
        if asked.is_none() {
            for ((target, pid), _) in exits.into_iter().zip(rest).filter(|(_, it)| **it) {
                self.targets[target].process_ended(pid);
            }
        }
        Ok(asked)
    }

    /// Brings every target's probes up to date.
    pub(super) fn reconcile(&mut self) -> Result<()> {
        self.follow_rewrites()?;
        let mut targets = self.targets.iter_mut();
        targets.try_for_each(|target| target.reconcile(&mut self.shared))
    }

    /// Takes the probes of all targets out of files that are being written to, and tells the
    /// targets of those that are finished.
    fn follow_rewrites(&mut self) -> Result<()> {
        let shared = &mut self.shared;
        shared.rewrites.notice(false);
        if !shared.rewrites.is_busy() {
            return Ok(());
        }
        for target in &mut self.targets {
            target.flush(shared)?;
        }
        for inode in shared.rewrites.advance(&shared.executor)? {
            shared.objects.forget(inode);
            self.targets.iter_mut().for_each(|it| it.end_rewrite(inode));
        }
        Ok(())
    }

    /// Tells the targets of side-band events, and of what the guards have seen.
    pub(super) fn handle_events(&mut self) -> Result<()> {
        let (reports, events) = (self.shared.guards.reports(), self.sideband.read());
        for target in &mut self.targets {
            target.handle(&events);
            reports.iter().for_each(|it| target.handle_report(it));
        }
        if events.is_empty() {
            return Ok(());
        }
        self.timers.sideband_read_ns = monotonic_ns();
        let mut kinds = events.iter().map(|event| &event.kind);
        let is_exit = |kind: &&_| matches!(kind, ProcessEventKind::ThreadEnded { .. });
        self.ended_threads += kinds.clone().filter(is_exit).count();
        if kinds.any(|kind| matches!(kind, ProcessEventKind::Lost)) {
            for target in &mut self.targets {
                target.handle_lost_events(events[0].time_ns);
            }
            self.scan()?;
        }
        Ok(())
    }

    fn scan(&mut self) -> Result<()> {
        let since_ns = std::mem::replace(&mut self.timers.scanned_ns, monotonic_ns());
        self.sideband.follow_cpus()?;
        self.shared.rewrites.drop_unused();
        self.shared.rewrites.notice(true);
        self.targets
            .iter_mut()
            .for_each(|it| it.scan(Some(since_ns)));
        Ok(())
    }

    fn pace(&self) -> CheckPace {
        match self.job.mode == Mode::Serve {
            true => DAEMON_PACE,
            false if self.tightest_budget.is_some() => BUDGETED_REPORT_PACE,
            false => REPORT_PACE,
        }
    }

    fn check_breakpoints(&mut self) -> Result<()> {
        self.charge_guards()?;
        let mut cost_ns = 0;
        for target in &mut self.targets {
            cost_ns += target.verify(&mut self.shared)?;
        }
        let pace = self.pace();
        let pause_ns = (cost_ns * pace.pause_per_cost).max(pace.least_pause_ns);
        self.timers.next_check_ns = monotonic_ns() + pause_ns;
        Ok(())
    }
}

/// Waits until one of `fds` is readable or `deadline` passes, and returns which are readable.
pub fn wait(fds: &[BorrowedFd], deadline: Instant) -> Result<Vec<bool>> {
    let mut fds: Vec<_> = fds
        .iter()
        .map(|fd| PollFd::new(fd, PollFlags::IN))
        .collect();
    let timeout = Timespec::try_from(deadline.saturating_duration_since(Instant::now()))?;
    match poll(&mut fds, Some(&timeout)) {
        Ok(_) | Err(rustix::io::Errno::INTR) => {
            Ok(fds.iter().map(|fd| !fd.revents().is_empty()).collect())
        }
        Err(error) => Err(error).context("cannot wait for events"),
    }
}
