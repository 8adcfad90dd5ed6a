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
    }

    #[derive(Clone, Debug, Default)]
    pub struct FunctionState {
        /// Calls from before this epoch may have ended unseen, while the probes were off.
        pub attached_since: Word,
    }
}

impl Control {
    pub const OFF: u64 = u64::MAX;
}
