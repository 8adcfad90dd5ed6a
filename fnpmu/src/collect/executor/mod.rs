//! The thread that owns all links, and keeps each target's budget.
//!
//! A budget must act within a millisecond, while the collector may be parsing a library or waiting
//! for a slow reader. So the collector only sends work here, one small batch at a time, and the
//! budgets get their turn between any two batches.

mod machine;
mod probes;
mod queueing;
mod usage;
mod worker;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use rustix::event::{EventfdFlags, eventfd};

pub use self::probes::TargetProbes;
use self::worker::Worker;
use crate::binary::Inode;
use crate::budget::BudgetStatus;
use crate::kernel::{Detach, Guards, Instance, Link, before_fatal_signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetId(u64);

type Message = Box<dyn FnOnce(&mut Worker) + Send>;

/// An eventfd, by which one thread wakes another from `poll`.
#[derive(Clone)]
struct Waker(Arc<OwnedFd>);

impl Waker {
    fn new() -> Result<Self> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        Ok(Self(Arc::new(eventfd(0, flags)?)))
    }

    fn wake(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    fn clear(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

/// Sends work to the executor's thread.
#[derive(Clone)]
struct Mailbox {
    messages: mpsc::Sender<Message>,
    waker: Waker,
}

impl Mailbox {
    fn send(&self, work: impl FnOnce(&mut Worker) + Send + 'static) {
        let _ = self.messages.send(Box::new(work));
        self.waker.wake();
    }

    fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Worker) -> Option<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = mpsc::sync_channel(1);
        self.send(move |worker| _ = reply.send(work(worker)));
        let answer = answer.recv().ok().flatten();
        answer.context("the thread that owns the probes has crashed")
    }
}

/// Dropping the executor takes all probes off, and waits until they are gone.
pub struct Executor {
    mailbox: Mailbox,
    /// Readable when links have closed that the collector is waiting for.
    progress: Waker,
    thread: Option<JoinHandle<()>>,
    last_id: u64,
    _detach: Arc<Detach>,
}

impl Executor {
    pub fn start() -> Result<Self> {
        let (messages, inbox) = mpsc::channel();
        let (waker, progress) = (Waker::new()?, Waker::new()?);
        let mailbox = Mailbox { messages, waker };
        let worker = Worker::new(mailbox.clone(), progress.clone());
        let thread = thread::Builder::new().name("fnpmu-probes".into());
        let own = mailbox.clone();
        let detach: Arc<Detach> =
            Arc::new(move || own.call(|worker| Some(worker.stop_all())).unwrap_or(true));
        before_fatal_signal(&detach);
        Ok(Self {
            _detach: detach,
            thread: Some(thread.spawn(move || worker.run(&inbox))?),
            mailbox,
            progress,
            last_id: 0,
        })
    }

    /// Makes room for the probes of a target, which run the programs of `instance`.
    pub fn add_target(&mut self, instance: &mut Instance, guards: Guards) -> Result<TargetHandle> {
        self.last_id += 1;
        let id = TargetId(self.last_id);
        let target = worker::Target::new(instance, guards)?;
        self.mailbox.send(move |worker| worker.add(id, target));
        let mailbox = self.mailbox.clone();
        Ok(TargetHandle { id, mailbox })
    }

    /// Closes links that belong to no target, such as those of the calibration.
    pub fn close(&self, links: Vec<Link>) {
        self.mailbox.send(|worker| worker.closer.close(links));
    }

    /// Whether any probe may still be in `inode`, or with `None` anywhere. If so, the executor
    /// becomes readable when the next link has closed.
    pub fn has_probes(&self, inode: Option<Inode>) -> Result<bool> {
        self.mailbox.call(move |worker| {
            let inodes = &worker.inodes;
            let has_probes = inode.map_or(!inodes.is_empty(), |inode| inodes.has_probes(inode));
            worker.is_awaited |= has_probes;
            Some(has_probes)
        })
    }

    /// Returns the status of each target's budget.
    pub fn budgets<'a>(
        &self,
        targets: impl Iterator<Item = &'a TargetHandle>,
    ) -> Result<Vec<BudgetStatus>> {
        let ids = Vec::from_iter(targets.map(|target| target.id));
        self.mailbox.call(move |worker| {
            let status = |id| worker.with(id, |probes| probes.budget_status());
            ids.into_iter().map(status).collect()
        })
    }

    /// Call this before acting on the executor's being readable.
    pub fn clear(&self) {
        self.progress.clear();
    }
}

impl AsFd for Executor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.progress.0.as_fd()
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.mailbox.send(Worker::end);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The collector's way to one target's probes.
pub struct TargetHandle {
    id: TargetId,
    mailbox: Mailbox,
}

impl TargetHandle {
    /// Runs `work` on the executor's thread, and waits for its result.
    pub fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut TargetProbes) -> T + Send + 'static,
    ) -> Result<T> {
        let id = self.id;
        self.mailbox.call(move |worker| worker.with(id, work))
    }

    /// Runs `work` on the executor's thread, after all that was sent before.
    pub fn send(&self, work: impl FnOnce(&mut TargetProbes) + Send + 'static) {
        let id = self.id;
        self.mailbox.send(move |worker| _ = worker.with(id, work));
    }
}

impl Drop for TargetHandle {
    /// Begins to take the target's probes off. None is attached after this has returned.
    fn drop(&mut self) {
        let id = self.id;
        let _ = self.mailbox.call(move |worker| worker.retire(id));
    }
}
