//! The perf counters that BPF reads, and all that keeps them counting.

mod descriptor;
mod diagnosis;
mod limit;
mod packing;
mod per_cpu;
mod rotation;
pub mod sampler;
mod scheduler;
mod trials;
mod verdict;
mod watch;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};
use std::{mem, slice};

use anyhow::{Result, ensure};
use fnpmu_common::{EventIndex, EventMask, MAX_EVENTS};

use self::diagnosis::Fault;
pub use self::diagnosis::PerfAccess;
pub use self::per_cpu::online_cpus;
use self::per_cpu::{PerCpuCounters, encoding_on};
use self::rotation::{EventSwitch, Rotation};
pub use self::scheduler::SchedulerEvents;
use self::trials::OnCpus;
pub use self::trials::{ThreadCounter, on_one_of};
use self::verdict::{Judge, Verdict};
pub use self::watch::WatchTarget;
use crate::event::{self, Event, Machine, Source, format_cpus};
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
    /// The events that have never been seen to move.
    unverified: EventMask,
    /// How many checks have looked at them.
    looks: usize,
    /// How much of the time spent on switching counters is not owed by any target.
    settled: Duration,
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
        let mut counters = Self::open_disabled(events, watch)?;
        let mut sets = BTreeMap::<usize, EventMask>::new();
        for (index, event) in EventIndex::all().zip(events) {
            match event.source {
                _ if counters.faults.contains_key(&index) => {}
                Source::Hardware => *sets.entry(event.set).or_default() |= index.bit(),
                // A watchpoint got its debug register when it was opened
                // (`register_perf_hw_breakpoint` in kernel/events/hw_breakpoint.c).
                Source::Software | Source::Watchpoint { .. } => {
                    counters.unmultiplexed |= index.bit()
                }
            }
        }
        counters.per_cpu.set_enabled(counters.unmultiplexed, true)?;
        counters.rotation = Rotation::start(sets.into_values().collect(), &counters.per_cpu)?;
        counters.settled = counters.per_cpu.spent();
        Ok(counters)
    }

    /// Whether `event` would count on its own. It takes no counter from another tool.
    pub fn assess(event: &Event) -> Result<EventState> {
        let mut counters = Self::open_disabled(slice::from_ref(event), None)?;
        let index = EventIndex(0);
        if event.source == Source::Hardware && counters.faults.is_empty() {
            counters.rotation = Rotation::planned(vec![index.bit()], &counters.per_cpu)?;
        }
        Ok(counters.state(index))
    }

    /// How many copies of `event` every CPU has room for, up to [`MAX_EVENTS`].
    pub fn free_for(event: &Event) -> Result<usize> {
        let cpus = online_cpus()?;
        for count in 1..=MAX_EVENTS {
            let copies = |&cpu| (cpu, Vec::from_iter(encoding_on(event, cpu)).repeat(count));
            if !trials::have_room(cpus.iter().map(copies))? {
                return Ok(count - 1);
            }
        }
        Ok(MAX_EVENTS)
    }

    /// The running events for which no counter is left that another tool could use.
    pub fn crowded_out(&self) -> Result<Vec<&str>> {
        let mut names = Vec::new();
        for index in EventIndex::in_mask(self.rotation.running()) {
            if !self.per_cpu.have_room(index.bit())? {
                names.push(self.events[index.0].name.as_str());
            }
        }
        Ok(names)
    }

    fn open_disabled(events: &[Event], watch: Option<&WatchTarget>) -> Result<Self> {
        let cpus = &online_cpus()?;
        ensure!(
            events.len() <= MAX_EVENTS,
            "at most {MAX_EVENTS} events can be counted"
        );
        limit::reserve(cpus.len(), events.len())?;
        let mut events = events.to_vec();
        let mut per_cpu = PerCpuCounters::new(cpus);
        let (mut faults, mut of_scheduler) = (BTreeMap::new(), SchedulerEvents::default());
        let judge = Judge {
            machine: &Machine::discover(),
            access: PerfAccess::observe(),
            trials: OnCpus(cpus),
        };
        let mut unverified = 0;
        for (index, event) in EventIndex::all().zip(&mut events) {
            let verdict = match SchedulerEvents::is_wait(event) {
                true => Verdict::Sound,
                false => judge.verdict(event),
            };
            let opened = match verdict {
                Verdict::Faulty(ref fault) => Err(fault.clone()),
                _ => open_event(&mut per_cpu, &mut of_scheduler, index, event, watch),
            };
            match opened {
                Err(fault) => drop(faults.insert(index, fault)),
                Ok(()) if verdict == Verdict::Sound => {}
                Ok(()) => unverified |= index.bit(),
            }
        }
        let rotation = Rotation::start(Vec::new(), &per_cpu)?;
        Ok(Self {
            events,
            faults,
            unverified,
            looks: 0,
            settled: Duration::ZERO,
            per_cpu,
            of_scheduler,
            unmultiplexed: 0,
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

    /// Keeps rotation within its part of `budget`, which is in CPUs. Returns the CPU time that
    /// switching counters has taken since the last call.
    pub fn settle(&mut self, budget: Option<f64>) -> Duration {
        self.rotation.budget = budget;
        let spent = self.per_cpu.spent();
        spent - mem::replace(&mut self.settled, spent)
    }

    /// Trusts the unverified events that `has_moved` names.
    pub fn verify(&mut self, has_moved: impl Fn(&str) -> bool) {
        let moved =
            EventIndex::in_mask(self.unverified).filter(|it| has_moved(&self.events[it.0].name));
        self.unverified &= !EventIndex::mask(moved);
    }

    /// Reads each unverified event on one more CPU, since a read interrupts that CPU.
    fn look_for_movement(&mut self) {
        self.looks += 1;
        for index in EventIndex::in_mask(self.unverified) {
            let count = self.per_cpu.counters(index.bit()).count().max(1);
            let next = self.per_cpu.counters(index.bit()).nth(self.looks % count);
            if next.is_some_and(|(.., it)| matches!(it.read(), Ok(Some(it)) if it.count > 0)) {
                self.unverified &= !index.bit();
            }
        }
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
                self.look_for_movement();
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
                format!("CPUs {cpus} cannot count it, so what runs there is left out of it");
            (EventStatus::Counting, Some(reason))
        };
        let Event { name, meaning, .. } = self.events[index.0].clone();
        let unverified = self.unverified & index.bit() != 0 && status != EventStatus::Lost;
        EventState {
            only_hits: meaning.as_deref().is_some_and(event::counts_only_hits),
            name,
            status,
            reason,
            meaning,
            unverified,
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
        ensure!(!event.encodings.is_empty(), verdict::NOT_IMPLEMENTED);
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
    *event = prepared(event, watch).map_err(|error| Fault::unsupported(format!("{error:#}")))?;
    of_scheduler.take_over(index, event);
    per_cpu
        .open_event(index, event)
        .map_err(|errno| PerfAccess::observe().explain(event, errno))
}

#[cfg(test)]
mod tests;
