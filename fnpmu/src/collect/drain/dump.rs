//! Reads all the maps once, and deletes what ended threads have left in them.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use fnpmu_common::{Frame, FunctionId, GroupId, Row, RowKey, Stack};

use super::Drain;
use crate::collect::totals::TargetTotals;
use crate::kernel::{Maps, monotonic_ns};

/// How many times a torn row is read again, before it is left for the next drain.
pub const REREADS: usize = 64;
/// While no probe is hit, the maps are read only at every so many drains.
const QUIET_DRAINS: u32 = 64;

/// A program that has read the old generation of rows has finished after this long.
const GENERATION_GRACE_NS: u64 = 1_000_000_000;
/// Groups get new rows once the idle ones outnumber the others by this many.
const IDLE_ROWS: usize = 1024;

/// What one read of the maps has found, before it is known which processes are selected.
#[derive(Clone, Default)]
pub struct MapDump {
    /// Whether the maps were not read, since nothing has happened. The threads are as they were.
    pub is_quiet: bool,
    pub(super) rows: Vec<(RowKey, Box<Row>)>,
    /// Rows whose thread or generation has ended, now deleted from the map.
    pub(super) ended: Vec<RowKey>,
    /// The live threads, by serial number.
    pub(super) threads: HashMap<u64, LiveThread>,
    pub(super) open: Vec<OpenCall>,
    pub(super) unwound: Vec<FunctionId>,
}

#[derive(Clone, Copy)]
pub(super) struct LiveThread {
    pub pid: u32,
    pub born_ns: u64,
}

#[derive(Clone, Copy)]
pub(super) struct OpenCall {
    pub function: FunctionId,
    /// The serial number of the thread in which the call began.
    pub thread: u64,
    pub group: GroupId,
}

impl MapDump {
    /// The processes that have a live thread.
    pub fn processes(&self) -> HashSet<u32> {
        self.threads.values().map(|thread| thread.pid).collect()
    }

    /// The groups that have a call open.
    pub fn open_groups(&self) -> HashSet<GroupId> {
        self.open.iter().map(|call| call.group).collect()
    }

    /// Whether the thread with this serial number was alive.
    pub fn has_thread(&self, thread: u64) -> bool {
        self.threads.contains_key(&thread)
    }
}

/// Which maps, beside that of the threads, can hold stacks.
#[derive(Clone, Copy)]
pub struct Contexts {
    pub goroutines: bool,
    pub fibers: bool,
    pub regions: bool,
}

impl Drain {
    /// Reads the maps. Pass `totals` if every thread is selected: rows then go straight into it.
    pub fn read(
        &mut self,
        maps: &mut Maps,
        contexts: Contexts,
        totals: Option<&mut TargetTotals>,
    ) -> Result<MapDump> {
        self.quiet_drains = match maps.shared_state.take_activity() {
            true => 0,
            false => self.quiet_drains.wrapping_add(1),
        };
        // A row that was being written at the last reading is taken at the next.
        if self.quiet_drains % QUIET_DRAINS > 1 {
            return Ok(self.quiet.clone());
        }
        let dump = self.read_all(maps, contexts, totals)?;
        self.quiet = MapDump {
            is_quiet: true,
            threads: dump.threads.clone(),
            open: dump.open.clone(),
            ..MapDump::default()
        };
        Ok(dump)
    }

    /// Reads every map, with the threads last. What was found earlier belongs to a thread that
    /// existed then, so if that thread is missing afterwards it has ended, and writes no more.
    fn read_all(
        &mut self,
        maps: &mut Maps,
        contexts: Contexts,
        mut totals: Option<&mut TargetTotals>,
    ) -> Result<MapDump> {
        let (mut keys, mut rows) = (Vec::new(), HashMap::new());
        let mut keep = |drain: &mut Self, key: RowKey, row: &Row| match &mut totals {
            Some(totals) => drain.accumulate_row(key, row, true, totals),
            None => drop(rows.insert(key, Box::new(row.clone()))),
        };
        let mut active_groups = 0;
        maps.rows.for_each(|key, row| {
            keys.push(*key);
            let checksum = self.live.get(key).map_or(0, |live| live.checksum);
            if checksum == row.checksum.get() {
                return Ok(());
            }
            active_groups += usize::from(key.generation().is_some());
            if row.is_consistent() {
                keep(self, *key, row);
            } else if let Some(row) = consistent_copy(maps, *key, row)? {
                keep(self, *key, &row);
            }
            Ok(())
        })?;
        let call = |frame: &Frame| {
            let function = frame.open_function()?;
            let is_open = !maps.shared_state.is_stale(function, frame.start_ns());
            let thread = frame.thread.get();
            let group = GroupId::of(frame.group.get());
            is_open.then_some(OpenCall {
                function,
                thread,
                group,
            })
        };
        let (mut suspended, mut deep, mut goroutines) = (Vec::new(), Vec::new(), Vec::new());
        maps.suspended.for_each(|key, frame| {
            suspended.push((*key, frame.thread.get(), call(frame)));
            Ok(())
        })?;
        maps.deep.for_each(|key, frame| {
            deep.push((*key, call(frame)));
            Ok(())
        })?;
        let mut region_stacks = Vec::new();
        if contexts.regions {
            maps.region_stacks.for_each(|key, region| {
                let passes: Vec<_> = region.stack.frames.iter().filter_map(call).collect();
                region_stacks.push((*key, region.pid.get() as u32, passes));
                Ok(())
            })?;
        }
        if contexts.goroutines {
            maps.goroutines.for_each(|key, goroutine| {
                let calls: Vec<_> = goroutine.stack.frames.iter().filter_map(call).collect();
                goroutines.push((*key, goroutine.stack.serial.get(), calls));
                Ok(())
            })?;
        }
        let mut fibers = Vec::new();
        if contexts.fibers {
            maps.fibers.for_each(|key, _| {
                fibers.push(*key);
                Ok(())
            })?;
        }
        let (mut threads, mut open) = (HashMap::new(), Vec::new());
        maps.threads.for_each(|_, thread| {
            let (pid, born_ns) = (thread.pid.get() as u32, thread.born_ns.get());
            threads.insert(thread.serial.get(), LiveThread { pid, born_ns });
            open.extend(thread.stack.frames.iter().filter_map(call));
            Ok(())
        })?;

        let mut unwound = Vec::new();
        let pids: HashSet<u32> = threads.values().map(|thread| thread.pid).collect();
        for (key, thread, call) in suspended {
            // A frame without a thread is still being written, and a fiber can outlive its thread.
            let may_wait = contexts.fibers && pids.contains(&key.pid);
            if thread == 0 || may_wait || threads.contains_key(&thread) {
                open.extend(call);
            } else if let Some(frame) = maps.suspended.take(key)? {
                unwound.extend(frame.open_function());
            }
        }
        fibers.retain(|key| !pids.contains(&(key.pid as u32)));
        fibers
            .into_iter()
            .try_for_each(|key| maps.fibers.remove(key))?;
        let mut ended_stacks = HashSet::new();
        let mut end = |stack: &Stack| {
            unwound.extend(stack.frames.iter().filter_map(Frame::open_function));
            ended_stacks.insert(stack.serial.get());
        };
        let mut live_stacks = HashSet::new();
        for (key, stack, calls) in goroutines {
            if pids.contains(&(key.pid as u32)) {
                live_stacks.insert(stack);
                open.extend(calls);
            } else if let Some(goroutine) = maps.goroutines.take(key)? {
                end(&goroutine.stack);
            }
        }
        for (key, pid, passes) in region_stacks {
            // One without a process is still being written.
            let is_live_fibers = key.is_fibers() && (pid == 0 || pids.contains(&pid));
            if is_live_fibers
                || threads.contains_key(&key.owner())
                || live_stacks.contains(&key.owner())
            {
                open.extend(passes);
            } else if let Some(region) = maps.region_stacks.take(key)? {
                end(&region.stack);
            }
        }
        for (key, call) in deep {
            if !ended_stacks.contains(&key.stack()) {
                open.extend(call);
            } else if let Some(frame) = maps.deep.take(key)? {
                unwound.extend(frame.open_function());
            }
        }
        self.keep_final_rows(&mut keys, &threads, active_groups, maps)?;
        for key in &keys {
            if let Some(row) = maps.rows.take(*key)? {
                (maps.shared_state)
                    .release_groups(FunctionId::NONE, key.generation().is_some().into());
                keep(self, *key, &row);
            }
        }
        Ok(MapDump {
            is_quiet: false,
            rows: rows.into_iter().collect(),
            ended: keys,
            threads,
            open,
            unwound,
        })
    }

    /// Keeps those of `keys` whose rows no program writes any more. A live thread's row can be
    /// deleted only after the programs have moved on to a new generation of rows.
    fn keep_final_rows(
        &mut self,
        keys: &mut Vec<RowKey>,
        threads: &HashMap<u64, LiveThread>,
        active_groups: usize,
        maps: &mut Maps,
    ) -> Result<()> {
        let (generation, now_ns) = (maps.row_generation(), monotonic_ns());
        let is_old = |key: &RowKey| key.generation().is_some_and(|it| it != generation);
        let groups = keys.iter().filter(|key| key.generation().is_some()).count();
        let is_over = now_ns > self.generation_began_ns + GENERATION_GRACE_NS;
        if groups > 2 * active_groups + IDLE_ROWS && !keys.iter().any(is_old) {
            maps.next_row_generation()?;
            self.generation_began_ns = monotonic_ns();
        }
        keys.retain(|key| !threads.contains_key(&key.thread()) || is_over && is_old(key));
        Ok(())
    }
}

/// Reads a row again until the copy is not torn. Returns `None` for a row that is still empty.
fn consistent_copy(maps: &Maps, key: RowKey, first: &Row) -> Result<Option<Row>> {
    let mut row = Some(first.clone());
    for _ in 0..REREADS {
        match row {
            Some(ref copy) if !copy.is_consistent() => row = maps.rows.get(key)?,
            _ => return Ok(row.filter(|row| row.checksum.get() != 0)),
        }
    }
    Ok(None)
}
