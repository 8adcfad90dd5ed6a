//! How busy the target and the host are.

use std::collections::HashMap;

use procfs::{CurrentSI, KernelStats};

use crate::kernel::{monotonic_ns, process_cpu_ns};

/// Beyond this many processes, reading their clocks for each window would cost too much.
const MAX_CLOCKS: usize = 32;

/// The CPU time that a set of processes has used so far.
#[derive(Clone, Copy)]
pub struct Busy {
    at_ns: u64,
    used_ns: u64,
    /// Changes when the set does.
    pid_sum: u64,
}

impl Busy {
    pub fn of(pids: impl Iterator<Item = u32>) -> Option<Self> {
        let pids: Vec<u32> = pids.take(MAX_CLOCKS + 1).collect();
        let pids = Some(pids).filter(|pids| (1..=MAX_CLOCKS).contains(&pids.len()))?;
        Some(Self {
            at_ns: monotonic_ns(),
            used_ns: pids
                .iter()
                .map(|pid| process_cpu_ns(*pid))
                .sum::<Option<u64>>()?,
            pid_sum: pids.into_iter().map(u64::from).sum(),
        })
    }

    /// How many CPUs they have kept busy in between.
    pub fn cpus_since(self, earlier: Self) -> Option<f64> {
        let used_ns = self
            .used_ns
            .checked_sub(earlier.used_ns)
            .filter(|_| self.pid_sum == earlier.pid_sum)?;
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
