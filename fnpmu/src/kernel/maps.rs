//! The maps of one loaded object, and the daemon's side of their protocols.

use std::collections::{BTreeSet, HashSet};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::{Array, Map, MapData, MapError};
use fnpmu_common::{
    COUNT_BUCKETS, Control, DeepKey, EventIndex, EventMask, Fiber, Frame, FunctionId, Goroutine,
    GoroutineKey, Probe, RegionKey, RegionStack, Row, RowKey, SlowKey, Slowest, SuspendedKey,
    Thread,
};
use zerocopy::{FromBytes, IntoBytes};

use super::aya_gaps::RawMap;
use super::counter::{CounterListener, SchedulerEvents};
use super::keys::KeyMaps;
use super::pool::{Membership, PooledMap};
use super::shared::{Alarm, SharedState};

/// A [`Control`] in a form that aya can write.
type ControlWords = [u64; size_of::<Control>() / size_of::<u64>()];

pub struct Maps {
    pub rows: PooledMap<RowKey, Row>,
    pub threads: PooledMap<u64, Thread>,
    pub goroutines: PooledMap<GoroutineKey, Goroutine>,
    pub fibers: PooledMap<GoroutineKey, Fiber>,
    pub deep: PooledMap<DeepKey, Frame>,
    pub suspended: PooledMap<SuspendedKey, Frame>,
    pub region_stacks: PooledMap<RegionKey, RegionStack>,
    pub slowest: PooledMap<SlowKey, Slowest>,
    /// The last interval of slowest calls that was begun.
    slow_interval: u64,
    pairs: PooledMap<u32, u32>,
    pub unselected: PooledMap<u64, u8>,
    tail_calls: PooledMap<[u32; 2], u8>,
    processes: PooledMap<u32, u8>,
    pub keys: KeyMaps,
    pub shared_state: Arc<SharedState>,
    /// The budget's thread takes this.
    pub alarm: Option<Alarm>,
    /// Histograms of an event's count per call, by function id and event index.
    pub histograms: PooledMap<[u32; 2], [u64; COUNT_BUCKETS]>,
    counters: Vec<RawMap<u32, i32>>,
    control_map: Array<MapData, ControlWords>,
    control: Control,
    /// The events that may be started.
    allowed: EventMask,
    membership: Arc<Membership>,
}

impl Maps {
    pub(super) fn open(ebpf: &mut Ebpf, membership: Arc<Membership>) -> Result<Self> {
        let owner = membership.owner;
        let mut maps = Self {
            rows: take_pooled(ebpf, "ROWS", owner)?,
            threads: take_pooled(ebpf, "THREADS", owner)?,
            goroutines: take_pooled(ebpf, "GOROUTINES", owner)?,
            fibers: take_pooled(ebpf, "FIBERS", owner)?,
            deep: take_pooled(ebpf, "DEEP", owner)?,
            suspended: take_pooled(ebpf, "SUSPENDED", owner)?,
            region_stacks: take_pooled(ebpf, "REGION_STACKS", owner)?,
            slowest: take_pooled(ebpf, "SLOWEST", owner)?,
            slow_interval: 1,
            pairs: take_pooled(ebpf, "PAIRS", owner)?,
            unselected: take_pooled(ebpf, "UNSELECTED", owner)?,
            tail_calls: take_pooled(ebpf, "TAIL_CALLS", owner)?,
            processes: take_pooled(ebpf, "PROCESSES", owner)?,
            keys: KeyMaps::open(ebpf, owner)?,
            shared_state: Arc::new(SharedState::open(ebpf)?),
            alarm: Some(Alarm(take(ebpf, "ALARMS")?)),
            histograms: take_pooled(ebpf, "HISTOGRAMS", owner)?,
            counters: EventIndex::all()
                .map(|EventIndex(event)| take_counters(ebpf, &format!("COUNTERS{event}")))
                .collect::<Result<_>>()?,
            control_map: take(ebpf, "CONTROL")?,
            control: Control::default(),
            allowed: EventMask::MAX,
            membership,
        };
        maps.stop_events(u8::MAX)?;
        Ok(maps)
    }

    /// Has the programs read `counter`. The slot empties when the map's descriptor is closed
    /// (`perf_event_fd_array_release` in kernel/bpf/arraymap.c).
    pub fn install_counter(&self, event: EventIndex, cpu: u32, counter: BorrowedFd) -> Result<()> {
        self.counters[event.0].set(cpu, counter.as_raw_fd())
    }

    /// Empties a slot. Until then, the slot keeps its counter open.
    pub fn remove_counter(&self, event: EventIndex, cpu: u32) -> Result<()> {
        self.counters[event.0].remove(cpu)
    }

    /// Stops all events but `allowed` for good, and starts those of `allowed` that are `running`.
    pub fn limit_events(&mut self, allowed: EventMask, running: EventMask) -> Result<()> {
        self.allowed = allowed;
        let is_off = |event: &EventIndex| self.control.counting_since[*event].get() == Control::OFF;
        let off = EventIndex::mask(EventIndex::all().filter(is_off));
        self.stop_events(!allowed)?;
        self.start_events(running & off)
    }

    /// Leaves these events out of every call that ends from now on.
    pub fn stop_events(&mut self, events: EventMask) -> Result<()> {
        self.set_counting_since(events, Control::OFF)
    }

    /// Counts these events in the calls that begin from now on.
    pub fn start_events(&mut self, events: EventMask) -> Result<()> {
        // It takes two writes: a call that sees the new epoch must also read the new counters.
        self.set_counting_since(events & self.allowed, self.control.epoch.get() + 1)?;
        self.control.epoch.add(1);
        self.write_control()
    }

    pub fn clear_histograms(&self, chosen: impl Fn(FunctionId) -> bool) -> Result<()> {
        self.histograms
            .remove_if(|[function, _event]| chosen(FunctionId(function)))
    }

    /// Deletes what the maps hold for these ids, so that other functions can have them.
    pub fn forget_functions(&mut self, functions: &HashSet<FunctionId>) -> Result<()> {
        let is_theirs = |entry: u32| functions.contains(&Probe(u64::from(entry)).function());
        self.tail_calls
            .remove_if(|pair| pair.into_iter().any(is_theirs))?;
        self.pairs.remove_if(is_theirs)?;
        self.clear_histograms(|function| functions.contains(&function))
    }

    /// Deletes what targets that are gone have left in the maps that this one shared with them.
    pub fn delete_leftovers(&self) -> Result<()> {
        let owners = self.membership.take_departed();
        if owners.is_empty() {
            return Ok(());
        }
        self.rows.remove_those_of(&owners)?;
        self.threads.remove_those_of(&owners)?;
        self.goroutines.remove_those_of(&owners)?;
        self.fibers.remove_those_of(&owners)?;
        self.deep.remove_those_of(&owners)?;
        self.suspended.remove_those_of(&owners)?;
        self.region_stacks.remove_those_of(&owners)?;
        self.slowest.remove_those_of(&owners)?;
        self.pairs.remove_those_of(&owners)?;
        self.unselected.remove_those_of(&owners)?;
        self.tail_calls.remove_those_of(&owners)?;
        self.processes.remove_those_of(&owners)?;
        self.histograms.remove_those_of(&owners)
    }

    /// Tells the switch hook whose switches to charge to the target. A process that does not fit
    /// into the map is charged only for its threads that hit a probe.
    pub fn change_processes(&self, before: &BTreeSet<u32>, now: &BTreeSet<u32>) {
        for pid in before.difference(now) {
            let _ = self.processes.remove(*pid);
        }
        for pid in now.difference(before) {
            let _ = self.processes.set(*pid, 1);
        }
    }

    pub fn count_in_hook(&mut self, events: SchedulerEvents) -> Result<()> {
        self.control.switch_events.set(events.switches.into());
        self.control.migration_events.set(events.migrations.into());
        self.control.blocked_events.set(events.blocked.into());
        self.control.runnable_events.set(events.runnable.into());
        self.write_control()
    }

    pub fn keep_event_histograms(&mut self, on: bool) -> Result<()> {
        self.control.event_histograms.set(on.into());
        self.write_control()
    }

    pub fn keep_slowest(&mut self, on: bool) -> Result<()> {
        let interval = if on { self.slow_interval } else { 0 };
        self.control.slow_interval.set(interval);
        self.write_control()
    }

    /// Begins the next interval of slowest calls, if they are kept, and returns the one that ended.
    pub fn next_slow_interval(&mut self) -> Result<Option<u64>> {
        if self.control.slow_interval.get() == 0 {
            return Ok(None);
        }
        self.slow_interval += 1;
        self.keep_slowest(true)?;
        Ok(Some(self.slow_interval - 1))
    }

    /// Has each thread look up its table of mappings again, if any process has a new one.
    pub fn announce_spaces(&mut self) -> Result<()> {
        if !self.keys.has_new_space.take() {
            return Ok(());
        }
        self.control.mappings_version.add(1);
        self.write_control()
    }

    /// The generation of groups' rows that the programs write.
    pub fn row_generation(&self) -> u64 {
        self.control.row_generation.get()
    }

    /// Has the programs write new rows for groups, so that the present ones can be deleted.
    pub fn next_row_generation(&mut self) -> Result<()> {
        let next = (self.row_generation() + 1) & fnpmu_common::GroupId::LOW_BITS;
        self.control.row_generation.set(next);
        self.write_control()
    }

    /// Counts the passes from one marker of a set to another under the id `pair`.
    pub fn name_pair(&mut self, from: Probe, to: Probe, pair: FunctionId) -> Result<()> {
        self.shared_state.functions.make_room(pair)?;
        self.pairs.set(from.pair_key(to), pair.0)
    }

    pub fn allow_tail_call(&mut self, caller: Probe, callee: Probe) -> Result<()> {
        self.tail_calls.set([caller.entry(), callee.entry()], 1)
    }

    fn set_counting_since(&mut self, events: EventMask, epoch: u64) -> Result<()> {
        for event in EventIndex::in_mask(events) {
            self.control.counting_since[event].set(epoch);
        }
        self.write_control()
    }

    fn write_control(&mut self) -> Result<()> {
        let words: ControlWords = zerocopy::transmute!(self.control.clone());
        let result = self.control_map.set(0, words, 0);
        result.context("cannot use the BPF map CONTROL")
    }
}

/// Tells several loaded objects which counters run.
impl CounterListener for Vec<&mut Maps> {
    fn stop(&mut self, events: EventMask) -> Result<()> {
        self.iter_mut().try_for_each(|it| it.stop_events(events))
    }

    fn start(&mut self, events: EventMask) -> Result<()> {
        self.iter_mut().try_for_each(|it| it.start_events(events))
    }

    fn install(&mut self, event: EventIndex, cpu: u32, fd: BorrowedFd<'_>) -> Result<()> {
        let mut all = self.iter();
        all.try_for_each(|maps| maps.install_counter(event, cpu, fd))
    }
}

pub(super) fn map_data<'a>(ebpf: &'a Ebpf, name: &str) -> Result<&'a MapData> {
    match ebpf.map(name) {
        Some(
            Map::Array(data)
            | Map::ArrayOfMaps(data)
            | Map::ProgramArray(data)
            | Map::HashMap(data)
            | Map::LruHashMap(data)
            | Map::PerfEventArray(data)
            | Map::RingBuf(data),
        ) => Ok(data),
        _ => bail!("the BPF object has no map {name}"),
    }
}

pub(super) fn take<M: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<M> {
    let missing = || format!("the BPF object has no map {name}");
    let map = ebpf.take_map(name).with_context(missing)?.try_into();
    map.with_context(|| {
        format!("the BPF object is out of date ({name} differs): run `cargo xtask ebpf`")
    })
}

pub(super) fn take_pooled<K, V>(ebpf: &mut Ebpf, name: &str, owner: u32) -> Result<PooledMap<K, V>>
where
    K: FromBytes + IntoBytes + Copy,
    V: FromBytes + IntoBytes,
{
    match ebpf.take_map(name) {
        Some(Map::HashMap(data)) => PooledMap::new(data, name, owner),
        _ => bail!("the BPF object has no map {name}"),
    }
}

fn take_counters(ebpf: &mut Ebpf, name: &str) -> Result<RawMap<u32, i32>> {
    match ebpf.take_map(name) {
        Some(Map::PerfEventArray(data)) => RawMap::new(data, name),
        _ => bail!("the BPF object has no map {name}"),
    }
}
