//! `fnpmu stat`: measure, then print a report.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::flags::{FormatArgs, MeasureArgs, duration};
use crate::error::Usage;
use crate::output::Output;
use crate::session::Mode;
use crate::session::stat::Stat;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Stop after this long, such as 10s. A launched command then gets SIGTERM
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// Print a report for each interval, such as 1s, instead of one at the end
    #[arg(short = 'I', long, value_name = "TIME", value_parser = duration, conflicts_with_all = ["repeat", "picture"])]
    interval: Option<Duration>,
    /// Measure this many runs, and report their sum and the spread between them
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Also show each thread's share
    #[arg(long)]
    per_thread: bool,
    /// Show what each row costs for one call of this function, which is measured too
    #[arg(long, value_name = "FUNCTION", conflicts_with = "picture")]
    per: Option<String>,
    #[command(flatten)]
    form: FormatArgs,
    /// Write the report to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    measure: MeasureArgs,
}

pub fn run(mut args: Args) -> Result<u8> {
    args.measure.functions.add_requests(args.per.as_deref());
    if args.repeat > 1 && args.measure.command.is_empty() && args.duration.is_none() {
        let why = "--repeat needs a command after --, or --duration for the length of a run";
        return Err(Usage(why.into()).into());
    }
    let format = args.form.format(args.output.as_deref())?;
    crate::output::refuse_recording(args.output.as_deref())?;
    let mut options = args.measure.options(Mode::Stat, false)?;
    let output = Output::open(args.output.as_deref(), options.readers())?;
    options.per_thread = args.per_thread;
    options.duration = args.duration;
    let mut writer = output.for_reports(format, args.interval.is_some());
    writer.per = args.per;
    let stat = Stat {
        options,
        interval: args.interval,
        runs: args.repeat,
        writer,
    };
    stat.run()
}
