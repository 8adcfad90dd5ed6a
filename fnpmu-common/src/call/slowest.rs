//! Keeps each function's slowest calls of an interval.
//!
//! Each thread keeps its own, so there is no lock. A thread whose places are all taken tells the
//! others the time to beat, and from then on nearly every call stops at one comparison.

use core::cell::Cell;

use super::is_stale;
use super::settle::{Ending, idle_lanes};
use crate::clock::ALL_BUT_WALL;
use crate::{CLOCKS, Clock, Cookie, Frame, Kernel, Mark, RowKey, Thread, WALL, Word};

/// How many calls are kept.
pub const SLOWEST: usize = 5;

/// A time to beat carries its interval above these bits.
const TIME_BITS: u32 = 48;

shared! {
    /// A row, and whether its interval is odd. The daemon reads one while threads fill the other.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct SlowKey(u64);

    #[derive(Clone, Debug, Default)]
    pub struct SlowCall {
        /// The sum of the other words, which shows a torn copy.
        check: Word,
        pub start_ns: Word,
        /// The cookies of its two probes.
        pub entry: Word,
        pub exit: Word,
        /// A bit for each clock that was not measured.
        pub left_out: Word,
        /// How often its thread left the CPU, or `u64::MAX` if that is not known.
        pub switches: Word,
        /// What each clock moved by. A place is empty while its wall time is 0.
        pub clocks: [Word; CLOCKS],
        pub marks: [Word; Mark::COUNT],
    }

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
    pub const fn row(self) -> RowKey {
        RowKey(self.0 >> 1)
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
        let words = words.into_iter().chain(&self.clocks).chain(&self.marks);
        words.fold(0, |sum, word| sum.wrapping_add(word.get()))
    }

    pub fn is_empty(&self) -> bool {
        self.clocks[WALL].get() == 0
    }

    pub fn is_whole(&self) -> bool {
        self.is_empty() || self.sum() == self.check.get()
    }
}

/// Comes right after the call of `frame` has been settled.
#[inline(always)]
pub(super) fn rank(
    kernel: impl Kernel,
    thread: &Thread,
    clock: &Clock,
    frame: &Frame,
    ending: &Ending,
) {
    if (kernel.control()).is_some_and(|control| control.slow_interval.get() != 0) {
        kernel.keep_if_slow(thread, clock, frame, ending);
    }
}

#[inline(always)]
pub fn keep_if_slow(
    kernel: impl Kernel,
    thread: &Thread,
    clock: &Clock,
    frame: &Frame,
    ending: &Ending,
) {
    let function = frame.cookie().function();
    let (Some(control), Some(gate)) = (kernel.control(), kernel.gate(function)) else {
        return;
    };
    let (interval, reading) = (control.slow_interval.get(), &ending.reading);
    let wall = reading.values[WALL].wrapping_sub(frame.start_ns());
    // A time of another interval has high bits left over.
    let to_beat = gate.slow_ns.get() ^ interval << TIME_BITS;
    if to_beat >> TIME_BITS == 0 && wall <= to_beat || is_stale(kernel, frame) {
        return;
    }
    let row = RowKey::new(thread.serial.get(), function);
    let Some(slowest) = kernel.slowest(SlowKey(row.0 << 1 | interval & 1)) else {
        return;
    };
    if slowest.interval.get() != interval {
        (slowest.calls.iter()).for_each(|call| call.clocks[WALL].set(0));
        slowest.born_ns.set(thread.born_ns.get());
        slowest.pid.set(thread.pid.get() as u32);
        slowest.tid.set(thread.tid.get() as u32);
        kernel.fence();
        slowest.interval.set(interval);
    }
    let (place, quickest) = slowest.quickest(kernel);
    let Some(call) = slowest.calls.get(place).filter(|_| wall > quickest) else {
        return;
    };
    kernel.name(&slowest.name);
    let faulty = match ending.parked == 0 || frame.thread.get() == thread.serial.get() {
        true => clock.spoiled_since(kernel, frame.sequence.get()),
        false => ALL_BUT_WALL,
    };
    let left_out = kernel.opaque(faulty | idle_lanes(kernel, control, frame));
    call.left_out.set(left_out);
    call.start_ns.set(frame.start_ns());
    call.entry.set(frame.cookie.get());
    call.exit.set(ending.cookie.0);
    let steps = reading.sequence.wrapping_sub(frame.sequence.get());
    let is_known = faulty == 0 && !frame.cookie().has(Cookie::GO);
    call.switches
        .set(if is_known { steps / 2 } else { u64::MAX });
    for lane in 0..CLOCKS {
        call.clocks[lane].set(reading.values[lane].wrapping_sub(frame.spans[lane].start.get()));
    }
    for mark in 0..Mark::COUNT {
        // Settling has left the call's whole span here.
        call.marks[mark].set(frame.spans[CLOCKS + mark].absorbed.get());
    }
    call.check.set(call.sum());
    let (_, to_beat) = slowest.quickest(kernel);
    // A probe on a whole file can fire in a process whose calls the daemon will discard.
    if to_beat != 0 && frame.cookie().pid() != 0 {
        let to_beat = to_beat & ((1 << TIME_BITS) - 1);
        gate.slow_ns.set(interval << TIME_BITS | to_beat);
    }
}

impl Slowest {
    /// The place of its quickest call, and that call's time.
    #[inline(always)]
    fn quickest(&self, kernel: impl Kernel) -> (usize, u64) {
        // Without branches, which would multiply the verifier's paths.
        let mut least = u64::MAX >> 1;
        for (place, call) in self.calls.iter().enumerate() {
            let this = (call.clocks[WALL].get() & (u64::MAX >> 4)) << 3 | place as u64;
            let gain = this.wrapping_sub(least);
            least = least.wrapping_add(gain & (kernel.opaque(gain) as i64 >> 63) as u64);
        }
        (kernel.opaque(least & 7) as usize, least >> 3)
    }
}
