//! Takes a sample at every so many events, in chosen threads and in all that they start.
//!
//! The kernel maps no ring for an inherited event that follows its thread across CPUs. So each
//! thread has an event on each CPU, and the events of one CPU share a ring.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use rustix::io::Errno;

use super::bank::{covers, is_lack, online_cpus};
use super::descriptor::Counter;
use super::diagnosis::drop_unimplemented;
use super::watch::{self, WatchTarget};
use crate::binary::RuntimeAddress;
use crate::event::{Encoding, Event};
use crate::kernel::ring::{Ring, field};

/// `PERF_REG_ARM64_PC` or `PERF_REG_X86_IP`.
const PROGRAM_COUNTER: u32 = if cfg!(target_arch = "aarch64") { 32 } else { 8 };

/// A sample takes 40 bytes. The smaller sizes are for many CPUs, or little lockable memory.
const RING_BYTES: [usize; 3] = [1 << 20, 256 << 10, 32 << 10];

/// Threads that are born while a process is being attached need a further look.
const LOOKS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub time_ns: u64,
    pub pid: u32,
    /// In user code: where the thread was, or where it had entered the kernel.
    pub address: Option<RuntimeAddress>,
    pub in_kernel: bool,
    /// The events that it stands for.
    pub weight: u64,
}

/// What the sampled threads have done since the period was set.
#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub events: u64,
    pub on_cpu: Duration,
    /// Pairs of thread and CPU that have had an event. Each counts to the period on its own.
    pub counters: u64,
    /// Records that found a ring full. Births and deaths of threads are among them.
    pub lost: u64,
}

/// What the rings have told since the period was set.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delivery {
    pub samples: u64,
    pub in_kernel: u64,
    /// Threads that have inherited the events.
    pub births: u64,
}

struct Outlet {
    cpu: u32,
    owner: Counter,
    ring: Ring,
}

pub struct Sampler {
    outlets: Vec<Outlet>,
    children: bool,
    period: u64,
    taps: Vec<Counter>,
    anchors: Vec<Counter>,
    /// Threads with events of their own, or inherited ones.
    covered: HashSet<u32>,
    samples: Vec<Sample>,
    delivery: Delivery,
}

/// An event in the form in which the kernel takes it.
#[derive(Clone, Debug)]
pub struct Encoded(Vec<Encoding>);

impl Encoded {
    pub fn of(event: &Event, watch: Option<&WatchTarget>) -> Result<Self> {
        let mut event = event.clone();
        match drop_unimplemented(&mut event).and_then(|()| watch::place(&mut event, watch)) {
            Ok(()) => Ok(Self(event.encodings)),
            Err(fault) => bail!("cannot count {}: {}", event.name, fault.reason),
        }
    }

    fn on(&self, cpu: u32) -> Option<&Encoding> {
        self.0.iter().find(|encoding| covers(encoding, cpu))
    }
}

/// Events that have been stopped. Closing the last of a kind is slow, so the next come first.
pub struct Stopped(#[expect(dead_code, reason = "they are only kept open")] Vec<Counter>);

impl Sampler {
    /// With `children`, sampling is inherited by new processes as well as by new threads.
    pub fn new(children: bool) -> Result<Self> {
        let cpus = online_cpus()?;
        let sizes = &RING_BYTES[usize::from(cpus.len() > 16)..];
        // Rings of one size, so that the first CPUs do not take all the memory.
        let mut outlets = Err(anyhow!("no ring was tried"));
        for bytes in sizes {
            outlets =
                outlets.or_else(|_| cpus.iter().map(|cpu| Outlet::open(*cpu, *bytes)).collect());
        }
        Ok(Self {
            outlets: outlets.context("cannot sample through perf (`fnpmu doctor` says why)")?,
            children,
            period: 1,
            taps: Vec::new(),
            anchors: Vec::new(),
            covered: HashSet::new(),
            samples: Vec::new(),
            delivery: Delivery::default(),
        })
    }

    /// Some PMUs only count. The trial is on fnpmu's own thread, and is never enabled.
    pub fn accepts(&self, event: &Encoded) -> bool {
        let own = rustix::thread::gettid().as_raw_pid().cast_unsigned();
        self.outlets.iter().any(|Outlet { cpu, .. }| {
            let attr = self.attributes(1 << 20, true);
            (event.on(*cpu)).is_some_and(|it| Counter::open_with(attr, it, Some(own), *cpu).is_ok())
        })
    }

    pub fn period(&self) -> u64 {
        self.period
    }

    /// Stops all sampling, and sets the period for what is attached next. Inherited events cannot
    /// be given another period. The count's `lost` are no more than the samples that are missing.
    pub fn restart(&mut self, period: u64) -> (Count, Stopped) {
        for tap in &self.taps {
            // It fails only for a descriptor that is no event.
            let _ = tap.set_enabled(false);
        }
        self.drain();
        let mut count = self.count();
        let missing = (count.events / self.period).saturating_sub(self.delivery.samples);
        count.lost = count.lost.min(missing);
        self.period = period;
        self.covered.clear();
        self.delivery = Delivery::default();
        let stopped = self.taps.drain(..).chain(self.anchors.drain(..));
        (count, Stopped(stopped.collect()))
    }

    /// Samples each thread of one process. `list_threads` gives the TIDs that it has now.
    pub fn attach(&mut self, event: &Encoded, list_threads: impl Fn() -> Vec<u32>) -> Result<()> {
        for _ in 0..LOOKS {
            let mut threads = list_threads();
            self.drain();
            threads.retain(|thread| self.covered.insert(*thread));
            if threads.is_empty() {
                break;
            }
            for thread in threads {
                self.anchor(thread);
                self.tap(event, Some(thread))?;
            }
        }
        Ok(())
    }

    pub fn attach_to_host(&mut self, event: &Encoded) -> Result<()> {
        self.tap(event, None)
    }

    /// All since the last call.
    pub fn take(&mut self) -> Vec<Sample> {
        self.drain();
        std::mem::take(&mut self.samples)
    }

    pub fn delivery(&mut self) -> Delivery {
        self.drain();
        self.delivery
    }

    pub fn count(&self) -> Count {
        let readings = self.taps.iter().filter_map(|tap| tap.read_with_lost().ok());
        readings.fold(Count::default(), |sum, (reading, lost)| Count {
            events: sum.events.saturating_add(reading.count),
            on_cpu: sum.on_cpu + Duration::from_nanos(reading.running_ns),
            counters: sum.counters + u64::from(reading.count > 0),
            lost: sum.lost + lost,
        })
    }

    /// At a switch between a thread and one that inherited all its events, the kernel lets the two
    /// trade them (`context_equiv`). A short thread would then end with what its parent had counted
    /// towards a sample. One event that is not inherited prevents that.
    fn anchor(&mut self, thread: u32) {
        let opened = self.outlets.first().and_then(|Outlet { cpu, .. }| {
            Counter::open_with(on_monotonic_clock(), &nothing(), Some(thread), *cpu).ok()
        });
        self.anchors.extend(opened);
    }

    fn tap(&mut self, event: &Encoded, thread: Option<u32>) -> Result<()> {
        let attr = self.attributes(self.period, thread.is_some());
        for outlet in &self.outlets {
            let Some(encoding) = event.on(outlet.cpu) else {
                continue;
            };
            let opened = Counter::open_with(attr, encoding, thread, outlet.cpu).and_then(|tap| {
                tap.share_ring(&outlet.owner)?;
                tap.set_enabled(true).map(|()| tap)
            });
            match opened {
                Ok(tap) => self.taps.push(tap),
                // The thread has ended.
                Err(Errno::SRCH) => break,
                // The CPU has gone offline, or is of a kind that lacks the event.
                Err(errno) if errno == Errno::NODEV || is_lack(errno) => {}
                Err(Errno::MFILE | Errno::NFILE) => bail!(
                    "sampling takes a file descriptor for each thread on each of {} CPUs, and ran \
                     out after {}: raise `ulimit -Hn`, or select fewer processes",
                    self.outlets.len(),
                    self.taps.len()
                ),
                Err(errno) => bail!("cannot sample a thread (`fnpmu doctor` may say why): {errno}"),
            }
        }
        Ok(())
    }

    /// Without `PERF_SAMPLE_PERIOD`: with it, `perf_swevent_event` samples every software event.
    fn attributes(&self, period: u64, inherited: bool) -> perf_event_attr {
        let mut attr = on_monotonic_clock();
        attr.sample_type =
            (sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_REGS_USER).into();
        attr.sample_regs_user = 1 << PROGRAM_COUNTER;
        attr.sample_period = period;
        // A `PERF_RECORD_LOST` comes only with the ring's next record: in another round, or never.
        attr.read_format = sys::PERF_FORMAT_LOST.into();
        attr.set_inherit(inherited.into());
        attr.set_inherit_thread((inherited && !self.children).into());
        attr.set_task(inherited.into());
        attr
    }

    /// Layouts are those of `enum perf_event_type` in `linux/perf_event.h`.
    fn drain(&mut self) {
        let mut note = |record: &[u8]| {
            let number = |at| field(record, at).map(u32::from_ne_bytes);
            let word = |at| field(record, at).map(u64::from_ne_bytes);
            let mode = u32::from(u16::from_ne_bytes(field(record, 4)?))
                & sys::PERF_RECORD_MISC_CPUMODE_MASK;
            match number(0)? {
                sys::PERF_RECORD_SAMPLE => {
                    let in_kernel = mode != sys::PERF_RECORD_MISC_USER;
                    self.delivery.samples += 1;
                    self.delivery.in_kernel += u64::from(in_kernel);
                    self.samples.push(Sample {
                        pid: number(8)?,
                        time_ns: word(16)?,
                        // A kernel thread's record ends before it.
                        address: word(32).map(RuntimeAddress),
                        in_kernel,
                        weight: self.period,
                    });
                }
                sys::PERF_RECORD_FORK if self.children || number(8)? == number(12)? => {
                    self.covered.insert(number(16)?);
                    self.delivery.births += 1;
                }
                sys::PERF_RECORD_EXIT => _ = self.covered.remove(&number(16)?),
                _ => {}
            }
            Some(())
        };
        for outlet in &mut self.outlets {
            outlet.ring.read(|record| _ = note(record));
        }
    }
}

impl Outlet {
    fn open(cpu: u32, bytes: usize) -> Result<Self> {
        let owner = Counter::open_with(on_monotonic_clock(), &nothing(), None, cpu)?;
        let ring = Ring::map(owner.as_fd(), bytes)?;
        Ok(Self { cpu, owner, ring })
    }
}

fn nothing() -> Encoding {
    Encoding {
        r#type: sys::PERF_TYPE_SOFTWARE,
        config: sys::PERF_COUNT_SW_DUMMY.into(),
        ..Encoding::default()
    }
}

/// The clock of the news, which say what was mapped at a sample's time.
fn on_monotonic_clock() -> perf_event_attr {
    let mut attr = perf_event_attr {
        clockid: libc::CLOCK_MONOTONIC,
        ..perf_event_attr::default()
    };
    attr.set_use_clockid(1);
    attr
}
