//! The perf descriptors that BPF reads, and all that keeps them counting.
//!
//! An event's index is its lane, and a set of lanes is a bit mask.

mod bank;
mod descriptor;
mod diagnosis;
mod limit;
mod packing;
mod rotation;
pub mod sampler;
mod self_test;
mod watch;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::slice;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fnpmu_common::MAX_EVENTS;
use rustix::thread::sched_getcpu;

pub use self::bank::online_cpus;
use self::bank::{Bank, covers};
use self::diagnosis::{Circumstances, Fault, drop_unimplemented, never_counts};
use self::packing::lanes_of;
use self::rotation::{Rotation, Switchboard};
pub use self::watch::WatchTarget;
use crate::event::{Event, Source, format_cpus};
use crate::model::{EventState, EventStatus};

const CHECK_EVERY: Duration = Duration::from_secs(1);

const _: () = assert!(MAX_EVENTS <= u8::BITS as usize);

/// The BPF side, which must know when a lane's count can be trusted.
pub trait LaneSink {
    /// Comes before the lanes are disabled, or when they are found lost.
    fn stop(&mut self, lanes: u8) -> Result<()>;
    /// Comes after the lanes run on every CPU. Calls that began earlier must not count them.
    fn start(&mut self, lanes: u8) -> Result<()>;
    /// Replaces a lane's descriptor on one CPU.
    fn install(&mut self, lane: usize, cpu: u32, fd: BorrowedFd<'_>) -> Result<()>;
}

/// One pinned event for each lane on each online CPU.
#[derive(Debug)]
pub struct Counters {
    /// With the addresses of watchpoints filled in.
    events: Vec<Event>,
    /// The lanes that will never count.
    faults: BTreeMap<usize, Fault>,
    bank: Bank,
    /// Lanes that compete for no counter, and so stay on.
    steady: u8,
    /// Of those, the watchpoints that are off for now, and those that have ever been.
    paused: u8,
    rationed: u8,
    rotation: Rotation,
    next_check: Instant,
}

impl Counters {
    /// Opens, tests and starts the events. One that cannot count is no error: see [`Self::states`].
    pub fn open(events: &[Event], watch: Option<&WatchTarget>) -> Result<Self> {
        Self::open_on(&online_cpus()?, events, watch)
    }

    /// Whether `event` would count on its own, from a brief trial on one core of each kind.
    pub fn assess(event: &Event) -> Result<EventState> {
        let mut online = online_cpus()?;
        // The self-test can run only where this process may.
        let here = sched_getcpu();
        online.sort_by_key(|&cpu| cpu as usize != here);
        let first_of = |encoding| online.iter().copied().find(|&cpu| covers(encoding, cpu));
        let cpus: Vec<u32> = event.encodings.iter().filter_map(first_of).collect();
        Ok(Self::open_on(&cpus, slice::from_ref(event), None)?.state(0))
    }

    fn open_on(cpus: &[u32], events: &[Event], watch: Option<&WatchTarget>) -> Result<Self> {
        ensure!(
            events.len() <= MAX_EVENTS,
            "at most {MAX_EVENTS} events can be counted"
        );
        limit::reserve(cpus.len(), events.len())?;
        let mut events = events.to_vec();
        let mut bank = Bank::new(cpus);
        let mut faults = BTreeMap::new();
        for (lane, event) in events.iter_mut().enumerate() {
            if let Err(fault) = open_lane(&mut bank, lane, event, watch) {
                faults.insert(lane, fault);
            }
        }
        let dead = self_test::dead_lanes(&bank, &events).context("cannot test the counters")?;
        for lane in lanes_of(dead) {
            bank.close_lane(lane);
            let reason = "it opens, but stays at 0 under work that must move it. A hypervisor that \
                          shows a PMU without backing it does that: turn on its virtual PMU, or use \
                          --preset software";
            faults.insert(lane, Fault::dead(reason));
        }

        let (mut steady, mut sets) = (0, BTreeMap::<usize, u8>::new());
        for (lane, event) in events
            .iter()
            .enumerate()
            .filter(|(lane, _)| !faults.contains_key(lane))
        {
            match event.source {
                Source::Hardware => *sets.entry(event.set).or_default() |= 1 << lane,
                // A watchpoint got its debug register when it was opened.
                Source::Software | Source::Watchpoint { .. } => steady |= 1 << lane,
            }
        }
        bank.set_enabled(steady, true)?;
        let rotation = Rotation::start(sets.into_values().collect(), &bank)?;
        Ok(Self {
            events,
            faults,
            bank,
            steady,
            paused: 0,
            rationed: 0,
            rotation,
            next_check: Instant::now() + CHECK_EVERY,
        })
    }

    /// Frees the hardware at once: the kernel lets go of a counter in a map only after a while.
    pub fn close(self) -> Result<()> {
        self.bank.set_enabled(self.running(), false)
    }

    /// One for each lane.
    pub fn states(&self) -> Vec<EventState> {
        (0..self.events.len())
            .map(|lane| self.state(lane))
            .collect()
    }

    /// Lane, CPU and descriptor of every open counter, running or not.
    pub fn descriptors(&self) -> impl Iterator<Item = (usize, u32, BorrowedFd<'_>)> {
        self.bank
            .counters(u8::MAX)
            .map(|(lane, cpu, counter)| (lane, cpu, counter.as_fd()))
    }

    /// The lanes that count right now. After `open`, the sink hears of every change.
    pub fn running(&self) -> u8 {
        self.steady & !self.paused | self.rotation.running()
    }

    pub fn are_software(&self) -> bool {
        self.events
            .iter()
            .all(|event| event.source == Source::Software)
    }

    pub fn has_watchpoints(&self) -> bool {
        self.watchpoints() != 0
    }

    /// In all processes.
    pub fn watchpoint_hits(&self) -> Result<u64> {
        let counters = self.bank.counters(self.watchpoints());
        counters
            .map(|(.., counter)| Ok(counter.read()?.map_or(0, |reading| reading.count)))
            .sum()
    }

    pub fn pause_watchpoints(&mut self, paused: bool, sink: &mut dyn LaneSink) -> Result<()> {
        let lanes = self.watchpoints();
        if paused && self.paused == 0 {
            sink.stop(lanes)?;
            self.bank.set_enabled(lanes, false)?;
            (self.paused, self.rationed) = (lanes, lanes);
        } else if !paused && self.paused != 0 {
            self.bank.set_enabled(lanes, true)?;
            sink.start(lanes)?;
            self.paused = 0;
        }
        Ok(())
    }

    fn watchpoints(&self) -> u8 {
        let lanes = lanes_of(self.steady)
            .filter(|lane| matches!(self.events[*lane].source, Source::Watchpoint { .. }));
        lanes.fold(0, |mask, lane| mask | 1 << lane)
    }

    /// Rotates events, recovers lost counters and follows CPU hotplug. Returns when to call again;
    /// an earlier call does nothing.
    pub fn maintain(&mut self, now: Instant, sink: &mut dyn LaneSink) -> Result<Instant> {
        if now >= self.next_check {
            self.next_check = now + CHECK_EVERY;
            let usable = (0..self.events.len()).filter(|lane| !self.faults.contains_key(lane));
            let usable = usable.fold(0, |mask, lane| mask | 1 << lane);
            if usable != 0 {
                let running = self.running();
                self.bank
                    .follow_hotplug(&self.events, usable, running, sink)?;
                self.rotation.check(&self.bank, sink)?;
            }
        }
        let due = self.rotation.advance(now, &self.bank, sink)?;
        Ok(due.map_or(self.next_check, |due| due.min(self.next_check)))
    }

    fn state(&self, lane: usize) -> EventState {
        let absent = self.bank.cpus_without(lane);
        let (status, reason) = if let Some(fault) = self.faults.get(&lane) {
            (fault.status, Some(fault.reason.clone()))
        } else if self.rotation.lost() & 1 << lane != 0 {
            let reason = "every counter that could count it is held by another tool or the NMI \
                          watchdog: stop that tool, or run `sysctl kernel.nmi_watchdog=0`";
            (EventStatus::Lost, Some(reason.to_owned()))
        } else if self.rotation.rotating() & 1 << lane != 0 {
            let reason = "there are more events than free counters, so it is counted only in calls \
                          that fall within its turns: ask for fewer events to count it in all";
            (EventStatus::Rotating, Some(reason.to_owned()))
        } else if self.rationed & 1 << lane != 0 {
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
            name: self.events[lane].name.clone(),
            status,
            reason,
        }
    }
}

fn open_lane(
    bank: &mut Bank,
    lane: usize,
    event: &mut Event,
    watch: Option<&WatchTarget>,
) -> Result<(), Fault> {
    if let Some(fault) = event.encodings.iter().find_map(never_counts) {
        return Err(fault);
    }
    drop_unimplemented(event)?;
    watch::place(event, watch)?;
    bank.open_lane(lane, event)
        .map_err(|errno| Circumstances::observe().explain(event, errno))
}

#[cfg(test)]
mod tests;
