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

impl Link {
    /// How many perf-event uprobes it has, each of which is slow to come off.
    pub fn perf_events(&self) -> usize {
        match self {
            Self::Multi(_) => 0,
            Self::Perf(handles) => handles.len(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// The probes can still fire, so the link must not wait while others are closed.
    AtOnce,
    InTurn,
}

/// How many closing threads are kept for reuse. Closing a link removes its breakpoints, and then
/// waits up to 100 ms for grace periods (`bpf_uprobe_unregister` in kernel/trace/bpf_trace.c).
const POOL_THREADS: usize = 16;
/// How many further threads may close urgent links at once. Beyond that, these wait too.
const MAX_EXTRA_THREADS: usize = 512;
const STACK_BYTES: usize = 64 << 10;

/// Runs when all handles of a link are closed, with the CPU time that this has taken.
struct Completion {
    cpu_ns: AtomicU64,
    notify: Option<Box<dyn FnOnce(u64) + Send + Sync>>,
}

impl Drop for Completion {
    fn drop(&mut self) {
        if let Some(notify) = self.notify.take() {
            notify(*self.cpu_ns.get_mut());
        }
    }
}

/// A handle that is to be closed. The fields are dropped in this order.
struct Closing {
    handle: Handle,
    completion: Arc<Completion>,
}

struct Work {
    links: Mutex<Receiver<Closing>>,
    unfinished: AtomicUsize,
}

/// Closes links in the background. Dropping it waits until they are all closed.
pub struct LinkCloser {
    queue: Option<Sender<Closing>>,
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
            self.close_then(link, Urgency::AtOnce, drop);
        }
    }

    /// Closes `link`, and then calls `notify` with the CPU time that this has taken.
    pub fn close_then(
        &mut self,
        link: Link,
        urgency: Urgency,
        notify: impl FnOnce(u64) + Send + Sync + 'static,
    ) {
        let completion = Arc::new(Completion {
            cpu_ns: 0.into(),
            notify: Some(Box::new(notify)),
        });
        let handles = match link {
            Link::Perf(handles) => handles,
            Link::Multi(handle) => vec![handle],
        };
        for handle in handles {
            let completion = Arc::clone(&completion);
            self.send(Closing { handle, completion }, urgency);
        }
    }

    /// How many links are not closed yet.
    pub fn backlog(&self) -> usize {
        self.work.unfinished.load(Relaxed)
    }

    fn send(&mut self, link: Closing, urgency: Urgency) {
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
        } else if are_busy && urgency == Urgency::AtOnce && self.extra.len() < MAX_EXTRA_THREADS {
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
    fn close(&self, next: impl FnOnce() -> Option<Closing>) -> Option<()> {
        let before = thread_cpu_ns();
        let Closing { handle, completion } = next()?;
        drop(handle);
        completion
            .cpu_ns
            .fetch_add(thread_cpu_ns() - before, Relaxed);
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
