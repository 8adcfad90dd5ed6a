//! The big steps of the accounting, which BPF compiles as global functions (subprograms).
//!
//! The verifier checks a global function once, and other code once for each path that leads to it,
//! which takes seconds. A global function takes at most five numbers or pointers to plain data
//! (`btf_prepare_func_args` in kernel/bpf/btf.c). Call these through [`Kernel`]'s methods.

use crate::call::{self, Abandoned};
pub use crate::call::{
    complete, count_unmeasured, drop_pass, end_frame, end_pass, is_enclosed, is_in_copy,
    keep_if_slow, prepare_pass, tell_outer_call, tell_outer_pass,
};
pub use crate::fiber::{resume_next, suspend_top};
use crate::{Clock, Frame, FunctionId, Goroutine, Kernel, Reading, Stack, Thread};

#[inline(always)]
pub fn read_clock(kernel: impl Kernel, clock: &Clock, reading: &mut Reading) {
    if let Some(control) = kernel.control() {
        clock.read(kernel, control, reading);
    }
}

#[inline(always)]
pub fn read_goroutine_clock(
    kernel: impl Kernel,
    goroutine: &Goroutine,
    thread: &Thread,
    reading: &mut Reading,
) {
    goroutine.read_goroutine_clock(kernel, thread, reading);
}

/// Abandons `top`, which `sp` has left behind. At its own stack pointer, `top` is unwound.
#[inline(always)]
pub fn abandon(kernel: impl Kernel, thread: &Thread, stack: &Stack, top: &Frame, sp: u64) {
    let why = Abandoned::of(top, sp);
    let is_far = sp.wrapping_sub(top.sp.get()) > call::LARGEST_STACK_BYTES;
    if why == Abandoned::Unknown && (is_far || thread.has_other_stacks.get() != 0) {
        thread.leave_stack(top);
    }
    call::abandon(kernel, thread, stack, top, why);
}

/// Counts a dropped call in its row. `reason` is a [`crate::DropReason`].
#[inline(always)]
pub fn count_drop(kernel: impl Kernel, thread: &Thread, function: FunctionId, reason: u64) {
    if let Some(row) = thread.row(kernel, function) {
        row.count_drop(reason);
    }
}
