//! The live terminal view.
//!
//! `feed` delivers snapshots, and `driver` hands them to `state`. `state` and `widths` decide what
//! is shown without knowing about terminals, `draw` paints it, and `terminal` owns the real screen.

mod column;
mod draw;
mod driver;
mod feed;
mod history;
mod keys;
mod picker;
mod plain;
mod row_id;
mod rows;
mod smoothing;
mod state;
mod stop;
mod terminal;
mod widths;

#[cfg(test)]
mod tests;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::watch;

use crate::model::Snapshot;
use crate::source::Client;
use crate::source::fleet::Fleet;
use crate::store::recording::Recording;
use driver::Driver;
use feed::Feed;
pub use picker::{Candidate, Probing, Shares};
use stop::Stop;
use terminal::Screen;

/// How often the feed and the reasons to stop are polled. A key is handled at once.
const TICK: Duration = Duration::from_millis(50);

pub enum Source {
    /// A collector in this process, which drops the sender when measuring is over.
    Local(watch::Receiver<Arc<Snapshot>>),
    /// The address of a daemon.
    Remote(String, Client),
    Recording(Box<Recording>),
    Fleet(Fleet),
}

pub struct Options {
    pub interval: Duration,
    pub duration: Option<Duration>,
    /// Whether to start with a row for each build, or other part, of a function.
    pub split: bool,
    /// The value of `--per`.
    pub per: Option<String>,
    /// Lets the user change what is measured.
    pub probing: Option<Box<dyn Probing>>,
}

impl Options {
    pub fn every(interval: Duration) -> Self {
        Self {
            interval,
            duration: None,
            split: true,
            per: None,
            probing: None,
        }
    }
}

/// Whether standard output can show the view.
pub fn has_screen() -> bool {
    io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Shows `source` until the user quits, a signal arrives, the duration passes or the source ends.
/// Without a terminal it prints a table for each interval.
pub fn run(source: Source, options: Options) -> anyhow::Result<()> {
    let mut feed = Feed::open(source, options.interval)?;
    let stop = Stop::after(options.duration)
        .or_on_signal()
        .context("cannot handle signals")?;
    let shown = match has_screen().then(Screen::enter) {
        Some(Ok(screen)) => screen.show(Driver::new(&mut feed, options)?, &stop),
        // Without a terminal that gives keys, tables are printed instead.
        _ => plain::stream(&mut feed, &stop, &options, Box::new(io::stdout())),
    };
    let finished = shown.and_then(|reason| match feed.finish(reason) {
        Some(last) => plain::summarise(&last),
        None => Ok(()),
    });
    match finished {
        Err(error) if is_hangup(&error) => Ok(()),
        other => other.context("cannot show the view"),
    }
}

/// Whether `error` means that the output's pipe or terminal was closed.
fn is_hangup(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe || error.raw_os_error() == Some(libc::EIO)
}
