//! Adds what the maps have gained to the totals, and keeps each thread's rows as last read.

mod dump;
mod renames;

use std::cell::Cell;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use anyhow::Result;
use fnpmu_common::{BUCKETS, DropReason, FunctionId, GroupId, Row, RowKey};

use super::event_layout::EventLayout;
use super::job::Threads;
use super::sums::{Remapping, Sums};
use super::totals::{Derived, TargetTotals};
use crate::kernel::Maps;
use crate::model::Thread;
pub use dump::{Contexts, MapDump, REREADS};
pub use renames::ThreadId;
use renames::{Comm, Renames};

/// How many rows of ended threads `--per-thread` lists. The functions' totals include the rest.
const MAX_ENDED: usize = 1 << 18;

/// A thread's row as it was last read.
#[derive(Clone)]
struct ThreadRow {
    pid: u32,
    tid: u32,
    /// When the thread first hit a probe.
    born_ns: u64,
    name: Comm,
    selected: bool,
    is_leaf: bool,
    sums: Sums,
    /// What to subtract from `sums`: calls from before the function's totals started over, and
    /// what its quantities held of other events before a reload.
    excess: Option<Box<Sums>>,
}

impl ThreadRow {
    fn totals(&self) -> Sums {
        self.since(self.excess.as_deref().unwrap_or(&Sums::default()))
    }

    fn since(&self, earlier: &Sums) -> Sums {
        let sums = self.sums.since(earlier);
        if self.is_leaf { sums.of_leaf() } else { sums }
    }

    /// Takes the thread's new name, and returns whether it has one.
    fn rename(&mut self, renames: &Renames) -> bool {
        let (pid, tid) = (self.pid, self.tid);
        let name = renames.new_name(ThreadId { pid, tid }, self.born_ns);
        name.is_some_and(|name| std::mem::replace(&mut self.name, name) != name)
    }

    /// Takes in another row of the same thread and function.
    fn add(&mut self, other: &Self) {
        (self.sums, self.excess) = (self.totals().plus(&other.totals()), None);
        self.name = other.name;
    }

    fn start_over(&mut self) {
        self.excess = Some(Box::new(self.sums.clone()));
    }
}

/// What one row has gained since it was last read.
pub struct RowDelta {
    pub function: FunctionId,
    pub group: GroupId,
    pub pid: u32,
    pub tid: u32,
    pub thread_name: String,
    pub sums: Sums,
    pub histogram: [u32; BUCKETS],
}

/// Whether a thread, given by its PID and the time of its first probe hit, is to be counted.
pub type IsSelected<'a> = &'a dyn Fn(u32, u64) -> bool;

/// The index and count of each bucket of a histogram that is not empty. Those are few.
type SparseHistogram = Box<[(u8, u32)]>;

/// The row of a live thread, with what is needed to tell how the row has changed.
struct LiveRow {
    checksum: u64,
    /// The name in the row, which the programs renew only after many calls.
    stored_name: Comm,
    seen: ThreadRow,
    histogram: SparseHistogram,
}

pub struct Drain {
    keep: Threads,
    live: HashMap<RowKey, Box<LiveRow>>,
    /// What the deleted rows of each thread and function have held, while that is to be listed.
    ended: HashMap<RowKey, ThreadRow>,
    generation_began_ns: u64,
    unselected: HashSet<u64>,
    lost: HashMap<FunctionId, u64>,
    /// What the maps hold while no probe is hit, as none has been for `quiet_drains` drains.
    quiet: MapDump,
    quiet_drains: u32,
    /// What each row has gained in this drain. It is collected only while this is `Some`.
    pub deltas: Option<Vec<RowDelta>>,
    pub renames: Renames,
    /// Whether the last drain has renamed a row that did not change otherwise.
    pub has_renamed: bool,
}

impl Drain {
    pub fn new(keep: Threads) -> Self {
        Self {
            keep,
            live: HashMap::new(),
            ended: HashMap::new(),
            generation_began_ns: 0,
            unselected: HashSet::new(),
            lost: HashMap::new(),
            quiet: MapDump::default(),
            quiet_drains: 0,
            deltas: None,
            renames: Renames::default(),
            has_renamed: false,
        }
    }

    pub fn accumulate(
        &mut self,
        dump: MapDump,
        maps: &mut Maps,
        totals: &mut TargetTotals,
        is_selected: IsSelected,
    ) -> Result<()> {
        self.follow_closings(totals);
        for (key, row) in &dump.rows {
            let selected = is_selected(row.pid.get(), row.born_ns.get());
            self.accumulate_row(*key, row, selected, totals);
        }
        self.has_renamed = false;
        if !self.renames.is_empty() {
            for live in self.live.values_mut() {
                self.has_renamed |= live.seen.rename(&self.renames);
            }
        }
        for key in &dump.ended {
            let seen = self.live.remove(key).map(|live| live.seen);
            let seen = seen
                .filter(|it| self.keep != Threads::None && it.selected && it.totals().calls > 0);
            let has_room = self.ended.len() < MAX_ENDED;
            match (seen, self.ended.entry(whole(*key))) {
                (None, _) => {}
                (Some(seen), Entry::Occupied(known)) => known.into_mut().add(&seen),
                (Some(seen), Entry::Vacant(place)) if has_room => _ = place.insert(seen),
                _ => {
                    let note = format!("Only the first {MAX_ENDED} ended threads are listed.");
                    totals
                        .get_mut(key.function())
                        .map(|it| it.notes.insert(note));
                }
            }
        }
        if self.keep == Threads::Live {
            self.ended.retain(|key, _| dump.has_thread(key.thread()));
        }
        let threads = dump.threads.iter();
        let unselected = threads.filter(|(_, thread)| !is_selected(thread.pid, thread.born_ns));
        let unselected: HashSet<_> = unselected.map(|(serial, _)| *serial).collect();
        maps.delete_leftovers()?;
        if dump.is_quiet && unselected == self.unselected && !totals.has_changed() {
            return Ok(());
        }
        self.set_unselected(maps, unselected)?;
        totals.iter_mut().for_each(|(_, entry)| entry.in_flight = 0);
        for call in &dump.open {
            if !self.unselected.contains(&call.thread)
                && let Some(entry) = totals.get_mut(call.function)
            {
                entry.in_flight += 1;
            }
        }
        for function in dump.unwound {
            totals.count_drops(function, DropReason::Unwound, 1);
        }
        self.accumulate_lost(maps, totals);
        Ok(())
    }

    /// If threads that the programs were skipping are selected again, returns the functions in
    /// which those threads have calls open.
    pub fn readmitted(&self, dump: &MapDump, is_selected: IsSelected) -> Option<Vec<FunctionId>> {
        let is_back = |thread: &u64| {
            let found = dump.threads.get(thread);
            self.unselected.contains(thread)
                && found.is_some_and(|it| is_selected(it.pid, it.born_ns))
        };
        let open = dump.open.iter().filter(|call| is_back(&call.thread));
        let any_is_back = self.unselected.iter().any(is_back);
        any_is_back.then(|| open.map(|call| call.function).collect())
    }

    /// Starts the threads' totals over where their function's were discarded. The rows stay in the
    /// map, and the function finds them there if it is selected again.
    fn follow_closings(&mut self, totals: &mut TargetTotals) {
        let closed = totals.take_newly_closed();
        if closed.is_empty() {
            return;
        }
        let closed = HashSet::<_>::from_iter(closed);
        self.ended
            .retain(|key, _| !closed.contains(&key.function()));
        for (key, live) in &mut self.live {
            if closed.contains(&key.function()) {
                live.seen.start_over();
            }
        }
    }

    fn accumulate_row(
        &mut self,
        key: RowKey,
        row: &Row,
        selected: bool,
        totals: &mut TargetTotals,
    ) {
        self.follow_closings(totals);
        let (pid, tid, name) = (row.pid.get(), row.tid.get(), row.name.get());
        let live = self.live.entry(key).or_insert_with(|| {
            let seen = ThreadRow {
                pid,
                tid,
                born_ns: row.born_ns.get(),
                name,
                selected,
                is_leaf: false,
                sums: Sums::default(),
                excess: None,
            };
            Box::new(LiveRow {
                checksum: 0,
                stored_name: name,
                seen,
                histogram: SparseHistogram::default(),
            })
        });
        let seen = &mut live.seen;
        let now = Sums::of(row, &seen.sums);
        let before = std::mem::replace(&mut seen.sums, now);
        match totals.get_mut(key.function()) {
            Some(entry) => seen.is_leaf = entry.is_leaf(),
            // The probes of a closed function fire until they are detached.
            None => seen.start_over(),
        }
        let sums = seen.since(&before);
        let mut gained = row.histogram.each_ref().map(Cell::get);
        let filled = (0..).zip(gained).filter(|(_, count)| *count != 0);
        for (bucket, last) in std::mem::replace(&mut live.histogram, filled.collect()) {
            let count = &mut gained[usize::from(bucket)];
            *count = count.wrapping_sub(last);
        }
        (live.checksum, seen.selected) = (row.checksum.get(), selected);
        if std::mem::replace(&mut live.stored_name, name) != name {
            seen.name = name;
        }
        seen.rename(&self.renames);

        let Some(entry) = totals.get_mut(key.function()).filter(|_| selected) else {
            return;
        };
        entry.fresh = entry.fresh.plus(&sums);
        for (total, gained) in entry.histogram.iter_mut().zip(gained) {
            *total += u64::from(gained);
        }
        if let Some(deltas) = self.deltas.as_mut().filter(|_| sums.calls > 0) {
            deltas.push(RowDelta {
                function: key.function(),
                group: key.group(),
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
        let is_theirs = |key: &RowKey| functions.contains(&key.function());
        self.ended.retain(|key, _| !is_theirs(key));
        for (key, _) in self.live.extract_if(|key, _| is_theirs(key)) {
            maps.rows.remove(key)?;
            (maps.shared_state).release_groups(FunctionId::NONE, key.generation().is_some().into());
        }
        Ok(())
    }

    /// Moves the sums to the events' new indexes. Call it right after a drain.
    pub fn remap(&mut self, remapping: &Remapping) {
        if self.keep == Threads::None {
            return;
        }
        let live = self.live.values_mut().map(|last| &mut last.seen);
        for seen in live.chain(self.ended.values_mut()) {
            seen.excess = Some(Box::new(seen.sums.since(&seen.totals().moved(remapping))));
        }
    }

    /// Tells the programs which threads to skip from now on.
    fn set_unselected(&mut self, maps: &mut Maps, threads: HashSet<u64>) -> Result<()> {
        for thread in self.unselected.difference(&threads) {
            maps.unselected.remove(*thread)?;
        }
        for thread in threads.difference(&self.unselected) {
            maps.unselected.set(*thread, 1)?;
        }
        self.unselected = threads;
        Ok(())
    }

    fn accumulate_lost(&mut self, maps: &Maps, totals: &mut TargetTotals) {
        let mut newly_lost = |function: FunctionId| {
            let count = maps.shared_state.lost_calls(function);
            count - self.lost.insert(function, count).unwrap_or(0)
        };
        if newly_lost(FunctionId::NONE) > 0 {
            for (function, entry) in totals.iter_mut() {
                entry.fresh.dropped[DropReason::MapFull as usize] += newly_lost(function);
            }
        }
    }

    /// Each function's threads, oldest first.
    pub fn threads(&self, layout: &EventLayout) -> HashMap<FunctionId, Vec<Thread>> {
        let mut rows = self.ended.clone();
        for (key, live) in self.live.iter().filter(|(_, it)| it.seen.selected) {
            let row = rows.entry(whole(*key)).and_modify(|it| it.add(&live.seen));
            row.or_insert_with(|| live.seen.clone());
        }
        let mut threads = HashMap::<_, Vec<_>>::new();
        for (key, seen) in rows {
            let sums = seen.totals();
            if sums.calls == 0 {
                continue;
            }
            let (wall_ns, cpu_ns, events) = layout.totals(&sums, |quantity| {
                let mut derived = Derived::default();
                derived.add(layout, &sums, quantity);
                derived
            });
            threads.entry(key.function()).or_default().push(Thread {
                serial: key.thread(),
                pid: seen.pid,
                tid: seen.tid,
                name: thread_name(seen.name),
                calls: sums.calls,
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

/// The key of a thread's row for all of a function's groups.
fn whole(key: RowKey) -> RowKey {
    RowKey::new(key.thread(), key.function())
}

pub fn thread_name(name: Comm) -> String {
    let name = name.split(|byte| *byte == 0).next();
    String::from_utf8_lossy(name.unwrap_or_default()).into_owned()
}
