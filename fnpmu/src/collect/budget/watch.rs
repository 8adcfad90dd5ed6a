//! The budget of watchpoints, whose hits trap whether or not a probed function is running.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Bucket;
use crate::kernel::counter::{Counters, LaneSink};

/// Their part of the tightest target's budget.
const PART: f64 = 0.5;

#[derive(Default)]
pub struct WatchBudget {
    /// The bucket, when it was last settled, and the hits until then.
    account: Option<(Bucket, Instant, u64)>,
    due: Option<Instant>,
}

impl WatchBudget {
    /// Switches the watchpoints off and on. Returns what they have cost since the last time, and
    /// when to call again. `budget` is in CPUs, and `price_ns` is of one hit.
    pub fn tend(
        &mut self,
        budget: Option<f64>,
        price_ns: u64,
        counters: &mut Counters,
        sink: &mut dyn LaneSink,
    ) -> Result<(u64, Option<Instant>)> {
        let Some(budget) = budget.filter(|_| counters.has_watchpoints()) else {
            *self = Self::default();
            counters.pause_watchpoints(false, sink)?;
            return Ok((0, None));
        };
        let now = Instant::now();
        if self.due.is_some_and(|due| now < due) {
            return Ok((0, self.due));
        }
        let hits = counters.watchpoint_hits()?;
        let (bucket, settled, before) =
            self.account
                .get_or_insert((Bucket::full(budget * PART), now, hits));
        let cost_ns = hits.saturating_sub(std::mem::replace(before, hits)) * price_ns;
        bucket.set_budget(budget * PART);
        bucket.settle(
            (now - std::mem::replace(settled, now)).as_nanos() as f64,
            cost_ns as f64,
        );

        let paused = bucket.tokens_ns < bucket.capacity_ns() / 4.0;
        counters.pause_watchpoints(paused, sink)?;
        // One thread that does nothing but hit them would empty the bucket in that time.
        let wait_ns = if paused {
            bucket.wait_ns(bucket.capacity_ns() / 2.0)
        } else {
            bucket.tokens_ns
        };
        self.due = Some(now + Duration::from_nanos(wait_ns.max(1e6) as u64));
        Ok((cost_ns, self.due))
    }
}
