//! Keeps each function's slowest calls of an interval.
//!
//! Each thread keeps its own, so there is no lock. A thread whose slots are all taken publishes the
//! time to beat, and from then on nearly every call stops at one comparison.

use core::cell::Cell;

use super::complete::{ExitHit, has_migrated, idle_events};
use super::is_stale;
use crate::clock::ALL_BUT_WALL;
use crate::{
    Clock, Frame, FunctionId, Kernel, MEASURED, Map, Probe, ProbeHitKind, Quantity, Short, Thread,
    WALL, Word,
};

/// How many calls are kept for each function and interval.
pub const SLOWEST: usize = 5;

/// `FunctionState::slow_ns` has the time to beat in this many bits, and its interval above them.
const TIME_BITS: u32 = 48;

shared! {
    /// A thread, a function and an interval's parity. The daemon reads one while threads fill the other.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct SlowKey(pub u64);

    #[derive(Clone, Debug, Default)]
    pub struct SlowCall {
        /// The sum of the other words, which shows a torn copy.
        checksum: Word,
        pub start_ns: Word,
        /// The call's entry and exit probes.
        pub entry: Word,
        pub exit: Word,
        /// A bit for each quantity that was not measured.
        pub left_out: Word,
        /// How often the thread left the CPU during the call, or `u64::MAX` if that is not known.
        pub switches: Word,
        /// The call's own quantities. The slot is empty while its wall time is 0.
        pub measured: [Word; MEASURED],
        pub hits: [Word; ProbeHitKind::COUNT],
    }

    /// Where a thread has last put one of the slowest calls: the slot, and two bits below it.
    #[derive(Clone, Debug, Default)]
    pub struct Kept(Short);

    /// One thread's slowest calls of one function in one interval.
    #[derive(Clone, Debug, Default)]
    pub struct Slowest {
        pub interval: Word,
        pub born_ns: Word,
        pub pid: Cell<u32>,
        pub tid: Cell<u32>,
        pub name: Cell<[u8; 16]>,
        pub calls: [SlowCall; SLOWEST],
    }
}

impl SlowKey {
    #[inline(always)]
    fn new(thread: &Thread, function: FunctionId, interval: u64) -> Self {
        let owner = thread.serial.get() << FunctionId::BITS | u64::from(function.0);
        Self(owner << 1 | interval & 1)
    }

    pub const fn thread(self) -> u64 {
        self.0 >> 1 >> FunctionId::BITS
    }

    pub const fn function(self) -> FunctionId {
        FunctionId((self.0 >> 1) as u32 & (FunctionId::LIMIT - 1))
    }
}

impl Kept {
    #[inline(always)]
    fn set(&self, slot: usize, list: SlowKey, owns_waits: u64) {
        self.0
            .set((slot as u64) << 2 | (list.0 & 1) << 1 | owns_waits);
    }

    /// Whether the thread's waits during that call were all seen, and were all the call's.
    #[inline(always)]
    pub fn owns_waits(&self) -> bool {
        self.0.get() & 1 != 0
    }

    /// The place for the value of `key` in that call, which is the one of `frame`.
    #[inline(always)]
    pub fn value_key(&self, thread: &Thread, frame: &Frame, key: usize) -> crate::ValueKey {
        let list = SlowKey::new(thread, frame.probe().function(), self.0.get() >> 1);
        crate::ValueKey::of_slow_call(list, self.0.get() as usize >> 2, key)
    }
}

impl SlowCall {
    #[inline(always)]
    fn sum(&self) -> u64 {
        let words = [
            &self.start_ns,
            &self.entry,
            &self.exit,
            &self.left_out,
            &self.switches,
        ];
        let words = words.into_iter().chain(&self.measured).chain(&self.hits);
        words.fold(0, |sum, word| sum.wrapping_add(word.get()))
    }

    pub fn is_empty(&self) -> bool {
        self.measured[WALL].get() == 0
    }

    pub fn is_consistent(&self) -> bool {
        self.is_empty() || self.sum() == self.checksum.get()
    }
}

/// Offers the call of `frame`, which has just been completed, to the list of slowest calls.
#[inline(always)]
pub(super) fn check_slowest(
    kernel: impl Kernel,
    thread: &Thread,
    clock: &Clock,
    frame: &Frame,
    exit: &ExitHit,
) {
    let control = kernel.control();
    if control.is_some_and(|control| control.slow_interval.get() != 0)
        && kernel.keep_if_slow(thread, clock, frame, exit)
    {
        kernel.keep_shown(thread, frame);
    }
}

#[inline(always)]
pub fn keep_if_slow(
    kernel: impl Kernel,
    thread: &Thread,
    clock: &Clock,
    frame: &Frame,
    exit: &ExitHit,
) -> bool {
    let function = frame.probe().function();
    let (Some(control), Some(state)) = (kernel.control(), kernel.function_state(function)) else {
        return false;
    };
    let (interval, reading) = (control.slow_interval.get(), &exit.reading);
    let wall = reading.values[WALL].wrapping_sub(frame.start_ns());
    // A time from another interval keeps high bits after the XOR, and is then ignored.
    let to_beat = state.slow_ns.get() ^ interval << TIME_BITS;
    if to_beat >> TIME_BITS == 0 && wall <= to_beat || is_stale(kernel, frame) {
        return false;
    }
    let key = SlowKey::new(thread, function, interval);
    let Some(slowest) = kernel.slowest().find_or_create(key) else {
        return false;
    };
    if slowest.interval.get() != interval {
        slowest.calls.iter().for_each(|it| it.measured[WALL].set(0));
        slowest.born_ns.set(thread.born_ns.get());
        slowest.pid.set(thread.pid.get() as u32);
        slowest.tid.set(thread.tid.get() as u32);
        kernel.fence();
        slowest.interval.set(interval);
    }
    let (slot, quickest) = slowest.quickest(kernel);
    let Some(call) = slowest.calls.get(slot).filter(|_| wall > quickest) else {
        return false;
    };
    kernel.name(&slowest.name);
    let invalid = match exit.suspended == 0 && !has_migrated(thread, frame) {
        true => clock.invalid_since(kernel, frame.sequence.get()),
        false => ALL_BUT_WALL,
    };
    let left_out = kernel.opaque(invalid | idle_events(kernel, control, frame));
    call.left_out.set(left_out);
    call.start_ns.set(frame.start_ns());
    call.entry.set(frame.probe.get());
    call.exit.set(exit.probe.0);
    let steps = reading.sequence.wrapping_sub(frame.sequence.get());
    let is_known = invalid == 0 && !frame.probe().has(Probe::GO);
    call.switches
        .set(if is_known { steps / 2 } else { u64::MAX });
    for quantity in Quantity::measured() {
        call.measured[quantity]
            .set(reading.values[quantity].wrapping_sub(frame.spans[quantity].start.get()));
    }
    for kind in 0..ProbeHitKind::COUNT {
        // `complete` has left the call's whole count in `in_total`.
        call.hits[kind].set(frame.spans[Quantity(MEASURED + kind)].in_total.get());
    }
    call.checksum.set(call.sum());
    // A goroutine or a fiber that has been switched away from has waited in no system call.
    let has_stayed = match frame.probe().has(Probe::GO) {
        true => steps == 0,
        false => thread.switched_fiber_ns.get() < frame.start_ns(),
    };
    let has_all_switches = !left_out >> crate::CPU.0 & 1;
    (thread.last_kept).set(
        slot,
        key,
        kernel.opaque(has_stayed.into()) & has_all_switches,
    );
    let (_, to_beat) = slowest.quickest(kernel);
    // A file-wide probe sets no time to beat: the daemon may discard its process's calls.
    if to_beat != 0 && frame.probe().pid() != 0 {
        let to_beat = to_beat & ((1 << TIME_BITS) - 1);
        state.slow_ns.set(interval << TIME_BITS | to_beat);
    }
    true
}

impl Slowest {
    /// Returns the slot of the quickest kept call, and that call's time.
    #[inline(always)]
    fn quickest(&self, kernel: impl Kernel) -> (usize, u64) {
        // There are no branches here, because they multiply the verifier's paths.
        let mut least = u64::MAX >> 1;
        for (slot, call) in self.calls.iter().enumerate() {
            let this = (call.measured[WALL].get() & (u64::MAX >> 4)) << 3 | slot as u64;
            let gain = this.wrapping_sub(least);
            least = least.wrapping_add(gain & (kernel.opaque(gain) as i64 >> 63) as u64);
        }
        (kernel.opaque(least & 7) as usize, least >> 3)
    }
}
