//! A session that runs in the background of a Tokio runtime, and publishes snapshots.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::session::{Ending, Session};
use crate::collect::Job;
use crate::model::Snapshot;
use crate::server;

pub type Snapshots = watch::Receiver<Option<Arc<Snapshot>>>;

type Edit = Box<dyn FnOnce(&mut Job) -> Result<()> + Send>;

/// What another thread asks of the collector's.
enum Order {
    Stop,
    Edit(Edit, mpsc::Sender<Result<()>>),
}

/// Changes what a running [`Daemon`] measures, from any thread.
#[derive(Clone)]
pub struct Remote {
    orders: mpsc::Sender<Order>,
    /// One byte for each order wakes the collector.
    bell: Arc<UnixStream>,
}

impl Remote {
    /// Blocks until the edited job runs and a snapshot of it is published. After an error the
    /// old job goes on.
    pub fn edit(&self, edit: impl FnOnce(&mut Job) + Send + 'static) -> Result<()> {
        self.ask(Box::new(|job| {
            edit(job);
            Ok(())
        }))
    }

    /// Likewise for a whole job. The failure to make one shows in the metrics, as a refusal does.
    pub fn reload(&self, new: Result<Job>) -> Result<()> {
        self.ask(Box::new(|job| new.map(|new| *job = new)))
    }

    fn ask(&self, edit: Edit) -> Result<()> {
        let (reply, outcome) = mpsc::channel();
        self.send(Order::Edit(edit, reply));
        outcome.recv().context("measuring is over")?
    }

    /// An order to a collector that has ended is dropped.
    fn send(&self, order: Order) {
        if self.orders.send(order).is_ok() {
            let _ = (&*self.bell).write(&[0]);
        }
    }
}

pub struct Daemon {
    pub runtime: Runtime,
    /// Its sender is dropped when measuring is over.
    pub snapshots: Snapshots,
    pub remote: Remote,
    collecting: JoinHandle<Result<Session>>,
}

impl Daemon {
    pub fn start(mut session: Session, interval: Duration, with_threads: bool) -> Result<Self> {
        // The collector has a thread of its own, so no client can hold it up.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let (bell, mut rung) = UnixStream::pair()?;
        let (orders, inbox) = mpsc::channel();
        let (sender, snapshots) = watch::channel(Some(Arc::new(session.snapshot(with_threads)?)));
        let collecting = runtime.spawn_blocking(move || {
            let mut refused = false;
            let publish = |session: &mut Session, refused| {
                let mut snapshot = session.snapshot(with_threads)?;
                snapshot.exposition.reload_failed = refused;
                sender.send_replace(Some(Arc::new(snapshot)));
                anyhow::Ok(())
            };
            let mut due = Instant::now() + interval;
            loop {
                let order = match session.work_until(due, rung.as_fd())? {
                    None => None,
                    Some(Ending::TargetEnded) => Some(Order::Stop),
                    Some(Ending::Stopped) => {
                        let _ = rung.read(&mut [0])?;
                        Some(inbox.try_recv().unwrap_or(Order::Stop))
                    }
                };
                match order {
                    None => {
                        publish(&mut session, refused)?;
                        due = (due + interval).max(Instant::now());
                    }
                    Some(Order::Stop) => return publish(&mut session, refused).map(|()| session),
                    Some(Order::Edit(edit, reply)) => {
                        let mut job = session.collector.job().clone();
                        let outcome =
                            edit(&mut job).and_then(|()| session.collector.reconfigure(&job));
                        refused = outcome.is_err();
                        publish(&mut session, refused)?;
                        let _ = reply.send(outcome);
                    }
                }
            }
        });
        Ok(Self {
            runtime,
            snapshots,
            remote: Remote {
                orders,
                bell: Arc::new(bell),
            },
            collecting,
        })
    }

    /// Serves HTTP until the daemon is dropped.
    pub fn listen(
        &self,
        listener: TcpListener,
        telemetry_path: &str,
        guard: server::Guard,
    ) -> Result<JoinHandle<Result<()>>> {
        let _inside = self.runtime.enter();
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let (path, snapshots) = (telemetry_path.to_owned(), self.snapshots.clone());
        Ok(self
            .runtime
            .spawn(async move { server::serve(listener, &path, snapshots, guard).await }))
    }

    /// Ends the collecting, unless it has ended by itself, and gives the session back.
    pub fn stop(self) -> Result<Session> {
        self.remote.send(Order::Stop);
        self.runtime
            .block_on(self.collecting)
            .context("the collector has crashed")?
    }
}
