//! Posts what the maps have gained to the ledger, and keeps each thread's rows as last read.

mod haul;

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use anyhow::Result;
use fnpmu_common::{BUCKETS, DropReason, FunctionId, Row, RowKey};

use super::ledger::{Derived, Ledger};
use super::legend::{Legend, Moves};
use super::sums::Sums;
use crate::kernel::Maps;
use crate::model::Thread;
pub use haul::{Contexts, Haul, REREADS};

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

    /// If threads that the programs have been skipping are selected now: the functions in which
    /// they were last seen.
    pub fn readmitted(&self, haul: &Haul, judge: Judge) -> Option<Vec<FunctionId>> {
        let is_back = |thread: &u64| {
            let found = haul.threads.get(thread);
            self.unselected.contains(thread) && found.is_some_and(|it| judge(it.0, it.1))
        };
        let open = haul.open.iter().filter(|(_, thread)| is_back(thread));
        (self.unselected.iter().any(is_back)).then(|| open.map(|(function, _)| *function).collect())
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
