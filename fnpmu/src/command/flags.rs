//! The flags that say what to measure, shared by the commands that measure.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::value_parser;

use super::events::EventArgs;
use crate::binary::Pattern;
use crate::code::ExitChoice;
use crate::config::Budget;
use crate::error::Usage;
use crate::plan::{DEFAULT_MAX_FUNCTIONS, Region, Request};
use crate::process::{CgroupRule, Process, Selector};
use crate::text::time;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Processes")]
pub struct TargetArgs {
    /// These processes, and their children
    #[arg(
        short,
        long,
        group = "selector",
        value_delimiter = ',',
        value_name = "PID[,PID]"
    )]
    pub pid: Vec<u32>,
    /// Every process that runs this program, from its first call
    #[arg(long, group = "selector", value_name = "PATH")]
    pub exe: Option<PathBuf>,
    /// Every process of this name
    #[arg(long, group = "selector", value_name = "NAME")]
    pub comm: Option<String>,
    /// Every process in this cgroup or below it; * and ? match
    #[arg(long, group = "selector", value_name = "PATH")]
    pub cgroup: Option<String>,
    /// Every process of this systemd unit
    #[arg(long, group = "selector", value_name = "NAME")]
    pub unit: Option<String>,
    /// Every process of this container, by the start of its ID
    #[arg(long, group = "selector", value_name = "ID")]
    pub container: Option<String>,
    /// Every process on the host
    #[arg(long, group = "selector")]
    pub all: bool,
    /// Do not follow the children of a PID or a command
    #[arg(long)]
    pub no_children: bool,
}

impl TargetArgs {
    /// `None` if no flag names one.
    pub fn selector(&self) -> Result<Option<Selector>> {
        Ok(Some(if !self.pid.is_empty() {
            self.pid
                .iter()
                .try_for_each(|pid| Process::open(*pid).map(drop))?;
            self.of_pids(self.pid.clone())
        } else if let Some(path) = &self.exe {
            Selector::Exe(std::path::absolute(path).context("--exe needs a path")?)
        } else if let Some(name) = &self.comm {
            Selector::Comm(name.clone())
        } else if let Some(path) = &self.cgroup {
            Selector::Cgroup(CgroupRule::path(path))
        } else if let Some(name) = &self.unit {
            Selector::Cgroup(CgroupRule::unit(name))
        } else if let Some(id) = &self.container {
            Selector::Cgroup(CgroupRule::container(id)?)
        } else if self.all {
            Selector::All
        } else {
            return Ok(None);
        }))
    }

    pub fn of_pids(&self, pids: Vec<u32>) -> Selector {
        Selector::Pids {
            pids,
            children: !self.no_children,
        }
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Functions")]
pub struct FunctionArgs {
    /// A function by its whole name; * and ? match. OBJECT is a path or a short name, as in libc:malloc
    #[arg(short, long = "function", value_name = "[OBJECT:]PATTERN")]
    pub functions: Vec<String>,
    /// The code from FROM up to, but not including, TO. Each is FILE:LINE, FUNCTION+OFFSET or
    /// usdt:PROVIDER:NAME. 'usdt:PROVIDER:*' alone measures from each marker to the next
    #[arg(long = "region", value_name = "NAME=FROM..TO")]
    pub regions: Vec<String>,
    /// Count the others only while the same thread is in this function, which gets a row too
    #[arg(long, value_name = "FUNCTION")]
    pub inside: Option<String>,
    /// How the end of a call is seen
    #[arg(long, value_enum, default_value_t, value_name = "KIND")]
    pub exit_probe: ExitChoice,
    /// Refuse patterns that match more functions than this [default: 10000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=60_000))]
    pub max_functions: Option<u32>,
    /// Also look for separate debug files here
    #[arg(long = "debug-dir", value_name = "DIR")]
    pub debug_dirs: Vec<PathBuf>,
    /// None need be named, since the user can pick them while measuring.
    #[arg(skip)]
    pub picked_later: bool,
}

impl FunctionArgs {
    pub fn request(&self) -> Result<Request, Usage> {
        if self.functions.is_empty() && self.regions.is_empty() && !self.picked_later {
            return Err(Usage(
                "name a function with -f PATTERN, or a --region; `fnpmu list` shows what there is"
                    .into(),
            ));
        }
        let mut typed = Vec::new();
        for pattern in &self.functions {
            if !typed.contains(&pattern) {
                typed.push(pattern);
            }
        }
        let mut regions = Vec::new();
        for region in &self.regions {
            Region::parse(region)?.add_to(&mut regions)?;
        }
        let patterns = typed.into_iter().map(|pattern| Pattern::parse(pattern));
        let request = Request {
            patterns: Vec::new(),
            regions,
            inside: self.inside.as_deref().map(Pattern::parse).transpose()?,
            exit: self.exit_probe,
            max_functions: self
                .max_functions
                .map_or(DEFAULT_MAX_FUNCTIONS, |limit| limit as usize),
        };
        Ok(request.with_patterns(patterns.collect::<Result<_, _>>()?))
    }
}

/// The flags that say what to measure. A configuration file takes their place.
pub const WHAT_TO_MEASURE: [&str; 13] = [
    "selector",
    "no_children",
    "command",
    "file_wide",
    "functions",
    "regions",
    "inside",
    "slowest",
    "exit_probe",
    "max_functions",
    "debug_dirs",
    "events",
    "presets",
];

#[derive(Clone, Debug, Default, clap::Args)]
pub struct MeasureArgs {
    #[command(flatten)]
    pub target: TargetArgs,
    /// Probe libraries, and files named in -f, in every process, so that no first call is missed.
    /// Processes that are not selected then trap too
    #[arg(long)]
    pub file_wide: bool,
    /// Wait for a process, an exec or a library when a pattern matches nothing yet
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub functions: FunctionArgs,
    /// Keep each function's five slowest calls, with what happened in them. top always does
    #[arg(long, help_heading = "Functions")]
    pub slowest: bool,
    /// The most that probes may cost the target, of one CPU or of its CPU time. Hot functions are
    /// then probed in windows [default: 1%, and off for a command that stat launches]
    #[arg(long, value_name = "PERCENT|off")]
    pub max_overhead: Option<Budget>,
    /// The most that all probes may cost, of all CPUs [default: 1%, and off with --max-overhead off]
    #[arg(long, value_name = "PERCENT|off")]
    pub max_host_overhead: Option<Budget>,
    #[command(flatten, next_help_heading = "Events")]
    pub events: EventArgs,
    /// A command to launch and measure. With a selector, it only says how long to measure
    #[arg(last = true, value_name = "COMMAND", help_heading = "Processes")]
    pub command: Vec<OsString>,
}

/// Parses the value of a flag that takes a duration.
pub fn duration(text: &str) -> Result<Duration, String> {
    time::parse_duration(text)
        .filter(|duration| (Duration::from_millis(1)..=time::TEN_YEARS).contains(duration))
        .ok_or_else(|| "give a time from 1ms to 10 years, such as 10s, 500ms or 2m".into())
}
