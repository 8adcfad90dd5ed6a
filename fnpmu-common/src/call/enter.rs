//! The entry probe. It does its map work first and reads the counters last.

use super::{Hit, is_stale, settle};
use crate::lane::for_events;
use crate::{
    CPU, Cookie, DropReason, FIRST_EVENT, Frame, FunctionId, Goroutine, Kernel, MAX_DEPTH, Mark,
    Reading, Stack, Thread, WALL,
};

#[inline(always)]
pub fn enter(kernel: impl Kernel, hit: impl Hit) {
    let cookie = hit.cookie();
    let Some(thread) = Thread::probed(kernel, cookie) else {
        return;
    };
    if cookie.has(Cookie::INSTANT) {
        let last = &thread.stack.last_instant;
        if cookie.duplicates(Cookie(last.get())) {
            return last.set(0);
        }
        last.set(cookie.0);
        thread.stack.stray(kernel, cookie);
        if !cookie.has(Cookie::INSIDE) || is_instant_inside(kernel, hit, thread) == Some(true) {
            settle::instant(kernel, thread, cookie);
        }
        return;
    }
    if let Err(reason) = open(kernel, hit, thread) {
        kernel.count_drop(thread, cookie.function(), reason);
    }
}

#[inline(always)]
fn is_instant_inside(kernel: impl Kernel, hit: impl Hit, thread: &Thread) -> Option<bool> {
    let stack = match hit.cookie().has(Cookie::GO) {
        true => &(kernel.goroutine(thread.goroutine_key(hit.goroutine()))?).stack,
        false => &thread.stack,
    };
    Some(kernel.is_enclosed(stack, hit.sp()?))
}

/// In Go code: the running goroutine, which is created if need be.
#[inline(always)]
pub(super) fn goroutine_of(
    kernel: impl Kernel,
    hit: impl Hit,
    thread: &Thread,
) -> Result<Option<&'static Goroutine>, DropReason> {
    if !hit.cookie().has(Cookie::GO) {
        return Ok(None);
    }
    thread.calls_elsewhere.set(1);
    let key = thread.goroutine_key(hit.goroutine());
    let found = (kernel.goroutine(key)).or_else(|| kernel.create_goroutine(key));
    found.map(Some).ok_or(DropReason::MapFull)
}

#[inline(always)]
fn open(kernel: impl Kernel, hit: impl Hit, thread: &Thread) -> Result<(), DropReason> {
    let cookie = hit.cookie();
    let sp = hit.sp().ok_or(DropReason::NoEntry)?;
    let goroutine = goroutine_of(kernel, hit, thread)?;
    let stack = goroutine.map_or(&thread.stack, |goroutine| &goroutine.stack);

    if stack.top(kernel).is_some_and(|top| top.sp.get() <= sp) {
        kernel.repeat(MAX_DEPTH, move |_| evict(kernel, hit, thread, stack, sp));
    }
    let enclosed = cookie.has(Cookie::INSIDE | Cookie::ENCLOSES) && kernel.is_enclosed(stack, sp);
    if cookie.has(Cookie::INSIDE) && !enclosed {
        stack.stray(kernel, cookie);
        return Ok(());
    }
    let (mut chain, mut functions, mut enclosing) = (0, 0, 0);
    if let Some(top) = stack.top(kernel) {
        if continues(top, cookie, sp) {
            stack.stray(kernel, cookie);
            return Ok(());
        }
        (functions, enclosing) = (top.functions.get(), top.enclosing.get());
        if top.sp.get() == sp {
            chain = top.chain.get() + 1;
        }
    }
    let depth = stack.depth.get();
    if depth >= u64::from(MAX_DEPTH) {
        stack.stray(kernel, cookie);
        return Err(DropReason::TooDeep);
    }

    let frame = stack.vacant(kernel).ok_or(DropReason::MapFull)?;
    let bit = 1 << (cookie.function().0 % 64);
    frame.sp.set(sp);
    frame.chain.set(chain);
    frame.functions.set(functions | bit);
    // An outer call outlives this one, which could be unwound unseen.
    let encloses = kernel.opaque(u64::from(cookie.has(Cookie::ENCLOSES) & !enclosed));
    (frame.enclosing).set(enclosing + (depth + 1 - enclosing) * encloses);
    frame.outer.set(0);
    if functions & bit != 0 {
        find_outer(kernel, stack, frame, cookie.function());
    }
    if !cookie.has(Cookie::URETPROBE) {
        frame.return_address.set(hit.return_address());
    }
    stack.last_exit.set(0);
    if begin(
        kernel,
        thread,
        goroutine,
        stack,
        frame,
        cookie,
        &mut Reading::new(),
    ) {
        return Ok(());
    }
    if cookie.has(Cookie::ENCLOSES) {
        // It is not measured itself, but calls inside it may be.
        frame.cookie.set(cookie.of(FunctionId::NONE).0);
        frame.outer.set(0);
    } else {
        stack.stray(kernel, cookie);
        stack.pop(frame);
    }
    Ok(())
}

/// Makes the vacant `frame` the top one, and reads the clock. False if its gate is shut.
#[inline(always)]
pub(super) fn begin(
    kernel: impl Kernel,
    thread: &Thread,
    goroutine: Option<&Goroutine>,
    stack: &Stack,
    frame: &Frame,
    cookie: Cookie,
    reading: &mut Reading,
) -> bool {
    frame.cookie.set(cookie.0);
    frame.thread.set(thread.serial.get());
    frame.gated.set(0);
    stack.depth.add(1);
    let begin = |lane: usize, value: u64| {
        let span = &frame.spans[lane];
        span.start.set(value);
        span.settled.set(stack.settled[lane].get());
        span.absorbed.set(0);
    };
    for mark in 0..Mark::COUNT {
        begin(Mark::Uretprobe.lane() + mark, stack.marks[mark].get());
    }

    let window = kernel
        .gate(cookie.function())
        .filter(|gate| gate.is_window());
    (frame.epoch).set(kernel.control().map_or(0, |control| control.epoch.get()));
    kernel.read_clock(&thread.clock, reading);
    if let Some(goroutine) = goroutine {
        kernel.follow(goroutine, thread, reading);
    }
    frame.sequence.set(reading.sequence);
    begin(WALL, reading.values[WALL]);
    begin(CPU, reading.values[CPU]);
    for_events!(event < kernel.events() => {
        begin(FIRST_EVENT + event, reading.values[FIRST_EVENT + event]);
    });
    match window {
        Some(gate) if gate.admits(reading.values[WALL]) => {
            frame.gated.set(1);
            kernel.add(&gate.begun, 1);
            true
        }
        window => window.is_none(),
    }
}

/// Removes the top frame if a call that begins at `sp` cannot be inside it.
#[inline(always)]
fn evict(kernel: impl Kernel, hit: impl Hit, thread: &Thread, stack: &Stack, sp: u64) -> bool {
    let Some(top) = stack.top(kernel) else {
        return false;
    };
    if top.sp.get() > sp {
        return false;
    }
    let in_place = top.sp.get() == sp && !is_stale(kernel, top);
    if in_place && (continues(top, hit.cookie(), sp) || is_tail_call(kernel, hit, top)) {
        return false;
    }
    kernel.abandon(thread, stack, top, sp);
    true
}

/// Whether this entry is no new call: a loop to the first instruction, a second link set's probe
/// in the same trap, or a split-off part.
#[inline(always)]
fn continues(top: &Frame, cookie: Cookie, sp: u64) -> bool {
    let again = cookie.has(Cookie::LOOPS) || cookie.duplicates(top.cookie());
    let loops = again && top.sp.get() == sp;
    let part = cookie.has(Cookie::PART) && !top.cookie().has(Cookie::PART);
    (loops || part) && top.cookie().function() == cookie.function()
}

/// An entry at the top frame's stack pointer is its tail call, or the next call after it was
/// unwound. A tail call keeps the return address, except that a uretprobe has replaced it.
#[inline(always)]
fn is_tail_call(kernel: impl Kernel, hit: impl Hit, top: &Frame) -> bool {
    let caller = top.cookie();
    let known = caller.has(Cookie::TAIL_CALLS)
        && (caller.function() == FunctionId::NONE && !hit.cookie().has(Cookie::ENCLOSES)
            || kernel.tail_calls(caller, hit.cookie()));
    if caller.has(Cookie::URETPROBE) {
        // A jump through a pointer is not known. The kernel's trampoline starts a page.
        known || hit.return_address().is_multiple_of(4096)
    } else {
        known && top.return_address.get() == hit.return_address()
    }
}

#[inline(always)]
fn find_outer(kernel: impl Kernel, stack: &Stack, frame: &Frame, function: FunctionId) {
    kernel.repeat(stack.depth.get() as u32, move |step| {
        let above = stack.depth.get() - u64::from(step);
        let Some(below) = stack.frame(kernel, above - 1) else {
            return false;
        };
        let found = below.cookie().function() == function && !is_stale(kernel, below);
        if found {
            frame.outer.set(above);
        }
        !found
    });
}
