//! Each function's values over time, in a bounded number of slots.

use std::collections::{BTreeMap, HashMap};

use crate::model::{
    Bucket, Function, FunctionKey, FunctionReport, Interval, OwnedKey, Scope, Totals, histogram,
    rfc3339,
};

/// The history of every function. The time between runs gets no slot, since it could dwarf the
/// runs.
#[derive(Default)]
pub struct Timeline {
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
    pub wall_histogram: Vec<Bucket>,
    /// The slot and the seconds of each interval whose count waits for a window, and their calls.
    waiting: Vec<(usize, f64)>,
    waiting_calls: u64,
}

/// A sum and its divisor for each slot.
#[derive(Default)]
pub struct Series(Vec<(f64, f64)>);

impl Timeline {
    /// Adds an interval to the timeline, whose slots are about `length_ns` long.
    pub fn add(&mut self, interval: &Interval, ends_run: bool, length_ns: u64) {
        // Short runs share a slot.
        let last = self.slots.last();
        if last.is_none_or(|slot| slot.measured_ns > length_ns / 2) {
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

    /// The history of a function of the report that covers the same intervals.
    pub fn history(&self, function: &FunctionReport) -> &FunctionHistory {
        &self.histories[self.by_path[&function.key().owned()]]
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
        self.add_rate(slot, function, seconds);
        self.wall.add_calls(slot, &function.wall_ns);
        for (name, totals) in &function.events {
            let series = self.events.entry(name.clone()).or_default();
            series.add_calls(slot, totals);
        }
        let (known, more) = (&self.wall_histogram, &function.wall_histogram);
        self.wall_histogram = histogram::combine(known, more, u64::saturating_add);
    }

    /// Adds an interval's calls. Those that arrive with a window are spread over all the intervals
    /// that have waited for it.
    fn add_rate(&mut self, slot: usize, function: &Function, seconds: f64) {
        self.waiting.push((slot, seconds));
        self.waiting_calls = self.waiting_calls.saturating_add(function.estimated_calls);
        if function.awaits_window() {
            return;
        }
        let calls = std::mem::take(&mut self.waiting_calls) as f64;
        let intervals = std::mem::take(&mut self.waiting);
        let all_seconds: f64 = intervals.iter().map(|(_, seconds)| seconds).sum();
        // Without probes, no calls seen does not mean that none were made.
        if all_seconds > 0.0 && (calls > 0.0 || function.known_calls().is_some()) {
            for (slot, seconds) in intervals {
                self.rate.add(slot, calls * seconds / all_seconds, seconds);
            }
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
        if let Some(mean) = totals.per_call(Scope::Total) {
            let calls = totals.calls_covered(Scope::Total) as f64;
            self.add(slot, mean * calls, calls);
        }
    }

    /// The quotient in `slot`, or `None` if nothing was measured there.
    pub fn value(&self, slot: usize) -> Option<f64> {
        let (sum, divisor) = self.0.get(slot)?;
        (*divisor > 0.0).then(|| sum / divisor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Uncertainty;

    /// The chart of intervals of one second, each with these calls and this uncertainty.
    fn rates(intervals: &[(u64, Uncertainty)]) -> Vec<Option<f64>> {
        let mut history = FunctionHistory::default();
        for (slot, &(estimated_calls, uncertainty)) in intervals.iter().enumerate() {
            let function = Function {
                estimated_calls,
                uncertainty: Some(uncertainty),
                ..Function::default()
            };
            history.add(slot, &function, 1.0);
        }
        Vec::from_iter((0..intervals.len()).map(|slot| history.rate.value(slot)))
    }

    #[test]
    fn a_steady_rate_is_flat_across_a_wait_and_an_unknown_one_is_a_gap() {
        let exact = Uncertainty::default();
        let waiting = Uncertainty {
            is_waiting: true,
            ..exact
        };
        let estimated = Uncertainty {
            estimated_ns: 1,
            ..exact
        };
        let unknown = Uncertainty {
            unknown_ns: 1,
            ..exact
        };
        let steady = Some(210.0);
        assert_eq!(
            rates(&[
                (10, waiting),
                (0, waiting),
                (620, estimated),
                (0, unknown),
                (0, exact)
            ]),
            [steady, steady, steady, None, Some(0.0)]
        );
    }
}
