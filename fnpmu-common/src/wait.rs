//! A thread's waits off the CPU, for `--off-cpu`.
//!
//! A thread is blocked from the switch that takes it off until its wake-up, and runnable from then
//! until it is switched to. One that is preempted is runnable all the time.

use crate::{Kernel, Word};

/// How many waits a thread keeps. The longest of n since any moment need about ln n.
pub const KEPT_WAITS: usize = 16;

shared! {
    /// The wait that a thread is in.
    #[derive(Clone, Debug, Default)]
    pub struct Waiting {
        left_ns: Word,
        /// It is 0 while the thread is blocked.
        runnable_ns: Word,
    }

    /// One wait: its length, whether the thread was runnable, and its cause. Longer is greater.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
    pub struct Wait(pub u64);

    /// Those of a thread's waits that no later one has beaten, oldest and longest first. The first
    /// of them since a call began is therefore that call's longest.
    #[derive(Clone, Debug, Default)]
    pub struct LongestWaits {
        count: Word,
        starts_ns: [Word; KEPT_WAITS],
        waits: [Word; KEPT_WAITS],
        /// The latest start and the greatest of the waits that have had to make room.
        lost_ns: Word,
        lost: Word,
    }
}

/// What a thread was doing when it left the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// It was preempted or stopped in its own code, or its registers could not be read.
    None,
    PageFault,
    SystemCall(u64),
}

impl Waiting {
    #[inline(always)]
    pub(crate) fn begin(&self, kernel: impl Kernel, now_ns: u64, is_runnable: bool) {
        self.left_ns.set(now_ns);
        (self.runnable_ns).set(now_ns * kernel.opaque(is_runnable.into()));
    }

    /// How much of the wait that ends now the thread has spent runnable.
    #[inline(always)]
    pub(crate) fn runnable_until(&self, now_ns: u64) -> u64 {
        match self.runnable_ns.get() {
            0 => 0,
            since_ns => now_ns.saturating_sub(since_ns),
        }
    }

    /// The start of the wait that ends now, and the longer of its two parts.
    #[inline(always)]
    pub fn end(&self, now_ns: u64, cause: u64) -> (u64, Wait) {
        let (left_ns, runnable_ns) = (self.left_ns.get(), self.runnable_until(now_ns));
        let blocked_ns = now_ns.wrapping_sub(left_ns).saturating_sub(runnable_ns);
        let wait = Wait::new(runnable_ns, true, cause).max(Wait::new(blocked_ns, false, cause));
        (left_ns, wait)
    }
}

/// Notes that `task` has been woken. Returns whether it is a probed thread.
#[inline(always)]
pub fn wake(kernel: impl Kernel, task: u64) -> bool {
    let Some(thread) = kernel.thread(task) else {
        return false;
    };
    if thread.may_have_open_calls() && thread.waiting.runnable_ns.get() == 0 {
        thread.waiting.runnable_ns.set(kernel.now_ns());
    }
    true
}

impl Cause {
    /// The form that [`Wait::new`] takes.
    #[inline(always)]
    pub const fn code(self) -> u64 {
        match self {
            Self::None => 0,
            Self::PageFault => 1,
            Self::SystemCall(number) => number + 2,
        }
    }
}

impl Wait {
    const CAUSE_BITS: u32 = 12;
    /// The highest number of a system call that fits.
    pub const LAST_SYSTEM_CALL: u64 = (1 << Self::CAUSE_BITS) - 3;

    #[inline(always)]
    pub const fn new(ns: u64, is_runnable: bool, cause: u64) -> Self {
        Self((ns << 1 | is_runnable as u64) << Self::CAUSE_BITS | cause)
    }

    pub const fn ns(self) -> u64 {
        self.0 >> Self::CAUSE_BITS >> 1
    }

    pub const fn is_runnable(self) -> bool {
        self.0 >> Self::CAUSE_BITS & 1 != 0
    }

    pub const fn cause(self) -> Cause {
        match self.0 & ((1 << Self::CAUSE_BITS) - 1) {
            0 => Cause::None,
            1 => Cause::PageFault,
            code => Cause::SystemCall(code - 2),
        }
    }
}

impl LongestWaits {
    /// Counts the kept waits, from the first, whose word in `words` passes `test`. It has no branch,
    /// which would multiply the verifier's paths.
    #[inline(always)]
    fn leading(
        &self,
        words: &[Word],
        opaque: impl Fn(u64) -> u64,
        test: impl Fn(u64) -> u64,
    ) -> u64 {
        let mut found = 0;
        for (index, word) in (0u64..).zip(words) {
            let is_kept = index.wrapping_sub(self.count.get()) >> 63;
            found = opaque(found + (is_kept & test(word.get())));
        }
        found
    }

    /// Forgets the waits if all of them began before `ns`.
    #[inline(always)]
    pub fn forget_before(&self, opaque: impl Fn(u64) -> u64, ns: u64) {
        let last = opaque(self.count.get().wrapping_sub(1)) as usize;
        if self.starts_ns.get(last).is_some_and(|it| it.get() < ns) {
            self.count.set(0);
        }
    }

    /// Adds the latest wait, and returns its slot.
    #[inline(always)]
    pub fn add(&self, opaque: impl Fn(u64) -> u64, start_ns: u64, wait: Wait) -> Option<usize> {
        let is_longer = |kept: u64| opaque((wait.0 >> 1).wrapping_sub(kept >> 1)) >> 63;
        let longer = self.leading(&self.waits, &opaque, is_longer) as usize;
        let slot = opaque(longer.min(KEPT_WAITS - 1) as u64) as usize;
        let (kept_start, kept) = (self.starts_ns.get(slot)?, self.waits.get(slot)?);
        if longer == KEPT_WAITS {
            self.lost_ns.set(kept_start.get());
            self.lost.set(self.lost.get().max(kept.get()));
        } else if wait.0 >= self.lost.get() {
            self.lost.set(0);
        }
        kept_start.set(start_ns);
        kept.set(wait.0);
        self.count.set(slot as u64 + 1);
        Some(slot)
    }

    /// The slot and the start of the longest wait since `ns`, and that wait, if it is known.
    #[inline(always)]
    pub fn since(&self, opaque: impl Fn(u64) -> u64, ns: u64) -> Option<(usize, u64, Wait)> {
        let is_earlier = |start_ns: u64| opaque(start_ns.wrapping_sub(ns)) >> 63;
        let slot = self.leading(&self.starts_ns, &opaque, is_earlier);
        (slot < self.count.get()).then_some(())?;
        let slot = opaque(slot) as usize;
        let (start_ns, wait) = (self.starts_ns.get(slot)?.get(), self.waits.get(slot)?.get());
        (ns > self.lost_ns.get() || wait >= self.lost.get()).then_some((slot, start_ns, Wait(wait)))
    }
}

#[cfg(test)]
mod tests {
    use core::convert::identity;

    use super::*;

    /// Adds waits of these lengths, and returns how many answers were unknown. None may be wrong.
    fn unknown_answers(length: impl Fn(u64) -> u64) -> usize {
        let (kept, mut unknown) = (LongestWaits::default(), 0);
        let wait = |number| Wait::new(length(number), false, 0);
        for last in 1..200 {
            kept.add(identity, last, wait(last));
            for first in 1..=last {
                match kept.since(identity, first) {
                    Some((.., found)) => assert_eq!(Some(found), (first..=last).map(wait).max()),
                    None => unknown += 1,
                }
            }
            assert_eq!(kept.since(identity, last + 1), None);
        }
        unknown
    }

    #[test]
    fn the_longest_wait_since_any_moment_is_right_or_unknown() {
        assert_eq!(unknown_answers(|number| number * 7919 % 1009), 0);
        assert_eq!(unknown_answers(|number| number), 0);
        assert!(unknown_answers(|number| 1000 - number % 50) > 0);
    }

    #[test]
    fn a_wait_keeps_its_parts() {
        let cause = Cause::SystemCall(Wait::LAST_SYSTEM_CALL);
        let wait = Wait::new(86_400_000_000_000, true, cause.code());
        assert_eq!(
            (wait.ns(), wait.is_runnable(), wait.cause()),
            (86_400_000_000_000, true, cause)
        );
    }
}
