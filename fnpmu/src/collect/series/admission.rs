//! Puts each row's calls into a group, as far as the caps on groups, splits and series allow.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use fnpmu_common::FunctionId;

use super::{Series, take};
use crate::collect::drain::RowDelta;
use crate::collect::totals::{Groups, TargetTotals};
use crate::model::{GroupKey, KeyValue, ObjectBuild, SplitBy, UNKNOWN};
use crate::render::metrics::count;

/// The limits for one drain.
pub struct Caps {
    pub groups: usize,
    /// How many events each series has.
    pub events: usize,
    pub now_ns: u64,
    /// A group that has had no call since then makes room for a new one.
    pub quiet_since_ns: u64,
    /// The key of the calls beyond a cap.
    pub other: Arc<GroupKey>,
}

/// One function's room in one drain.
struct Room {
    free: usize,
    /// It is listed only once it is needed.
    quiet: Option<Vec<Arc<GroupKey>>>,
}

impl Series {
    /// Adds each row to its group. A row without values is one that the kernel had no group for.
    pub fn add_to_groups(
        &mut self,
        rows: Vec<(Option<Arc<GroupKey>>, RowDelta)>,
        totals: &mut TargetTotals,
        builds: &BTreeSet<ObjectBuild>,
        caps: &Caps,
    ) {
        let per_function = count::function_series(&self.export, caps.events);
        let per_group = count::group_series(&self.export, caps.events);
        for (_, delta) in &rows {
            if let Some(entry) = totals.get_mut(delta.function) {
                self.export_function(delta.function, || {
                    per_function + count::code_series(&entry.code)
                });
            }
        }
        let with_histogram = self.export.has_histograms();
        let mut rooms = HashMap::<FunctionId, Room>::new();
        for (values, delta) in rows {
            let entry = totals.get_mut(delta.function);
            let Some(entry) = entry.filter(|_| self.exported.contains_key(&delta.function)) else {
                continue;
            };
            let key = values.map(|it| self.with_splits(it, &delta, &entry.name.object, builds));
            let groups = &mut entry.groups;
            let room = rooms.entry(delta.function).or_insert_with(|| Room {
                free: caps
                    .groups
                    .saturating_sub(groups.keys().filter(|it| !it.is_other()).count()),
                quiet: None,
            });
            let key = key.filter(|key| {
                groups.has(key) || self.make_room(key, groups, room, per_group, caps)
            });
            self.overflow_calls += if key.is_none() { delta.sums.calls } else { 0 };
            let key = key.unwrap_or_else(|| Arc::clone(&caps.other));
            if !groups.has(&key) {
                self.last_group += 1;
                groups.open(Arc::clone(&key), self.last_group, with_histogram);
            }
            groups.add(&key, &delta, caps.now_ns);
        }
    }

    fn make_room(
        &mut self,
        key: &GroupKey,
        groups: &mut Groups,
        room: &mut Room,
        series: usize,
        caps: &Caps,
    ) -> bool {
        let split = self.split_of(key);
        if self.splits.len() >= self.export.max_splits && !self.splits.contains(&split) {
            return false;
        }
        let has_room = room.free > 0 && take(&mut self.room, series);
        room.free -= usize::from(has_room);
        let mut replaces_one = || {
            let quiet = room
                .quiet
                .get_or_insert_with(|| groups.quiet(caps.quiet_since_ns));
            std::iter::from_fn(|| quiet.pop()).any(|it| groups.retire(&it, caps.quiet_since_ns))
        };
        let is_admitted = has_room || replaces_one();
        self.splits.extend(is_admitted.then_some(split));
        is_admitted
    }

    /// The values that `key` has for the labels of `split_by`.
    pub(super) fn split_of(&self, key: &GroupKey) -> Vec<KeyValue> {
        let values = self
            .export
            .split_by
            .iter()
            .filter_map(|by| key.0.get(by.into_str()));
        values.cloned().collect()
    }

    /// Adds the values of `split_by` to those of the keys.
    fn with_splits(
        &self,
        values: Arc<GroupKey>,
        delta: &RowDelta,
        object: &str,
        builds: &BTreeSet<ObjectBuild>,
    ) -> Arc<GroupKey> {
        if self.export.split_by.is_empty() {
            return values;
        }
        let identity = self.identities.get(&delta.pid);
        // A process that was never seen can only have run the one build that there is.
        let only_build = || {
            let mut builds = builds.iter().filter(|build| build.object == object);
            let only = builds.next().filter(|_| builds.next().is_none());
            only?.build_id.as_deref()
        };
        let main_thread = (delta.tid == delta.pid).then_some(&*delta.thread_name);
        let value = |by: &SplitBy| match by {
            SplitBy::BuildId => identity
                .and_then(|it| it.build_id(object))
                .or_else(only_build),
            SplitBy::Comm => identity.and_then(|it| it.comm.as_deref()).or(main_thread),
            SplitBy::Unit => identity?.unit(),
            SplitBy::Cgroup => identity?.cgroup.as_deref(),
            SplitBy::ThreadName => Some(&*delta.thread_name),
        };
        let mut key = GroupKey::clone(&values);
        for by in &self.export.split_by {
            let value = value(by).map_or(KeyValue::text(UNKNOWN), KeyValue::from_target);
            key.0.insert(by.into_str().into(), value);
        }
        Arc::new(key)
    }

    /// Reads the names and cgroups of the processes that have made calls, and forgets those that
    /// are not `live` once `add` has labelled their calls.
    pub fn with_identities(
        &mut self,
        active: HashSet<u32>,
        live: impl Fn(u32) -> bool,
        add: impl FnOnce(&mut Self),
    ) {
        for pid in active
            .into_iter()
            .filter(|pid| self.is_split() && live(*pid))
            .collect::<Vec<_>>()
        {
            self.identities.entry(pid).or_default().refresh(pid);
        }
        add(self);
        self.identities.retain(|pid, _| live(*pid));
    }
}
