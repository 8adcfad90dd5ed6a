//! The calls that went unseen in some time.

use super::predictor::Fit;
use crate::model::Uncertainty;

/// Some calls, with what is uncertain about them.
#[derive(Clone, Copy, Default)]
pub struct Guess {
    pub calls: f64,
    pub uncertainty: Uncertainty,
}

impl Guess {
    pub fn estimate(calls: f64, fit: &Fit, wall_ns: f64) -> Self {
        let uncertainty = Uncertainty {
            estimated_ns: wall_ns as u64,
            variance: fit.spread * calls.powi(2),
            bias: fit.bias * calls,
            ..Uncertainty::default()
        };
        Self { calls, uncertainty }
    }

    /// The calls of a period whose window has seen none in `watched_ns`. Those that were `predicted`
    /// may have stopped at any time, and a window misses about one call.
    pub fn until_stop(predicted: f64, watched_ns: f64, wall_ns: f64) -> Self {
        let uncertainty = Uncertainty {
            estimated_ns: wall_ns as u64,
            variance: predicted.powi(2) / 12.0 + (wall_ns / watched_ns).powi(2),
            ..Uncertainty::default()
        };
        let calls = predicted / 2.0;
        Self { calls, uncertainty }
    }

    pub fn at_least(calls: f64, wall_ns: f64) -> Self {
        let uncertainty = Uncertainty {
            unknown_ns: wall_ns as u64,
            ..Uncertainty::default()
        };
        Self { calls, uncertainty }
    }

    pub fn plus(self, other: Self) -> Self {
        let (a, b) = (self.uncertainty, other.uncertainty);
        let uncertainty = Uncertainty {
            estimated_ns: a.estimated_ns + b.estimated_ns,
            unknown_ns: a.unknown_ns + b.unknown_ns,
            variance: a.variance + b.variance,
            bias: a.bias + b.bias,
            ..b
        };
        let calls = self.calls + other.calls;
        Self { calls, uncertainty }
    }
}
