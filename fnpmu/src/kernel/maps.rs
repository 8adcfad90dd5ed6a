//! The maps of one loaded object, and the daemon's side of their protocols.

use std::collections::HashSet;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use anyhow::Result;
use aya::Ebpf;
use fnpmu_common::{
    BUCKETS, Control, Cookie, DeepKey, Frame, FunctionId, Goroutine, GoroutineKey, MAX_EVENTS,
    ParkKey, Passage, Row, RowKey, SlowKey, Slowest, Thread,
};

use super::gates::{Alarm, Gates};
use super::table::Table;

pub struct Maps {
    pub rows: Table<RowKey, Row>,
    pub threads: Table<u64, Thread>,
    pub goroutines: Table<GoroutineKey, Goroutine>,
    pub deep: Table<DeepKey, Frame>,
    pub parked: Table<ParkKey, Frame>,
    pub passages: Table<RowKey, Passage>,
    pub slowest: Table<SlowKey, Slowest>,
    /// The last interval of slowest calls that was begun.
    slow_interval: u64,
    pairs: Table<u32, u32>,
    pub unselected: Table<u64, u8>,
    /// By function, with the sum of all at index 0.
    pub lost: Table<u32, u64>,
    /// At index 0, how many serial numbers have been given out.
    pub serial: Table<u32, u64>,
    tail_calls: Table<[u32; 2], u8>,
    pub gates: Arc<Gates>,
    /// For the budget to take.
    pub alarm: Option<Alarm>,
    /// By function and event.
    pub histograms: Table<[u32; 2], [u64; BUCKETS]>,
    counters: Vec<Table<u32, i32>>,
    control_map: Table<u32, Control>,
    control: Control,
    /// The events that may be started.
    allowed: u8,
}

impl Maps {
    pub(super) fn open(ebpf: &mut Ebpf) -> Result<Self> {
        let mut maps = Self {
            rows: Table::open(ebpf, "ROWS")?,
            threads: Table::open(ebpf, "THREADS")?,
            goroutines: Table::open(ebpf, "GOROUTINES")?,
            deep: Table::open(ebpf, "DEEP")?,
            parked: Table::open(ebpf, "PARKED")?,
            passages: Table::open(ebpf, "PASSAGES")?,
            slowest: Table::open(ebpf, "SLOWEST")?,
            slow_interval: 1,
            pairs: Table::open(ebpf, "PAIRS")?,
            unselected: Table::open(ebpf, "UNSELECTED")?,
            lost: Table::open(ebpf, "LOST")?,
            serial: Table::open(ebpf, "SERIAL")?,
            tail_calls: Table::open(ebpf, "TAIL_CALLS")?,
            gates: Arc::new(Gates::open(ebpf)?),
            alarm: Some(Alarm::take(ebpf)?),
            histograms: Table::open(ebpf, "HISTOGRAMS")?,
            counters: (0..MAX_EVENTS)
                .map(|event| Table::open(ebpf, &format!("COUNTERS{event}")))
                .collect::<Result<_>>()?,
            control_map: Table::open(ebpf, "CONTROL")?,
            control: Control::default(),
            allowed: u8::MAX,
        };
        maps.stop_events(u8::MAX)?;
        Ok(maps)
    }

    /// The kernel empties the slot when this map's descriptor is closed.
    pub fn install_counter(&self, event: usize, cpu: u32, counter: BorrowedFd) -> Result<()> {
        self.counters[event].set(cpu, counter.as_raw_fd())
    }

    /// A filled slot keeps its counter open.
    pub fn remove_counter(&self, event: usize, cpu: u32) -> Result<()> {
        self.counters[event].remove(cpu)
    }

    /// Keeps all other events off from now on, and starts those of `allowed` that are `running`.
    pub fn limit_events(&mut self, allowed: u8, running: u8) -> Result<()> {
        self.allowed = allowed;
        let since = self.control.counting_since.iter().enumerate();
        let off = since.filter(|(_, since)| since.get() == Control::OFF);
        let off: u8 = off.map(|(event, _)| 1 << event).sum();
        self.stop_events(!allowed)?;
        self.start_events(running & off)
    }

    /// Leaves these events out of every call that ends from now on.
    pub fn stop_events(&mut self, events: u8) -> Result<()> {
        self.set_counting_since(events, Control::OFF)
    }

    /// Counts these events in the calls that begin from now on.
    pub fn start_events(&mut self, events: u8) -> Result<()> {
        // In two steps: a call that sees the new epoch must also read the new counters.
        self.set_counting_since(events & self.allowed, self.control.epoch.get() + 1)?;
        self.next_epoch()
    }

    pub fn clear_histograms(&self, chosen: impl Fn(FunctionId) -> bool) -> Result<()> {
        let table = &self.histograms;
        table.for_each(|key, _| {
            if chosen(FunctionId(key[0])) {
                table.remove(*key)
            } else {
                Ok(())
            }
        })
    }

    /// Makes these numbers fit to be given to other functions.
    pub fn forget_functions(&mut self, functions: &HashSet<FunctionId>) -> Result<()> {
        let is_theirs = |entry: &u32| functions.contains(&Cookie(u64::from(*entry)).function());
        let mut stale = Vec::new();
        self.tail_calls.for_each(|pair, _| {
            stale.extend(pair.iter().any(is_theirs).then_some(*pair));
            Ok(())
        })?;
        stale
            .into_iter()
            .try_for_each(|pair| self.tail_calls.remove(pair))?;
        self.pairs.for_each(|key, _| match is_theirs(key) {
            true => self.pairs.remove(*key),
            false => Ok(()),
        })?;
        self.clear_histograms(|function| functions.contains(&function))
    }

    pub fn keep_event_histograms(&mut self, on: bool) -> Result<()> {
        self.control.event_histograms.set(on.into());
        self.control_map.set(0, self.control.clone())
    }

    pub fn keep_slowest(&mut self, on: bool) -> Result<()> {
        (self.control.slow_interval).set(if on { self.slow_interval } else { 0 });
        self.control_map.set(0, self.control.clone())
    }

    /// Returns the interval that has ended, if slowest calls are kept.
    pub fn next_slow_interval(&mut self) -> Result<Option<u64>> {
        if self.control.slow_interval.get() == 0 {
            return Ok(None);
        }
        self.slow_interval += 1;
        self.keep_slowest(true)?;
        Ok(Some(self.slow_interval - 1))
    }

    /// Says where passes from one marker of a set to another are counted.
    pub fn name_pair(&self, from: Cookie, to: Cookie, pair: FunctionId) -> Result<()> {
        self.pairs.set(from.pair_key(to), pair.0)
    }

    pub fn allow_tail_call(&self, caller: Cookie, callee: Cookie) -> Result<()> {
        self.tail_calls.set([caller.entry(), callee.entry()], 1)
    }

    fn set_counting_since(&mut self, events: u8, epoch: u64) -> Result<()> {
        for (event, since) in self.control.counting_since.iter().enumerate() {
            if events >> event & 1 == 1 {
                since.set(epoch);
            }
        }
        self.control_map.set(0, self.control.clone())
    }

    fn next_epoch(&mut self) -> Result<()> {
        self.control.epoch.add(1);
        self.control_map.set(0, self.control.clone())
    }
}
