//! Probes that are in place, and taking them off.

use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use aya::programs::uprobe::UProbeLink;

/// Dropping it takes the probes off. So does the death of this process, however it dies.
pub enum Link {
    Multi(#[expect(dead_code, reason = "held to keep the probes in place")] OwnedFd),
    Perf(Vec<UProbeLink>),
}

/// Closing a link waits for grace periods, up to 100 ms for each perf-event uprobe. Waits that
/// run side by side share them.
const CLOSERS: usize = 16;

/// Takes links off in the background. Dropping it waits until they are all gone.
pub struct Reaper {
    queue: Option<Sender<Link>>,
    work: Arc<Mutex<mpsc::Receiver<Link>>>,
    closers: Vec<JoinHandle<()>>,
}

impl Default for Reaper {
    fn default() -> Self {
        let (queue, work) = mpsc::channel();
        Self {
            queue: Some(queue),
            work: Arc::new(Mutex::new(work)),
            closers: Vec::new(),
        }
    }
}

impl Reaper {
    pub fn close(&mut self, links: impl IntoIterator<Item = Link>) {
        for link in links {
            match link {
                Link::Perf(probes) => {
                    probes
                        .into_iter()
                        .for_each(|probe| self.send(Link::Perf(vec![probe])));
                }
                multi => self.send(multi),
            }
        }
    }

    fn send(&mut self, link: Link) {
        if self.closers.len() < CLOSERS {
            let work = Arc::clone(&self.work);
            let next = move || work.lock().ok()?.recv().ok();
            let closer = thread::Builder::new().name("fnpmu-detach".into());
            self.closers
                .extend(closer.spawn(move || while next().is_some() {}));
        }
        // With no thread to take it, the link is closed here.
        if let Some(queue) = self.queue.as_ref().filter(|_| !self.closers.is_empty()) {
            let _ = queue.send(link);
        }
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
