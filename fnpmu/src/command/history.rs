//! The daemon's recent intervals, which SIGUSR2 saves as a recording.

use std::fs::File;
use std::io::{BufWriter, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::block_in_place;

use super::daemon::{Daemon, Snapshots};
use crate::error::Usage;
use crate::model::Snapshot;
use crate::store::recording::Recent;
use crate::text::time::format_timestamp;

const MAX_BYTES: usize = 4 << 20;
/// After keeping a snapshot, those of this many times its CPU cost are passed over. Since they
/// hold running totals, intervals just get longer, and the history takes 0.1% of a core at most.
const REST: u32 = 1000;

#[derive(Debug, clap::Args)]
pub struct HistoryArgs {
    /// Keep recent intervals in memory, and on SIGUSR2 write them to a recording in this directory
    #[arg(long = "snapshot.dir", value_name = "DIR")]
    snapshot_dir: Option<PathBuf>,
}

impl HistoryArgs {
    pub fn check(&self) -> Result<(), Usage> {
        match &self.snapshot_dir {
            Some(dir) if !dir.is_dir() => Err(Usage(format!(
                "--snapshot.dir {dir:?} is not a directory: create it first"
            ))),
            _ => Ok(()),
        }
    }

    /// Answers SIGUSR2 for as long as the daemon runs, also without the flag: by default the
    /// signal would end the process.
    pub fn watch(&self, daemon: &Daemon) -> Result<()> {
        let _inside = daemon.runtime.enter();
        let mut requests = signal(SignalKind::user_defined2())?;
        match self.snapshot_dir.clone() {
            Some(dir) => tokio::spawn(keep(dir, daemon.snapshots.clone(), requests)),
            None => tokio::spawn(async move {
                while requests.recv().await.is_some() {
                    tracing::warn!("SIGUSR2 saves recent intervals only with --snapshot.dir DIR");
                }
            }),
        };
        Ok(())
    }
}

async fn keep(dir: PathBuf, mut snapshots: Snapshots, mut requests: Signal) {
    let mut history = History {
        recent: Recent::new(MAX_BYTES),
        last_ns: None,
        due: Instant::now(),
    };
    loop {
        let is_request = tokio::select! {
            Ok(()) = snapshots.changed() => false,
            Some(()) = requests.recv() => true,
            else => return,
        };
        if is_request || Instant::now() >= history.due {
            // A statement of its own, so that the collector can publish meanwhile.
            let latest = snapshots.borrow().clone();
            history.add(latest);
        }
        if is_request {
            // A slow disk must not hold up a scrape.
            match block_in_place(|| save(&history.recent, &dir)) {
                Ok(path) => tracing::info!("saved recent intervals to {path:?}"),
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
    }
}

struct History {
    recent: Recent,
    last_ns: Option<u64>,
    due: Instant,
}

impl History {
    fn add(&mut self, snapshot: Option<Arc<Snapshot>>) {
        let Some(snapshot) = snapshot.filter(|it| Some(it.elapsed_ns) != self.last_ns) else {
            return;
        };
        self.last_ns = Some(snapshot.elapsed_ns);
        let before = cpu_time();
        if let Err(error) = self.recent.push(&snapshot) {
            tracing::warn!("cannot keep an interval: {error:#}");
        }
        self.due = Instant::now() + cpu_time().saturating_sub(before) * REST;
    }
}

fn cpu_time() -> Duration {
    (clock_gettime(ClockId::ThreadCPUTime).try_into()).unwrap_or_default()
}

/// Always makes a new file.
fn save(recent: &Recent, dir: &Path) -> Result<PathBuf> {
    let now = format_timestamp(SystemTime::now(), 0);
    let stem = format!("fnpmu-{}", now.replace(['-', ':'], ""));
    let (mut path, mut tries) = (dir.join(format!("{stem}.rec")), 1);
    let created = loop {
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => tries += 1,
            created => break created,
        }
        path = dir.join(format!("{stem}_{tries}.rec"));
    };
    (created.and_then(|file| recent.write(BufWriter::new(file))))
        .with_context(|| format!("cannot save recent intervals to {path:?}"))?;
    Ok(path)
}
