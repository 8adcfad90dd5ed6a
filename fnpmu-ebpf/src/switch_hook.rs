//! Hands each context switch to those targets, one after the other, whose threads take part in it.

use aya_ebpf::helpers::generated::bpf_get_prandom_u32;
use aya_ebpf::programs::RawTracePointContext;
use fnpmu_common::{Settings, Word};

use crate::bpf::{fetch_add, set_bits};
use crate::maps::{self, setting};

#[inline(always)]
fn hash(task: u64) -> u32 {
    (task.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - maps::HASH_BITS)) as u32
}

#[inline(always)]
fn seats_of(task: u64) -> Option<&'static Word> {
    maps::HOOK_FILTER.0.get(hash(task))
}

/// A quick test that is false only for a task that has never hit a probe.
#[inline(always)]
pub fn may_be_probed(task: u64) -> bool {
    let count = maps::THREAD_HASHES.0.get(hash(task));
    count.is_none_or(|count| count.get() != 0)
}

/// Asks for the switches of `task`.
#[inline(always)]
pub fn follow(task: u64) {
    maps::THREAD_HASHES.increment(hash(task));
    if let Some(seats) = seats_of(task) {
        set_bits(seats, 1 << setting!(hook_seat), true);
    }
}

/// Undoes [`follow`].
#[inline(always)]
pub fn forget(task: u64) {
    let (Some(count), seat) = (maps::THREAD_HASHES.0.get(hash(task)), setting!(hook_seat)) else {
        return;
    };
    if fetch_add(count, 1u64.wrapping_neg()) == 1
        && let Some(seats) = seats_of(task)
    {
        set_bits(seats, 1 << seat, false);
        // Another CPU may have begun to follow a task with this hash meanwhile.
        if fetch_add(count, 0) != 0 {
            set_bits(seats, 1 << seat, true);
        }
    }
}

/// Jumps to the program of the first seat from `first_seat` on that wants this switch.
///
/// A target also pays for the switches of its threads that have never hit a probe. Looking up the
/// process at every switch would raise their price, so at the end one seat may get a sample.
#[inline(always)]
pub fn pass_on(context: &RawTracePointContext, first_seat: u64) {
    let bits = |word: Option<&Word>| word.map_or(0, Word::get);
    let involved = bits(seats_of(context.arg(1))) | bits(seats_of(context.arg(2)));
    let followers = bits(maps::HOOK_FOLLOWERS.0.get(0));
    let waiting = (involved & followers) >> first_seat << first_seat;
    let program = if waiting != 0 {
        waiting.trailing_zeros()
    } else {
        // SAFETY: the helper takes no arguments.
        let seat = unsafe { bpf_get_prandom_u32() } % Settings::PASSED_PER_SAMPLE;
        if seat >= Settings::HOOK_SEATS || ((followers & !involved) >> seat) & 1 == 0 {
            return;
        }
        Settings::HOOK_SEATS + seat
    };
    // SAFETY: the context is this program's own, and every program in the map takes the same.
    unsafe { maps::HOOK_PROGRAMS.tail_call(context, program) };
}
