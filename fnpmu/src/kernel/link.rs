//! Attached probes, and detaching them in the background.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use super::thread_cpu_ns;

/// Owns one BPF link, whether aya made it or [`super::aya_gaps`] did.
pub type Handle = Box<dyn Send>;

/// Attached probes. They are detached when this is dropped, or when fnpmu dies in any way.
pub enum Link {
    /// One `uprobe_multi` link for all the probes.
    Multi(Handle),
    /// One perf-event uprobe for each probe.
    Perf(Vec<Handle>),
}

/// How many closing threads are kept for reuse. Closing a link removes its breakpoints, and then
/// waits up to 100 ms for grace periods (`bpf_uprobe_unregister` in kernel/trace/bpf_trace.c). Each
/// link gets a thread, so that no probe stays attached while another link waits.
const POOL_THREADS: usize = 16;
/// How many further threads may run at once. Beyond that, links wait in the queue.
const MAX_EXTRA_THREADS: usize = 512;
const STACK_BYTES: usize = 64 << 10;

struct Work {
    links: Mutex<Receiver<Handle>>,
    unfinished: AtomicUsize,
    cpu_ns: AtomicU64,
}

/// Closes links in the background. Dropping it waits until they are all closed.
pub struct LinkCloser {
    queue: Option<Sender<Handle>>,
    work: Arc<Work>,
    pool: Vec<JoinHandle<()>>,
    /// The threads that each close one link and end.
    extra: Vec<JoinHandle<()>>,
}

impl Default for LinkCloser {
    fn default() -> Self {
        let (queue, links) = mpsc::channel();
        let work = Work {
            links: Mutex::new(links),
            unfinished: 0.into(),
            cpu_ns: 0.into(),
        };
        Self {
            queue: Some(queue),
            work: Arc::new(work),
            pool: Vec::new(),
            extra: Vec::new(),
        }
    }
}

impl LinkCloser {
    pub fn close(&mut self, links: impl IntoIterator<Item = Link>) {
        for link in links {
            match link {
                Link::Perf(links) => links.into_iter().for_each(|link| self.send(link)),
                Link::Multi(link) => self.send(link),
            }
        }
    }

    /// The CPU time that closing has taken so far.
    pub fn cpu_ns(&self) -> u64 {
        self.work.cpu_ns.load(Relaxed)
    }

    /// How many links are not closed yet.
    pub fn backlog(&self) -> usize {
        self.work.unfinished.load(Relaxed)
    }

    fn send(&mut self, link: Handle) {
        self.extra.retain(|closer| !closer.is_finished());
        let are_busy = self.backlog().saturating_sub(self.extra.len()) >= self.pool.len();
        let closer = thread::Builder::new().name("fnpmu-detach".into());
        let closer = closer.stack_size(STACK_BYTES);
        let work = Arc::clone(&self.work);
        self.work.unfinished.fetch_add(1, Relaxed);
        if are_busy && self.pool.len() < POOL_THREADS {
            let next = move || work.close(|| work.links.lock().ok()?.recv().ok());
            self.pool
                .extend(closer.spawn(move || while next().is_some() {}));
        } else if are_busy && self.extra.len() < MAX_EXTRA_THREADS {
            match closer.spawn(move || _ = work.close(|| Some(link))) {
                Ok(closer) => self.extra.push(closer),
                // The failed spawn has dropped the link on this thread.
                Err(_) => _ = self.work.unfinished.fetch_sub(1, Relaxed),
            }
            return;
        }
        match self.queue.as_ref().filter(|_| !self.pool.is_empty()) {
            Some(queue) => _ = queue.send(link),
            None => _ = self.work.close(|| Some(link)),
        }
    }
}

impl Work {
    fn close(&self, next: impl FnOnce() -> Option<Handle>) -> Option<()> {
        let before = thread_cpu_ns();
        drop(next()?);
        self.cpu_ns.fetch_add(thread_cpu_ns() - before, Relaxed);
        self.unfinished.fetch_sub(1, Relaxed);
        Some(())
    }
}

impl Drop for LinkCloser {
    fn drop(&mut self) {
        self.queue = None;
        for closer in self.pool.drain(..).chain(self.extra.drain(..)) {
            let _ = closer.join();
        }
    }
}
