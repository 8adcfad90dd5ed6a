//! The daemon's recent intervals, which SIGUSR2 saves as a recording.

use std::fs::File;
use std::io::{BufWriter, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use signal_hook::consts::SIGUSR2;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::task::block_in_place;

use super::daemon::{Daemon, Snapshots};
use super::signals;
use crate::kernel::thread_cpu_ns;
use crate::store::Readers;
use crate::store::recording::RecentSnapshots;
use crate::text::time::format_timestamp;

const MAX_BYTES: usize = 4 << 20;
/// After a snapshot is kept, the next are skipped for this many times the CPU time that it took.
/// That caps the cost at 0.1% of a CPU. Snapshots hold running totals, so no call is lost.
const PAUSE_PER_COST: u32 = 1000;

/// Answers SIGUSR2 for as long as the daemon runs. Without a `dir` the answer is a warning, since
/// the signal would otherwise end the process.
pub fn start(daemon: &Daemon, dir: Option<PathBuf>) -> Result<()> {
    let _inside = daemon.runtime.enter();
    let mut requests = signals::async_socket(&[SIGUSR2])?;
    let snapshots = daemon.snapshots.clone();
    let panic_guard = daemon.health.guard("saves recent intervals");
    tokio::spawn(async move {
        let _panic_guard = panic_guard;
        if let Some(dir) = dir {
            return keep(dir, snapshots, requests).await;
        }
        while requests.read_u8().await.is_ok() {
            tracing::warn!("SIGUSR2 saves recent intervals only with --snapshot.dir DIR");
        }
    });
    Ok(())
}

async fn keep(dir: PathBuf, mut snapshots: Snapshots, mut requests: UnixStream) {
    let mut recent = RecentSnapshots::new(MAX_BYTES);
    let (mut last_kept_ns, mut due) = (None, Instant::now());
    // Signals that have piled up make one recording.
    let mut pending = [0; 256];
    loop {
        let is_request = tokio::select! {
            Ok(()) = snapshots.changed() => false,
            Ok(1..) = requests.read(&mut pending) => true,
            else => return,
        };
        // The clone ends the borrow, so that the collector can publish meanwhile.
        let snapshot = snapshots.borrow().clone();
        if last_kept_ns != Some(snapshot.elapsed_ns) && (is_request || Instant::now() >= due) {
            last_kept_ns = Some(snapshot.elapsed_ns);
            let before_ns = thread_cpu_ns();
            if let Err(error) = recent.push(&snapshot) {
                tracing::warn!("cannot keep an interval: {error:#}");
            }
            let cost = Duration::from_nanos(thread_cpu_ns() - before_ns);
            due = Instant::now() + cost * PAUSE_PER_COST;
        }
        if is_request {
            // A slow disk must not delay a scrape.
            match block_in_place(|| save(&recent, &dir)) {
                Ok(path) => tracing::info!("saved recent intervals to {path:?}"),
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
    }
}

/// Writes `recent` to a new file in `dir` that is named after the time, and returns its path.
fn save(recent: &RecentSnapshots, dir: &Path) -> Result<PathBuf> {
    let now = format_timestamp(SystemTime::now(), 0);
    let stem = format!("fnpmu-{}", now.replace(['-', ':'], ""));
    let (mut path, mut tries) = (dir.join(format!("{stem}.rec")), 1);
    let created = loop {
        match Readers::of(recent.has_strings)
            .open(File::options().write(true).create_new(true), &path)
        {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => tries += 1,
            created => break created,
        }
        path = dir.join(format!("{stem}_{tries}.rec"));
    };
    let written = created.and_then(|file| recent.write(BufWriter::new(file)));
    written.with_context(|| format!("cannot save recent intervals to {path:?}"))?;
    Ok(path)
}
