//! Takes a sample at every so many events, in chosen threads and in all that they start.
//!
//! An inherited event gets a ring only if it is bound to a CPU (`perf_mmap` in
//! kernel/events/core.c). So each thread has an event on each CPU, and they share its ring.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use rustix::io::Errno;

use super::descriptor::Counter;
use super::per_cpu::{encoding_on, is_unsupported, online_cpus};
use crate::binary::RuntimeAddress;
use crate::event::{Encoding, Event, Source};
use crate::kernel::ring::{Ring, field};

/// `PERF_REG_ARM64_PC` or `PERF_REG_X86_IP`.
const PROGRAM_COUNTER: u32 = if cfg!(target_arch = "aarch64") { 32 } else { 8 };

/// The frame pointer, arm64's link register, and the stack pointer, by perf's numbers.
const FRAME_REGISTERS: u64 = if cfg!(target_arch = "aarch64") {
    0b111 << 29
} else {
    0b11 << 6
};
/// How much of the stack a sample copies, if it copies any.
const STACK_BYTES: u32 = 24 << 10;

/// The ring sizes to try. A sample takes 40 bytes. Many CPUs or a low `ulimit -l` need small ones.
const RING_BYTES: [usize; 3] = [1 << 20, 256 << 10, 32 << 10];

/// How many times a process's threads are listed, to find those born while it is being attached.
const THREAD_LISTINGS: usize = 4;

#[derive(Clone, Debug)]
pub struct Sample {
    pub time_ns: u64,
    pub pid: u32,
    /// The user address at which the thread was, or at which it had entered the kernel.
    pub address: Option<RuntimeAddress>,
    pub in_kernel: bool,
    /// How many events the sample stands for.
    pub weight: u64,
    pub stack: Option<UserStack>,
}

/// The registers by which a stack is unwound, and its bytes from `sp` on.
#[derive(Clone, Debug)]
pub struct UserStack {
    pub address: RuntimeAddress,
    pub sp: u64,
    pub fp: u64,
    /// It is 0 on x86-64.
    pub link: u64,
    pub bytes: Vec<u8>,
}

impl UserStack {
    /// Reads the registers, the size of the room for the stack, that room, and how much of it is filled.
    fn parse(mut rest: &[u8]) -> Option<Self> {
        let mut word = || rest.split_off(..8)?.try_into().ok().map(u64::from_ne_bytes);
        let fp = word()?;
        let link = if cfg!(target_arch = "aarch64") {
            word()?
        } else {
            0
        };
        let (sp, address, room) = (word()?, RuntimeAddress(word()?), word()? as usize);
        let filled = u64::from_ne_bytes(field(rest, room)?);
        let bytes = rest.get(..filled as usize)?.to_vec();
        Some(Self {
            address,
            sp,
            fp,
            link,
            bytes,
        })
    }
}

/// What the sampled threads have done since the period was set.
#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub events: u64,
    pub on_cpu: Duration,
    /// How many pairs of thread and CPU have had an event. Each counts to the period on its own.
    pub counters: u64,
    /// How many records found a ring full. Those of forks and exits are among them.
    pub lost: u64,
}

/// What the rings have delivered since the period was set.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delivery {
    pub samples: u64,
    pub in_kernel: u64,
    /// How many threads have inherited the events.
    pub births: u64,
}

/// One CPU's ring, and the dummy event that owns it.
struct CpuRing {
    cpu: u32,
    owner: Counter,
    ring: Ring,
}

/// Samples events that have been [`prepared`](super::prepared).
pub struct Sampler {
    rings: Vec<CpuRing>,
    children: bool,
    /// Whether each sample has a stack, and nothing but that.
    pub copies_stacks: bool,
    period: u64,
    counters: Vec<Counter>,
    swap_guards: Vec<Counter>,
    /// Threads with events of their own, or inherited ones.
    covered: HashSet<u32>,
    samples: Vec<Sample>,
    delivery: Delivery,
}

/// Stopped events, to be kept open until their replacements are. Closing the last software event of
/// a type is slow: it patches kernel code (`sw_perf_event_destroy` in kernel/events/core.c).
pub struct Stopped(#[expect(dead_code, reason = "they are only kept open")] Vec<Counter>);

impl Sampler {
    /// With `children`, sampling is inherited by new processes as well as by new threads.
    pub fn new(children: bool) -> Result<Self> {
        let cpus = online_cpus()?;
        let sizes = &RING_BYTES[usize::from(cpus.len() > 16)..];
        // All rings get one size, so that the first CPUs do not take all the memory.
        let mut rings = Err(anyhow!("no ring was tried"));
        for bytes in sizes {
            rings = rings.or_else(|_| cpus.iter().map(|cpu| CpuRing::open(*cpu, *bytes)).collect());
        }
        Ok(Self {
            rings: rings.context("cannot sample through perf (`fnpmu doctor` says why)")?,
            children,
            copies_stacks: false,
            period: 1,
            counters: Vec::new(),
            swap_guards: Vec::new(),
            covered: HashSet::new(),
            samples: Vec::new(),
            delivery: Delivery::default(),
        })
    }

    /// Whether `event` can be sampled, as some PMUs only count. The trial is never enabled.
    pub fn accepts(&self, event: &Event) -> bool {
        let own = rustix::thread::gettid().as_raw_pid().cast_unsigned();
        self.rings.iter().any(|CpuRing { cpu, .. }| {
            let attr = self.attributes(1 << 20, true);
            let opens = |encoding| Counter::open_with(attr, encoding, Some(own), *cpu).is_ok();
            encoding_on(event, *cpu).is_some_and(opens)
        })
    }

    pub fn period(&self) -> u64 {
        self.period
    }

    /// Stops all sampling, and sets the period for what is attached next. A new period would not
    /// reach inherited events (`_perf_event_period` in kernel/events/core.c). The returned `lost`
    /// is capped at the number of samples that are missing.
    pub fn restart(&mut self, period: u64) -> (Count, Stopped) {
        for counter in &self.counters {
            // Disabling fails only for a descriptor that is no event.
            let _ = counter.set_enabled(false);
        }
        self.drain();
        let mut count = self.count();
        let missing = (count.events / self.period).saturating_sub(self.delivery.samples);
        count.lost = count.lost.min(missing);
        self.period = period;
        self.covered.clear();
        self.delivery = Delivery::default();
        let stopped = self.counters.drain(..).chain(self.swap_guards.drain(..));
        (count, Stopped(stopped.collect()))
    }

    /// Samples each thread of one process. `list_threads` gives the TIDs that it has now.
    pub fn attach(&mut self, event: &Event, list_threads: impl Fn() -> Vec<u32>) -> Result<()> {
        for _ in 0..THREAD_LISTINGS {
            let mut threads = list_threads();
            self.drain();
            threads.retain(|thread| self.covered.insert(*thread));
            if threads.is_empty() {
                break;
            }
            for thread in threads {
                self.prevent_context_swap(event, thread);
                self.open_counters(event, Some(thread))?;
            }
        }
        Ok(())
    }

    pub fn attach_to_host(&mut self, event: &Event) -> Result<()> {
        self.open_counters(event, None)
    }

    /// Returns the samples since the last call.
    pub fn take(&mut self) -> Vec<Sample> {
        self.drain();
        std::mem::take(&mut self.samples)
    }

    pub fn delivery(&mut self) -> Delivery {
        self.drain();
        self.delivery
    }

    pub fn count(&self) -> Count {
        let readings = self.counters.iter().flat_map(Counter::read_with_lost);
        readings.fold(Count::default(), |sum, (reading, lost)| Count {
            events: sum.events.saturating_add(reading.count),
            on_cpu: sum.on_cpu + Duration::from_nanos(reading.running_ns),
            counters: sum.counters + u64::from(reading.count > 0),
            lost: sum.lost + lost,
        })
    }

    /// Opens an event that is not inherited. Otherwise a switch from a thread to its child swaps
    /// their events (`context_equiv` in kernel/events/core.c), and a short-lived child ends with
    /// what its parent had counted towards a sample. Before Linux 6.2 a thread has one context for
    /// hardware events and another for the rest. The event stays disabled, and takes no counter.
    fn prevent_context_swap(&mut self, event: &Event, thread: u32) {
        let dummy = dummy_event();
        let opened = self.rings.iter().find_map(|CpuRing { cpu, .. }| {
            let encoding = match event.source {
                Source::Hardware => encoding_on(event, *cpu)?,
                _ => &dummy,
            };
            Counter::open_with(on_monotonic_clock(), encoding, Some(thread), *cpu).ok()
        });
        self.swap_guards.extend(opened);
    }

    fn open_counters(&mut self, event: &Event, thread: Option<u32>) -> Result<()> {
        let attr = self.attributes(self.period, thread.is_some());
        for CpuRing { cpu, owner, .. } in &self.rings {
            let Some(encoding) = encoding_on(event, *cpu) else {
                continue;
            };
            let opened = Counter::open_with(attr, encoding, thread, *cpu).and_then(|counter| {
                counter.share_ring(owner)?;
                counter.set_enabled(true).map(|()| counter)
            });
            match opened {
                Ok(counter) => self.counters.push(counter),
                // The thread has ended.
                Err(Errno::SRCH) => break,
                // The CPU has gone offline, or is of a kind that lacks the event.
                Err(errno) if errno == Errno::NODEV || is_unsupported(errno) => {}
                Err(Errno::MFILE | Errno::NFILE) => bail!(
                    "sampling takes a file descriptor for each thread on each of {} CPUs, and ran \
                     out after {}: raise `ulimit -Hn`, or select fewer processes",
                    self.rings.len(),
                    self.counters.len()
                ),
                Err(errno) => bail!("cannot sample a thread (`fnpmu doctor` may say why): {errno}"),
            }
        }
        Ok(())
    }

    /// The settings of a sampling event. `PERF_SAMPLE_PERIOD` is left out: with it, every software
    /// event is sampled (`perf_swevent_event` in kernel/events/core.c).
    fn attributes(&self, period: u64, inherited: bool) -> perf_event_attr {
        let mut attr = on_monotonic_clock();
        attr.sample_type =
            (sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_REGS_USER).into();
        attr.sample_regs_user = 1 << PROGRAM_COUNTER;
        if self.copies_stacks {
            attr.sample_type |= u64::from(sys::PERF_SAMPLE_STACK_USER);
            attr.sample_regs_user |= FRAME_REGISTERS;
            attr.sample_stack_user = STACK_BYTES;
        }
        attr.sample_period = period;
        // A `PERF_RECORD_LOST` comes only with the ring's next record, which may never come
        // (`__perf_output_begin` in kernel/events/ring_buffer.c).
        attr.read_format = sys::PERF_FORMAT_LOST.into();
        attr.set_inherit(inherited.into());
        attr.set_inherit_thread((inherited && !self.children).into());
        attr.set_task(inherited.into());
        attr
    }

    /// Reads the rings. `enum perf_event_type` in include/uapi/linux/perf_event.h has the layouts.
    fn drain(&mut self) {
        let mut note = |record: &[u8]| {
            let u32_at = |at| field(record, at).map(u32::from_ne_bytes);
            let u64_at = |at| field(record, at).map(u64::from_ne_bytes);
            let mode = u32::from(u16::from_ne_bytes(field(record, 4)?))
                & sys::PERF_RECORD_MISC_CPUMODE_MASK;
            match u32_at(0)? {
                sys::PERF_RECORD_SAMPLE => {
                    let in_kernel = mode != sys::PERF_RECORD_MISC_USER;
                    self.delivery.samples += 1;
                    self.delivery.in_kernel += u64::from(in_kernel);
                    self.samples.push(Sample {
                        pid: u32_at(8)?,
                        time_ns: u64_at(16)?,
                        // A kernel thread has no user registers, so its record ends earlier.
                        address: u64_at(32).map(RuntimeAddress),
                        in_kernel,
                        weight: self.period,
                        stack: match self.copies_stacks {
                            true => Some(UserStack::parse(record.get(32..)?)?),
                            false => None,
                        },
                    });
                }
                sys::PERF_RECORD_FORK if self.children || u32_at(8)? == u32_at(12)? => {
                    self.covered.insert(u32_at(16)?);
                    self.delivery.births += 1;
                }
                sys::PERF_RECORD_EXIT => _ = self.covered.remove(&u32_at(16)?),
                _ => {}
            }
            Some(())
        };
        for cpu_ring in &mut self.rings {
            cpu_ring.ring.read(|record| _ = note(record));
        }
    }
}

impl CpuRing {
    fn open(cpu: u32, bytes: usize) -> Result<Self> {
        let owner = Counter::open_with(on_monotonic_clock(), &dummy_event(), None, cpu)?;
        let ring = Ring::map(owner.as_fd(), bytes)?;
        Ok(Self { cpu, owner, ring })
    }
}

fn dummy_event() -> Encoding {
    Encoding::new(sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_DUMMY.into())
}

/// Settings with the clock of the side-band events, which say what was mapped at a sample's time.
fn on_monotonic_clock() -> perf_event_attr {
    let mut attr = perf_event_attr {
        clockid: libc::CLOCK_MONOTONIC,
        ..perf_event_attr::default()
    };
    attr.set_use_clockid(1);
    attr
}
