//! Prints tables where the live view cannot be shown.

use std::io::{self, Write};

use super::feed::{self, Feed, Update};
use super::state::Origin;
use super::stop::{Stop, StopReason};
use super::{TICK, rows};
use crate::model::{Interval, Report, Snapshot};
use crate::output::Output;
use crate::render::{Format, ReportWriter};

/// Writes a table for each interval. Those of a recording come without delay.
pub fn stream(
    feed: &mut Feed,
    stop: &Stop,
    options: &super::Options,
    out: Box<dyn Write + Send>,
) -> io::Result<StopReason> {
    let (interval, split) = (options.interval, options.split);
    let mut writer = ReportWriter::new(out, Format::Table, true);
    writer.per.clone_from(&options.per);
    let mut write = |old: Option<&Snapshot>, new: &Snapshot| {
        let mut interval = Interval::between(old, new);
        if !split {
            interval.functions = rows::merged(interval.functions);
        }
        writer.write(&Report::of(&interval))
    };
    if let Some(recording) = feed.recording() {
        let unreadable = |error| io::Error::other(format!("{error:#}"));
        let mut old = None;
        for index in (0..recording.count()).take_while(|_| stop.due().is_none()) {
            let new = recording.snapshot(index).map_err(unreadable)?;
            if !recording.stamp(index).map_err(unreadable)?.baseline || recording.count() == 1 {
                write(old.as_ref(), &new)?;
            }
            old = Some(new);
        }
        return Ok(StopReason::SourceEnded);
    }
    let is_fleet = feed.origin() == Origin::Fleet;
    let (mut old, mut online) = (None, true);
    loop {
        match feed.poll() {
            // A collector's first snapshot comes before there is anything to tell.
            Some(Update::Snapshot(new)) if is_fleet || feed::spans(interval, new.elapsed_ns) => {
                for warning in &new.warnings {
                    writeln!(io::stderr(), "warning: {warning}")?;
                }
                write(old.as_deref(), &new)?;
                old = Some(new);
            }
            Some(Update::Offline(cause)) if online => {
                online = false;
                writeln!(io::stderr(), "fnpmu: {cause}. Trying again.")?;
            }
            Some(Update::Online) => online = true,
            Some(Update::Ended) => return Ok(StopReason::SourceEnded),
            _ => {}
        }
        if let Some(reason) = stop.due() {
            return Ok(reason);
        }
        std::thread::sleep(TICK);
    }
}

/// Prints the totals of the whole measurement.
pub fn summarise(last: &Snapshot) -> io::Result<()> {
    let mut writer = Output::stdout().for_reports(Format::Table, false);
    writeln!(io::stdout())?;
    writer.write(&Report::of_interval(None, last))
}
