//! Finds each call's group, by the keys of `--by`, and keeps those of `--show`.
//!
//! A probe copies its registers into the thread's [`KeyState`], and global functions do the rest. A
//! call's own keys are read at its entry. Its result, and values from other functions, are taken
//! when it ends: a request's handler calls the parser that names the request.

use aya_ebpf::bindings::{BPF_ANY, BPF_NOEXIST};
use fnpmu_common::{
    Frame, FunctionId, GROUP_KEYS, GroupId, Hit, KEYS, Kernel, Map, Operand, Outcome, Place, Probe,
    Stack, Thread, Value, ValueKey, Word, mix,
};

use crate::bpf::{Bpf, fetch_add, owned};
use crate::maps::{self, setting};
use crate::meter::{self, Charged};
use crate::subprogs::global;
use crate::unwind::Walk;
use crate::values::read_key;

/// A probe that took longer was preempted, which is not what its keys cost.
const LONGEST_READING_NS: u64 = 50_000;
/// Timing would add over a tenth to keys that take less than this, so only some of those are timed.
const QUICK_READING_NS: u64 = 1_000;
const QUICK_READINGS_PER_TIMING: u64 = 16;

/// One thread's working memory, which the BPF stack has no room for.
#[repr(C)]
pub struct KeyState {
    /// By their numbers in instructions.
    pub registers: [Word; 32],
    pub address: Word,
    probe: Word,
    pub operands: Word,
    /// The running goroutine's `g`, or 0.
    goroutine: Word,
    pub pid: Word,
    /// How many calls have begun, and what the keys took in the last that was timed.
    calls: Word,
    last_reading_ns: Word,
    /// When the keys of the running probe were begun, or 0 if they are not timed.
    began_ns: Word,
    pub scratch: Value,
    pub walk: Walk,
    /// In a thread's state for waits: the cause of the present one, and the earlier ones.
    pub cause: Word,
    pub waits: fnpmu_common::LongestWaits,
}

#[inline(always)]
pub fn are_used() -> bool {
    setting!(keys.max_groups) != 0
}

#[inline(always)]
fn running() -> Option<&'static KeyState> {
    maps::KEY_STATES.find(Bpf.task())
}

impl KeyState {
    /// Finds or creates the running thread's, and notes whose probe has been hit.
    #[inline(always)]
    pub fn of(thread: &Thread, hit: impl Hit) -> Option<&'static Self> {
        let state = running().or_else(|| create_key_state(Bpf.task()).then(running)?)?;
        state.probe.set(hit.probe().0);
        state.pid.set(thread.pid.get());
        let is_go = Bpf.opaque(hit.probe().has(Probe::GO).into());
        state.goroutine.set(hit.goroutine() * is_go);
        Some(state)
    }

    #[inline(always)]
    pub fn function(&self) -> FunctionId {
        Probe(self.probe.get()).function()
    }

    #[inline(always)]
    pub fn operand(&self, key: u32) -> Option<&'static Operand> {
        let operands = maps::KEY_OPERANDS.0.get(self.operands.get() as u32)?;
        operands.get(Bpf.opaque(key.into()) as usize)
    }

    #[inline(always)]
    fn latest(&self, thread: &Thread, key: u32) -> ValueKey {
        match self.goroutine.get() {
            0 => ValueKey::latest(thread.serial.get(), 0, key as usize),
            g => ValueKey::latest(g, thread.pid.get() as u32, key as usize),
        }
    }

    /// The one value that the thread has had for a call since `start_ns`, which ends now.
    #[inline(always)]
    fn current(&self, thread: &Thread, key: u32, start_ns: u64) -> Option<&'static Value> {
        let value = maps::KEY_VALUES.find(self.latest(thread, key))?;
        if value.is_source.get() == 0 {
            return (value.taken_ns.get() >= start_ns).then_some(value);
        }
        // The source must have been probed ever since, or a later value may have been missed.
        let since_ns = start_ns.min(value.taken_ns.get());
        let limits_ns = [
            Bpf.function_state(FunctionId(value.function.get()))?
                .from_ns
                .get(),
            Bpf.function_state(FunctionId::NONE)?.from_ns.get(),
            thread.switched_fiber_ns.get(),
        ];
        let is_fresh = limits_ns.iter().all(|limit_ns| since_ns >= *limit_ns);
        (is_fresh && value.changed_before_ns.get() <= start_ns).then_some(value)
    }

    #[inline(always)]
    fn unknown(&self) -> &Value {
        self.scratch.outcome.set(Outcome::UNKNOWN);
        self.scratch.hash.set(0);
        &self.scratch
    }

    /// Charges what keys have taken, and takes it out of the calls around this probe.
    #[inline(always)]
    fn account(&self, calls: &Stack, spent_ns: u64) {
        calls.key_ns.add(spent_ns);
        meter::charge_time(self.function(), Charged::Other, spent_ns);
    }
}

#[inline(always)]
fn elapsed_ns(began_ns: u64) -> u64 {
    Bpf.now_ns().wrapping_sub(began_ns).min(LONGEST_READING_NS)
}

/// Forgets the latest values of a goroutine that ends, since its `g` will be another's.
#[inline(always)]
pub fn forget_goroutine(g: u64, pid: u32) {
    for key in 0..KEYS {
        maps::KEY_VALUES.remove(ValueKey::latest(g, pid, key));
    }
}

/// Returns the thread's scratch value with a copy of `value`. Linux 6.1 inserts only from a map's
/// value, and not from a global function's argument (`check_reg_type` in kernel/bpf/verifier.c).
#[inline(always)]
pub fn insertable(value: &Value) -> Option<&'static Value> {
    let copy = &running()?.scratch;
    let words = |value: &Value| core::ptr::from_ref(value).cast::<Word>();
    let (from, to) = (words(value), words(copy));
    for index in 0..size_of::<Value>() / size_of::<Word>() {
        // SAFETY: a value consists of that many aligned words, all in cells.
        unsafe { (*to.add(index)).set(Bpf.opaque((*from.add(index)).get())) };
    }
    Some(copy)
}

/// Reads what the running probe leaves to others: a request's key, or a call's result.
#[inline(always)]
pub fn read_for_later(state: &KeyState, thread: &Thread, calls: &Stack, is_source: bool) {
    for key in 0..KEYS as u32 {
        renew_latest(state, thread, calls, key, is_source.into());
    }
}

/// Takes the keys that a call has at its entry.
#[inline(always)]
pub fn begin_group(state: &KeyState, thread: &Thread, calls: &Stack, frame: &Frame) {
    state.calls.add(1);
    let last_ns = &state.last_reading_ns;
    let is_timed =
        last_ns.get() >= QUICK_READING_NS || state.calls.get() % QUICK_READINGS_PER_TIMING == 1;
    state.began_ns.set(if is_timed { Bpf.now_ns() } else { 0 });
    if begin_key(state, thread, frame, 0) && setting!(keys.grouping) > 1 {
        begin_key(state, thread, frame, 1);
    }
    for shown in 0..KEYS - GROUP_KEYS {
        if (shown as u64) < setting!(keys.shown) {
            begin_key(state, thread, frame, (GROUP_KEYS + shown) as u32);
        }
    }
    if state.began_ns.get() != 0 {
        last_ns.set(elapsed_ns(state.began_ns.get()));
    }
    state.account(calls, last_ns.get());
    frame.key_ns.set(calls.key_ns.get());
}

// A global function is verified even where nothing calls it, so each begins with a test of the
// settings. The work is in the module below, under the same names.
global! {
    if are_used() => steps;
    fn create_key_state(; key: u64);
    fn narrow_group(frame: &[Frame], value: &[Value]; function: u32, key: u32);
    fn renew_latest(state: &[KeyState], thread: &[Thread], calls: &[Stack]; key: u32, is_source: u32);
    fn begin_key(state: &[KeyState], thread: &[Thread], frame: &[Frame]; key: u32);
    fn end_group(thread: &[Thread], calls: &[Stack], frame: &[Frame]);
    fn keep_shown(thread: &[Thread], frame: &[Frame]; key: u32);
}

mod steps {
    use super::*;

    #[inline(always)]
    pub fn create_key_state(key: u64) -> Option<()> {
        let (zeros, key) = (maps::KEY_ZEROS.0.get(0)?, owned(key));
        let states = &maps::KEY_STATES.0;
        states.insert(&key.0, zeros, BPF_ANY.into()).ok()
    }

    /// Moves the call of `frame` into the part of its group that has `value`. Returns `None` if
    /// there is no room for that part.
    #[inline(always)]
    pub fn narrow_group(frame: &Frame, value: &Value, function: u32, key: u32) -> Option<()> {
        let (parent, later) = (
            GroupId::of(frame.group.get()),
            frame.group.get() & GroupId::LOW_BITS,
        );
        let group = parent.narrowed(FunctionId(function), mix(value.hash.get(), key.into()));
        if maps::KEY_GROUPS.find(group).is_none() {
            frame.group.set(later >> GROUP_KEYS << GROUP_KEYS);
            let state = Bpf.function_state(FunctionId(function))?;
            (state.groups.get() < setting!(keys.max_groups)).then_some(())?;
            let link = insertable(value)?;
            link.parent.set(parent.0);
            link.function.set(function);
            link.key.set(key as u8);
            match maps::KEY_GROUPS
                .0
                .insert(&owned(group).0, link, BPF_NOEXIST.into())
            {
                Ok(()) => _ = fetch_add(&state.groups, 1),
                // Another thread may have been quicker.
                Err(_) => _ = maps::KEY_GROUPS.find(group)?,
            }
        }
        frame.group.set(group.0 | later);
        Some(())
    }

    /// Makes the running probe's value of `key` the thread's latest.
    #[inline(always)]
    pub fn renew_latest(
        state: &KeyState,
        thread: &Thread,
        calls: &Stack,
        key: u32,
        is_source: u32,
    ) -> Option<()> {
        let operand = state.operand(key)?;
        (operand.is_read() && u32::from(operand.is_source) == is_source).then_some(())?;
        let now_ns = Bpf.now_ns();
        let value = maps::KEY_VALUES.find_or_create(state.latest(thread, key))?;
        let before = value.hash.get();
        read_key(state, value, key);
        if value.hash.get() != before {
            value
                .changed_before_ns
                .set(value.changed_ns.replace(now_ns));
        }
        value.taken_ns.set(now_ns);
        state.account(calls, elapsed_ns(now_ns));
        Some(())
    }

    /// Takes one key for a call that begins. Returns `None` once the call has no group.
    #[inline(always)]
    pub fn begin_key(state: &KeyState, thread: &Thread, frame: &Frame, key: u32) -> Option<()> {
        // A call that ends at its entry has only borrowed a frame.
        let (place, is_instant) = (state.operand(key)?.place, frame.sp.get() == 0);
        let is_shown = key as usize >= GROUP_KEYS;
        let value = match place {
            _ if place == Place::NONE || is_shown && is_instant => return Some(()),
            Place::LATER if is_instant => state
                .current(thread, key, Bpf.now_ns())
                .unwrap_or_else(|| state.unknown()),
            Place::LATER => {
                frame
                    .group
                    .set(frame.group.get() | 1 << (key as usize % KEYS));
                return Some(());
            }
            _ if is_shown => {
                let place = state
                    .latest(thread, key)
                    .in_call(state.function(), frame.outer.get());
                let value = maps::KEY_VALUES.find_or_create(place)?;
                read_key(state, value, key);
                value.taken_ns.set(Bpf.now_ns());
                value.call.set(frame.sp.get());
                return Some(());
            }
            _ => {
                read_key(state, &state.scratch, key);
                &state.scratch
            }
        };
        super::narrow_group(frame, value, state.function().0, key).then_some(())
    }

    /// Takes the keys that a call has when it ends.
    #[inline(always)]
    pub fn end_group(thread: &Thread, calls: &Stack, frame: &Frame) -> Option<()> {
        // A fiber that has come from another thread has seen two different sums.
        let has_stayed = (frame.thread.get() == thread.serial.get()) | frame.probe().has(Probe::GO);
        let callees_ns = calls.key_ns.get().wrapping_sub(frame.key_ns.get());
        frame.key_ns.set(callees_ns * Bpf.opaque(has_stayed.into()));
        for key in 0..GROUP_KEYS as u32 {
            if frame.group.get() >> key & 1 != 0 {
                let state = running()?;
                let value = state.current(thread, key, frame.start_ns());
                let value = value.unwrap_or_else(|| state.unknown());
                super::narrow_group(frame, value, frame.probe().function().0, key);
            }
        }
        Some(())
    }

    /// Keeps the value of `key` for the call of `frame`, which has just become one of the slowest.
    #[inline(always)]
    pub fn keep_shown(thread: &Thread, frame: &Frame, key: u32) -> Option<()> {
        let (state, key, start_ns) = (running()?, key % KEYS as u32, frame.start_ns());
        let value = if frame.group.get() >> key & 1 != 0 {
            state.current(thread, key, start_ns)
        } else {
            let place = state
                .latest(thread, key)
                .in_call(frame.probe().function(), frame.outer.get());
            let is_its =
                |it: &&Value| it.call.get() == frame.sp.get() && it.taken_ns.get() <= start_ns;
            maps::KEY_VALUES.find(place).filter(is_its)
        };
        let kept = insertable(value?)?;
        kept.call.set(start_ns);
        kept.key.set(key as u8);
        let place = thread.last_kept.value_key(thread, frame, key as usize);
        maps::KEY_VALUES
            .0
            .insert(&owned(place).0, kept, BPF_ANY.into())
            .ok()
    }
}
