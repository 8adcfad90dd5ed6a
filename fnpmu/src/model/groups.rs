//! A function's groups: the parts of its totals that have one value for each key.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::interval::{add_events, events_since};
use super::snapshot::is_default;
use super::{Bucket, Function, Scope, Totals, merge_by_key};

/// The value of every key in the group that takes the calls beyond a cap.
pub const OTHER: &str = "(other)";
/// A value that the call does not have, or that may be stale.
pub const UNKNOWN: &str = "(unknown)";
/// A string at a bad address, or in a page that is not in memory.
pub const UNREADABLE: &str = "(unreadable)";
/// The outermost frame of a stack that could not be finished.
pub const CUT: &str = "(cut)";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum KeyValue {
    Number(i64),
    Text(Arc<str>),
    /// From the outermost frame to the caller.
    Frames(Vec<Arc<str>>),
}

/// The value of each key, by the key as it was typed.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupKey(pub BTreeMap<Arc<str>, KeyValue>);

/// The running totals of one group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// Tells a group from an earlier one of the same key, which has made room for others.
    pub serial: u64,
    pub key: Arc<GroupKey>,
    pub calls: u64,
    pub estimated_calls: u64,
    /// The variance that `estimated_calls` has because its share comes from a sample.
    #[serde(default, skip_serializing_if = "is_default")]
    pub variance: f64,
    pub wall_ns: Totals,
    pub cpu_ns: Totals,
    pub events: BTreeMap<String, Totals>,
    /// Only the metrics use it.
    #[serde(skip)]
    pub wall_histogram: Vec<Bucket>,
}

impl KeyValue {
    pub fn text(text: &str) -> Self {
        Self::Text(text.into())
    }

    /// A string that was read from a target. It cannot pass for one of fnpmu's own values.
    pub fn from_target(text: &str) -> Self {
        match [OTHER, UNKNOWN, UNREADABLE].contains(&text.trim_start_matches('\\')) {
            true => Self::text(&format!("\\{text}")),
            false => Self::text(text),
        }
    }

    pub fn is(&self, text: &str) -> bool {
        matches!(self, Self::Text(own) if **own == *text)
    }
}

impl fmt::Display for KeyValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
            Self::Frames(frames) => frames.iter().format(";").fmt(f),
        }
    }
}

/// Whether the key that was typed like this reads strings from a target.
fn reads_strings(key: &str) -> bool {
    key.starts_with("str(")
}

/// The name of a key's label in metrics and profiles, such as `str_parse_arg0_24`.
pub fn label_name(key: &str) -> String {
    let words = key.split(|c: char| !c.is_ascii_alphanumeric());
    let name = words.filter(|word| !word.is_empty()).join("_");
    match name.starts_with(|c: char| c.is_ascii_digit()) {
        true => format!("at_{name}"),
        false => name,
    }
}

impl GroupKey {
    /// The key of the calls that no group has room for.
    pub fn other(names: impl IntoIterator<Item = Arc<str>>) -> Self {
        let pair = |name| (name, KeyValue::text(OTHER));
        Self(names.into_iter().map(pair).collect())
    }

    pub fn is_other(&self) -> bool {
        self.0.values().all(|value| value.is(OTHER))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_strings(&self) -> bool {
        self.0.keys().any(|key| reads_strings(key))
    }

    /// Puts `stand_in` in the place of each string from a target.
    pub fn hide_strings(&mut self, stand_in: &str) {
        for (_, value) in self.0.iter_mut().filter(|(key, _)| reads_strings(key)) {
            if ![OTHER, UNKNOWN, UNREADABLE].iter().any(|it| value.is(it)) {
                *value = KeyValue::text(stand_in);
            }
        }
    }
}

impl Group {
    fn since(&self, old: &Self) -> Self {
        Self {
            serial: self.serial,
            key: Arc::clone(&self.key),
            calls: self.calls.saturating_sub(old.calls),
            estimated_calls: self.estimated_calls.saturating_sub(old.estimated_calls),
            variance: (self.variance - old.variance).max(0.0),
            wall_ns: self.wall_ns.since(&old.wall_ns),
            cpu_ns: self.cpu_ns.since(&old.cpu_ns),
            events: events_since(&self.events, &old.events),
            wall_histogram: Vec::new(),
        }
    }

    fn add(&mut self, other: &Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.estimated_calls = self.estimated_calls.saturating_add(other.estimated_calls);
        self.variance += other.variance;
        self.wall_ns.add(&other.wall_ns);
        self.cpu_ns.add(&other.cpu_ns);
        add_events(&mut self.events, &other.events);
    }

    /// The growth of each group that has any.
    pub(super) fn all_since(new: &[Self], old: &[Self]) -> Vec<Self> {
        let old: HashMap<_, _> = old.iter().map(|it| (it.serial, it)).collect();
        let none = Self::default();
        let growth = |group: &Self| {
            let old = old.get(&group.serial).copied().unwrap_or(&none);
            let has_grown = group.calls > old.calls || group.estimated_calls > old.estimated_calls;
            has_grown.then(|| group.since(old))
        };
        new.iter().filter_map(growth).collect()
    }

    pub(super) fn add_all(groups: &mut Vec<Self>, more: Vec<Self>) {
        let key = |group: &Self| Arc::clone(&group.key);
        merge_by_key(groups, more, key, |known, group| known.add(&group));
    }
}

impl Function {
    /// Makes a row for each group. The rows add up to this one: `(other)` has what the groups that
    /// have been retired took with them, and the estimates are scaled to the function's.
    pub fn group_rows(&self) -> Vec<(Arc<GroupKey>, Self)> {
        let mut groups = self.groups.clone();
        Group::add_all(&mut groups, Vec::from_iter(self.rest_of_groups()));
        let unmeasured = self.estimated_calls.saturating_sub(self.calls);
        let mut weights = Vec::from_iter(
            groups
                .iter()
                .map(|it| it.estimated_calls.saturating_sub(it.calls)),
        );
        if weights.iter().all(|weight| *weight == 0) {
            weights = groups.iter().map(|it| it.calls).collect();
        }
        let shares = apportion(unmeasured, &weights);
        let row = |(group, more): (Group, u64)| {
            let measured = Self {
                calls: group.calls,
                estimated_calls: group.calls.saturating_add(more),
                wall_ns: group.wall_ns,
                cpu_ns: group.cpu_ns,
                events: group.events,
                ..self.without_totals()
            };
            (group.key, self.with_marks(measured, group.variance))
        };
        let mut rows = Vec::from_iter(groups.into_iter().zip(shares).map(row));
        if unmeasured > 0 {
            let parts = rows.iter_mut().map(|(_, row)| &mut row.wall_ns);
            scale_to(&self.wall_ns, parts);
            scale_to(
                &self.cpu_ns,
                rows.iter_mut().map(|(_, row)| &mut row.cpu_ns),
            );
            for (name, whole) in &self.events {
                scale_to(
                    whole,
                    rows.iter_mut()
                        .filter_map(|(_, row)| row.events.get_mut(name)),
                );
            }
        }
        rows
    }

    /// The measured calls that are in no group.
    fn rest_of_groups(&self) -> Option<Group> {
        let names = self.groups.first()?.key.0.keys().cloned();
        let mut listed = Group::default();
        self.groups.iter().for_each(|group| listed.add(group));
        let whole = Group {
            key: Arc::new(GroupKey::other(names)),
            calls: self.calls,
            estimated_calls: self.estimated_calls,
            wall_ns: self.wall_ns,
            cpu_ns: self.cpu_ns,
            events: self.events.clone(),
            ..Group::default()
        };
        (listed.calls < self.calls).then(|| whole.since(&listed))
    }

    /// Whether it holds strings that were read from a target.
    pub fn has_strings(&self) -> bool {
        self.groups.iter().any(|it| it.key.has_strings())
            || self.slowest.iter().any(|it| it.keys.has_strings())
    }
}

/// Divides `whole` in proportion to `weights`, so that the parts add up to it.
fn apportion(whole: u64, weights: &[u64]) -> Vec<u64> {
    let all: u128 = weights.iter().copied().map(u128::from).sum();
    let (mut so_far, mut given) = (0.0, 0);
    let part = |weight: &u64| {
        so_far += *weight as f64;
        let until = (whole as f64 * (so_far / (all as f64).max(1.0))).round() as u64;
        until.saturating_sub(std::mem::replace(&mut given, until))
    };
    weights.iter().map(part).collect()
}

/// Scales the estimated sums of `parts`, so that they add up to those of `whole`.
fn scale_to<'a>(whole: &Totals, parts: impl Iterator<Item = &'a mut Totals>) {
    let mut parts = Vec::from_iter(parts);
    let [totals, own] = [Scope::Total, Scope::Own].map(|scope| {
        let weights = Vec::from_iter(parts.iter().map(|it| it.estimate(scope)));
        apportion(whole.estimate(scope), &weights)
    });
    for ((part, total), own) in parts.iter_mut().zip(totals).zip(own) {
        (part.estimated, part.estimated_self) = (total, own);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(calls: u64, each: u64) -> BTreeMap<String, Totals> {
        let totals = Totals {
            calls,
            total: calls * each,
            own: calls * each,
            estimated: calls * each,
            estimated_self: calls * each,
            ..Totals::default()
        };
        [("faults".to_owned(), totals)].into()
    }

    fn group(serial: u64, calls: u64, estimated_calls: u64) -> Group {
        let key = GroupKey([("arg0".into(), KeyValue::Number(serial as i64))].into());
        Group {
            serial,
            key: Arc::new(key),
            calls,
            estimated_calls,
            events: faults(calls, serial),
            ..Group::default()
        }
    }

    #[test]
    fn what_a_retired_group_had_is_in_other() {
        let function = Function {
            calls: 30,
            estimated_calls: 30,
            calls_range: [30; 2],
            events: faults(30, 2),
            groups: vec![group(1, 10, 10), group(2, 10, 10)],
            ..Function::default()
        };
        let rows = function.group_rows();
        let (key, rest) = &rows[2];
        assert!(key.is_other());
        assert_eq!((rest.calls, rest.events["faults"].total), (10, 30));
    }

    #[test]
    fn estimates_add_up_to_the_functions() {
        let mut function = Function {
            calls: 20,
            estimated_calls: 1001,
            events: faults(20, 2),
            groups: vec![group(1, 10, 300), group(3, 10, 600)],
            ..Function::default()
        };
        function.cover_all_calls();
        let rows = function.group_rows();
        let sum = |of: fn(&Function) -> u64| rows.iter().map(|(_, it)| of(it)).sum::<u64>();
        assert_eq!(sum(|it| it.estimated_calls), 1001);
        assert_eq!(sum(|it| it.events["faults"].estimated), 2002);
        assert_eq!(rows[0].1.estimated_calls, 333);
    }

    #[test]
    fn a_targets_string_cannot_pass_for_a_special_value() {
        let values = [OTHER, "\\(other)", "other"].map(KeyValue::from_target);
        assert_eq!(
            values.map(|it| it.to_string()),
            ["\\(other)", "\\\\(other)", "other"]
        );
    }

    #[test]
    fn a_label_has_the_words_of_its_key() {
        assert_eq!(
            label_name("str(pg_parse_query.arg0,24)"),
            "str_pg_parse_query_arg0_24"
        );
        assert_eq!(label_name("0x1c0.arg1"), "at_0x1c0_arg1");
    }
}
