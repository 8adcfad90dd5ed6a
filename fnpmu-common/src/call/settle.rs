//! Adds a completed call to its row.

use super::{is_stale, leave_gate, outer};
use crate::clock::ALL_BUT_WALL;
use crate::histogram::bucket;
use crate::lane::for_events;
use crate::{
    BUCKETS, CLOCKS, CPU, Clock, Control, Cookie, DropReason, FIRST_EVENT, Frame, Kernel, Mark,
    Reading, Row, Stack, Thread, WALL,
};

/// A thread's name is looked up again after this many calls.
const RENAME_EVERY: u64 = 1024;

const UNFINISHED: u64 = 1 << 62;

/// An exit, with the reading that all calls which end in it share.
#[repr(C)]
pub struct Ending {
    pub(super) reading: Reading,
    pub(super) cookie: Cookie,
    pub(super) sp: u64,
    /// Not known in a uretprobe.
    pub(super) return_address: u64,
    /// How many calls it has ended so far.
    pub(super) ended: u32,
    /// Not 0 if the frame at hand had been set aside.
    pub(super) parked: u32,
}

impl Ending {
    #[inline(always)]
    pub(super) fn at(cookie: Cookie) -> Self {
        Self {
            reading: Reading::new(),
            cookie,
            sp: 0,
            return_address: 0,
            ended: 0,
            parked: 0,
        }
    }
}

struct Settling<'a> {
    thread: &'a Thread,
    clock: &'a Clock,
    stack: &'a Stack,
    control: &'a Control,
    reading: &'a Reading,
    cookie: Cookie,
}

#[inline(always)]
pub fn settle(
    kernel: impl Kernel,
    thread: &Thread,
    clock: &Clock,
    stack: &Stack,
    frame: &Frame,
    ending: &Ending,
) {
    let Some(control) = kernel.control() else {
        return;
    };
    let settling = Settling {
        thread,
        clock,
        stack,
        control,
        reading: &ending.reading,
        cookie: ending.cookie,
    };
    settling.run(kernel, frame, ending.parked != 0, ending.ended == 0);
}

impl Settling<'_> {
    /// `first` is false for the further calls that end in the same return.
    #[inline(always)]
    fn run(&self, kernel: impl Kernel, frame: &Frame, parked: bool, first: bool) {
        let entry = frame.cookie();
        let Some(row) = self.thread.row(kernel, entry.function()) else {
            return;
        };
        leave_gate(kernel, frame);
        if is_stale(kernel, frame) {
            return row.count_drop(DropReason::Detached);
        }
        // Until the call is in every sum, no copy of the row may pass for whole.
        row.check.add(UNFINISHED);
        kernel.fence();
        if parked {
            row.add(&row.resumed, 1);
        }
        let faulty = self.faulty_lanes(kernel, frame, row, parked);
        let left_out = kernel.opaque(faulty | idle_lanes(kernel, self.control, frame));
        self.add_lanes(kernel, frame, row, left_out);
        if self.control.event_histograms.get() != 0 {
            for_events!(event < kernel.events() => {
                let lane = FIRST_EVENT + event;
                if kernel.opaque(left_out) >> lane & 1 == 0 {
                    let count = self.reading.values[lane].wrapping_sub(frame.spans[lane].start.get());
                    kernel.bin_event(entry.function(), event, count);
                }
            });
        }

        let wall = self.reading.values[WALL].wrapping_sub(frame.spans[WALL].start.get());
        count_call(kernel, row, self.cookie, wall);
        let by_uretprobe = kernel.opaque(u64::from(self.cookie.has(Cookie::RETURNED)));
        let stepped = kernel.opaque(u64::from(entry.has(Cookie::STEPPED)));
        let first = kernel.opaque(u64::from(first));
        // A call that shares its exit with another has added only its entry probe to the caller.
        let mark = |mark: Mark, own: u64, in_caller: u64| {
            row.add(&row.marks[mark as usize], own);
            self.stack.mark(mark, own * in_caller);
        };
        mark(Mark::Uretprobe, by_uretprobe, first);
        mark(Mark::Ret, by_uretprobe ^ 1, first);
        mark(Mark::Stepped, stepped, 1);
        mark(Mark::Moved, entry.moved(), 1);
        self.stack.mark(Mark::Stray, first ^ 1);
        kernel.fence();
        row.check.sub(UNFINISHED);
    }

    /// The lanes that went wrong during the call. It is counted as a drop if there are any.
    #[inline(always)]
    fn faulty_lanes(&self, kernel: impl Kernel, frame: &Frame, row: &Row, parked: bool) -> u64 {
        if parked && frame.thread.get() != self.thread.serial.get() {
            row.count_drop(DropReason::Migrated);
            return ALL_BUT_WALL;
        }
        let lanes = self.clock.spoiled_since(kernel, frame.sequence.get());
        if lanes != 0 {
            if self.clock.missed_since(frame.sequence.get()) {
                row.count_drop(DropReason::MissedSwitch);
            } else {
                row.count_drop(DropReason::CounterRead);
            }
        }
        lanes
    }

    /// Lanes are treated without branches, which would multiply the verifier's paths.
    #[inline(always)]
    fn add_lanes(&self, kernel: impl Kernel, frame: &Frame, row: &Row, left_out: u64) {
        let stack = self.stack;
        // Overlapping fibers can make a difference negative.
        let at_least_zero = |value: u64| value & !((kernel.opaque(value) as i64 >> 63) as u64);
        let mut check = 0u64;
        let mut add = |lane: usize, now: u64, keep: u64| {
            let span = &frame.spans[lane];
            let delta = now.wrapping_sub(span.start.get()) & keep;
            let callees = stack.settled[lane].get().wrapping_sub(span.settled.get());
            let own = at_least_zero(delta.wrapping_sub(callees)) & keep;
            let total = at_least_zero(delta.wrapping_sub(span.absorbed.get())) & keep;
            stack.settled[lane].add(own);
            row.own[lane].add(own);
            row.total[lane].add(total);
            // What the nearest outer call of this function must not add again.
            span.absorbed.add(total);
            check = check.wrapping_add(own).wrapping_add(total);
        };
        add(WALL, self.reading.values[WALL], u64::MAX);
        let mut add_clock = |lane: usize| {
            let out = kernel.opaque(left_out >> lane & 1);
            row.add(&row.left_out[lane], out);
            add(lane, self.reading.values[lane], out.wrapping_sub(1));
        };
        add_clock(CPU);
        for_events!(event < kernel.events() => { add_clock(FIRST_EVENT + event) });
        for mark in 0..Mark::COUNT {
            add(CLOCKS + mark, stack.marks[mark].get(), u64::MAX);
        }
        row.check.add(check);

        if let Some(outer) = outer(kernel, stack, frame) {
            row.add(&row.recursive, 1);
            super::absorb(outer, frame);
        }
    }
}

/// The events that the daemon did not have on the PMU for the whole call.
#[inline(always)]
pub(super) fn idle_lanes(kernel: impl Kernel, control: &Control, frame: &Frame) -> u64 {
    let mut lanes = 0;
    for_events!(event < kernel.events() => {
        let since = control.counting_since[event].get();
        // The top bit is set if the event started later than the call, or is off.
        let idle = kernel.opaque(frame.epoch.get().wrapping_sub(since) | since) >> 63;
        lanes |= idle << (FIRST_EVENT + event);
    });
    lanes
}

#[inline(always)]
fn count_call(kernel: impl Kernel, row: &Row, exit: Cookie, wall_ns: u64) {
    row.add(&row.calls, 1);
    row.add(&row.cut, kernel.opaque(u64::from(exit.has(Cookie::CUT))));
    let index = kernel.opaque(bucket(wall_ns) as u64) as usize;
    if index < BUCKETS {
        row.histogram[index].set(row.histogram[index].get().wrapping_add(1));
    }
    if row.calls.get().is_multiple_of(RENAME_EVERY) {
        kernel.name(&row.name);
    }
}

/// Counts a call of a function whose first instruction leaves it. Nothing happens inside one.
#[inline(always)]
pub(super) fn instant(kernel: impl Kernel, thread: &Thread, cookie: Cookie) {
    if let Some(gate) = kernel
        .gate(cookie.function())
        .filter(|gate| gate.is_window())
    {
        if !gate.admits(kernel.now_ns()) {
            return;
        }
        kernel.add(&gate.begun, 1);
        kernel.add(&gate.over, 1);
    }
    if let Some(row) = thread.row(kernel, cookie.function()) {
        count_call(kernel, row, cookie, 0);
    }
}
