//! Virtual counters, which run only while their thread or goroutine does.
//!
//! A CPU's counters count whatever runs there. A [`Clock`] keeps an offset for each: a switch away
//! adds the reading and a switch back subtracts it, so reading plus offset moves only in between.

use crate::quantity::for_events;
use crate::{CPU, Control, Kernel, MEASURED, Quantity, WALL, Word};

/// How many times a probe tries to take a reading without being preempted in it.
const TRIES: u32 = 4;

/// A thread's location has its count of switches above this many bits for the CPU.
const CPU_BITS: u32 = 16;

/// A bit for each measured quantity but wall time, which is never invalid.
pub(crate) const ALL_BUT_WALL: u64 = (1 << MEASURED) - 2;

shared! {
    #[derive(Clone, Debug, Default)]
    pub struct Clock {
        /// Where it runs: a thread's CPU plus one, a goroutine's thread's serial, or 0 if nowhere.
        /// A mismatch proves that a switch was missed. A thread's has its count of switches too,
        /// which shows that it has left a CPU unseen and come back to it.
        location: Word,
        /// Rises at every switch, and whenever a quantity becomes invalid.
        sequence: Word,
        /// The `sequence` when any quantity last became invalid, and when a switch was last missed.
        invalid_at: Word,
        missed_at: Word,
        /// The `sequence` when a probe last showed a switch of stacks that was not followed.
        left_stack_at: Word,
        offsets: [Word; MEASURED],
        quantity_invalid_at: [Word; MEASURED],
    }
}

/// The value of every measured quantity at one moment.
#[repr(C)]
pub struct Reading {
    pub(crate) values: [u64; MEASURED],
    /// The clock's `sequence`. What has a higher number happened at the reading or after it.
    pub(crate) sequence: u64,
}

impl Reading {
    #[inline(always)]
    pub(crate) const fn new() -> Self {
        Self {
            values: [0; MEASURED],
            sequence: 0,
        }
    }

    /// Reads the CPU's own counters, and returns a bit for each quantity whose read failed.
    #[inline(always)]
    pub(crate) fn take(&mut self, kernel: impl Kernel, control: &Control) -> u64 {
        let mut failed = 0;
        for_events!(event < kernel.events() => {
            if control.counting_since[event].get() != Control::OFF {
                match kernel.counter(event) {
                    Some(count) => self.values[event.quantity()] = count,
                    None => failed |= 1 << event.quantity().0,
                }
            }
        });
        let now = kernel.now_ns();
        self.values[WALL] = now;
        self.values[CPU] = now;
        failed
    }
}

impl Clock {
    /// Reads the running thread's clock from a probe. A probe stays on its CPU, but can be
    /// preempted at any point (`uprobe_prog_run` in kernel/trace/bpf_trace.c).
    #[inline(always)]
    pub(crate) fn read(&self, kernel: impl Kernel, control: &Control, reading: &mut Reading) {
        let cpu = kernel.cpu() + 1;
        let mut tries = TRIES;
        let failed = loop {
            kernel.barrier();
            reading.sequence = self.sequence.get();
            kernel.barrier();
            let switches = kernel.switches();
            let location = switches << CPU_BITS | cpu;
            kernel.barrier();
            let is_elsewhere = self.location.get() != location;
            kernel.barrier();
            // A switch that the hook has seen just now is no miss, and leads to another try.
            if is_elsewhere && self.sequence.get() == reading.sequence {
                self.location.set(location);
                self.miss();
                reading.sequence += 1;
            }
            let failed = reading.take(kernel, control);
            self.apply(kernel, reading);
            kernel.barrier();
            if (self.sequence.get() == reading.sequence) & (kernel.switches() == switches) {
                break failed;
            }
            tries = kernel.opaque(u64::from(tries) - 1) as u32;
            if tries == 0 {
                break ALL_BUT_WALL;
            }
        };
        self.invalidate(kernel, failed);
    }

    /// Turns a reading of the underlying counters into one of this clock.
    #[inline(always)]
    pub(crate) fn apply(&self, kernel: impl Kernel, reading: &mut Reading) {
        reading.values[CPU] = reading.values[CPU].wrapping_add(self.offsets[CPU].get());
        for_events!(event < kernel.events() => {
            let quantity = event.quantity();
            reading.values[quantity] = reading.values[quantity].wrapping_add(self.offsets[quantity].get());
        });
    }

    /// Notes a missed switch, and returns true, if the clock was not known to be at `location`.
    #[inline(always)]
    pub(crate) fn expect_at(&self, location: u64) -> bool {
        let missed = self.location.get() != location;
        if missed {
            self.location.set(location);
            self.miss();
        }
        missed
    }

    #[inline(always)]
    pub(crate) fn miss(&self) {
        let sequence = self.sequence.get() + 1;
        self.sequence.set(sequence);
        self.missed_at.set(sequence);
        self.invalid_at.set(sequence);
    }

    /// Leaves all but wall time out of the open calls, since another stack has run during them.
    #[inline(always)]
    pub(crate) fn leave_stack(&self) {
        self.miss();
        self.left_stack_at.set(self.missed_at.get());
    }

    #[inline(always)]
    pub(crate) fn left_stack_since(&self, sequence: u64) -> bool {
        self.left_stack_at.get() > sequence
    }

    /// Makes the clock, which has just read `now`, go on from `earlier`. The additions are atomic,
    /// since the switch hook can come in between.
    #[inline(always)]
    pub(crate) fn set(&self, kernel: impl Kernel, now: &Reading, earlier: &[Word; MEASURED]) {
        let set = |quantity: Quantity| {
            let change = earlier[quantity].get().wrapping_sub(now.values[quantity]);
            kernel.add(&self.offsets[quantity], change);
        };
        let away_ns = now.values[WALL].wrapping_sub(earlier[WALL].get());
        set(CPU);
        for_events!(event < kernel.events() => { set(event.quantity()) });
        self.count_blocked(kernel, away_ns);
    }

    /// Records a switch from `from` to `to`.
    #[inline(always)]
    pub(crate) fn moved(&self, from: u64, to: u64) {
        self.expect_at(from);
        self.location.set(to);
        self.sequence.add(1);
    }

    /// Records that a thread has moved between a CPU, plus one, and 0. `switches` is what that adds
    /// to the kernel's count.
    #[inline(always)]
    pub(crate) fn switched(&self, from: u64, to: u64, switches: u64) {
        let before = self.location.get() >> CPU_BITS;
        self.moved(
            before << CPU_BITS | from,
            (before + switches) << CPU_BITS | to,
        );
    }

    #[inline(always)]
    pub(crate) fn stop(&self, kernel: impl Kernel, reading: &Reading) {
        self.offsets[CPU].add(reading.values[CPU]);
        for_events!(event < kernel.events() => {
            self.offsets[event.quantity()].add(reading.values[event.quantity()]);
        });
        self.count_blocked(kernel, reading.values[WALL].wrapping_neg());
    }

    #[inline(always)]
    pub(crate) fn start(&self, kernel: impl Kernel, reading: &Reading) {
        self.offsets[CPU].sub(reading.values[CPU]);
        for_events!(event < kernel.events() => {
            self.offsets[event.quantity()].sub(reading.values[event.quantity()]);
        });
        self.count_blocked(kernel, reading.values[WALL]);
    }

    /// All the time for which a clock stands still counts as blocked, unless it is said to be runnable.
    #[inline(always)]
    fn count_blocked(&self, kernel: impl Kernel, ns: u64) {
        if kernel.times_waits()
            && let Some(control) = kernel.control()
        {
            let mask = control.blocked_events.get();
            for_events!(event < kernel.events() => {
                kernel.add(&self.offsets[event.quantity()], ns * kernel.opaque(mask >> event.0 & 1));
            });
        }
    }

    /// Adds `amount` to each event in `mask`.
    #[inline(always)]
    pub(crate) fn count(&self, kernel: impl Kernel, mask: u64, amount: u64) {
        for_events!(event < kernel.events() => {
            self.offsets[event.quantity()].add(amount * kernel.opaque(mask >> event.0 & 1));
        });
    }

    /// Leaves the quantities in `mask` out of all open calls, and of one that is just beginning.
    #[inline(always)]
    pub(crate) fn invalidate(&self, kernel: impl Kernel, mask: u64) {
        if mask == 0 {
            return;
        }
        let sequence = self.sequence.get() + 1;
        self.sequence.set(sequence);
        self.invalid_at.set(sequence);
        // There are no branches here, because they multiply the verifier's paths.
        let invalidate = |quantity: Quantity| {
            let word = &self.quantity_invalid_at[quantity];
            word.add(sequence.wrapping_sub(word.get()) * kernel.opaque(mask >> quantity.0 & 1));
        };
        invalidate(CPU);
        for_events!(event < kernel.events() => { invalidate(event.quantity()) });
    }

    #[inline(always)]
    pub(crate) fn sequence(&self) -> u64 {
        self.sequence.get()
    }

    #[inline(always)]
    pub(crate) fn missed_since(&self, sequence: u64) -> bool {
        self.missed_at.get() > sequence
    }

    /// Returns a bit for each quantity that cannot be compared with a reading at `sequence`.
    #[inline(always)]
    pub(crate) fn invalid_since(&self, kernel: impl Kernel, sequence: u64) -> u64 {
        if self.invalid_at.get() <= sequence {
            return 0;
        }
        if self.missed_since(sequence) {
            return ALL_BUT_WALL;
        }
        let bit = |quantity: Quantity| {
            kernel.opaque(sequence.wrapping_sub(self.quantity_invalid_at[quantity].get())) >> 63
                << quantity.0
        };
        let mut mask = bit(CPU);
        for_events!(event < kernel.events() => { mask |= bit(event.quantity()) });
        mask
    }
}
