//! The map values through which the daemon steers the programs.

use crate::{MAX_EVENTS, Word};

shared! {
    /// Constants that are fixed at load time, so that the verifier removes the code they rule out.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Settings {
        pub events: u64,
        /// Not 0 if the registers are arm64's, and 0 for x86-64's.
        pub arm64: u64,
        /// Not 0 to read counters with `bpf_perf_event_read`, not `bpf_perf_event_read_value`.
        pub old_read_helper: u64,
        /// Not 0 if file-wide probes can fire in processes that are not selected.
        pub filtered: u64,
        /// Tells this copy of the programs from the others that use the same hash maps.
        pub owner: u64,
        /// The daemon's PID namespace, or zeros if that is the initial one.
        pub pid_namespace: PidNamespace,
    }

    #[derive(Clone, Copy, Debug, Default)]
    pub struct PidNamespace {
        pub device: u64,
        pub inode: u64,
    }

    /// The settings that change while the programs run. Each start of events begins an epoch. A
    /// call notes the epoch in which it began, and so can tell which events ran all through it.
    #[derive(Clone, Debug, Default)]
    pub struct Control {
        pub epoch: Word,
        /// The epoch since which each event has counted without a break, or [`Control::OFF`].
        pub counting_since: [Word; MAX_EVENTS],
        /// Not 0 if each call's count of each event goes into a histogram.
        pub event_histograms: Word,
        /// The interval whose slowest calls are being kept, from 1. At 0, none are kept.
        pub slow_interval: Word,
    }

    /// Says which calls of one function are measured, and what they cost. The daemon maps it.
    #[derive(Clone, Debug, Default)]
    pub struct FunctionState {
        /// Earlier calls are discarded: they may have ended unseen while the probes were off.
        pub from_ns: Word,
        /// The end of the window, or 0 for none. Only calls that begin in a window are measured.
        pub until_ns: Word,
        /// How many calls have begun in the window, and how many of those have ended.
        pub begun: Word,
        pub ended: Word,
        /// The function's part of [`OverheadMeter::spent_ns`].
        pub spent_ns: Word,
        /// The time that a call must beat to be among the slowest. The daemon leaves it alone.
        pub(crate) slow_ns: Word,
        /// Calls for which there was no room even to count a drop. For [`crate::FunctionId::NONE`]
        /// it is the sum over all functions.
        pub lost: Word,
    }

    /// What the probes have cost, from a random sample of their hits. The daemon maps it.
    #[derive(Clone, Debug, Default)]
    pub struct OverheadMeter {
        /// What a sampled hit of each kind is charged. Nothing is sampled while this one is 0.
        pub emulated_ns: Word,
        pub stepped_ns: Word,
        pub uretprobe_ns: Word,
        pub spent_ns: Word,
        /// The daemon is woken, once, when `spent_ns` reaches this.
        pub alarm_ns: Word,
        /// Set by whatever may have changed the maps. The daemon clears it before it reads them.
        pub was_active: Word,
    }

    /// The time for which one CPU has run probed threads. The daemon maps it.
    #[derive(Clone, Debug, Default)]
    pub struct BusyTime {
        /// Bit 0: running. Bits 1-63: busy nanoseconds, minus the start time while running. It is
        /// one word, so that a read cannot be torn.
        state: Word,
        rest_of_cache_line: [Word; 7],
    }
}

impl Control {
    pub const OFF: u64 = u64::MAX;
}

impl OverheadMeter {
    /// One hit in this many is sampled.
    pub const SAMPLING: u32 = 32;
}

impl BusyTime {
    /// CPUs with higher numbers are left out.
    pub const CPUS: u32 = 1024;

    #[inline(always)]
    pub fn set(&self, is_busy: bool, now_ns: impl Fn() -> u64) {
        match (self.state.get() & 1 == 1, is_busy) {
            (false, true) => self.state.sub((now_ns() << 1) - 1),
            (true, false) => self.state.add((now_ns() << 1) - 1),
            _ => {}
        }
    }

    /// Returns the busy time that a `state` word stands for at `now_ns`.
    pub fn read(state: u64, now_ns: u64) -> u64 {
        state.wrapping_add((state & 1) * (now_ns << 1)) >> 1
    }
}

impl FunctionState {
    /// The states are kept in pages of this many, which the daemon adds as it gives out ids.
    pub const PER_PAGE: u32 = 2048;
    pub const PAGES: u32 = crate::FunctionId::LIMIT / Self::PER_PAGE;

    #[inline(always)]
    pub(crate) fn is_window(&self) -> bool {
        self.until_ns.get() != 0
    }

    #[inline(always)]
    pub(crate) fn admits(&self, now_ns: u64) -> bool {
        (self.from_ns.get()..self.until_ns.get()).contains(&now_ns)
    }
}
