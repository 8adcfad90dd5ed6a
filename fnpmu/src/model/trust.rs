//! How far a function's count of calls can be trusted.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{Function, GAP_NOTE};

/// An estimate's range reaches this many standard errors to each side.
const RANGE_ERRORS: f64 = 3.0;

/// How far a count or a sum can be trusted, from most to least.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Quality {
    Exact,
    Estimate,
    AtLeast,
}

impl Quality {
    /// The quality of a count in a file of release 0.1.0, from its range if it has one.
    pub(super) fn of_range(range: Option<[u64; 2]>, calls: u64, notes: &[String]) -> Self {
        match range {
            None => Self::Exact,
            Some(range) if range == [calls; 2] && has_gap(notes) => Self::AtLeast,
            Some(_) => Self::Estimate,
        }
    }
}

fn has_gap(notes: &[String]) -> bool {
    notes.iter().any(|note| note == GAP_NOTE)
}

/// How much of a function the overhead budget lets fnpmu see, from most to least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// Every call is measured.
    #[default]
    Full,
    /// Every call is counted, and those in windows are measured.
    Counted,
    /// Only the calls in windows are seen.
    Sampled,
}

/// What is uncertain about a function's `estimated_calls`. No number here ever falls, so those of
/// an interval are differences.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Uncertainty {
    /// The time for which calls were estimated from windows.
    pub estimated_ns: u64,
    /// The time for which no estimate could be made. With any, the count is a lower bound.
    pub unknown_ns: u64,
    /// The variance that chance gives the estimate, in calls squared.
    pub variance: f64,
    /// One standard error of what does not average out, such as the slowdown in windows, in calls.
    pub bias: f64,
    /// Whether the latest calls still wait for a window, so that the count is a lower bound for now.
    pub is_waiting: bool,
    /// How much time's calls the count lags by. A later interval that catches up reads too high.
    pub lag_ns: u64,
}

impl Uncertainty {
    /// The standard error of the count.
    pub fn stderr(&self) -> f64 {
        (self.variance + self.bias.powi(2)).sqrt()
    }

    pub fn quality(&self) -> Quality {
        if self.unknown_ns > 0 || self.is_waiting {
            Quality::AtLeast
        } else if self.estimated_ns > 0 || self.stderr() > 0.0 {
            Quality::Estimate
        } else {
            Quality::Exact
        }
    }

    /// Subtracts `old`, an earlier state of a count that has since grown by `calls` in `elapsed_ns`.
    pub fn since(&self, old: &Self, calls: u64, elapsed_ns: u64) -> Self {
        let shift = self.lag_ns.abs_diff(old.lag_ns) as f64 / elapsed_ns.max(1) as f64;
        Self {
            estimated_ns: self.estimated_ns.saturating_sub(old.estimated_ns),
            unknown_ns: self.unknown_ns.saturating_sub(old.unknown_ns),
            variance: (self.variance - old.variance).max(0.0),
            bias: (self.bias - old.bias).max(0.0) + shift.min(1.0) * calls as f64,
            ..*self
        }
    }

    /// The uncertainty of the sum of two counts.
    pub(super) fn plus(&self, other: &Self) -> Self {
        Self {
            estimated_ns: self.estimated_ns.saturating_add(other.estimated_ns),
            unknown_ns: self.unknown_ns.saturating_add(other.unknown_ns),
            variance: self.variance + other.variance,
            bias: self.bias + other.bias,
            is_waiting: self.is_waiting || other.is_waiting,
            lag_ns: self.lag_ns.max(other.lag_ns),
        }
    }

    /// The uncertainty of the count multiplied by `factor`.
    pub(super) fn times(&self, factor: f64) -> Self {
        Self {
            variance: self.variance * factor.powi(2),
            bias: self.bias * factor,
            ..*self
        }
    }
}

impl Function {
    /// The quality of `estimated_calls` as a count of the calls in the source.
    pub fn shown_quality(&self) -> Quality {
        self.calls_quality().max(self.code.quality())
    }

    /// How many runs of a coroutine the calls stand for, if its starts are counted.
    pub fn estimated_runs(&self) -> Option<u64> {
        let share = self.starts as f64 / self.calls as f64;
        let runs = match self.calls == self.estimated_calls {
            true => self.starts,
            false => (share.min(1.0) * self.estimated_calls as f64).round() as u64,
        };
        Some(runs).filter(|runs| *runs > 0)
    }

    /// The quality of `estimated_calls` as a count of what the probes could have seen.
    pub fn calls_quality(&self) -> Quality {
        if let Some(uncertainty) = &self.uncertainty {
            return uncertainty.quality();
        }
        let has_range = self.probed_ns < self.watched_ns || self.calls_range != [self.calls; 2];
        let range = has_range.then_some(self.calls_range);
        Quality::of_range(range, self.calls, &self.notes)
    }

    /// The lowest level that the function has had in the time that its totals cover.
    pub fn lowest_level(&self) -> Level {
        let has_unmeasured_calls = self.calls < self.estimated_calls;
        let was_sampled = match (self.calls_quality(), self.uncertainty) {
            (Quality::Exact, _) | (Quality::AtLeast, None) => false,
            (Quality::Estimate, _) => true,
            (Quality::AtLeast, Some(it)) => {
                it.is_waiting || it.estimated_ns > 0 || !has_gap(&self.notes)
            }
        };
        match self.level {
            _ if was_sampled => Level::Sampled,
            Level::Full if has_unmeasured_calls => Level::Counted,
            level => level,
        }
    }

    /// `uncertainty`, or else the nearest to it that the other fields tell.
    pub fn known_uncertainty(&self) -> Uncertainty {
        let quality = self.calls_quality();
        let [low, high] = self.calls_range;
        let off_ns = self.watched_ns.saturating_sub(self.probed_ns).max(1);
        self.uncertainty.unwrap_or(Uncertainty {
            estimated_ns: off_ns * u64::from(quality == Quality::Estimate),
            unknown_ns: off_ns * u64::from(quality == Quality::AtLeast),
            bias: high.saturating_sub(low) as f64 / (2.0 * RANGE_ERRORS),
            ..Uncertainty::default()
        })
    }

    /// The same function, but if its count is a lower bound, that is the low end of its range. Such a
    /// count can include estimates for part of the time, which may be too high.
    pub(super) fn with_safe_bound(&self) -> Cow<'_, Self> {
        let mut function = Cow::Borrowed(self);
        let has_estimates = self.uncertainty.is_some_and(|it| it.stderr() > 0.0);
        if has_estimates && self.calls_quality() == Quality::AtLeast {
            let lowered = function.to_mut();
            lowered.estimated_calls = self.calls_range[0].max(self.calls);
            lowered.cover_all_calls();
        }
        function
    }

    /// Sets `calls_range` from `uncertainty`, if there is one. A lower bound keeps its high end.
    pub(super) fn narrow_range(&mut self) {
        let Some(uncertainty) = self.uncertainty else {
            return;
        };
        let estimate = self.estimated_calls;
        let margin = (RANGE_ERRORS * uncertainty.stderr()).round() as u64;
        let low = estimate.saturating_sub(margin).max(self.calls);
        let mut high = estimate.saturating_add(margin);
        if uncertainty.quality() == Quality::AtLeast {
            high = high.max(self.calls_range[1]);
        }
        self.calls_range = [low.min(estimate), high];
    }
}
