//! Each function's values over time, in a bounded number of slots.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, UNIX_EPOCH};

use crate::model::{Function, FunctionReport, Interval, Scope, Totals};

/// Slots follow one another without the time between runs, which could dwarf the runs.
pub struct Timeline {
    length_ns: u64,
    pub slots: Vec<Slot>,
    traces: Vec<Trace>,
    places: HashMap<Key, usize>,
    /// A report names an object by the last of its paths, and not by its short name.
    places_by_path: HashMap<Key, usize>,
}

/// Target, object, function and labels.
type Key = ([String; 3], BTreeMap<String, String>);

#[derive(Default)]
pub struct Slot {
    pub from_unix_ns: u64,
    to_unix_ns: u64,
    pub measured_ns: u64,
    pub ends_run: bool,
}

#[derive(Default)]
pub struct Trace {
    pub rate: Series,
    pub wall: Series,
    pub events: BTreeMap<String, Series>,
    /// Calls by the bounds of their raw time.
    pub histogram: BTreeMap<(u64, u64), f64>,
}

/// A sum and its divisor for each slot.
#[derive(Default)]
pub struct Series(Vec<(f64, f64)>);

impl Timeline {
    pub fn new(length_ns: u64) -> Self {
        Self {
            length_ns,
            slots: Vec::new(),
            traces: Vec::new(),
            places: HashMap::new(),
            places_by_path: HashMap::new(),
        }
    }

    pub fn add(&mut self, interval: &Interval, ends_run: bool) {
        // Short runs share a slot.
        if (self.slots.last()).is_none_or(|slot| slot.measured_ns > self.length_ns / 2) {
            self.slots.push(Slot {
                from_unix_ns: interval.started_unix_ns,
                ..Slot::default()
            });
        }
        let index = self.slots.len() - 1;
        let slot = &mut self.slots[index];
        slot.to_unix_ns = interval
            .started_unix_ns
            .saturating_add(interval.duration_ns);
        slot.measured_ns = slot.measured_ns.saturating_add(interval.duration_ns);
        slot.ends_run = ends_run;
        for function in &interval.functions {
            let key = |object: &String| {
                let names = [&function.target, object, &function.function];
                (names.map(String::clone), function.labels.clone())
            };
            let place = *self.places.entry(key(&function.object)).or_insert_with(|| {
                self.traces.push(Trace::default());
                self.traces.len() - 1
            });
            self.places_by_path.insert(key(&function.path), place);
            self.traces[place].add(index, function, interval.seconds());
        }
    }

    pub fn trace(&self, function: &FunctionReport) -> Option<&Trace> {
        let names = [&function.target, &function.object, &function.function];
        let key = (names.map(String::clone), function.labels.clone());
        Some(&self.traces[*self.places_by_path.get(&key)?])
    }

    /// When it begins and ends, in RFC 3339.
    pub fn ends(&self) -> [String; 2] {
        let from = self.slots.first().map(|slot| slot.from_unix_ns);
        let to = self.slots.last().map(|slot| slot.to_unix_ns);
        [from, to].map(|ns| date(ns.unwrap_or(0)))
    }
}

pub fn date(unix_ns: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(unix_ns)).to_string()
}

impl Trace {
    fn add(&mut self, slot: usize, function: &Function, seconds: f64) {
        // Without probes, no calls seen does not mean that none were made.
        if function.coverage() > 0.0 || function.estimated_calls > 0 {
            self.rate
                .add(slot, function.estimated_calls as f64, seconds);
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
        self.0[slot].0 += sum;
        self.0[slot].1 += divisor;
    }

    fn add_calls(&mut self, slot: usize, totals: &Totals) {
        if let Some(sum) = totals.measured().and_then(|it| it.best(Scope::Total)) {
            self.add(slot, sum as f64, totals.calls as f64);
        }
    }

    /// `None` where nothing was measured.
    pub fn value(&self, slot: usize) -> Option<f64> {
        let (sum, divisor) = self.0.get(slot)?;
        (*divisor > 0.0).then(|| sum / divisor)
    }
}
