//! Estimates for a function that the budget lets fnpmu probe only part of the time.

use super::{Function, Thread, Totals};

/// The note of a function whose coverage is lowered by something other than the budget.
pub const GAP_NOTE: &str = "Its probes were missing from a process for part of the time. Calls that \
     were made then are neither counted nor estimated.";

impl Function {
    /// The share of the time for which the function was probed.
    pub fn coverage(&self) -> f64 {
        if self.probed_ns >= self.watched_ns {
            return 1.0;
        }
        self.probed_ns as f64 / self.watched_ns as f64
    }

    /// Whether the function's rates and totals are scaled up from the calls that were seen.
    pub fn is_estimate(&self) -> bool {
        self.probed_ns < self.watched_ns || self.calls_range != [self.calls; 2]
    }

    /// `estimated_calls`, or `None` if that is 0 only because the function was never probed.
    pub fn known_calls(&self) -> Option<u64> {
        let unseen = self.probed_ns == 0 && self.watched_ns > 0 && self.estimated_calls == 0;
        (!unseen).then_some(self.estimated_calls)
    }

    /// Scales the estimates from `watched_ns` to `duration_ns`. What was seen stays as it is, and
    /// so do the per-call values and the coverage.
    pub fn prorate(&mut self, duration_ns: u64) {
        if self.watched_ns == 0 {
            return;
        }
        let factor = duration_ns as f64 / self.watched_ns as f64;
        let times = [&mut self.wall_ns, &mut self.cpu_ns];
        let totals = times.into_iter().chain(self.events.values_mut());
        let sums = totals.flat_map(|totals| [&mut totals.estimated, &mut totals.estimated_self]);
        let counts = [&mut self.estimated_calls, &mut self.probed_ns];
        for value in sums.chain(counts).chain(&mut self.calls_range) {
            *value = scaled(*value, factor);
        }
        self.watched_ns = duration_ns;
    }

    /// Makes a row for one thread. The thread's share of the estimates is taken to be its share of
    /// the calls that were seen.
    pub fn part_of(&self, thread: &Thread) -> Self {
        let share = thread.calls as f64 / self.calls.max(1) as f64;
        let estimated_calls = scaled(self.estimated_calls, share);
        let scale_up = |totals: &Totals| {
            let factor = estimated_calls as f64 / thread.calls.max(1) as f64;
            Totals {
                estimated: scaled(totals.estimated, factor),
                estimated_self: scaled(totals.estimated_self, factor),
                ..*totals
            }
        };
        let events = thread.events.iter();
        Self {
            calls: thread.calls,
            estimated_calls,
            calls_range: self.calls_range.map(|bound| scaled(bound, share)),
            probed_ns: self.probed_ns,
            watched_ns: self.watched_ns,
            wall_ns: scale_up(&thread.wall_ns),
            cpu_ns: scale_up(&thread.cpu_ns),
            events: events
                .map(|(name, it)| (name.clone(), scale_up(it)))
                .collect(),
            ..self.without_totals()
        }
    }
}

fn scaled(value: u64, factor: f64) -> u64 {
    (value as f64 * factor).round() as u64
}
