//! How busy the target and the host are.

use std::collections::HashMap;

use procfs::process::Process;
use procfs::{CurrentSI, KernelStats};

#[derive(Default)]
pub struct Usage {
    ticks: HashMap<u32, u64>,
    switches: Option<u64>,
}

impl Usage {
    /// The CPU time that these processes have used since the last call. New ones add nothing.
    pub fn cpu_ns(&mut self, pids: impl Iterator<Item = u32>) -> f64 {
        let ticks = |pid: u32| {
            Process::new(pid as i32)
                .and_then(|process| process.stat())
                .ok()
        };
        let now = pids
            .filter_map(|pid| ticks(pid).map(|stat| (pid, stat.utime + stat.stime)))
            .collect();
        let before = std::mem::replace(&mut self.ticks, now);
        let used = self
            .ticks
            .iter()
            .filter_map(|(pid, ticks)| ticks.checked_sub(*before.get(pid)?));
        used.sum::<u64>() as f64 * 1e9 / procfs::ticks_per_second() as f64
    }

    pub fn forget_processes(&mut self) {
        self.ticks.clear();
    }

    /// The host's context switches since the last call.
    pub fn switches(&mut self) -> u64 {
        let now = KernelStats::current().ok().map(|stats| stats.ctxt);
        let before = std::mem::replace(&mut self.switches, now);
        now.zip(before)
            .map_or(0, |(now, before)| now.saturating_sub(before))
    }
}
