//! Reads the keys of `--by` and `--show`, and finds each call's group.
//!
//! A probe copies its registers into the thread's [`KeyState`], and global functions do the rest. A
//! call's own keys are read at its entry. Its result, and values from other functions, are taken
//! when it ends: a request's handler calls the parser that names the request.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::generated::{bpf_probe_read_user, bpf_probe_read_user_str};
use fnpmu_common::{
    Form, Frame, FunctionId, GROUP_KEYS, GroupId, KEYS, Kernel, MAX_GROUP_ROWS, MAX_TEXT_BYTES,
    Map, Operand, Outcome, Place, Probe, RowKey, SlowKey, Stack, Thread, Value, ValueKey, Word,
    bucket_of, mix,
};

use crate::bpf::{Bpf, fetch_add, owned};
use crate::maps::{self, setting};
use crate::meter::{self, Charged};
use crate::registers::read_user;
use crate::subprogs::global;
use crate::unwind::{self, Walk};

/// A probe that took longer was preempted, which is not what its keys cost.
const LONGEST_READING_NS: u64 = 50_000;

/// One thread's working memory, which the BPF stack has no room for.
#[repr(C)]
pub struct KeyState {
    /// By their numbers in instructions.
    pub registers: [Word; 32],
    pub address: Word,
    pub probe: Word,
    pub operands: Word,
    /// The running goroutine's `g`, or 0.
    pub goroutine: Word,
    pub pid: Word,
    pub walk: Walk,
    scratch: Value,
}

#[inline(always)]
pub fn are_used() -> bool {
    setting!(keys.max_groups) != 0
}

#[inline(always)]
fn running() -> Option<&'static KeyState> {
    are_used().then(|| maps::KEY_STATES.find(Bpf.task()))?
}

impl KeyState {
    #[inline(always)]
    fn probe(&self) -> Probe {
        Probe(self.probe.get())
    }

    #[inline(always)]
    fn operand(&self, key: usize) -> Option<&'static Operand> {
        let operands = maps::KEY_OPERANDS.0.get(self.operands.get() as u32)?;
        operands.get(Bpf.opaque(key as u64) as usize)
    }

    #[inline(always)]
    fn register(&self, number: u8) -> u64 {
        self.registers[Bpf.opaque(number.into()) as usize % 32].get()
    }

    #[inline(always)]
    fn latest(&self, thread: &Thread, key: usize) -> ValueKey {
        match self.goroutine.get() {
            0 => ValueKey::latest(thread.serial.get(), 0, key),
            g => ValueKey::latest(g, thread.pid.get() as u32, key),
        }
    }

    #[inline(always)]
    fn unknown(&self) -> &Value {
        self.scratch.outcome.set(Outcome::UNKNOWN);
        self.scratch.hash.set(0);
        &self.scratch
    }
}

/// Forgets the latest values of a goroutine that ends, since its `g` will be another's.
#[inline(always)]
pub fn forget_goroutine(g: u64, pid: u32) {
    for key in 0..KEYS {
        maps::KEY_VALUES.remove(ValueKey::latest(g, pid, key));
    }
}

/// Charges the time since `began_ns`, and takes it out of the calls around this probe.
#[inline(always)]
fn account(calls: &Stack, function: FunctionId, began_ns: u64) {
    let spent_ns = Bpf.now_ns().wrapping_sub(began_ns).min(LONGEST_READING_NS);
    calls.key_ns.add(spent_ns);
    meter::charge_time(function, Charged::Other, spent_ns);
}

/// Whether `value` is the one value that the thread had for a call since `start_ns`, which ends now.
#[inline(always)]
fn is_current(value: &Value, thread: &Thread, start_ns: u64) -> bool {
    if value.is_source.get() == 0 {
        return value.taken_ns.get() >= start_ns;
    }
    let source = Bpf.function_state(FunctionId(value.function.get()));
    let (Some(source), Some(all)) = (source, Bpf.function_state(FunctionId::NONE)) else {
        return false;
    };
    // The source must have been probed ever since, or a later value may have been missed.
    let since_ns = start_ns.min(value.taken_ns.get());
    let limits = [
        source.from_ns.get(),
        all.from_ns.get(),
        thread.switched_fiber_ns.get(),
    ];
    limits.iter().all(|limit_ns| since_ns >= *limit_ns) && value.changed_before_ns.get() <= start_ns
}

#[inline(always)]
fn read_text(state: &KeyState, operand: &Operand, value: &Value, address: u64) -> Option<u64> {
    let bounded = |bytes: u64| Bpf.opaque(bytes).min(MAX_TEXT_BYTES as u64) as u32;
    let (to, limit) = (value.words.as_ptr().cast_mut().cast(), operand.limit.into());
    let Some(register) = operand.length.checked_sub(1) else {
        // SAFETY: the helper checks the address, and `words` has room for the limit and a NUL.
        let read = unsafe { bpf_probe_read_user_str(to, bounded(limit) + 1, address as *const _) };
        return (read > 0).then(|| read as u64 - 1);
    };
    let length = bounded(state.register(register).min(limit));
    // SAFETY: as above.
    let result = unsafe { bpf_probe_read_user(to, length, address as *const _) };
    (result == 0).then_some(length.into())
}

#[inline(always)]
fn hash_text(value: &Value, length: u64) {
    value.length.set(length as u32);
    value.hash.set(mix(value.hash.get(), length));
    Bpf.repeat(length.div_ceil(8) as u32, move |index| {
        let Some(word) = value.words.get(Bpf.opaque(index.into()) as usize) else {
            return false;
        };
        // What follows the string in its last word is left from an earlier one.
        let left = u64::from(value.length.get()).wrapping_sub(8 * u64::from(index));
        let unused = 64 - 8 * left.min(8);
        value
            .hash
            .set(mix(value.hash.get(), word.get() << (unused & 63)));
        true
    });
}

#[inline(always)]
fn read_word(state: &KeyState, operand: &Operand, value: &Value) -> Option<()> {
    let base = state.register(operand.base);
    let word = operand.narrowed(match operand.place {
        Place::MEMORY => {
            // The aligned word that holds the value is in the same page.
            let address = base.wrapping_add_signed(operand.offset.into());
            read_user(address & !7)? >> (8 * (address & 7))
        }
        Place::CONSTANT => i64::from(operand.offset) as u64,
        _ => base,
    });
    if operand.form == Form::TEXT {
        hash_text(value, read_text(state, operand, value, word)?);
        return Some(());
    }
    let number = if operand.form == Form::BUCKET {
        bucket_of(word)
    } else {
        word
    };
    value.words[0].set(number);
    value.hash.set(mix(value.hash.get(), number));
    Some(())
}

/// Returns the thread's scratch value with a copy of `value`. Linux 6.1 inserts only from a map's
/// value, and not from a global function's argument (`check_reg_type` in kernel/bpf/verifier.c).
#[inline(always)]
fn insertable(value: &Value) -> Option<&'static Value> {
    let copy = &running()?.scratch;
    let words = |value: &Value| core::ptr::from_ref(value).cast::<Word>();
    let (from, to) = (words(value), words(copy));
    for index in 0..size_of::<Value>() / size_of::<Word>() {
        // SAFETY: a value consists of that many aligned words, all in cells.
        unsafe { (*to.add(index)).set(Bpf.opaque((*from.add(index)).get())) };
    }
    Some(copy)
}

global! {
    /// Reads `key` at the running probe.
    fn read_key(state: &[KeyState], value: &[Value]; key: u32) {
        let Some(operand) = state.operand(key as usize).filter(|_| are_used()) else {
            return 0;
        };
        value.hash.set(setting!(keys.seed));
        value.length.set(0);
        value.place.set(operand.place);
        value.pid.set(state.pid.get() as u32);
        value.function.set(state.probe().function().0);
        value.is_source.set(operand.is_source);
        let outcome = match operand.place {
            Place::MISSING => Outcome::UNKNOWN,
            Place::CALLERS | Place::FRAMES => {
                unwind::read_frames(state, operand, value)
            }
            _ => read_word(state, operand, value).map_or(Outcome::UNREADABLE, |()| Outcome::KNOWN),
        };
        value.outcome.set(outcome);
        let is_known = Bpf.opaque(u64::from(outcome != Outcome::UNKNOWN));
        value.hash.set(mix(value.hash.get(), outcome.code()) * is_known);
    }

    /// Moves the call of `frame` into the part of its group that has `value`. Returns false if
    /// there is no room for that part.
    fn narrow_group(frame: &[Frame], value: &[Value]; function: u32, key: u32) {
        if !are_used() {
            return 0;
        }
        let parent = GroupId::of(frame.group.get());
        let group = parent.narrowed(FunctionId(function), mix(value.hash.get(), key.into()));
        frame.group.set(group.0 | frame.group.get() & GroupId::LOW_BITS);
        if maps::KEY_GROUPS.find(group).is_some() {
            return 1;
        }
        let state = Bpf.function_state(FunctionId(function));
        if let Some(state) = state.filter(|it| it.groups.get() < setting!(keys.max_groups))
            && let Some(link) = insertable(value)
        {
            link.parent.set(parent.0);
            link.function.set(function);
            link.key.set(key as u8);
            if maps::KEY_GROUPS.0.insert(&owned(group).0, link, BPF_NOEXIST.into()).is_ok() {
                fetch_add(&state.groups, 1);
            }
            if maps::KEY_GROUPS.find(group).is_some() {
                return 1;
            }
        }
        frame.group.set(frame.group.get() & GroupId::LOW_BITS >> GROUP_KEYS << GROUP_KEYS);
    }

    /// Makes the running probe's value of `key` the thread's latest.
    fn renew_latest(state: &[KeyState], thread: &[Thread]; key: u32) {
        let value = are_used().then(|| maps::KEY_VALUES.find_or_create(state.latest(thread, key as usize)));
        let Some(value) = value.flatten() else {
            return 0;
        };
        let (before, now_ns) = (value.hash.get(), Bpf.now_ns());
        read_key(state, value, key);
        if value.hash.get() != before {
            value.changed_before_ns.set(value.changed_ns.replace(now_ns));
        }
        value.taken_ns.set(now_ns);
    }

    /// Reads what the running probe leaves to others: a request's key, or a call's result.
    fn read_for_later(thread: &[Thread], calls: &[Stack]; is_source: u32) {
        let Some(state) = running() else {
            return 0;
        };
        for key in 0..KEYS {
            if state.operand(key).is_some_and(|it| it.is_read() && u32::from(it.is_source) == is_source) {
                let began_ns = Bpf.now_ns();
                renew_latest(state, thread, key as u32);
                account(calls, state.probe().function(), began_ns);
            }
        }
    }

    /// Takes one key for a call that begins. Returns false once the call has no group.
    fn begin_key(state: &[KeyState], thread: &[Thread], frame: &[Frame]; key: u32) {
        let Some(operand) = state.operand(key as usize).filter(|_| are_used()) else {
            return 0;
        };
        let (function, latest) = (state.probe().function(), state.latest(thread, key as usize));
        // A call that ends at its entry has only borrowed a frame.
        let is_instant = frame.sp.get() == 0;
        if operand.place == Place::NONE {
            return 1;
        }
        if operand.place == Place::LATER && !is_instant {
            frame.group.set(frame.group.get() | 1 << (key & 3));
            return 1;
        }
        if key as usize >= GROUP_KEYS {
            if !is_instant && let Some(value) = maps::KEY_VALUES.find_or_create(latest.in_call(function, frame.outer.get())) {
                read_key(state, value, key);
                value.taken_ns.set(Bpf.now_ns());
                value.call.set(frame.sp.get());
            }
            return 1;
        }
        if operand.place == Place::LATER {
            let value = maps::KEY_VALUES.find(latest);
            let value = value.filter(|it| is_current(it, thread, Bpf.now_ns()));
            return narrow_group(frame, value.unwrap_or_else(|| state.unknown()), function.0, key).into();
        }
        read_key(state, &state.scratch, key);
        return narrow_group(frame, &state.scratch, function.0, key).into();
    }

    /// Takes the keys that a call has at its entry.
    fn begin_group(thread: &[Thread], calls: &[Stack], frame: &[Frame]) {
        frame.group.set(0);
        frame.key_ns.set(calls.key_ns.get());
        let Some(state) = running().filter(|it| it.operands.get() != 0) else {
            return 0;
        };
        let began_ns = Bpf.now_ns();
        if begin_key(state, thread, frame, 0) {
            begin_key(state, thread, frame, 1);
        }
        for key in GROUP_KEYS as u64..KEYS as u64 {
            if key < GROUP_KEYS as u64 + setting!(keys.shown) {
                begin_key(state, thread, frame, key as u32);
            }
        }
        account(calls, state.probe().function(), began_ns);
        frame.key_ns.set(calls.key_ns.get());
    }

    /// Takes the keys that a call has when it ends.
    fn end_group(thread: &[Thread], calls: &[Stack], frame: &[Frame]) {
        // A fiber that has come from another thread has seen two different sums.
        let has_stayed = (frame.thread.get() == thread.serial.get()) | frame.probe().has(Probe::GO);
        let callees_ns = calls.key_ns.get().wrapping_sub(frame.key_ns.get());
        frame.key_ns.set(callees_ns * Bpf.opaque(has_stayed.into()));
        let is_open = |key: usize| frame.group.get() >> key & 1 != 0;
        let Some(state) = (is_open(0) | is_open(1)).then(running).flatten() else {
            return 0;
        };
        for key in (0..GROUP_KEYS).filter(|key| is_open(*key)) {
            let value = maps::KEY_VALUES.find(state.latest(thread, key));
            let value = value.filter(|it| is_current(it, thread, frame.start_ns()));
            let value = value.unwrap_or_else(|| state.unknown());
            narrow_group(frame, value, frame.probe().function().0, key as u32);
        }
    }

    /// Keeps the value of `key` for the call of `frame`, which has taken `slot` among the slowest.
    fn keep_shown(thread: &[Thread], frame: &[Frame]; list: u64, slot: u32, key: u32) {
        let Some(state) = running() else {
            return 0;
        };
        let (key, start_ns) = (key as usize % KEYS, frame.start_ns());
        let latest = state.latest(thread, key);
        let value = if frame.group.get() >> key & 1 != 0 {
            maps::KEY_VALUES.find(latest).filter(|it| is_current(it, thread, start_ns))
        } else {
            let value = maps::KEY_VALUES.find(latest.in_call(frame.probe().function(), frame.outer.get()));
            value.filter(|it| it.call.get() == frame.sp.get() && it.taken_ns.get() <= start_ns)
        };
        if let Some(kept) = value.and_then(insertable) {
            kept.call.set(start_ns);
            kept.key.set(key as u8);
            let place = ValueKey::of_slow_call(SlowKey(list), slot as usize, key);
            let _ = maps::KEY_VALUES.0.insert(&owned(place).0, kept, 0);
        }
    }

    /// Creates the row of a group, unless groups have all the rows that they may have.
    fn create_group_row(thread: &[Thread]; function: u32, group: u64) {
        let all = Bpf.function_state(FunctionId::NONE).filter(|_| are_used());
        if let Some(all) = all.filter(|all| all.groups.get() < MAX_GROUP_ROWS) {
            let key = RowKey::of_group(thread.serial.get(), FunctionId(function), group);
            if thread.create_row(Bpf, key).is_some() {
                fetch_add(&all.groups, 1);
            }
        }
    }
}
