//! Snapshots from a collector, a daemon, a recording or a fleet. None makes the caller wait for
//! the network.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;

use super::state::Origin;
use super::stop::Ending;
use super::{Source, TICK};
use crate::model::Snapshot;
use crate::source::fleet::{Fleet, HostPart, HostQuery};
use crate::store::recording::Recording;

/// How long a collector that got the same signal may take to publish its last snapshot.
const LAST_SNAPSHOT_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub enum Update {
    Snapshot(Arc<Snapshot>),
    Hosts(HostQuery, Result<Vec<HostPart>, String>),
    /// The server does not answer, for this reason. It is asked again at every interval.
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
    Fleet(mpsc::Receiver<Update>, mpsc::Sender<HostQuery>),
    /// The view pulls from it at its own pace.
    Recording(Box<Recording>),
}

impl Feed {
    /// Fails if a server does not answer now.
    pub fn open(source: Source, interval: Duration) -> Result<Self> {
        let (updates, received) = mpsc::sync_channel(1);
        let supply = match source {
            Source::Local(mut snapshots) => {
                snapshots.mark_changed();
                Supply::Local(snapshots)
            }
            Source::Remote(address, client) => {
                start_fetching(move || client.fetch_snapshot(&address), interval, updates)?;
                Supply::Remote(received)
            }
            Source::Fleet(fleet) => {
                let (fleet, (queries, asked)) = (Arc::new(fleet), mpsc::channel());
                let reader = Arc::clone(&fleet);
                start_fetching(move || reader.read(), interval, updates.clone())?;
                (thread::Builder::new().name("top-hosts".into()))
                    .spawn(move || keep_answering(&fleet, &asked, &updates))?;
                Supply::Fleet(received, queries)
            }
            Source::Recording(recording) => Supply::Recording(recording),
        };
        Ok(Self {
            supply,
            interval,
            delivered: None,
        })
    }

    pub fn origin(&self) -> Origin {
        match &self.supply {
            Supply::Local(_) | Supply::Remote(_) => Origin::Live,
            Supply::Fleet(..) => Origin::Fleet,
            Supply::Recording(recording) => Origin::Recording {
                length: recording.count(),
            },
        }
    }

    pub fn recording(&mut self) -> Option<&mut Recording> {
        match &mut self.supply {
            Supply::Recording(recording) => Some(recording),
            _ => None,
        }
    }

    /// The answer comes as an update.
    pub fn ask(&self, query: HostQuery) {
        if let Supply::Fleet(_, queries) = &self.supply {
            let _ = queries.send(query);
        }
    }

    pub fn poll(&mut self) -> Option<Update> {
        let update = match &mut self.supply {
            Supply::Local(snapshots) => match snapshots.has_changed() {
                Ok(true) => Update::Snapshot(snapshots.borrow_and_update().clone()?),
                Ok(false) => return None,
                Err(_) => Update::Ended,
            },
            Supply::Remote(updates) | Supply::Fleet(updates, _) => updates.try_recv().ok()?,
            Supply::Recording(_) => return None,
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

/// Fetches once now, and then on a thread that ends when the receiver is gone.
fn start_fetching(
    fetch: impl Fn() -> Result<Snapshot> + Send + 'static,
    interval: Duration,
    updates: mpsc::SyncSender<Update>,
) -> Result<()> {
    updates.send(Update::Snapshot(Arc::new(fetch()?)))?;
    let keep_fetching = move || -> Option<()> {
        let (mut online, mut spent) = (true, Duration::ZERO);
        loop {
            thread::sleep(interval.saturating_sub(spent).max(TICK));
            let start = Instant::now();
            let fetched = fetch();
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
    };
    thread::Builder::new()
        .name("top-fetch".into())
        .spawn(keep_fetching)?;
    Ok(())
}

fn keep_answering(
    fleet: &Fleet,
    asked: &mpsc::Receiver<HostQuery>,
    updates: &mpsc::SyncSender<Update>,
) -> Option<()> {
    loop {
        let first = asked.recv().ok()?;
        let newest = asked.try_iter().last().unwrap_or(first);
        let hosts = fleet.hosts(&newest).map_err(|error| format!("{error:#}"));
        updates.send(Update::Hosts(newest, hosts)).ok()?;
    }
}
