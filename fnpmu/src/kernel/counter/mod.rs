//! The perf counters that BPF reads, and all that keeps them counting.

mod descriptor;
mod diagnosis;
mod limit;
mod packing;
mod per_cpu;
mod rotation;
pub mod sampler;
mod scheduler;
mod self_test;
mod watch;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::slice;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fnpmu_common::{EventIndex, EventMask, MAX_EVENTS};
use rustix::thread::sched_getcpu;

pub use self::diagnosis::PerfAccess;
use self::diagnosis::{Fault, never_counts};
pub use self::per_cpu::online_cpus;
use self::per_cpu::{PerCpuCounters, covers};
use self::rotation::{EventSwitch, Rotation};
pub use self::scheduler::SchedulerEvents;
pub use self::watch::WatchTarget;
use crate::event::{Event, Machine, Source, format_cpus};
use crate::model::{EventState, EventStatus};

/// The bounds of the pause between two checks. Between them, a check is made when fnpmu is awake anyway.
const CHECK_PAUSE: [Duration; 2] = [Duration::from_millis(900), Duration::from_secs(2)];

/// The BPF side, which must know when an event's count can be trusted.
pub trait CounterListener {
    /// Is called before the events are disabled, or when they are found evicted.
    fn stop(&mut self, mask: EventMask) -> Result<()>;
    /// Is called once the events run on every CPU. Calls that began earlier must not count them.
    fn start(&mut self, mask: EventMask) -> Result<()>;
    /// Replaces an event's descriptor on one CPU.
    fn install(&mut self, index: EventIndex, cpu: u32, fd: BorrowedFd<'_>) -> Result<()>;
}

/// One pinned counter for each event on each online CPU.
#[derive(Debug)]
pub struct Counters {
    /// The events, with the addresses of watchpoints filled in.
    events: Vec<Event>,
    /// The events that will never count, and why.
    faults: BTreeMap<EventIndex, Fault>,
    per_cpu: PerCpuCounters,
    pub of_scheduler: SchedulerEvents,
    /// The events that compete for no hardware counter, and so stay enabled.
    unmultiplexed: EventMask,
    /// The watchpoints that the budget has disabled for now.
    paused: EventMask,
    ever_paused: EventMask,
    rotation: Rotation,
    checked: Instant,
}

impl Counters {
    /// Opens, tests and starts the events. One that cannot count is no error: see [`Self::states`].
    pub fn open(events: &[Event], watch: Option<&WatchTarget>) -> Result<Self> {
        Self::open_on(&online_cpus()?, events, watch)
    }

    /// Whether `event` would count on its own, from a brief trial on one core of each kind.
    pub fn assess(event: &Event) -> Result<EventState> {
        let mut online = online_cpus()?;
        // Prefer the current CPU: the self-test can run only where this process may.
        let here = sched_getcpu();
        online.sort_by_key(|&cpu| cpu as usize != here);
        let first_of = |encoding| online.iter().copied().find(|&cpu| covers(encoding, cpu));
        let cpus: Vec<u32> = event.encodings.iter().filter_map(first_of).collect();
        Ok(Self::open_on(&cpus, slice::from_ref(event), None)?.state(EventIndex(0)))
    }

    fn open_on(cpus: &[u32], events: &[Event], watch: Option<&WatchTarget>) -> Result<Self> {
        ensure!(
            events.len() <= MAX_EVENTS,
            "at most {MAX_EVENTS} events can be counted"
        );
        limit::reserve(cpus.len(), events.len())?;
        let mut events = events.to_vec();
        let mut per_cpu = PerCpuCounters::new(cpus);
        let (mut faults, mut of_scheduler) = (BTreeMap::new(), SchedulerEvents::default());
        for (index, event) in EventIndex::all().zip(&mut events) {
            if let Err(fault) = open_event(&mut per_cpu, &mut of_scheduler, index, event, watch) {
                faults.insert(index, fault);
            }
        }
        let dead = self_test::dead_events(&per_cpu, &events).context("cannot test the counters")?;
        for index in EventIndex::in_mask(dead) {
            per_cpu.close_event(index);
            let reason = "it opens, but stays at 0 under work that must move it. A hypervisor that \
                          shows a PMU without backing it does that: turn on its virtual PMU, or use \
                          --preset software";
            faults.insert(index, Fault::dead(reason));
        }

        let (mut unmultiplexed, mut sets) = (0, BTreeMap::<usize, EventMask>::new());
        let all = EventIndex::all().zip(&events);
        for (index, event) in all.filter(|(index, _)| !faults.contains_key(index)) {
            match event.source {
                Source::Hardware => *sets.entry(event.set).or_default() |= index.bit(),
                // A watchpoint got its debug register when it was opened
                // (`register_perf_hw_breakpoint` in kernel/events/hw_breakpoint.c).
                Source::Software | Source::Watchpoint { .. } => unmultiplexed |= index.bit(),
            }
        }
        per_cpu.set_enabled(unmultiplexed, true)?;
        let rotation = Rotation::start(sets.into_values().collect(), &per_cpu)?;
        Ok(Self {
            events,
            faults,
            per_cpu,
            of_scheduler,
            unmultiplexed,
            paused: 0,
            ever_paused: 0,
            rotation,
            checked: Instant::now(),
        })
    }

    /// Frees the hardware at once. A BPF map lets go of a counter only after a grace period
    /// (`bpf_event_entry_free_rcu` in kernel/bpf/arraymap.c).
    pub fn close(self) -> Result<()> {
        self.per_cpu.set_enabled(self.running(), false)
    }

    /// The state of each event, in their order.
    pub fn states(&self) -> Vec<EventState> {
        self.indexes().map(|index| self.state(index)).collect()
    }

    fn indexes(&self) -> impl Iterator<Item = EventIndex> {
        EventIndex::all().take(self.events.len())
    }

    /// The event, CPU and descriptor of every open counter, running or not.
    pub fn descriptors(&self) -> impl Iterator<Item = (EventIndex, u32, BorrowedFd<'_>)> {
        self.per_cpu
            .counters(EventMask::MAX)
            .map(|(index, cpu, counter)| (index, cpu, counter.as_fd()))
    }

    /// The events that count right now. After `open`, the listener is told of every change.
    pub fn running(&self) -> EventMask {
        self.unmultiplexed & !self.paused | self.rotation.running()
    }

    pub fn are_software(&self) -> bool {
        self.events.iter().all(|it| it.source == Source::Software)
    }

    pub fn has_watchpoints(&self) -> bool {
        self.watchpoints() != 0
    }

    /// How often the watchpoints have been hit, in all processes.
    pub fn watchpoint_hits(&self) -> Result<u64> {
        let counters = self.per_cpu.counters(self.watchpoints());
        counters
            .map(|(.., counter)| Ok(counter.read()?.map_or(0, |reading| reading.count)))
            .sum()
    }

    pub fn pause_watchpoints(
        &mut self,
        paused: bool,
        listener: &mut dyn CounterListener,
    ) -> Result<()> {
        let mask = self.watchpoints();
        if paused && self.paused == 0 {
            listener.stop(mask)?;
            self.per_cpu.set_enabled(mask, false)?;
            (self.paused, self.ever_paused) = (mask, mask);
        } else if !paused && self.paused != 0 {
            self.per_cpu.set_enabled(mask, true)?;
            listener.start(mask)?;
            self.paused = 0;
        }
        Ok(())
    }

    fn watchpoints(&self) -> EventMask {
        let mask = EventIndex::in_mask(self.unmultiplexed)
            .filter(|index| matches!(self.events[index.0].source, Source::Watchpoint { .. }));
        EventIndex::mask(mask)
    }

    /// Rotates events, recovers lost counters and follows CPU hotplug. Returns when to call again;
    /// an earlier call does nothing.
    pub fn maintain(
        &mut self,
        now: Instant,
        listener: &mut dyn CounterListener,
    ) -> Result<Instant> {
        let [least, most] = CHECK_PAUSE;
        if now >= self.checked + least {
            self.checked = now;
            let usable = self.indexes().filter(|it| !self.faults.contains_key(it));
            let usable = EventIndex::mask(usable);
            if usable != 0 {
                let running = self.running();
                self.per_cpu
                    .follow_hotplug(&self.events, usable, running, listener)?;
                self.rotation.check(&self.per_cpu, listener)?;
            }
        }
        let due = self.rotation.advance(now, &self.per_cpu, listener)?;
        Ok(due.into_iter().fold(self.checked + most, Instant::min))
    }

    fn state(&self, index: EventIndex) -> EventState {
        let absent = self.per_cpu.cpus_without(index);
        let (status, reason) = if let Some(fault) = self.faults.get(&index) {
            (fault.status, Some(fault.reason.clone()))
        } else if self.rotation.lost() & index.bit() != 0 {
            let reason = "every counter that could count it is held by another tool or the NMI \
                          watchdog: stop that tool, or run `sysctl kernel.nmi_watchdog=0`";
            (EventStatus::Lost, Some(reason.to_owned()))
        } else if self.rotation.rotating() & index.bit() != 0 {
            let reason = "there are more events than free counters, so it is counted only in calls \
                          that fall within its turns: ask for fewer events to count it in all";
            (EventStatus::Rotating, Some(reason.to_owned()))
        } else if self.ever_paused & index.bit() != 0 {
            let reason = "its hits cost more than the budget allows, so it is on only in turns, and \
                          counted only in calls that fall within one: raise --max-overhead";
            (EventStatus::Rotating, Some(reason.to_owned()))
        } else if absent.is_empty() {
            (EventStatus::Counting, None)
        } else {
            let cpus = format_cpus(&absent);
            let reason =
                format!("CPUs {cpus} cannot count it, so it is left out of calls that run there");
            (EventStatus::Counting, Some(reason))
        };
        EventState {
            name: self.events[index.0].name.clone(),
            status,
            reason,
        }
    }
}

/// Returns `event` as the kernel takes it: with a watchpoint's address, and without the encodings
/// for the kinds of core that are known to lack it.
pub fn prepared(event: &Event, watch: Option<&WatchTarget>) -> Result<Event> {
    let mut event = event.clone();
    if event.source == Source::Hardware {
        let machine = Machine::discover();
        event.encodings.retain(|encoding| !machine.lacks(encoding));
        ensure!(
            !event.encodings.is_empty(),
            "this CPU does not implement that code, so it would always read 0: `fnpmu events` lists those that count"
        );
    }
    watch::resolve_address(&mut event, watch)?;
    Ok(event)
}

fn open_event(
    per_cpu: &mut PerCpuCounters,
    of_scheduler: &mut SchedulerEvents,
    index: EventIndex,
    event: &mut Event,
    watch: Option<&WatchTarget>,
) -> Result<(), Fault> {
    if let Some(fault) = event.encodings.iter().find_map(never_counts) {
        return Err(fault);
    }
    *event = prepared(event, watch).map_err(|error| Fault::unsupported(format!("{error:#}")))?;
    of_scheduler.take_over(index, event);
    per_cpu
        .open_event(index, event)
        .map_err(|errno| PerfAccess::observe().explain(event, errno))
}

#[cfg(test)]
mod tests;
