//! Reads the maps into the ledger, and deletes what ended threads have left in them.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use fnpmu_common::{BUCKETS, DropReason, Frame, FunctionId, Row, RowKey, Stack};
use zerocopy::IntoBytes;

use super::ledger::{Derived, Ledger};
use super::legend::{Legend, Moves};
use super::sums::Sums;
use crate::kernel::Maps;
use crate::model::Thread;

/// A row that its thread is writing is read again this often, and else left for the next drain.
pub const REREADS: usize = 64;
/// Rows of ended threads that are kept for `--per-thread`. Their function's totals keep them all.
const MAX_ENDED: usize = 1 << 18;

/// While no thread's stack changes, the other maps are read only at every so many drains.
const QUIET_DRAINS: u32 = 64;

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

/// What one row has gained since it was last read.
pub struct Growth {
    pub function: FunctionId,
    pub pid: u32,
    pub tid: u32,
    pub thread_name: String,
    pub sums: Sums,
    pub histogram: [u32; BUCKETS],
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

impl Haul {
    /// By its serial number.
    pub fn has_thread(&self, thread: u64) -> bool {
        self.threads.contains_key(&thread)
    }
}

/// Which maps, beside that of the threads, can hold stacks.
#[derive(Clone, Copy)]
pub struct Contexts {
    pub goroutines: bool,
    pub regions: bool,
}

/// The buckets of a histogram that are not empty, which are few: their places and counts.
type Filled = Box<[(u8, u32)]>;

pub struct Drain {
    keep: Threads,
    /// Each row's check word and histogram, beside its sums.
    live: HashMap<RowKey, Box<(u64, Seen, Filled)>>,
    ended: Vec<(RowKey, Seen)>,
    unselected: HashSet<u64>,
    lost: HashMap<FunctionId, u64>,
    /// The open calls at the last full reading.
    open: Vec<(FunctionId, u64)>,
    /// A hash of all threads' stacks, and for how many drains it has been the same.
    activity: (u64, u32),
    /// Kept only while this is `Some`.
    pub grown: Option<Vec<Growth>>,
}

impl Drain {
    pub fn new(keep: Threads) -> Self {
        Self {
            keep,
            live: HashMap::new(),
            ended: Vec::new(),
            unselected: HashSet::new(),
            lost: HashMap::new(),
            open: Vec::new(),
            activity: (0, 0),
            grown: None,
        }
    }

    /// Given a `ledger`, every thread is known to be selected, so rows go into it as they are read.
    pub fn read(
        &mut self,
        maps: &Maps,
        contexts: Contexts,
        ledger: Option<&mut Ledger>,
    ) -> Result<Haul> {
        if !contexts.goroutines
            && let Some(haul) = self.read_if_quiet(maps)?
        {
            return Ok(haul);
        }
        let haul = self.read_all(maps, contexts, ledger)?;
        self.open.clone_from(&haul.open);
        Ok(haul)
    }

    /// Every probe hit leaves a trace in its thread's stack, so rows need no reading while the
    /// stacks stay the same. A hit can be half done, so they are read once more after the last change.
    fn read_if_quiet(&mut self, maps: &Maps) -> Result<Option<Haul>> {
        let (mut threads, mut hasher) = (HashMap::new(), DefaultHasher::new());
        // This tells of threads that have come and gone.
        maps.serial.get(0)?.hash(&mut hasher);
        maps.threads.for_each(|_, thread| {
            let (serial, pid) = (thread.serial.get(), thread.pid.get() as u32);
            threads.insert(serial, (pid, thread.born_ns.get()));
            hasher.write(thread.stack.clone().as_mut_bytes());
            Ok(())
        })?;
        let (hash, quiet) = self.activity;
        let quiet = if hash == hasher.finish() {
            quiet.wrapping_add(1)
        } else {
            0
        };
        self.activity = (hasher.finish(), quiet);
        Ok((quiet > 1 && quiet % QUIET_DRAINS != 0).then(|| Haul {
            rows: Vec::new(),
            ended: Vec::new(),
            threads,
            open: self.open.clone(),
            unwound: Vec::new(),
        }))
    }

    /// The order matters. Whatever was found first belongs to a thread that existed then, so if
    /// that thread is missing afterwards it has ended, and writes no more.
    fn read_all(
        &mut self,
        maps: &Maps,
        contexts: Contexts,
        mut ledger: Option<&mut Ledger>,
    ) -> Result<Haul> {
        let (mut keys, mut rows) = (Vec::new(), HashMap::new());
        let mut keep = |drain: &mut Self, key: RowKey, row: &Row| match &mut ledger {
            Some(ledger) => drain.post_row(key, row, true, ledger),
            None => drop(rows.insert(key, Box::new(row.clone()))),
        };
        maps.rows.for_each(|key, row| {
            keys.push(*key);
            let check = self.live.get(key).map_or(0, |seen| seen.0);
            if check == row.check.get() {
                return Ok(());
            }
            if row.is_whole() {
                keep(self, *key, row);
            } else if let Some(row) = whole(maps, *key, row)? {
                keep(self, *key, &row);
            }
            Ok(())
        })?;
        let call = |frame: &Frame| {
            let function = frame.open_function()?;
            let is_open = !maps.gates.is_stale(function, frame.start_ns());
            is_open.then(|| (function, frame.thread.get()))
        };
        let (mut parked, mut deep, mut goroutines) = (Vec::new(), Vec::new(), Vec::new());
        maps.parked.for_each(|key, frame| {
            parked.push((*key, frame.thread.get(), call(frame)));
            Ok(())
        })?;
        maps.deep.for_each(|key, frame| {
            deep.push((*key, call(frame)));
            Ok(())
        })?;
        let mut passages = Vec::new();
        if contexts.regions {
            maps.passages.for_each(|key, passage| {
                passages.push((
                    *key,
                    Vec::from_iter(passage.stack.frames.iter().filter_map(call)),
                ));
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
        for (key, thread, call) in parked {
            // A frame without a thread is still being written.
            if thread == 0 || threads.contains_key(&thread) {
                open.extend(call);
            } else if let Some(frame) = maps.parked.take(key)? {
                unwound.extend(frame.open_function());
            }
        }
        let pids: HashSet<u32> = threads.values().map(|(pid, _)| *pid).collect();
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
        for (key, passes) in passages {
            if threads.contains_key(&key.thread()) || live_stacks.contains(&key.thread()) {
                open.extend(passes);
            } else if let Some(passage) = maps.passages.take(key)? {
                end(&passage.stack);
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
            if let Some(row) = maps.rows.take(*key)? {
                keep(self, *key, &row);
            }
        }
        Ok(Haul {
            rows: rows.into_iter().collect(),
            ended: keys,
            threads,
            open,
            unwound,
        })
    }

    pub fn post(
        &mut self,
        haul: Haul,
        maps: &Maps,
        ledger: &mut Ledger,
        judge: Judge,
    ) -> Result<()> {
        for (key, row) in &haul.rows {
            let selected = judge(row.pid.get(), row.born_ns.get());
            self.post_row(*key, row, selected, ledger);
        }
        for key in haul.ended {
            let seen = self
                .live
                .remove(&key)
                .map(|last| last.1)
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
        let threads = haul.threads.iter();
        let strangers = threads.filter(|(_, (pid, born_ns))| !judge(*pid, *born_ns));
        self.set_unselected(maps, strangers.map(|(serial, _)| *serial).collect())?;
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
        let (pid, tid, name) = (row.pid.get(), row.tid.get(), row.name.get());
        let (check, seen, histogram) = &mut **self.live.entry(key).or_insert_with(|| {
            let seen = Seen {
                pid,
                tid,
                name,
                selected,
                sums: Sums::default(),
                excess: None,
            };
            Box::new((0, seen, Filled::default()))
        });
        let before = std::mem::replace(&mut seen.sums, Sums::of(row));
        if (ledger.account(key.function())).is_some_and(|account| account.is_region) {
            seen.sums.passes = seen.sums.calls;
        }
        let sums = seen.sums.since(&before);
        let mut gained = row.histogram.each_ref().map(Cell::get);
        let filled = (0..).zip(gained).filter(|(_, count)| *count != 0);
        for (place, last) in std::mem::replace(histogram, filled.collect()) {
            let count = &mut gained[usize::from(place)];
            *count = count.wrapping_sub(last);
        }
        (*check, seen.name, seen.selected) = (row.check.get(), name, selected);

        let Some(account) = ledger.account(key.function()).filter(|_| selected) else {
            return;
        };
        account.fresh = account.fresh.plus(&sums);
        for (total, gained) in account.histogram.iter_mut().zip(gained) {
            *total += u64::from(gained);
        }
        if let Some(grown) = self.grown.as_mut().filter(|_| sums.calls > 0) {
            grown.push(Growth {
                function: key.function(),
                pid,
                tid,
                thread_name: thread_name(seen.name),
                sums,
                histogram: gained,
            });
        }
    }

    /// Deletes the rows of functions whose probes are long gone.
    pub fn forget(&mut self, functions: &HashSet<FunctionId>, maps: &Maps) -> Result<()> {
        self.ended
            .retain(|(key, _)| !functions.contains(&key.function()));
        (self
            .live
            .extract_if(|key, _| functions.contains(&key.function())))
        .try_for_each(|(key, _)| maps.rows.remove(key))
    }

    /// Follows a change of events, right after a drain.
    pub fn move_lanes(&mut self, moves: &Moves) {
        if self.keep == Threads::None {
            return;
        }
        let live = self.live.values_mut().map(|last| &mut last.1);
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
        let live = self.live.iter().map(|(key, last)| (key, &last.1));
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
            threads.entry(key.function()).or_default().push(Thread {
                serial: key.thread(),
                pid: seen.pid,
                tid: seen.tid,
                name: thread_name(seen.name),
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

pub fn thread_name(name: [u8; 16]) -> String {
    let name = name.split(|byte| *byte == 0).next();
    String::from_utf8_lossy(name.unwrap_or_default()).into_owned()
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
