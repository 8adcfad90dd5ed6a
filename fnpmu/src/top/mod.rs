//! The live terminal view.
//!
//! `feed` delivers snapshots, `state` and `layout` decide what is shown without knowing about
//! terminals, `draw` paints it, and `terminal` owns the real screen.

mod column;
mod draw;
mod feed;
mod history;
mod keys;
mod layout;
mod plain;
mod state;
mod stop;
mod terminal;

#[cfg(test)]
mod tests;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::watch;

use crate::model::Snapshot;
use feed::Feed;
use stop::Stop;
use terminal::Screen;

/// How often the feed and the reasons to stop are looked at. Keys do not wait for it.
const TICK: Duration = Duration::from_millis(50);

pub enum Source {
    /// A collector in this process, which drops the sender when measuring is over.
    Local(watch::Receiver<Option<Arc<Snapshot>>>),
    /// The address of a daemon.
    Remote(String, crate::export::Client),
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub interval: Duration,
    pub duration: Option<Duration>,
}

/// Shows `source` until the user quits, a signal arrives, the duration passes or the source ends.
/// Without a terminal it prints a table for each interval.
pub fn run(source: Source, options: Options) -> anyhow::Result<()> {
    let mut feed = Feed::open(source, options.interval)?;
    let stop = Stop::after(options.duration)
        .or_on_signal()
        .context("cannot handle signals")?;
    let capable =
        io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let shown = match capable.then(Screen::enter) {
        Some(Ok(screen)) => screen.show(&mut feed, &stop),
        // Keys cannot be read, but tables still serve.
        Some(Err(_)) | None => {
            plain::stream(&mut feed, &stop, options.interval, Box::new(io::stdout()))
        }
    };
    let finished = shown.and_then(|ending| match feed.finish(ending) {
        Some(last) => plain::summarise(&last),
        None => Ok(()),
    });
    match finished {
        Err(error) if is_hangup(&error) => Ok(()),
        other => other.context("cannot write to standard output"),
    }
}

/// The reader has gone: a pipe was closed, or a terminal.
fn is_hangup(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe || error.raw_os_error() == Some(libc::EIO)
}
