//! Turns sums into the per-call values that views show.

use serde::{Deserialize, Serialize};

use super::{Function, Totals, histogram};

/// A function is too short to measure when its own time is under this share of an empty call's:
/// the probes' cost varies by about that much, so what is left after subtracting it is noise.
const SHORTEST_SHARE: f64 = 0.25;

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
    #[serde(rename = "self")]
    pub own: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrected: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrected_self: Option<u64>,
    /// The best estimate of the sum over all calls. `None` if every call was measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated: Option<u64>,
    /// What an empty function reads per call, where that could not be subtracted.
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
            (Scope::Own, None) => Some(self.own),
            // A raw self beside a corrected total would look larger than the total.
            (Scope::Own, Some(corrected)) => self
                .corrected_self
                .or((self.own == self.total).then_some(corrected)),
        }
    }

    pub fn per_call(&self, scope: Scope) -> Option<f64> {
        let sum = self.best(scope).filter(|_| self.calls > 0)?;
        Some(sum as f64 / self.calls as f64)
    }
}

impl Totals {
    pub fn measured(&self) -> Option<Measured> {
        (self.calls > 0).then(|| Measured {
            calls: self.calls,
            total: self.total,
            own: self.own,
            corrected: self.corrected,
            corrected_self: self.corrected_self,
            noise_floor: self.empty_call.filter(|_| self.corrected.is_none()),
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
    /// Whether the function's time is lost in the variation of the probes' own.
    pub fn too_short(&self) -> bool {
        let wall = &self.wall_ns;
        let (Some(mean), Some(empty)) = (wall.per_call(Scope::Total), wall.empty_call) else {
            return false;
        };
        let corrected = wall.corrected.map_or(mean - empty, |_| mean);
        corrected < empty * SHORTEST_SHARE
    }

    /// The probes' mean share of a call's raw wall time, which the histogram includes.
    pub fn wall_bias_ns(&self) -> f64 {
        let wall = &self.wall_ns;
        wall.corrected.map_or(0.0, |corrected| {
            wall.total.saturating_sub(corrected) as f64 / wall.calls.max(1) as f64
        })
    }

    /// A quantile of wall time per call, corrected like the mean so that the two compare.
    pub fn wall_quantile_ns(&self, share: f64) -> Option<f64> {
        let raw = histogram::quantile(&self.wall_histogram, share)?;
        Some((raw - self.wall_bias_ns()).max(0.0))
    }

    /// Whether the probes have seen any call of the function begin or end.
    pub fn was_called(&self) -> bool {
        self.calls > 0 || self.in_flight > 0 || self.dropped.values().any(|count| *count > 0)
    }
}
