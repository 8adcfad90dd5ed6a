//! Corrected and estimated totals, built up stretch by stretch so that they never fall.

use crate::collect::bias::Prices;
use crate::collect::legend::Legend;
use crate::collect::sums::Sums;
use crate::model::Totals;

/// Calls that were not measured take the mean of at least this many that were. With fewer, one
/// slow call could stand for thousands.
const LEAST_BASIS: f64 = 256.0;

/// A sum of terms that noise can make negative, shown as a counter that never falls.
#[derive(Clone, Copy, Default)]
pub(super) struct Rising {
    sum: f64,
    pub shown: u64,
}

impl Rising {
    pub fn add(&mut self, term: f64) {
        self.sum += term;
        self.shown = self.shown.max(self.sum.round() as u64);
    }
}

/// What is computed for one lane, stretch by stretch: for `total`, then for `self`.
#[derive(Clone, Copy, Default)]
pub struct Derived {
    corrected: [Rising; 2],
    estimated: [Rising; 2],
    /// Calls in which the lane was left out, waiting for a per-call value to go by.
    waiting: f64,
    /// The per-call values of the latest calls, and how many those are.
    means: [f64; 2],
    basis: f64,
}

impl Derived {
    pub fn add(&mut self, legend: &Legend, stretch: &Sums, lane: usize) {
        self.waiting += stretch.calls as f64;
        let counted = stretch.counted(lane) as f64;
        if counted > 0.0 {
            let missed = std::mem::take(&mut self.waiting) - counted;
            let older = self.basis.min(LEAST_BASIS - counted).max(0.0);
            let values = legend.correct(stretch, lane);
            for (index, value) in values.into_iter().enumerate() {
                self.corrected[index].add(value);
                let mean = (self.means[index] * older + value) / (older + counted);
                self.estimated[index].add(value + mean * missed);
                self.means[index] = mean;
            }
            self.basis = older + counted;
        }
    }

    /// Adds calls that the probes did not see, at the latest per-call values.
    pub(super) fn add_unseen(&mut self, calls: f64) {
        if self.basis == 0.0 {
            self.waiting += calls;
        }
        (0..2).for_each(|index| self.estimated[index].add(self.means[index] * calls));
    }

    pub fn totals(&self, sums: &Sums, lane: usize, prices: Option<Prices>) -> Totals {
        let corrected = prices
            .filter(|prices| prices.repeatable)
            .map(|_| self.corrected);
        Totals {
            calls: sums.counted(lane),
            total: sums.total[lane],
            own: sums.own[lane],
            corrected: corrected.map(|sums| sums[0].shown),
            corrected_self: corrected.map(|sums| sums[1].shown),
            empty_call: prices.and_then(|prices| prices.empty_call(sums)),
            estimated: self.estimated[0].shown,
            estimated_self: self.estimated[1].shown,
        }
    }
}
