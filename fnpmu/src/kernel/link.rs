//! Probes that are in place, and taking them off.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use super::thread_cpu_ns;

/// Dropping it takes the probes off. So does the death of this process, however it dies.
pub enum Link {
    Multi(#[expect(dead_code, reason = "held to keep the probes in place")] OwnedFd),
    Perf(Vec<OwnedFd>),
}

/// Closing a link removes its breakpoints and then waits for grace periods, which can take 100 ms.
/// Each link gets a thread, up to this many, so that none stays on while another waits.
const CLOSERS: usize = 64;

struct Work {
    links: Mutex<Receiver<Link>>,
    unfinished: AtomicUsize,
    cpu_ns: AtomicU64,
}

/// Takes links off in the background. Dropping it waits until they are all gone.
pub struct Reaper {
    queue: Option<Sender<Link>>,
    work: Arc<Work>,
    closers: Vec<JoinHandle<()>>,
}

impl Default for Reaper {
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
            closers: Vec::new(),
        }
    }
}

impl Reaper {
    pub fn close(&mut self, links: impl IntoIterator<Item = Link>) {
        for link in links {
            match link {
                Link::Perf(probes) => probes
                    .into_iter()
                    .for_each(|probe| self.send(Link::Perf(vec![probe]))),
                multi => self.send(multi),
            }
        }
    }

    /// The CPU time that closing has taken so far.
    pub fn cpu_ns(&self) -> u64 {
        self.work.cpu_ns.load(Relaxed)
    }

    /// Links that are not closed yet.
    pub fn backlog(&self) -> usize {
        self.work.unfinished.load(Relaxed)
    }

    fn send(&mut self, link: Link) {
        if self.closers.len() < CLOSERS.min(self.backlog() + 1) {
            let work = Arc::clone(&self.work);
            let closer = thread::Builder::new().name("fnpmu-detach".into());
            self.closers
                .extend(closer.spawn(move || while work.close_next().is_some() {}));
        }
        // With no thread to take it, the link is closed here.
        if let Some(queue) = self.queue.as_ref().filter(|_| !self.closers.is_empty()) {
            self.work.unfinished.fetch_add(1, Relaxed);
            let _ = queue.send(link);
        }
    }
}

impl Work {
    fn close_next(&self) -> Option<()> {
        let before = thread_cpu_ns();
        let link = self.links.lock().ok()?.recv().ok()?;
        drop(link);
        self.cpu_ns.fetch_add(thread_cpu_ns() - before, Relaxed);
        self.unfinished.fetch_sub(1, Relaxed);
        Some(())
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        self.queue = None;
        for closer in self.closers.drain(..) {
            let _ = closer.join();
        }
    }
}
