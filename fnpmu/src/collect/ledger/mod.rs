//! The running totals of each function, which outlive its threads, processes and probes.

mod derived;
mod pairs;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use fnpmu_common::{
    BUCKETS, CLOCKS, CPU, DropReason, FunctionId, bucket_floor_ns, count_bucket_floor,
};

use super::budget::Unseen;
use super::calibrate::FIRST_FREE_ID;
use super::legend::{Legend, Moves};
use super::sums::Sums;
use crate::binary::Object;
use crate::kernel::monotonic_ns;
use crate::model::{Bucket, ExitProbe, Function, SlowCall};
use crate::plan::Name;
pub use derived::Derived;
use derived::Rising;
pub use pairs::Pair;

pub const FIBERS_NOTE: &str = "It can switch to other user-space fibers. Its numbers are the thread's \
     from entry to exit, and include the fibers that ran in between.";

const WINDOWS_NOTE: &str = "It is too hot for the budget, so it is probed in windows. Between them, \
     what it uses counts as its callers' self.";

const RECURSION_NOTE: &str = "It is recursive, and a window can end inside a call. Its totals then include \
     inner calls that were not counted, so they can be too high: use --max-overhead off.";

pub struct Account {
    pub name: Name,
    path: String,
    build_id: Option<String>,
    pub exit_probes: BTreeSet<ExitProbe>,
    pub notes: BTreeSet<String>,
    /// When its first probe was placed. It has no row in a snapshot until then.
    pub attached_ns: Option<u64>,
    /// When it was last found in a process or a file.
    pub placed_ns: u64,
    pub in_flight: u64,
    /// The highest so far: time away is read later than time watched, so their difference can dip.
    probed_ns: Cell<u64>,
    /// What the current drain has found.
    pub fresh: Sums,
    pub histogram: Box<[u64; BUCKETS]>,
    /// By event lane, as the kernel has them.
    pub event_histograms: BTreeMap<usize, Box<[u64; BUCKETS]>>,
    pub slowest: Vec<SlowCall>,
    pub is_region: bool,
    /// For a set of markers: their labels by number, and the accounts of its pairs, which share
    /// its probes and its windows.
    pub markers: Vec<String>,
    pub pairs: Vec<FunctionId>,
    pub pair: Option<Pair>,
    unseen: Unseen,
    sums: Sums,
    derived: [Derived; CLOCKS],
}

#[derive(Default)]
pub struct Ledger {
    /// By function number. A closed account leaves a gap.
    accounts: Vec<Option<Account>>,
    ids: HashMap<Name, FunctionId>,
    /// Closed accounts, and since when. Their probes and rows linger, so their numbers stay theirs.
    closed: HashMap<FunctionId, u64>,
    free: Vec<FunctionId>,
    overhead_ns: Rising,
    /// Stays set, since passes are cleared away only as their threads end.
    pub has_regions: bool,
}

impl Ledger {
    /// Finds or opens the account of a function in `object`. `None` when the numbers have run out.
    pub fn open(&mut self, name: &Name, object: &Object) -> Option<(FunctionId, &mut Account)> {
        let id = match self.ids.get(name) {
            Some(id) => *id,
            None => {
                let id = self.unused_number()?;
                self.ids.insert(name.clone(), id);
                id
            }
        };
        self.closed.remove(&id);
        let slot = &mut self.accounts[(id.0 - FIRST_FREE_ID) as usize];
        let account = slot.get_or_insert_with(|| Account {
            name: name.clone(),
            path: String::new(),
            build_id: None,
            exit_probes: BTreeSet::new(),
            notes: BTreeSet::new(),
            attached_ns: None,
            placed_ns: 0,
            in_flight: 0,
            probed_ns: Cell::new(0),
            fresh: Sums::default(),
            histogram: Box::new([0; BUCKETS]),
            event_histograms: BTreeMap::new(),
            slowest: Vec::new(),
            is_region: false,
            markers: Vec::new(),
            pairs: Vec::new(),
            pair: None,
            unseen: Unseen::default(),
            sums: Sums::default(),
            derived: Default::default(),
        });
        account.placed_ns = monotonic_ns();
        account.path = object.path().to_string_lossy().into_owned();
        account.build_id = object.build_id().map(str::to_owned);
        Some((id, account))
    }

    fn unused_number(&mut self) -> Option<FunctionId> {
        let next = FunctionId(FIRST_FREE_ID + self.accounts.len() as u32);
        if self.free.is_empty() && next.0 < FunctionId::LIMIT {
            self.accounts.push(None);
            return Some(next);
        }
        self.free.pop()
    }

    /// Lets other functions have the numbers of the accounts that were closed before `time_ns`.
    pub fn free(&mut self, time_ns: u64) -> HashSet<FunctionId> {
        let old = self.closed.extract_if(|_, closed_ns| *closed_ns < time_ns);
        let freed: HashSet<_> = old.map(|(id, _)| id).collect();
        self.ids.retain(|_, id| !freed.contains(id));
        self.free.extend(&freed);
        freed
    }

    /// `None` for a specimen, and for a closed account.
    pub fn account(&mut self, id: FunctionId) -> Option<&mut Account> {
        self.accounts
            .get_mut(id.0.checked_sub(FIRST_FREE_ID)? as usize)?
            .as_mut()
    }

    pub fn accounts(&mut self) -> impl Iterator<Item = (FunctionId, &mut Account)> {
        let slots = (FIRST_FREE_ID..).map(FunctionId).zip(&mut self.accounts);
        slots.filter_map(|(id, slot)| Some((id, slot.as_mut()?)))
    }

    /// Ends the series of the accounts that `chosen` picks, and returns their numbers.
    pub fn close(
        &mut self,
        now_ns: u64,
        chosen: impl Fn(FunctionId, &Account) -> bool,
    ) -> Vec<FunctionId> {
        let slots = (FIRST_FREE_ID..).map(FunctionId).zip(&mut self.accounts);
        let closed: Vec<_> = slots
            .filter_map(|(id, slot)| slot.take_if(|account| chosen(id, account)).map(|_| id))
            .collect();
        self.closed.extend(closed.iter().map(|id| (*id, now_ns)));
        closed
    }

    /// Follows a change of events, right after a drain.
    pub fn move_lanes(&mut self, moves: &Moves) {
        for account in self.accounts.iter_mut().flatten() {
            account.sums = account.sums.moved(moves);
            account.event_histograms.clear();
            account.derived =
                moves.map(|from| from.map(|lane| account.derived[lane]).unwrap_or_default());
        }
    }

    pub fn count_drops(&mut self, id: FunctionId, reason: DropReason, count: u64) {
        if let Some(account) = self.account(id) {
            account.fresh.dropped[reason as usize] += count;
        }
    }

    /// Ends a drain: moves what it has found into the totals.
    pub fn post(&mut self, legend: &Legend) {
        for account in self
            .accounts
            .iter_mut()
            .flatten()
            .filter(|account| account.fresh != Sums::default())
        {
            let stretch = std::mem::take(&mut account.fresh);
            for lane in legend.lanes() {
                account.derived[lane].add(legend, &stretch, lane);
            }
            self.overhead_ns
                .add(legend.prices[CPU].unwrap_or_default().spent(&stretch));
            account.sums = account.sums.plus(&stretch);
            if stretch.resumed > 0 {
                account.notes.insert(FIBERS_NOTE.into());
            }
        }
    }

    /// Takes in the budget's estimates of the calls made while probes were off.
    pub fn post_unseen(&mut self, legend: &Legend, estimates: &HashMap<FunctionId, Unseen>) {
        for (id, unseen) in estimates {
            let Some(account) = self.account(*id) else {
                continue;
            };
            let (before, pairs) = (account.unseen, account.pairs.clone());
            if pairs.is_empty() || self.share_out(legend, &pairs, before, *unseen) {
                (self.account(*id).into_iter()).for_each(|it| it.set_unseen(legend, *unseen));
            }
        }
    }

    pub fn overhead_ns(&self) -> u64 {
        self.overhead_ns.shown
    }

    pub fn functions(
        &self,
        target: &str,
        legend: &Legend,
        now_ns: u64,
    ) -> Vec<(FunctionId, Function)> {
        let accounts = (FIRST_FREE_ID..).map(FunctionId).zip(&self.accounts);
        accounts
            .filter_map(|(id, account)| {
                let account = account.as_ref().filter(|account| self.has_row(account))?;
                Some((id, account.function(target, legend, now_ns)?))
            })
            .collect()
    }
}

pub fn wall_buckets(histogram: &[u64; BUCKETS]) -> Vec<Bucket> {
    buckets(histogram, bucket_floor_ns)
}

impl Account {
    /// The name under which a pattern or a region has selected it.
    pub fn selected_as(&self) -> &Name {
        self.pair.as_ref().map_or(&self.name, |pair| &pair.set)
    }

    fn set_unseen(&mut self, legend: &Legend, unseen: Unseen) {
        let more = unseen.calls - std::mem::replace(&mut self.unseen, unseen).calls;
        (legend.lanes()).for_each(|lane| self.derived[lane].add_unseen(more));
        let recursion = (self.sums.recursive > 0).then_some(RECURSION_NOTE);
        for note in [WINDOWS_NOTE].into_iter().chain(recursion) {
            if !self.notes.contains(note) {
                self.notes.insert(note.into());
            }
        }
    }

    fn function(&self, target: &str, legend: &Legend, now_ns: u64) -> Option<Function> {
        let watched_ns = now_ns.saturating_sub(self.attached_ns?);
        let (wall_ns, cpu_ns, events) = legend.totals(&self.sums, |lane| self.derived[lane]);
        let with_unseen = |calls: f64| self.sums.calls.saturating_add(calls.round() as u64);
        let event_histograms = legend.events.iter().filter_map(|(lane, name)| {
            Some((
                name.clone(),
                buckets(self.event_histograms.get(lane)?, count_bucket_floor),
            ))
        });
        let reasons = DropReason::ALL
            .iter()
            .map(|reason| reason.name().to_owned());
        let probed_ns = watched_ns.saturating_sub(self.unseen.off_ns);
        self.probed_ns.set(self.probed_ns.get().max(probed_ns));
        Some(Function {
            target: target.to_owned(),
            function: self.name.function.clone(),
            object: self.name.object.clone(),
            labels: BTreeMap::new(),
            path: self.path.clone(),
            build_id: self.build_id.clone(),
            exit_probe: match self.exit_probes.first() {
                Some(only) if self.exit_probes.len() == 1 => *only,
                _ => ExitProbe::Mixed,
            },
            calls: self.sums.calls,
            estimated_calls: with_unseen(self.unseen.calls),
            calls_range: self.unseen.range.map(with_unseen),
            in_flight: self.in_flight,
            probed_ns: self.probed_ns.get(),
            watched_ns,
            cut_calls: self.sums.cut,
            wall_ns,
            cpu_ns,
            events,
            dropped: reasons.zip(self.sums.dropped).collect(),
            wall_histogram: wall_buckets(&self.histogram),
            event_histograms: event_histograms.collect(),
            notes: self.notes.iter().cloned().collect(),
            slowest: self.slowest.clone(),
            threads: Vec::new(),
        })
    }
}

/// The buckets that are not empty. `floor` gives the lower end of each.
fn buckets(counts: &[u64; BUCKETS], floor: fn(usize) -> u64) -> Vec<Bucket> {
    let filled = counts.iter().enumerate().filter(|(_, count)| **count > 0);
    let bucket = |(index, count): (usize, &u64)| Bucket {
        from: floor(index),
        to: if index + 1 < BUCKETS {
            floor(index + 1)
        } else {
            u64::MAX
        },
        count: *count,
    };
    filled.map(bucket).collect()
}
