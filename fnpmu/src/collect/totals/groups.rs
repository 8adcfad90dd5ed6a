//! The running totals of one function's groups.
//!
//! Each group is kept as a function is. The calls that the budget has left out are divided among
//! the groups as the measured calls around them were.

use std::collections::HashMap;
use std::sync::Arc;

use fnpmu_common::{BUCKETS, Quantity};

use super::derived::{Derived, Estimator};
use super::wall_buckets;
use crate::collect::drain::RowDelta;
use crate::collect::event_layout::EventLayout;
use crate::collect::sums::{Remapping, Sums};
use crate::model::{Group, GroupKey};

struct Part {
    serial: u64,
    sums: Sums,
    /// What the current drain has found.
    fresh: Option<Box<Sums>>,
    /// By quantity, as far as they are used.
    derived: Vec<Derived>,
    /// Estimates its calls as the sum, over all the function's calls, of 1 for each that is its own.
    calls: Estimator,
    /// The unmeasured calls that `derived` has been told of.
    unmeasured: f64,
    histogram: Option<Box<[u64; BUCKETS]>>,
    active_ns: u64,
}

#[derive(Default)]
pub struct Groups {
    parts: HashMap<Arc<GroupKey>, Part>,
    /// What `calls` would be in a group that has had none so far.
    blank: Estimator,
    /// Whether the function has had unmeasured calls.
    is_windowed: bool,
}

impl Groups {
    pub fn has(&self, key: &GroupKey) -> bool {
        self.parts.contains_key(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Arc<GroupKey>> {
        self.parts.keys()
    }

    /// The groups that have had no call since `since_ns`, the one that was active last first.
    pub fn quiet(&self, since_ns: u64) -> Vec<Arc<GroupKey>> {
        let quiet = self
            .parts
            .iter()
            .filter(|(key, it)| it.active_ns < since_ns && !key.is_other());
        let mut quiet = Vec::from_iter(quiet.map(|(key, it)| (it.active_ns, Arc::clone(key))));
        quiet.sort_by_key(|(active_ns, _)| std::cmp::Reverse(*active_ns));
        quiet.into_iter().map(|(_, key)| key).collect()
    }

    /// Retires a group, unless it has had a call since `since_ns`.
    pub fn retire(&mut self, key: &GroupKey, since_ns: u64) -> bool {
        let is_quiet = self
            .parts
            .get(key)
            .is_some_and(|it| it.active_ns < since_ns);
        is_quiet && self.parts.remove(key).is_some()
    }

    pub fn retire_all(&mut self, since_ns: u64) {
        self.parts.retain(|_, part| part.active_ns >= since_ns);
    }

    /// Starts a group. `serial` must be new to the function.
    pub fn open(&mut self, key: Arc<GroupKey>, serial: u64, with_histogram: bool) {
        let part = Part {
            serial,
            sums: Sums::default(),
            fresh: None,
            derived: Vec::new(),
            calls: self.blank,
            unmeasured: 0.0,
            histogram: with_histogram.then(|| Box::new([0; BUCKETS])),
            active_ns: 0,
        };
        self.parts.insert(key, part);
    }

    pub fn add(&mut self, key: &GroupKey, delta: &RowDelta, now_ns: u64) {
        let Some(part) = self.parts.get_mut(key) else {
            return;
        };
        let fresh = part.fresh.get_or_insert_default();
        (**fresh, part.active_ns) = (fresh.plus(&delta.sums), now_ns);
        let totals = part.histogram.iter_mut().flat_map(|it| it.iter_mut());
        for (total, more) in totals.zip(&delta.histogram) {
            *total += u64::from(*more);
        }
    }

    /// Ends a drain in which the function had `calls` measured calls.
    pub(super) fn accumulate(&mut self, layout: &EventLayout, calls: u64) {
        if calls == 0 {
            return;
        }
        self.blank.add_measured(calls as f64, 0.0);
        for part in self.parts.values_mut() {
            let fresh = part.fresh.take();
            part.calls
                .add_measured(calls as f64, fresh.as_ref().map_or(0, |it| it.calls) as f64);
            if let Some(fresh) = fresh {
                for quantity in layout.quantities() {
                    part.derived_mut(quantity, self.is_windowed)
                        .add(layout, &fresh, quantity);
                }
                part.sums = part.sums.plus(&fresh);
            }
            part.take_unmeasured();
        }
    }

    pub(super) fn add_unmeasured(&mut self, calls: f64) {
        self.is_windowed = true;
        self.blank.add_unprobed(calls);
        for part in self.parts.values_mut() {
            part.calls.add_unprobed(calls);
            part.take_unmeasured();
        }
    }

    pub(super) fn remap(&mut self, remapping: &Remapping) {
        for part in self.parts.values_mut() {
            part.sums = part.sums.moved(remapping);
            let moved = remapping.map(|from| from.map(|it| part.derived(it)).unwrap_or_default());
            part.derived = moved.into();
        }
    }

    /// The groups, oldest first.
    pub(super) fn describe(&self, layout: &EventLayout) -> Vec<Group> {
        let group = |(key, part): (&Arc<GroupKey>, &Part)| {
            let (wall_ns, cpu_ns, events) = layout.totals(&part.sums, |it| part.derived(it));
            Group {
                serial: part.serial,
                key: Arc::clone(key),
                calls: part.sums.calls,
                estimated_calls: part.calls.sum().max(part.sums.calls),
                variance: part.calls.scaled().variance,
                wall_ns,
                cpu_ns,
                events,
                wall_histogram: part.histogram.as_deref().map_or(Vec::new(), wall_buckets),
            }
        };
        let mut groups = Vec::from_iter(self.parts.iter().map(group));
        groups.sort_by_key(|group| group.serial);
        groups
    }
}

impl Part {
    fn derived(&self, quantity: Quantity) -> Derived {
        self.derived.get(quantity.0).copied().unwrap_or_default()
    }

    fn derived_mut(&mut self, quantity: Quantity, is_windowed: bool) -> &mut Derived {
        if self.derived.len() <= quantity.0 {
            let new = if is_windowed {
                Derived::in_windows()
            } else {
                Derived::default()
            };
            self.derived.resize(quantity.0 + 1, new);
        }
        &mut self.derived[quantity.0]
    }

    /// Has the sums cover the calls that the estimate has gained.
    fn take_unmeasured(&mut self) {
        let unmeasured = self.calls.sum().saturating_sub(self.sums.calls) as f64;
        let more = unmeasured - self.unmeasured;
        if more > 0.0 {
            self.unmeasured = unmeasured;
            self.derived.iter_mut().for_each(|it| it.add_unprobed(more));
        }
    }
}
