//! The entry probe. It does its map work first and reads the counters last.

use super::{Hit, LARGEST_STACK_BYTES, complete, is_restart, is_stale, window};
use crate::quantity::for_events;
use crate::{
    CPU, DropReason, Frame, FunctionId, FunctionState, Goroutine, Kernel, MAX_DEPTH, MEASURED, Map,
    Probe, ProbeHitKind, Quantity, Reading, Stack, Thread, WALL,
};

#[inline(always)]
pub fn enter(kernel: impl Kernel, hit: impl Hit) {
    let probe = hit.probe();
    let Some(thread) = Thread::probed(kernel, probe) else {
        return;
    };
    if is_restart(kernel, hit, thread) {
        return;
    }
    let goes_on = |top: &Frame| continues(top, probe, 0);
    if kernel.has_keys()
        && !(probe.has(Probe::PART) && thread.stack.top(kernel).is_some_and(goes_on))
    {
        hit.read_sources(thread);
    }
    let state = kernel.function_state(probe.function());
    let is_only_counted = |it: &FunctionState| {
        it.has(FunctionState::COUNTED) && !window::is_measured(kernel, thread, it)
    };
    if state.is_some_and(is_only_counted) {
        thread.stack.count_stray_hit(kernel, probe);
        return kernel.count_unmeasured(thread, probe);
    }
    if probe.has(Probe::INSTANT) {
        let last = &thread.stack.last_instant;
        if probe.duplicates(Probe(last.get())) {
            return last.set(0);
        }
        last.set(probe.0);
        thread.stack.count_stray_hit(kernel, probe);
        if !probe.has(Probe::INSIDE) || is_instant_inside(kernel, hit, thread) == Some(true) {
            complete::instant(kernel, hit, thread);
        }
        return;
    }
    if let Err(reason) = open(kernel, hit, thread) {
        kernel.count_drop(thread, probe.function(), reason);
    }
}

#[inline(always)]
fn is_instant_inside(kernel: impl Kernel, hit: impl Hit, thread: &Thread) -> Option<bool> {
    let stack = match hit.probe().has(Probe::GO) {
        true => {
            &kernel
                .goroutines()
                .find(thread.goroutine_key(hit.goroutine()))?
                .stack
        }
        false => &thread.stack,
    };
    Some(kernel.is_enclosed(stack, hit.sp()?))
}

/// Finds or creates the running goroutine. Returns `None` for a probe outside Go code.
#[inline(always)]
pub(super) fn goroutine_of(
    kernel: impl Kernel,
    hit: impl Hit,
    thread: &Thread,
) -> Result<Option<&'static Goroutine>, DropReason> {
    if !hit.probe().has(Probe::GO) {
        return Ok(None);
    }
    thread.calls_elsewhere.set(1);
    let key = thread.goroutine_key(hit.goroutine());
    let found = kernel.goroutines().find_or_create(key);
    found.map(Some).ok_or(DropReason::MapFull)
}

#[inline(always)]
fn open(kernel: impl Kernel, hit: impl Hit, thread: &Thread) -> Result<(), DropReason> {
    let probe = hit.probe();
    let sp = hit.sp().ok_or(DropReason::NoEntry)?;
    let goroutine = goroutine_of(kernel, hit, thread)?;
    let stack = goroutine.map_or(&thread.stack, |goroutine| &goroutine.stack);

    if stack.top(kernel).is_some_and(|top| top.sp.get() <= sp) {
        kernel.repeat(MAX_DEPTH, move |_| evict(kernel, hit, thread, stack, sp));
    }
    let enclosed = probe.has(Probe::INSIDE | Probe::ENCLOSES) && kernel.is_enclosed(stack, sp);
    if probe.has(Probe::INSIDE) && !enclosed {
        stack.count_stray_hit(kernel, probe);
        return Ok(());
    }
    let in_copy = |outer_sp| {
        stack.passes.get() != 0 && kernel.is_in_copy(stack, probe.function(), sp, outer_sp)
    };
    if probe.has(Probe::PART) && in_copy(u64::MAX) {
        stack.count_stray_hit(kernel, probe);
        return Ok(());
    }
    let (mut chain, mut functions, mut enclosing) = (0, 0, 0);
    if let Some(top) = stack.top(kernel) {
        if continues(top, probe, sp) {
            stack.count_stray_hit(kernel, probe);
            return Ok(());
        }
        if top.sp.get().wrapping_sub(sp) > LARGEST_STACK_BYTES && !probe.has(Probe::GO) {
            thread.leave_stack(top);
        }
        (functions, enclosing) = (top.functions.get(), top.enclosing.get());
        if top.sp.get() == sp {
            chain = top.chain.get() + 1;
        }
    }
    let depth = stack.depth.get();
    if depth >= u64::from(MAX_DEPTH) {
        stack.count_stray_hit(kernel, probe);
        return Err(DropReason::TooDeep);
    }

    let frame = stack.vacant(kernel).ok_or(DropReason::MapFull)?;
    let bit = 1 << (probe.function().0 % 64);
    frame.sp.set(sp);
    frame.chain.set(chain);
    frame.functions.set(functions | bit);
    // Keep pointing to an outer enclosing call if there is one: an inner one may unwind unseen.
    // This is arithmetic because a branch would double the verifier's paths.
    let encloses = kernel.opaque(u64::from(probe.has(Probe::ENCLOSES) & !enclosed));
    let enclosing = enclosing + (depth + 1 - enclosing) * encloses;
    frame.enclosing.set(enclosing);
    frame.outer.set(0);
    if functions & bit != 0 {
        find_outer(kernel, stack, frame, probe.function());
        if super::outer(kernel, stack, frame).is_some_and(|outer| in_copy(outer.sp.get())) {
            frame.outer.set(0);
        }
    }
    frame.return_address.set(0);
    let may_end_elsewhere = probe.has(Probe::BORROWED | Probe::TAIL_CALLS | Probe::ENCLOSES);
    if (may_end_elsewhere || chain != 0) && !probe.has(Probe::URETPROBE) {
        frame.return_address.set(kernel.return_address(hit.link()));
    }
    stack.last_exit.set(0);
    hit.begin_group(thread, stack, frame);
    let reading = &mut Reading::new();
    if begin(kernel, thread, goroutine, stack, frame, probe, reading) {
        return Ok(());
    }
    if probe.has(Probe::ENCLOSES) {
        // The call is not measured, but its frame stays, since calls inside it may be measured.
        frame.probe.set(probe.of(FunctionId::NONE).0);
        frame.outer.set(0);
    } else {
        stack.count_stray_hit(kernel, probe);
        stack.pop(frame);
        // The window may have closed since the hit began.
        kernel.count_unmeasured(thread, probe);
    }
    Ok(())
}

/// Pushes the vacant `frame` and takes its reading. Returns false for a call outside the window.
#[inline(always)]
pub(super) fn begin(
    kernel: impl Kernel,
    thread: &Thread,
    goroutine: Option<&Goroutine>,
    stack: &Stack,
    frame: &Frame,
    probe: Probe,
    reading: &mut Reading,
) -> bool {
    frame.probe.set(probe.0);
    frame.thread.set(thread.serial.get());
    frame.is_tallied.set(0);
    stack.depth.add(1);
    let begin = |quantity: Quantity, value: u64| {
        let span = &frame.spans[quantity];
        span.start.set(value);
        span.self_sum.set(stack.self_sum[quantity].get());
        span.in_total.set(0);
    };
    for kind in 0..ProbeHitKind::COUNT {
        begin(Quantity(MEASURED + kind), stack.hits[kind].get());
    }

    let state = kernel.function_state(probe.function());
    let tally = state.filter(|state| state.has(FunctionState::TALLIED));
    let epoch = kernel.control().map_or(0, |control| control.epoch.get());
    frame.epoch.set(epoch);
    kernel.read_clock(&thread.clock, reading);
    if let Some(goroutine) = goroutine {
        kernel.read_goroutine_clock(goroutine, thread, reading);
    }
    frame.sequence.set(reading.sequence);
    begin(WALL, reading.values[WALL]);
    begin(CPU, reading.values[CPU]);
    for_events!(event < kernel.events() => {
        begin(event.quantity(), reading.values[event.quantity()]);
    });
    let Some(state) = tally else {
        return true;
    };
    let is_measured = window::is_measured(kernel, thread, state);
    if is_measured {
        frame.is_tallied.set(1);
        kernel.add(&state.begun, 1);
    }
    is_measured
}

/// Removes the top frame if a call that begins at `sp` cannot be inside it, and returns true if so.
#[inline(always)]
fn evict(kernel: impl Kernel, hit: impl Hit, thread: &Thread, stack: &Stack, sp: u64) -> bool {
    let Some(top) = stack.top(kernel) else {
        return false;
    };
    if top.sp.get() > sp {
        return false;
    }
    let in_place = top.sp.get() == sp && !is_stale(kernel, top);
    if in_place && (continues(top, hit.probe(), sp) || is_tail_call(kernel, hit, top)) {
        return false;
    }
    kernel.abandon(thread, stack, top, sp);
    true
}

/// Whether this entry continues the call of `top`: it is a loop to the first instruction, a second
/// link set's probe in the same trap, or a part that the compiler split off.
#[inline(always)]
fn continues(top: &Frame, probe: Probe, sp: u64) -> bool {
    let again = probe.has(Probe::LOOPS) || probe.duplicates(top.probe());
    let loops = again && top.sp.get() == sp;
    let part = probe.has(Probe::PART) && !top.probe().has(Probe::PART);
    (loops || part) && top.probe().function() == probe.function()
}

/// Whether an entry at the stack pointer of `top` is a tail call, and not the next call after `top`
/// was unwound. A tail call keeps the return address, unless a uretprobe has replaced it.
#[inline(always)]
fn is_tail_call(kernel: impl Kernel, hit: impl Hit, top: &Frame) -> bool {
    let caller = top.probe();
    let known = caller.has(Probe::TAIL_CALLS)
        && (caller.function() == FunctionId::NONE && !hit.probe().has(Probe::ENCLOSES)
            || kernel.tail_calls(caller, hit.probe()));
    if caller.has(Probe::URETPROBE) {
        // A jump through a pointer is not known, but it keeps the uretprobe's trampoline, which
        // starts a page (`uprobe_get_trampoline_vaddr` in kernel/events/uprobes.c).
        known || kernel.return_address(hit.link()).is_multiple_of(4096)
    } else {
        known && top.return_address.get() == kernel.return_address(hit.link())
    }
}

/// Points `frame` at the nearest open call of `function`, if there is one.
#[inline(always)]
pub(super) fn find_outer(kernel: impl Kernel, stack: &Stack, frame: &Frame, function: FunctionId) {
    kernel.repeat(stack.depth.get() as u32, move |step| {
        let above = stack.depth.get() - u64::from(step);
        let Some(below) = stack.frame(kernel, above - 1) else {
            return false;
        };
        let found = below.probe().function() == function && !is_stale(kernel, below);
        if found {
            frame.outer.set(above);
        }
        !found
    });
}
