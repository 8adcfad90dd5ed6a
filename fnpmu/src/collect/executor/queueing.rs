//! Reads how long a target's threads wait for a CPU.

use std::collections::HashMap;

use procfs::process::Process;

use crate::kernel::{monotonic_ns, thread_cpu_ns};

/// No more threads than this are read. They stand for the rest.
const MOST_THREADS: usize = 256;
/// A reading spans several time slices, and many times what it costs to take.
const LEAST_PAUSE_NS: u64 = 200_000_000;
const PAUSE_PER_COST: u64 = 500;

#[derive(Clone, Copy, Default)]
struct Times {
    ran_ns: u64,
    waited_ns: u64,
}

#[derive(Default)]
pub struct Queueing {
    threads: HashMap<i32, Times>,
    ratio: f64,
    due_ns: u64,
}

impl Queueing {
    /// The time that the threads of `pids` have lately waited for each nanosecond that they ran.
    pub fn read(&mut self, pids: impl Iterator<Item = u32>) -> f64 {
        if monotonic_ns() < self.due_ns {
            return self.ratio;
        }
        let began_ns = thread_cpu_ns();
        let tasks = pids.filter_map(|pid| Process::new(pid as i32).ok()?.tasks().ok());
        let threads = tasks.flatten().flatten().filter_map(|task| {
            let stat = task.schedstat().ok()?;
            let (ran_ns, waited_ns) = (stat.sum_exec_runtime, stat.run_delay);
            Some((task.tid, Times { ran_ns, waited_ns }))
        });
        let before = std::mem::replace(&mut self.threads, threads.take(MOST_THREADS).collect());
        let mut sum = Times::default();
        for (tid, now) in &self.threads {
            let before = before.get(tid).copied().unwrap_or_default();
            sum.ran_ns += now.ran_ns.saturating_sub(before.ran_ns);
            sum.waited_ns += now.waited_ns.saturating_sub(before.waited_ns);
        }
        if sum.ran_ns > 0 {
            self.ratio = sum.waited_ns as f64 / sum.ran_ns as f64;
        }
        let pause_ns = PAUSE_PER_COST * (thread_cpu_ns() - began_ns);
        self.due_ns = monotonic_ns() + pause_ns.max(LEAST_PAUSE_NS);
        self.ratio
    }
}
