//! A call's life: its entry, its exit, or the discovery that it will have none.
//!
//! Exits are matched to frames by stack pointer. Frames on a stack never have a higher stack
//! pointer than the ones below them, so a probe has only to look at the top.

mod enter;
mod exit;
mod region;
mod settle;
mod slowest;

pub use enter::enter;
pub use exit::{exit, unstack};
pub use region::{Passage, drop_pass, end_pass, pass, prepare_pass};
pub use settle::{Ending, settle};
use slowest::rank;
pub use slowest::{SLOWEST, SlowCall, SlowKey, Slowest, keep_if_slow};

use crate::{Cookie, DropReason, Frame, FunctionId, Gate, Kernel, LANES, ParkKey, Stack, Thread};

/// Two stack pointers this close are taken to be on one stack.
const SAME_STACK_BYTES: u64 = 4096;

/// The registers of a thread that has hit a probe.
pub trait Hit: Copy {
    fn cookie(self) -> Cookie;
    /// The stack pointer as it was at the function's first instruction. For Go, whose stacks
    /// move, it is relative to the top of the stack. `None` if that cannot be read.
    fn sp(self) -> Option<u64>;
    /// Valid except in a uretprobe.
    fn return_address(self) -> u64;
    /// Valid in Go code.
    fn goroutine(self) -> u64;
    /// Valid on x86-64.
    fn rflags(self) -> u64;
}

/// What becomes of an open call that the stack pointer has left behind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Unwound,
    /// Unwound, or waiting on another stack (a fiber's, or under a signal handler). It is set
    /// aside until it returns, another call takes its place or its thread ends.
    Unknown,
}

impl Fate {
    #[inline(always)]
    pub fn of(frame: &Frame, sp: u64) -> Self {
        let near = sp.wrapping_sub(frame.sp.get()) <= SAME_STACK_BYTES;
        if near || frame.cookie().has(Cookie::GO) {
            Self::Unwound
        } else {
            Self::Unknown
        }
    }
}

#[inline(always)]
fn is_stale(kernel: impl Kernel, frame: &Frame) -> bool {
    let gate = kernel.gate(frame.cookie().function());
    gate.is_some_and(|gate| frame.start_ns() < gate.from_ns.get())
}

/// The gate that has counted the call as begun, and must hear of its end. It is given only once.
#[inline(always)]
fn gate_left(kernel: impl Kernel, frame: &Frame) -> Option<&'static Gate> {
    if frame.gated.get() == 0 {
        return None;
    }
    frame.gated.set(0);
    let gate = kernel.gate(frame.cookie().function())?;
    (frame.start_ns() >= gate.from_ns.get()).then_some(gate)
}

/// Tells the daemon, which keeps a window's probes on until its calls are over.
#[inline(always)]
fn leave_gate(kernel: impl Kernel, frame: &Frame) {
    if let Some(gate) = gate_left(kernel, frame) {
        kernel.add(&gate.over, 1);
    }
}

/// Whether a probe at `sp` counts, as far as `--inside` goes.
#[inline(always)]
fn is_inside(kernel: impl Kernel, cookie: Cookie, stack: &Stack, sp: u64) -> bool {
    !cookie.has(Cookie::INSIDE) || kernel.is_enclosed(stack, sp)
}

/// Whether an enclosing function has a call open around `sp`.
#[inline(always)]
pub fn is_enclosed(kernel: impl Kernel, stack: &Stack, sp: u64) -> bool {
    let enclosing = || stack.frame(kernel, stack.top(kernel)?.enclosing.get().checked_sub(1)?);
    let (Some(call), Some(gate)) = (enclosing(), kernel.gate(FunctionId::NONE)) else {
        return false;
    };
    if call.sp.get() < sp || call.start_ns() < gate.from_ns.get() {
        return false;
    }
    // An unwound call leaves its frame, but the next call takes the place of its return address.
    // A tail callee's uretprobe does too, with a trampoline that starts a page.
    call.cookie().has(Cookie::URETPROBE | Cookie::GO)
        || (kernel.return_address_at(call.sp.get()))
            .is_none_or(|now| now == call.return_address.get() || now.is_multiple_of(4096))
}

#[inline(always)]
fn count_unwound(kernel: impl Kernel, thread: &Thread, frame: &Frame) {
    let reason = if is_stale(kernel, frame) {
        DropReason::Detached
    } else {
        DropReason::Unwound
    };
    kernel.count_drop(thread, frame.cookie().function(), reason);
}

/// Takes the top frame off the stack without completing its call.
#[inline(always)]
pub(crate) fn abandon(
    kernel: impl Kernel,
    thread: &Thread,
    stack: &Stack,
    top: &Frame,
    fate: Fate,
) {
    if let Some(outer) = outer(kernel, stack, top) {
        absorb(outer, top);
    }
    top.outer.set(0);
    leave_gate(kernel, top);
    if fate == Fate::Unwound {
        count_unwound(kernel, thread, top);
    } else {
        let key = park_key(thread, top.sp.get(), top.chain.get());
        if let Some(earlier) = kernel.parked(key) {
            count_unwound(kernel, thread, earlier);
        }
        thread.calls_elsewhere.set(1);
        if !kernel.park(key, top) {
            kernel.count_drop(thread, top.cookie().function(), DropReason::MapFull);
        }
    }
    stack.stray(kernel, top.cookie());
    stack.pop(top);
}

/// The nearest open call of the same function.
#[inline(always)]
fn outer<'a>(kernel: impl Kernel, stack: &'a Stack, frame: &Frame) -> Option<&'a Frame> {
    stack.frame(kernel, frame.outer.get().checked_sub(1)?)
}

/// Tells `outer` how much of its span `inner` has put into the function's total. Recursive calls
/// add to the total as they end, so it is right even if the outermost one never does.
#[inline(always)]
fn absorb(outer: &Frame, inner: &Frame) {
    for lane in 0..LANES {
        outer.spans[lane]
            .absorbed
            .add(inner.spans[lane].absorbed.get());
    }
}

#[inline(always)]
fn park_key(thread: &Thread, sp: u64, chain: u64) -> ParkKey {
    ParkKey {
        sp,
        pid: thread.pid.get() as u32,
        chain: chain as u32,
    }
}
