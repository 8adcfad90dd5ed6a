//! Each function's values over time, in a bounded number of slots.

use std::collections::{BTreeMap, HashMap};

use crate::model::{
    Function, FunctionKey, FunctionReport, Interval, OwnedKey, Scope, Totals, rfc3339,
};

/// The history of every function. The time between runs gets no slot, since it could dwarf the
/// runs.
#[derive(Default)]
pub struct Timeline {
    length_ns: u64,
    pub slots: Vec<Slot>,
    histories: Vec<FunctionHistory>,
    by_name: HashMap<OwnedKey, usize>,
    /// Like `by_name`, with the object's path in the key, which is how a report names it.
    by_path: HashMap<OwnedKey, usize>,
}

#[derive(Default)]
pub struct Slot {
    pub from_unix_ns: u64,
    to_unix_ns: u64,
    pub measured_ns: u64,
    pub ends_run: bool,
}

#[derive(Default)]
pub struct FunctionHistory {
    pub rate: Series,
    pub wall: Series,
    pub events: BTreeMap<String, Series>,
    /// How many calls had a raw wall time between each pair of bounds.
    pub histogram: BTreeMap<(u64, u64), f64>,
}

/// A sum and its divisor for each slot.
#[derive(Default)]
pub struct Series(Vec<(f64, f64)>);

impl Timeline {
    pub fn new(length_ns: u64) -> Self {
        Self {
            length_ns,
            ..Self::default()
        }
    }

    pub fn add(&mut self, interval: &Interval, ends_run: bool) {
        // Short runs share a slot.
        let last = self.slots.last();
        if last.is_none_or(|slot| slot.measured_ns > self.length_ns / 2) {
            self.slots.push(Slot {
                from_unix_ns: interval.started_unix_ns,
                ..Slot::default()
            });
        }
        let slot_index = self.slots.len() - 1;
        let slot = &mut self.slots[slot_index];
        slot.to_unix_ns = interval.ended_unix_ns();
        slot.measured_ns = slot.measured_ns.saturating_add(interval.duration_ns);
        slot.ends_run = ends_run;
        for function in &interval.functions {
            let (key, object) = (function.key(), &function.path);
            let index = *self.by_name.entry(key.owned()).or_insert_with(|| {
                self.histories.push(FunctionHistory::default());
                self.histories.len() - 1
            });
            let by_path = FunctionKey { object, ..key };
            self.by_path.insert(by_path.owned(), index);
            self.histories[index].add(slot_index, function, interval.seconds());
        }
    }

    pub fn history(&self, function: &FunctionReport) -> Option<&FunctionHistory> {
        let index = self.by_path.get(&function.key().owned())?;
        Some(&self.histories[*index])
    }

    /// When the timeline begins and ends, in RFC 3339.
    pub fn ends(&self) -> [String; 2] {
        let from = self.slots.first().map(|slot| slot.from_unix_ns);
        let to = self.slots.last().map(|slot| slot.to_unix_ns);
        [from, to].map(|ns| rfc3339(ns.unwrap_or(0)))
    }
}

impl FunctionHistory {
    fn add(&mut self, slot: usize, function: &Function, seconds: f64) {
        // Without probes, no calls seen does not mean that none were made.
        if function.coverage() > 0.0 || function.estimated_calls > 0 {
            let calls = function.estimated_calls as f64;
            self.rate.add(slot, calls, seconds);
        }
        self.wall.add_calls(slot, &function.wall_ns);
        for (name, totals) in &function.events {
            let series = self.events.entry(name.clone()).or_default();
            series.add_calls(slot, totals);
        }
        for bucket in &function.wall_histogram {
            *self.histogram.entry((bucket.from, bucket.to)).or_default() += bucket.count as f64;
        }
    }
}

impl Series {
    fn add(&mut self, slot: usize, sum: f64, divisor: f64) {
        self.0.resize(slot + 1, (0.0, 0.0));
        let (slot_sum, slot_divisor) = &mut self.0[slot];
        *slot_sum += sum;
        *slot_divisor += divisor;
    }

    fn add_calls(&mut self, slot: usize, totals: &Totals) {
        if let Some(sum) = totals.measured().and_then(|it| it.best(Scope::Total)) {
            self.add(slot, sum as f64, totals.calls as f64);
        }
    }

    /// The quotient in `slot`, or `None` if nothing was measured there.
    pub fn value(&self, slot: usize) -> Option<f64> {
        let (sum, divisor) = self.0.get(slot)?;
        (*divisor > 0.0).then(|| sum / divisor)
    }
}
