//! The budget of watchpoints, whose hits trap whether or not a probed function is running.
//!
//! The collector's thread switches them off and on. It also parses files and writes reports, and
//! while it is busy with that, they stay as they are.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::budget::Ledger;
use crate::kernel::counter::{CounterListener, Counters};
use crate::kernel::monotonic_ns;

/// The watchpoints' part of the tightest target's budget.
const PART: f64 = 0.5;
/// How often paused watchpoints are looked at.
const PAUSE_NS: f64 = 100e6;

#[derive(Default)]
pub struct WatchBudget {
    state: Option<State>,
    due: Option<Instant>,
}

struct State {
    ledger: Ledger,
    /// The hits that the ledger has been charged for.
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
            ledger: Ledger::default(),
            hits,
        });
        let cost_ns = hits.saturating_sub(std::mem::replace(&mut state.hits, hits)) * cost_ns;
        let ledger = &mut state.ledger;
        ledger.budget = budget * PART;
        ledger.spend(monotonic_ns(), cost_ns as f64);

        // What is left must last for the rest of the ten seconds, or the turns would be far apart.
        let room_ns = ledger.room_ns(0.85 * ledger.budget);
        counters.pause_watchpoints(room_ns <= 0.0, listener)?;
        // A thread that only hits watchpoints would use up the room in as much time.
        let wait_ns = if room_ns <= 0.0 { PAUSE_NS } else { room_ns };
        self.due = Some(now + Duration::from_nanos(wait_ns.max(1e6) as u64));
        Ok((cost_ns, self.due))
    }
}
