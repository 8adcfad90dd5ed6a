//! A session that runs in the background of a Tokio runtime, and publishes snapshots.

use std::io::Write;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::session::Session;
use crate::export::http;
use crate::model::Snapshot;

pub type Snapshots = watch::Receiver<Option<Arc<Snapshot>>>;

pub struct Daemon {
    pub runtime: Runtime,
    /// Its sender is dropped when measuring is over.
    pub snapshots: Snapshots,
    stop: UnixStream,
    collecting: JoinHandle<Result<Session>>,
}

impl Daemon {
    pub fn start(mut session: Session, interval: Duration, with_threads: bool) -> Result<Self> {
        // The collector has a thread of its own, so no client can hold it up.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let (stop, stopped) = UnixStream::pair()?;
        let (sender, snapshots) =
            watch::channel(Some(Arc::new(session.collector.snapshot(with_threads)?)));
        let collecting = runtime.spawn_blocking(move || {
            let mut due = Instant::now();
            loop {
                due = (due + interval).max(Instant::now());
                let ending = session.work_until(due, stopped.as_fd())?;
                sender.send_replace(Some(Arc::new(session.collector.snapshot(with_threads)?)));
                if ending.is_some() {
                    return Ok(session);
                }
            }
        });
        Ok(Self {
            runtime,
            snapshots,
            stop,
            collecting,
        })
    }

    /// Serves HTTP until the daemon is dropped.
    pub fn listen(
        &self,
        listener: TcpListener,
        telemetry_path: &str,
    ) -> Result<JoinHandle<Result<()>>> {
        let _inside = self.runtime.enter();
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let (path, snapshots) = (telemetry_path.to_owned(), self.snapshots.clone());
        Ok(self.runtime.spawn(async move {
            http::serve(listener, &path, snapshots, std::future::pending::<()>()).await
        }))
    }

    /// Ends the collecting, unless it has ended by itself, and gives the session back.
    pub fn stop(mut self) -> Result<Session> {
        let _ = self.stop.write(&[0]);
        self.runtime
            .block_on(self.collecting)
            .context("the collector has crashed")?
    }
}
