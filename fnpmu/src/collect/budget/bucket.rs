//! A token bucket of CPU time.

/// The bucket holds this much time's refill, and starts full.
const SPAN_NS: f64 = 2e9;

/// The refill, as a share of the budget. Any ten seconds can spend their refill and a full bucket.
const REFILL: f64 = 0.8;

/// A debt is at most this many bucketfuls. That takes eight seconds to repay,
/// and a longer pause would only leave hot functions without estimates.
const MAX_DEBT: f64 = 4.0;

#[derive(Clone, Copy, Debug)]
pub struct TokenBucket {
    /// The refill, in nanoseconds of CPU time for each nanosecond.
    pub rate: f64,
    /// What may be spent. Below 0 it is a debt, which is repaid before anything else is spent.
    pub tokens_ns: f64,
}

impl TokenBucket {
    /// Makes a full bucket for a `budget` in CPUs.
    pub fn full(budget: f64) -> Self {
        let rate = budget * REFILL;
        Self {
            rate,
            tokens_ns: rate * SPAN_NS,
        }
    }

    pub fn set_budget(&mut self, budget: f64) {
        self.rate = budget * REFILL;
    }

    pub fn capacity_ns(&self) -> f64 {
        self.rate * SPAN_NS
    }

    /// Refills the bucket, and then takes `spent_ns`. So a lull pays for at most a full bucket.
    pub fn update(&mut self, elapsed_ns: f64, spent_ns: f64) {
        let gained = self.tokens_ns + self.rate * elapsed_ns;
        self.tokens_ns =
            (gained.min(self.capacity_ns()) - spent_ns).max(-MAX_DEBT * self.capacity_ns());
    }

    /// How long until the bucket holds `wanted_ns`.
    pub fn wait_ns(&self, wanted_ns: f64) -> f64 {
        ((wanted_ns - self.tokens_ns) / self.rate).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::TokenBucket;

    #[test]
    fn the_greediest_spender_stays_within_the_budget_over_ten_seconds() {
        let mut bucket = TokenBucket::full(0.01);
        bucket.update(60e9, 0.0);
        let mut spent = 0.0;
        for _ in 0..10_000 {
            let all = bucket.tokens_ns.max(0.0);
            bucket.update(1e6, all);
            spent += all;
        }
        assert!((0.08e9..=0.1e9).contains(&spent), "{spent}");
    }
}
