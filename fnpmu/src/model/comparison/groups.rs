//! Finds the groups that account for the change in a function's mean call.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::{Quantity, Reading, Readings, Row};
use crate::model::GroupKey;

/// The most groups that are listed for one function and quantity.
const MOST_LISTED: usize = 5;
/// A group that moves its function's mean by less than this share of it is not listed.
const LEAST_EFFECT: f64 = 0.001;

#[derive(Clone, Debug, Deserialize)]
pub(super) struct GroupRow {
    key: GroupKey,
    #[serde(flatten)]
    readings: Readings,
}

/// One group's part in the change of its function.
#[derive(Debug)]
pub struct GroupChange {
    pub function: String,
    pub key: GroupKey,
    pub quantity: Quantity,
    /// The group's mean call in the old and the new report, where it had one.
    pub per_call: [Option<f64>; 2],
    /// Its share of the function's calls in each.
    pub share_of_calls: [f64; 2],
    /// What it adds to the function's mean call, beyond what it added before.
    pub effect: f64,
}

impl Reading {
    fn mean(&self) -> f64 {
        (self.per_call).unwrap_or(self.corrected.unwrap_or(self.total) as f64 / self.calls as f64)
    }
}

/// Returns the groups with the largest effects, the one that has raised the mean most first.
pub(super) fn changes(name: &str, rows: [&Row; 2], quantity: &Quantity) -> Vec<GroupChange> {
    let [old_keys, new_keys] =
        rows.map(|row| BTreeSet::from_iter(row.groups.iter().flat_map(|it| it.key.0.keys())));
    if old_keys != new_keys {
        return Vec::new();
    }
    let mut by_key = BTreeMap::<_, [(Option<f64>, f64); 2]>::new();
    for (side, row) in rows.into_iter().enumerate() {
        for group in &row.groups {
            let share = group.readings.all_calls() as f64 / row.readings.all_calls().max(1) as f64;
            by_key.entry(&group.key).or_default()[side] =
                (group.readings.of(quantity).map(Reading::mean), share);
        }
    }
    let means = rows.map(|row| row.readings.of(quantity).map_or(0.0, Reading::mean));
    let change = |(key, sides): (&GroupKey, [(Option<f64>, f64); 2])| {
        let [before, after] = sides.map(|(mean, share)| mean.unwrap_or(0.0) * share);
        ((after - before).abs() > LEAST_EFFECT * means[0].max(means[1])).then(|| GroupChange {
            function: name.to_owned(),
            key: key.clone(),
            quantity: quantity.clone(),
            per_call: sides.map(|(mean, _)| mean),
            share_of_calls: sides.map(|(_, share)| share),
            effect: after - before,
        })
    };
    let mut changes = Vec::from_iter(by_key.into_iter().filter_map(change));
    changes.sort_by(|a, b| b.effect.abs().total_cmp(&a.effect.abs()));
    changes.truncate(MOST_LISTED);
    changes.sort_by(|a, b| b.effect.total_cmp(&a.effect));
    changes
}
