//! The exit probe. It reads the counters first and does its map work after.

use super::settle::Ending;
use super::{Fate, Hit, abandon, park_key};
use crate::{Cookie, DropReason, Kernel, MAX_DEPTH, Mark, Reading, Thread};

#[inline(always)]
pub fn exit(kernel: impl Kernel, hit: impl Hit) {
    let cookie = hit.cookie();
    let Some(thread) = Thread::probed(kernel, cookie) else {
        return;
    };
    if !cookie.is_taken(hit.rflags()) {
        return thread.stack.mark(Mark::Stray, 1);
    }
    if close(kernel, hit, thread).is_none() && !cookie.has(Cookie::BORROWED) {
        thread.count_drop(kernel, cookie.function(), DropReason::NoEntry);
    }
}

/// `None` if the exit belongs to no call that has been accounted for.
#[inline(always)]
fn close(kernel: impl Kernel, hit: impl Hit, thread: &Thread) -> Option<()> {
    let cookie = hit.cookie();
    let control = kernel.control()?;
    let mut reading = Reading::new();
    thread.clock.read(kernel, control, &mut reading);
    let sp = hit.sp()?;
    let key = thread.goroutine_key(hit.goroutine());
    let (clock, stack) = if cookie.has(Cookie::GO) {
        let goroutine = kernel.goroutine(key)?;
        goroutine.follow(kernel, thread, &mut reading);
        (&goroutine.clock, &goroutine.stack)
    } else {
        (&thread.clock, &thread.stack)
    };

    let ending = Ending {
        thread,
        clock,
        stack,
        control,
        reading,
        cookie,
        sp,
    };
    let repeated = stack.last_exit.get() == sp;
    stack.last_exit.set(0);
    kernel.repeat(2 * MAX_DEPTH, |_| step(kernel, &ending));
    let found = stack.last_exit.get() != 0;
    stack.last_exit.set(sp);
    if !found && !repeated {
        stack.mark(Mark::Stray, 1);
    }
    // A call that found the stack full was counted as a drop at its entry.
    let full = stack.depth.get() >= u64::from(MAX_DEPTH);
    if cookie.has(Cookie::GO) && stack.depth.get() == 0 {
        stack.release(kernel);
        kernel.remove_goroutine(key);
    }
    (found || repeated || full).then_some(())
}

/// Deals with one frame, and returns whether there may be another. A return ends every call at
/// its stack pointer: the function's own, and those that reached it by tail calls.
///
/// `last_exit` counts the calls ended so far. The verifier would not converge on a local.
#[inline(always)]
fn step(kernel: impl Kernel, ending: &Ending) -> bool {
    let Ending {
        thread, stack, sp, ..
    } = *ending;
    let ended = stack.last_exit.get();
    let key = park_key(thread, sp, ended);
    let (frame, parked) = match stack.top(kernel) {
        Some(top) if top.sp.get() < sp => {
            abandon(kernel, thread, stack, top, Fate::of(top, sp));
            return true;
        }
        Some(top) if top.sp.get() == sp => (top, false),
        _ => match kernel.parked(key) {
            Some(frame) => (frame, true),
            None => return false,
        },
    };
    ending.settle(kernel, frame, parked, ended == 0);
    stack.last_exit.set(ended + 1);
    if parked {
        kernel.remove_parked(key);
        return true;
    }
    stack.pop(frame);
    frame.chain.get() != 0
}
