//! One run of measuring: a collector, and the command that it may have launched.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::process::{Signal, pidfd_send_signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::flags::MeasureArgs;
use super::gaps::Gaps;
use crate::collect::{Collector, Job, TargetSpec, Threads, Wake};
use crate::config::{self, Budget, DEFAULT_EXPIRY, Wish};
use crate::error::Usage;
use crate::event::Machine;
use crate::kernel::privilege;
use crate::model::{Export, Snapshot};
use crate::plan::Region;
use crate::process::{self, Process, Selector};

/// How long a launched command gets to end, once it has been asked to.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Someone is waiting for an answer, so whatever cannot be measured is an error.
    Interactive,
    /// Goes on with what it can measure, and waits for the rest.
    Daemon,
}

/// Why measuring is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Stopped,
    TargetEnded,
}

pub struct Session {
    pub collector: Collector,
    command: Option<(Child, Process)>,
    /// A daemon has them logged. For the rest, reports and views show them.
    gaps: Option<Gaps>,
}

impl Session {
    pub fn start(args: &MeasureArgs, role: Role, threads: Threads) -> Result<Self> {
        let selector = args.target.selector()?;
        if selector.is_none() && args.command.is_empty() {
            let fix = "-p PID, --exe PATH, --comm NAME, or a command after --";
            return Err(Usage(format!("say what to measure: {fix}")).into());
        }
        let request = args.functions.request()?;
        let (events, unknown_events) = match role {
            Role::Interactive => (args.events.select()?, Vec::new()),
            Role::Daemon => {
                let wish = Wish {
                    lists: args.events.events.clone(),
                    presets: args.events.presets.clone(),
                };
                let union = config::unite(&[wish], &Machine::discover())?;
                (union.selection, union.unknown)
            }
        };
        for event in &unknown_events {
            let reason = event.reason.as_deref().unwrap_or_default();
            tracing::warn!("cannot count {}: {reason}", event.name);
        }
        let waits = role == Role::Daemon || args.wait;
        if let Some(Selector::Exe(path)) = &selector
            && !waits
            && !path.exists()
        {
            bail!(
                "there is no file {path:?}: give --exe the program's path, or use --comm for a name"
            );
        }
        privilege::require()?;

        let mut held = (!args.command.is_empty())
            .then(|| process::launch(&args.command))
            .transpose()?;
        let launched = held
            .as_ref()
            .map(|held| Process::open(held.pid()))
            .transpose()?;
        // The kernel would raise a marker's semaphore in the wrong one of two mappings.
        if let Some((held, process)) = held.as_mut().zip(launched.as_ref())
            && request.regions.iter().any(Region::has_markers)
        {
            held.load_further(|| !process.files_with_doubled_data().is_empty())?;
        }
        // Only a view shows threads as they come and go.
        let is_view = role == Role::Interactive && threads == Threads::Live;
        let is_benchmark = role == Role::Interactive && !is_view && selector.is_none();
        let budget = match args.max_overhead {
            Some(budget) => budget,
            None if is_benchmark => Budget::OFF,
            None => Budget::DEFAULT,
        };
        let host_budget = Budget::for_host([budget.0].into_iter());
        let selector = selector.unwrap_or_else(|| {
            args.target
                .of_pids(launched.iter().map(|it| it.pid).collect())
        });
        let mut collector = Collector::start(&Job {
            events,
            unknown_events,
            spare_lanes: false,
            host_budget: args.max_host_overhead.unwrap_or(host_budget).0,
            default_events: args.events.is_default(),
            strict_events: role == Role::Interactive,
            targets: vec![TargetSpec {
                name: selector.name(),
                selector,
                request,
                file_wide: args.file_wide,
                events: None,
                budget: budget.0,
                event_histograms: is_view,
                slowest: is_view || args.slowest,
                export: Export::default(),
                expire_after: (role == Role::Daemon).then_some(DEFAULT_EXPIRY),
            }],
            ends_with_targets: role == Role::Interactive && held.is_none(),
            threads,
            debug_dirs: args.functions.debug_dirs.clone(),
            download: role == Role::Interactive,
        })?;

        if role == Role::Daemon {
            let child = held.map(|held| held.release()).transpose()?;
            return Ok(Self {
                command: child.zip(launched),
                ..Self::of_daemon(collector)
            });
        }

        let unmatched = collector.unmatched();
        if !unmatched.is_empty() && !waits && held.is_none() {
            bail!(
                "{}\n  If it is still to be started or loaded, add --wait.",
                unmatched.join("\n")
            );
        }
        match collector.check_probed() {
            Err(error) if !unmatched.is_empty() => {
                tracing::warn!("{error}")
            }
            probed => probed?,
        }
        for why in unmatched {
            tracing::info!(
                "waiting, since so far {}",
                why.lines().next().unwrap_or_default()
            );
        }
        let child = held.map(|held| held.release()).transpose()?;
        Ok(Self {
            collector,
            command: child.zip(launched),
            gaps: None,
        })
    }

    pub fn of_daemon(collector: Collector) -> Self {
        Self {
            collector,
            command: None,
            gaps: Some(Gaps::default()),
        }
    }

    pub fn snapshot(&mut self, with_threads: bool) -> Result<Snapshot> {
        let snapshot = self.collector.snapshot(with_threads)?;
        if let Some(gaps) = &mut self.gaps {
            gaps.log(&snapshot, &self.collector);
        }
        Ok(snapshot)
    }

    /// `None` at the deadline. `stop` becomes readable to end it early.
    pub fn work_until(&mut self, deadline: Instant, stop: BorrowedFd) -> Result<Option<Ending>> {
        let command = self.command.iter().map(|(_, process)| process.as_fd());
        let watched: Vec<_> = [stop].into_iter().chain(command).collect();
        Ok(match self.collector.work_until(deadline, &watched)? {
            Wake::Deadline => None,
            Wake::Ready(0) => Some(Ending::Stopped),
            Wake::Ready(_) | Wake::TargetsEnded => Some(Ending::TargetEnded),
        })
    }

    /// Takes the probes off, and returns the command's exit status.
    pub fn finish(self) -> Result<u8> {
        drop(self.collector);
        self.command.map_or(Ok(0), end_command)
    }
}

/// Returns its exit status. A command that still runs is asked to end, and its status is then not
/// passed on.
pub fn end_command((mut child, process): (Child, Process)) -> Result<u8> {
    if process.has_ended() {
        return Ok(process::exit_status(child.wait()?));
    }
    let _ = pidfd_send_signal(&process, Signal::TERM);
    if process.ends_within(GRACE) {
        child.wait()?;
    } else {
        tracing::warn!(
            "the command has not ended after SIGTERM, and runs on as process {}",
            process.pid
        );
    }
    Ok(0)
}

/// Becomes readable at the first SIGINT, SIGTERM or SIGHUP.
pub fn stop_signal() -> io::Result<UnixStream> {
    let (readable, writable) = UnixStream::pair()?;
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        // Under `nohup`, and for the command that inherits it, an ignored hang-up stays ignored.
        if signal != SIGHUP || !is_ignored(signal) {
            signal_hook::low_level::pipe::register(signal, writable.try_clone()?)?;
        }
    }
    Ok(readable)
}

fn is_ignored(signal: i32) -> bool {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| status.sigign >> (signal - 1) & 1 == 1)
}
