//! Converts the sums that Prometheus returns into the model's functions.

use std::collections::BTreeMap;

use super::query::UNBOUNDED;
use crate::model::{Function, Scaled, Totals, Uncertainty};

/// A function without calls counts as fully probed from this share of the window on. Its seconds
/// fall short of the whole, since a scrape sees totals that are up to one drain old.
const FULL_COVERAGE: f64 = 0.8;

/// The increase of one function's counters. Prometheus extrapolates, so none is a whole number.
#[derive(Debug, Default)]
pub struct Sums {
    /// Whether Prometheus returned a series of calls under this key.
    pub has_calls: bool,
    pub calls: f64,
    /// The largest relative error of the calls. A daemon of release 0.1.0 exports none.
    pub error: Option<f64>,
    pub probed_calls: f64,
    pub probed_seconds: f64,
    pub watched_seconds: f64,
    pub cut_calls: f64,
    pub wall_seconds: Option<f64>,
    pub cpu_seconds: Option<f64>,
    /// The sums of `self`, and the calls of the hosts that know them.
    pub self_wall_seconds: f64,
    pub self_cpu_seconds: f64,
    pub self_time_calls: f64,
    pub events: BTreeMap<String, EventSums>,
    pub dropped: BTreeMap<String, f64>,
}

#[derive(Debug, Default)]
pub struct EventSums {
    pub calls: f64,
    pub total: f64,
    /// The sum of `self`, and the calls of the hosts that know it.
    pub own: f64,
    pub self_calls: f64,
    /// The largest relative error of `total`.
    pub error: f64,
}

impl Sums {
    /// Returns `named`, which has only its names and labels, with the totals filled in.
    pub fn into_function(self, named: Function) -> Function {
        let estimated_calls = round_count(self.calls);
        let watched_ns = (self.watched_seconds * 1e9) as u64;
        // The seconds cannot show that every call was probed. The two counts of calls are equally
        // old, so they can.
        let is_full = match self.calls > 0.0 {
            true => self.probed_calls >= self.calls * (1.0 - 1e-9),
            false => self.probed_seconds >= self.watched_seconds * FULL_COVERAGE,
        };
        let is_full = is_full && self.error.is_none_or(|error| error == 0.0);
        let probed_ns = ((self.probed_seconds * 1e9) as u64).min(watched_ns.saturating_sub(1));
        let uncertainty = |error: f64| match error < UNBOUNDED {
            true => Uncertainty {
                estimated_ns: if error > 0.0 { watched_ns.max(1) } else { 0 },
                bias: error * self.calls,
                ..Uncertainty::default()
            },
            false => Uncertainty {
                unknown_ns: watched_ns.max(1),
                ..Uncertainty::default()
            },
        };
        let time = |seconds: Option<f64>, self_seconds: f64| {
            let sums = EventSums {
                calls: seconds.map_or(0.0, |_| self.calls),
                total: seconds.unwrap_or(0.0) * 1e9,
                own: self_seconds * 1e9,
                self_calls: self.self_time_calls,
                error: 0.0,
            };
            sums.totals()
        };
        let event = |(name, sums): (_, EventSums)| (name, sums.totals());
        let dropped = |(reason, calls)| (reason, round_count(calls));
        Function {
            calls: match is_full {
                true => estimated_calls,
                false => round_count(self.probed_calls),
            },
            estimated_calls,
            calls_range: [estimated_calls; 2],
            uncertainty: self.error.map(uncertainty),
            probed_ns: if is_full { watched_ns } else { probed_ns },
            watched_ns,
            cut_calls: round_count(self.cut_calls),
            wall_ns: time(self.wall_seconds, self.self_wall_seconds),
            cpu_ns: time(self.cpu_seconds, self.self_cpu_seconds),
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

impl EventSums {
    /// Rounds the calls, and scales the sums by the same factor so that the means do not change.
    fn totals(&self) -> Totals {
        let calls = round_count(self.calls);
        if calls == 0 {
            return Totals::default();
        }
        let adjusted = |sum: f64, of: f64| (sum * calls as f64 / of).round() as u64;
        let total = adjusted(self.total, self.calls);
        let own = (self.self_calls > 0.0).then(|| adjusted(self.own, self.self_calls));
        // The daemons have already scaled their sums, so only the error is left to tell.
        let scaled = Scaled {
            calls: 0,
            variance: (self.error * self.total.max(1.0)).powi(2),
        };
        Totals {
            calls,
            total,
            own: own.unwrap_or(0),
            without_self: if own.is_some() { 0 } else { calls },
            corrected: Some(total),
            corrected_self: Some(own.unwrap_or(0)),
            empty_call: None,
            noisy: false,
            estimated: total,
            estimated_self: own.unwrap_or(0),
            scaled,
            scaled_self: scaled,
        }
    }
}
