//! Snapshots from a collector or a daemon, without ever making the caller wait.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::stop::Ending;
use super::{Source, TICK};
use crate::export::Client;
use crate::model::Snapshot;

/// How long a collector that got the same signal may take to publish its last snapshot.
const LAST_SNAPSHOT_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub enum Update {
    Snapshot(Arc<Snapshot>),
    /// The daemon does not answer, for this reason. It is asked again at every interval.
    Offline(String),
    /// It answers again.
    Online,
    Ended,
}

pub struct Feed {
    supply: Supply,
    interval: Duration,
    delivered: Option<Arc<Snapshot>>,
}

enum Supply {
    Local(watch::Receiver<Option<Arc<Snapshot>>>),
    Remote(mpsc::Receiver<Update>),
}

impl Feed {
    /// Fails if a daemon does not answer now.
    pub fn open(source: Source, interval: Duration) -> anyhow::Result<Self> {
        let supply = match source {
            Source::Local(mut snapshots) => {
                snapshots.mark_changed();
                Supply::Local(snapshots)
            }
            Source::Remote(address, client) => {
                let (updates, received) = mpsc::sync_channel(1);
                updates.send(Update::Snapshot(Arc::new(client.fetch_snapshot(&address)?)))?;
                thread::Builder::new()
                    .name("top-fetch".into())
                    .spawn(move || keep_fetching(&client, &address, interval, &updates))?;
                Supply::Remote(received)
            }
        };
        Ok(Self {
            supply,
            interval,
            delivered: None,
        })
    }

    pub fn poll(&mut self) -> Option<Update> {
        let update = match &mut self.supply {
            Supply::Local(snapshots) => match snapshots.has_changed() {
                Ok(true) => Update::Snapshot(snapshots.borrow_and_update().clone()?),
                Ok(false) => return None,
                Err(_) => Update::Ended,
            },
            Supply::Remote(updates) => updates.try_recv().ok()?,
        };
        if let Update::Snapshot(new) = &update {
            let old = self.delivered.as_ref().filter(|old| new.follows(old));
            if old.is_some_and(|old| !spans(self.interval, new.elapsed_ns - old.elapsed_ns)) {
                return None;
            }
            self.delivered = Some(Arc::clone(new));
        }
        Some(update)
    }

    /// The last totals of a measurement that ends with this view, unless the user chose to leave.
    pub fn finish(self, ending: Ending) -> Option<Arc<Snapshot>> {
        let Supply::Local(snapshots) = self.supply else {
            return None;
        };
        let start = Instant::now();
        while ending == Ending::Signal
            && snapshots.has_changed().is_ok()
            && start.elapsed() < LAST_SNAPSHOT_WAIT
        {
            thread::sleep(TICK);
        }
        snapshots
            .borrow()
            .clone()
            .filter(|_| ending != Ending::Quit)
    }
}

/// Whether `ns` is about an interval or more. A source keeps its own pace, with some jitter.
pub fn spans(interval: Duration, ns: u64) -> bool {
    ns > 0 && Duration::from_nanos(ns) >= interval - interval / 4
}

/// Ends when the receiver is gone.
fn keep_fetching(
    client: &Client,
    address: &str,
    interval: Duration,
    updates: &mpsc::SyncSender<Update>,
) -> Option<()> {
    let (mut online, mut spent) = (true, Duration::ZERO);
    loop {
        thread::sleep(interval.saturating_sub(spent).max(TICK));
        let start = Instant::now();
        let fetched = client.fetch_snapshot(address);
        let was_online = std::mem::replace(&mut online, fetched.is_ok());
        if online && !was_online {
            updates.send(Update::Online).ok()?;
        }
        let update = match fetched {
            Ok(snapshot) => Update::Snapshot(Arc::new(snapshot)),
            Err(error) => Update::Offline(format!("{error:#}")),
        };
        updates.send(update).ok()?;
        spent = start.elapsed();
    }
}
