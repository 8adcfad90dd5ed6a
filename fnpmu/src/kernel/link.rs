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
/// So that none stays on while another waits, each gets a thread. This many are kept for reuse.
const STANDING: usize = 16;
/// Beyond this many at once, links do wait.
const MOST_CLOSERS: usize = 512;
const STACK_BYTES: usize = 64 << 10;

struct Work {
    links: Mutex<Receiver<Link>>,
    unfinished: AtomicUsize,
    cpu_ns: AtomicU64,
}

/// Takes links off in the background. Dropping it waits until they are all gone.
pub struct Reaper {
    queue: Option<Sender<Link>>,
    work: Arc<Work>,
    standing: Vec<JoinHandle<()>>,
    /// Each closes one link.
    extra: Vec<JoinHandle<()>>,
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
            standing: Vec::new(),
            extra: Vec::new(),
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
        self.extra.retain(|closer| !closer.is_finished());
        let are_busy = self.backlog().saturating_sub(self.extra.len()) >= self.standing.len();
        let closer = (thread::Builder::new().name("fnpmu-detach".into())).stack_size(STACK_BYTES);
        let work = Arc::clone(&self.work);
        self.work.unfinished.fetch_add(1, Relaxed);
        if are_busy && self.standing.len() < STANDING {
            let next = move || work.close(|| work.links.lock().ok()?.recv().ok());
            self.standing
                .extend(closer.spawn(move || while next().is_some() {}));
        } else if are_busy && self.extra.len() < MOST_CLOSERS {
            match closer.spawn(move || _ = work.close(|| Some(link))) {
                Ok(closer) => self.extra.push(closer),
                // The link has been dropped here.
                Err(_) => _ = self.work.unfinished.fetch_sub(1, Relaxed),
            }
            return;
        }
        match self.queue.as_ref().filter(|_| !self.standing.is_empty()) {
            Some(queue) => _ = queue.send(link),
            None => _ = self.work.close(|| Some(link)),
        }
    }
}

impl Work {
    fn close(&self, next: impl FnOnce() -> Option<Link>) -> Option<()> {
        let before = thread_cpu_ns();
        drop(next()?);
        self.cpu_ns.fetch_add(thread_cpu_ns() - before, Relaxed);
        self.unfinished.fetch_sub(1, Relaxed);
        Some(())
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        self.queue = None;
        for closer in self.standing.drain(..).chain(self.extra.drain(..)) {
            let _ = closer.join();
        }
    }
}
