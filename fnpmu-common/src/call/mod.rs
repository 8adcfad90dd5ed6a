//! A call's life: its entry, its exit, or the discovery that it will have none.
//!
//! Exits are matched to frames by stack pointer. Frames on a stack never have a higher stack
//! pointer than the ones below them, so a probe has only to look at the top.

mod complete;
mod copy;
mod enter;
mod exit;
mod region;
mod restart;
mod slowest;
mod window;

pub use complete::{ExitHit, complete};
pub use copy::{is_in_copy, tell_outer_call, tell_outer_pass};
pub use enter::enter;
pub use exit::{end_frame, exit};
pub use region::{RegionKey, RegionStack, drop_pass, end_pass, pass, prepare_pass};
use restart::is_restart;
pub use restart::{Fault, fault};
use slowest::check_slowest;
pub use slowest::{Kept, SLOWEST, SlowCall, SlowKey, Slowest, keep_if_slow};
pub use window::{count_start, count_stray, count_unmeasured};

use crate::{
    DropReason, Epilogue, Frame, FunctionId, Kernel, Map, Probe, Quantity, Stack, SuspendedKey,
    Thread,
};

/// Two stack pointers this close are taken to be on one stack.
pub(crate) const SAME_STACK_BYTES: u64 = 4096;
/// Two that are further apart than Linux's default limit on a stack are taken to be on two.
pub(crate) const LARGEST_STACK_BYTES: u64 = 8 << 20;

/// The registers of a thread that has hit a probe.
pub trait Hit: Copy {
    fn probe(self) -> Probe;
    fn epilogue(self) -> &'static Epilogue;
    /// The address of the probed instruction.
    fn address(self) -> u64;
    /// A hash of the general-purpose registers.
    fn register_hash(self) -> u64;
    /// The stack pointer as it was at the function's first instruction, or `None` if it cannot be
    /// read. Go moves its stacks, so there it is relative to the top of the stack.
    fn sp(self) -> Option<u64>;
    /// What [`Kernel::return_address`] needs to find the function's return address. It is not
    /// valid in a uretprobe.
    fn link(self) -> u64;
    /// The address of the running goroutine's `g`. It is valid only in Go code.
    fn goroutine(self) -> u64;
    /// The flags register. It is valid only on x86-64.
    fn rflags(self) -> u64;

    /// Reads the keys that this probe leaves for the thread's later calls.
    fn read_sources(self, _thread: &Thread) {}
    /// Sets the group of a call that is about to begin, by the keys that it has here.
    fn begin_group(self, _thread: &Thread, _calls: &Stack, _frame: &Frame) {}
    /// Prepares [`Kernel::end_group`]. It comes before any call or pass ends here.
    fn prepare_ends(self, _thread: &Thread) {}
    /// Reads the result of the calls that end here.
    fn read_result(self, _thread: &Thread, _calls: &Stack) {}
}

/// Why the stack pointer has left an open call behind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Abandoned {
    Unwound,
    /// The call was unwound, or waits on another stack (a fiber's, or under a signal handler). Its
    /// frame is suspended until it returns, another call takes its place or its thread ends.
    Unknown,
}

impl Abandoned {
    #[inline(always)]
    pub fn of(frame: &Frame, sp: u64) -> Self {
        let near = sp.wrapping_sub(frame.sp.get()) <= SAME_STACK_BYTES;
        if near || frame.probe().has(Probe::GO) {
            Self::Unwound
        } else {
            Self::Unknown
        }
    }
}

#[inline(always)]
fn is_stale(kernel: impl Kernel, frame: &Frame) -> bool {
    let state = kernel.function_state(frame.probe().function());
    state.is_some_and(|state| frame.start_ns() < state.from_ns.get())
}

/// Whether `--inside` lets a probe at `sp` count.
#[inline(always)]
fn is_inside(kernel: impl Kernel, probe: Probe, stack: &Stack, sp: u64) -> bool {
    !probe.has(Probe::INSIDE) || kernel.is_enclosed(stack, sp)
}

/// Whether the function that `--inside` names is running around `sp`.
#[inline(always)]
pub fn is_enclosed(kernel: impl Kernel, stack: &Stack, sp: u64) -> bool {
    if copy::is_enclosed_by_copy(kernel, stack, sp) {
        return true;
    }
    let enclosing = || stack.frame(kernel, stack.top(kernel)?.enclosing.get().checked_sub(1)?);
    let (Some(call), Some(state)) = (enclosing(), kernel.function_state(FunctionId::NONE)) else {
        return false;
    };
    if call.sp.get() < sp || call.start_ns() < state.from_ns.get() {
        return false;
    }
    // An unwound call leaves its frame, but the next call overwrites its return address. So does a
    // tail callee's uretprobe, with the page-aligned trampoline, and that call is still open.
    call.probe().has(Probe::URETPROBE | Probe::GO)
        || kernel
            .return_address_at(call.sp.get())
            .is_none_or(|now| now == call.return_address.get() || now.is_multiple_of(4096))
}

#[inline(always)]
fn count_unwound(kernel: impl Kernel, thread: &Thread, frame: &Frame) {
    let reason = if is_stale(kernel, frame) {
        DropReason::Detached
    } else {
        DropReason::Unwound
    };
    kernel.count_drop(thread, frame.probe().function(), reason);
}

/// Takes the top frame off the stack without completing its call.
#[inline(always)]
pub(crate) fn abandon(
    kernel: impl Kernel,
    thread: &Thread,
    stack: &Stack,
    top: &Frame,
    why: Abandoned,
) {
    if let Some(outer) = outer(kernel, stack, top) {
        add_to_outer(outer, top);
    }
    top.outer.set(0);
    window::count_end(kernel, top);
    if why == Abandoned::Unwound {
        count_unwound(kernel, thread, top);
    } else {
        let key = suspended_key(thread, top.sp.get(), top.chain.get());
        if let Some(earlier) = kernel.suspended().find(key) {
            count_unwound(kernel, thread, earlier);
        }
        thread.calls_elsewhere.set(1);
        match kernel.suspended().find_or_create(key) {
            Some(suspended) => suspended.copy_from(kernel, top),
            None => kernel.count_drop(thread, top.probe().function(), DropReason::MapFull),
        }
    }
    stack.count_stray_hit(kernel, top.probe());
    stack.pop(top);
}

/// The nearest open call of the same function below `frame`.
#[inline(always)]
fn outer<'a>(kernel: impl Kernel, stack: &'a Stack, frame: &Frame) -> Option<&'a Frame> {
    stack.frame(kernel, frame.outer.get().checked_sub(1)?)
}

/// Tells `outer` how much `inner` has already added to their function's total. Recursive calls add
/// to the total as they end, so the total is right even if the outermost call never ends.
#[inline(always)]
fn add_to_outer(outer: &Frame, inner: &Frame) {
    for quantity in Quantity::all() {
        outer.spans[quantity]
            .in_total
            .add(inner.spans[quantity].in_total.get());
    }
}

#[inline(always)]
pub(crate) fn suspended_key(thread: &Thread, sp: u64, chain: u64) -> SuspendedKey {
    SuspendedKey {
        sp,
        pid: thread.pid.get() as u32,
        chain: chain as u32,
    }
}
