//! `fnpmu report`: print a recording.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::flags::{FormatArgs, duration};
use crate::error::Usage;
use crate::model::hunt::Hunt;
use crate::model::{FORMAT, Report};
use crate::output::{CANNOT_WRITE, Output, is_same_file};
use crate::render::{Format, ReportWriter, html};
use crate::store::Readers;
use crate::store::recording::{Moment, Period, Recording};
use crate::text::time::{self, BadDuration};

const MAX_HUNT_BYTES: u64 = 64 << 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A file from `fnpmu record`, from `fnpmu serve` on SIGUSR2, or from `fnpmu hunt --json`
    #[arg(default_value = "fnpmu.rec")]
    file: PathBuf,
    /// Begin here: 10m after the start, -10m before the end, or 2026-01-31T08:00:00Z
    #[arg(long, value_name = "TIME", value_parser = moment, allow_hyphen_values = true)]
    from: Option<Moment>,
    /// End here, in the same forms
    #[arg(long, value_name = "TIME", value_parser = moment, allow_hyphen_values = true)]
    to: Option<Moment>,
    /// Print a report for each stretch of this length, such as 1m, instead of one for all
    #[arg(short = 'I', long, value_name = "TIME", value_parser = duration, conflicts_with = "html")]
    interval: Option<Duration>,
    #[command(flatten)]
    form: FormatArgs,
    /// Print one self-contained HTML page with charts
    #[arg(long, group = "form")]
    html: bool,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let format = args.form.format(args.output.as_deref())?;
    if let Some(hunt) = saved_hunt(&args.file) {
        return print_hunt(&args, format, &hunt);
    }
    let mut period = open(&args.file, args.from, args.to)?;
    let whole = period.report()?;
    let readers = Readers::of(whole.functions.iter().any(|it| it.has_strings()));
    if args.html {
        let page = html::render(&mut period)?;
        return output(&args, readers)?
            .write_text(&page)
            .context(CANNOT_WRITE);
    }
    // The output is opened once there is a report, so that a failure leaves an old file as it was.
    let mut writer = None;
    let mut write = |report: &Report| {
        let writer = match &mut writer {
            Some(writer) => writer,
            None => writer.insert(start_writer(&args, format, readers, report)?),
        };
        writer.add(report).context(CANNOT_WRITE)
    };
    match args.interval {
        None => write(&whole)?,
        Some(length) => period.walk(length.as_nanos() as u64, |stretch| {
            write(&Report::of_interval(stretch.old, stretch.new))
        })?,
    }
    let flushed = writer.as_mut().map_or(Ok(()), ReportWriter::flush);
    flushed.context(CANNOT_WRITE)
}

/// Reads the report of `hunt --json`, or returns `None` for any other file.
fn saved_hunt(path: &Path) -> Option<Hunt> {
    let file = path.is_file().then(|| File::open(path).ok())??;
    let hunt: Hunt = serde_json::from_reader(BufReader::new(file.take(MAX_HUNT_BYTES))).ok()?;
    (hunt.report.format <= FORMAT).then_some(hunt)
}

fn print_hunt(args: &Args, format: Format, hunt: &Hunt) -> Result<()> {
    if !matches!(format, Format::Table | Format::Json)
        || args.html
        || args.interval.is_some()
        || args.from.or(args.to).is_some()
    {
        let why = "a hunt's report has no intervals, and prints only as a table or with --json";
        return Err(Usage(why.into()).into());
    }
    crate::hunt::write(hunt, args.form.json, output(args, Readers::Anyone)?)
}

/// Opens a time range of a recording, and warns of a part that is cut off or damaged.
pub fn open(path: &Path, from: Option<Moment>, to: Option<Moment>) -> Result<Period> {
    let recording = Recording::open(path)?;
    if let Some(damage) = recording.damage() {
        tracing::warn!("{damage}");
    }
    Period::select(recording, from, to).with_context(|| format!("nothing to report in {path:?}"))
}

fn start_writer(
    args: &Args,
    format: Format,
    readers: Readers,
    first: &Report,
) -> Result<ReportWriter> {
    let mut output = output(args, readers)?;
    if format == Format::Table {
        writeln!(output.writer, "Recorded from {}", first.started).context(CANNOT_WRITE)?;
    }
    Ok(output.for_reports(format, args.interval.is_some()))
}

fn output(args: &Args, readers: Readers) -> Result<Output> {
    let output = Output::open(args.output.as_deref(), readers)?;
    if let Some(path) = &args.output
        && is_same_file(path.metadata(), args.file.metadata())
    {
        let why = format!("-o would overwrite the input {path:?}: choose another name");
        return Err(Usage(why).into());
    }
    Ok(output)
}

/// Parses the value of `--from` or `--to`.
fn moment(text: &str) -> Result<Moment, String> {
    let ns = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
    let offset = |text| time::parse_duration(text).map(ns);
    let relative = match text.strip_prefix('-') {
        Some(text) => offset(text).map(Moment::BeforeEnd),
        None => offset(text).map(Moment::AfterStart),
    };
    relative.or_else(|fault| match (time::parse_timestamp(text), fault) {
        (Some(time), _) => Ok(Moment::Unix(ns(time))),
        (None, BadDuration::Ambiguous) => Err(fault.to_string()),
        (None, _) => Err(
            "give a time after the start (10m), before the end (-10m), or with its \
                          date (2026-01-31T08:00:00Z, or +01:00 for the Z)"
                .into(),
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_an_offset_from_either_end_or_a_date() {
        const SECOND: u64 = 1_000_000_000;
        assert_eq!(moment("0"), Ok(Moment::AfterStart(0)));
        assert_eq!(moment("10m"), Ok(Moment::AfterStart(600 * SECOND)));
        assert_eq!(moment("-1.5"), Ok(Moment::BeforeEnd(3 * SECOND / 2)));
        assert_eq!(moment("1970-01-02"), Ok(Moment::Unix(86_400 * SECOND)));
        // ISO 8601 would also read these digits as a date.
        assert_eq!(
            moment("20260131"),
            Ok(Moment::AfterStart(20_260_131 * SECOND))
        );
        assert!(moment("--1s").is_err() && moment("11y").is_err());
    }
}
