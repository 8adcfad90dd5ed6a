//! Decides which series a target's functions get: their splits, and room under the series cap.
//!
//! Room goes to the function that is called first, so no series ends because another has begun.

mod identity;
mod recent;
mod split;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use fnpmu_common::FunctionId;

use self::identity::{Identity, UNKNOWN};
use self::recent::Recent;
use self::split::Splits;
use super::drain::RowDelta;
use super::event_layout::EventLayout;
use super::sums::Remapping;
use crate::binary::Object;
use crate::model::{
    Export, Function, FunctionSeries, OVERFLOW, ObjectBuild, RecentErrors, SplitBy, TargetSeries,
};
use crate::render::metrics::count;

/// A function that has been called, and has room for its series.
struct Exported {
    order: u64,
    splits: Splits,
}

#[derive(Default)]
pub struct Series {
    export: Export,
    exported: HashMap<FunctionId, Exported>,
    admitted: u64,
    recent: HashMap<FunctionId, Recent>,
    identities: HashMap<u32, Identity>,
    /// What was drained since the last snapshot, with the values of its labels.
    pending: Vec<(Vec<String>, RowDelta)>,
    /// Whether the split labels have changed, so that the splits start over at the next snapshot.
    relabelled: bool,
    overflow_calls: u64,
}

impl Series {
    pub fn new(export: Export) -> Self {
        Self {
            export,
            ..Self::default()
        }
    }

    pub fn change(&mut self, export: &Export) {
        self.relabelled |= export.split_by != self.export.split_by;
        self.export = export.clone();
    }

    pub fn is_split(&self) -> bool {
        !self.export.split_by.is_empty()
    }

    /// Notes a process's builds even while nothing is split, since a reload may ask for them.
    pub fn note_process(&mut self, pid: u32, objects: &[Arc<Object>]) {
        let is_split = self.is_split();
        let identity = self.identities.entry(pid).or_default();
        identity.set_objects(objects);
        if is_split {
            identity.refresh(pid);
        }
    }

    /// Labels the `deltas` of one drain, which come with the names of their functions' objects.
    /// Then forgets the processes that are not `live`.
    pub fn accumulate(
        &mut self,
        deltas: Vec<(String, RowDelta)>,
        builds: &BTreeSet<ObjectBuild>,
        live: impl Fn(u32) -> bool,
    ) {
        let active: HashSet<u32> = deltas.iter().map(|(_, delta)| delta.pid).collect();
        for pid in active.into_iter().filter(|pid| live(*pid)) {
            self.identities.entry(pid).or_default().refresh(pid);
        }
        for (object, delta) in deltas {
            let identity = self.identities.get(&delta.pid);
            // A process that was never seen can only have run the one build that there is.
            let only_build = || {
                let mut builds = builds.iter().filter(|build| build.object == object);
                builds
                    .next()
                    .filter(|_| builds.next().is_none())?
                    .build_id
                    .as_deref()
            };
            let main_thread = (delta.tid == delta.pid).then_some(&*delta.thread_name);
            let value = |by: &SplitBy| match by {
                SplitBy::BuildId => identity
                    .and_then(|it| it.build_id(&object))
                    .or_else(only_build),
                SplitBy::Comm => identity.and_then(|it| it.comm.as_deref()).or(main_thread),
                SplitBy::Unit => identity?.unit(),
                SplitBy::Cgroup => identity?.cgroup.as_deref(),
                SplitBy::ThreadName => Some(&*delta.thread_name),
            };
            let values = self.export.split_by.iter().map(value);
            let values = values
                .map(|value| value.unwrap_or(UNKNOWN).to_owned())
                .collect();
            self.pending.push((values, delta));
        }
        self.identities.retain(|pid, _| live(*pid));
    }

    pub fn remap(&mut self, remapping: &Remapping) {
        for exported in self.exported.values_mut() {
            exported.splits.remap(remapping);
        }
        for recent in self.recent.values_mut() {
            recent.remap(remapping);
        }
        for (_, delta) in &mut self.pending {
            delta.sums = delta.sums.moved(remapping);
        }
    }

    pub fn forget_idle_splits(&mut self, since_ns: u64) {
        for exported in self.exported.values_mut() {
            exported.splits.forget_idle(since_ns);
        }
    }

    pub fn describe(
        &mut self,
        functions: &[(FunctionId, Function)],
        layout: &EventLayout,
        now_ns: u64,
    ) -> TargetSeries {
        let events = layout.events.len();
        let per_function = count::function_series(&self.export, events);
        let per_split = count::split_series(&self.export, events);
        let relabelled = std::mem::take(&mut self.relabelled);
        let mut pending_calls = HashMap::<_, u64>::new();
        for (_, delta) in &self.pending {
            *pending_calls.entry(delta.function).or_default() += delta.sums.calls;
        }
        // Splits under the old labels are about to go, and take no room.
        let per_old_split = if relabelled { 0 } else { per_split };
        let mut room = self.keep_what_fits(functions, per_function, per_old_split);
        for (id, function) in functions.iter().filter(|(_, it)| it.was_called()) {
            let wanted = || per_function + count::code_series(function);
            if !self.exported.contains_key(id) && take(&mut room, wanted()) {
                self.admitted += 1;
                // A function that has waited for room has totals that no split has seen.
                let splits = if pending_calls.get(id) == Some(&function.calls) {
                    Splits::default()
                } else {
                    Splits::after(function, layout)
                };
                let order = self.admitted;
                self.exported.insert(*id, Exported { order, splits });
            }
            if let Some(exported) = self.exported.get_mut(id).filter(|_| relabelled) {
                exported.splits = Splits::after(function, layout);
            }
        }
        if relabelled {
            self.pending.clear();
        }
        self.add_pending(&mut room, per_split, now_ns);

        let mut series = TargetSeries {
            export: self.export.clone(),
            overflow_calls: self.overflow_calls,
            errors: self.recent_errors(functions, layout, now_ns),
            ..TargetSeries::default()
        };
        let is_split = self.is_split();
        for (id, function) in functions {
            let entry = match self.exported.get_mut(id) {
                Some(exported) if is_split => {
                    FunctionSeries::Split(exported.splits.divide(function, layout))
                }
                Some(_) => continue,
                None => {
                    let wanted = match function.was_called() {
                        true => per_function + count::code_series(function),
                        false => count::uncalled_series(function),
                    };
                    // A function that was never called exports its few series, if room is left.
                    if !function.was_called() && take(&mut room, wanted) {
                        continue;
                    }
                    series.left_out += wanted as u64;
                    FunctionSeries::LeftOut
                }
            };
            series
                .functions
                .insert((function.object.clone(), function.function.clone()), entry);
        }
        series
    }

    /// Returns the errors of the functions whose recent rates are not all exact.
    fn recent_errors(
        &mut self,
        functions: &[(FunctionId, Function)],
        layout: &EventLayout,
        now_ns: u64,
    ) -> BTreeMap<(String, String), RecentErrors> {
        let mut before = std::mem::take(&mut self.recent);
        let mut errors = BTreeMap::new();
        for (id, function) in functions {
            if function.was_called() || function.is_partly_probed() {
                let mut recent = before.remove(id).unwrap_or_default();
                let found = recent.advance(function, layout, now_ns);
                let key = || (function.object.clone(), function.function.clone());
                errors.extend(found.map(|found| (key(), found)));
                self.recent.insert(*id, recent);
            }
        }
        errors
    }

    /// Ends the series that no longer fit, as after a reload. Returns the room that is left.
    fn keep_what_fits(
        &mut self,
        functions: &[(FunctionId, Function)],
        per_function: usize,
        per_split: usize,
    ) -> usize {
        let called = functions
            .iter()
            .filter(|(_, function)| function.was_called());
        let mut exported: Vec<_> = called
            .filter_map(|(id, function)| Some((self.exported.remove_entry(id)?, function)))
            .collect();
        exported.sort_by_key(|((_, exported), _)| exported.order);
        let mut room = self.export.max_series;
        // A function's own share holds its overflow split, so that there is always room for that.
        exported.retain(|((_, exported), function)| {
            let named = exported
                .splits
                .values()
                .filter(|values| !is_overflow(values));
            let own = per_function + count::code_series(function);
            take(&mut room, own + named.count() * per_split)
        });
        self.exported.clear();
        self.exported.extend(exported.into_iter().map(|(it, _)| it));
        room
    }

    fn add_pending(&mut self, room: &mut usize, per_split: usize, now_ns: u64) {
        if self.pending.is_empty() {
            return;
        }
        let all = self
            .exported
            .values()
            .flat_map(|exported| exported.splits.values());
        let known: HashSet<_> = all.filter(|values| !is_overflow(values)).collect();
        let mut known: HashSet<_> = known.into_iter().cloned().collect();
        for (mut values, delta) in std::mem::take(&mut self.pending) {
            let Some(exported) = self.exported.get_mut(&delta.function) else {
                continue;
            };
            if !exported.splits.has(&values) {
                let allowed = known.len() < self.export.max_splits || known.contains(&values);
                if allowed && take(room, per_split) {
                    known.insert(values.clone());
                } else {
                    values.fill(OVERFLOW.into());
                    self.overflow_calls += delta.sums.calls;
                }
            }
            exported.splits.add(values, &delta, now_ns);
        }
    }
}

fn is_overflow(values: &[String]) -> bool {
    values.iter().all(|value| value == OVERFLOW)
}

fn take(room: &mut usize, series: usize) -> bool {
    room.checked_sub(series).map(|left| *room = left).is_some()
}
