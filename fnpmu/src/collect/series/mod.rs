//! Which series a target's functions get: their splits, and a place under the cap.
//!
//! Places go to whoever comes first, so no series ends because another has begun.

mod identity;
mod split;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use fnpmu_common::FunctionId;

use self::identity::{Identity, UNKNOWN};
use self::split::Splits;
use super::drain::Growth;
use super::legend::{Legend, Moves};
use crate::binary::Object;
use crate::model::{
    Export, Function, FunctionSeries, OVERFLOW, ObjectBuild, SplitBy, TargetSeries,
};

/// A function that has been called, and has room for its series.
struct Place {
    turn: u64,
    splits: Splits,
}

#[derive(Default)]
pub struct Series {
    export: Export,
    places: HashMap<FunctionId, Place>,
    turns: u64,
    identities: HashMap<u32, Identity>,
    /// Drained since the last snapshot, with the values of their labels.
    pending: Vec<(Vec<String>, Growth)>,
    /// The next snapshot's totals begin the splits, as they were gathered under other labels.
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

    pub fn note_process(&mut self, pid: u32, objects: &[Arc<Object>]) {
        if self.is_split() {
            let identity = self.identities.entry(pid).or_default();
            identity.refresh(pid);
            identity.set_objects(objects);
        }
    }

    /// Labels what one drain has found, each with its function's object. Processes that are not
    /// `live` are then forgotten.
    pub fn post(
        &mut self,
        grown: Vec<(String, Growth)>,
        builds: &BTreeSet<ObjectBuild>,
        live: impl Fn(u32) -> bool,
    ) {
        let active: HashSet<u32> = grown.iter().map(|(_, growth)| growth.pid).collect();
        for pid in active.into_iter().filter(|pid| live(*pid)) {
            self.identities.entry(pid).or_default().refresh(pid);
        }
        for (object, growth) in grown {
            let identity = self.identities.get(&growth.pid);
            // A process that was never seen can only have run the one build that there is.
            let only_build = || {
                let mut builds = builds.iter().filter(|build| build.object == object);
                builds
                    .next()
                    .filter(|_| builds.next().is_none())?
                    .build_id
                    .as_deref()
            };
            let main_thread = (growth.tid == growth.pid).then_some(&*growth.thread_name);
            let value = |by: &SplitBy| match by {
                SplitBy::BuildId => identity
                    .and_then(|it| it.build_id(&object))
                    .or_else(only_build),
                SplitBy::Comm => identity.and_then(|it| it.comm.as_deref()).or(main_thread),
                SplitBy::Unit => identity?.unit(),
                SplitBy::Cgroup => identity?.cgroup.as_deref(),
                SplitBy::ThreadName => Some(&*growth.thread_name),
            };
            let values = self.export.split_by.iter().map(value);
            let values = values
                .map(|value| value.unwrap_or(UNKNOWN).to_owned())
                .collect();
            self.pending.push((values, growth));
        }
        self.identities.retain(|pid, _| live(*pid));
    }

    pub fn move_lanes(&mut self, moves: &Moves) {
        for place in self.places.values_mut() {
            place.splits.move_lanes(moves);
        }
        for (_, growth) in &mut self.pending {
            growth.sums = growth.sums.moved(moves);
        }
    }

    pub fn forget_idle_splits(&mut self, since_ns: u64) {
        for place in self.places.values_mut() {
            place.splits.forget_idle(since_ns);
        }
    }

    pub fn describe(
        &mut self,
        functions: &[(FunctionId, Function)],
        legend: &Legend,
        now_ns: u64,
    ) -> TargetSeries {
        let events = legend.events.len();
        let (per_function, per_split) = (
            self.export.function_series(events),
            self.export.split_series(events),
        );
        let relabelled = std::mem::take(&mut self.relabelled);
        let mut pending_calls = HashMap::<_, u64>::new();
        for (_, growth) in &self.pending {
            *pending_calls.entry(growth.function).or_default() += growth.sums.calls;
        }
        // Splits under the old labels are about to go, and take no room.
        let per_old_split = if relabelled { 0 } else { per_split };
        let mut room = self.keep_what_fits(functions, per_function, per_old_split);
        for (id, function) in functions.iter().filter(|(_, it)| it.was_called()) {
            if !self.places.contains_key(id) && take(&mut room, per_function) {
                self.turns += 1;
                // One that has waited for its place has totals that no split has seen.
                let splits = if pending_calls.get(id) == Some(&function.calls) {
                    Splits::default()
                } else {
                    Splits::after(function, legend)
                };
                self.places.insert(
                    *id,
                    Place {
                        turn: self.turns,
                        splits,
                    },
                );
            }
            if let Some(place) = self.places.get_mut(id).filter(|_| relabelled) {
                place.splits = Splits::after(function, legend);
            }
        }
        if relabelled {
            self.pending.clear();
        }
        self.place_pending(&mut room, per_split, now_ns);

        let mut series = TargetSeries {
            export: self.export.clone(),
            overflow_calls: self.overflow_calls,
            ..TargetSeries::default()
        };
        let is_split = self.is_split();
        for (id, function) in functions {
            let entry = match self.places.get_mut(id) {
                Some(place) if is_split => {
                    FunctionSeries::Split(place.splits.divide(function, legend))
                }
                Some(_) => continue,
                // The zero of a function that is never called gets what room is left.
                None if !function.was_called() && take(&mut room, 1) => continue,
                None => {
                    series.left_out += if function.was_called() {
                        per_function as u64
                    } else {
                        1
                    };
                    FunctionSeries::LeftOut
                }
            };
            series
                .functions
                .insert((function.object.clone(), function.function.clone()), entry);
        }
        series
    }

    /// A reload can have lowered the cap, or added series. Returns the room that is left.
    fn keep_what_fits(
        &mut self,
        functions: &[(FunctionId, Function)],
        per_function: usize,
        per_split: usize,
    ) -> usize {
        let called = functions
            .iter()
            .filter(|(_, function)| function.was_called());
        let mut places: Vec<_> = called
            .filter_map(|(id, _)| self.places.remove_entry(id))
            .collect();
        places.sort_by_key(|(_, place)| place.turn);
        let mut room = self.export.max_series;
        // A function's own share holds its overflow split, so that there is always room for that.
        places.retain(|(_, place)| {
            let named = place.splits.values().filter(|values| !is_overflow(values));
            take(&mut room, per_function + named.count() * per_split)
        });
        self.places.clear();
        self.places.extend(places);
        room
    }

    fn place_pending(&mut self, room: &mut usize, per_split: usize, now_ns: u64) {
        if self.pending.is_empty() {
            return;
        }
        let all = self.places.values().flat_map(|place| place.splits.values());
        let known: HashSet<_> = all.filter(|values| !is_overflow(values)).collect();
        let mut known: HashSet<_> = known.into_iter().cloned().collect();
        for (mut values, growth) in std::mem::take(&mut self.pending) {
            let Some(place) = self.places.get_mut(&growth.function) else {
                continue;
            };
            if !place.splits.has(&values) {
                let allowed = known.len() < self.export.max_splits || known.contains(&values);
                if allowed && take(room, per_split) {
                    known.insert(values.clone());
                } else {
                    values.fill(OVERFLOW.into());
                    self.overflow_calls += growth.sums.calls;
                }
            }
            place.splits.add(values, &growth, now_ns);
        }
    }
}

fn is_overflow(values: &[String]) -> bool {
    values.iter().all(|value| value == OVERFLOW)
}

fn take(room: &mut usize, series: usize) -> bool {
    room.checked_sub(series).map(|left| *room = left).is_some()
}
