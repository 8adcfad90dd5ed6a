//! Decides which series a target's functions get: their groups, and room under the series cap.
//!
//! Room goes to the function that is called first, so no series ends because another has begun.

mod admission;
mod identity;
mod recent;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use fnpmu_common::FunctionId;

pub use self::admission::Caps;
use self::identity::Identity;
use self::recent::Recent;
use super::event_layout::EventLayout;
use super::sums::Remapping;
use crate::binary::Object;
use crate::model::{Export, Function, KeyValue, RecentErrors, TargetSeries};
use crate::render::metrics::count;

#[derive(Default)]
pub struct Series {
    export: Export,
    /// The functions that have been called and have room for their series, each with its turn.
    exported: HashMap<FunctionId, u64>,
    admitted: u64,
    /// The series that are still free.
    room: usize,
    recent: HashMap<FunctionId, Recent>,
    identities: HashMap<u32, Identity>,
    /// The combinations of values that the labels of `split_by` have.
    splits: HashSet<Vec<KeyValue>>,
    last_group: u64,
    overflow_calls: u64,
}

impl Series {
    pub fn new(export: Export) -> Self {
        Self {
            room: export.max_series,
            export,
            ..Self::default()
        }
    }

    /// Returns whether the groups have to start over, since they have other labels or metrics.
    pub fn change(&mut self, export: &Export) -> bool {
        let old = std::mem::replace(&mut self.export, export.clone());
        self.room =
            (self.room + export.max_series.saturating_sub(old.max_series)).min(export.max_series);
        let gains_histograms = export.has_histograms() && !old.has_histograms();
        let starts_over = old.split_by != export.split_by || gains_histograms;
        self.splits.retain(|_| !starts_over);
        starts_over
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

    pub fn remap(&mut self, remapping: &Remapping) {
        for recent in self.recent.values_mut() {
            recent.remap(remapping);
        }
    }

    pub fn is_exported(&self, id: FunctionId) -> bool {
        self.exported.contains_key(&id)
    }

    /// Gives a function that has been called its series, if there is room.
    fn export_function(&mut self, id: FunctionId, series: impl FnOnce() -> usize) {
        if !self.is_exported(id) && take(&mut self.room, series()) {
            self.admitted += 1;
            self.exported.insert(id, self.admitted);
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
        self.keep_what_fits(
            functions,
            per_function,
            count::group_series(&self.export, events),
        );
        let waiting = functions
            .iter()
            .filter(|(_, it)| it.was_called() && it.groups.is_empty());
        for (id, function) in waiting {
            self.export_function(*id, || per_function + count::code_series(&function.code));
        }

        let mut series = TargetSeries {
            export: self.export.clone(),
            overflow_calls: self.overflow_calls,
            errors: self.recent_errors(functions, layout, now_ns),
            ..TargetSeries::default()
        };
        // A function that was never called exports its few series, if room is left.
        let mut spare = self.room;
        for (_, function) in functions.iter().filter(|(id, _)| !self.is_exported(*id)) {
            let wanted = match function.was_called() {
                true => per_function + count::code_series(&function.code),
                false => count::uncalled_series(function),
            };
            if function.was_called() || !take(&mut spare, wanted) {
                series.left_out += wanted as u64;
                (series.without_room).insert((function.object.clone(), function.function.clone()));
            }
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

    /// Ends the series that no longer fit, as after a reload, and counts the room that is left.
    fn keep_what_fits(
        &mut self,
        functions: &[(FunctionId, Function)],
        per_function: usize,
        per_group: usize,
    ) {
        let turns = std::mem::take(&mut self.exported);
        let called = functions.iter().filter(|(_, it)| it.was_called());
        let mut exported =
            Vec::from_iter(called.filter_map(|(id, it)| Some((*turns.get(id)?, *id, it))));
        exported.sort_by_key(|(turn, ..)| *turn);
        (self.room, self.splits) = (self.export.max_series, HashSet::new());
        for (turn, id, function) in exported {
            // A function's own share holds its `(other)`, so that there is always room for that.
            let named = function.groups.iter().filter(|it| !it.key.is_other());
            let own = per_function + count::code_series(&function.code);
            if take(&mut self.room, own + named.clone().count() * per_group) {
                self.exported.insert(id, turn);
                let splits = Vec::from_iter(named.map(|it| self.split_of(&it.key)));
                self.splits.extend(splits);
            }
        }
    }
}

fn take(room: &mut usize, series: usize) -> bool {
    room.checked_sub(series).map(|left| *room = left).is_some()
}
