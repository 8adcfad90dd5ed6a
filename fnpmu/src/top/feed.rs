//! Delivers snapshots from a collector, a daemon, a recording or a fleet. Only opening a feed waits
//! for the network.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;

use super::state::Origin;
use super::stop::StopReason;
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
    /// The server answers again.
    Online,
    Ended,
}

pub struct Feed {
    channel: Channel,
    interval: Duration,
    delivered: Option<Arc<Snapshot>>,
}

enum Channel {
    Local(watch::Receiver<Arc<Snapshot>>),
    Remote(mpsc::Receiver<Update>),
    Fleet(mpsc::Receiver<Update>, mpsc::Sender<HostQuery>),
    /// The view reads a recording at its own pace.
    Recording(Box<Recording>),
}

impl Feed {
    /// Opens `source`. Fails if it is a server that does not answer now.
    pub fn open(source: Source, interval: Duration) -> Result<Self> {
        let (updates, received) = mpsc::sync_channel(1);
        let channel = match source {
            Source::Local(mut snapshots) => {
                snapshots.mark_changed();
                Channel::Local(snapshots)
            }
            Source::Remote(address, client) => {
                start_fetching(move || client.fetch_snapshot(&address), interval, updates)?;
                Channel::Remote(received)
            }
            Source::Fleet(fleet) => {
                let (fleet, (queries, asked)) = (Arc::new(fleet), mpsc::channel());
                let reader = Arc::clone(&fleet);
                start_fetching(move || reader.read(), interval, updates.clone())?;
                let builder = thread::Builder::new().name("top-hosts".into());
                builder.spawn(move || keep_answering(&fleet, &asked, &updates))?;
                Channel::Fleet(received, queries)
            }
            Source::Recording(recording) => Channel::Recording(recording),
        };
        Ok(Self {
            channel,
            interval,
            delivered: None,
        })
    }

    pub fn origin(&self) -> Origin {
        match &self.channel {
            Channel::Local(_) | Channel::Remote(_) => Origin::Live,
            Channel::Fleet(..) => Origin::Fleet,
            Channel::Recording(recording) => Origin::Recording {
                length: recording.count(),
            },
        }
    }

    pub fn recording(&mut self) -> Option<&mut Recording> {
        match &mut self.channel {
            Channel::Recording(recording) => Some(recording),
            _ => None,
        }
    }

    /// Asks a fleet for one function's hosts. The answer comes as an [`Update::Hosts`].
    pub fn ask(&self, query: HostQuery) {
        if let Channel::Fleet(_, queries) = &self.channel {
            let _ = queries.send(query);
        }
    }

    pub fn poll(&mut self) -> Option<Update> {
        let update = match &mut self.channel {
            Channel::Local(snapshots) => match snapshots.has_changed() {
                Ok(true) => Update::Snapshot(snapshots.borrow_and_update().clone()),
                Ok(false) => return None,
                Err(_) => Update::Ended,
            },
            Channel::Remote(updates) | Channel::Fleet(updates, _) => updates.try_recv().ok()?,
            Channel::Recording(_) => return None,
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

    /// Returns the last totals of a local measurement, unless the user quit the view.
    pub fn finish(self, reason: StopReason) -> Option<Arc<Snapshot>> {
        let Channel::Local(snapshots) = self.channel else {
            return None;
        };
        let start = Instant::now();
        while reason == StopReason::Signal
            && snapshots.has_changed().is_ok()
            && start.elapsed() < LAST_SNAPSHOT_WAIT
        {
            thread::sleep(TICK);
        }
        (reason != StopReason::Quit).then(|| snapshots.borrow().clone())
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
