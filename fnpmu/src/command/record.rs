//! `fnpmu record`: measure, and append each interval to a file.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::flags::{MeasureArgs, duration};
use crate::session::{Mode, record};
use crate::store::recording::Rotation;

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

/// Parses `500k`, `100M`, `1.5GiB` or plain bytes. The units are powers of 1,024.
fn size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_lowercase();
    let unit = unit.trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"].iter().position(|it| *it == unit);
    let number = number.trim().parse::<f64>().ok();
    number
        .zip(power)
        .map(|(number, power)| (number * 1024_f64.powi(power as i32)) as u64)
        .filter(|bytes| *bytes >= 1024)
        .ok_or_else(|| "give a size of at least 1k, such as 100M or 2G".into())
}
