//! `fnpmu record`: measure, and append each interval to a file.

use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::flags::{MeasureArgs, duration};
use super::session::{Role, Session, stop_signal};
use super::{notices, stat};
use crate::collect::Threads;
use crate::config::Budget;
use crate::store::recording::{Recorder, Rotation};
use crate::text::units::counted;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The recording. One that exists is added to, and any other file is refused
    #[arg(short, long, value_name = "FILE", default_value = "fnpmu.rec")]
    output: PathBuf,
    /// The length of an interval
    #[arg(short = 'I', long, value_name = "TIME", value_parser = duration, default_value = "1s")]
    interval: Duration,
    /// Stop after this long, such as 10m. A launched command then gets SIGTERM
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// At this size, such as 100M, rename the file to FILE.000001 and so on, and begin a new one
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_size: Option<u64>,
    /// Remove all but the newest N of those numbered files [default: keep all]
    #[arg(long, value_name = "N", requires = "max_size")]
    keep: Option<NonZeroUsize>,
    /// Also record each thread's share
    #[arg(long)]
    per_thread: bool,
    #[command(flatten)]
    measure: MeasureArgs,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    // Unlike a benchmark under `stat`, a recorded command may be a server that runs for weeks.
    args.measure.max_overhead.get_or_insert(Budget::DEFAULT);
    let rotation = args.max_size.map(|max_bytes| Rotation {
        max_bytes,
        keep: args.keep.map(NonZeroUsize::get),
    });
    let is_new = args.output.symlink_metadata().is_err();
    // First, so that a bad path fails before the command runs.
    let mut recorder = Recorder::open(&args.output, rotation)?;
    let threads = if args.per_thread {
        Threads::All
    } else {
        Threads::None
    };
    let mut session =
        Session::start(&args.measure, Role::Interactive, threads).inspect_err(|_| {
            if is_new {
                let _ = std::fs::remove_file(&args.output);
            }
        })?;
    let recorded = record(&args, &mut session, &mut recorder);
    let unmatched = session.collector.unmatched();
    let checked = session.collector.check_probed();
    let status = session.finish();
    let intervals = counted(recorded?, "interval");
    recorder.finish()?;
    notices::say(&format!("recorded {intervals} to {:?}", args.output));
    checked?;
    if !unmatched.is_empty() {
        bail!("{}", unmatched.join("\n"));
    }
    Ok(status?.into())
}

/// Returns the number of intervals.
fn record(args: &Args, session: &mut Session, recorder: &mut Recorder) -> Result<u64> {
    let stop = stop_signal()?;
    if args.measure.command.is_empty() {
        stat::announce(&session.collector.snapshot(false)?, args.duration);
    }
    let mut due = Instant::now();
    let end = args.duration.map(|duration| due + duration);
    let mut intervals = 0;
    loop {
        due = (due + args.interval).max(Instant::now());
        let ending = session.work_until(end.map_or(due, |end| end.min(due)), stop.as_fd())?;
        let over = ending.is_some() || end.is_some_and(|end| Instant::now() >= end);
        recorder.append(&session.collector.snapshot(args.per_thread)?)?;
        intervals += 1;
        if over {
            return Ok(intervals);
        }
    }
}

/// `500k`, `100M`, `1.5GiB` or plain bytes. The units are powers of 1,024.
fn size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_lowercase();
    let unit = unit.trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|it| *it == unit);
    (number.trim().parse::<f64>().ok().zip(power))
        .map(|(number, power)| (number * 1024_f64.powi(power as i32)) as u64)
        .filter(|bytes| *bytes >= 1024)
        .ok_or_else(|| "give a size of at least 1k, such as 100M or 2G".into())
}
