//! The part of a sum that is scaled up from other calls, and the error that this gives it.

use serde::{Deserialize, Serialize};

use super::{Function, Scope, Totals};

/// A per-call value is marked as uncertain when its standard error is over this share of it.
const UNCERTAIN_SHARE: f64 = 0.1;

/// The calls that an estimated sum includes without having measured them. Neither number ever
/// falls, so those of an interval are differences.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scaled {
    pub calls: u64,
    /// The variance that these calls give the sum.
    pub variance: f64,
}

impl Scaled {
    pub fn since(&self, old: &Self) -> Self {
        Self {
            calls: self.calls.saturating_sub(old.calls),
            variance: (self.variance - old.variance).max(0.0),
        }
    }

    pub(super) fn plus(&self, other: &Self) -> Self {
        Self {
            calls: self.calls.saturating_add(other.calls),
            variance: self.variance + other.variance,
        }
    }

    /// Whether the sum is probably right to the last event, as when one call in a million is missing.
    pub fn is_negligible(&self) -> bool {
        self.variance.sqrt() < 0.5
    }
}

/// The variance of one call's value, for when `calls` calls with this `mean` have shown no spread
/// yet. A rare event varies as a Poisson count, and one that was never seen as if it had been seen
/// once. A larger value is taken to vary by half of itself.
pub fn assumed_variance(mean: f64, calls: f64) -> f64 {
    mean.max(1.0 / calls).max((mean / 2.0).powi(2))
}

/// The variance of a sum over `unmeasured` calls that take the mean of `measured` others.
pub fn sum_variance(call_variance: f64, measured: f64, unmeasured: f64) -> f64 {
    call_variance * unmeasured * (1.0 + unmeasured / measured)
}

impl Totals {
    /// How many calls the total or the `self` was measured in.
    pub fn calls_in(&self, scope: Scope) -> u64 {
        match scope {
            Scope::Total => self.calls,
            Scope::Own => self.calls.saturating_sub(self.without_self),
        }
    }

    pub fn scaled_in(&self, scope: Scope) -> Scaled {
        match scope {
            Scope::Total => self.scaled,
            Scope::Own => self.scaled_self,
        }
    }

    pub fn estimate(&self, scope: Scope) -> u64 {
        match scope {
            Scope::Total => self.estimated,
            Scope::Own => self.estimated_self.min(self.estimated),
        }
    }

    /// How many calls the estimated sum is of.
    pub fn calls_covered(&self, scope: Scope) -> u64 {
        let scaled = self.scaled_in(scope);
        self.calls_in(scope).saturating_add(scaled.calls)
    }

    /// The per-call mean in which each measured call weighs as much as the calls that it stands
    /// for. `None` if none stands for another.
    pub(super) fn weighted_mean(&self, scope: Scope) -> Option<f64> {
        let is_weighted = self.calls_in(scope) > 0 && self.scaled_in(scope).calls > 0;
        is_weighted.then(|| self.estimate(scope) as f64 / self.calls_covered(scope) as f64)
    }

    /// The standard error that unmeasured calls give the per-call mean, if there are any.
    pub(super) fn stderr(&self, scope: Scope) -> Option<f64> {
        let scaled = self.scaled_in(scope);
        let has_error = self.calls_in(scope) > 0 && scaled != Scaled::default();
        has_error.then(|| scaled.variance.sqrt() / self.calls_covered(scope) as f64)
    }

    /// Whether too few calls were measured to give the per-call mean to within 10%.
    pub(super) fn is_uncertain(&self, scope: Scope) -> bool {
        let scaled = self.scaled_in(scope);
        let limit = UNCERTAIN_SHARE * self.estimate(scope) as f64;
        self.calls_in(scope) > 0 && !scaled.is_negligible() && scaled.variance.sqrt() > limit
    }

    /// Makes the estimated sums those of `calls` calls, and keeps the per-call means.
    pub(super) fn cover(&mut self, calls: u64) {
        let [total, own] = [Scope::Total, Scope::Own].map(|scope| self.covering(scope, calls));
        (self.estimated, self.scaled) = total.unwrap_or((self.estimated, self.scaled));
        (self.estimated_self, self.scaled_self) =
            own.unwrap_or((self.estimated_self, self.scaled_self));
    }

    fn covering(&self, scope: Scope, calls: u64) -> Option<(u64, Scaled)> {
        let covered = Some(self.calls_covered(scope)).filter(|covered| *covered != calls)?;
        let (mean, measured) = (self.per_call(scope)?, self.calls_in(scope));
        let call_variance = assumed_variance(mean, measured as f64);
        let more = calls.saturating_sub(covered) as f64;
        let kept = (calls as f64 / covered as f64).min(1.0);
        let scaled = match calls.saturating_sub(measured) {
            0 => Scaled::default(),
            calls => Scaled {
                calls,
                variance: self.scaled_in(scope).variance * kept.powi(2)
                    + sum_variance(call_variance, measured as f64, more),
            },
        };
        Some(((mean * calls as f64).round() as u64, scaled))
    }
}

impl Function {
    fn all_totals(&mut self) -> impl Iterator<Item = &mut Totals> {
        let times = [&mut self.wall_ns, &mut self.cpu_ns];
        times.into_iter().chain(self.events.values_mut())
    }

    /// Makes each estimated sum its per-call mean times `estimated_calls`.
    pub(super) fn cover_all_calls(&mut self) {
        let calls = self.estimated_calls;
        self.all_totals().for_each(|totals| totals.cover(calls));
    }

    /// Makes the count, its range and the sums agree after a subtraction or an addition. A running
    /// sum can lag behind the count while it waits for a window. Totals of release 0.1.0 do not
    /// say which calls they cover, so they stay as they are.
    pub(super) fn reconcile(&mut self) {
        self.narrow_range();
        let (calls, is_budgeted) = (self.estimated_calls, self.uncertainty.is_some());
        for totals in self.all_totals() {
            if is_budgeted || totals.scaled.calls > 0 || totals.without_self > 0 {
                totals.cover(calls);
            }
        }
    }
}
