//! A token bucket of CPU time.

/// The bucket holds this much time's refill, and starts full.
const SPAN_NS: f64 = 2e9;

/// Ten seconds can spend their own refill and a full bucket. This keeps the two within the budget.
const REFILL: f64 = 0.8;

/// A debt is at most this many bucketfuls. That takes eight seconds to repay,
/// and a longer pause would only leave hot functions without estimates.
const MOST_DEBT: f64 = 4.0;

#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    /// Nanoseconds gained in a nanosecond.
    pub rate: f64,
    /// Below 0 it is a debt, which is paid off before anything else is spent.
    pub tokens_ns: f64,
}

impl Bucket {
    /// `budget` is in CPUs.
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

    /// What is gained while it is full is lost, so a burst is not paid for by the lull before it.
    pub fn settle(&mut self, elapsed_ns: f64, spent_ns: f64) {
        let gained = self.tokens_ns + self.rate * elapsed_ns;
        self.tokens_ns =
            (gained.min(self.capacity_ns()) - spent_ns).max(-MOST_DEBT * self.capacity_ns());
    }

    /// How long until it holds `wanted_ns`.
    pub fn wait_ns(&self, wanted_ns: f64) -> f64 {
        ((wanted_ns - self.tokens_ns) / self.rate).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::Bucket;

    #[test]
    fn the_greediest_spender_stays_within_the_budget_over_ten_seconds() {
        let mut bucket = Bucket::full(0.01);
        bucket.settle(60e9, 0.0);
        let mut spent = 0.0;
        for _ in 0..10_000 {
            let all = bucket.tokens_ns.max(0.0);
            bucket.settle(1e6, all);
            spent += all;
        }
        assert!((0.08e9..=0.1e9).contains(&spent), "{spent}");
    }
}
