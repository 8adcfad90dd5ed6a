//! Divides one function's totals among the values of its split labels.
//!
//! Raw counts come straight from each thread's row. Estimates are made for the whole function, and
//! their growth is handed out in proportion to what the probes saw last, so the parts add up.

use std::collections::BTreeMap;

use fnpmu_common::{BUCKETS, CPU, MEASURED, Quantity, WALL};

use crate::collect::bias::{SELF, TOTAL};
use crate::collect::drain::RowDelta;
use crate::collect::event_layout::EventLayout;
use crate::collect::sums::{Remapping, Sums};
use crate::collect::totals::wall_buckets;
use crate::model::{Function, Split, Totals};

/// A `total` and a `self` for each measured quantity, and then an entry for the calls.
type PerEstimate<T> = [[T; 2]; MEASURED + 1];
const CALLS: usize = MEASURED;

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
    /// Starts the splits of a function whose totals so far belong to no split.
    pub fn after(function: &Function, layout: &EventLayout) -> Self {
        Self {
            parts: BTreeMap::new(),
            handed_out: estimates(function, layout),
        }
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &Vec<String>> {
        self.parts.keys()
    }

    pub fn has(&self, values: &[String]) -> bool {
        self.parts.contains_key(values)
    }

    pub fn add(&mut self, values: Vec<String>, delta: &RowDelta, now_ns: u64) {
        let part = self.parts.entry(values).or_insert_with(|| Part {
            sums: Sums::default(),
            fresh: Sums::default(),
            histogram: Box::new([0; BUCKETS]),
            weights: Default::default(),
            estimates: Default::default(),
            active_ns: now_ns,
        });
        part.sums = part.sums.plus(&delta.sums);
        part.fresh = part.fresh.plus(&delta.sums);
        part.active_ns = now_ns;
        for (total, more) in part.histogram.iter_mut().zip(&delta.histogram) {
            *total += u64::from(*more);
        }
    }

    pub fn forget_idle(&mut self, since_ns: u64) {
        self.parts.retain(|_, part| part.active_ns >= since_ns);
    }

    pub fn remap(&mut self, remapping: &Remapping) {
        fn moved<T: Copy + Default>(old: PerEstimate<T>, remapping: &Remapping) -> PerEstimate<T> {
            std::array::from_fn(|index| match remapping.get(index) {
                Some(from) => from.map(|from| old[from.0]).unwrap_or_default(),
                None => old[CALLS],
            })
        }
        self.handed_out = moved(self.handed_out, remapping);
        for part in self.parts.values_mut() {
            (part.sums, part.fresh) = (part.sums.moved(remapping), part.fresh.moved(remapping));
            part.weights = moved(part.weights, remapping);
            part.estimates = moved(part.estimates, remapping);
        }
    }

    /// Hands out the growth of `function`, which must include every delta that has been added.
    pub fn divide(&mut self, function: &Function, layout: &EventLayout) -> Vec<Split> {
        let whole = estimates(function, layout);
        for index in layout
            .quantities()
            .map(|quantity| quantity.0)
            .chain([CALLS])
        {
            self.weigh(index, layout);
            for (side, whole) in whole[index].into_iter().enumerate() {
                let weight: f64 = self
                    .parts
                    .values()
                    .map(|part| part.weights[index][side])
                    .sum();
                let delta = whole.saturating_sub(self.handed_out[index][side]) as f64;
                if weight > 0.0 && delta > 0.0 {
                    self.handed_out[index][side] = whole;
                    for part in self.parts.values_mut() {
                        part.estimates[index][side] += delta * part.weights[index][side] / weight;
                    }
                }
            }
        }
        let parts = self.parts.iter_mut().map(|(values, part)| {
            part.fresh = Sums::default();
            part.describe(values, layout)
        });
        parts.collect()
    }

    /// Weighs the parts by their fresh sums. While the probes are off, the last weights stay.
    fn weigh(&mut self, index: usize, layout: &EventLayout) {
        let seen = |part: &Part| match index {
            CALLS => [part.fresh.calls as f64; 2],
            _ => layout
                .correct(&part.fresh, Quantity(index))
                .map(|value| value.max(0.0)),
        };
        for side in 0..2 {
            if self.parts.values().any(|part| seen(part)[side] > 0.0) {
                for part in self.parts.values_mut() {
                    part.weights[index][side] = seen(part)[side];
                }
            }
        }
    }
}

impl Part {
    fn describe(&self, values: &[String], layout: &EventLayout) -> Split {
        let totals = |quantity: Quantity| Totals {
            calls: self.sums.counted(quantity),
            total: self.sums.total[quantity],
            own: self.sums.own[quantity],
            without_self: self.sums.counted(quantity) - self.sums.counted_for_self(quantity),
            estimated: self.estimates[quantity.0][TOTAL].round() as u64,
            estimated_self: self.estimates[quantity.0][SELF].round() as u64,
            ..Totals::default()
        };
        let events = layout.events.iter();
        let events = events.map(|(event, name)| (name.clone(), totals(event.quantity())));
        Split {
            values: values.to_vec(),
            calls: self.sums.calls,
            estimated_calls: self.estimates[CALLS][TOTAL].round() as u64,
            wall_ns: totals(WALL),
            cpu_ns: totals(CPU),
            events: events.collect(),
            wall_histogram: wall_buckets(&self.histogram),
        }
    }
}

fn estimates(function: &Function, layout: &EventLayout) -> PerEstimate<u64> {
    let of = |totals: &Totals| [totals.estimated, totals.estimated_self];
    let mut estimates = PerEstimate::default();
    estimates[WALL.0] = of(&function.wall_ns);
    estimates[CPU.0] = of(&function.cpu_ns);
    estimates[CALLS] = [function.estimated_calls; 2];
    for (event, name) in &layout.events {
        estimates[event.quantity().0] = function.events.get(name).map(of).unwrap_or_default();
    }
    estimates
}
