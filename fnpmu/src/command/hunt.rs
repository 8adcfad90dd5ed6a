//! `fnpmu hunt`: sample an event to find the functions that cause it, then count them.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;

use super::flags::{EventArgs, FormatArgs, TargetArgs, duration, require_folders};
use crate::code::ExitChoice;
use crate::config::Budget;
use crate::hunt;
use crate::session::Mode;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Sample and count for this long in all, such as 10s. A launched command then gets SIGTERM
    /// [default: about 2.5s, or until a command ends]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// Sample for this long before counting [default: half of --duration, or 1s, or up to 2.5s
    /// while samples are few]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    sample: Option<Duration>,
    /// Show and count this many functions
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u16).range(1..=1000))]
    top: u16,
    /// Write a configuration for `fnpmu serve` that keeps measuring them
    #[arg(long, value_name = "FILE")]
    emit_config: Option<PathBuf>,
    #[command(flatten)]
    form: FormatArgs,
    /// Write the report to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(
        flatten,
        next_help_heading = "Events (the first is sampled, and all are counted)"
    )]
    events: EventArgs,
    #[command(flatten)]
    target: TargetArgs,
    /// Wait for a process when the selector matches none yet
    #[arg(long)]
    wait: bool,
    /// A command to launch and hunt in. With a selector, it only says how long
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    probes: ProbeArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Counting")]
struct ProbeArgs {
    /// The most that probes may cost the target, of one CPU or of its CPU time [default: 1%]
    #[arg(long, value_name = "PERCENT|off")]
    max_overhead: Option<Budget>,
    /// The most that all probes may cost, of all CPUs [default: 1%, or --max-overhead if that is more]
    #[arg(long, value_name = "PERCENT|off")]
    max_host_overhead: Option<Budget>,
    /// How the end of a call is seen. A uretprobe can kill a program that throws or switches fibers
    #[arg(long, value_enum, default_value_t, value_name = "KIND")]
    exit_probe: ExitChoice,
    /// Probe libraries in every process, so that no first call is missed. Processes that are not
    /// selected then trap too
    #[arg(long)]
    file_wide: bool,
    /// Also look for separate debug files here
    #[arg(long = "debug-dir", value_name = "DIR")]
    debug_dirs: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<u8> {
    let mut session = args.target.options(Mode::Hunt, &args.command)?;
    session.duration = args.duration;
    session.wait = args.wait;
    session.events = args.events.request();
    session.budget = args.probes.max_overhead;
    session.host_budget = args.probes.max_host_overhead;
    session.request.exit = args.probes.exit_probe;
    session.file_wide = args.probes.file_wide;
    require_folders("--debug-dir", &args.probes.debug_dirs)?;
    session.debug_dirs = args.probes.debug_dirs;
    let options = hunt::Options {
        session,
        sampling_time: args.sample,
        max_leaders: args.top.into(),
        format: args.form.format(args.output.as_deref())?,
        output: args.output,
        emit_config: args.emit_config,
    };
    hunt::run(&options)
}
