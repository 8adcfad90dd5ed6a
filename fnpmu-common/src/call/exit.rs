//! The exit probe. It reads the counters first and does its map work after.

use super::complete::ExitHit;
use super::window::has_unmeasured_exits;
use super::{Hit, check_slowest, suspended_key};
use crate::{Clock, DropReason, Frame, GoroutineKey, Kernel, MAX_DEPTH, Map, Probe, Stack, Thread};

#[inline(always)]
pub fn exit(kernel: impl Kernel, hit: impl Hit) {
    let probe = hit.probe();
    let Some(thread) = Thread::probed(kernel, probe) else {
        return;
    };
    let Some(remaining) = hit.epilogue().remaining(hit.rflags()) else {
        return thread.stack.count_stray_hit(kernel, probe);
    };
    let closed = close(kernel, hit, thread, probe.moved_past(remaining));
    if closed.is_none()
        && !probe.has(Probe::BORROWED)
        && !has_unmeasured_exits(kernel, probe.function())
    {
        kernel.count_drop(thread, probe.function(), DropReason::NoEntry);
    }
}

/// Ends the calls at this exit. Returns `None` if the exit belongs to no known call.
#[inline(always)]
fn close(kernel: impl Kernel, hit: impl Hit, thread: &Thread, probe: Probe) -> Option<()> {
    let mut exit = ExitHit::at(probe);
    kernel.read_clock(&thread.clock, &mut exit.reading);
    let sp = hit.sp()?;
    exit.sp = sp;
    exit.link = hit.link();
    let key = thread.goroutine_key(hit.goroutine());
    let (clock, stack) = if probe.has(Probe::GO) {
        let goroutine = kernel.goroutines().find(key)?;
        kernel.read_goroutine_clock(goroutine, thread, &mut exit.reading);
        (&goroutine.clock, &goroutine.stack)
    } else {
        (&thread.clock, &thread.stack)
    };

    hit.prepare_ends(thread);
    hit.read_result(thread, stack);
    // A plain loop, since a callback would take a frame of the BPF stack, which has no room for it.
    for _ in 0..2 * MAX_DEPTH {
        if !kernel.end_frame(thread, clock, stack, &mut exit) {
            break;
        }
    }
    let accounted = exit.ended != 0 || stack.last_exit.get() == sp;
    stack.last_exit.set(sp);
    if !accounted {
        stack.count_stray_hit(kernel, probe);
    }
    // A call that found the stack full was counted as a drop at its entry.
    let full = stack.depth.get() >= u64::from(MAX_DEPTH);
    if probe.has(Probe::GO) {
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
            if exit.ended == 0 && !is_own(exit, top) && !returns_from(kernel, exit, top) {
                // If the call is still open, its own probe fires in this trap too.
                if top.return_address.get() == 0 {
                    stack.last_exit.set(sp);
                }
                return false;
            }
            exit.suspended = 0;
            kernel.end_group(thread, stack, top);
            kernel.complete(thread, clock, stack, top, exit);
            check_slowest(kernel, thread, clock, top, exit);
            if stack.passes.get() != 0 && top.outer.get() == 0 {
                kernel.tell_outer_pass(thread, stack, top);
            }
            exit.ended += 1;
            stack.pop(top);
            top.chain.get() != 0
        }
        _ => {
            let key = suspended_key(thread, sp, exit.ended.into());
            let Some(frame) = kernel.suspended().find(key) else {
                return false;
            };
            let has_only_own_exits = frame.return_address.get() == 0;
            if !(has_only_own_exits && is_own(exit, frame) || returns_from(kernel, exit, frame)) {
                return false;
            }
            frame.outer.set(0);
            exit.suspended = u32::from(!thread.was_on_signal_stack(frame));
            if exit.suspended != 0 {
                thread.has_other_stacks.set(1);
                thread.clock.leave_stack();
            }
            kernel.end_group(thread, stack, frame);
            kernel.complete(thread, clock, stack, frame, exit);
            check_slowest(kernel, thread, clock, frame, exit);
            exit.ended += 1;
            kernel.suspended().remove(key);
            true
        }
    }
}

/// Whether only calls of the frame's function pass this exit.
#[inline(always)]
fn is_own(exit: &ExitHit, frame: &Frame) -> bool {
    !exit.probe.has(Probe::BORROWED) && exit.probe.function() == frame.probe().function()
}

/// Whether this return is the frame's. If the frame was unwound, it is that of an unseen call in
/// its place, which returns elsewhere. A uretprobe hides the address, but survives no unwinding.
#[inline(always)]
fn returns_from(kernel: impl Kernel, exit: &ExitHit, frame: &Frame) -> bool {
    let kept = frame.return_address.get();
    frame.probe().has(Probe::URETPROBE)
        || exit.probe.has(Probe::RETURNED)
        || kept != 0 && kept == kernel.return_address(exit.link)
}
