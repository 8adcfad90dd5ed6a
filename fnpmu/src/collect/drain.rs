//! Reads the maps into the ledger, and deletes what ended threads have left in them.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use fnpmu_common::{BUCKETS, DropReason, Frame, FunctionId, Row, RowKey};

use super::ledger::{Derived, Ledger};
use super::legend::{Legend, Moves};
use super::sums::Sums;
use crate::kernel::Maps;
use crate::model::Thread;

/// A row that its thread is writing is read again this often, and else left for the next drain.
const REREADS: usize = 64;
/// Rows of ended threads that are kept for `--per-thread`. Their function's totals keep them all.
const MAX_ENDED: usize = 1 << 18;

/// Which threads a snapshot lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threads {
    None,
    Live,
    /// Ended ones too.
    All,
}

/// A thread's row as it was last read.
struct Seen {
    pid: u32,
    tid: u32,
    name: [u8; 16],
    selected: bool,
    sums: Sums,
    /// What to take from `sums`, whose lanes have held other events before.
    excess: Option<Box<Sums>>,
}

impl Seen {
    fn totals(&self) -> Sums {
        match &self.excess {
            Some(excess) => self.sums.since(excess),
            None => self.sums.clone(),
        }
    }
}

/// Whether a thread, given by its PID and the time of its first probe hit, is to be counted.
pub type Judge<'a> = &'a dyn Fn(u32, u64) -> bool;

/// What one pass over the maps has read, before it is known which processes are selected.
pub struct Haul {
    rows: Vec<(RowKey, Box<Row>)>,
    /// Rows whose thread has ended, now deleted from the map.
    ended: Vec<RowKey>,
    /// By serial number: PID and time of birth.
    threads: HashMap<u64, (u32, u64)>,
    /// Open calls: their function and thread.
    open: Vec<(FunctionId, u64)>,
    unwound: Vec<FunctionId>,
}

pub struct Drain {
    keep: Threads,
    live: HashMap<RowKey, (u64, Seen, Box<[u32; BUCKETS]>)>,
    ended: Vec<(RowKey, Seen)>,
    unselected: HashSet<u64>,
    lost: HashMap<FunctionId, u64>,
}

impl Drain {
    pub fn new(keep: Threads) -> Self {
        Self {
            keep,
            live: HashMap::new(),
            ended: Vec::new(),
            unselected: HashSet::new(),
            lost: HashMap::new(),
        }
    }

    /// The order matters. Whatever was found first belongs to a thread that existed then, so if
    /// that thread is missing afterwards it has ended, and writes no more.
    pub fn read(&self, maps: &Maps, has_goroutines: bool) -> Result<Haul> {
        let (mut keys, mut rows) = (Vec::new(), HashMap::new());
        maps.rows.for_each(|key, row| {
            keys.push(*key);
            if self
                .live
                .get(key)
                .is_none_or(|(check, ..)| *check != row.check.get())
            {
                rows.extend(whole(maps, *key, row)?.map(|row| (*key, Box::new(row))));
            }
            Ok(())
        })?;
        let call = |frame: &Frame| Some((frame.open_function()?, frame.thread.get()));
        let (mut parked, mut deep, mut goroutines) = (Vec::new(), Vec::new(), Vec::new());
        maps.parked.for_each(|key, frame| {
            parked.extend(call(frame).map(|call| (*key, call)));
            Ok(())
        })?;
        maps.deep.for_each(|key, frame| {
            deep.push((*key, call(frame)));
            Ok(())
        })?;
        if has_goroutines {
            maps.goroutines.for_each(|key, goroutine| {
                let calls: Vec<_> = goroutine.stack.frames.iter().filter_map(call).collect();
                goroutines.push((*key, goroutine.stack.serial.get(), calls));
                Ok(())
            })?;
        }
        let (mut threads, mut open) = (HashMap::new(), Vec::new());
        maps.threads.for_each(|_, thread| {
            threads.insert(
                thread.serial.get(),
                (thread.pid.get() as u32, thread.born_ns.get()),
            );
            open.extend(thread.stack.frames.iter().filter_map(call));
            Ok(())
        })?;

        let mut unwound = Vec::new();
        for (key, call) in parked {
            if threads.contains_key(&call.1) {
                open.push(call);
            } else if let Some(frame) = maps.parked.take(key)? {
                unwound.extend(frame.open_function());
            }
        }
        let pids: HashSet<u32> = threads.values().map(|(pid, _)| *pid).collect();
        let mut ended_stacks = HashSet::new();
        for (key, stack, calls) in goroutines {
            if pids.contains(&(key.pid as u32)) {
                open.extend(calls);
            } else if let Some(goroutine) = maps.goroutines.take(key)? {
                unwound.extend(
                    goroutine
                        .stack
                        .frames
                        .iter()
                        .filter_map(Frame::open_function),
                );
                ended_stacks.insert(stack);
            }
        }
        for (key, call) in deep {
            if !ended_stacks.contains(&key.stack()) {
                open.extend(call);
            } else if let Some(frame) = maps.deep.take(key)? {
                unwound.extend(frame.open_function());
            }
        }
        keys.retain(|key| !threads.contains_key(&key.thread()));
        for key in &keys {
            rows.extend(maps.rows.take(*key)?.map(|row| (*key, Box::new(row))));
        }
        Ok(Haul {
            rows: rows.into_iter().collect(),
            ended: keys,
            threads,
            open,
            unwound,
        })
    }

    /// With no `judge`, every thread that hits a probe is selected.
    pub fn post(
        &mut self,
        haul: Haul,
        maps: &Maps,
        ledger: &mut Ledger,
        judge: Option<Judge>,
    ) -> Result<()> {
        for (key, row) in &haul.rows {
            let selected = judge.is_none_or(|covers| covers(row.pid.get(), row.born_ns.get()));
            self.post_row(*key, row, selected, ledger);
        }
        for key in haul.ended {
            let seen = self
                .live
                .remove(&key)
                .map(|(_, seen, _)| seen)
                .filter(|seen| seen.selected);
            if self.keep == Threads::All && self.ended.len() < MAX_ENDED {
                self.ended.extend(seen.map(|seen| (key, seen)));
            } else if let (Threads::All, Some(account)) =
                (self.keep, ledger.account(key.function()))
            {
                account.notes.insert(format!(
                    "Only the first {MAX_ENDED} ended threads are listed."
                ));
            }
        }
        if let Some(covers) = judge {
            let strangers = haul
                .threads
                .iter()
                .filter(|(_, (pid, born_ns))| !covers(*pid, *born_ns));
            self.set_unselected(maps, strangers.map(|(serial, _)| *serial).collect())?;
        }
        ledger
            .accounts()
            .for_each(|(_, account)| account.in_flight = 0);
        for (function, _) in haul
            .open
            .iter()
            .filter(|(_, thread)| !self.unselected.contains(thread))
        {
            ledger
                .account(*function)
                .into_iter()
                .for_each(|account| account.in_flight += 1);
        }
        for function in haul.unwound {
            ledger.count_drops(function, DropReason::Unwound, 1);
        }
        self.post_lost(maps, ledger)
    }

    fn post_row(&mut self, key: RowKey, row: &Row, selected: bool, ledger: &mut Ledger) {
        let (pid, tid, name, sums) = (row.pid.get(), row.tid.get(), row.name.get(), Sums::of(row));
        let histogram = Box::new(row.histogram.each_ref().map(|count| count.get()));
        if let Some(account) = ledger.account(key.function()).filter(|_| selected) {
            let before = self.live.get(&key);
            let change = before.map_or(sums.clone(), |(_, seen, _)| sums.since(&seen.sums));
            account.fresh = account.fresh.plus(&change);
            for (bucket, total) in account.histogram.iter_mut().enumerate() {
                let earlier = before.map_or(0, |(.., histogram)| histogram[bucket]);
                *total += u64::from(histogram[bucket].wrapping_sub(earlier));
            }
        }
        let excess = self.live.remove(&key).and_then(|(_, seen, _)| seen.excess);
        self.live.insert(
            key,
            (
                row.check.get(),
                Seen {
                    pid,
                    tid,
                    name,
                    selected,
                    sums,
                    excess,
                },
                histogram,
            ),
        );
    }

    /// Follows a change of events, right after a drain.
    pub fn move_lanes(&mut self, moves: &Moves) {
        if self.keep == Threads::None {
            return;
        }
        let live = self.live.values_mut().map(|(_, seen, _)| seen);
        for seen in live.chain(self.ended.iter_mut().map(|(_, seen)| seen)) {
            seen.excess = Some(Box::new(seen.sums.since(&seen.totals().moved(moves))));
        }
    }

    /// Tells the programs which threads to skip from now on.
    fn set_unselected(&mut self, maps: &Maps, threads: HashSet<u64>) -> Result<()> {
        self.unselected
            .difference(&threads)
            .try_for_each(|thread| maps.unselected.remove(*thread))?;
        threads
            .difference(&self.unselected)
            .try_for_each(|thread| maps.unselected.set(*thread, 1))?;
        self.unselected = threads;
        Ok(())
    }

    fn post_lost(&mut self, maps: &Maps, ledger: &mut Ledger) -> Result<()> {
        let mut news = |function: FunctionId| {
            let count = maps.lost.get(function.0)?.unwrap_or(0);
            anyhow::Ok(count - self.lost.insert(function, count).unwrap_or(0))
        };
        if news(FunctionId(0))? > 0 {
            for (function, account) in ledger.accounts() {
                account.fresh.dropped[DropReason::MapFull as usize] += news(function)?;
            }
        }
        Ok(())
    }

    /// Each function's threads, oldest first.
    pub fn threads(&self, legend: &Legend) -> HashMap<FunctionId, Vec<Thread>> {
        let live = self.live.iter().map(|(key, (_, seen, _))| (key, seen));
        let ended = self.ended.iter().map(|(key, seen)| (key, seen));
        let mut threads = HashMap::<_, Vec<_>>::new();
        for (key, seen) in live
            .chain(ended)
            .filter(|(_, seen)| seen.selected && seen.sums.calls > 0)
        {
            let sums = seen.totals();
            let (wall_ns, cpu_ns, events) = legend.totals(&sums, |lane| {
                let mut derived = Derived::default();
                derived.add(legend, &sums, lane);
                derived
            });
            let name = seen
                .name
                .split(|byte| *byte == 0)
                .next()
                .unwrap_or_default();
            threads.entry(key.function()).or_default().push(Thread {
                serial: key.thread(),
                pid: seen.pid,
                tid: seen.tid,
                name: String::from_utf8_lossy(name).into_owned(),
                calls: seen.sums.calls,
                wall_ns,
                cpu_ns,
                events,
            });
        }
        threads
            .values_mut()
            .for_each(|threads| threads.sort_by_key(|thread| thread.serial));
        threads
    }
}

/// A copy of the row that is not torn. A new row is not whole until its thread has signed it.
fn whole(maps: &Maps, key: RowKey, first: &Row) -> Result<Option<Row>> {
    let mut row = Some(first.clone());
    for _ in 0..REREADS {
        match row {
            Some(ref copy) if !copy.is_whole() => row = maps.rows.get(key)?,
            _ => return Ok(row.filter(|row| row.check.get() != 0)),
        }
    }
    Ok(None)
}
