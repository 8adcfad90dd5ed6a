//! Corrected and estimated totals. They are built up drain by drain, so that they never fall.

use std::collections::BTreeMap;

use fnpmu_common::{CPU, Quantity, WALL};

use crate::collect::bias::{ProbeCosts, SELF, TOTAL};
use crate::collect::event_layout::EventLayout;
use crate::collect::sums::Sums;
use crate::model::Totals;

/// Calls that were not measured take the mean of at least this many that were. With fewer, one
/// slow call could stand for thousands.
const LEAST_BASIS: f64 = 256.0;

/// A sum of terms that noise can make negative, shown as a counter that never falls.
#[derive(Clone, Copy, Default)]
pub(super) struct Monotonic {
    sum: f64,
    pub shown: u64,
}

impl Monotonic {
    pub fn add(&mut self, term: f64) {
        self.sum += term;
        self.shown = self.shown.max(self.sum.round() as u64);
    }
}

/// The values that are computed for one quantity. Each pair is for `total`, then for `self`.
#[derive(Clone, Copy, Default)]
pub struct Derived {
    corrected: [Monotonic; 2],
    estimated: [Monotonic; 2],
    /// Calls in which the quantity was not measured, and for which there is no mean yet.
    waiting: f64,
    /// The per-call values of the latest calls. `basis` is how many calls those are.
    means: [f64; 2],
    basis: f64,
}

impl Derived {
    pub fn add(&mut self, layout: &EventLayout, delta: &Sums, quantity: Quantity) {
        self.waiting += delta.calls as f64;
        let counted = delta.counted(quantity) as f64;
        if counted > 0.0 {
            let missed = std::mem::take(&mut self.waiting) - counted;
            let older = self.basis.min(LEAST_BASIS - counted).max(0.0);
            let values = layout.correct(delta, quantity);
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
    pub(super) fn add_unprobed(&mut self, calls: f64) {
        if self.basis == 0.0 {
            self.waiting += calls;
        }
        (0..2).for_each(|index| self.estimated[index].add(self.means[index] * calls));
    }

    pub fn totals(&self, sums: &Sums, quantity: Quantity, costs: Option<ProbeCosts>) -> Totals {
        let corrected = costs
            .filter(|costs| costs.repeatable)
            .map(|_| self.corrected);
        Totals {
            calls: sums.counted(quantity),
            total: sums.total[quantity],
            own: sums.own[quantity],
            corrected: corrected.map(|sums| sums[TOTAL].shown),
            corrected_self: corrected.map(|sums| sums[SELF].shown),
            empty_call: costs.and_then(|costs| costs.empty_call(sums)),
            estimated: self.estimated[TOTAL].shown,
            estimated_self: self.estimated[SELF].shown,
        }
    }
}

impl EventLayout {
    /// Returns the totals of wall time, of on-CPU time, and of each event that has been counted.
    pub fn totals(
        &self,
        sums: &Sums,
        derived: impl Fn(Quantity) -> Derived,
    ) -> (Totals, Totals, BTreeMap<String, Totals>) {
        let totals =
            |quantity: Quantity| derived(quantity).totals(sums, quantity, self.costs[quantity]);
        let counted = self
            .events
            .iter()
            .filter(|(event, _)| sums.counted(event.quantity()) > 0);
        let events = counted.map(|(event, name)| (name.clone(), totals(event.quantity())));
        (totals(WALL), totals(CPU), events.collect())
    }
}
