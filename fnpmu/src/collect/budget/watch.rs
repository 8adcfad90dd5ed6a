//! The budget of watchpoints, whose hits trap whether or not a probed function is running.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::TokenBucket;
use crate::kernel::counter::{CounterListener, Counters};

/// The watchpoints' part of the tightest target's budget.
const PART: f64 = 0.5;

#[derive(Default)]
pub struct WatchBudget {
    state: Option<State>,
    due: Option<Instant>,
}

struct State {
    bucket: TokenBucket,
    updated_at: Instant,
    /// The hits that the bucket has been charged for.
    hits: u64,
}

impl WatchBudget {
    /// Switches the watchpoints off and on. Returns what they have cost since the last call, and
    /// when to call again. `budget` is in CPUs, and `cost_ns` is for one hit.
    pub fn advance(
        &mut self,
        budget: Option<f64>,
        cost_ns: u64,
        counters: &mut Counters,
        listener: &mut dyn CounterListener,
    ) -> Result<(u64, Option<Instant>)> {
        let Some(budget) = budget.filter(|_| counters.has_watchpoints()) else {
            *self = Self::default();
            counters.pause_watchpoints(false, listener)?;
            return Ok((0, None));
        };
        let now = Instant::now();
        if self.due.is_some_and(|due| now < due) {
            return Ok((0, self.due));
        }
        let hits = counters.watchpoint_hits()?;
        let state = self.state.get_or_insert(State {
            bucket: TokenBucket::full(budget * PART),
            updated_at: now,
            hits,
        });
        let cost_ns = hits.saturating_sub(std::mem::replace(&mut state.hits, hits)) * cost_ns;
        let elapsed = now - std::mem::replace(&mut state.updated_at, now);
        let bucket = &mut state.bucket;
        bucket.set_budget(budget * PART);
        bucket.update(elapsed.as_nanos() as f64, cost_ns as f64);

        let paused = bucket.tokens_ns < bucket.capacity_ns() / 4.0;
        counters.pause_watchpoints(paused, listener)?;
        // A thread that only hits watchpoints would empty the bucket in `tokens_ns`.
        let wait_ns = if paused {
            bucket.wait_ns(bucket.capacity_ns() / 2.0)
        } else {
            bucket.tokens_ns
        };
        self.due = Some(now + Duration::from_nanos(wait_ns.max(1e6) as u64));
        Ok((cost_ns, self.due))
    }
}
