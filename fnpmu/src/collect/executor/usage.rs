//! Reads how much CPU time a target's processes have used.

use std::collections::HashMap;

use super::queueing::Queueing;
use crate::budget::Usage;
use crate::kernel::{monotonic_ns, process_cpu_ns};

/// For this long after a process has left, the sum is taken to lack some CPU time.
const DOUBT_NS: u64 = 10_000_000_000;

#[derive(Default)]
pub struct ProcessClocks {
    /// Each process's clock when it was last read.
    read_ns: HashMap<u32, Option<u64>>,
    sum_ns: u64,
    doubtful_until_ns: u64,
    queueing: Queueing,
}

impl ProcessClocks {
    /// Follows these processes from now on. `has_lost_any` says whether some have left.
    pub fn follow(&mut self, pids: Vec<u32>, has_lost_any: bool) {
        let known = |pid| (pid, self.read_ns.get(&pid).copied().flatten());
        self.read_ns = pids.into_iter().map(known).collect();
        if has_lost_any {
            self.doubtful_until_ns = monotonic_ns() + DOUBT_NS;
        }
    }

    pub fn count(&self) -> usize {
        self.read_ns.len()
    }

    pub fn queueing(&mut self) -> f64 {
        self.queueing.read(self.read_ns.keys().copied())
    }

    pub fn read(&mut self) -> Usage {
        for (pid, read_ns) in &mut self.read_ns {
            let now_ns = process_cpu_ns(*pid);
            let before_ns = std::mem::replace(read_ns, now_ns);
            self.sum_ns += now_ns
                .zip(before_ns)
                .map_or(0, |(now, before)| now.saturating_sub(before));
        }
        Usage {
            cpu_ns: self.sum_ns,
            is_whole: !self.read_ns.is_empty() && monotonic_ns() >= self.doubtful_until_ns,
        }
    }
}
