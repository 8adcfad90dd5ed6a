//! Regions: code between two probes that need not be in one function, or at one stack pointer.
//!
//! Regions can overlap calls and each other, so a thread or goroutine keeps a stack for each
//! region, beside its stack of calls (`calls` here). A pass through a region is a frame on the
//! region's stack, and is completed as a call is. It takes nothing from any function's `self`.

use super::complete::ExitHit;
use super::enter::{begin, goroutine_of};
use super::exit::release_if_idle;
use super::{Hit, copy, is_inside, is_restart, is_stale, outer, window};
use crate::{
    Clock, DropReason, Frame, FunctionId, Kernel, MAX_DEPTH, Map, Probe, ProbeHitKind, QUANTITIES,
    Quantity, Stack, Thread, WALL, Word,
};

shared! {
    /// An owner and a region. The owner is a fiber, or the serial number of a thread or of a
    /// goroutine's stack.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct RegionKey(u64);

    /// One thread's or goroutine's open passes through one region. Only recursion opens several.
    #[derive(Clone, Debug, Default)]
    pub struct RegionStack {
        pub pid: Word,
        /// The call stack's `self_sum` when it was last copied to `stack`.
        seen: [Word; QUANTITIES],
        pub stack: Stack,
    }
}

impl RegionKey {
    /// The bit that tells a fiber from a serial number.
    const FIBER: u64 = 1 << 47;

    #[inline(always)]
    pub(super) const fn new(owner: u64, region: FunctionId) -> Self {
        Self(owner << FunctionId::BITS | region.0 as u64)
    }

    /// The owner for a fiber that has just been resumed at `sp`. Addresses are used again, so
    /// fibers that are abandoned with a pass open leave few entries behind.
    #[inline(always)]
    pub(crate) const fn fiber(pid: u64, sp: u64) -> u64 {
        (sp ^ pid << 42).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 17 | Self::FIBER
    }

    pub const fn is_fibers(self) -> bool {
        self.owner() & Self::FIBER != 0
    }

    pub const fn owner(self) -> u64 {
        self.0 >> FunctionId::BITS
    }
}

/// Handles a probe that ends a pass, begins one, or does both.
#[inline(always)]
pub fn pass(kernel: impl Kernel, hit: impl Hit) {
    let probe = hit.probe();
    let Some(thread) = Thread::probed(kernel, probe) else {
        return;
    };
    if is_restart(kernel, hit, thread) {
        return;
    }
    if let Err(reason) = cross(kernel, hit, thread) {
        kernel.count_drop(thread, probe.function(), reason);
    }
}

#[inline(always)]
fn cross(kernel: impl Kernel, hit: impl Hit, thread: &Thread) -> Result<(), DropReason> {
    let mut probe = hit.probe();
    if hit.epilogue().remaining(hit.rflags()).is_none() {
        probe.0 &= !Probe::ENDS;
    }
    let mut exit = ExitHit::at(probe);
    if probe.has(Probe::ENDS) {
        kernel.read_clock(&thread.clock, &mut exit.reading);
    }
    exit.sp = hit.sp().ok_or(DropReason::NoEntry)?;
    let goroutine = goroutine_of(kernel, hit, thread)?;
    let (clock, calls, owner) = match goroutine {
        Some(goroutine) => {
            if probe.has(Probe::ENDS) {
                kernel.read_goroutine_clock(goroutine, thread, &mut exit.reading);
            }
            let stack = &goroutine.stack;
            (&goroutine.clock, stack, stack.serial(kernel))
        }
        None => (&thread.clock, &thread.stack, thread.pass_owner(kernel)),
    };
    calls.pass_owner.set(owner);
    let key = RegionKey::new(owner, probe.function());
    let region = kernel.region_stacks().find_or_create(key);
    let region = region.ok_or(DropReason::MapFull)?;
    region.pid.set(thread.pid.get());
    if probe.duplicates(Probe(region.stack.last_instant.get())) {
        region.stack.last_instant.set(0);
    } else {
        region.stack.last_instant.set(probe.0);
        if probe.has(Probe::ENDS) {
            hit.prepare_ends(thread);
            kernel.end_pass(thread, clock, calls, region, &exit);
        }
        calls.count_stray_hit(kernel, probe);
        hit.read_sources(thread);
        if probe.has(Probe::ENCLOSES) {
            copy::enclose(kernel, calls, probe, exit.sp);
        }
        if probe.has(Probe::BEGINS)
            && kernel.prepare_pass(thread, calls, region, probe, exit.sp)
            && let Some(frame) = region.stack.frame(kernel, region.stack.depth.get())
        {
            // Count the pass before its reading, so that the switch hook follows the thread.
            calls.passes.add(1);
            hit.begin_group(thread, calls, frame);
            // The BPF stack has no room for a second reading.
            let reading = &mut exit.reading;
            let stack = &region.stack;
            if !begin(kernel, thread, goroutine, stack, frame, probe, reading) {
                stack.pop(frame);
                calls.count_pass_end();
                kernel.count_unmeasured(thread, probe);
            }
        }
    }
    // No probe sees a goroutine or a fiber end, so its state is freed as soon as it is not in use.
    if (goroutine.is_some() || key.is_fibers()) && region.stack.depth.get() == 0 {
        region.stack.release(kernel);
        kernel.region_stacks().remove(key);
        if goroutine.is_some() {
            release_if_idle(kernel, thread.goroutine_key(hit.goroutine()), calls);
        }
    }
    Ok(())
}

/// Sets up the frame above the top for a pass that begins at `sp`. Returns false if there is no
/// room, if the pass is outside the function that `--inside` names, or if it has begun already.
#[inline(always)]
pub fn prepare_pass(
    kernel: impl Kernel,
    thread: &Thread,
    calls: &Stack,
    region: &RegionStack,
    probe: Probe,
    sp: u64,
) -> bool {
    let stack = &region.stack;
    let goes_on = |top: &Frame| top.sp.get() == sp && !is_stale(kernel, top);
    if probe.is_copy_with(Probe::REENTERS) && stack.top(kernel).is_some_and(goes_on) {
        return false;
    }
    // Remove unwound calls first, or the pass would seem to begin inside one of them.
    if calls.top(kernel).is_some_and(|top| top.sp.get() < sp) {
        kernel.repeat(MAX_DEPTH, move |_| {
            let top = calls.top(kernel).filter(|top| top.sp.get() < sp);
            // It is inlined, since the BPF stack has no room for another frame.
            top.map(|top| crate::subprog::abandon(kernel, thread, calls, top, sp))
                .is_some()
        });
    }
    // Outside the enclosing function every open pass is over: the next end probe is not its end.
    let sp = match is_inside(kernel, probe, calls, sp) {
        true => sp,
        false => u64::MAX,
    };
    if stack.depth.get() != 0 {
        kernel.repeat(MAX_DEPTH, move |_| {
            let is_over = |top: &&Frame| top.sp.get() <= sp || is_stale(kernel, top);
            let top = stack.top(kernel).filter(is_over);
            top.map(|top| kernel.drop_pass(thread, calls, stack, top))
                .is_some()
        });
    }
    if sp == u64::MAX {
        return false;
    }
    let depth = stack.depth.get();
    if depth >= u64::from(MAX_DEPTH) {
        kernel.count_drop(thread, probe.function(), DropReason::TooDeep);
        return false;
    }
    let Some(frame) = stack.vacant(kernel) else {
        kernel.count_drop(thread, probe.function(), DropReason::MapFull);
        return false;
    };
    frame.sp.set(sp);
    frame.outer.set(depth);
    frame.chain.set(calls.depth.get());
    frame.enclosing.set(0);
    if probe.has(Probe::COPY) {
        copy::find_outer_call(kernel, calls, stack, frame, probe.function());
    }
    region.copy_from_calls(calls, u64::MAX);
    true
}

#[inline(always)]
pub fn end_pass(
    kernel: impl Kernel,
    thread: &Thread,
    clock: &Clock,
    calls: &Stack,
    region: &RegionStack,
    exit: &ExitHit,
) {
    let (stack, probe) = (&region.stack, exit.probe);
    if stack.depth.get() > 1 {
        leave_inner_passes(kernel, thread, calls, stack, exit.sp);
    }
    // Paths that skip a copy can pass its end too.
    let is_its_end = |frame: &&Frame| !probe.has(Probe::COPY) || frame.sp.get() == exit.sp;
    let Some(frame) = stack.top(kernel).filter(is_its_end) else {
        if !probe.has(Probe::MARKER | Probe::INSIDE | Probe::COPY)
            && !window::has_unmeasured_exits(kernel, probe.function())
        {
            kernel.count_drop(thread, probe.function(), DropReason::NoEntry);
        }
        return;
    };
    if is_stale(kernel, frame) {
        return kernel.drop_pass(thread, calls, stack, frame);
    }
    if probe.has(Probe::MARKER) {
        let Some(pair) = kernel.pair(frame.probe().pair_key(probe)) else {
            return kernel.drop_pass(thread, calls, stack, frame);
        };
        window::count_end(kernel, frame);
        frame.probe.set(frame.probe().as_pair(pair).0);
    }
    // A call that was open when the pass began, and has ended since, is no callee of the pass.
    let is_nested = frame.chain.get().checked_sub(1).is_none_or(|depth| {
        let call = calls.frame(kernel, depth);
        depth < calls.depth.get() && call.is_some_and(|it| it.start_ns() <= frame.start_ns())
    });
    region.copy_from_calls(calls, kernel.opaque(u64::from(is_nested)).wrapping_neg());
    if frame.spans[WALL].in_total.get() != 0 {
        region.leave_out_inner_passes(kernel, frame);
    }
    kernel.end_group(thread, calls, frame);
    // An inner pass inside a probed callee must not leave the outer pass's `self` twice.
    let is_in_callee =
        || outer(kernel, stack, frame).is_some_and(|it| it.chain.get() < frame.chain.get());
    if is_in_callee() {
        for_quantities(kernel, move |quantity| {
            region.seen[quantity].sub(stack.self_sum[quantity].get())
        });
    }
    kernel.complete(thread, clock, stack, frame, exit);
    if is_in_callee() {
        for_quantities(kernel, move |quantity| {
            region.seen[quantity].add(stack.self_sum[quantity].get())
        });
    }
    super::check_slowest(kernel, thread, clock, frame, exit);
    if frame.enclosing.get() != 0 {
        kernel.tell_outer_call(thread, calls, frame);
    }
    stack.pop(frame);
    calls.count_pass_end();
}

/// Loops over all quantities, for rare work. Unrolled, it would take more BPF stack than is left.
#[inline(always)]
fn for_quantities(kernel: impl Kernel, work: impl Fn(Quantity)) {
    kernel.repeat(QUANTITIES as u32, move |quantity| {
        let quantity = kernel.opaque(quantity.into()) as usize;
        (quantity < QUANTITIES)
            .then(|| work(Quantity(quantity)))
            .is_some()
    });
}

/// Drops the passes above the one that began at exactly `sp`. Early returns have left them.
#[inline(always)]
fn leave_inner_passes(kernel: impl Kernel, thread: &Thread, calls: &Stack, stack: &Stack, sp: u64) {
    kernel.repeat(stack.depth.get() as u32, move |depth| {
        let frame = stack.frame(kernel, depth.into());
        let found = frame.is_some_and(|frame| frame.sp.get() == sp);
        let kept = u64::from(depth) + 1;
        stack.last_exit.set(if found { kept } else { u64::MAX });
        !found
    });
    kernel.repeat(MAX_DEPTH, move |_| {
        let top = stack.top(kernel);
        let top = top.filter(|_| stack.depth.get() > stack.last_exit.get());
        top.map(|top| kernel.drop_pass(thread, calls, stack, top))
            .is_some()
    });
}

/// Drops the top pass, which will not reach its end.
#[inline(always)]
pub fn drop_pass(kernel: impl Kernel, thread: &Thread, calls: &Stack, stack: &Stack, top: &Frame) {
    if let Some(outer) = outer(kernel, stack, top) {
        super::add_to_outer(outer, top);
    }
    // A window estimates the passes that end, so this pass is taken back out of `begun`.
    if let Some(state) = window::leave_tally(kernel, top) {
        kernel.add(&state.begun, 1u64.wrapping_neg());
    }
    super::count_unwound(kernel, thread, top);
    stack.pop(top);
    calls.count_pass_end();
}

impl RegionStack {
    /// Keeps a pass's `self` within its total when the callee around an inner pass is still open.
    #[inline(always)]
    fn leave_out_inner_passes(&self, kernel: impl Kernel, frame: &Frame) {
        for_quantities(kernel, move |quantity| {
            let (span, self_sum) = (&frame.spans[quantity], &self.stack.self_sum[quantity]);
            let callees = self_sum.get().wrapping_sub(span.self_sum.get());
            let lack = span.in_total.get().wrapping_sub(callees);
            self_sum.add(lack & !((kernel.opaque(lack) as i64 >> 63) as u64));
        });
    }

    /// Copies the hits from `calls`, and adds the growth of its `self_sum` masked by `callees`.
    #[inline(always)]
    fn copy_from_calls(&self, calls: &Stack, callees: u64) {
        for kind in 0..ProbeHitKind::COUNT {
            self.stack.hits[kind].set(calls.hits[kind].get());
        }
        for quantity in Quantity::all() {
            let self_sum = calls.self_sum[quantity].get();
            self.stack.self_sum[quantity]
                .add(self_sum.wrapping_sub(self.seen[quantity].get()) & callees);
            self.seen[quantity].set(self_sum);
        }
    }
}
