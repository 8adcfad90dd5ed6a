//! The flags that say what to measure, shared by the commands that measure.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use clap::value_parser;

use crate::binary::Pattern;
use crate::code::ExitChoice;
use crate::collect::TargetSpec;
use crate::config::{Budget, EventRequest};
use crate::error::Usage;
use crate::event;
use crate::plan::{Keys, Region, Request};
use crate::process::{CgroupRule, Selector};
use crate::render::Format;
use crate::session::{self, Mode, Options};
use crate::text::{parse, time};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Processes")]
pub struct TargetArgs {
    /// These processes, and their children. Commas or spaces go between PIDs
    #[arg(short, long, group = "selector", value_name = "PID", num_args = 1.., value_parser = pids)]
    pid: Vec<Box<[u32]>>,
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
    /// Returns `None` if no flag selects processes.
    pub fn selector(&self) -> Result<Option<Selector>> {
        Ok(Some(if !self.pid.is_empty() {
            let (pids, children) = (self.pid.concat(), !self.no_children);
            let selector = Selector::Pids { pids, children };
            session::require_pids(&selector)?;
            selector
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

    /// Returns the default options for these processes, or else for `command`.
    pub fn options(&self, mode: Mode, command: &[OsString]) -> Result<Options> {
        let selector = self.selector()?;
        if selector.is_none() && command.is_empty() {
            let missing = match mode {
                Mode::Hunt => "where to hunt",
                _ => "what to measure",
            };
            let fix = "-p PID, --exe PATH, --comm NAME, or a command after --";
            return Err(Usage(format!("say {missing}: {fix}")).into());
        }
        Ok(Options {
            selector,
            command: command.to_vec(),
            children: !self.no_children,
            ..Options::new(mode, session::request(&[])?)
        })
    }
}

#[derive(Debug, clap::Args)]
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
    /// How the end of a call is seen. A uretprobe can kill a program that throws or switches fibers
    #[arg(long, value_enum, default_value_t, value_name = "KIND")]
    pub exit_probe: ExitChoice,
    /// Probe only a function's own code, and not its inlined copies. That is cheaper, and reads no
    /// debug information
    #[arg(long)]
    pub no_inlined: bool,
    /// Refuse patterns that match more functions than this [default: 10000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=60_000))]
    pub max_functions: Option<u32>,
    /// Also look for separate debug files here
    #[arg(long = "debug-dir", value_name = "DIR")]
    pub debug_dirs: Vec<PathBuf>,
}

impl FunctionArgs {
    pub fn is_empty(&self) -> bool {
        self.functions.is_empty() && self.regions.is_empty()
    }

    /// Selects the function of `--per`, unless that names a region.
    pub fn add_requests(&mut self, per: Option<&str>) {
        let is_region = |name: &&str| {
            name.contains("..")
                || self
                    .regions
                    .iter()
                    .any(|it| it.starts_with(&format!("{name}=")))
        };
        self.functions
            .extend(per.filter(|it| !is_region(it)).map(String::from));
    }

    pub fn request(&self) -> Result<Request, Usage> {
        require_folders("--debug-dir", &self.debug_dirs)?;
        let mut request = session::request(&self.functions)?;
        for region in &self.regions {
            Region::parse(region)?.add_to(&mut request.regions)?;
        }
        request.inside = self.inside.as_deref().map(Pattern::parse).transpose()?;
        request.exit = self.exit_probe;
        request.inlined = !self.no_inlined;
        if let Some(limit) = self.max_functions {
            request.max_functions = limit as usize;
        }
        let patterns = std::mem::take(&mut request.patterns);
        Ok(request.with_patterns(patterns))
    }
}

#[derive(Debug, clap::Args)]
pub struct EventArgs {
    /// Events in perf's syntax, such as cycles,dTLB-load-misses,r841:u or mem:SYMBOL:w
    #[arg(short = 'e', long = "event", value_name = "LIST")]
    pub events: Vec<String>,
    /// A ready-made set of events
    #[arg(long = "preset", value_name = "NAME", ignore_case = true, value_delimiter = ',',
          value_parser = PossibleValuesParser::new(event::preset_names()))]
    pub presets: Vec<String>,
}

impl EventArgs {
    pub fn request(&self) -> EventRequest {
        EventRequest {
            lists: self.events.clone(),
            presets: self.presets.clone(),
        }
    }

    /// Whether neither flag was given, so that the default set applies.
    pub fn is_default(&self) -> bool {
        self.events.is_empty() && self.presets.is_empty()
    }
}

/// The flags that say what to measure. A configuration file takes their place.
pub const WHAT_TO_MEASURE: [&str; 18] = [
    "selector",
    "no_children",
    "command",
    "file_wide",
    "functions",
    "regions",
    "inside",
    "slowest",
    "off_cpu",
    "by",
    "show",
    "max_groups",
    "exit_probe",
    "no_inlined",
    "max_functions",
    "debug_dirs",
    "events",
    "presets",
];

#[derive(Debug, clap::Args)]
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
    /// Split the time off the CPU into blocked, and waiting for a CPU. With --slowest, show each
    /// call's longest wait: its system call or page fault, and its stack
    #[arg(long, help_heading = "Functions")]
    pub off_cpu: bool,
    /// Split each function by caller, site, stack, arg0 to arg5, ret, log2(arg0) or str(arg0,LENGTH).
    /// FUNCTION.arg0 and usdt:PROVIDER:NAME.arg0 are the thread's latest value there. At most twice
    #[arg(long, value_name = "KEY", help_heading = "Groups")]
    pub by: Vec<String>,
    /// Show this key with each of the slowest calls. At most twice
    #[arg(long, value_name = "KEY", help_heading = "Groups")]
    pub show: Vec<String>,
    /// The most groups of one function. The rest go to (other) [default: 10000, and 1000 in serve]
    #[arg(long, value_name = "N", help_heading = "Groups",
          value_parser = value_parser!(u32).range(1..=TargetSpec::MOST_GROUPS as i64))]
    pub max_groups: Option<u32>,
    /// The most that probes may cost the target, of one CPU or of its CPU time. Hot functions are
    /// then measured in windows [default: 1%, and off for a command that stat launches]
    #[arg(long, value_name = "PERCENT|off")]
    pub max_overhead: Option<Budget>,
    /// The most that all probes may cost, of all CPUs [default: 1%, or --max-overhead if that is more]
    #[arg(long, value_name = "PERCENT|off")]
    pub max_host_overhead: Option<Budget>,
    #[command(flatten, next_help_heading = "Events")]
    pub events: EventArgs,
    /// A command to launch and measure. With a selector, it only says how long to measure
    #[arg(last = true, value_name = "COMMAND", help_heading = "Processes")]
    pub command: Vec<OsString>,
}

impl MeasureArgs {
    /// Returns the flags as plain data. With `has_picker`, functions can be chosen later instead.
    pub fn options(&self, mode: Mode, has_picker: bool) -> Result<Options> {
        let processes = self.target.options(mode, &self.command)?;
        if self.functions.is_empty() && !has_picker {
            let fix = "-f PATTERN, or a --region; `fnpmu list` shows what there is";
            return Err(Usage(format!("name a function with {fix}")).into());
        }
        let keys = Keys {
            by: Keys::list("--by", self.by.iter().map(String::as_str))?,
            show: Keys::list("--show", self.show.iter().map(String::as_str))?,
        };
        let request = self.functions.request()?.with_keys(keys);
        request.check()?;
        Ok(Options {
            wait: self.wait,
            request,
            max_groups: self.max_groups.map(|it| it as usize),
            events: self.events.request(),
            file_wide: self.file_wide,
            slowest: self.slowest,
            off_cpu: self.off_cpu,
            budget: self.max_overhead,
            host_budget: self.max_host_overhead,
            debug_dirs: self.functions.debug_dirs.clone(),
            ..processes
        })
    }
}

/// The forms that a report can take beside a table.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct FormatArgs {
    /// Print JSON instead of a table
    #[arg(long, group = "form")]
    pub json: bool,
    /// Print CSV instead of a table
    #[arg(long, group = "form")]
    csv: bool,
    /// Print a flame graph of the first event, as SVG. Its stacks come from hunt, or from --by stack
    #[arg(long, group = "form", group = "picture")]
    flamegraph: bool,
    /// Print folded stacks with the first event, as other flame graph tools take them
    #[arg(long, group = "form", group = "picture")]
    folded: bool,
    /// Write a profile for `go tool pprof`, with all events
    #[arg(long, group = "form", group = "picture")]
    pprof: bool,
}

impl FormatArgs {
    /// `output` is the value of `-o`.
    pub fn format(&self, output: Option<&Path>) -> Result<Format, Usage> {
        if self.pprof && output.is_none() && std::io::stdout().is_terminal() {
            return Err(Usage("--pprof writes binary data: add -o FILE".into()));
        }
        let flags = [
            (self.json, Format::Json),
            (self.csv, Format::Csv),
            (self.flamegraph, Format::FlameGraph),
            (self.folded, Format::Folded),
            (self.pprof, Format::Pprof),
        ];
        let given = flags.into_iter().find(|(is_given, _)| *is_given);
        Ok(given.map_or(Format::Table, |(_, format)| format))
    }
}

/// Parses the value of a flag that takes a duration.
pub fn duration(text: &str) -> Result<Duration, String> {
    match time::parse_duration(text).map_err(|fault| fault.to_string())? {
        duration if duration < Duration::from_millis(1) => Err("give 1ms or more".into()),
        duration => Ok(duration),
    }
}

/// clap would take a `Vec` for several occurrences of the flag.
fn pids(text: &str) -> Result<Box<[u32]>, String> {
    parse::pids(text).map(Into::into)
}

/// Fails unless each value of the flag `name` is a folder.
pub fn require_folders(name: &str, folders: &[PathBuf]) -> Result<(), Usage> {
    match folders.iter().find(|folder| !folder.is_dir()) {
        Some(folder) => Err(Usage(format!(
            "{name} {folder:?} is not a directory: correct the name, or create it"
        ))),
        None => Ok(()),
    }
}
