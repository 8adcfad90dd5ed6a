//! The big steps of the accounting, which BPF compiles as global functions (subprograms).
//!
//! The verifier checks a global function once, and other code once for each path that leads to it,
//! which takes seconds. A global function takes at most five numbers or pointers to plain data
//! (`btf_prepare_func_args` in kernel/bpf/btf.c). Call these through [`Kernel`]'s methods.

use crate::call::{self, Abandoned};
pub use crate::call::{
    complete, count_unmeasured, drop_pass, end_frame, end_pass, is_enclosed, keep_if_slow,
    prepare_pass,
};
use crate::{Clock, DropReason, Frame, FunctionId, Goroutine, Kernel, Reading, Stack, Thread};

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
    call::abandon(kernel, thread, stack, top, Abandoned::of(top, sp));
}

/// Counts a dropped call in its row. `reason` is a [`DropReason`].
#[inline(always)]
pub fn count_drop(kernel: impl Kernel, thread: &Thread, function: FunctionId, reason: u64) {
    if let Some(row) = thread.row(kernel, function) {
        row.add(&row.dropped[reason as usize % DropReason::ALL.len()], 1);
        kernel.log_drop(reason);
    }
}
