//! What the accounting needs from its surroundings: BPF helpers and maps, or a test's simulation.

use core::cell::Cell;

use crate::{
    Clock, Control, Cookie, DeepKey, DropReason, Ending, Frame, FunctionId, Gate, Goroutine,
    GoroutineKey, ParkKey, Passage, Reading, Row, RowKey, SlowKey, Slowest, Stack, Thread, Word,
    routine,
};

/// A `create_` method returns a zeroed value, or `None` when its map is full.
pub trait Kernel: Copy {
    fn events(self) -> usize;
    fn control(self) -> Option<&'static Control>;
    fn gate(self, function: FunctionId) -> Option<&'static Gate>;
    /// Whether one entry can reach another by tail calls alone.
    fn tail_calls(self, caller: Cookie, callee: Cookie) -> bool;
    /// Whether the daemon has found that the thread with this serial number is not selected.
    fn is_unselected(self, thread: u64) -> bool;

    fn now_ns(self) -> u64;
    fn cpu(self) -> u64;
    /// This CPU's count of an event.
    fn counter(self, event: usize) -> Option<u64>;
    /// A number that has not been given out before. Never 0.
    fn serial(self) -> u64;

    /// Names the running thread, until it ends.
    fn task(self) -> u64;
    /// The running thread's PID and TID as the daemon sees them, or 0 if it cannot.
    fn ids(self) -> (u32, u32);
    /// Writes the running thread's name.
    fn name(self, name: &Cell<[u8; 16]>);
    /// What the running thread's stack holds now where a call at `sp` had its return address.
    /// `None` where calls keep that in a register.
    fn return_address_at(self, sp: u64) -> Option<u64>;

    /// Hears whether this CPU is about to run a probed thread.
    fn set_busy(self, _is_busy: bool) {}

    fn thread(self, task: u64) -> Option<&'static Thread>;
    fn create_thread(self, task: u64) -> Option<&'static Thread>;
    fn remove_thread(self, task: u64);

    fn goroutine(self, key: GoroutineKey) -> Option<&'static Goroutine>;
    fn create_goroutine(self, key: GoroutineKey) -> Option<&'static Goroutine>;
    fn remove_goroutine(self, key: GoroutineKey);

    fn deep_frame(self, key: DeepKey) -> Option<&'static Frame>;
    fn create_deep_frame(self, key: DeepKey) -> Option<&'static Frame>;
    fn remove_deep_frame(self, key: DeepKey);

    fn parked(self, key: ParkKey) -> Option<&'static Frame>;
    /// Stores a copy of `frame`, over any other. False when the map is full.
    fn park(self, key: ParkKey, frame: &Frame) -> bool;
    fn remove_parked(self, key: ParkKey);

    fn row(self, key: RowKey) -> Option<&'static Row>;
    fn create_row(self, key: RowKey) -> Option<&'static Row>;
    /// These two create what they do not find.
    fn passage(self, key: RowKey) -> Option<&'static Passage>;
    fn slowest(self, key: SlowKey) -> Option<&'static Slowest>;
    fn remove_passage(self, key: RowKey);
    /// The row of a pair of markers, by [`Cookie::pair_key`].
    fn pair(self, key: u32) -> Option<FunctionId>;
    /// Counts a call that could not even be counted as a drop, for lack of a row.
    fn count_lost(self, function: FunctionId);

    /// Adds a call's count of an event to the function's histogram.
    fn bin_event(self, function: FunctionId, event: usize, count: u64);
    /// Adds to a word that several threads write.
    fn add(self, word: &Word, amount: u64);

    /// Runs `step` until it returns false, at most `limit` times.
    fn repeat(self, limit: u32, step: impl FnMut(u32) -> bool);
    /// Keeps the compiler from moving memory accesses across this point.
    fn barrier(self);
    /// The same, where only the daemon can tell the order, and no preemption matters.
    fn fence(self) {}
    /// Returns `value`, and hides from the compiler what it knows about it, so that a bounds
    /// check which the verifier needs is not optimised away.
    fn opaque(self, value: u64) -> u64;

    fn read_clock(self, clock: &Clock, reading: &mut Reading) {
        routine::read_clock(self, clock, reading);
    }

    fn follow(self, goroutine: &Goroutine, thread: &Thread, reading: &mut Reading) {
        routine::follow(self, goroutine, thread, reading);
    }

    fn settle(self, thread: &Thread, clock: &Clock, stack: &Stack, frame: &Frame, ending: &Ending) {
        routine::settle(self, thread, clock, stack, frame, ending);
    }

    fn unstack(self, thread: &Thread, clock: &Clock, stack: &Stack, ending: &mut Ending) -> bool {
        routine::unstack(self, thread, clock, stack, ending)
    }

    fn abandon(self, thread: &Thread, stack: &Stack, top: &Frame, sp: u64) {
        routine::abandon(self, thread, stack, top, sp);
    }

    fn is_enclosed(self, stack: &Stack, sp: u64) -> bool {
        routine::is_enclosed(self, stack, sp)
    }

    fn keep_if_slow(self, thread: &Thread, clock: &Clock, frame: &Frame, ending: &Ending) {
        routine::keep_if_slow(self, thread, clock, frame, ending);
    }

    fn prepare_pass(
        self,
        thread: &Thread,
        host: &Stack,
        passage: &Passage,
        cookie: Cookie,
        sp: u64,
    ) -> bool {
        routine::prepare_pass(self, thread, host, passage, cookie, sp)
    }

    fn end_pass(
        self,
        thread: &Thread,
        clock: &Clock,
        host: &Stack,
        passage: &Passage,
        ending: &Ending,
    ) {
        routine::end_pass(self, thread, clock, host, passage, ending);
    }

    fn drop_pass(self, thread: &Thread, host: &Stack, stack: &Stack, top: &Frame) {
        routine::drop_pass(self, thread, host, stack, top);
    }

    fn count_drop(self, thread: &Thread, function: FunctionId, reason: DropReason) {
        routine::count_drop(self, thread, function, reason as u64);
    }
}
