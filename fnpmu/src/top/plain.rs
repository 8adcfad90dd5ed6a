//! Tables in place of the live view.

use std::io::{self, Write};
use std::time::Duration;

use super::TICK;
use super::feed::{self, Feed, Update};
use super::stop::{Ending, Stop};
use crate::export::{Format, ReportWriter};
use crate::model::{Report, Snapshot};

/// Writes a table for each interval.
pub fn stream(
    feed: &mut Feed,
    stop: &Stop,
    interval: Duration,
    out: Box<dyn Write + Send>,
) -> io::Result<Ending> {
    let mut writer = ReportWriter::new(out, Format::Table, true);
    let mut old = None;
    let mut online = true;
    loop {
        match feed.poll() {
            // A collector's first snapshot comes before there is anything to tell.
            Some(Update::Snapshot(new)) if feed::spans(interval, new.elapsed_ns) => {
                writer.write(&Report::of_interval(old.as_deref(), &new))?;
                old = Some(new);
            }
            Some(Update::Offline(cause)) if online => {
                online = false;
                writeln!(io::stderr(), "fnpmu: {cause}. Trying again.")?;
            }
            Some(Update::Online) => online = true,
            Some(Update::Ended) => return Ok(Ending::SourceEnded),
            _ => {}
        }
        if let Some(ending) = stop.due() {
            return Ok(ending);
        }
        std::thread::sleep(TICK);
    }
}

/// Prints the totals of the whole measurement.
pub fn summarise(last: &Snapshot) -> io::Result<()> {
    let mut writer = ReportWriter::new(Box::new(io::stdout()), Format::Table, false);
    if let Ok(size) = rustix::termios::tcgetwinsize(io::stdout())
        && size.ws_col > 0
    {
        writer = writer.with_width(size.ws_col.into());
    }
    writeln!(io::stdout())?;
    writer.write(&Report::of_interval(None, last))
}
