//! What the daemon tells the programs.

use crate::{MAX_EVENTS, Word};

shared! {
    /// Fixed at load time, so the verifier removes the code that they rule out.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Settings {
        pub events: u64,
        /// Registers are arm64's, else x86-64's.
        pub arm64: u64,
        /// The kernel refuses `bpf_perf_event_read_value`, so `bpf_perf_event_read` stands in.
        pub old_read_helper: u64,
        /// File-wide probes can fire in processes that are not selected.
        pub filtered: u64,
        /// The daemon's PID namespace, unless it is the initial one: its device and inode.
        pub pid_namespace: [u64; 2],
    }

    /// Changes while the programs run. Each change gets a new epoch, and each call notes the
    /// epoch in which it began, so it can tell at its end what changed under it.
    #[derive(Clone, Debug, Default)]
    pub struct Control {
        pub epoch: Word,
        /// The epoch since which each event has counted without a break, or [`Control::OFF`].
        pub counting_since: [Word; MAX_EVENTS],
        /// Not 0 if each call's count of each event goes into a histogram.
        pub event_histograms: Word,
        /// The interval whose slowest calls are being kept, from 1. At 0 none are.
        pub slow_interval: Word,
    }

    /// Which calls of one function are measured. The daemon shares its memory.
    #[derive(Clone, Debug, Default)]
    pub struct Gate {
        /// Calls that began before this time may have ended unseen, while the probes were off.
        pub from_ns: Word,
        /// Unless this is 0, only calls that begin from `from_ns` to before it are measured.
        pub until_ns: Word,
        /// How many such calls have begun, and how many of them are over.
        pub begun: Word,
        pub over: Word,
        /// The function's part of [`Meter::spent_ns`].
        pub spent_ns: Word,
        /// The time that a call must beat to be among the slowest. The daemon leaves it alone.
        pub(crate) slow_ns: Word,
    }

    /// What the probes have cost, from a random sample of their hits. The daemon shares its memory.
    #[derive(Clone, Debug, Default)]
    pub struct Meter {
        /// What a sampled hit stands for: at an emulated instruction, at a stepped one, and at a
        /// uretprobe. Nothing is sampled while the first is 0.
        pub weights_ns: [Word; 3],
        pub spent_ns: Word,
        /// The daemon is woken, once, when `spent_ns` reaches this.
        pub alarm_ns: Word,
    }

    /// The time for which one CPU has run probed threads. The daemon shares its memory.
    #[derive(Clone, Debug, Default)]
    pub struct BusyTime {
        /// Twice that time. While it is running: less twice the clock, and plus one. So a single
        /// word, which cannot be torn, has it all.
        state: Word,
        rest_of_cache_line: [Word; 7],
    }
}

impl Control {
    pub const OFF: u64 = u64::MAX;
}

impl Meter {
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

    /// The time that the first word of one stands for.
    pub fn read(state: u64, now_ns: u64) -> u64 {
        state.wrapping_add((state & 1) * (now_ns << 1)) >> 1
    }
}

impl Gate {
    #[inline(always)]
    pub(crate) fn is_window(&self) -> bool {
        self.until_ns.get() != 0
    }

    #[inline(always)]
    pub(crate) fn admits(&self, now_ns: u64) -> bool {
        (self.from_ns.get()..self.until_ns.get()).contains(&now_ns)
    }
}
