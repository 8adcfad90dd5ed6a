//! Finds the longest wait of each of the slowest calls, with its cause and its stack.
//!
//! A stack can be read only while its thread is the running one, which is before anyone knows how
//! long the wait will be. So it is taken at each switch inside a probed call.

use fnpmu_common::{
    Cause, Frame, Kernel, MAX_FRAMES, Map, Operand, Outcome, Place, Thread, ValueKey, WAIT_KEY,
    Wait,
};

use crate::bpf::{Bpf, owned};
use crate::keys::{KeyState, create_key_state, insertable};
use crate::maps::{self, setting};
use crate::meter::{self, Charged};
use crate::registers::Registers;
use crate::subprogs::global;
use crate::unwind;

/// `__TASK_STOPPED` and `__TASK_TRACED` in include/linux/sched.h.
const STOPPED: u64 = 4 | 8;

#[inline(always)]
pub fn are_kept() -> bool {
    setting!(keys.keeps_waits) != 0
}

/// The key of a task's second [`KeyState`]. A switch can come while a probe is using the first.
#[inline(always)]
pub const fn state_key(task: u64) -> u64 {
    task | 1
}

global! {
    if are_kept() => steps;
    fn begin_wait(thread: &[Thread]; task_state: u64);
    fn end_wait(thread: &[Thread]; task: u64, now_ns: u64);
    fn keep_wait(thread: &[Thread], frame: &[Frame]);
}

mod steps {
    use super::*;

    /// Notes where the running thread is, as it leaves the CPU. `task_state` is 0 if it is runnable.
    #[inline(always)]
    pub fn begin_wait(thread: &Thread, task_state: u64) -> Option<()> {
        let (began_ns, key) = (Bpf.now_ns(), state_key(Bpf.task()));
        let find = || maps::KEY_STATES.find(key);
        let state: &KeyState = find().or_else(|| create_key_state(key).then(find)?)?;
        let value = &state.scratch;
        state.pid.set(thread.pid.get());
        value.pid.set(thread.pid.get() as u32);
        value.length.set(0);
        value.place.set(Place::FRAMES);
        value.outcome.set(Outcome::UNKNOWN);
        state.cause.set(Cause::None.code());
        let registers = Registers::of_running_thread()?;
        let cause = match registers.system_call() {
            number @ ..=Wait::LAST_SYSTEM_CALL => Cause::SystemCall(number).code(),
            _ if task_state != 0 && task_state & STOPPED == 0 => Cause::PageFault.code(),
            _ => Cause::None.code(),
        };
        state.cause.set(cause);
        registers.save(state);
        // In a system call, the address is that of the next instruction.
        state
            .address
            .sub(Bpf.opaque((cause > Cause::PageFault.code()).into()));
        let operand = Operand {
            place: Place::FRAMES,
            limit: MAX_FRAMES as u16,
            ..Operand::default()
        };
        value
            .outcome
            .set(unwind::read_frames(state, &operand, value));
        let spent_ns = Bpf.now_ns().wrapping_sub(began_ns);
        meter::charge_time(fnpmu_common::FunctionId::NONE, Charged::Entry, spent_ns);
        Some(())
    }

    /// Keeps the wait of `task`, which is being switched to.
    #[inline(always)]
    pub fn end_wait(thread: &Thread, task: u64, now_ns: u64) -> Option<()> {
        let (state, opaque) = (maps::KEY_STATES.find(state_key(task))?, |it| Bpf.opaque(it));
        let (start_ns, wait) = thread.waiting.end(now_ns, state.cause.get());
        state.waits.forget_before(opaque, thread.busy_since_ns());
        let slot = state.waits.add(opaque, start_ns, wait)?;
        state.scratch.taken_ns.set(start_ns);
        let place = owned(ValueKey::of_wait(thread.serial.get(), slot));
        maps::KEY_VALUES.0.insert(&place.0, &state.scratch, 0).ok()
    }

    /// Keeps the longest wait of the call of `frame`, which has just become one of the slowest.
    #[inline(always)]
    pub fn keep_wait(thread: &Thread, frame: &Frame) -> Option<()> {
        let waits = &maps::KEY_STATES.find(state_key(Bpf.task()))?.waits;
        let (slot, start_ns, wait) = waits.since(|it| Bpf.opaque(it), frame.start_ns())?;
        let value = maps::KEY_VALUES.find(ValueKey::of_wait(thread.serial.get(), slot))?;
        let kept = insertable(value).filter(|it| it.taken_ns.get() == start_ns)?;
        kept.call.set(frame.start_ns());
        kept.key.set(WAIT_KEY as u8);
        kept.parent.set(wait.0);
        let place = owned(thread.last_kept.value_key(thread, frame, WAIT_KEY));
        maps::KEY_VALUES.0.insert(&place.0, kept, 0).ok()
    }
}
