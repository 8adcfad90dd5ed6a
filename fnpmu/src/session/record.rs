//! The run of `fnpmu record`, which appends a snapshot to a file at each interval.

use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Options, Session, announce, signals};
use crate::logging;
use crate::store::recording::{Recorder, Rotation};
use crate::text::units::counted;

/// Records into `path` until the run is over, and returns the command's exit status.
pub fn run(
    options: &Options,
    path: &Path,
    rotation: Option<Rotation>,
    interval: Duration,
) -> Result<u8> {
    let is_new = path.symlink_metadata().is_err();
    // The file is opened first, so that a bad path fails before the command runs.
    let mut recorder = Recorder::open(path, rotation, options.readers())?;
    let mut session = Session::start(options).inspect_err(|_| {
        if is_new {
            let _ = std::fs::remove_file(path);
        }
    })?;
    let mut intervals = 0;
    let mut record = || {
        let mut interrupt = None;
        if !session.has_command() {
            interrupt = Some(signals::interrupt()?);
            announce(&session.snapshot(false)?, options.duration);
        }
        let mut due = Instant::now();
        let deadline = options.duration.map(|duration| due + duration);
        loop {
            due = (due + interval).max(Instant::now());
            let stop = session.work_until(due, interrupt.as_ref().map(AsFd::as_fd), deadline)?;
            recorder.append(&session.snapshot(options.per_thread)?)?;
            intervals += 1;
            if stop.is_some() {
                return anyhow::Ok(());
            }
        }
    };
    let recorded = record();
    let checked = session.check_matches();
    let status = session.finish();
    recorded?;
    recorder.finish()?;
    let intervals = counted(intervals, "interval");
    logging::say(&format!("recorded {intervals} to {path:?}"));
    checked.and(status)
}
