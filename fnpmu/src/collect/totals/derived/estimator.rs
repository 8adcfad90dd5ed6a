//! Estimates a sum over all calls from the calls that were measured, with its variance.
//!
//! A batch is the measured calls of one drain. It stands for the unmeasured calls until the next.

use super::Monotonic;
use crate::model::{Scaled, assumed_variance, sum_variance};

/// Calls that were not measured take the mean of at least this many that were. With fewer, one
/// slow call could stand for thousands.
const LEAST_BASIS: f64 = 32.0;
/// The spread between fewer batches than this says too little, so a variance is assumed.
const FEW_BATCHES: u8 = 4;
/// The spread is averaged over about this many of the latest batches.
const SPREAD_BATCHES: u8 = 16;
/// After this many batches without an unprobed call, the function is taken to be fully probed.
const FULL_BATCHES: u8 = 3;

#[derive(Clone, Copy, Default)]
pub struct Estimator {
    sum: Monotonic,
    /// The unmeasured calls that `sum` includes, and the variance that they give it.
    scaled_calls: f64,
    variance: f64,
    /// Unmeasured calls for which there is no mean yet.
    waiting: f64,
    basis: Basis,
    /// The batches since the last unprobed call, if there has been one.
    batches_since_unprobed: Option<u8>,
}

/// What is known of the measured calls that may stand for others. Every function has several of
/// these, so the fields that need no precision are small.
#[derive(Clone, Copy, Default)]
struct Basis {
    /// The mean of the latest calls. `mean_calls` is how many calls those are.
    mean: f64,
    mean_calls: f32,
    all_calls: f32,
    /// The variance of one call, from the spread between the latest `batches` batches.
    spread: f32,
    batches: u8,
    /// The latest batch: its calls, the variance of one, and the calls that it has stood for.
    batch_calls: f32,
    batch_variance: f32,
    stood_for: f32,
}

impl Basis {
    fn add(&mut self, calls: f64, sum: f64) {
        let known = f64::from(self.mean_calls);
        let mut own_spread = 0.0;
        if known > 0.0 {
            own_spread = ((sum / calls - self.mean).powi(2) / (1.0 / calls + 1.0 / known)) as f32;
            self.spread += (own_spread - self.spread) / f32::from(self.batches);
        }
        self.batches = (self.batches + 1).min(SPREAD_BATCHES);
        let older = known.min(LEAST_BASIS - calls).max(0.0);
        self.mean = (self.mean * older + sum) / (older + calls);
        self.mean_calls = (older + calls) as f32;
        self.all_calls += calls as f32;

        // Once there are enough batches, what is assumed is only that an event may have been missed.
        let mean = if self.batches < FEW_BATCHES {
            self.mean
        } else {
            0.0
        };
        let least = assumed_variance(mean, self.all_calls.into()) as f32;
        self.batch_variance = self.spread.max(own_spread).max(least);
        (self.batch_calls, self.stood_for) = (calls as f32, 0.0);
    }

    /// Lets the latest batch stand for more calls, and returns what that adds to the variance.
    fn stand_for(&mut self, calls: f64) -> f64 {
        let before = f64::from(self.stood_for);
        self.stood_for += calls as f32;
        let variance = |all| sum_variance(self.batch_variance.into(), self.batch_calls.into(), all);
        variance(before + calls) - variance(before)
    }
}

impl Estimator {
    /// One whose first batch may stand for unprobed calls.
    pub fn in_windows() -> Self {
        Self {
            batches_since_unprobed: Some(0),
            ..Self::default()
        }
    }

    /// Adds a batch of `calls` calls, which must not be 0.
    pub fn add_measured(&mut self, calls: f64, sum: f64) {
        self.sum.add(sum);
        self.basis.add(calls, sum);
        self.batches_since_unprobed = self.batches_since_unprobed.map(|it| it.saturating_add(1));
        let waiting = std::mem::take(&mut self.waiting);
        self.add_left_out(waiting);
    }

    /// Adds calls that are like the latest measured ones, as when a counter was rotated out.
    pub fn add_left_out(&mut self, calls: f64) {
        if self.basis.batches == 0 {
            self.waiting += calls;
            return;
        }
        self.sum.add(self.basis.mean * calls);
        self.scaled_calls += calls;
        self.variance += self.basis.stand_for(calls);
    }

    /// Adds calls that the budget has left out. Only calls from its windows stand for them: those
    /// from before are often a process's first, which fault in its pages.
    pub fn add_unprobed(&mut self, calls: f64) {
        if calls <= 0.0 {
            return;
        }
        let batches = self.batches_since_unprobed.replace(0);
        if batches.is_none_or(|batches| batches >= FULL_BATCHES) {
            self.basis = Basis::default();
        }
        self.add_left_out(calls);
    }

    /// Leaves the calls that wait for a mean out of the sum for good.
    pub fn forget_waiting(&mut self) {
        self.waiting = 0.0;
    }

    pub fn sum(&self) -> u64 {
        self.sum.shown
    }

    pub fn scaled(&self) -> Scaled {
        Scaled {
            calls: self.scaled_calls.round() as u64,
            variance: self.variance,
        }
    }
}
