//! Catches counters that open and stay at zero, as some hypervisors' do.

use std::hint::black_box;
use std::thread;

use fnpmu_common::{EventIndex, EventMask};
use perf_event_open_sys::bindings as sys;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::descriptor::{Counter, Reading};
use super::per_cpu::{PerCpuCounters, covers};
use crate::event::{Bias, Encoding, Event, Source};

/// The rounds of work in each try. The longer, about a millisecond, confirms a dead counter.
const ROUNDS: [u32; 2] = [2_000, 100_000];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Live,
    /// The event was not on the PMU, so its count says nothing.
    Lost,
    /// The event was on the PMU and did not move.
    Dead,
}

/// Compares an enabled counter's readings before and after some work. `None` means evicted.
pub fn health_of(before: Option<Reading>, after: Option<Reading>) -> Health {
    match before.zip(after) {
        Some((before, after)) if after.count != before.count => Health::Live,
        Some((before, after)) if after.running_ns > before.running_ns => Health::Dead,
        _ => Health::Lost,
    }
}

/// Returns the events that are dead on some kind of core. All must be disabled.
pub fn dead_events(per_cpu: &PerCpuCounters, events: &[Event]) -> std::io::Result<EventMask> {
    let test = || {
        let allowed = sched_getaffinity(None)?;
        let dead = EventIndex::all().zip(events).filter(|&(index, event)| {
            let mut encodings = event.encodings.iter();
            encodings.any(|encoding| is_dead(per_cpu, index, event, encoding, &allowed))
        });
        Ok(EventIndex::mask(dead.map(|(index, _)| index)))
    };
    // The test moves between CPUs, and its caller's affinity must stay as it is.
    thread::scope(|scope| {
        let tester = thread::Builder::new().spawn_scoped(scope, test)?;
        tester
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn is_dead(
    per_cpu: &PerCpuCounters,
    index: EventIndex,
    event: &Event,
    encoding: &Encoding,
    allowed: &CpuSet,
) -> bool {
    let certain = must_move(event, encoding);
    if !certain && event.source != Source::Hardware {
        return false;
    }
    let reachable = |cpu: usize| cpu < CpuSet::MAX_CPU && allowed.is_set(cpu);
    let here = sched_getcpu();
    let chosen = per_cpu
        .counters(index.bit())
        .filter(|&(_, cpu, _)| covers(encoding, cpu) && reachable(cpu as usize))
        .min_by_key(|&(_, cpu, _)| cpu as usize != here);
    let Some((_, cpu, counter)) = chosen else {
        return false;
    };
    let mut only = CpuSet::new();
    only.set(cpu as usize);
    if sched_setaffinity(None, &only).is_err() {
        return false;
    }
    if certain {
        return exercise(counter, &ROUNDS) == Health::Dead;
    }
    // A rare event may rightly stay at zero, so it is dead only if its whole PMU is.
    exercise(counter, &ROUNDS[..1]) == Health::Dead && pmu_is_dead(encoding, cpu)
}

fn pmu_is_dead(like: &Encoding, cpu: u32) -> bool {
    // The high half can name a PMU (`perf_init_event` in kernel/events/core.c).
    let pmu = match like.r#type {
        sys::PERF_TYPE_HARDWARE | sys::PERF_TYPE_HW_CACHE => {
            like.config >> sys::PERF_PMU_TYPE_SHIFT
        }
        own if like.cpus.is_some() => own.into(),
        _ => 0,
    };
    let references = [
        sys::PERF_COUNT_HW_CPU_CYCLES,
        sys::PERF_COUNT_HW_INSTRUCTIONS,
    ];
    let opened = references.into_iter().filter_map(|id| {
        let reference = Encoding {
            r#type: sys::PERF_TYPE_HARDWARE,
            config: u64::from(id) | pmu << sys::PERF_PMU_TYPE_SHIFT,
            exclude_kernel: true,
            exclude_guest: true,
            ..Encoding::default()
        };
        Counter::open(&reference, cpu).ok()
    });
    let results: Vec<Health> = opened
        .map(|reference| exercise(&reference, &ROUNDS))
        .collect();
    results.contains(&Health::Dead) && !results.contains(&Health::Live)
}

/// Whether `work` is certain to cause the event.
fn must_move(event: &Event, encoding: &Encoding) -> bool {
    const L1_DATA_LOADS: u32 = 0;
    if encoding.exclude_host {
        return false;
    }
    match (encoding.r#type, encoding.config as u32) {
        (sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_CPU_CLOCK | sys::PERF_COUNT_SW_TASK_CLOCK)
        | (
            sys::PERF_TYPE_HARDWARE,
            sys::PERF_COUNT_HW_CPU_CYCLES
            | sys::PERF_COUNT_HW_REF_CPU_CYCLES
            | sys::PERF_COUNT_HW_INSTRUCTIONS
            | sys::PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
        )
        | (sys::PERF_TYPE_HW_CACHE, L1_DATA_LOADS) => true,
        (sys::PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_BRANCH_MISSES) => !encoding.exclude_user,
        _ => event.bias == Bias::Instructions,
    }
}

/// Runs work under `counter`. The reads of the counter serve as the work in kernel mode.
fn exercise(counter: &Counter, tries: &[u32]) -> Health {
    if counter.set_enabled(true).is_err() {
        return Health::Lost;
    }
    let mut results = tries.iter().map(|&rounds| {
        let before = counter.read().ok().flatten();
        work(rounds);
        health_of(before, counter.read().ok().flatten())
    });
    let health = results.find(|&health| health != Health::Dead);
    match counter.set_enabled(false) {
        Ok(()) => health.unwrap_or(Health::Dead),
        Err(_) => Health::Lost,
    }
}

/// Runs loads, and branches that no predictor can learn.
fn work(rounds: u32) {
    let mut state = black_box(1u64);
    for _ in 0..rounds {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        if state >> 63 == 1 {
            black_box(&mut state);
        }
    }
}
