//! Corrected and estimated totals. They are built up drain by drain, so that they never fall.

mod estimator;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use fnpmu_common::{CPU, Quantity, WALL};

pub(super) use self::estimator::Estimator;
use crate::collect::bias::{ProbeCosts, SELF, TOTAL};
use crate::collect::event_layout::EventLayout;
use crate::collect::sums::Sums;
use crate::model::Totals;

/// After this many drains whose measured calls all lack a `self`, later calls add nothing to it.
/// A caller that outlasts every window never gets a new one.
const MAX_SELF_AGE: u8 = 15;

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
    estimated: [Estimator; 2],
    /// The drains with measured calls since the last one in which a call had a `self`.
    self_age: u8,
}

impl Derived {
    /// For calls that are first seen in a window.
    pub(super) fn in_windows() -> Self {
        Self {
            estimated: [Estimator::in_windows(); 2],
            ..Self::default()
        }
    }

    /// Adds the calls that the probes saw in one drain.
    pub fn add(&mut self, layout: &EventLayout, delta: &Sums, quantity: Quantity) {
        let (counted, with_self) = (delta.counted(quantity), delta.counted_for_self(quantity));
        let values = layout.correct(delta, quantity);
        for (index, calls) in [(TOTAL, counted), (SELF, with_self)] {
            if calls > 0 {
                self.corrected[index].add(values[index]);
                self.estimated[index].add_measured(calls as f64, values[index]);
            }
        }
        self.self_age = match with_self {
            0 => self.self_age.saturating_add(u8::from(counted > 0)),
            _ => 0,
        };

        let left_out = (delta.calls - counted) as f64;
        self.estimated[TOTAL].add_left_out(left_out);
        if let Some(own) = self.recent_self() {
            own.add_left_out(left_out);
            own.add_unprobed((counted - with_self) as f64);
        }
    }

    /// Adds the calls that the probes did not see in one drain. It comes after [`Self::add`].
    pub(super) fn add_unprobed(&mut self, calls: f64) {
        self.estimated[TOTAL].add_unprobed(calls);
        if let Some(own) = self.recent_self() {
            own.add_unprobed(calls);
        }
    }

    /// The estimator of `self`, unless its last measured call is too old to stand for more.
    fn recent_self(&mut self) -> Option<&mut Estimator> {
        let own = &mut self.estimated[SELF];
        if self.self_age > MAX_SELF_AGE {
            own.forget_waiting();
            return None;
        }
        Some(own)
    }

    pub fn totals(&self, sums: &Sums, quantity: Quantity, costs: Option<ProbeCosts>) -> Totals {
        let corrected = costs.map(|_| self.corrected);
        Totals {
            calls: sums.counted(quantity),
            total: sums.total[quantity],
            own: sums.own[quantity],
            without_self: sums.counted(quantity) - sums.counted_for_self(quantity),
            corrected: corrected.map(|sums| sums[TOTAL].shown),
            corrected_self: corrected.map(|sums| sums[SELF].shown),
            empty_call: costs.and_then(|costs| costs.empty_call(sums)),
            noisy: costs.is_some_and(|costs| costs.noisy),
            estimated: self.estimated[TOTAL].sum(),
            estimated_self: self.estimated[SELF].sum(),
            scaled: self.estimated[TOTAL].scaled(),
            scaled_self: self.estimated[SELF].scaled(),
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
