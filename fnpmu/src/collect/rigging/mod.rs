//! All probes of one target. The collector says which are wanted, and the budget when they are on.
//!
//! The budget has a thread of its own: it must act within a millisecond, while the collector may
//! be parsing a library or waiting for a slow reader.

mod links;
mod scopes;

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fnpmu_common::FunctionId;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use std::os::fd::OwnedFd;

use super::budget::{Governor, Limits, Statement};
use super::placement::{File, Placement};
use crate::kernel::{Alarm, Instance, Reach, Reaper, monotonic_ns};
pub use scopes::Scopes;

/// Above ordinary work, so that a busy target cannot keep its own probes on.
const NICENESS: i32 = -15;

/// A process gets its first probes in at most this many steps, of at least so many functions.
const STEPS: usize = 32;
const LEAST_STEP: usize = 8;

/// Under a budget, some link may always be coming off.
const LONGEST_REMOVAL: Duration = Duration::from_secs(1);

struct Shared {
    state: Mutex<State>,
    /// Makes the budget's thread look again.
    nudge: OwnedFd,
}

struct State {
    scopes: Scopes,
    governor: Governor,
    ending: bool,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn nudge(&self) {
        let _ = rustix::io::write(&self.nudge, &1u64.to_ne_bytes());
    }

    fn govern(&self, mut alarm: Alarm) {
        // Without the capability it runs at the usual priority, and pays later for being late.
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        loop {
            alarm.clear();
            let _ = rustix::io::read(&self.nudge, &mut [0; 8]);
            let next_ns = match &mut *self.lock() {
                State { ending: true, .. } => return,
                State {
                    scopes, governor, ..
                } => governor.step(scopes),
            };
            let wait =
                next_ns.map(|next_ns| Duration::from_nanos(next_ns.saturating_sub(monotonic_ns())));
            let mut fds = [
                PollFd::new(&alarm, PollFlags::IN),
                PollFd::new(&self.nudge, PollFlags::IN),
            ];
            let _ = poll(
                &mut fds,
                wait.and_then(|wait| Timespec::try_from(wait).ok()).as_ref(),
            );
        }
    }
}

pub struct Rigger {
    /// For links that are not the target's.
    pub reaper: Reaper,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    pub instance: Instance,
}

impl Rigger {
    pub fn new(mut instance: Instance) -> Result<Self> {
        let alarm = instance
            .maps
            .alarm
            .take()
            .context("these programs have a budget already")?;
        let state = State {
            scopes: Scopes::new(instance.prober.clone()),
            governor: Governor::new(Arc::clone(&instance.maps.gates)),
            ending: false,
        };
        let nudge = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            nudge,
        });
        let governed = Arc::clone(&shared);
        let thread = thread::Builder::new()
            .name("fnpmu-budget".into())
            .spawn(move || governed.govern(alarm))?;
        Ok(Self {
            reaper: Reaper::default(),
            shared,
            thread: Some(thread),
            instance,
        })
    }

    /// From now on, placing probes is charged to the budget.
    pub fn mark_started(&self) {
        self.shared.lock().scopes.started = true;
    }

    pub fn set_limits(&self, limits: Limits) {
        let State {
            scopes, governor, ..
        } = &mut *self.shared.lock();
        governor.set_limits(limits, scopes);
        self.shared.nudge();
    }

    /// These numbers are no longer in use. Their open calls are discarded.
    pub fn forget(&self, functions: &[FunctionId]) {
        let State {
            scopes, governor, ..
        } = &mut *self.shared.lock();
        functions
            .iter()
            .for_each(|function| governor.forget(*function, scopes));
    }

    /// For functions whose probes have been off: a call that seems open may have ended unseen, and
    /// would be joined to the exit of a later one.
    pub fn discard_open_calls(&self, functions: impl IntoIterator<Item = FunctionId>) {
        let governor = &self.shared.lock().governor;
        (functions.into_iter()).for_each(|function| governor.discard_open_calls(function));
    }

    /// Begins to take all probes out of `files`, and returns the functions that had some.
    pub fn strip(&self, files: &HashSet<File>) -> Vec<FunctionId> {
        self.shared.lock().scopes.strip(files)
    }

    /// Waits until the probes that are coming off are gone.
    pub fn await_removals(&self) {
        let began = Instant::now();
        while self.shared.lock().scopes.is_removing() && began.elapsed() < LONGEST_REMOVAL {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Counts against the budget what something other than its probes has cost the target.
    pub fn charge(&self, cost_ns: u64) {
        self.shared.lock().governor.charge(cost_ns);
    }

    pub fn statement(&self) -> Statement {
        self.shared.lock().governor.statement()
    }
}

impl Drop for Rigger {
    fn drop(&mut self) {
        self.shared.lock().ending = true;
        self.shared.nudge();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Names the probes of one process, or of one file for all processes.
pub struct Attachment(u64);

impl Default for Attachment {
    fn default() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self(MADE.fetch_add(1, Ordering::Relaxed))
    }
}

/// What [`Attachment::sync`] has done.
#[derive(Default)]
pub struct Outcome {
    /// Those that were not wanted before.
    pub added: Vec<Arc<Placement>>,
    pub refused: Vec<(Arc<Placement>, anyhow::Error)>,
    /// How many perf-event uprobes it has begun to take off.
    slow_detaches: usize,
}

impl Attachment {
    /// Leaves exactly `wanted` in place, as far as the kernel and the budget allow.
    pub fn sync(
        &mut self,
        rigger: &mut Rigger,
        reach: Reach,
        wanted: &[Arc<Placement>],
    ) -> Outcome {
        // Some of the first may be hot, and the budget must get its turns before the last is placed.
        let in_steps = {
            let scopes = &rigger.shared.lock().scopes;
            scopes.budgeted && !scopes.has(self.0)
        };
        let step = wanted.len().div_ceil(STEPS).max(LEAST_STEP);
        let ends = (step..wanted.len()).step_by(step).filter(|_| in_steps);
        let mut added = Vec::new();
        for end in ends {
            added.extend(self.place(rigger, reach, wanted, end).added);
            thread::sleep(Duration::from_micros(100));
        }
        let mut outcome = self.place(rigger, reach, wanted, wanted.len());
        outcome.added.extend(added);
        outcome
    }

    /// Places the first `count` of `all`.
    fn place(
        &self,
        rigger: &Rigger,
        reach: Reach,
        all: &[Arc<Placement>],
        count: usize,
    ) -> Outcome {
        let wanted = &all[..count];
        let State {
            scopes, governor, ..
        } = &mut *rigger.shared.lock();
        governor.watch(wanted);
        scopes.sync(self.0, reach, (wanted, all.len()), &|function| {
            governor.is_hot(function)
        })
    }

    /// Returns whether its probes have ended with thread `tid`, and must be placed again.
    pub fn thread_ended(&mut self, rigger: &mut Rigger, tid: u32) -> bool {
        let scopes = &mut rigger.shared.lock().scopes;
        scopes.hung_on(self.0, tid) && scopes.close(self.0)
    }

    pub fn close(self, rigger: &mut Rigger) {
        rigger.shared.lock().scopes.close(self.0);
    }
}
