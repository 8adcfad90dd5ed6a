//! How busy the target and the host are.

use std::collections::HashMap;

use procfs::{CurrentSI, KernelStats};

use crate::kernel::{SharedState, monotonic_ns, process_cpu_ns};

/// The CPU time that a target's probed threads have used so far.
#[derive(Clone, Copy)]
pub struct Busy {
    at_ns: u64,
    used_ns: u64,
}

impl Busy {
    pub fn now(shared_state: &SharedState) -> Self {
        Self {
            used_ns: shared_state.busy_ns(),
            at_ns: monotonic_ns(),
        }
    }

    /// How many CPUs the threads have kept busy since `earlier`.
    pub fn cpus_since(self, earlier: Self) -> Option<f64> {
        let used_ns = self.used_ns.checked_sub(earlier.used_ns)?;
        Some(used_ns as f64 / (self.at_ns - earlier.at_ns).max(1) as f64)
    }
}

#[derive(Default)]
pub struct Usage {
    used_ns: HashMap<u32, u64>,
    switches: Option<u64>,
}

impl Usage {
    /// The CPU time that these processes have used since the last call. New ones add nothing.
    pub fn cpu_ns(&mut self, pids: impl Iterator<Item = u32>) -> f64 {
        let now = pids
            .filter_map(|pid| Some((pid, process_cpu_ns(pid)?)))
            .collect();
        let before = std::mem::replace(&mut self.used_ns, now);
        let used = self
            .used_ns
            .iter()
            .filter_map(|(pid, used_ns)| used_ns.checked_sub(*before.get(pid)?));
        used.sum::<u64>() as f64
    }

    /// The host's context switches since the last call.
    pub fn switches(&mut self) -> u64 {
        let now = KernelStats::current().ok().map(|stats| stats.ctxt);
        let before = std::mem::replace(&mut self.switches, now);
        now.zip(before)
            .map_or(0, |(now, before)| now.saturating_sub(before))
    }
}
