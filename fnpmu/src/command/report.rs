//! `fnpmu report`: print a recording, or JSON that fnpmu has written.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::flags::{FormatArgs, duration};
use crate::error::Usage;
use crate::logging::Busy;
use crate::model::Report;
use crate::output::{CANNOT_WRITE, Output, is_same_file};
use crate::render::{Format, ReportWriter, html, other};
use crate::store::recording::{Moment, Period, Recording};
use crate::store::{Readers, Saved, parse_saved, read_json};
use crate::text::time::{self, BadDuration};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A file from `fnpmu record`, from `fnpmu serve` on SIGUSR2, or from any command's --json
    #[arg(default_value = "fnpmu.rec")]
    file: PathBuf,
    /// Begin here: 10m after the start, -10m before the end, or 2026-01-31T08:00:00Z
    #[arg(long, value_name = "TIME", value_parser = moment, allow_hyphen_values = true)]
    from: Option<Moment>,
    /// End here, in the same forms
    #[arg(long, value_name = "TIME", value_parser = moment, allow_hyphen_values = true)]
    to: Option<Moment>,
    /// Print a report for each stretch of this length, such as 1m, instead of one for all
    #[arg(short = 'I', long, value_name = "TIME", value_parser = duration, conflicts_with_all = ["html", "picture"])]
    interval: Option<Duration>,
    /// Show what each row costs for one call of this function, such as a request's handler
    #[arg(long, value_name = "FUNCTION", conflicts_with = "picture")]
    per: Option<String>,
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
    let busy = Busy::with("reading");
    let failure = || format!("cannot read {:?}", args.file);
    if let Some(bytes) = read_json(&args.file).with_context(failure)? {
        let saved = parse_saved(&bytes).with_context(failure)?;
        drop(busy);
        return print_saved(&args, format, saved);
    }
    let mut period = open(&args.file, args.from, args.to)?;
    let whole = divided(&args, period.report()?)?;
    let readers = readers_of(&whole);
    let page = args
        .html
        .then(|| html::render(&mut period, args.per.as_deref()))
        .transpose()?;
    drop(busy);
    if let Some(page) = page {
        return write_text(&args, readers, &page);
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

fn readers_of(report: &Report) -> Readers {
    Readers::of(report.functions.iter().any(|it| it.has_strings()))
}

/// Applies `--per`, and fails if it names no row.
fn divided(args: &Args, mut report: Report) -> Result<Report, Usage> {
    args.per
        .iter()
        .try_for_each(|per| report.divide_by(per))
        .map_err(Usage)?;
    Ok(report)
}

fn write_text(args: &Args, readers: Readers, text: &str) -> Result<()> {
    output(args, readers)?
        .write_text(text)
        .context(CANNOT_WRITE)
}

fn print_saved(args: &Args, format: Format, saved: Saved) -> Result<()> {
    let refuse = |why: &str| Err(Usage(format!("{:?} {why}", args.file)).into());
    if args.interval.is_some() || args.from.or(args.to).is_some() {
        return refuse("has no intervals to choose from: -I, --from and --to need a recording");
    }
    let reports = match saved {
        Saved::Hunt(hunt) if args.html => {
            let page = html::of_report(&divided(args, hunt.counted())?, Some(&hunt))?;
            return write_text(args, Readers::Anyone, &page);
        }
        Saved::Hunt(hunt) if args.per.is_none() => {
            return crate::hunt::write(&hunt, format, output(args, Readers::Anyone)?);
        }
        Saved::Hunt(hunt) => vec![hunt.counted()],
        Saved::Reports(reports) => reports,
        Saved::Other(json) => {
            return match other::render(&json, Output::stdout().width) {
                None => Err(anyhow::anyhow!(
                    "{:?} is neither a recording nor JSON that fnpmu has written",
                    args.file
                )),
                Some(text) if format == Format::Table && !args.html && args.per.is_none() => {
                    write_text(args, Readers::Anyone, &text)
                }
                Some(_) => refuse("has no measured functions, so it prints only as a plain table"),
            };
        }
    };
    let (is_series, last) = (
        reports.len() > 1,
        reports.last().context("there is no report")?,
    );
    let has_strings = reports.iter().any(|it| readers_of(it) != Readers::Anyone);
    let (last, readers) = (divided(args, last.clone())?, Readers::of(has_strings));
    if is_series && (args.html || ![Format::Table, Format::Json, Format::Csv].contains(&format)) {
        return refuse(
            "holds several reports: for one page or picture, use `stat` without -I, or `fnpmu record`",
        );
    } else if args.html {
        return write_text(args, readers, &html::of_report(&last, None)?);
    }
    let mut writer = output(args, readers)?.for_reports(format, is_series);
    writer.per.clone_from(&args.per);
    let written = reports.iter().try_for_each(|report| writer.add(report));
    written.and_then(|()| writer.flush()).context(CANNOT_WRITE)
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
    let mut writer = output.for_reports(format, args.interval.is_some());
    writer.per.clone_from(&args.per);
    Ok(writer)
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
