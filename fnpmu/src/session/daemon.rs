//! A session that runs on a thread of its own, beside a Tokio runtime, and publishes snapshots.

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

use super::{Session, StopReason};
use crate::collect::{Job, Threads};
use crate::kernel::release_freed_memory;
use crate::model::{NextSnapshot, Snapshot};
use crate::server::{self, Health};

pub type Snapshots = watch::Receiver<Arc<Snapshot>>;

type Edit = Box<dyn FnOnce(&mut Job) -> Result<()> + Send>;

/// A message to the collector's thread.
enum Message {
    Stop,
    Edit(Edit, mpsc::Sender<Result<()>>),
}

/// Changes what a running [`Daemon`] measures, from any thread.
#[derive(Clone)]
pub struct DaemonHandle {
    messages: mpsc::Sender<Message>,
    /// Gets one byte for each message, since the collector sleeps in `poll`.
    waker: Arc<UnixStream>,
}

impl DaemonHandle {
    /// Edits the job, and blocks until the new job runs and a snapshot of it is published. After an
    /// error, from `edit` or from the collector, the old job goes on and the metrics show a failed
    /// reload.
    pub fn edit(&self, edit: impl FnOnce(&mut Job) -> Result<()> + Send + 'static) -> Result<()> {
        let (reply, outcome) = mpsc::channel();
        self.send(Message::Edit(Box::new(edit), reply));
        outcome.recv().context("measuring is over")?
    }

    /// Sends `message`, or drops it if the collector has ended.
    fn send(&self, message: Message) {
        if self.messages.send(message).is_ok() {
            let _ = self.waker.as_ref().write(&[0]);
        }
    }
}

pub struct Daemon {
    pub runtime: Runtime,
    /// The channel closes when measuring is over.
    pub snapshots: Snapshots,
    /// Closes likewise, and wakes nobody before that.
    pub measuring: watch::Receiver<()>,
    pub handle: DaemonHandle,
    pub health: Health,
    collecting: JoinHandle<Result<Session>>,
}

impl Daemon {
    pub fn start(mut session: Session, interval: Duration) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let (waker, mut wakeups) = UnixStream::pair()?;
        let (messages, inbox) = mpsc::channel();
        let with_threads = session.collector.job().threads != Threads::None;
        let (sender, snapshots) = watch::channel(Arc::new(session.snapshot(with_threads)?));
        release_freed_memory();
        let (is_measuring, measuring) = watch::channel(());
        let health = Health::new(interval);
        let collector_health = health.clone();
        // The collector has a thread of its own, so no client can hold it up. However that thread
        // ends, `sender` is dropped, which closes the channel.
        let collecting = runtime.spawn_blocking(move || {
            let _is_measuring = is_measuring;
            let mut reload_failed = false;
            let publish = |session: &mut Session, reload_failed| {
                let mut snapshot = session.snapshot(with_threads)?;
                snapshot.exposition.reload_failed = reload_failed;
                collector_health.note_snapshot();
                sender.send_replace(Arc::new(snapshot));
                anyhow::Ok(())
            };
            let mut due = Instant::now() + interval;
            loop {
                let message = match session.work_until(due, wakeups.as_fd(), None)? {
                    None => {
                        let mut next = session.collector.next_snapshot(with_threads)?;
                        let is_new = matches!(next, NextSnapshot::New(_));
                        if let NextSnapshot::New(snapshot) = &mut next {
                            snapshot.exposition.reload_failed = reload_failed;
                        }
                        collector_health.note_snapshot();
                        sender.send_modify(|last| next.replace(last));
                        let last = Arc::clone(&sender.borrow());
                        session.log_unmeasured(&last, is_new);
                        due = (due + interval).max(Instant::now());
                        continue;
                    }
                    Some(StopReason::Interrupted) => {
                        let _ = wakeups.read(&mut [0])?;
                        inbox.try_recv().unwrap_or(Message::Stop)
                    }
                    Some(_) => Message::Stop,
                };
                let Message::Edit(edit, reply) = message else {
                    return publish(&mut session, reload_failed).map(|()| session);
                };
                let mut job = session.collector.job().clone();
                let outcome = edit(&mut job).and_then(|()| session.collector.reconfigure(&job));
                reload_failed = outcome.is_err();
                publish(&mut session, reload_failed)?;
                release_freed_memory();
                let _ = reply.send(outcome);
            }
        });
        let waker = Arc::new(waker);
        Ok(Self {
            runtime,
            snapshots,
            measuring,
            handle: DaemonHandle { messages, waker },
            health,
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
        let health = self.health.clone();
        let serve = async move { server::serve(listener, &path, snapshots, health, guard).await };
        Ok(tokio::spawn(serve))
    }

    /// Stops the collector's thread, unless it has ended by itself, and returns the session.
    pub fn stop(self) -> Result<Session> {
        self.handle.send(Message::Stop);
        let joined = self.runtime.block_on(self.collecting);
        joined.context("the collector has crashed")?
    }
}
