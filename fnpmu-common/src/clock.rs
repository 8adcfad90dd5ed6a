//! Counters that run only while their thread, or goroutine, does.
//!
//! The CPU's counters run for everyone. A clock keeps an offset for each: a switch away adds the
//! reading, a switch back subtracts it, and so reading plus offset moves only in between.

use crate::lane::for_events;
use crate::{CLOCKS, CPU, Control, FIRST_EVENT, Kernel, WALL, Word};

/// How often a probe starts its reading again after being preempted in it.
const TRIES: u32 = 4;

/// A set of clock lanes, one bit each. Wall time is never in doubt.
pub(crate) const ALL_BUT_WALL: u64 = (1 << CLOCKS) - 2;

shared! {
    #[derive(Clone, Debug, Default)]
    pub struct Clock {
        /// Where it runs: a thread's CPU plus one, or a goroutine's task. 0 while stopped.
        /// A mismatch proves that a switch was missed.
        place: Word,
        /// Rises at every switch and every fault.
        sequence: Word,
        /// The sequence numbers of the last fault of any kind, and of the last missed switch.
        spoiled_at: Word,
        missed_at: Word,
        offsets: [Word; CLOCKS],
        lane_spoiled_at: [Word; CLOCKS],
    }
}

/// Every clock lane at one moment.
#[repr(C)]
pub struct Reading {
    pub(crate) values: [u64; CLOCKS],
    /// Faults with a higher number than this happened at the reading or after it.
    pub(crate) sequence: u64,
}

impl Reading {
    #[inline(always)]
    pub(crate) const fn new() -> Self {
        Self {
            values: [0; CLOCKS],
            sequence: 0,
        }
    }

    /// Reads the CPU's own counters, and returns the lanes that failed.
    #[inline(always)]
    pub(crate) fn take(&mut self, kernel: impl Kernel, control: &Control) -> u64 {
        let mut failed = 0;
        for_events!(event < kernel.events() => {
            if control.counting_since[event].get() != Control::OFF {
                match kernel.counter(event) {
                    Some(count) => self.values[FIRST_EVENT + event] = count,
                    None => failed |= 1 << (FIRST_EVENT + event),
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
    /// Reads the running thread's clock, from a probe, which can be preempted at any point.
    #[inline(always)]
    pub(crate) fn read(&self, kernel: impl Kernel, control: &Control, reading: &mut Reading) {
        let place = kernel.cpu() + 1;
        let mut tries = TRIES;
        let failed = loop {
            kernel.barrier();
            reading.sequence = self.sequence.get();
            kernel.barrier();
            if self.expect_at(place) {
                reading.sequence += 1;
            }
            let failed = reading.take(kernel, control);
            self.apply(kernel, reading);
            kernel.barrier();
            if self.sequence.get() == reading.sequence {
                break failed;
            }
            tries = kernel.opaque(u64::from(tries) - 1) as u32;
            if tries == 0 {
                break ALL_BUT_WALL;
            }
        };
        self.spoil(kernel, failed);
    }

    /// Turns a reading of the underlying counters into one of this clock.
    #[inline(always)]
    pub(crate) fn apply(&self, kernel: impl Kernel, reading: &mut Reading) {
        reading.values[CPU] = reading.values[CPU].wrapping_add(self.offsets[CPU].get());
        for_events!(event < kernel.events() => {
            let lane = FIRST_EVENT + event;
            reading.values[lane] = reading.values[lane].wrapping_add(self.offsets[lane].get());
        });
    }

    /// Checks that the clock was believed to be at `place`, and returns true if it was not.
    #[inline(always)]
    pub(crate) fn expect_at(&self, place: u64) -> bool {
        let missed = self.place.get() != place;
        if missed {
            self.place.set(place);
            self.miss();
        }
        missed
    }

    #[inline(always)]
    pub(crate) fn miss(&self) {
        let sequence = self.sequence.get() + 1;
        self.sequence.set(sequence);
        self.missed_at.set(sequence);
        self.spoiled_at.set(sequence);
    }

    /// Records a switch from `from` to `to`.
    #[inline(always)]
    pub(crate) fn moved(&self, from: u64, to: u64) {
        self.expect_at(from);
        self.place.set(to);
        self.sequence.add(1);
    }

    #[inline(always)]
    pub(crate) fn stop(&self, kernel: impl Kernel, reading: &Reading) {
        self.offsets[CPU].add(reading.values[CPU]);
        for_events!(event < kernel.events() => {
            self.offsets[FIRST_EVENT + event].add(reading.values[FIRST_EVENT + event]);
        });
    }

    #[inline(always)]
    pub(crate) fn start(&self, kernel: impl Kernel, reading: &Reading) {
        self.offsets[CPU].sub(reading.values[CPU]);
        for_events!(event < kernel.events() => {
            self.offsets[FIRST_EVENT + event].sub(reading.values[FIRST_EVENT + event]);
        });
    }

    /// Leaves `lanes` out of every call that is open, or that begins with the last reading.
    #[inline(always)]
    pub(crate) fn spoil(&self, kernel: impl Kernel, lanes: u64) {
        if lanes == 0 {
            return;
        }
        let sequence = self.sequence.get() + 1;
        self.sequence.set(sequence);
        self.spoiled_at.set(sequence);
        // Without branches, which would multiply the verifier's paths.
        let mark = |lane: usize| {
            let word = &self.lane_spoiled_at[lane];
            word.add(sequence.wrapping_sub(word.get()) * kernel.opaque(lanes >> lane & 1));
        };
        mark(CPU);
        for_events!(event < kernel.events() => { mark(FIRST_EVENT + event) });
    }

    #[inline(always)]
    pub(crate) fn sequence(&self) -> u64 {
        self.sequence.get()
    }

    #[inline(always)]
    pub(crate) fn missed_since(&self, sequence: u64) -> bool {
        self.missed_at.get() > sequence
    }

    /// The lanes that cannot be compared with a reading of that sequence number.
    #[inline(always)]
    pub(crate) fn spoiled_since(&self, kernel: impl Kernel, sequence: u64) -> u64 {
        if self.spoiled_at.get() <= sequence {
            return 0;
        }
        if self.missed_since(sequence) {
            return ALL_BUT_WALL;
        }
        let bit = |lane: usize| {
            kernel.opaque(sequence.wrapping_sub(self.lane_spoiled_at[lane].get())) >> 63 << lane
        };
        let mut lanes = bit(CPU);
        for_events!(event < kernel.events() => { lanes |= bit(FIRST_EVENT + event) });
        lanes
    }
}
