//! What probes cost while they are on, in CPUs.

use super::SECOND_NS;

/// A reading loses all but 1/e of its weight in this time.
const MEMORY_NS: f64 = 2e9;

/// A cost for each nanosecond of watching, with more weight on the recent readings.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    cost_ns: f64,
    watched_ns: f64,
    read_ns: u64,
}

impl Load {
    /// Starts as if `cpus` had been seen for a second, so that one call does not look like a load.
    pub fn settled(cpus: f64, now_ns: u64) -> Self {
        Self::seen_for(cpus, SECOND_NS as f64, now_ns)
    }

    /// Starts with so little weight that the first window outweighs it.
    pub fn guessed(cpus: f64, now_ns: u64) -> Self {
        Self::seen_for(cpus, 1e6, now_ns)
    }

    fn seen_for(cpus: f64, watched_ns: f64, read_ns: u64) -> Self {
        Self {
            cost_ns: cpus * watched_ns,
            watched_ns,
            read_ns,
        }
    }

    pub fn add(&mut self, cost_ns: f64, watched_ns: f64, now_ns: u64) {
        let age_ns = now_ns - std::mem::replace(&mut self.read_ns, now_ns);
        // Where windows are far apart, the last few still count.
        let kept = (-(age_ns as f64) / MEMORY_NS).exp().max(0.5);
        self.cost_ns = self.cost_ns * kept + cost_ns;
        self.watched_ns = self.watched_ns * kept + watched_ns;
    }

    pub fn cpus(&self) -> f64 {
        self.cost_ns / self.watched_ns.max(1.0)
    }
}
