//! Threads and goroutines: their state, their switches and their end.

use crate::call::{Fault, Kept};
use crate::wait::Waiting;
use crate::{
    Clock, FunctionId, Kernel, MAX_DEPTH, Map, Probe, Reading, Row, RowKey, Short, Stack, Word,
};

shared! {
    /// A thread's state, which exists from its first probe hit until it ends or execs.
    #[derive(Clone, Debug, Default)]
    pub struct Thread {
        /// Identifies the thread in rows, since task pointers and TIDs are reused.
        pub serial: Word,
        /// The monotonic time of its first probe hit.
        pub born_ns: Word,
        pub pid: Word,
        pub(crate) tid: Word,
        /// When a probe last saw it switch fibers, or 0.
        pub switched_fiber_ns: Word,
        /// The stack pointer that its last switch of fibers left, if that was `swapcontext`.
        pub(crate) swapped_from: Word,
        /// When it was last sent a signal whose handler has a stack of its own, or 0.
        signal_stack_ns: Word,
        /// Not 0 once a call of its has returned that was suspended, and so it has several stacks.
        pub(crate) has_other_stacks: Short,
        /// Set for good once it has open calls outside `stack`: suspended ones, or goroutines'.
        pub(crate) calls_elsewhere: Short,
        /// The CPU that it has last been switched away from, plus one.
        left: Short,
        pub last_kept: Kept,
        pub waiting: Waiting,
        pub(crate) fault: Fault,
        pub(crate) clock: Clock,
        pub stack: Stack,
    }

    /// A goroutine's state, which exists while it has a call or a pass open.
    #[derive(Clone, Debug, Default)]
    pub struct Goroutine {
        /// The `sequence` of the thread's clock when `clock` last took over its invalid quantities.
        thread_sequence: Word,
        /// Runs on top of the clock of whichever thread runs the goroutine.
        pub(crate) clock: Clock,
        pub stack: Stack,
    }

    /// Finds a goroutine by its `g`, or a fiber by the stack pointer at which it will go on.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct GoroutineKey {
        pub(crate) g: u64,
        pub pid: u64,
    }
}

impl Thread {
    /// Finds or creates the running thread. `None` if it is not selected, or there is no room.
    #[inline(always)]
    pub(crate) fn probed(kernel: impl Kernel, probe: Probe) -> Option<&'static Self> {
        let task = kernel.task();
        let thread = match kernel.thread(task) {
            Some(thread) => thread,
            None => {
                let (pid, tid) = kernel.ids();
                // A thread in another PID namespace has no ids (`bpf_get_ns_current_pid_tgid` in
                // kernel/bpf/helpers.c), so it is taken to be in the probe's process.
                let pid = if pid == 0 {
                    probe.pid()
                } else {
                    u64::from(pid)
                };
                if probe.pid() != 0 && probe.pid() != pid {
                    return None;
                }
                let Some(thread) = kernel.create_thread(task) else {
                    kernel.count_lost(probe.function());
                    return None;
                };
                thread.born_ns.set(kernel.now_ns());
                thread.pid.set(pid);
                thread.tid.set(u64::from(tid));
                // The serial comes last, so that the daemon never sees it with a PID that is 0.
                thread.serial.set(kernel.serial());
                thread
            }
        };
        let selected = match probe.pid() {
            0 => !kernel.is_unselected(thread.serial.get()),
            pid => pid == thread.pid.get(),
        };
        selected.then_some(thread)
    }

    /// Whether the thread's clock must follow its switches. The answer changes only while the
    /// thread runs, so a switch away and the switch back always agree.
    #[inline(always)]
    pub(crate) fn may_have_open_calls(&self) -> bool {
        self.stack.is_in_use() | (self.calls_elsewhere.get() != 0)
    }

    /// A time before which none of its open calls and passes has begun.
    #[inline(always)]
    pub fn busy_since_ns(&self) -> u64 {
        match self.stack.passes.get() | self.calls_elsewhere.get() {
            0 => self.stack.frames[0].start_ns(),
            _ => 0,
        }
    }

    #[inline(always)]
    pub(crate) fn row(&self, kernel: impl Kernel, function: FunctionId) -> Option<&'static Row> {
        let key = RowKey::new(self.serial.get(), function);
        if let Some(row) = kernel.rows().find(key) {
            return Some(row);
        }
        let row = self.create_row(kernel, key);
        if row.is_none() {
            kernel.count_lost(function);
        }
        row
    }

    /// The row for the call of `frame`: that of its group if there is room for one.
    #[inline(always)]
    pub(crate) fn row_of(
        &self,
        kernel: impl Kernel,
        function: FunctionId,
        frame: &crate::Frame,
    ) -> Option<&'static Row> {
        let group = crate::GroupId::of(frame.group.get());
        if kernel.has_keys() && group != crate::GroupId::NONE {
            let group = group.0 | kernel.control()?.row_generation.get();
            let key = || RowKey::of_group(self.serial.get(), function, group);
            let found = kernel.rows().find(key()).or_else(|| {
                let rows = &kernel.function_state(FunctionId::NONE)?.groups;
                (rows.get() < crate::MAX_GROUP_ROWS).then_some(())?;
                let row = self.create_row(kernel, key())?;
                kernel.add(rows, 1);
                Some(row)
            });
            if found.is_some() {
                return found;
            }
        }
        self.row(kernel, function)
    }

    #[inline(always)]
    fn create_row(&self, kernel: impl Kernel, key: RowKey) -> Option<&'static Row> {
        let row = kernel.rows().create(key)?;
        row.born_ns.set(self.born_ns.get());
        row.pid.set(self.pid.get() as u32);
        row.tid.set(self.tid.get() as u32);
        kernel.name(&row.name);
        Some(row)
    }

    /// Whether the thread has switched fibers since the probes on such switches last went on.
    #[inline(always)]
    pub(crate) fn knows_its_fiber(&self, kernel: impl Kernel) -> bool {
        let switched_ns = self.switched_fiber_ns.get();
        switched_ns != 0
            && kernel
                .window()
                .is_some_and(|it| switched_ns > it.hooked_ns.get())
    }

    /// Whether a signal handler, which is a callee, explains a change of stacks during this call.
    #[inline(always)]
    pub(crate) fn was_on_signal_stack(&self, frame: &crate::Frame) -> bool {
        let start_ns = frame.start_ns();
        (self.signal_stack_ns.get() > start_ns) & (self.switched_fiber_ns.get() < start_ns)
    }

    /// Leaves the events out of the open calls, since a probe during `frame` was on another stack.
    #[inline(always)]
    pub(crate) fn leave_stack(&self, frame: &crate::Frame) {
        if !self.was_on_signal_stack(frame) {
            self.clock.leave_stack();
        }
    }

    /// The owner of the passes that begin or end now: the running fiber if that is known.
    #[inline(always)]
    pub(crate) fn pass_owner(&self, kernel: impl Kernel) -> u64 {
        match self.knows_its_fiber(kernel) {
            true => self.stack.pass_owner.get(),
            false => self.serial.get(),
        }
    }

    #[inline(always)]
    pub(crate) fn goroutine_key(&self, g: u64) -> GoroutineKey {
        GoroutineKey {
            g,
            pid: self.pid.get(),
        }
    }
}

impl Goroutine {
    /// Invalidates the quantities that have become invalid in the thread's clock meanwhile.
    #[inline(always)]
    fn inherit_invalid(&self, kernel: impl Kernel, thread: &Thread, reading: &Reading) {
        let since = self.thread_sequence.get();
        if thread.clock.missed_since(since) {
            self.clock.miss();
        } else {
            self.clock
                .invalidate(kernel, thread.clock.invalid_since(kernel, since));
        }
        self.thread_sequence.set(reading.sequence);
    }

    /// Turns a reading of the thread's clock into one of this goroutine's.
    #[inline(always)]
    pub(crate) fn read_goroutine_clock(
        &self,
        kernel: impl Kernel,
        thread: &Thread,
        reading: &mut Reading,
    ) {
        if self.clock.expect_at(thread.serial.get()) {
            self.thread_sequence.set(reading.sequence);
        }
        self.inherit_invalid(kernel, thread, reading);
        self.clock.apply(kernel, reading);
        reading.sequence = self.clock.sequence();
    }
}

/// How much the switch hook has had to do, which decides what the target is charged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SwitchWork {
    /// Neither thread is the target's.
    None,
    Noted,
    /// A call was open, so the counters were read.
    Read,
}

/// Handles a context switch of this CPU from task `previous` to `next_task`. `state` is 0 if the first
/// stays runnable, and else its task state.
#[inline(always)]
pub fn switch(kernel: impl Kernel, previous: u64, next_task: u64, state: u64) -> SwitchWork {
    let (previous, next) = (kernel.thread(previous), kernel.thread(next_task));
    // Two plain tests compile to one on the OR of the pointers, which the verifier refuses
    // (`adjust_reg_min_max_vals` in kernel/bpf/verifier.c).
    if kernel.opaque(previous.is_none().into()) != 0 && next.is_none() {
        return SwitchWork::None;
    }
    let location = kernel.cpu() + 1;
    if let Some(thread) = previous {
        thread
            .clock
            .switched(location, 0, kernel.counts_switches().into());
        thread.left.set(location);
    }
    if let Some(thread) = next {
        thread.clock.switched(0, location, 0);
    }
    let previous = previous.filter(|thread| thread.may_have_open_calls());
    let next = next.filter(|thread| thread.may_have_open_calls());
    if previous.is_none() && next.is_none() {
        return SwitchWork::Noted;
    }
    let Some(control) = kernel.control() else {
        return SwitchWork::Noted;
    };
    if let Some(thread) = previous {
        kernel.begin_wait(thread, state);
    }
    let mut reading = Reading::new();
    let failed = reading.take(kernel, control);
    let now_ns = reading.values[crate::WALL];
    if let Some(thread) = previous {
        if kernel.times_waits() {
            thread.waiting.begin(kernel, now_ns, state == 0);
        }
        thread.clock.stop(kernel, &reading);
        thread.clock.invalidate(kernel, failed);
    }
    if let Some(thread) = next {
        thread.clock.start(kernel, &reading);
        let has_migrated = u64::from(thread.left.get() != location);
        let migrations = control.migration_events.get() * kernel.opaque(has_migrated);
        (thread.clock).count(kernel, control.switch_events.get() | migrations, 1);
        if kernel.times_waits() {
            let ns = thread.waiting.runnable_until(now_ns);
            (thread.clock).count(kernel, control.runnable_events.get(), ns);
            (thread.clock).count(kernel, control.blocked_events.get(), ns.wrapping_neg());
            kernel.end_wait(thread, next_task, now_ns);
        }
        thread.clock.invalidate(kernel, failed);
    }
    SwitchWork::Read
}

/// Notes that the running thread is about to handle a signal on an alternate stack.
#[inline(always)]
pub fn enter_signal_stack(kernel: impl Kernel) {
    if let Some(thread) = kernel.thread(kernel.task()) {
        thread.signal_stack_ns.set(kernel.now_ns());
    }
}

/// Handles the exit or exec of the running thread, whose open calls will not return. Returns
/// whether it had hit a probe.
#[inline(always)]
pub fn end_thread(kernel: impl Kernel) -> bool {
    let task = kernel.task();
    let Some(thread) = kernel.thread(task) else {
        return false;
    };
    kernel.repeat(MAX_DEPTH, move |_| {
        let Some(top) = thread.stack.top(kernel) else {
            return false;
        };
        kernel.abandon(thread, &thread.stack, top, top.sp.get());
        true
    });
    thread.stack.release(kernel);
    kernel.remove_thread(task);
    true
}

/// The running thread, and goroutine `g` if it has a call open.
#[inline(always)]
fn switching(
    kernel: impl Kernel,
    probe: Probe,
    g: u64,
) -> Option<(&'static Thread, &'static Goroutine)> {
    let thread = Thread::probed(kernel, probe)?;
    let goroutine = kernel.goroutines().find(thread.goroutine_key(g))?;
    thread.calls_elsewhere.set(1);
    Some((thread, goroutine))
}

/// Stops the clock of goroutine `g`, which the running thread is leaving.
#[inline(always)]
pub fn pause_goroutine(kernel: impl Kernel, probe: Probe, g: u64) {
    let Some((thread, goroutine)) = switching(kernel, probe, g) else {
        return;
    };
    let mut reading = Reading::new();
    kernel.read_clock(&thread.clock, &mut reading);
    goroutine.inherit_invalid(kernel, thread, &reading);
    goroutine.clock.moved(thread.serial.get(), 0);
    goroutine.clock.stop(kernel, &reading);
}

/// Starts the clock of goroutine `g`, which the running thread is about to run.
#[inline(always)]
pub fn resume_goroutine(kernel: impl Kernel, probe: Probe, g: u64) {
    let Some((thread, goroutine)) = switching(kernel, probe, g) else {
        return;
    };
    let mut reading = Reading::new();
    kernel.read_clock(&thread.clock, &mut reading);
    goroutine.thread_sequence.set(reading.sequence);
    goroutine.clock.moved(0, thread.serial.get());
    goroutine.clock.start(kernel, &reading);
}
