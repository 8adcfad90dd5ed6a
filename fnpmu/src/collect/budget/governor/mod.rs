//! Keeps one target within its budget: decides which functions are hot, and runs their windows.

mod enclosing;
mod loads;
mod windows;

use std::collections::BTreeMap;
use std::hash::RandomState;
use std::sync::Arc;

use fnpmu_common::FunctionId;

use super::bucket::TokenBucket;
use super::estimate::Estimate;
use super::pace::Pace;
use super::usage::{Busy, Usage};
use super::{BudgetStatus, Limits};
use crate::collect::budget::BudgetedProbes;
use crate::collect::placement::Placement;
use crate::kernel::{SharedState, monotonic_ns};
use crate::model::HitCosts;
use crate::plan::Role;

/// How often loads are reviewed. The alarm covers what happens in between.
const REVIEW_NS: u64 = 1_000_000_000;
/// The same, while no probe is hit.
const IDLE_REVIEW_NS: u64 = 10_000_000_000;
/// The part of the refill that quiet functions may use before some get windows.
const QUIET_AT_MOST: f64 = 0.85;
/// The part of the bucket that is kept for the time it takes to act on the alarm.
const RESERVE: f64 = 0.2;
/// The alarm also rings each time that this part of the bucket is spent, so that a burst is
/// measured over its own length and not averaged with the lull before it.
const STRIDE: f64 = 0.3;

#[derive(Default)]
struct Function {
    is_go: bool,
    role: Role,
    /// Whether some hits of its probes are no calls, so that its load does not give its call rate.
    shares_probes: bool,
    /// What the probes of one call cost.
    cost_ns: f64,
    /// The function's meter when loads were last read. `load` is its smoothed rate, in CPUs.
    spent_ns: u64,
    load: f64,
    hot: Option<Hot>,
    estimate: Option<Estimate>,
}

/// The state of a function that is probed only in windows.
struct Hot {
    pace: Pace,
    /// When the function's last window ended.
    window_end_ns: u64,
    busy: BusyReadings,
    phase: Phase,
}

/// The target's CPU time at the edges of a window and of the gap before it.
#[derive(Default)]
struct BusyReadings {
    gap_start: Option<Busy>,
    window_start: Option<Busy>,
    window_end: Option<Busy>,
}

#[derive(Clone, Copy)]
enum Phase {
    Off {
        until_ns: u64,
    },
    /// The probes are attached. After `until_ns` they stay only for calls that began before it.
    On {
        from_ns: u64,
        until_ns: u64,
        fixed_ns: f64,
        /// When the probes were attached. `spent_ns` is what their meter read then.
        on_ns: u64,
        spent_ns: u64,
    },
}

pub struct Governor {
    shared_state: Arc<SharedState>,
    limits: Limits,
    /// The target's own bucket, and its part of the host's.
    buckets: [Option<TokenBucket>; 2],
    functions: BTreeMap<FunctionId, Function>,
    /// The functions that `--inside` names.
    enclosing: Vec<FunctionId>,
    hooks_spent_ns: u64,
    usage: Usage,
    /// The CPUs that the target has kept busy lately, and at least 1.
    cpus: f64,
    quiet_load: f64,
    /// When `charge_costs` last ran. The next two are for `demote_hottest` and `review`.
    charged_ns: u64,
    loads_read_ns: u64,
    reviewed_ns: u64,
    /// The meter when `charge_costs` last ran. `work_ns` is the CPU time of fnpmu's threads then.
    metered_ns: u64,
    work_ns: Option<u64>,
    /// Costs that the meter does not see, which the next `charge_costs` pays.
    unmetered_ns: f64,
    /// What probe hits have cost since loads were last read.
    recent_ns: f64,
    /// The work of fnpmu's threads since a window was last opened.
    worked_ns: u64,
    spent_ns: Option<f64>,
    allowed_ns: f64,
    random: RandomState,
    warned: bool,
}

impl Governor {
    pub fn new(shared_state: Arc<SharedState>) -> Self {
        let now_ns = monotonic_ns();
        Self {
            shared_state,
            limits: Limits::default(),
            buckets: [None; 2],
            functions: BTreeMap::new(),
            enclosing: Vec::new(),
            hooks_spent_ns: 0,
            usage: Usage::default(),
            cpus: 1.0,
            quiet_load: 0.0,
            charged_ns: now_ns,
            loads_read_ns: now_ns,
            reviewed_ns: now_ns,
            metered_ns: 0,
            work_ns: None,
            unmetered_ns: 0.0,
            recent_ns: 0.0,
            worked_ns: 0,
            spent_ns: None,
            allowed_ns: 0.0,
            random: RandomState::new(),
            warned: false,
        }
    }

    pub fn set_limits(&mut self, limits: Limits, links: &mut dyn BudgetedProbes) {
        if self.limits.tightest().is_none() {
            let now_ns = monotonic_ns();
            (self.charged_ns, self.loads_read_ns, self.reviewed_ns) = (now_ns, now_ns, now_ns);
            self.work_ns = None;
        }
        self.limits = limits;
        for (bucket, budget) in self.buckets.iter_mut().zip([limits.own, limits.host]) {
            *bucket = budget.map(|budget| bucket.unwrap_or(TokenBucket::full(budget)));
            bucket
                .iter_mut()
                .zip(budget)
                .for_each(|(bucket, budget)| bucket.set_budget(budget));
        }
        let budgeted = limits.tightest().is_some();
        links.set_budgeted(budgeted);
        self.shared_state.set_hit_costs(if budgeted {
            limits.costs.per_hit()
        } else {
            HitCosts::default()
        });
        if !budgeted {
            let ids = self.functions.keys().copied();
            let hot: Vec<_> = ids.filter(|id| self.is_hot(*id)).collect();
            self.promote(&hot, links);
        }
    }

    pub fn watch(&mut self, placements: &[Arc<Placement>]) {
        let costs = self.limits.costs.per_hit();
        for placement in placements {
            // This id was retired and is being reused. Detaching is asynchronous, so frames may
            // have opened since it was retired: discard them.
            if !self.functions.contains_key(&placement.function)
                && self.shared_state.is_stale(placement.function, 0)
            {
                self.discard_open_calls(placement.function);
            }
            let function = self
                .functions
                .entry(placement.function)
                .or_insert_with(|| Function {
                    spent_ns: self.shared_state.spent_on(placement.function),
                    ..Function::default()
                });
            function.is_go = placement.is_go();
            function.role = placement.role;
            function.shares_probes |= placement.has_idle_hits();
            function.cost_ns = placement.cost_ns(costs) as f64;
            if placement.role == Role::Encloses && !self.enclosing.contains(&placement.function) {
                self.enclosing.push(placement.function);
            }
        }
        self.demote_with_enclosing();
    }

    pub fn forget(&mut self, id: FunctionId, links: &mut dyn BudgetedProbes) {
        self.close_window(id, links);
        self.functions.remove(&id);
        self.enclosing.retain(|other| *other != id);
        self.shared_state.measure_from(id, monotonic_ns());
    }

    /// Discards a function's open calls. A hot one needs nothing: its next window starts afresh.
    pub fn discard_open_calls(&self, id: FunctionId) {
        if !self.is_hot(id) {
            self.shared_state.measure_from(id, monotonic_ns());
        }
    }

    pub fn is_hot(&self, id: FunctionId) -> bool {
        self.functions
            .get(&id)
            .is_some_and(|function| function.hot.is_some())
    }

    pub fn has_hot(&self) -> bool {
        self.functions.values().any(|it| it.hot.is_some())
    }

    pub fn charge(&mut self, cost_ns: u64) {
        self.unmetered_ns += cost_ns as f64;
    }

    pub fn budget_status(&mut self) -> BudgetStatus {
        let now_ns = monotonic_ns();
        let unprobed = self.functions.iter_mut().filter_map(|(id, function)| {
            let gap_ns = function.hot.as_ref().map_or(0, |hot| match hot.phase {
                Phase::Off { .. } => now_ns.saturating_sub(hot.window_end_ns),
                Phase::On { from_ns, .. } => from_ns.min(now_ns).saturating_sub(hot.window_end_ns),
            });
            Some((*id, function.estimate.as_mut()?.unprobed(gap_ns as f64)))
        });
        let unprobed = unprobed.collect();
        let uncharged_ns = self.shared_state.spent_ns() - self.metered_ns;
        let allowing = self.budget() * now_ns.saturating_sub(self.charged_ns) as f64;
        BudgetStatus {
            spent_ns: self.spent_ns.map(|spent_ns| spent_ns as u64 + uncharged_ns),
            allowed_ns: (self.allowed_ns + allowing) as u64,
            unprobed,
        }
    }

    /// Does what is due, and returns when to call again unless the alarm rings first.
    pub fn step(&mut self, links: &mut dyn BudgetedProbes) -> Option<u64> {
        self.limits.tightest()?;
        let metered_ns = self.metered_ns;
        self.charge_costs(links);
        let now_ns = self.charged_ns;
        let bucket = self.bucket()?;
        let low = bucket.tokens_ns < RESERVE * bucket.capacity_ns();
        if low {
            self.end_windows(now_ns);
        }
        let review = now_ns >= self.reviewed_ns + REVIEW_NS;
        if review || self.recent_ns >= STRIDE * bucket.capacity_ns() || low && self.recent_ns > 0.0
        {
            self.demote_hottest(low, links);
        }
        if review {
            self.review(links);
        }
        let hot = self.functions.iter().filter(|(_, it)| it.hot.is_some());
        let hot: Vec<_> = hot.map(|(id, _)| *id).collect();
        let share = (bucket.rate - self.quiet_load).max(bucket.rate * (1.0 - QUIET_AT_MOST))
            / hot.len() as f64;
        let due = hot
            .into_iter()
            .filter_map(|id| self.advance(id, share, links));
        let window_ns = due.min();
        let is_idle = window_ns.is_none() && metered_ns == self.metered_ns && self.cpus <= 1.0;
        let review_ns = self.reviewed_ns + if is_idle { IDLE_REVIEW_NS } else { REVIEW_NS };
        let next_ns = window_ns.map_or(review_ns, |it| it.min(review_ns));

        let bucket = self.bucket()?;
        let room_ns = (bucket.tokens_ns - RESERVE * bucket.capacity_ns())
            .min(STRIDE * bucket.capacity_ns() - self.recent_ns);
        self.shared_state
            .set_alarm(self.metered_ns + room_ns.max(bucket.capacity_ns() / 16.0) as u64);
        Some(next_ns)
    }

    /// The target's current budget, in CPUs.
    fn budget(&self) -> f64 {
        let own = self.limits.own.map(|share| share * self.cpus);
        own.or(self.limits.host).unwrap_or(0.0)
    }

    /// Combines the two buckets into one that is as tight as either.
    fn bucket(&self) -> Option<TokenBucket> {
        self.buckets
            .into_iter()
            .flatten()
            .reduce(|a, b| TokenBucket {
                rate: a.rate.min(b.rate),
                tokens_ns: a.tokens_ns.min(b.tokens_ns),
            })
    }

    /// Takes from the buckets all that has been spent since the last call.
    fn charge_costs(&mut self, links: &dyn BudgetedProbes) {
        let (now_ns, metered_ns) = (monotonic_ns(), self.shared_state.spent_ns());
        let work_ns = links.work_ns();
        let worked_ns = work_ns - self.work_ns.replace(work_ns).unwrap_or(work_ns);
        let hits_ns = (metered_ns - std::mem::replace(&mut self.metered_ns, metered_ns)) as f64;
        let spent_ns = hits_ns + worked_ns as f64 + std::mem::take(&mut self.unmetered_ns);
        let elapsed_ns = (now_ns - std::mem::replace(&mut self.charged_ns, now_ns)) as f64;
        self.buckets
            .iter_mut()
            .flatten()
            .for_each(|bucket| bucket.update(elapsed_ns, spent_ns));
        self.recent_ns += hits_ns;
        self.worked_ns += worked_ns;
        *self.spent_ns.get_or_insert(0.0) += spent_ns;
        self.allowed_ns += self.budget() * elapsed_ns;
    }
}
