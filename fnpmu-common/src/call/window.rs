//! What the budget asks of a call: to be measured, to be counted at its entry, or to be left out.

use crate::{Frame, FunctionId, FunctionState, Kernel, Probe, Row, Thread, pair};

/// Whether a call that begins now in `thread` is to be measured.
#[inline(always)]
pub(super) fn is_measured(kernel: impl Kernel, thread: &Thread, state: &FunctionState) -> bool {
    let is_open = || {
        kernel
            .window()
            .is_some_and(|it| it.is_open_in(thread.pid.get()))
    };
    !state.has(FunctionState::WINDOWED) || is_open()
}

/// Whether many calls of `function` reach an exit probe without having been measured.
#[inline(always)]
pub(super) fn has_unmeasured_exits(kernel: impl Kernel, function: FunctionId) -> bool {
    let state = kernel.function_state(function);
    state.is_some_and(|state| state.has(FunctionState::WAS_WINDOWED))
}

/// Counts a call that is not measured, if its function is at the counted level.
#[inline(always)]
pub fn count_unmeasured(kernel: impl Kernel, thread: &Thread, probe: Probe) {
    let state = kernel.function_state(probe.function());
    if let Some(state) = state.filter(|state| state.has(FunctionState::COUNTED))
        && let Some(row) = thread.row(kernel, probe.function())
        && !is_repeat(row, probe)
    {
        row.add(&row.recursive_and_counted, pair(0, 1));
        kernel.add(&state.counted, 1);
    }
}

/// Counts a coroutine's first call, which is under way at `sp`, if that call is measured.
#[inline(always)]
pub fn count_start(kernel: impl Kernel, probe: Probe, sp: u64) {
    let Some(thread) = Thread::probed(kernel, probe) else {
        return;
    };
    let stack = &thread.stack;
    if probe.duplicates(Probe(stack.last_instant.replace(probe.0))) {
        return stack.last_instant.set(0);
    }
    let state = kernel.function_state(probe.function());
    if state.is_none_or(|state| is_measured(kernel, thread, state))
        && super::is_inside(kernel, probe, stack, sp)
        && let Some(row) = thread.row(kernel, probe.function())
    {
        row.add(&row.starts, 1);
    }
}

/// Counts a hit that measures nothing, so that its cost is taken out of the calls around it.
#[inline(always)]
pub fn count_stray(kernel: impl Kernel, probe: Probe) {
    if let Some(thread) = Thread::probed(kernel, probe) {
        thread.stack.count_stray_hit(kernel, probe);
    }
}

/// Whether another link set's probe has already counted this call.
///
/// While one set replaces another, both fire in each trap, the newer one first (`consumer_add` in
/// kernel/events/uprobes.c). So the first new tag is the successor's, and a hit of the old set is a
/// repeat whenever it follows one of the new.
#[inline(always)]
fn is_repeat(row: &Row, probe: Probe) -> bool {
    let ([last, replaced], tag) = (&row.tags, probe.tag() + 1);
    let before = last.replace(tag);
    if before == tag {
        replaced.set(0);
    } else if replaced.get() == tag {
        return true;
    } else {
        replaced.set(before);
    }
    false
}

/// Counts the call as ended, once. The daemon keeps a window's probes on until all its calls have.
#[inline(always)]
pub(super) fn count_end(kernel: impl Kernel, frame: &Frame) {
    if let Some(state) = leave_tally(kernel, frame) {
        kernel.add(&state.ended, 1);
    }
}

/// Returns the state that has this call in `begun`, once for each call, unless the call is stale.
#[inline(always)]
pub(super) fn leave_tally(kernel: impl Kernel, frame: &Frame) -> Option<&'static FunctionState> {
    if frame.is_tallied.get() == 0 {
        return None;
    }
    frame.is_tallied.set(0);
    let state = kernel.function_state(frame.probe().function())?;
    (frame.start_ns() >= state.from_ns.get()).then_some(state)
}

/// Whether every probed function was measured all through the call of `frame`, which ends now.
#[inline(always)]
pub(super) fn has_all_callees(kernel: impl Kernel, thread: &Thread, frame: &Frame) -> bool {
    kernel.window().is_some_and(|window| {
        window.is_open_in(thread.pid.get()) & (frame.start_ns() >= window.opened_ns.get())
    })
}

/// Whether the hooks have followed every switch of threads and goroutines since `frame` began.
#[inline(always)]
pub(super) fn was_hooked(kernel: impl Kernel, frame: &Frame) -> bool {
    let window = kernel.window();
    window.is_some_and(|window| frame.start_ns() >= window.hooked_ns.get())
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn each_trap_counts_once_while_one_link_set_replaces_another() {
        let histories: [&[&[u64]]; 4] = [
            &[&[1], &[2, 1], &[2, 1], &[2], &[2]],
            &[&[1], &[2], &[2], &[1, 2], &[1]],
            &[&[2, 1], &[2, 1], &[2], &[2]],
            &[&[0], &[15, 0], &[15], &[3, 15], &[3]],
        ];
        for traps in histories {
            let row = Row::new_zeroed();
            let counts = |tag: &u64| !is_repeat(&row, Probe::new(FunctionId(9)).tagged(*tag));
            let counted = traps.concat().into_iter().filter(counts).count();
            assert_eq!(counted, traps.len(), "{traps:?}");
        }
    }
}
