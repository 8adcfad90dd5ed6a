//! Divides one function's totals among the values of its split labels.
//!
//! Raw counts come straight from each thread's row. Estimates are made for the whole function, and
//! their growth is handed out in proportion to what the probes saw last, so the parts add up.

use std::collections::BTreeMap;

use fnpmu_common::{BUCKETS, CLOCKS, CPU, WALL};

use crate::collect::drain::Growth;
use crate::collect::ledger::wall_buckets;
use crate::collect::legend::{Legend, Moves};
use crate::collect::sums::Sums;
use crate::model::{Function, Split, Totals};

/// The estimated quantities: each clock's total and self, and last the calls.
type PerEstimate<T> = [[T; 2]; CLOCKS + 1];
const CALLS: usize = CLOCKS;

struct Part {
    sums: Sums,
    /// What has come in since the estimates were last handed out.
    fresh: Sums,
    histogram: Box<[u64; BUCKETS]>,
    weights: PerEstimate<f64>,
    estimates: PerEstimate<f64>,
    active_ns: u64,
}

#[derive(Default)]
pub struct Splits {
    parts: BTreeMap<Vec<String>, Part>,
    handed_out: PerEstimate<u64>,
}

impl Splits {
    /// For a function whose totals so far belong to no split.
    pub fn after(function: &Function, legend: &Legend) -> Self {
        Self {
            parts: BTreeMap::new(),
            handed_out: estimates(function, legend),
        }
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &Vec<String>> {
        self.parts.keys()
    }

    pub fn has(&self, values: &[String]) -> bool {
        self.parts.contains_key(values)
    }

    pub fn add(&mut self, values: Vec<String>, growth: &Growth, now_ns: u64) {
        let part = self.parts.entry(values).or_insert_with(|| Part {
            sums: Sums::default(),
            fresh: Sums::default(),
            histogram: Box::new([0; BUCKETS]),
            weights: Default::default(),
            estimates: Default::default(),
            active_ns: now_ns,
        });
        part.sums = part.sums.plus(&growth.sums);
        part.fresh = part.fresh.plus(&growth.sums);
        part.active_ns = now_ns;
        for (total, more) in part.histogram.iter_mut().zip(&growth.histogram) {
            *total += u64::from(*more);
        }
    }

    pub fn forget_idle(&mut self, since_ns: u64) {
        self.parts.retain(|_, part| part.active_ns >= since_ns);
    }

    pub fn move_lanes(&mut self, moves: &Moves) {
        fn moved<T: Copy + Default>(old: PerEstimate<T>, moves: &Moves) -> PerEstimate<T> {
            std::array::from_fn(|lane| match moves.get(lane) {
                Some(from) => from.map(|from| old[from]).unwrap_or_default(),
                None => old[CALLS],
            })
        }
        self.handed_out = moved(self.handed_out, moves);
        for part in self.parts.values_mut() {
            (part.sums, part.fresh) = (part.sums.moved(moves), part.fresh.moved(moves));
            part.weights = moved(part.weights, moves);
            part.estimates = moved(part.estimates, moves);
        }
    }

    /// `function` is the whole, which must include all that has been added.
    pub fn divide(&mut self, function: &Function, legend: &Legend) -> Vec<Split> {
        let whole = estimates(function, legend);
        for lane in legend.lanes().chain([CALLS]) {
            self.weigh(lane, legend);
            for (side, whole) in whole[lane].into_iter().enumerate() {
                let weight: f64 = self
                    .parts
                    .values()
                    .map(|part| part.weights[lane][side])
                    .sum();
                let growth = whole.saturating_sub(self.handed_out[lane][side]) as f64;
                if weight > 0.0 && growth > 0.0 {
                    self.handed_out[lane][side] = whole;
                    for part in self.parts.values_mut() {
                        part.estimates[lane][side] += growth * part.weights[lane][side] / weight;
                    }
                }
            }
        }
        let parts = self.parts.iter_mut().map(|(values, part)| {
            part.fresh = Sums::default();
            part.describe(values, legend)
        });
        parts.collect()
    }

    /// While the probes are away nothing is fresh, and the last weights stay.
    fn weigh(&mut self, lane: usize, legend: &Legend) {
        let seen = |part: &Part| match lane {
            CALLS => [part.fresh.calls as f64; 2],
            _ => legend
                .correct(&part.fresh, lane)
                .map(|value| value.max(0.0)),
        };
        for side in 0..2 {
            if self.parts.values().any(|part| seen(part)[side] > 0.0) {
                for part in self.parts.values_mut() {
                    part.weights[lane][side] = seen(part)[side];
                }
            }
        }
    }
}

impl Part {
    fn describe(&self, values: &[String], legend: &Legend) -> Split {
        let totals = |lane: usize| Totals {
            calls: self.sums.counted(lane),
            total: self.sums.total[lane],
            own: self.sums.own[lane],
            estimated: self.estimates[lane][0].round() as u64,
            estimated_self: self.estimates[lane][1].round() as u64,
            ..Totals::default()
        };
        let events = legend
            .events
            .iter()
            .map(|(lane, name)| (name.clone(), totals(*lane)));
        Split {
            values: values.to_vec(),
            calls: self.sums.calls,
            estimated_calls: self.estimates[CALLS][0].round() as u64,
            wall_ns: totals(WALL),
            cpu_ns: totals(CPU),
            events: events.collect(),
            wall_histogram: wall_buckets(&self.histogram),
        }
    }
}

fn estimates(function: &Function, legend: &Legend) -> PerEstimate<u64> {
    let of = |totals: &Totals| [totals.estimated, totals.estimated_self];
    let mut estimates = PerEstimate::default();
    estimates[WALL] = of(&function.wall_ns);
    estimates[CPU] = of(&function.cpu_ns);
    estimates[CALLS] = [function.estimated_calls; 2];
    for (lane, name) in &legend.events {
        estimates[*lane] = function.events.get(name).map(of).unwrap_or_default();
    }
    estimates
}
