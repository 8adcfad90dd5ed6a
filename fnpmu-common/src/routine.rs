//! The big steps of the accounting, which the BPF side compiles as global functions.
//!
//! The verifier checks a global function once, and anything else once for each path that leads to
//! it, which takes seconds. It passes only numbers and pointers to plain data, five at most. The
//! accounting reaches these through [`Kernel`]'s methods of the same names.

use crate::call::{self, Fate};
pub use crate::call::{
    drop_pass, end_pass, is_enclosed, keep_if_slow, prepare_pass, settle, unstack,
};
use crate::{Clock, DropReason, Frame, FunctionId, Goroutine, Kernel, Reading, Stack, Thread};

#[inline(always)]
pub fn read_clock(kernel: impl Kernel, clock: &Clock, reading: &mut Reading) {
    if let Some(control) = kernel.control() {
        clock.read(kernel, control, reading);
    }
}

#[inline(always)]
pub fn follow(kernel: impl Kernel, goroutine: &Goroutine, thread: &Thread, reading: &mut Reading) {
    goroutine.follow(kernel, thread, reading);
}

/// `sp` is the stack pointer that has left `top` behind. With `top`'s own, it is unwound for sure.
#[inline(always)]
pub fn abandon(kernel: impl Kernel, thread: &Thread, stack: &Stack, top: &Frame, sp: u64) {
    call::abandon(kernel, thread, stack, top, Fate::of(top, sp));
}

/// `reason` is a [`DropReason`].
#[inline(always)]
pub fn count_drop(kernel: impl Kernel, thread: &Thread, function: FunctionId, reason: u64) {
    if let Some(row) = thread.row(kernel, function) {
        row.add(&row.dropped[reason as usize % DropReason::ALL.len()], 1);
    }
}
