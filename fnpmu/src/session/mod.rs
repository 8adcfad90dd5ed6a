//! One run of measuring: a collector, the command that it may have launched, and the loops with
//! which `stat`, `record`, `top` and `serve` drive it.

mod changes;
mod daemon;
mod follow;
pub mod history;
mod interrupts;
mod launch;
mod options;
mod picker;
pub mod record;
mod reload;
pub mod signals;
pub mod stat;
mod stop;
pub mod systemd;
mod unmeasured;

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use self::follow::{Follower, Following};
use self::unmeasured::UnmeasuredLog;
pub use crate::collect::Mode;
use crate::collect::{Collector, Job};
use crate::event::{self, Machine};
use crate::kernel::privilege;
use crate::model::{RunningProcess, Snapshot};
use crate::process::{Process, Selector};
use crate::text::time::format_duration;
use crate::text::units::counted;
use crate::{config, logging};
pub use daemon::Daemon;
pub use launch::{HeldCommand, RunningCommand};
pub use options::{Options, request};
pub use picker::LocalTarget;
pub use reload::Reloader;
pub use stop::{StopConditions, StopReason};

pub struct Session {
    pub collector: Collector,
    command: Option<RunningCommand>,
    /// A command is followed if it is the target.
    follower: Option<Follower>,
    /// Only `serve` logs what is not measured. Reports and `top` show it themselves.
    unmeasured: Option<UnmeasuredLog>,
}

impl Session {
    /// Attaches the probes, and then lets the command of `options` run, if there is one.
    pub fn start(options: &Options) -> Result<Self> {
        let machine = Machine::discover();
        let wanted = &options.events;
        let (events, unknown_events) = if options.mode == Mode::Serve {
            let union = config::merge_events(std::slice::from_ref(wanted), &machine)?;
            (union.selection, union.unknown)
        } else {
            let events = event::select(&wanted.lists, &wanted.presets, &machine)?;
            (events, Vec::new())
        };
        for event in &unknown_events {
            let reason = event.reason.as_deref().unwrap_or_default();
            tracing::warn!("cannot count {}: {reason}", event.name);
        }
        match &options.selector {
            Some(Selector::Exe(path)) if !options.waits() && !path.exists() => bail!(
                "there is no file {path:?}: give --exe the program's path, or use --comm for a name"
            ),
            Some(selector) => require_pids(selector)?,
            None => {}
        }
        privilege::require()?;

        let held = HeldCommand::launch(options)?;
        let selector = options.selector_for(held.as_ref().map(|held| held.process.pid));
        let mut job = options.job(selector.name(), selector, events);
        job.unknown_events = unknown_events;
        let busy = crate::logging::Busy::with("reading symbols and placing probes");
        let mut collector = Collector::start(&job)?;
        drop(busy);
        let is_followed = held.is_some() && options.selector.is_none();
        if options.mode != Mode::Serve {
            let unmatched = check_first_matches(&mut collector, options.waits() || held.is_some())?;
            // The follower says this once it has come to the program.
            for why in unmatched.iter().filter(|_| !is_followed) {
                tracing::info!("{}", waiting_for(why));
            }
        }
        let mut follower = is_followed.then(|| Follower::new(options));
        let release = |held: HeldCommand| match &mut follower {
            Some(follower) => held.release_with(options, |traced| {
                follower.admit(traced.pid(), traced, &mut collector)
            }),
            None => held.release(options),
        };
        Ok(Self {
            command: held.map(release).transpose()?,
            follower,
            collector,
            unmeasured: (options.mode == Mode::Serve).then(UnmeasuredLog::default),
        })
    }

    /// Starts the session of `serve` for the job of a configuration file.
    pub fn of_config(job: &Job) -> Result<Self> {
        Ok(Self {
            collector: Collector::start(job)?,
            command: None,
            follower: None,
            unmeasured: Some(UnmeasuredLog::default()),
        })
    }

    pub fn snapshot(&mut self, with_threads: bool) -> Result<Snapshot> {
        let snapshot = self.collector.snapshot(with_threads)?;
        self.log_unmeasured(&snapshot, true);
        Ok(snapshot)
    }

    fn log_unmeasured(&mut self, snapshot: &Snapshot, has_new_rows: bool) {
        if let Some(unmeasured) = &mut self.unmeasured {
            unmeasured.log(snapshot, has_new_rows, &self.collector);
        }
    }

    /// Runs the collector until `due`. Returns early, with the reason, if the run is over.
    fn work_until<'a>(
        &'a mut self,
        due: Instant,
        interrupt: impl Into<Option<BorrowedFd<'a>>>,
        deadline: Option<Instant>,
    ) -> Result<Option<StopReason>> {
        let mut conditions = StopConditions {
            interrupt: interrupt.into(),
            command: self.command.as_mut(),
            deadline,
        };
        let collector = &mut self.collector;
        match &mut self.follower {
            Some(follower) => conditions.work_until(
                &mut Following {
                    follower,
                    collector,
                },
                due,
            ),
            None => conditions.work_until(collector, due),
        }
    }

    /// Whether there is a launched command. It gets the signals that would end fnpmu, and the run
    /// ends when it does.
    pub fn has_command(&self) -> bool {
        self.command.is_some()
    }

    /// Returns the descendants that had outlived the command when the run ended.
    fn take_still_running(&mut self) -> Vec<RunningProcess> {
        let command = self.command.as_mut();
        command.map_or(Vec::new(), RunningCommand::take_still_running)
    }

    /// Fails if no function could be probed, or if a pattern has never matched.
    fn check_matches(&mut self) -> Result<()> {
        let unmatched = self.collector.unmatched();
        self.collector.check_probed()?;
        ensure!(unmatched.is_empty(), "{}", unmatched.join("\n"));
        Ok(())
    }

    /// Detaches the probes, and returns the command's exit status.
    pub fn finish(mut self) -> Result<u8> {
        // Detaching can take long, and no process is to be held meanwhile.
        if let Some(command) = &mut self.command {
            command.traced.let_go();
        }
        drop(self.collector);
        self.command.map_or(Ok(0), RunningCommand::finish)
    }
}

/// Fails if `selector` names a PID that no process has.
pub fn require_pids(selector: &Selector) -> Result<()> {
    let Selector::Pids { pids, .. } = selector else {
        return Ok(());
    };
    pids.iter().try_for_each(|it| Process::open(*it).map(drop))
}

/// Fails at the start of a run that would measure nothing, unless more code `may_come`. Returns
/// the reason for each pattern that has no match yet.
fn check_first_matches(collector: &mut Collector, may_come: bool) -> Result<Vec<String>> {
    let unmatched = collector.unmatched();
    ensure!(
        may_come || unmatched.is_empty(),
        "{}\n  If it is still to be started or loaded, add --wait.",
        unmatched.join("\n")
    );
    match collector.check_probed() {
        Err(error) if !unmatched.is_empty() => tracing::warn!("{error}"),
        probed => probed?,
    }
    Ok(unmatched)
}

/// Words the reason why a pattern has no match, for a run that goes on.
fn waiting_for(why: &str) -> String {
    let first_line = why.lines().next().unwrap_or_default();
    format!("waiting, since so far {first_line}")
}

/// Tells the user that the probes are attached, and for how long.
pub fn announce(snapshot: &Snapshot, duration: Option<Duration>) {
    let functions = counted(snapshot.functions.len() as u64, "function");
    let count: u64 = snapshot.targets.iter().map(|target| target.processes).sum();
    let processes = format!("{count} process{}", if count == 1 { "" } else { "es" });
    let until = match duration {
        Some(duration) => format!(" for {}", format_duration(duration)),
        None => ": Ctrl-C ends it".into(),
    };
    logging::say(&format!("measuring {functions} in {processes}{until}"));
}
