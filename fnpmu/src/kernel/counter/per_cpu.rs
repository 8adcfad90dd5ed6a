//! The counters of each online CPU.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fnpmu_common::{EventIndex, EventMask};
use rustix::io::Errno;

use super::descriptor::{Counter, HotplugDetector};
use super::rotation::EventSwitch;
use super::{CounterListener, limit, trials};
use crate::event::{Encoding, Event, Source};
use crate::kernel::thread_cpu_ns;

pub fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(path, error)| {
        anyhow::Error::new(error).context(format!("cannot read {path}: is sysfs mounted?"))
    })
}

pub fn covers(encoding: &Encoding, cpu: u32) -> bool {
    encoding.cpus.as_ref().is_none_or(|it| it.contains(&cpu))
}

pub fn encoding_on(event: &Event, cpu: u32) -> Option<&Encoding> {
    event.encodings.iter().find(|it| covers(it, cpu))
}

/// Whether `errno` is one of the errors by which `perf_event_open` says that a PMU lacks an event.
pub fn is_unsupported(errno: Errno) -> bool {
    matches!(errno, Errno::NOENT | Errno::INVAL | Errno::OPNOTSUPP)
}

#[derive(Debug)]
struct Cpu {
    /// It is opened before the counters, so that it sees every hotplug that they do.
    hotplug: HotplugDetector,
    counters: BTreeMap<EventIndex, (Counter, Encoding)>,
    /// The events that are still to be opened on this CPU.
    pending: EventMask,
}

#[derive(Debug, Default)]
pub struct PerCpuCounters {
    cpus: BTreeMap<u32, Cpu>,
    /// Why counters cannot be opened at all, if that is so.
    refusal: Option<Errno>,
    spent_ns: Cell<u64>,
    lasted: Cell<Duration>,
}

impl PerCpuCounters {
    pub fn new(cpus: &[u32]) -> Self {
        let mut per_cpu = Self::default();
        for &cpu in cpus {
            match Cpu::open(cpu, 0) {
                Ok(opened) => drop(per_cpu.cpus.insert(cpu, opened)),
                // The CPU has just gone offline.
                Err(Errno::NODEV) => {}
                Err(errno) => per_cpu.refusal = Some(errno),
            }
        }
        per_cpu
    }

    /// Opens an event, disabled, on every CPU whose kind of core has it, or else on none.
    pub fn open_event(&mut self, index: EventIndex, event: &Event) -> Result<(), Errno> {
        if let Some(errno) = self.refusal {
            return Err(errno);
        }
        let (mut opened, mut failure) = (Vec::new(), Errno::NODEV);
        for (&cpu_id, cpu) in &mut self.cpus {
            let Some(encoding) = encoding_on(event, cpu_id) else {
                continue;
            };
            match Counter::open(encoding, cpu_id) {
                Ok(counter) => opened.push((cpu, (counter, encoding.clone()))),
                Err(errno) if is_unsupported(errno) || errno == Errno::NODEV => failure = errno,
                Err(errno) => return Err(errno),
            }
        }
        if opened.is_empty() {
            return Err(failure);
        }
        for (cpu, counter) in opened {
            cpu.counters.insert(index, counter);
        }
        Ok(())
    }

    /// The event, CPU and counter of each open counter in `mask`.
    pub fn counters(&self, mask: EventMask) -> impl Iterator<Item = (EventIndex, u32, &Counter)> {
        self.cpus.iter().flat_map(move |(&cpu_id, cpu)| {
            EventIndex::in_mask(mask)
                .filter_map(move |index| Some((index, cpu_id, &cpu.counters.get(&index)?.0)))
        })
    }

    /// The caller spins while another CPU serves its interrupt, so its time covers both.
    fn timed<T>(&self, work: impl FnOnce() -> T) -> T {
        let (start, start_ns, result) = (Instant::now(), thread_cpu_ns(), work());
        self.lasted.update(|time| time + start.elapsed());
        self.spent_ns.update(|ns| ns + thread_cpu_ns() - start_ns);
        result
    }

    pub fn cpus_without(&self, index: EventIndex) -> Vec<u32> {
        let cpus = self.cpus.iter();
        let lacking = cpus.filter(|(_, cpu)| !cpu.counters.contains_key(&index));
        lacking.map(|(&cpu_id, _)| cpu_id).collect()
    }

    /// Opens the `usable` events on CPUs that are new or have been offline. BPF's reads fail there
    /// until then: a CPU loses its events for good (`__perf_event_exit_context` in
    /// kernel/events/core.c).
    pub fn follow_hotplug(
        &mut self,
        events: &[Event],
        usable: EventMask,
        running: EventMask,
        listener: &mut dyn CounterListener,
    ) -> Result<()> {
        self.cpus.retain(|_, cpu| !cpu.hotplug.was_offline());
        for cpu_id in online_cpus()? {
            if self.cpus.contains_key(&cpu_id) {
                continue;
            }
            limit::reserve(1, usable.count_ones() as usize)?;
            // A CPU is listed before perf accepts it (`perf_event_init_cpu` in
            // kernel/events/core.c). The next check tries again.
            let Ok(cpu) = Cpu::open(cpu_id, usable) else {
                continue;
            };
            for index in EventIndex::in_mask(usable) {
                // A dead watchpoint keeps its debug register until BPF's array lets go of it
                // (`bp_perf_event_destroy` in kernel/events/hw_breakpoint.c).
                if matches!(events[index.0].source, Source::Watchpoint { .. }) {
                    listener.install(index, cpu_id, cpu.hotplug.unreadable())?;
                }
            }
            self.cpus.insert(cpu_id, cpu);
        }

        let (mut fresh, mut restarted) = (Vec::new(), 0);
        for (&cpu_id, cpu) in &mut self.cpus {
            for index in cpu.open_pending(cpu_id, events) {
                fresh.push((index, cpu_id));
                restarted |= running & index.bit();
            }
        }
        if restarted != 0 {
            listener.stop(restarted)?;
        }
        for (index, cpu_id) in fresh {
            let (counter, _) = &self.cpus[&cpu_id].counters[&index];
            listener.install(index, cpu_id, counter.as_fd())?;
            if restarted & index.bit() != 0 {
                counter
                    .set_enabled(true)
                    .with_context(|| format!("cannot start a counter on CPU {cpu_id}"))?;
            }
        }
        if restarted != 0 {
            listener.start(restarted)?;
        }
        Ok(())
    }
}

impl EventSwitch for PerCpuCounters {
    fn set_enabled(&self, mask: EventMask, enabled: bool) -> Result<()> {
        self.timed(|| {
            self.counters(mask).try_for_each(|(_, cpu, counter)| {
                counter
                    .set_enabled(enabled)
                    .with_context(|| format!("cannot switch a counter on CPU {cpu}"))
            })
        })
    }

    fn have_room(&self, mask: EventMask) -> Result<bool> {
        let wanted = self.cpus.iter().map(|(&cpu_id, cpu)| {
            let open = EventIndex::in_mask(mask).filter_map(|index| cpu.counters.get(&index));
            (cpu_id, open.map(|(_, encoding)| encoding).collect())
        });
        let fits = self.timed(|| trials::have_room(wanted));
        fits.context("cannot try which events fit on the PMU")
    }

    fn lasted(&self) -> Duration {
        self.lasted.get()
    }

    fn spent(&self) -> Duration {
        Duration::from_nanos(self.spent_ns.get())
    }

    fn evicted(&self, mask: EventMask) -> EventMask {
        let counters = self.counters(mask);
        let evicted = counters.filter(|(.., counter)| counter.is_evicted());
        EventIndex::mask(evicted.map(|(index, ..)| index))
    }
}

impl Cpu {
    fn open(cpu_id: u32, pending: EventMask) -> Result<Self, Errno> {
        Ok(Self {
            hotplug: HotplugDetector::open(cpu_id)?,
            counters: BTreeMap::new(),
            pending,
        })
    }

    /// Opens the pending events, and returns those that opened. After a passing error, one stays.
    fn open_pending(&mut self, cpu_id: u32, events: &[Event]) -> Vec<EventIndex> {
        let mut opened = Vec::new();
        for index in EventIndex::in_mask(self.pending) {
            // Sysfs lists only online CPUs under a PMU (`intel_pmu_cpu_dead` in
            // arch/x86/events/intel/core.c), so this CPU's kind may be unknown. Try each encoding.
            let encodings = events[index.0].encodings.iter();
            let mut attempts = encodings.map(|it| Ok((Counter::open(it, cpu_id)?, it.clone())));
            match attempts.find(|attempt| !matches!(attempt, Err(errno) if is_unsupported(*errno)))
            {
                Some(Ok(counter)) => {
                    self.counters.insert(index, counter);
                    opened.push(index);
                }
                Some(Err(_)) => continue,
                None => {}
            }
            self.pending &= !index.bit();
        }
        opened
    }
}
