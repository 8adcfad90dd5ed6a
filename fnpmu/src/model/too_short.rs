//! Tells a function's time from that of its probes, where that can be done.

use super::{Function, Measured, Scope, histogram};

/// A time is too short to measure when it is under this share of what the probes add to it: their
/// cost varies by about that much, so what is left after subtracting it is noise.
const SHORTEST_SHARE: f64 = 0.25;

impl Measured {
    /// Whether this time is lost in the variation of the probes' share that was subtracted from it.
    pub fn is_too_short(&self, scope: Scope) -> bool {
        let raw = match scope {
            Scope::Total => Some(self.total),
            Scope::Own => self.own,
        };
        let sums = self.best(scope).zip(raw);
        sums.is_some_and(|(own, raw)| {
            (own as f64) < raw.saturating_sub(own) as f64 * SHORTEST_SHARE
        })
    }
}

impl Function {
    /// Whether the function's time is lost in the variation of the probes' own.
    pub fn too_short(&self) -> bool {
        let wall = &self.wall_ns;
        let (Some(mean), Some(empty)) = (wall.per_call(Scope::Total), wall.empty_call) else {
            return false;
        };
        let corrected = wall.corrected.map_or(mean - empty, |_| mean);
        let probes = self.wall_bias_ns().max(empty);
        // A few preempted calls raise the mean wall time, but neither the median nor the CPU time.
        let median = histogram::quantile(&self.wall_histogram, 0.5);
        let has_no_median = median.is_some_and(|raw| raw <= probes);
        let on_cpu = self.cpu_ns.per_call(Scope::Total).unwrap_or(corrected);
        corrected < probes * SHORTEST_SHARE || (has_no_median && on_cpu < empty)
    }

    /// The probes' mean share of a call's raw wall time, which the histogram includes.
    pub fn wall_bias_ns(&self) -> f64 {
        let wall = &self.wall_ns;
        wall.corrected.map_or(0.0, |corrected| {
            wall.total.saturating_sub(corrected) as f64 / wall.calls.max(1) as f64
        })
    }

    /// A quantile of wall time per call, corrected like the mean so that the two compare. `None`
    /// if too little is left of it. The probes' share includes that of probed callees, so it can
    /// be far larger on average than in the call at the quantile.
    pub fn wall_quantile_ns(&self, share: f64) -> Option<f64> {
        let (buckets, wall) = (&self.wall_histogram, &self.wall_ns);
        let (raw, bias) = (histogram::quantile(buckets, share)?, self.wall_bias_ns());
        // Within the last bucket, interpolation could pass the longest call.
        let least = histogram::least_longest(buckets, wall.calls, wall.total)? - bias;
        let longest = self
            .slowest
            .iter()
            .map(|it| it.wall_ns as f64)
            .reduce(f64::max);
        let longest = longest.unwrap_or(least);
        let is_one_call = buckets.iter().map(|it| it.count).eq([1]);
        Some(if is_one_call {
            longest
        } else {
            longest.min(raw - bias)
        })
        .filter(|ns| *ns >= (bias * SHORTEST_SHARE).max(1.0))
    }
}
