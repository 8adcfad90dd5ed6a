//! The descriptors: one for each lane on each online CPU.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use rustix::io::Errno;

use super::descriptor::{Counter, Tripwire};
use super::packing::lanes_of;
use super::rotation::Switchboard;
use super::{LaneSink, limit};
use crate::event::{Encoding, Event, Source, parse_cpus};

const ONLINE: &str = "/sys/devices/system/cpu/online";

pub fn online_cpus() -> Result<Vec<u32>> {
    let list = fs::read_to_string(ONLINE)
        .with_context(|| format!("cannot read {ONLINE}: is sysfs mounted?"))?;
    parse_cpus(&list).with_context(|| format!("{ONLINE} holds {list:?}, not a list of CPUs"))
}

pub fn covers(encoding: &Encoding, cpu: u32) -> bool {
    encoding
        .cpus
        .as_ref()
        .is_none_or(|cpus| cpus.contains(&cpu))
}

/// The kernel's ways to say that a PMU lacks an event.
pub fn is_lack(errno: Errno) -> bool {
    matches!(errno, Errno::NOENT | Errno::INVAL | Errno::OPNOTSUPP)
}

#[derive(Debug)]
struct Cpu {
    /// Opened before the counters, so that it has seen all that happened to them.
    tripwire: Tripwire,
    counters: BTreeMap<usize, Counter>,
    /// Lanes that are still to be opened here.
    pending: u8,
}

#[derive(Debug)]
pub struct Bank {
    cpus: BTreeMap<u32, Cpu>,
    /// Why counters cannot be opened at all, if that is so.
    refusal: Option<Errno>,
}

impl Bank {
    pub fn new(cpus: &[u32]) -> Self {
        let mut bank = Self {
            cpus: BTreeMap::new(),
            refusal: None,
        };
        for &cpu in cpus {
            match Cpu::open(cpu, 0) {
                Ok(opened) => drop(bank.cpus.insert(cpu, opened)),
                // It has just gone offline.
                Err(Errno::NODEV) => {}
                Err(errno) => bank.refusal = Some(errno),
            }
        }
        bank
    }

    /// Opens a lane, disabled, on every CPU whose kind of core has the event, or on none.
    pub fn open_lane(&mut self, lane: usize, event: &Event) -> Result<(), Errno> {
        if let Some(errno) = self.refusal {
            return Err(errno);
        }
        let (mut opened, mut failure) = (Vec::new(), Errno::NODEV);
        for (&number, cpu) in &mut self.cpus {
            let Some(encoding) = event
                .encodings
                .iter()
                .find(|encoding| covers(encoding, number))
            else {
                continue;
            };
            match Counter::open(encoding, number) {
                Ok(counter) => opened.push((cpu, counter)),
                Err(errno) if is_lack(errno) || errno == Errno::NODEV => failure = errno,
                Err(errno) => return Err(errno),
            }
        }
        if opened.is_empty() {
            return Err(failure);
        }
        for (cpu, counter) in opened {
            cpu.counters.insert(lane, counter);
        }
        Ok(())
    }

    pub fn close_lane(&mut self, lane: usize) {
        for cpu in self.cpus.values_mut() {
            cpu.counters.remove(&lane);
        }
    }

    /// Lane, CPU and counter, for the given lanes.
    pub fn counters(&self, lanes: u8) -> impl Iterator<Item = (usize, u32, &Counter)> {
        self.cpus.iter().flat_map(move |(&number, cpu)| {
            lanes_of(lanes).filter_map(move |lane| Some((lane, number, cpu.counters.get(&lane)?)))
        })
    }

    pub fn cpus_without(&self, lane: usize) -> Vec<u32> {
        let lacking = self
            .cpus
            .iter()
            .filter(|(_, cpu)| !cpu.counters.contains_key(&lane));
        lacking.map(|(&number, _)| number).collect()
    }

    /// Opens the `usable` lanes on CPUs that are new or have been offline, since a CPU loses its
    /// events for good. Until then, BPF's reads fail there.
    pub fn follow_hotplug(
        &mut self,
        events: &[Event],
        usable: u8,
        running: u8,
        sink: &mut dyn LaneSink,
    ) -> Result<()> {
        self.cpus.retain(|_, cpu| !cpu.tripwire.is_tripped());
        for number in online_cpus()? {
            if self.cpus.contains_key(&number) {
                continue;
            }
            limit::reserve(1, usable.count_ones() as usize)?;
            // A CPU is listed a moment before perf accepts it. The next check tries again.
            let Ok(cpu) = Cpu::open(number, usable) else {
                continue;
            };
            for lane in lanes_of(usable) {
                // A dead watchpoint keeps its debug register for as long as BPF's array holds it.
                if matches!(events[lane].source, Source::Watchpoint { .. }) {
                    sink.install(lane, number, cpu.tripwire.unreadable())?;
                }
            }
            self.cpus.insert(number, cpu);
        }

        let (mut fresh, mut restarted) = (Vec::new(), 0);
        for (&number, cpu) in &mut self.cpus {
            for lane in cpu.open_pending(number, events) {
                fresh.push((lane, number));
                restarted |= running & 1 << lane;
            }
        }
        if restarted != 0 {
            sink.stop(restarted)?;
        }
        for (lane, number) in fresh {
            let counter = &self.cpus[&number].counters[&lane];
            sink.install(lane, number, counter.as_fd())?;
            if restarted & 1 << lane != 0 {
                counter
                    .set_enabled(true)
                    .with_context(|| format!("cannot start a counter on CPU {number}"))?;
            }
        }
        if restarted != 0 {
            sink.start(restarted)?;
        }
        Ok(())
    }
}

impl Switchboard for Bank {
    fn set_enabled(&self, lanes: u8, enabled: bool) -> Result<()> {
        self.counters(lanes).try_for_each(|(_, cpu, counter)| {
            counter
                .set_enabled(enabled)
                .with_context(|| format!("cannot switch a counter on CPU {cpu}"))
        })
    }

    fn evicted(&self, lanes: u8) -> u8 {
        let evicted = self
            .counters(lanes)
            .filter(|(.., counter)| counter.is_evicted());
        evicted.fold(0, |mask, (lane, ..)| mask | 1 << lane)
    }
}

impl Cpu {
    fn open(number: u32, pending: u8) -> Result<Self, Errno> {
        Ok(Self {
            tripwire: Tripwire::open(number)?,
            counters: BTreeMap::new(),
            pending,
        })
    }

    /// Returns the lanes that opened. One that failed for a passing reason stays pending.
    fn open_pending(&mut self, number: u32, events: &[Event]) -> Vec<usize> {
        let mut opened = Vec::new();
        for lane in lanes_of(self.pending) {
            // Sysfs lists only online CPUs under a PMU, so the kind of this one may be unknown.
            // A PMU refuses the CPUs of another.
            let mut attempts = events[lane]
                .encodings
                .iter()
                .map(|encoding| Counter::open(encoding, number));
            match attempts.find(|attempt| !matches!(attempt, Err(errno) if is_lack(*errno))) {
                Some(Ok(counter)) => {
                    self.counters.insert(lane, counter);
                    opened.push(lane);
                }
                Some(Err(_)) => continue,
                None => {}
            }
            self.pending &= !(1 << lane);
        }
        opened
    }
}
