//! The exit probe. It reads the counters first and does its map work after.

use super::complete::ExitHit;
use super::{Hit, check_slowest, suspended_key};
use crate::{
    Clock, Cookie, DropReason, Frame, FunctionState, GoroutineKey, Kernel, MAX_DEPTH, Map, Stack,
    Thread,
};

#[inline(always)]
pub fn exit(kernel: impl Kernel, hit: impl Hit) {
    let cookie = hit.cookie();
    let Some(thread) = Thread::probed(kernel, cookie) else {
        return;
    };
    if !cookie.is_taken(hit.rflags()) {
        return thread.stack.count_stray_hit(kernel, cookie);
    }
    // A function that is probed in windows has many exits without an entry. They are no drops.
    let in_window = || {
        kernel
            .function_state(cookie.function())
            .is_some_and(FunctionState::is_window)
    };
    if close(kernel, hit, thread).is_none() && !cookie.has(Cookie::BORROWED) && !in_window() {
        kernel.count_drop(thread, cookie.function(), DropReason::NoEntry);
    }
}

/// Ends the calls at this exit. Returns `None` if the exit belongs to no known call.
#[inline(always)]
fn close(kernel: impl Kernel, hit: impl Hit, thread: &Thread) -> Option<()> {
    let cookie = hit.cookie();
    let mut exit = ExitHit::at(cookie);
    kernel.read_clock(&thread.clock, &mut exit.reading);
    let sp = hit.sp()?;
    exit.sp = sp;
    if !cookie.has(Cookie::RETURNED) {
        exit.return_address = hit.return_address();
    }
    let key = thread.goroutine_key(hit.goroutine());
    let (clock, stack) = if cookie.has(Cookie::GO) {
        let goroutine = kernel.goroutines().find(key)?;
        kernel.read_goroutine_clock(goroutine, thread, &mut exit.reading);
        (&goroutine.clock, &goroutine.stack)
    } else {
        (&thread.clock, &thread.stack)
    };

    let mut step = || kernel.end_frame(thread, clock, stack, &mut exit);
    // The first step is nearly always the only one, and is quicker outside the loop.
    if step() {
        kernel.repeat(2 * MAX_DEPTH, |_| step());
    }
    let accounted = exit.ended != 0 || stack.last_exit.get() == sp;
    stack.last_exit.set(sp);
    if !accounted {
        stack.count_stray_hit(kernel, cookie);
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
        kernel.goroutines().remove(goroutine);
    }
}

/// Completes or abandons one frame, and returns whether there may be another. A return ends every
/// call at its stack pointer: the function's own, and those that reached it by tail calls.
#[inline(always)]
pub fn end_frame(
    kernel: impl Kernel,
    thread: &Thread,
    clock: &Clock,
    stack: &Stack,
    exit: &mut ExitHit,
) -> bool {
    let sp = exit.sp;
    match stack.top(kernel) {
        Some(top) if top.sp.get() < sp => {
            kernel.abandon(thread, stack, top, sp);
            true
        }
        Some(top) if top.sp.get() == sp => {
            let own = !exit.cookie.has(Cookie::BORROWED)
                && exit.cookie.function() == top.cookie().function();
            if !own && exit.ended == 0 && returns_elsewhere(exit, top) {
                return false;
            }
            exit.suspended = 0;
            kernel.complete(thread, clock, stack, top, exit);
            check_slowest(kernel, thread, clock, top, exit);
            exit.ended += 1;
            stack.pop(top);
            top.chain.get() != 0
        }
        _ => {
            let key = suspended_key(thread, sp, exit.ended.into());
            let Some(frame) = kernel.suspended().find(key) else {
                return false;
            };
            if returns_elsewhere(exit, frame) {
                return false;
            }
            exit.suspended = 1;
            kernel.complete(thread, clock, stack, frame, exit);
            check_slowest(kernel, thread, clock, frame, exit);
            exit.ended += 1;
            kernel.suspended().remove(key);
            true
        }
    }
}

/// Whether the frame was unwound, and this return is that of an unseen call in its place.
#[inline(always)]
fn returns_elsewhere(exit: &ExitHit, frame: &Frame) -> bool {
    !frame.cookie().has(Cookie::URETPROBE)
        && !exit.cookie.has(Cookie::RETURNED)
        && frame.return_address.get() != exit.return_address
}
