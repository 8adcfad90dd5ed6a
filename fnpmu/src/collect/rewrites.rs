//! Keeps probes out of files that are being written to, for all targets together.
//!
//! The kernel keeps a uprobe at its inode and offset whatever the file holds (`uprobe_mmap` in
//! kernel/events/uprobes.c), so after `cp new old` it would land inside other instructions. A read
//! lease holds the writer until the probes are gone. Where there is none, inotify tells afterwards.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use anyhow::Result;
use signal_hook::SigId;
use signal_hook::consts::SIGIO;
use signal_hook::low_level::{pipe, unregister};

use super::executor::Executor;
use super::placement::File;
use crate::binary::{Inode, Object};
use crate::kernel::{Lease, LeaseRefusal, monotonic_ns};
use crate::process::FileWatcher;

/// The bounds of the pause between two looks at whether a writer is done. inotify reports its
/// `close` too, but a moment before the file stops counting as open (`__fput` in fs/file_table.c).
const WRITER_PAUSE_NS: [u64; 2] = [1_000_000, 1_000_000_000];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Quiet,
    /// A writer or a change has been seen, and the probes must come off.
    Detaching,
    /// The probes are gone, and a writer may be at work. `due_ns` is when to look again.
    Writing {
        since_ns: u64,
        due_ns: u64,
    },
}

struct Watch {
    lease: Lease,
    is_leased: bool,
    /// The contents that probes are planned for.
    object: Weak<Object>,
    path: PathBuf,
    phase: Phase,
}

pub struct Rewrites {
    watches: BTreeMap<Inode, Watch>,
    inotify: FileWatcher,
    /// Gets a byte for each SIGIO.
    signals: UnixStream,
    handler: SigId,
    /// Whether a writer may have been found since the last [`Self::advance`].
    has_news: bool,
}

impl Rewrites {
    pub fn new() -> Result<Self> {
        let (signals, writable) = UnixStream::pair()?;
        signals.set_nonblocking(true)?;
        Ok(Self {
            watches: BTreeMap::new(),
            inotify: FileWatcher::default(),
            handler: pipe::register(SIGIO, writable)?,
            signals,
            has_news: false,
        })
    }

    /// Watches a file that is about to get probes. Returns whether a writer would be held for them.
    pub fn protect(&mut self, file: &File) -> bool {
        let (object, path) = (&file.0, file.0.path());
        let watch = match self.watches.get_mut(&file.inode()) {
            Some(watch) => watch,
            None => {
                let watched = self.inotify.watch(object.file());
                let lease = Lease::open(object.file());
                let Ok(lease) = lease.inspect_err(|error| warn_unwatched(object, error)) else {
                    return false;
                };
                let mut watch = Watch {
                    lease,
                    is_leased: false,
                    object: Weak::new(),
                    path: path.to_owned(),
                    phase: Phase::Quiet,
                };
                if !watch.take_lease() {
                    watch.phase = Phase::Detaching;
                } else if let (false, Err(error)) = (watch.is_leased, watched) {
                    warn_unwatched(object, &error.into());
                }
                self.watches.entry(file.inode()).or_insert(watch)
            }
        };
        let old = std::mem::replace(&mut watch.object, Arc::downgrade(object)).upgrade();
        let has_changed = object.has_changed() || old.is_some_and(|old| old.has_changed());
        if watch.phase == Phase::Quiet && has_changed {
            watch.phase = Phase::Detaching;
        }
        self.has_news |= watch.phase == Phase::Detaching;
        // A file that is being written to is judged again afterwards.
        watch.is_leased || watch.phase != Phase::Quiet
    }

    /// Looks for new writers if a signal or inotify has told of one, or if `is_forced`.
    pub fn notice(&mut self, is_forced: bool) {
        let is_signalled = self.signals.read(&mut [0; 256]).is_ok();
        if !(self.inotify.happened() || is_signalled || is_forced) {
            return;
        }
        let now_ns = monotonic_ns();
        self.has_news = true;
        for watch in self.watches.values_mut() {
            let is_written = || watch.object.upgrade().is_some_and(|it| it.has_changed());
            watch.phase = match watch.phase {
                Phase::Quiet if watch.is_leased && watch.lease.is_broken() => Phase::Detaching,
                Phase::Quiet if is_written() => Phase::Detaching,
                Phase::Writing { .. } => Phase::Writing {
                    since_ns: now_ns,
                    due_ns: now_ns,
                },
                phase => phase,
            };
        }
    }

    /// Lets writers into the files that have lost their probes, and returns the files whose
    /// writers are done. All targets must have acted on [`Self::in_progress`].
    pub fn advance(&mut self, executor: &Executor) -> Result<Vec<Inode>> {
        self.has_news = false;
        let (mut ended, now_ns) = (Vec::new(), monotonic_ns());
        for (inode, watch) in &mut self.watches {
            let since_ns = match watch.phase {
                Phase::Detaching if !executor.has_probes(Some(*inode))? => {
                    tracing::debug!("a rewritten file has lost its probes: {:?}", watch.path);
                    watch.lease.release();
                    now_ns
                }
                Phase::Writing { since_ns, due_ns } if due_ns <= now_ns => since_ns,
                _ => continue,
            };
            // The new lease is taken before the file is read, so that no write falls in between.
            watch.phase = if watch.take_lease() {
                watch.object = Weak::new();
                ended.push(*inode);
                Phase::Quiet
            } else {
                let [least, most] = WRITER_PAUSE_NS;
                let due_ns = now_ns + (now_ns - since_ns).clamp(least, most);
                Phase::Writing { since_ns, due_ns }
            };
        }
        Ok(ended)
    }

    /// Whether [`Self::advance`] may have something to do.
    pub fn is_busy(&self) -> bool {
        self.has_news || self.in_progress().next().is_some()
    }

    pub fn due_ns(&self) -> Option<u64> {
        let due = self.watches.values().filter_map(|watch| match watch.phase {
            Phase::Writing { due_ns, .. } => Some(due_ns),
            Phase::Quiet | Phase::Detaching => None,
        });
        due.chain(self.has_news.then_some(0)).min()
    }

    /// The files that may get no probes now.
    pub fn in_progress(&self) -> impl Iterator<Item = Inode> {
        let busy = self
            .watches
            .iter()
            .filter(|(_, it)| it.phase != Phase::Quiet);
        busy.map(|(inode, _)| *inode)
    }

    /// Stops watching the files that nothing holds any more. A link holds its file.
    pub fn drop_unused(&mut self) {
        let is_used = |it: &Watch| it.phase != Phase::Quiet || it.object.strong_count() > 0;
        self.watches.retain(|_, watch| is_used(watch));
    }

    /// Gives up all leases while `pause` runs, so that no writer waits for it. No file may have
    /// probes meanwhile.
    pub fn without_leases(&mut self, pause: impl FnOnce()) {
        self.watches.values().for_each(|it| it.lease.release());
        pause();
        for watch in self.watches.values_mut() {
            if watch.phase == Phase::Quiet && !watch.take_lease() {
                watch.phase = Phase::Detaching;
            }
        }
        self.notice(true);
    }

    /// Descriptors that become readable when [`Self::notice`] has something to do.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let inotify = self.inotify.descriptor();
        [self.signals.as_fd()].into_iter().chain(inotify)
    }
}

impl Watch {
    /// Takes the lease if the file system has leases. Returns false if a writer has the file open.
    fn take_lease(&mut self) -> bool {
        let taken = self.lease.take();
        self.is_leased = taken.is_ok();
        taken != Err(LeaseRefusal::Writer)
    }
}

impl Drop for Rewrites {
    fn drop(&mut self) {
        unregister(self.handler);
    }
}

fn warn_unwatched(object: &Object, error: &std::io::Error) {
    let path = object.path();
    tracing::warn!("cannot watch {path:?}, so do not overwrite it while it is probed: {error}");
}
