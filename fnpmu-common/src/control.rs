//! The map values through which the daemon steers the programs.

use crate::{KeySettings, MAX_EVENTS, Word};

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
        /// Not 0 if the times off the CPU are counted.
        pub times_waits: u64,
        /// The offset of `nvcsw` in `struct task_struct`, which `nivcsw` follows, or 0 if unknown.
        pub switch_counts: u64,
        /// Tells this copy of the programs from the others that use the same hash maps.
        pub owner: u64,
        /// Its place among the copies that share the switch hook, below [`Settings::HOOK_SEATS`].
        pub hook_seat: u64,
        /// The daemon's PID namespace, or zeros if that is the initial one.
        pub pid_namespace: PidNamespace,
        pub keys: KeySettings,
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
        /// The events that the switch hook counts itself: context switches, and CPU migrations.
        pub switch_events: Word,
        pub migration_events: Word,
        /// The events that are the time for which a thread is blocked, and runnable.
        pub blocked_events: Word,
        pub runnable_events: Word,
        /// Not 0 if each call's count of each event goes into a histogram.
        pub event_histograms: Word,
        /// The interval whose slowest calls are being kept, from 1. At 0, none are kept.
        pub slow_interval: Word,
        /// The generation of the groups' rows that calls go to, within [`crate::GroupId::LOW_BITS`].
        pub row_generation: Word,
        /// Rises whenever a process has been given another table of mappings.
        pub mappings_version: Word,
    }

    /// Says which calls of one function are measured, and what they cost. The daemon maps it.
    #[derive(Clone, Debug, Default)]
    pub struct FunctionState {
        /// Earlier calls are discarded: they may have ended unseen while the probes were off.
        pub from_ns: Word,
        /// The flags that the budget has set, such as [`FunctionState::WINDOWED`].
        pub flags: Word,
        /// How many measured calls have begun, and how many of those have ended.
        pub begun: Word,
        pub ended: Word,
        /// How many calls were counted and not measured.
        pub counted: Word,
        /// What the hits on its entry probes have cost under a budget, and those on its others.
        pub entries_ns: Word,
        pub others_ns: Word,
        /// Under a budget, the hits on exit probes that other calls pass too, and the calls that
        /// have ended at a tail call.
        pub shared_hits: Word,
        pub cut: Word,
        /// The time that a call must beat to be among the slowest. The daemon leaves it alone.
        pub(crate) slow_ns: Word,
        /// Calls for which there was no room even to count a drop. For [`crate::FunctionId::NONE`]
        /// it is the sum over all functions.
        pub lost: Word,
        /// How many values its groups have in their map. For [`crate::FunctionId::NONE`], how many
        /// rows all groups have. The daemon subtracts what it deletes.
        pub groups: Word,
    }

    /// The window that all of a target's functions share. The daemon maps it. All zeros is a window
    /// that has always been open in every process, as it is while no function needs one.
    #[derive(Clone, Debug, Default)]
    pub struct Window {
        /// It is open in the processes whose PID leaves `remainder` when divided by `divisor | 1`.
        pub divisor: Word,
        /// [`Window::CLOSED`] is the remainder of no process.
        pub remainder: Word,
        pub opened_ns: Word,
        /// Since when the switch hook and Go's scheduler hooks have been on, or [`Window::CLOSED`].
        pub hooked_ns: Word,
    }

    /// The prices of what the target pays for, and its spending under a budget. The daemon maps it.
    #[derive(Clone, Debug, Default)]
    pub struct OverheadMeter {
        /// The price of a hit of each kind.
        pub emulated_ns: Word,
        pub stepped_ns: Word,
        pub uretprobe_ns: Word,
        /// What a hit costs more on a CPU that has had none for [`OverheadMeter::COLD_AFTER_NS`].
        pub cold_ns: Word,
        /// The price of a context switch that the hook only has to pass over.
        pub passed_switch_ns: Word,
        /// The price of a probed thread's context switch: without a call open, and with one.
        pub switch_ns: Word,
        pub switch_in_call_ns: Word,
        /// Not 0 under a budget. Only then are the words that all CPUs share kept up.
        pub is_budgeted: Word,
        /// Set by whatever may have changed the maps. The daemon clears it before it reads them.
        pub was_active: Word,
        pub spent_ns: Word,
        /// The daemon is woken, once, when `spent_ns` reaches this.
        pub alarm_ns: Word,
    }

    /// What the target has paid on one CPU, with or without a budget. The daemon maps it.
    #[derive(Clone, Debug, Default)]
    pub struct CpuMeter {
        pub spent_ns: Word,
        pub last_hit_ns: Word,
        rest_of_cache_line: [Word; 6],
    }
}

impl Settings {
    /// The hook makes one tail call for each, and the kernel allows 33 (`MAX_TAIL_CALL_CNT`).
    pub const HOOK_SEATS: u32 = 32;
    /// A seat is shown one in this many of the switches that the hook passes over.
    pub const PASSED_PER_SAMPLE: u32 = 1024;
}

impl Control {
    pub const OFF: u64 = u64::MAX;
}

impl OverheadMeter {
    /// A hit is priced as cold in proportion to the time since the last one, up to this.
    pub const COLD_AFTER_NS: u64 = 1 << 18;
}

impl CpuMeter {
    /// CPUs with higher numbers share the meters of the lower ones.
    pub const CPUS: u32 = 1024;
}

impl Window {
    pub const CLOSED: u64 = u64::MAX;

    #[inline(always)]
    pub(crate) fn is_open_in(&self, pid: u64) -> bool {
        pid % (self.divisor.get() | 1) == self.remainder.get()
    }
}

impl FunctionState {
    /// The states are kept in pages of this many, which the daemon adds as it gives out ids.
    pub const PER_PAGE: u32 = 2048;
    pub const PAGES: u32 = crate::FunctionId::LIMIT / Self::PER_PAGE;

    /// `begun` and `ended` are kept up.
    pub const TALLIED: u64 = 1;
    /// Only the calls that begin in a [`Window`] are measured.
    pub const WINDOWED: u64 = 2;
    /// The other calls are counted at their entry.
    pub const COUNTED: u64 = 4;
    /// The function has been windowed, so an exit without an entry is no lost call.
    pub const WAS_WINDOWED: u64 = 8;

    #[inline(always)]
    pub(crate) fn has(&self, flag: u64) -> bool {
        self.flags.get() & flag != 0
    }
}
