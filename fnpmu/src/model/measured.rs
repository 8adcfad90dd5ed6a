//! Turns sums into the per-call values that views show.

use serde::{Deserialize, Serialize};

use super::snapshot::is_default;
use super::{Function, Totals};

/// Whether probed callees are included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    Total,
    Own,
}

/// A quantity that was measured in at least one call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    /// How many calls the quantity was measured in.
    pub calls: u64,
    pub total: u64,
    /// The sum without probed callees, scaled to `calls`. `None` if no call had a `self`.
    #[serde(rename = "self", skip_serializing_if = "Option::is_none")]
    pub own: Option<u64>,
    /// How many calls `own` comes from, if that is fewer than `calls`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub self_calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrected: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrected_self: Option<u64>,
    /// The best estimate of the sum over all calls. `None` if every call was measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated: Option<u64>,
    /// The mean over all calls, if the measured ones stand for others.
    #[serde(rename = "per_call", skip_serializing_if = "Option::is_none")]
    pub mean: Option<f64>,
    #[serde(rename = "self_per_call", skip_serializing_if = "Option::is_none")]
    pub self_mean: Option<f64>,
    /// Whether unmeasured calls leave the mean uncertain by over 10%.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uncertain: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub self_uncertain: bool,
    /// What an empty function reads per call, where that varies or could not be subtracted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub noise_floor: Option<f64>,
    /// The standard error of the per-call mean.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr: Option<f64>,
    /// How many runs, or stretches between snapshots, `stderr` comes from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub samples: Option<u64>,
}

impl Measured {
    /// The sum over `calls`, corrected where that is possible.
    pub fn best(&self, scope: Scope) -> Option<u64> {
        match (scope, self.corrected) {
            (Scope::Total, corrected) => Some(corrected.unwrap_or(self.total)),
            (Scope::Own, None) => self.own,
            // A raw self beside a corrected total would look larger than the total.
            (Scope::Own, Some(corrected)) => self
                .corrected_self
                .or((self.own == Some(self.total)).then_some(corrected)),
        }
    }

    /// The best sum with callees over all `calls`, of which this may have measured only some.
    pub fn sum_over(&self, calls: u64) -> Option<u64> {
        if self.calls >= calls {
            return self.best(Scope::Total);
        }
        let scaled = self.per_call(Scope::Total)? * calls as f64;
        Some(self.estimated.unwrap_or(scaled.round() as u64))
    }

    /// The mean of a call. That of `self` is never above that of the total.
    pub fn per_call(&self, scope: Scope) -> Option<f64> {
        let sum = self.best(scope).filter(|_| self.calls > 0)?;
        let unweighted = sum as f64 / self.calls as f64;
        Some(match scope {
            Scope::Total => self.mean.unwrap_or(unweighted),
            Scope::Own => f64::min(
                self.self_mean.unwrap_or(unweighted),
                self.per_call(Scope::Total)?,
            ),
        })
    }

    pub fn is_uncertain(&self, scope: Scope) -> bool {
        match scope {
            Scope::Total => self.uncertain,
            Scope::Own => self.self_uncertain,
        }
    }

    /// Whether so much of the reading was the probes' that their effect on the caches, the
    /// predictors and the pipeline, which no correction knows, may matter too.
    pub(super) fn is_disturbed(&self, scope: Scope) -> bool {
        let (raw, best) = match scope {
            Scope::Total => (Some(self.total), self.best(scope)),
            Scope::Own => (self.own, self.best(scope)),
        };
        let kept = best.unwrap_or(0) as f64;
        let removed = raw.unwrap_or(0) as f64 - kept;
        removed.max(self.noise_floor.unwrap_or(0.0) * self.calls as f64) > 0.1 * kept
    }

    /// Shifts the sums so that dividing them by `calls` gives the means over all calls. Otherwise
    /// the calls from before the budget's windows would weigh far too much.
    pub(super) fn reweighted(self) -> Self {
        let shifted = |scope, sum: u64| {
            let wanted = (self.per_call(scope)? * self.calls as f64).round() as u64;
            Some(sum.saturating_add(wanted).saturating_sub(self.best(scope)?))
        };
        let total = shifted(Scope::Total, self.total).unwrap_or(self.total);
        let own = self.own.and_then(|sum| shifted(Scope::Own, sum));
        Self {
            total,
            own: own.map(|own| own.min(total)),
            corrected: self.corrected.and_then(|sum| shifted(Scope::Total, sum)),
            corrected_self: self.corrected_self.and_then(|sum| shifted(Scope::Own, sum)),
            ..self
        }
    }
}

impl Totals {
    pub fn measured(&self) -> Option<Measured> {
        let self_calls = self.calls_in(Scope::Own);
        let over_all_calls = |own: u64, total: u64| match self_calls {
            0 => None,
            _ if self.without_self == 0 => Some(own),
            _ => {
                let scaled = own as f64 * self.calls as f64 / self_calls as f64;
                Some(total.min(scaled.round() as u64))
            }
        };
        let best_total = self.corrected.unwrap_or(self.total);
        (self.calls > 0).then(|| Measured {
            calls: self.calls,
            total: self.total,
            own: over_all_calls(self.own, self.total),
            self_calls: (self.without_self > 0).then_some(self_calls),
            corrected: self.corrected,
            corrected_self: self
                .corrected_self
                .and_then(|own| over_all_calls(own, best_total)),
            mean: self.weighted_mean(Scope::Total),
            self_mean: self.weighted_mean(Scope::Own),
            uncertain: self.is_uncertain(Scope::Total),
            self_uncertain: self.is_uncertain(Scope::Own),
            noise_floor: self
                .empty_call
                .filter(|_| self.noisy || self.corrected.is_none()),
            stderr: self.stderr(Scope::Total),
            ..Measured::default()
        })
    }

    pub fn per_call(&self, scope: Scope) -> Option<f64> {
        self.measured()?.per_call(scope)
    }
}

/// The share of a call's wall time that its thread spent on a CPU.
pub fn on_cpu_share(wall_ns: Option<f64>, cpu_ns: Option<f64>) -> Option<f64> {
    // The two are corrected separately, which can leave CPU time a little above wall time.
    Some((cpu_ns? / wall_ns.filter(|wall| *wall > 0.0)?).min(1.0))
}

impl Function {
    /// Whether the probes have seen any call of the function begin or end.
    pub fn was_called(&self) -> bool {
        self.calls > 0 || self.in_flight > 0 || self.dropped.values().any(|count| *count > 0)
    }
}
