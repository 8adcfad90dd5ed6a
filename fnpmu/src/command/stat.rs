//! `fnpmu stat`: measure, then print a report.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::flags::{MeasureArgs, duration};
use super::notices;
use super::output::{Output, fitted, unless_closed};
use super::session::{Ending, Role, Session, stop_signal};
use crate::collect::Threads;
use crate::error::Usage;
use crate::kernel::thread_cpu_ns;
use crate::model::{Report, Snapshot, Tally};
use crate::render::{Format, ReportWriter};
use crate::text::time::format_duration;
use crate::text::units::counted;

/// The spread comes from stretches of the run. They start short, so that a short run has several.
const STRETCHES: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(10)..=Duration::from_millis(500);

/// Beside a server, stretches are this many times as long as a snapshot takes.
const REST: u32 = 400;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Stop after this long, such as 10s. A launched command then gets SIGTERM
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// Print a report for each interval, such as 1s, instead of one at the end
    #[arg(short = 'I', long, value_name = "TIME", value_parser = duration, conflicts_with = "repeat")]
    interval: Option<Duration>,
    /// Measure this many runs, and report their sum and the spread between them
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Also show each thread's share
    #[arg(long)]
    per_thread: bool,
    /// Print JSON instead of a table
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print CSV instead of a table
    #[arg(long)]
    csv: bool,
    /// Write the report to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    measure: MeasureArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.repeat > 1 && args.measure.command.is_empty() && args.duration.is_none() {
        return Err(Usage(
            "--repeat needs a command after --, or --duration for the length of a run".into(),
        )
        .into());
    }
    let mut writer = writer(&args)?;
    let threads = if args.per_thread {
        Threads::All
    } else {
        Threads::None
    };
    let mut stop = None;
    let mut tally = Tally::default();
    let mut status = 0;
    for run in 1..=args.repeat {
        let started = Session::start(&args.measure, Role::Interactive, threads);
        if started.is_err() && run > 1 {
            let written = writer.write(&tally.report());
            unless_closed(written.context("cannot write the report"))?;
        }
        let mut session = started?;
        // Until the probes are in place there is nothing to report, so a signal just ends fnpmu.
        let stop = match &stop {
            Some(stop) => stop,
            None => &*stop.insert(stop_signal()?),
        };
        if run == 1 && args.measure.command.is_empty() {
            announce(&session.collector.snapshot(false)?, args.duration);
        }
        let measured = measure(&args, &mut session, stop.as_fd(), &mut tally, &mut writer);
        let last = !matches!(measured, Ok(None))
            && (args.measure.command.is_empty()
                || !matches!(measured, Ok(Some(Ending::TargetEnded))));
        let unmatched = session.collector.unmatched();
        let checked = session.collector.check_probed();
        let is_final = last || run == args.repeat || !unmatched.is_empty() || checked.is_err();
        // Before the probes come off, which takes long on kernels without `uprobe_multi`.
        let written = match args.interval {
            None if is_final && measured.is_ok() => writer.write(&tally.report()),
            _ => Ok(()),
        };
        let ended = session.finish()?;
        status = if status == 0 { ended } else { status };
        unless_closed(measured.map(drop))?;
        unless_closed(written.context("cannot write the report"))?;
        checked?;
        if !unmatched.is_empty() {
            bail!("{}", unmatched.join("\n"));
        }
        if is_final {
            break;
        }
    }
    Ok(status.into())
}

/// Measures one run. `None` means that its time was up.
fn measure(
    args: &Args,
    session: &mut Session,
    stop: BorrowedFd,
    tally: &mut Tally,
    writer: &mut ReportWriter,
) -> Result<Option<Ending>> {
    let start = Instant::now();
    let end = args.duration.map(|duration| start + duration);
    let mut reported = None;
    let (mut due, mut rest) = (start, Duration::ZERO);
    loop {
        due = match args.interval {
            Some(interval) => (due + interval).max(Instant::now()),
            None => {
                let stretch = (start.elapsed() / 16).clamp(*STRETCHES.start(), *STRETCHES.end());
                Instant::now() + stretch.max(rest)
            }
        };
        let ending = session.work_until(end.map_or(due, |end| end.min(due)), stop)?;
        let over = ending.is_some() || end.is_some_and(|end| Instant::now() >= end);
        let before_ns = thread_cpu_ns();
        let snapshot = session
            .collector
            .snapshot(args.per_thread && (over || args.interval.is_some()))?;
        if args.interval.is_some() {
            let report = Report::of_interval(reported.as_ref(), &snapshot);
            writer.write(&report).context("cannot write the report")?;
            reported = Some(snapshot);
        } else if over {
            tally.finish_run(&snapshot);
        } else {
            tally.observe(&snapshot);
            if snapshot
                .targets
                .iter()
                .any(|target| target.budget.is_some())
            {
                // Never so long that a short run is left without a spread.
                rest =
                    (Duration::from_nanos(thread_cpu_ns() - before_ns) * REST).min(start.elapsed());
            }
        }
        if over {
            return Ok(ending);
        }
    }
}

pub fn announce(snapshot: &Snapshot, duration: Option<Duration>) {
    let processes: u64 = snapshot.targets.iter().map(|target| target.processes).sum();
    notices::say(&format!(
        "measuring {} in {processes} {}{}",
        counted(snapshot.functions.len() as u64, "function"),
        if processes == 1 {
            "process"
        } else {
            "processes"
        },
        duration.map_or(": Ctrl-C ends it".into(), |time| format!(
            " for {}",
            format_duration(time)
        )),
    ));
}

fn writer(args: &Args) -> Result<ReportWriter> {
    let format = match (args.json, args.csv) {
        (true, _) => Format::Json,
        (_, true) => Format::Csv,
        _ => Format::Table,
    };
    let streaming = args.interval.is_some();
    Ok(match &args.output {
        Some(path) => ReportWriter::new(Box::new(Output::open(path)?), format, streaming),
        None => fitted(ReportWriter::new(Box::new(io::stdout()), format, streaming)),
    })
}
