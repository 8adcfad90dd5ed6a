//! Keeps a uprobe's program on the stack of its thread.

use core::ffi::c_void;
use core::ptr::null_mut;

use aya_ebpf::helpers::generated::bpf_tail_call;

/// Since Linux 6.13 a tracing program gets one private stack for each CPU. But a uprobe's program
/// can be preempted by another run of itself, which then overwrites that stack, and the kernel can
/// crash on a pointer that was kept there. A program that has a tail call gets no private stack
/// (`check_max_stack_depth` in kernel/bpf/verifier.c).
///
/// `never` must come from read-only data, so that the verifier removes the call and the compiler
/// does not. Every uprobe's program that uses the stack must begin with this.
#[inline(always)]
pub fn keep_on_thread(context: *mut c_void, never: bool) {
    if never {
        // SAFETY: the verifier would refuse this call if it could be reached.
        unsafe { bpf_tail_call(context, null_mut(), 0) };
    }
}
