//! The running totals of each function, which outlive its threads, processes and probes.

mod derived;
mod gaps;
mod groups;
mod pairs;
mod unmeasured;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use fnpmu_common::{
    BUCKETS, COUNT_BUCKETS, DropReason, EventIndex, FunctionId, MEASURED, bucket_floor_ns,
    count_bucket_floor,
};

use super::event_layout::EventLayout;
use super::sums::{Remapping, Sums};
use crate::binary::Object;
use crate::budget::UnseenCalls;
use crate::kernel::monotonic_ns;
use crate::model::{Bucket, Code, ExitProbe, Function, GAP_NOTE, SlowCall};
use crate::plan::Name;
pub use derived::Derived;
use gaps::Gaps;
pub use groups::Groups;
pub use pairs::Pair;
use unmeasured::Unmeasured;

/// The first id for a probed function. Calibration uses the ones below.
const FIRST_FREE_ID: u32 = 8;

pub const FIBERS_NOTE: &str = "Its process has a way to switch fibers that fnpmu cannot follow. Where no \
     probe shows such a switch, a call includes the fibers that ran during it.";

const RECURSION_NOTE: &str = "It is recursive, and a window can end inside a call. Its totals then include \
     inner calls that were not counted, so they can be too high: use --max-overhead off.";

/// All that is known of one function, region or pair of markers.
pub struct FunctionTotals {
    pub name: Name,
    path: String,
    build_id: Option<String>,
    pub exit_probes: BTreeSet<ExitProbe>,
    pub code: Code,
    pub notes: BTreeSet<String>,
    /// When the function's first probe was attached. It has no row in a snapshot until then.
    pub attached_ns: Option<u64>,
    /// When the function was last found in a process or a file.
    pub placed_ns: u64,
    pub in_flight: u64,
    /// The highest value so far. Unprobed time is read after watched time, so the difference dips.
    probed_ns: Option<u64>,
    gaps: Gaps,
    /// What the current drain has found.
    pub fresh: Sums,
    pub histogram: Box<[u64; BUCKETS]>,
    /// A copy of the kernel's histogram of each event.
    pub event_histograms: BTreeMap<EventIndex, Box<[u64; COUNT_BUCKETS]>>,
    pub slowest: Vec<SlowCall>,
    pub groups: Groups,
    /// Whether it is a region, or has a copy or a clone that may call another function.
    pub makes_calls: bool,
    /// For a set of markers, their labels by index. `pairs` share the set's probes and windows.
    pub markers: Vec<String>,
    pub pairs: Vec<FunctionId>,
    pub pair: Option<Pair>,
    unmeasured: Unmeasured,
    sums: Sums,
    derived: [Derived; MEASURED],
}

#[derive(Default)]
pub struct TargetTotals {
    /// The totals by id, from `FIRST_FREE_ID`. A closed function leaves a gap.
    functions: Vec<Option<FunctionTotals>>,
    ids: HashMap<Name, FunctionId>,
    /// When each function was closed. Its probes and rows linger, so its id is not free yet.
    closed: HashMap<FunctionId, u64>,
    /// The functions that were closed since [`Self::take_newly_closed`].
    newly_closed: Vec<FunctionId>,
    free: Vec<FunctionId>,
    /// Whether any function may have changed since [`Self::functions`].
    has_changed: bool,
    /// How much time the rows of [`Self::functions`] have been given since, by [`Self::age`].
    aged_ns: u64,
    /// Whether any region was probed. It stays set, since passes are freed only as threads end.
    pub has_regions: bool,
}

impl TargetTotals {
    /// Finds or creates the totals of a function in `object`. `None` if the ids have run out.
    pub fn open(
        &mut self,
        name: &Name,
        object: &Object,
    ) -> Option<(FunctionId, &mut FunctionTotals)> {
        let id = match self.ids.get(name) {
            Some(id) => *id,
            None => {
                let id = self.unused_id()?;
                self.ids.insert(name.clone(), id);
                id
            }
        };
        self.closed.remove(&id);
        let slot = &mut self.slots_mut()[(id.0 - FIRST_FREE_ID) as usize];
        let totals = slot.get_or_insert_with(|| FunctionTotals {
            name: name.clone(),
            path: String::new(),
            build_id: None,
            exit_probes: BTreeSet::new(),
            code: Code::default(),
            notes: BTreeSet::new(),
            attached_ns: None,
            placed_ns: 0,
            in_flight: 0,
            probed_ns: None,
            gaps: Gaps::default(),
            fresh: Sums::default(),
            histogram: Box::new([0; BUCKETS]),
            event_histograms: BTreeMap::new(),
            slowest: Vec::new(),
            groups: Groups::default(),
            makes_calls: false,
            markers: Vec::new(),
            pairs: Vec::new(),
            pair: None,
            unmeasured: Unmeasured::default(),
            sums: Sums::default(),
            derived: Default::default(),
        });
        totals.placed_ns = monotonic_ns();
        totals.path = object.path().to_string_lossy().into_owned();
        totals.build_id = object.build_id().map(str::to_owned);
        Some((id, totals))
    }

    fn slots_mut(&mut self) -> &mut [Option<FunctionTotals>] {
        self.has_changed = true;
        &mut self.functions
    }

    pub fn has_changed(&self) -> bool {
        self.has_changed
    }

    /// Notes that the last rows are used again, with `passed_ns` more of watched and probed time.
    pub fn age(&mut self, passed_ns: u64) {
        self.aged_ns += passed_ns;
    }

    fn unused_id(&mut self) -> Option<FunctionId> {
        let next = FunctionId(FIRST_FREE_ID + self.functions.len() as u32);
        if self.free.is_empty() && next.0 < FunctionId::LIMIT {
            self.functions.push(None);
            return Some(next);
        }
        self.free.pop()
    }

    /// Frees the ids of the functions that were closed before `time_ns`, and returns them.
    pub fn free(&mut self, time_ns: u64) -> HashSet<FunctionId> {
        let old = self.closed.extract_if(|_, closed_ns| *closed_ns < time_ns);
        let freed: HashSet<_> = old.map(|(id, _)| id).collect();
        self.ids.retain(|_, id| !freed.contains(id));
        self.free.extend(&freed);
        freed
    }

    /// Returns `None` for a calibration function, and for a closed one.
    pub fn get_mut(&mut self, id: FunctionId) -> Option<&mut FunctionTotals> {
        self.slots_mut()
            .get_mut(id.0.checked_sub(FIRST_FREE_ID)? as usize)?
            .as_mut()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (FunctionId, &mut FunctionTotals)> {
        let slots = (FIRST_FREE_ID..).map(FunctionId).zip(self.slots_mut());
        slots.filter_map(|(id, slot)| Some((id, slot.as_mut()?)))
    }

    /// Ends the series of the functions that `chosen` picks, and returns their ids.
    pub fn close(
        &mut self,
        now_ns: u64,
        chosen: impl Fn(FunctionId, &FunctionTotals) -> bool,
    ) -> Vec<FunctionId> {
        let slots = (FIRST_FREE_ID..).map(FunctionId).zip(self.slots_mut());
        let closed: Vec<_> = slots
            .filter_map(|(id, slot)| slot.take_if(|totals| chosen(id, totals)).map(|_| id))
            .collect();
        self.closed.extend(closed.iter().map(|id| (*id, now_ns)));
        self.newly_closed.extend(&closed);
        closed
    }

    /// Returns the functions whose totals have been discarded since the last call.
    pub fn take_newly_closed(&mut self) -> Vec<FunctionId> {
        std::mem::take(&mut self.newly_closed)
    }

    /// Moves the sums to the events' new indexes. Call it right after a drain.
    pub fn remap(&mut self, remapping: &Remapping) {
        for totals in self.slots_mut().iter_mut().flatten() {
            totals.sums = totals.sums.moved(remapping);
            totals.event_histograms.clear();
            totals.groups.remap(remapping);
            totals.derived = remapping.map(|from| {
                from.map(|quantity| totals.derived[quantity])
                    .unwrap_or_default()
            });
        }
    }

    /// Lowers a function's coverage by a time in which some process lacked its probes.
    pub fn add_gap(&mut self, id: FunctionId, gap: Range<u64>) {
        if let Some(totals) = self.get_mut(id)
            && let Some(attached_ns) = totals.attached_ns
        {
            totals.gaps.add(gap.start.max(attached_ns)..gap.end);
            if !totals.notes.contains(GAP_NOTE) {
                totals.notes.insert(GAP_NOTE.into());
            }
        }
    }

    pub fn count_drops(&mut self, id: FunctionId, reason: DropReason, count: u64) {
        if let Some(totals) = self.get_mut(id) {
            totals.fresh.dropped[reason as usize] += count;
        }
    }

    /// Ends a drain: moves what it has found into the totals.
    pub fn accumulate(&mut self, layout: &EventLayout) {
        if !self.has_changed {
            return;
        }
        let all = self.functions.iter_mut().flatten();
        for totals in all.filter(|it| it.fresh != Sums::default()) {
            let delta = std::mem::take(&mut totals.fresh);
            for quantity in layout.quantities() {
                totals.derived[quantity].add(layout, &delta, quantity);
            }
            totals.sums = totals.sums.plus(&delta);
            totals.groups.accumulate(layout, delta.calls);
            let more = totals.unmeasured.add_counted(&delta, &totals.sums);
            totals.add_unmeasured(layout, more);
        }
    }

    /// Takes in the budget's estimates of the calls that no probe has seen.
    pub fn accumulate_unseen(
        &mut self,
        layout: &EventLayout,
        estimates: &HashMap<FunctionId, UnseenCalls>,
    ) {
        for (id, unseen) in estimates {
            let slot = id.0.checked_sub(FIRST_FREE_ID);
            let totals = slot.and_then(|it| self.functions.get(it as usize)?.as_ref());
            let is_news =
                |it: &&FunctionTotals| self.has_changed || it.unmeasured.unseen != *unseen;
            let Some(totals) = totals.filter(is_news) else {
                continue;
            };
            let (before, pairs) = (totals.unmeasured.unseen, totals.pairs.clone());
            if pairs.is_empty() || self.divide_among_pairs(layout, &pairs, before, *unseen) {
                let found = self.get_mut(*id).into_iter();
                found.for_each(|it| it.set_unseen(layout, *unseen));
            }
        }
    }

    pub fn functions(
        &mut self,
        target: &str,
        layout: &EventLayout,
        now_ns: u64,
    ) -> Vec<(FunctionId, Function)> {
        let aged_ns = std::mem::take(&mut self.aged_ns);
        for totals in self.functions.iter_mut().flatten() {
            let watched_ns = totals.attached_ns.map_or(0, |it| now_ns.saturating_sub(it));
            let probed_ns =
                watched_ns.saturating_sub(totals.unmeasured.unseen.off_ns + totals.gaps.ns());
            let shown_ns = totals.probed_ns.map_or(0, |it| it + aged_ns);
            totals.probed_ns = totals.attached_ns.map(|_| probed_ns.max(shown_ns));
        }
        self.has_changed = false;
        let functions = (FIRST_FREE_ID..).map(FunctionId).zip(&self.functions);
        functions
            .filter_map(|(id, totals)| {
                let totals = totals.as_ref().filter(|totals| self.has_row(totals))?;
                Some((id, totals.function(target, layout, now_ns)?))
            })
            .collect()
    }
}

pub fn wall_buckets(histogram: &[u64; BUCKETS]) -> Vec<Bucket> {
    buckets(histogram, bucket_floor_ns)
}

impl FunctionTotals {
    /// The name under which a pattern or a region has selected the function.
    pub fn selected_as(&self) -> &Name {
        self.pair.as_ref().map_or(&self.name, |pair| &pair.set)
    }

    /// Whether its `self` is always its total.
    pub fn is_leaf(&self) -> bool {
        !self.makes_calls
    }

    fn set_unseen(&mut self, layout: &EventLayout, unseen: UnseenCalls) {
        let more = self.unmeasured.set_unseen(unseen);
        self.add_unmeasured(layout, more);
        if self.sums.recursive > 0 && !self.notes.contains(RECURSION_NOTE) {
            self.notes.insert(RECURSION_NOTE.into());
        }
    }

    fn add_unmeasured(&mut self, layout: &EventLayout, calls: f64) {
        if calls > 0.0 {
            layout
                .quantities()
                .for_each(|it| self.derived[it].add_unprobed(calls));
            self.groups.add_unmeasured(calls);
        }
    }

    fn function(&self, target: &str, layout: &EventLayout, now_ns: u64) -> Option<Function> {
        let watched_ns = now_ns.saturating_sub(self.attached_ns?);
        let (wall_ns, cpu_ns, events) =
            layout.totals(&self.sums, |quantity| self.derived[quantity]);
        let with_measured = |calls: f64| self.sums.calls.saturating_add(calls.round() as u64);
        let event_histograms = layout.events.iter().filter_map(|(event, name)| {
            let counts = self.event_histograms.get(event)?;
            Some((name.clone(), buckets(&counts[..], count_bucket_floor)))
        });
        let reasons = DropReason::ALL
            .iter()
            .map(|reason| reason.name().to_owned());
        Some(Function {
            target: target.to_owned(),
            function: self.name.function.clone(),
            object: self.name.object.clone(),
            started_as: None,
            labels: BTreeMap::new(),
            path: self.path.clone(),
            build_id: self.build_id.clone(),
            exit_probe: match self.exit_probes.first() {
                Some(only) if self.exit_probes.len() == 1 => *only,
                _ => ExitProbe::Mixed,
            },
            code: self.code.clone(),
            starts: self.sums.starts,
            calls: self.sums.calls,
            estimated_calls: with_measured(self.unmeasured.calls()),
            calls_range: self.unmeasured.range().map(with_measured),
            level: self.unmeasured.unseen.level,
            uncertainty: self.unmeasured.uncertainty(self.gaps.ns()),
            in_flight: self.in_flight,
            probed_ns: self.probed_ns?,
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
            groups: self.groups.describe(layout),
        })
    }
}

/// The buckets that are not empty. `floor` gives the lower end of each.
fn buckets(counts: &[u64], floor: fn(usize) -> u64) -> Vec<Bucket> {
    let filled = counts.iter().enumerate().filter(|(_, count)| **count > 0);
    let bucket = |(index, count): (usize, &u64)| Bucket {
        from: floor(index),
        to: if index + 1 < counts.len() {
            floor(index + 1)
        } else {
            u64::MAX
        },
        count: *count,
    };
    filled.map(bucket).collect()
}
