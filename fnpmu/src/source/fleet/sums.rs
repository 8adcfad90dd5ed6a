//! From the sums that Prometheus returns to functions of the model.

use std::collections::BTreeMap;

use crate::model::{Function, Totals};

/// The growth of one function's counters. Prometheus extrapolates, so none is a whole number.
#[derive(Debug, Default)]
pub struct Sums {
    /// Whether there is a series of its calls.
    pub has_calls: bool,
    pub calls: f64,
    pub probed_calls: f64,
    pub probed_seconds: f64,
    pub watched_seconds: f64,
    pub cut_calls: f64,
    pub wall_seconds: Option<f64>,
    pub cpu_seconds: Option<f64>,
    pub events: BTreeMap<String, EventSums>,
    pub dropped: BTreeMap<String, f64>,
}

#[derive(Debug, Default)]
pub struct EventSums {
    pub calls: f64,
    pub total: f64,
    pub own: Option<f64>,
}

impl Sums {
    /// Fills in the numbers of `named`.
    pub fn into_function(self, named: Function) -> Function {
        let estimated_calls = whole(self.calls);
        let watched_ns = (self.watched_seconds * 1e9) as u64;
        // A scrape sees totals that are up to a drain old, which blurs the seconds. The two
        // counts of calls are blurred alike, and so are equal when nothing was missed.
        let is_exact = self.probed_calls >= self.calls * (1.0 - 1e-9);
        let probed_ns = ((self.probed_seconds * 1e9) as u64).min(watched_ns.saturating_sub(1));
        let time = |seconds: Option<f64>| {
            seconds.map_or_else(Totals::default, |seconds| {
                totals(self.calls, seconds * 1e9, None)
            })
        };
        Function {
            calls: if is_exact {
                estimated_calls
            } else {
                whole(self.probed_calls)
            },
            estimated_calls,
            calls_range: [estimated_calls; 2],
            probed_ns: if is_exact { watched_ns } else { probed_ns },
            watched_ns,
            cut_calls: whole(self.cut_calls),
            wall_ns: time(self.wall_seconds),
            cpu_ns: time(self.cpu_seconds),
            events: (self.events.iter())
                .map(|(name, sums)| (name.clone(), totals(sums.calls, sums.total, sums.own)))
                .collect(),
            dropped: (self.dropped.iter())
                .map(|(reason, calls)| (reason.clone(), whole(*calls)))
                .collect(),
            ..named
        }
    }
}

/// What happened at all happened at least once.
fn whole(value: f64) -> u64 {
    (value.round() as u64).max(u64::from(value > 0.0))
}

/// The sums follow the rounding of `calls`, so that their means stay true.
fn totals(calls: f64, total: f64, own: Option<f64>) -> Totals {
    let rounded = whole(calls);
    if rounded == 0 {
        return Totals::default();
    }
    let adjusted = |sum: f64| (sum * rounded as f64 / calls).round() as u64;
    Totals {
        calls: rounded,
        total: adjusted(total),
        own: own.map_or(0, adjusted),
        corrected: Some(adjusted(total)),
        corrected_self: own.map(adjusted),
        empty_call: None,
        estimated: total.round() as u64,
        estimated_self: own.unwrap_or(0.0).round() as u64,
    }
}
