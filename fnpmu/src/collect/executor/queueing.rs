//! Reads how long a target's threads wait for a CPU.

use std::collections::HashMap;

use procfs::process::Process;
use procfs::{Current, LoadAverage};

use crate::kernel::counter::online_cpus;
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

impl Times {
    /// A thread that runs briefly waits at each wake-up, however little it does. What more work adds
    /// to that is at most one turn of each rival.
    fn further_wait(self, rivals: f64) -> f64 {
        (self.waited_ns as f64 / self.ran_ns as f64).min(rivals)
    }
}

/// How many threads are runnable now, for each CPU.
fn rivals_per_cpu() -> f64 {
    let runnable = LoadAverage::current().map_or(0, |it| it.cur);
    f64::from(runnable) / online_cpus().map_or(1, |cpus| cpus.len()) as f64
}

#[derive(Default)]
pub struct Queueing {
    threads: HashMap<i32, Times>,
    ratio: f64,
    due_ns: u64,
}

impl Queueing {
    /// The time that the threads of `pids` would wait for each further nanosecond that they ran.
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
            self.ratio = sum.further_wait(rivals_per_cpu());
        }
        let pause_ns = PAUSE_PER_COST * (thread_cpu_ns() - began_ns);
        self.due_ns = monotonic_ns() + pause_ns.max(LEAST_PAUSE_NS);
        self.ratio
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_at_wake_ups_are_not_taken_to_grow_with_the_work() {
        let times = |ran_ns, waited_ns| Times { ran_ns, waited_ns };
        assert_eq!(times(1000, 1500).further_wait(3.0), 1.5);
        assert_eq!(times(10, 3000).further_wait(3.0), 3.0);
    }
}
