//! Runs a built-in workload in a child, and measures it as any other process is measured.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

use super::check::Outcome;
use super::workload::{BATCH, Order, Workload};
use crate::config::Budget;
use crate::kernel::privilege;
use crate::session::{self, Daemon, Mode, Options, Session};

pub const REFRESH: Duration = Duration::from_millis(500);

pub struct Trial {
    child: Child,
    threads: u64,
    pub daemon: Daemon,
}

impl Trial {
    /// Starts the workload once its functions have their probes. `events` are names for `-e`.
    pub fn start(order: &Order, events: &[&str], presets: &[&str]) -> Result<Self> {
        privilege::require()?;
        // In a process group of its own, the workload outlives Ctrl-C and can still print its tally.
        let mut child = Command::new(std::env::current_exe()?)
            .args(["demo", "--workload", &serde_json::to_string(order)?])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .context("cannot start the built-in workload")?;
        let owned = |names: &[&str]| Vec::from_iter(names.iter().map(|name| name.to_string()));
        let mut functions = owned(order.workload.functions());
        functions.extend((!order.plain_events.is_empty()).then(|| BATCH.to_owned()));
        let mut options = Options::new(Mode::Top, session::request(&functions)?);
        options.selector = Some(options.selector_for(Some(child.id())));
        options.wait = true;
        options.budget = Some(Budget::OFF);
        (options.events.lists, options.events.presets) = (owned(events), owned(presets));
        let daemon = Daemon::start(Session::start(&options)?, REFRESH / 2)?;
        let input = child.stdin.as_mut().context("the workload has no input")?;
        input.write_all(b"\n")?;
        Ok(Self {
            child,
            threads: order.threads,
            daemon,
        })
    }

    /// Measures `rounds` rounds of each of `threads` threads.
    pub fn run(workload: Workload, threads: u64, rounds: u64, events: &[&str]) -> Result<Outcome> {
        let order = Order {
            workload,
            threads,
            rounds,
            plain_events: events.iter().map(|name| name.to_string()).collect(),
        };
        Self::start(&order, events, &[])?.finish()
    }

    /// Ends the workload before it has done all its rounds.
    pub fn stop(mut self) -> Result<Outcome> {
        self.child.stdin = None;
        self.finish()
    }

    fn finish(mut self) -> Result<Outcome> {
        let output = self
            .child
            .stdout
            .take()
            .context("the workload has no output")?;
        let printed = io::read_to_string(output)?;
        self.child.wait()?;
        Ok(Outcome {
            threads: self.threads,
            tally: serde_json::from_str(&printed).context("the built-in workload has failed")?,
            snapshot: self.daemon.stop()?.snapshot(false)?,
        })
    }
}
