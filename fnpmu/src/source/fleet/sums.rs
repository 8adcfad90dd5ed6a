//! Converts the sums that Prometheus returns into the model's functions.

use std::collections::BTreeMap;

use crate::model::{Function, Totals};

/// The increase of one function's counters. Prometheus extrapolates, so none is a whole number.
#[derive(Debug, Default)]
pub struct Sums {
    /// Whether Prometheus returned a series of calls under this key.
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
    /// Returns `named`, which has only its names and labels, with the totals filled in.
    pub fn into_function(self, named: Function) -> Function {
        let estimated_calls = round_count(self.calls);
        let watched_ns = (self.watched_seconds * 1e9) as u64;
        // A scrape sees totals that are up to one drain old, so the seconds cannot show whether
        // every call was probed. The two counts of calls are equally old, so they can.
        let is_exact = self.probed_calls >= self.calls * (1.0 - 1e-9);
        let probed_ns = ((self.probed_seconds * 1e9) as u64).min(watched_ns.saturating_sub(1));
        let time = |seconds: f64| totals(self.calls, seconds * 1e9, None);
        let event = |(name, sums): (_, EventSums)| (name, totals(sums.calls, sums.total, sums.own));
        let dropped = |(reason, calls)| (reason, round_count(calls));
        Function {
            calls: match is_exact {
                true => estimated_calls,
                false => round_count(self.probed_calls),
            },
            estimated_calls,
            calls_range: [estimated_calls; 2],
            probed_ns: if is_exact { watched_ns } else { probed_ns },
            watched_ns,
            cut_calls: round_count(self.cut_calls),
            wall_ns: self.wall_seconds.map(time).unwrap_or_default(),
            cpu_ns: self.cpu_seconds.map(time).unwrap_or_default(),
            events: self.events.into_iter().map(event).collect(),
            dropped: self.dropped.into_iter().map(dropped).collect(),
            ..named
        }
    }
}

/// Rounds a count. A count above zero becomes at least 1.
fn round_count(value: f64) -> u64 {
    (value.round() as u64).max(u64::from(value > 0.0))
}

/// Rounds `calls`, and scales the sums by the same factor so that the means do not change.
fn totals(calls: f64, total: f64, own: Option<f64>) -> Totals {
    let rounded = round_count(calls);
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
