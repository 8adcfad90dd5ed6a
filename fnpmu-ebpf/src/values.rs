//! Reads one key's value at a probe: a number, a string or frames.

use aya_ebpf::helpers::generated::{bpf_probe_read_user, bpf_probe_read_user_str};
use fnpmu_common::{Form, Kernel, MAX_TEXT_BYTES, Operand, Outcome, Place, Value, bucket_of, mix};

use crate::bpf::Bpf;
use crate::keys::{KeyState, are_used};
use crate::maps::setting;
use crate::registers::read_user;
use crate::subprogs::global;
use crate::unwind;

global! {
    if are_used() => steps;
    fn read_key(state: &[KeyState], value: &[Value]; key: u32);
}

mod steps {
    use super::*;

    #[inline(always)]
    pub fn read_key(state: &KeyState, value: &Value, key: u32) -> Option<()> {
        let operand = state.operand(key)?;
        value.hash.set(setting!(keys.seed));
        value.length.set(0);
        value.place.set(operand.place);
        value.pid.set(state.pid.get() as u32);
        value.function.set(state.function().0);
        value.is_source.set(operand.is_source);
        let outcome = match operand.place {
            Place::MISSING => Outcome::UNKNOWN,
            Place::CALLERS | Place::FRAMES => unwind::read_frames(state, operand, value),
            _ => read_word(state, operand, value).map_or(Outcome::UNREADABLE, |()| Outcome::KNOWN),
        };
        value.outcome.set(outcome);
        let is_known = Bpf.opaque(u64::from(outcome != Outcome::UNKNOWN));
        value
            .hash
            .set(mix(value.hash.get(), outcome.code()) * is_known);
        Some(())
    }
}

#[inline(always)]
fn register(state: &KeyState, number: u8) -> u64 {
    state.registers[Bpf.opaque(number.into()) as usize % 32].get()
}

#[inline(always)]
fn read_word(state: &KeyState, operand: &Operand, value: &Value) -> Option<()> {
    let base = register(state, operand.base);
    let word = operand.narrowed(match operand.place {
        Place::MEMORY => {
            // The aligned word that holds the value is in the same page.
            let address = base.wrapping_add_signed(operand.offset.into());
            read_user(address & !7)? >> (8 * (address & 7))
        }
        Place::CONSTANT => i64::from(operand.offset) as u64,
        _ => base,
    });
    let number = match operand.form {
        Form::TEXT => return read_text(state, operand, value, word).map(|it| hash_text(value, it)),
        Form::BUCKET => bucket_of(word),
        _ => word,
    };
    value.words[0].set(number);
    value.hash.set(mix(value.hash.get(), number));
    Some(())
}

/// Reads the string at `address` into `value`, and returns its length. The helpers take no page fault.
#[inline(always)]
fn read_text(state: &KeyState, operand: &Operand, value: &Value, address: u64) -> Option<u64> {
    let bounded = |bytes: u64| Bpf.opaque(bytes).min(MAX_TEXT_BYTES as u64) as u32;
    let (to, limit) = (value.words.as_ptr().cast_mut().cast(), operand.limit.into());
    let Some(counter) = operand.length.checked_sub(1) else {
        // SAFETY: the helper checks the address, and `words` has room for the limit and a NUL.
        let read = unsafe { bpf_probe_read_user_str(to, bounded(limit) + 1, address as *const _) };
        return (read > 0).then(|| read as u64 - 1);
    };
    let length = bounded(register(state, counter).min(limit));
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
