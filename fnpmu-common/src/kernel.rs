//! What the accounting needs from its surroundings: BPF helpers and maps, or a test's simulation.

use core::cell::Cell;

use crate::{
    Clock, Control, DeepKey, DropReason, EventIndex, ExitHit, Fiber, Frame, FunctionId,
    FunctionState, Goroutine, GoroutineKey, Probe, Reading, RegionKey, RegionStack, Row, RowKey,
    SlowKey, Slowest, Stack, SuspendedKey, Thread, Window, Word, subprog,
};

/// Defines methods that call the functions of the same names in [`subprog`].
macro_rules! call_directly {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)?;)*) => {$(
        fn $name(self, $($argument: $kind),*) $(-> $result)? {
            subprog::$name(self, $($argument),*)
        }
    )*};
}

/// A hash map whose values are changed in place.
pub trait Map<K, V: 'static> {
    fn find(&self, key: K) -> Option<&'static V>;
    /// Inserts a zeroed value. Returns `None` if the map is full.
    fn create(&self, key: K) -> Option<&'static V>;
    /// Removes a value, unless the daemon has done so already.
    fn remove(&self, key: K);

    #[inline(always)]
    fn find_or_create(&self, key: K) -> Option<&'static V>
    where
        K: Copy,
    {
        self.find(key).or_else(|| self.create(key))
    }
}

/// The BPF helpers and maps, as the accounting uses them.
pub trait Kernel: Copy + 'static {
    fn events(self) -> usize;
    fn control(self) -> Option<&'static Control>;
    fn function_state(self, function: FunctionId) -> Option<&'static FunctionState>;
    fn window(self) -> Option<&'static Window>;
    /// Whether one entry can reach another by tail calls alone.
    fn tail_calls(self, caller: Probe, callee: Probe) -> bool;
    /// Whether the daemon has found that the thread with this serial number is not selected.
    fn is_unselected(self, thread: u64) -> bool;

    fn now_ns(self) -> u64;
    fn cpu(self) -> u64;
    /// Whether [`Self::switches`] is known. If not, that is always 0.
    fn counts_switches(self) -> bool;
    /// The kernel's own count of how often the running thread has left a CPU.
    fn switches(self) -> u64;
    /// This CPU's count of an event.
    fn counter(self, event: EventIndex) -> Option<u64>;
    /// A number that has not been given out before. Never 0.
    fn serial(self) -> u64;

    /// The address of the running thread's `task_struct`, which identifies it until it ends.
    fn task(self) -> u64;
    /// The running thread's PID and TID as the daemon sees them, or 0 if it cannot.
    fn ids(self) -> (u32, u32);
    /// Writes the running thread's name.
    fn name(self, name: &Cell<[u8; 16]>);
    /// The return address that a [`crate::Hit::link`] leads to. On x86-64 this reads the stack,
    /// which costs as much as a counter does, so most calls do without.
    fn return_address(self, link: u64) -> u64;
    /// What the running thread's stack holds now where a call at `sp` had its return address.
    /// `None` where calls keep that in a register.
    fn return_address_at(self, sp: u64) -> Option<u64>;

    fn thread(self, task: u64) -> Option<&'static Thread>;
    fn create_thread(self, task: u64) -> Option<&'static Thread>;
    fn remove_thread(self, task: u64);

    fn goroutines(self) -> &'static impl Map<GoroutineKey, Goroutine>;
    fn fibers(self) -> &'static impl Map<GoroutineKey, Fiber>;
    fn deep_frames(self) -> &'static impl Map<DeepKey, Frame>;
    fn suspended(self) -> &'static impl Map<SuspendedKey, Frame>;
    fn rows(self) -> &'static impl Map<RowKey, Row>;
    fn region_stacks(self) -> &'static impl Map<RegionKey, RegionStack>;
    fn slowest(self) -> &'static impl Map<SlowKey, Slowest>;
    /// The id of a pair of markers, by [`Probe::pair_key`].
    fn pair(self, key: u32) -> Option<FunctionId>;
    /// Counts a call that could not even be counted as a drop, for lack of a row.
    fn count_lost(self, function: FunctionId);

    /// Adds a call's count of an event to the function's histogram.
    fn bin_event(self, function: FunctionId, event: EventIndex, count: u64);
    /// Adds to a word that several threads write.
    fn add(self, word: &Word, amount: u64);

    /// Runs `step` until it returns false, at most `limit` times.
    fn repeat(self, limit: u32, step: impl FnMut(u32) -> bool);
    /// Keeps the compiler from moving memory accesses across this point.
    fn barrier(self);
    /// A barrier that only the daemon's reads need, so a test need not simulate preemption at it.
    fn fence(self) {}
    /// Returns `value`, and hides what the compiler knows about it. That keeps a bounds check that
    /// the verifier needs, or keeps arithmetic from being turned into branches.
    fn opaque(self, value: u64) -> u64;

    // The keys of `--by` and `--show`. The accounting only tells where they are taken.
    fn has_keys(self) -> bool {
        false
    }
    /// Narrows the group of a call that ends, by the rest of its keys.
    fn end_group(self, _thread: &Thread, _calls: &Stack, _frame: &Frame) {}
    /// Keeps the shown keys, and the longest wait, of the call that has just become one of the slowest.
    fn keep_shown(self, _thread: &Thread, _frame: &Frame) {}

    // The waits of `--off-cpu`.
    fn times_waits(self) -> bool {
        false
    }
    /// Notes where the running thread is as it leaves the CPU with a call open.
    fn begin_wait(self, _thread: &Thread, _task_state: u64) {}
    /// Notes that the wait of `task` is over.
    fn end_wait(self, _thread: &Thread, _task: u64, _now_ns: u64) {}

    // The methods from here on are the steps of [`subprog`]. BPF overrides them with real calls.
    call_directly! {
        fn read_clock(clock: &Clock, reading: &mut Reading);
        fn read_goroutine_clock(goroutine: &Goroutine, thread: &Thread, reading: &mut Reading);
        fn complete(thread: &Thread, clock: &Clock, stack: &Stack, frame: &Frame, exit: &ExitHit);
        fn end_frame(thread: &Thread, clock: &Clock, stack: &Stack, exit: &mut ExitHit) -> bool;
        fn abandon(thread: &Thread, stack: &Stack, top: &Frame, sp: u64);
        fn is_enclosed(stack: &Stack, sp: u64) -> bool;
        fn keep_if_slow(thread: &Thread, clock: &Clock, frame: &Frame, exit: &ExitHit) -> bool;
        fn end_pass(thread: &Thread, clock: &Clock, calls: &Stack, region: &RegionStack, exit: &ExitHit);
        fn drop_pass(thread: &Thread, calls: &Stack, stack: &Stack, top: &Frame);
        fn tell_outer_pass(thread: &Thread, calls: &Stack, call: &Frame);
        fn tell_outer_call(thread: &Thread, calls: &Stack, pass: &Frame);
        fn suspend_top(thread: &Thread, fiber: &Fiber) -> bool;
        fn resume_next(thread: &Thread, fiber: &Fiber) -> bool;
    }

    fn is_in_copy(self, calls: &Stack, function: FunctionId, sp: u64, outer_sp: u64) -> bool {
        subprog::is_in_copy(self, calls, function, sp, outer_sp)
    }

    fn prepare_pass(
        self,
        thread: &Thread,
        calls: &Stack,
        region: &RegionStack,
        probe: Probe,
        sp: u64,
    ) -> bool {
        subprog::prepare_pass(self, thread, calls, region, probe, sp)
    }

    fn count_unmeasured(self, thread: &Thread, probe: Probe) {
        subprog::count_unmeasured(self, thread, probe);
    }

    fn count_drop(self, thread: &Thread, function: FunctionId, reason: DropReason) {
        subprog::count_drop(self, thread, function, reason as u64);
    }
}
