//! The exit probe. It reads the counters first and does its map work after.

use super::settle::Ending;
use super::{Hit, park_key, rank};
use crate::{
    Clock, Cookie, DropReason, Frame, Gate, GoroutineKey, Kernel, MAX_DEPTH, Stack, Thread,
};

#[inline(always)]
pub fn exit(kernel: impl Kernel, hit: impl Hit) {
    let cookie = hit.cookie();
    let Some(thread) = Thread::probed(kernel, cookie) else {
        return;
    };
    if !cookie.is_taken(hit.rflags()) {
        return thread.stack.stray(kernel, cookie);
    }
    // Around a window, exits without an entry are the rule.
    let in_window = || kernel.gate(cookie.function()).is_some_and(Gate::is_window);
    if close(kernel, hit, thread).is_none() && !cookie.has(Cookie::BORROWED) && !in_window() {
        kernel.count_drop(thread, cookie.function(), DropReason::NoEntry);
    }
}

/// `None` if the exit belongs to no call that has been accounted for.
#[inline(always)]
fn close(kernel: impl Kernel, hit: impl Hit, thread: &Thread) -> Option<()> {
    let cookie = hit.cookie();
    let mut ending = Ending::at(cookie);
    kernel.read_clock(&thread.clock, &mut ending.reading);
    let sp = hit.sp()?;
    ending.sp = sp;
    if !cookie.has(Cookie::RETURNED) {
        ending.return_address = hit.return_address();
    }
    let key = thread.goroutine_key(hit.goroutine());
    let (clock, stack) = if cookie.has(Cookie::GO) {
        let goroutine = kernel.goroutine(key)?;
        kernel.follow(goroutine, thread, &mut ending.reading);
        (&goroutine.clock, &goroutine.stack)
    } else {
        (&thread.clock, &thread.stack)
    };

    let mut step = || kernel.unstack(thread, clock, stack, &mut ending);
    // The first step is nearly always the only one, and is quicker outside the loop.
    if step() {
        kernel.repeat(2 * MAX_DEPTH, |_| step());
    }
    let accounted = ending.ended != 0 || stack.last_exit.get() == sp;
    stack.last_exit.set(sp);
    if !accounted {
        stack.stray(kernel, cookie);
    }
    // A call that found the stack full was counted as a drop at its entry.
    let full = stack.depth.get() >= u64::from(MAX_DEPTH);
    if cookie.has(Cookie::GO) {
        release_if_idle(kernel, key, stack);
    }
    (accounted || full).then_some(())
}

#[inline(always)]
pub(super) fn release_if_idle(kernel: impl Kernel, goroutine: GoroutineKey, stack: &Stack) {
    if !stack.is_in_use() {
        stack.release(kernel);
        kernel.remove_goroutine(goroutine);
    }
}

/// Deals with one frame, and returns whether there may be another. A return ends every call at
/// its stack pointer: the function's own, and those that reached it by tail calls.
#[inline(always)]
pub fn unstack(
    kernel: impl Kernel,
    thread: &Thread,
    clock: &Clock,
    stack: &Stack,
    ending: &mut Ending,
) -> bool {
    let sp = ending.sp;
    match stack.top(kernel) {
        Some(top) if top.sp.get() < sp => {
            kernel.abandon(thread, stack, top, sp);
            true
        }
        Some(top) if top.sp.get() == sp => {
            let own = !ending.cookie.has(Cookie::BORROWED)
                && ending.cookie.function() == top.cookie().function();
            if !own && ending.ended == 0 && returns_elsewhere(ending, top) {
                return false;
            }
            ending.parked = 0;
            kernel.settle(thread, clock, stack, top, ending);
            rank(kernel, thread, clock, top, ending);
            ending.ended += 1;
            stack.pop(top);
            top.chain.get() != 0
        }
        _ => {
            let key = park_key(thread, sp, ending.ended.into());
            let Some(frame) = kernel.parked(key) else {
                return false;
            };
            if returns_elsewhere(ending, frame) {
                return false;
            }
            ending.parked = 1;
            kernel.settle(thread, clock, stack, frame, ending);
            rank(kernel, thread, clock, frame, ending);
            ending.ended += 1;
            kernel.remove_parked(key);
            true
        }
    }
}

/// Whether the frame was unwound, and this return is that of an unseen call in its place.
#[inline(always)]
fn returns_elsewhere(ending: &Ending, frame: &Frame) -> bool {
    !frame.cookie().has(Cookie::URETPROBE)
        && !ending.cookie.has(Cookie::RETURNED)
        && frame.return_address.get() != ending.return_address
}
