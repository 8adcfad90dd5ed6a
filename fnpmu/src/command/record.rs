//! `fnpmu record`: measure, and append each interval to a file.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::flags::{MeasureArgs, duration};
use crate::session::{Mode, record};
use crate::store::recording::Rotation;
use crate::text::parse;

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
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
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

pub fn run(args: Args) -> Result<u8> {
    let mut options = args.measure.options(Mode::Record, false)?;
    options.per_thread = args.per_thread;
    options.duration = args.duration;
    let rotation = args.max_size.map(|max_bytes| Rotation {
        max_bytes,
        keep: args.keep.map(NonZeroUsize::get),
    });
    record::run(&options, &args.output, rotation, args.interval)
}
