//! Inlined copies of a function. Each run of one is a pass, which goes to the function's own row.
//!
//! A copy's probes know the stack pointer with which the function that holds it was entered. So an
//! end finds its own pass, and passes can be ordered with calls. Passes and calls of one function
//! are on two stacks, but recursion can nest them in each other.

use super::{add_to_outer, is_stale};
use crate::{Frame, FunctionId, Kernel, Map, Probe, RegionKey, Stack, Thread, pair};

/// The innermost open pass through a copy of `function`, if it holds a call at `sp`.
#[inline(always)]
fn pass_around(
    kernel: impl Kernel,
    calls: &Stack,
    function: FunctionId,
    sp: u64,
) -> Option<&'static Frame> {
    let key = RegionKey::new(calls.pass_owner.get(), function);
    let pass = kernel.region_stacks().find(key)?.stack.top(kernel)?;
    (pass.sp.get() >= sp && !is_stale(kernel, pass)).then_some(pass)
}

/// Whether a call at `sp` is inside a copy of its function, which is itself at `outer_sp` or deeper.
#[inline(always)]
pub fn is_in_copy(
    kernel: impl Kernel,
    calls: &Stack,
    function: FunctionId,
    sp: u64,
    outer_sp: u64,
) -> bool {
    pass_around(kernel, calls, function, sp).is_some_and(|pass| pass.sp.get() <= outer_sp)
}

/// Tells the copy around a completed call what that has added to their function's total.
#[inline(always)]
pub fn tell_outer_pass(kernel: impl Kernel, thread: &Thread, calls: &Stack, call: &Frame) {
    if let Some(pass) = pass_around(kernel, calls, call.probe().function(), call.sp.get()) {
        add_recursion(kernel, thread, pass, call);
    }
}

/// Tells the call around a completed pass what that has added to their function's total and `self`.
#[inline(always)]
pub fn tell_outer_call(kernel: impl Kernel, thread: &Thread, calls: &Stack, pass: &Frame) {
    let depth = pass.enclosing.get();
    let call = depth.checked_sub(1).and_then(|it| calls.frame(kernel, it));
    let Some(call) = call.filter(|it| it.probe().function() == pass.probe().function()) else {
        return;
    };
    add_recursion(kernel, thread, call, pass);
    // A probed function in between takes the whole pass out of the call's `self` by itself.
    if depth == calls.depth.get() {
        for quantity in crate::Quantity::all() {
            let own = pass.spans[quantity].self_sum.get();
            call.spans[quantity].self_sum.sub(own);
        }
    }
}

#[inline(always)]
fn add_recursion(kernel: impl Kernel, thread: &Thread, outer: &Frame, inner: &Frame) {
    add_to_outer(outer, inner);
    if let Some(row) = thread.row(kernel, inner.probe().function()) {
        row.add(&row.recursive_and_counted, pair(1, 0));
    }
}

/// Points a pass that is about to begin at the call of its function that is nearer than any pass.
#[inline(always)]
pub(super) fn find_outer_call(
    kernel: impl Kernel,
    calls: &Stack,
    passes: &Stack,
    pass: &Frame,
    function: FunctionId,
) {
    let bit = 1 << (function.0 % 64);
    if (calls.top(kernel)).is_none_or(|top| top.functions.get() & bit == 0) {
        return;
    }
    let outer_pass = pass.outer.replace(0);
    super::enter::find_outer(kernel, calls, pass, function);
    let depth = pass.outer.replace(outer_pass);
    if passes.top(kernel).map_or(0, |outer| outer.chain.get()) < depth {
        pass.enclosing.set(depth);
        pass.outer.set(0);
    }
}

/// Follows the copies of the function that `--inside` names, whether or not they are measured.
#[inline(always)]
pub(super) fn enclose(kernel: impl Kernel, calls: &Stack, probe: Probe, sp: u64) {
    if probe.has(Probe::ENDS) && calls.enclosing_sp.get() <= sp {
        calls.enclosing_sp.set(0);
    }
    if probe.has(Probe::BEGINS) && !is_enclosed_by_copy(kernel, calls, sp) {
        calls.enclosing_sp.set(sp);
        calls.enclosing_ns.set(kernel.now_ns());
    }
}

/// Whether a copy of the function that `--inside` names is running around `sp`.
#[inline(always)]
pub(super) fn is_enclosed_by_copy(kernel: impl Kernel, calls: &Stack, sp: u64) -> bool {
    if calls.enclosing_sp.get() < sp {
        calls.enclosing_sp.set(0);
        return false;
    }
    let state = kernel.function_state(FunctionId::NONE);
    state.is_some_and(|state| calls.enclosing_ns.get() >= state.from_ns.get())
}
