//! Estimates for a function that the budget lets fnpmu probe only part of the time.

use super::{Function, Quality, Thread, Uncertainty};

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

    /// Whether some of the function's calls may not have been measured.
    pub fn is_partly_probed(&self) -> bool {
        self.probed_ns < self.watched_ns
            || self.calls < self.estimated_calls
            || self.calls_quality() != Quality::Exact
    }

    /// `estimated_calls`, or `None` if that is 0 only because the calls could not be seen.
    pub fn known_calls(&self) -> Option<u64> {
        let is_unseen = match self.calls_quality() {
            Quality::Exact => false,
            Quality::Estimate => self.probed_ns == 0 && self.uncertainty.is_none(),
            Quality::AtLeast => true,
        };
        Some(self.estimated_calls).filter(|calls| *calls > 0 || !is_unseen)
    }

    /// Whether the latest calls will be added to a later interval, after the next window.
    pub fn awaits_window(&self) -> bool {
        match self.uncertainty {
            Some(uncertainty) => uncertainty.is_waiting,
            None => self.estimated_calls == 0 && self.calls_quality() == Quality::Estimate,
        }
    }

    /// Scales the estimates from `watched_ns` to `duration_ns`. What was seen stays as it is, and
    /// so do the per-call values and the coverage.
    pub fn prorate(&mut self, duration_ns: u64) {
        if self.watched_ns == 0 {
            return;
        }
        let factor = duration_ns as f64 / self.watched_ns as f64;
        let counts = [&mut self.estimated_calls, &mut self.probed_ns];
        for value in counts.into_iter().chain(&mut self.calls_range) {
            *value = scaled(*value, factor);
        }
        self.uncertainty = self.uncertainty.map(|it| it.times(factor));
        self.watched_ns = duration_ns;
        self.cover_all_calls();
    }

    /// Applies the per-call values to the count of `other`, another interval of the same function.
    pub fn take_count_of(&mut self, other: &Self) {
        self.estimated_calls = other.estimated_calls;
        self.calls_range = other.calls_range;
        (self.level, self.uncertainty) = (other.level, other.uncertainty);
        self.cover_all_calls();
    }

    /// Makes a row for one thread. The thread's share of the estimates is taken to be its share of
    /// the calls that were seen.
    pub fn part_of(&self, thread: &Thread) -> Self {
        let share = thread.calls as f64 / self.calls.max(1) as f64;
        // The share comes from a sample, so it has an error even where the whole count is exact.
        let unseen = self.estimated_calls.saturating_sub(self.calls) as f64;
        let variance = unseen * self.estimated_calls as f64 * share * (1.0 - share).max(0.0)
            / self.calls.max(1) as f64;
        let measured = Self {
            calls: thread.calls,
            estimated_calls: scaled(self.estimated_calls, share),
            wall_ns: thread.wall_ns,
            cpu_ns: thread.cpu_ns,
            events: thread.events.clone(),
            ..self.without_totals()
        };
        self.with_marks(measured, variance)
    }

    /// Gives some of its calls its own coverage and errors. Their share adds `variance`.
    pub(super) fn with_marks(&self, mut part: Self, variance: f64) -> Self {
        let share = part.estimated_calls as f64 / self.estimated_calls.max(1) as f64;
        let of_share = Uncertainty {
            variance,
            estimated_ns: u64::from(self.estimated_calls > self.calls),
            ..Uncertainty::default()
        };
        part.calls_range = self.calls_range.map(|bound| scaled(bound, share));
        (part.probed_ns, part.watched_ns) = (self.probed_ns, self.watched_ns);
        if self.uncertainty.is_some() || self.calls_quality() == Quality::AtLeast {
            part.uncertainty = Some(self.known_uncertainty().times(share).plus(&of_share));
        }
        part.narrow_range();
        part.cover_all_calls();
        part
    }
}

fn scaled(value: u64, factor: f64) -> u64 {
    (value as f64 * factor).round() as u64
}
