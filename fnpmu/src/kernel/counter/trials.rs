//! Tries events on the running kernel. Each trial's events are flexible, so they get only the
//! counters that pinned events leave. A pinned one could push another tool's into an error state,
//! from which that would not return (`merge_sched_in` in kernel/events/core.c).

use std::thread;
use std::time::{Duration, Instant};

use rustix::io::{Errno, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::descriptor::Counter;
use super::per_cpu::covers;
use super::verdict::{Health, Trials};
use crate::event::{Encoding, Event};
use crate::kernel::workload::miss_everywhere;

/// The pages that each try works on. The longer try confirms that a counter stands still.
const PAGES: [usize; 2] = [16, 512];
/// How long a trial waits for its turn among other tools' flexible events. The kernel rotates them
/// by one at each tick, so this is enough behind 25 of them at 250 ticks a second.
const PATIENCE: Duration = Duration::from_millis(100);

/// Trials on these online CPUs.
pub struct OnCpus<'a>(pub &'a [u32]);

impl Trials for OnCpus<'_> {
    fn open(&self, encoding: &Encoding) -> Result<()> {
        let cpu = self.0.iter().find(|&&cpu| covers(encoding, cpu));
        Counter::open(encoding, *cpu.ok_or(Errno::NODEV)?).map(drop)
    }

    fn provoke(&self, encoding: &Encoding) -> Health {
        let health = || {
            let counter = Counter::of_this_thread(encoding, Some(sched_getcpu() as u32)).ok()?;
            counter.set_enabled(true).ok()?;
            let deadline = Instant::now() + PATIENCE;
            for pages in PAGES.into_iter().chain(std::iter::repeat(PAGES[1])) {
                let before = counter.read().ok()??;
                miss_everywhere(pages).ok()?;
                let after = counter.read().ok()??;
                let ran_throughout = after.idle_ns == before.idle_ns && after.running_ns > 0;
                match (after.count, ran_throughout) {
                    (1.., _) => return Some(Health::Moved),
                    (0, true) if pages == PAGES[1] => return Some(Health::StoodStill),
                    (0, false) if Instant::now() > deadline => break,
                    _ => {}
                }
            }
            Some(Health::Crowded)
        };
        let cpus = self.0.iter().copied().filter(|&cpu| covers(encoding, cpu));
        let tried = on_one_of(&Vec::from_iter(cpus), health);
        tried.flatten().unwrap_or(Health::Untried)
    }
}

/// Runs `work` on one of `cpus`, if this thread may use any, and then gives it all its CPUs back.
pub fn on_one_of<T>(cpus: &[u32], work: impl FnOnce() -> T) -> Option<T> {
    let (allowed, here) = (sched_getaffinity(None).ok()?, sched_getcpu());
    let cpus = cpus.iter().map(|&cpu| cpu as usize);
    let reachable = cpus.filter(|&cpu| cpu < CpuSet::MAX_CPU && allowed.is_set(cpu));
    let mut only = CpuSet::new();
    only.set(reachable.min_by_key(|&cpu| cpu != here)?);
    sched_setaffinity(None, &only).ok()?;
    let result = work();
    // This fails only if the thread has lost all of those CPUs, and then the kernel has moved it.
    let _ = sched_setaffinity(None, &allowed);
    Some(result)
}

/// Whether every CPU has room for its events at once, beside the pinned ones that it has now.
pub fn have_room<'a>(wanted: impl Iterator<Item = (u32, Vec<&'a Encoding>)>) -> Result<bool> {
    let mut waiting = Vec::new();
    for (cpu, encodings) in wanted.filter(|(_, encodings)| !encodings.is_empty()) {
        match Counter::start_group(&encodings, cpu) {
            // Most groups run at once, and are closed here, which bounds the open descriptors.
            Ok(group) if has_run(&group) => {}
            Ok(group) => waiting.push(group),
            // The CPU has gone offline.
            Err(Errno::NODEV) => {}
            // The group is too large even for an empty PMU (`validate_group` in
            // arch/x86/events/core.c and in drivers/perf/arm_pmu.c).
            Err(Errno::INVAL | Errno::NOSPC) => return Ok(false),
            Err(errno) => return Err(errno),
        }
    }
    let deadline = Instant::now() + PATIENCE;
    while !waiting.is_empty() && Instant::now() < deadline {
        thread::sleep(PATIENCE / 25);
        waiting.retain(|group| !has_run(group));
    }
    Ok(waiting.is_empty())
}

fn has_run(group: &[Counter]) -> bool {
    matches!(group[0].read(), Ok(Some(reading)) if reading.running_ns > 0)
}

/// A plain counter of the calling thread, as `perf stat` would open it.
pub struct ThreadCounter(Vec<Counter>);

impl ThreadCounter {
    pub fn start(event: &Event) -> Result<Self> {
        let mut counters = Vec::new();
        for encoding in &event.encodings {
            // Arm's driver tells its kinds of core apart only by the CPU.
            let each = |cpus: &Vec<u32>| cpus.iter().copied().map(Some).collect();
            for cpu in encoding.cpus.as_ref().map_or(vec![None], each) {
                counters.push(Counter::of_this_thread(encoding, cpu)?);
            }
        }
        counters.iter().try_for_each(|it| it.set_enabled(true))?;
        Ok(Self(counters))
    }

    /// The count, unless the kernel has multiplexed the event. Kinds of core share the time.
    pub fn count(&self) -> Option<u64> {
        let readings = self.0.iter().map(|counter| counter.read().ok().flatten());
        let readings = readings.collect::<Option<Vec<_>>>()?;
        let running_ns: u64 = readings.iter().map(|it| it.running_ns).sum();
        let enabled_ns = readings.iter().map(|it| it.running_ns + it.idle_ns).min()?;
        (running_ns >= enabled_ns - enabled_ns / 1000)
            .then(|| readings.iter().map(|it| it.count).sum())
    }
}
