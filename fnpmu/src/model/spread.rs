//! The standard error of a per-call mean, from batches of unequal size.

/// The mean is the ratio estimator R = Σy / Σx over n batches of x calls and sum y, and its
/// standard error is √(n / (n - 1) · Σ(y - Rx)²) / Σx.
///
/// Sums are kept of d = y - pivot · x, where the pivot is the first batch's mean. Sums of y² would
/// cancel to rounding noise for an event that barely varies.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spread {
    pub batches: u64,
    pivot: f64,
    x: f64,
    d: f64,
    xx: f64,
    xd: f64,
    dd: f64,
}

impl Spread {
    /// A batch without calls says nothing about the mean, and is ignored.
    pub fn add(&mut self, calls: u64, sum: u64) {
        if calls == 0 {
            return;
        }
        let (x, y) = (calls as f64, sum as f64);
        if self.batches == 0 {
            self.pivot = y / x;
        }
        let d = y - self.pivot * x;
        self.batches += 1;
        self.x += x;
        self.d += d;
        self.xx += x * x;
        self.xd += x * d;
        self.dd += d * d;
    }

    pub fn stderr(&self) -> Option<f64> {
        (self.batches >= 2).then(|| {
            let n = self.batches as f64;
            let shift = self.d / self.x;
            let residuals = self.dd - 2.0 * shift * self.xd + shift * shift * self.xx;
            (residuals.max(0.0) * n / (n - 1.0)).sqrt() / self.x
        })
    }
}
