//! Adds a completed call to its row.

use super::{Hit, is_stale, outer, window};
use crate::clock::ALL_BUT_WALL;
use crate::histogram::bucket;
use crate::quantity::for_events;
use crate::{
    BUCKETS, CPU, Clock, Control, DropReason, Frame, FunctionState, Kernel, MEASURED, Probe,
    ProbeHitKind, Quantity, Reading, Row, Stack, Thread, WALL, pair,
};

/// A row reads its thread's name again after this many calls.
const RENAME_EVERY: u64 = 1024;

/// Is added to a row's checksum while a call is being added.
const UNFINISHED: u64 = 1 << 62;

/// The bit, among those of the quantities that are left out, for a call that adds to no `self`.
const WITHOUT_SELF: u32 = 63;

/// One hit of an exit probe. All the calls that end in the hit share its reading.
#[repr(C)]
pub struct ExitHit {
    pub(super) reading: Reading,
    pub(super) probe: Probe,
    pub(super) sp: u64,
    pub(super) link: u64,
    /// How many calls the hit has ended so far.
    pub(super) ended: u32,
    /// Not 0 if the frame that is being completed has waited while another fiber ran.
    pub(super) suspended: u32,
}

impl ExitHit {
    #[inline(always)]
    pub(super) fn at(probe: Probe) -> Self {
        Self {
            reading: Reading::new(),
            probe,
            sp: 0,
            link: 0,
            ended: 0,
            suspended: 0,
        }
    }
}

struct Completion<'a> {
    thread: &'a Thread,
    clock: &'a Clock,
    stack: &'a Stack,
    control: &'a Control,
    reading: &'a Reading,
    probe: Probe,
}

/// Adds the call of `frame`, which ended at `exit`, to the row of its thread and function.
#[inline(always)]
pub fn complete(
    kernel: impl Kernel,
    thread: &Thread,
    clock: &Clock,
    stack: &Stack,
    frame: &Frame,
    exit: &ExitHit,
) {
    let Some(control) = kernel.control() else {
        return;
    };
    let completion = Completion {
        thread,
        clock,
        stack,
        control,
        reading: &exit.reading,
        probe: exit.probe,
    };
    completion.run(kernel, frame, exit.suspended != 0);
}

impl Completion<'_> {
    #[inline(always)]
    fn run(&self, kernel: impl Kernel, frame: &Frame, suspended: bool) {
        let entry = frame.probe();
        let Some(row) = self.thread.row_of(kernel, entry.function(), frame) else {
            return;
        };
        window::count_end(kernel, frame);
        if is_stale(kernel, frame) {
            return row.count_drop(DropReason::Detached as u64);
        }
        // The checksum stays wrong until the call is in every sum, so a copy in between is seen.
        row.checksum.add(UNFINISHED);
        kernel.fence();
        let invalid = self.invalid_quantities(kernel, frame, row, suspended);
        let left_out = kernel.opaque(invalid | idle_events(kernel, self.control, frame));
        let is_partial = u64::from(!window::has_all_callees(kernel, self.thread, frame));
        let left_out = kernel.opaque(left_out | kernel.opaque(is_partial) << WITHOUT_SELF);
        let mut added = self.add_quantities(kernel, frame, row, left_out);
        if self.control.event_histograms.get() != 0 {
            for_events!(event < kernel.events() => {
                let quantity = event.quantity();
                if kernel.opaque(left_out) >> quantity.0 & 1 == 0 {
                    let count = self.reading.values[quantity].wrapping_sub(frame.spans[quantity].start.get());
                    kernel.bin_event(entry.function(), event, count);
                }
            });
        }

        let wall = self.reading.values[WALL].wrapping_sub(frame.spans[WALL].start.get());
        count_call(kernel, row, self.probe, wall);
        let bit = |probe: Probe, flag| kernel.opaque(u64::from(probe.has(flag)));
        let by_uretprobe = bit(self.probe, Probe::RETURNED);
        // A tail callee shares its exit with its caller, to which it adds only its entry probe.
        let has_own_exit = kernel.opaque(u64::from(frame.chain.get() == 0));
        let mut count = |kind: ProbeHitKind, own: u64, in_caller: u64| {
            row.hits[kind as usize].add(own);
            added = added.wrapping_add(own);
            self.stack.count_hits(kind, own * in_caller);
        };
        count(ProbeHitKind::Uretprobe, by_uretprobe, has_own_exit);
        count(ProbeHitKind::Plain, by_uretprobe ^ 1, has_own_exit);
        count(ProbeHitKind::SteppedEntry, bit(entry, Probe::STEPPED), 1);
        count(ProbeHitKind::Moved, entry.moved() + self.probe.moved(), 1);
        let stepped_exit = bit(self.probe, Probe::STEPPED) & (by_uretprobe ^ 1);
        count(ProbeHitKind::SteppedOther, stepped_exit, has_own_exit);
        self.stack.count_hits(ProbeHitKind::Stray, has_own_exit ^ 1);
        kernel.fence();
        row.checksum.add(added.wrapping_sub(UNFINISHED));
    }

    /// Returns a bit for each quantity that became invalid during the call, and counts the drop.
    #[inline(always)]
    fn invalid_quantities(
        &self,
        kernel: impl Kernel,
        frame: &Frame,
        row: &Row,
        suspended: bool,
    ) -> u64 {
        let since = frame.sequence.get();
        let (mask, reason) = if has_migrated(self.thread, frame) {
            (ALL_BUT_WALL, DropReason::Migrated)
        } else if suspended || self.clock.left_stack_since(since) {
            (ALL_BUT_WALL, DropReason::OtherStack)
        } else if self.clock.missed_since(since) {
            (ALL_BUT_WALL, DropReason::MissedSwitch)
        } else {
            let mask = self.clock.invalid_since(kernel, since);
            (mask, DropReason::CounterRead)
        };
        if mask != 0 && window::was_hooked(kernel, frame) {
            row.count_drop(reason as u64);
        }
        mask
    }

    /// Adds each quantity of the call, and returns what that adds to the checksum. It has no branch
    /// for each quantity, which would multiply the verifier's paths.
    #[inline(always)]
    fn add_quantities(&self, kernel: impl Kernel, frame: &Frame, row: &Row, left_out: u64) -> u64 {
        let stack = self.stack;
        // Overlapping fibers can make a difference negative.
        let at_least_zero = |value: u64| value & !((kernel.opaque(value) as i64 >> 63) as u64);
        let mut checksum = 0u64;
        let mut add = |quantity: Quantity, now: u64, keep: u64| {
            let span = &frame.spans[quantity];
            let delta = now.wrapping_sub(span.start.get()) & keep;
            let callees = stack.self_sum[quantity]
                .get()
                .wrapping_sub(span.self_sum.get());
            let own = at_least_zero(delta.wrapping_sub(callees)) & keep;
            let total = at_least_zero(delta.wrapping_sub(span.in_total.get())) & keep;
            stack.self_sum[quantity].add(own);
            span.self_sum.set(own);
            let own = own & (kernel.opaque(left_out) >> WITHOUT_SELF).wrapping_sub(1);
            row.own[quantity].add(own);
            row.total[quantity].add(total);
            // What the nearest outer call of this function must not add again.
            span.in_total.add(total);
            // Left to itself, the compiler adds these up last, and keeps each on the BPF stack.
            checksum = kernel.opaque(checksum.wrapping_add(own).wrapping_add(total));
        };
        let less_keys = |time: Quantity| self.reading.values[time].wrapping_sub(frame.key_ns.get());
        add(WALL, less_keys(WALL), u64::MAX);
        let mut add_clock = |quantity: Quantity, now: u64| {
            let out = kernel.opaque(left_out >> quantity.0 & 1);
            add(quantity, now, out.wrapping_sub(1));
        };
        add_clock(CPU, less_keys(CPU));
        for_events!(event < kernel.events() => {
            add_clock(event.quantity(), self.reading.values[event.quantity()]);
        });
        // Most calls have no probe inside them, and so nothing to add for any kind of hit.
        let hits = || {
            (0..ProbeHitKind::COUNT).map(|kind| (Quantity(MEASURED + kind), stack.hits[kind].get()))
        };
        let changed = hits().fold(0, |changed, (kind, now)| {
            changed | now ^ frame.spans[kind].start.get()
        });
        if kernel.opaque(changed) != 0 {
            for (kind, now) in hits() {
                add(kind, now, u64::MAX);
            }
        } else if frame.probe().has(Probe::COPY) {
            hits().for_each(|(kind, _)| frame.spans[kind].self_sum.set(0));
        }
        if kernel.opaque(left_out) != 0 {
            let count = |quantity: Quantity| {
                let out = kernel.opaque(left_out >> quantity.0 & 1);
                let counts = pair(out, left_out >> WITHOUT_SELF & !out);
                row.add(&row.left_out_and_without_self[quantity], counts);
            };
            count(WALL);
            count(CPU);
            for_events!(event < kernel.events() => { count(event.quantity()) });
        }
        if let Some(outer) = outer(kernel, stack, frame) {
            row.add(&row.recursive_and_counted, pair(1, 0));
            super::add_to_outer(outer, frame);
        }
        checksum
    }
}

/// Whether the call began on another thread's clock. A goroutine has a clock of its own.
#[inline(always)]
pub(super) fn has_migrated(thread: &Thread, frame: &Frame) -> bool {
    frame.thread.get() != thread.serial.get() && !frame.probe().has(Probe::GO)
}

/// Returns a bit for each quantity that was not followed for the whole call: an event that was off
/// the PMU, or all but wall time if the budget had the hooks off.
#[inline(always)]
pub(super) fn idle_events(kernel: impl Kernel, control: &Control, frame: &Frame) -> u64 {
    let mut mask = ALL_BUT_WALL * kernel.opaque(u64::from(!window::was_hooked(kernel, frame)));
    for_events!(event < kernel.events() => {
        let since = control.counting_since[event].get();
        // The top bit is set if the event started later than the call, or is off.
        let idle = kernel.opaque(frame.epoch.get().wrapping_sub(since) | since) >> 63;
        mask |= idle << event.quantity().0;
    });
    mask
}

#[inline(always)]
fn count_call(kernel: impl Kernel, row: &Row, exit: Probe, wall_ns: u64) {
    row.add(&row.calls, 1);
    let bit = |flag| kernel.opaque(u64::from(exit.has(flag)));
    row.add(&row.cut_and_passes, pair(bit(Probe::CUT), bit(Probe::ENDS)));
    let index = kernel.opaque(bucket(wall_ns) as u64) as usize;
    if index < BUCKETS {
        row.histogram[index].set(row.histogram[index].get().wrapping_add(1));
    }
    if row.calls.get().is_multiple_of(RENAME_EVERY) {
        kernel.name(&row.name);
    }
}

/// Counts a call of a function whose first instruction is also its exit. All its quantities are 0.
#[inline(always)]
pub(super) fn instant(kernel: impl Kernel, hit: impl Hit, thread: &Thread) {
    let probe = hit.probe();
    let state = kernel.function_state(probe.function());
    if let Some(state) = state.filter(|state| state.has(FunctionState::TALLIED)) {
        if !window::is_measured(kernel, thread, state) {
            return kernel.count_unmeasured(thread, probe);
        }
        kernel.add(&state.begun, 1);
        kernel.add(&state.ended, 1);
    }
    let row = match kernel
        .has_keys()
        .then(|| thread.stack.vacant(kernel))
        .flatten()
    {
        Some(spare) => {
            spare.sp.set(0);
            hit.begin_group(thread, &thread.stack, spare);
            thread.row_of(kernel, probe.function(), spare)
        }
        None => thread.row(kernel, probe.function()),
    };
    if let Some(row) = row {
        let exit = Probe::new(probe.function()).with(Probe::CUT, probe.has(Probe::CUT));
        count_call(kernel, row, exit, 0);
    }
}
