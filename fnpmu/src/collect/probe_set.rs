//! All probes of one target. The collector says which are wanted, and the budget when they are on.
//!
//! The budget has a thread of its own: it must act within a millisecond, while the collector may be
//! parsing a library or waiting for a slow reader.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fnpmu_common::FunctionId;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use super::budget::{BudgetStatus, Governor, Limits};
use super::links::{Links, Outcome};
use super::placement::{File, Placement};
use crate::kernel::{Alarm, Instance, LinkCloser, ProbeScope, monotonic_ns};

/// The budget's thread runs above ordinary work, so that a busy target cannot starve it.
const NICENESS: i32 = -15;

/// A process gets its first probes in at most `STEPS` steps, of at least `LEAST_STEP` functions.
const STEPS: usize = 32;
const LEAST_STEP: usize = 8;

/// Waiting for detaches ends after this long, since under a budget one may always be under way.
const LONGEST_REMOVAL: Duration = Duration::from_secs(1);

struct Shared {
    state: Mutex<State>,
    /// An eventfd that wakes the budget's thread.
    wake: OwnedFd,
}

struct State {
    links: Links,
    governor: Governor,
    ending: bool,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wake(&self) {
        let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
    }

    fn govern(&self, mut alarm: Alarm) {
        // Without `CAP_SYS_NICE` the thread keeps its priority, and overshoots are repaid later.
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        loop {
            alarm.clear();
            let _ = rustix::io::read(&self.wake, &mut [0; 8]);
            let next_ns = match &mut *self.lock() {
                State { ending: true, .. } => return,
                state => state.governor.step(&mut state.links),
            };
            let wait =
                next_ns.map(|next_ns| Duration::from_nanos(next_ns.saturating_sub(monotonic_ns())));
            let mut fds = [
                PollFd::new(&alarm, PollFlags::IN),
                PollFd::new(&self.wake, PollFlags::IN),
            ];
            let _ = poll(
                &mut fds,
                wait.and_then(|wait| Timespec::try_from(wait).ok()).as_ref(),
            );
        }
    }
}

/// A target's loaded programs, its links, and the thread that keeps its budget.
pub struct ProbeSet {
    /// Closes links that are not the target's, such as those of the calibration.
    pub closer: LinkCloser,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    pub instance: Instance,
}

impl ProbeSet {
    pub fn new(mut instance: Instance) -> Result<Self> {
        let alarm = instance.maps.alarm.take();
        let alarm = alarm.context("these programs have a budget already")?;
        let state = State {
            links: Links::new(instance.prober.clone()),
            governor: Governor::new(Arc::clone(&instance.maps.shared_state)),
            ending: false,
        };
        let wake = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            wake,
        });
        let governed = Arc::clone(&shared);
        let thread = thread::Builder::new()
            .name("fnpmu-budget".into())
            .spawn(move || governed.govern(alarm))?;
        Ok(Self {
            closer: LinkCloser::default(),
            shared,
            thread: Some(thread),
            instance,
        })
    }

    /// Charges all further attaching to the budget.
    pub fn mark_started(&self) {
        self.shared.lock().links.started = true;
    }

    pub fn set_limits(&self, limits: Limits) {
        let state = &mut *self.shared.lock();
        state.governor.set_limits(limits, &mut state.links);
        self.shared.wake();
    }

    /// Retires these ids, and discards their open calls.
    pub fn forget(&self, functions: &[FunctionId]) {
        let state = &mut *self.shared.lock();
        for id in functions {
            state.governor.forget(*id, &mut state.links);
        }
    }

    /// Discards the open calls of functions whose probes have been off. Such a call may have ended
    /// unseen, and its entry would be joined to the exit of a later one.
    pub fn discard_open_calls(&self, functions: impl IntoIterator<Item = FunctionId>) {
        let governor = &self.shared.lock().governor;
        for id in functions {
            governor.discard_open_calls(id);
        }
    }

    /// Begins to detach all probes in `files`, and returns the functions that had some.
    pub fn detach_from(&self, files: &HashSet<File>) -> Vec<FunctionId> {
        self.shared.lock().links.detach_from(files)
    }

    /// Waits until the probes that are being detached are gone, for at most `LONGEST_REMOVAL`.
    pub fn await_removals(&self) {
        let began = Instant::now();
        while self.shared.lock().links.is_removing() && began.elapsed() < LONGEST_REMOVAL {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Charges the budget for a cost to the target that does not come from its probes.
    pub fn charge(&self, cost_ns: u64) {
        self.shared.lock().governor.charge(cost_ns);
    }

    pub fn budget_status(&self) -> BudgetStatus {
        self.shared.lock().governor.budget_status()
    }
}

impl Drop for ProbeSet {
    fn drop(&mut self) {
        self.shared.lock().ending = true;
        self.shared.wake();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The key of the probes of one process, or of one file for all processes.
pub struct Attachment(u64);

impl Default for Attachment {
    fn default() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self(MADE.fetch_add(1, Ordering::Relaxed))
    }
}

impl Attachment {
    /// Leaves exactly `wanted` attached, as far as the kernel and the budget allow.
    pub fn sync(
        &mut self,
        probes: &mut ProbeSet,
        scope: ProbeScope,
        wanted: &[Arc<Placement>],
    ) -> Outcome {
        // The first functions may be hot, so the budget's thread must get the lock between steps.
        let in_steps = {
            let links = &probes.shared.lock().links;
            links.budgeted && !links.has(self.0)
        };
        let step = wanted.len().div_ceil(STEPS).max(LEAST_STEP);
        let ends = (step..wanted.len()).step_by(step).filter(|_| in_steps);
        let mut added = Vec::new();
        for end in ends {
            added.extend(self.place(probes, scope, wanted, end).added);
            thread::sleep(Duration::from_micros(100));
        }
        let mut outcome = self.place(probes, scope, wanted, wanted.len());
        outcome.added.extend(added);
        outcome
    }

    /// Attaches the first `count` of `all`.
    fn place(
        &self,
        probes: &ProbeSet,
        scope: ProbeScope,
        all: &[Arc<Placement>],
        count: usize,
    ) -> Outcome {
        let wanted = &all[..count];
        let state = &mut *probes.shared.lock();
        state.governor.watch(wanted);
        let is_hot = |id| state.governor.is_hot(id);
        state.links.sync(self.0, scope, wanted, all.len(), &is_hot)
    }

    /// Returns whether the exit of thread `tid` has ended these probes, which then need attaching.
    pub fn thread_ended(&mut self, probes: &mut ProbeSet, tid: u32) -> bool {
        let links = &mut probes.shared.lock().links;
        links.is_tied_to(self.0, tid) && links.close(self.0)
    }

    pub fn close(self, probes: &mut ProbeSet) {
        probes.shared.lock().links.close(self.0);
    }
}
