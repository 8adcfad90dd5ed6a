//! `fnpmu hunt`: sample an event to find the functions that cause it, then count them.

mod config;
mod counting;
mod progress;
mod sampling;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use clap::value_parser;

use self::counting::Counts;
use self::sampling::Over;
use super::events::EventArgs;
use super::flags::{TargetArgs, duration};
use super::output::{Output, terminal_width, unless_closed};
use super::session::{end_command, stop_signal};
use crate::code::ExitChoice;
use crate::config::Budget;
use crate::error::Usage;
use crate::event::Selection;
use crate::hunt::{Ranked, Start, Subject, Survey};
use crate::kernel::privilege;
use crate::model::hunt::{Hunt, Leader};
use crate::process::{self, Process, Selector};
use crate::render::{self, DEFAULT_WIDTH, json};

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
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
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
    /// The most that all probes may cost, of all CPUs [default: 1%, and off with --max-overhead off]
    #[arg(long, value_name = "PERCENT|off")]
    max_host_overhead: Option<Budget>,
    /// How the end of a call is seen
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

/// Descriptors that end a hunt when they become readable.
struct Endings<'a> {
    signal: BorrowedFd<'a>,
    command: Option<&'a Process>,
}

impl Endings<'_> {
    /// The signal's comes first.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let command = self.command.map(Process::as_fd);
        [self.signal].into_iter().chain(command).collect()
    }
}

/// A hunt's report, and the patterns for those of its functions that can be probed.
struct Findings {
    hunt: Hunt,
    patterns: Vec<String>,
    /// The program with the most events in its own functions.
    program: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let chosen = args.target.selector()?;
    if chosen.is_none() && args.command.is_empty() {
        let fix = "-p PID, --exe PATH, --comm NAME, or a command after --";
        return Err(Usage(format!("say where to hunt: {fix}")).into());
    }
    let events = args.events.select()?;
    privilege::require()?;
    let subject = Subject::among(&events.events, args.events.is_default(), true)?;
    let output = args.output.as_deref().map(Output::open).transpose()?;
    let config = (args.emit_config.as_deref())
        .map(|path| config::Destination::open(path, args.output.as_deref()))
        .transpose()?;

    let held = (!args.command.is_empty()).then(|| process::launch(&args.command));
    let held = held.transpose()?;
    let launched = held.as_ref().map(|held| Process::open(held.pid()));
    let launched = launched.transpose()?;
    let (selector, start) = match &chosen {
        Some(selector) => (selector.clone(), Start::Running),
        None => {
            let pids = launched.iter().map(|process| process.pid).collect();
            (args.target.of_pids(pids), Start::Held)
        }
    };
    let name = selector.name();
    let first_program = (launched.as_ref())
        .and_then(|process| Some(process.mappings().ok()?.into_iter().next()?.path));
    let survey = Survey::start(&selector, subject, &args.probes.debug_dirs, start)?;
    if survey.processes() == 0 && held.is_none() && !args.wait {
        bail!(
            "no process {}\n  If it is still to be started, add --wait.",
            selector.describe()
        );
    }
    let signal = stop_signal()?;
    sampling::announce(&survey);
    let child = held.map(|held| held.release()).transpose()?;
    let endings = Endings {
        signal: signal.as_fd(),
        command: launched.as_ref(),
    };
    let found = find(&args, events, survey, &name, &endings);
    // Before a command that still runs is ended, which can take long.
    let written = found.and_then(|found| {
        unless_closed(write(&args, &found.hunt, output).context("cannot write the report"))?;
        let Some(file) = config else {
            return Ok(());
        };
        let program = found.program.or(first_program).unwrap_or_default();
        let is_launched = chosen.is_none();
        let selector = chosen.unwrap_or(Selector::Exe(program));
        let name = if is_launched { selector.name() } else { name };
        file.write(&config::render(&args, &name, &selector, &found.patterns)?)
    });
    let status = child.zip(launched).map_or(Ok(0), end_command)?;
    written.map(|()| status.into())
}

fn find(
    args: &Args,
    events: Selection,
    mut survey: Survey,
    name: &str,
    endings: &Endings,
) -> Result<Findings> {
    let started = SystemTime::now();
    let sampled = sampling::sample(args, &mut survey, endings)?;
    let (sampled_at, selector) = (Instant::now(), survey.selector());
    let ranking = survey.finish();
    let leaders = &ranking.functions[..ranking.functions.len().min(args.top.into())];
    let patterns: Vec<Option<String>> = leaders.iter().map(Ranked::pattern).collect();
    let wanted: Vec<String> = patterns.iter().flatten().cloned().collect();

    let count = || match sampled {
        Err(over) => Counts::none(started, over.reason().into()),
        Ok(_) if wanted.is_empty() => Counts::none(started, String::new()),
        Ok(time) => counting::job(args, events, name, selector, wanted.clone())
            .and_then(|job| counting::count(&job, time.map(|it| (sampled_at, it)), endings))
            .unwrap_or_else(|error| {
                tracing::warn!("cannot count the functions: {error:#}");
                Counts::none(started, format!("{error:#}"))
            }),
    };
    // Line tables are slow to read, and counting is mostly waiting.
    let (counts, places) = thread::scope(|scope| {
        let places = scope.spawn(|| Ranked::places(leaders));
        (count(), places.join())
    });
    let places = places.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    let rows = leaders.iter().zip(&patterns).zip(places);
    let rows = rows.map(|((leader, pattern), sampled)| Leader {
        row: counts.row(leader, pattern.is_some()),
        share: leader.share,
        sampled,
    });
    let rows: Vec<Leader> = rows.collect();
    if endings.command.is_some_and(Process::has_ended)
        && sampled != Err(Over::Interrupted)
        && !wanted.is_empty()
        && rows.iter().all(|leader| leader.row.counted().is_none())
    {
        sampling::suggest_stat(args, &wanted);
    }
    let probeable = (leaders.iter().zip(&patterns)).filter(|(it, _)| !counts.has_refused(it));
    let mut objects = ranking.functions.iter().map(|function| &function.object);
    Ok(Findings {
        patterns: probeable.filter_map(|(_, it)| it.clone()).collect(),
        program: (objects.find(|it| it.is_executable() && !it.label().contains(".so")))
            .map(|object| object.path().to_owned()),
        hunt: Hunt {
            report: counts.report.with_functions(rows),
            sampling: ranking.sampling(leaders.len()),
        },
    })
}

fn write(args: &Args, hunt: &Hunt, output: Option<Output>) -> Result<()> {
    let text = text(hunt, args.json, output.is_none())?;
    Ok(match output {
        Some(mut file) => file.write_all(text.as_bytes()),
        None => io::stdout().write_all(text.as_bytes()),
    }?)
}

pub fn text(hunt: &Hunt, as_json: bool, for_stdout: bool) -> Result<String> {
    let width = terminal_width().filter(|_| for_stdout);
    Ok(match as_json {
        true => json(hunt, true)?,
        false => render::hunt::render(hunt, width.unwrap_or(DEFAULT_WIDTH)),
    })
}
