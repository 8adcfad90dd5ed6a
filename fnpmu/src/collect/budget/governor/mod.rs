//! Keeps one target within its budget: decides which functions are hot, and runs their windows.

mod enclosing;
mod loads;
mod windows;

use std::collections::BTreeMap;
use std::hash::RandomState;
use std::sync::Arc;

use fnpmu_common::FunctionId;

use super::bucket::Bucket;
use super::estimate::Estimate;
use super::pace::Pace;
use super::usage::{Busy, Usage};
use super::{Limits, Statement};
use crate::collect::placement::Placement;
use crate::collect::rigging::Scopes;
use crate::kernel::{Gates, monotonic_ns, thread_cpu_ns};
use crate::plan::Role;

/// How often loads are reviewed. The alarm covers what happens in between.
const REVIEW_NS: u64 = 1_000_000_000;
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
    /// Some hits of its probes are no calls, so their load does not tell how often it is called.
    shares_probes: bool,
    /// What one call costs.
    price_ns: f64,
    /// The meter's reading at the last review, and the load since the ones before.
    spent_ns: u64,
    load: f64,
    hot: Option<Hot>,
    estimate: Option<Estimate>,
}

struct Hot {
    pace: Pace,
    /// When its gate last shut.
    shut_ns: u64,
    /// The target's CPU time when the last window ended, when this one began, and when it ended.
    busy: [Option<Busy>; 3],
    phase: Phase,
}

#[derive(Clone, Copy)]
enum Phase {
    Off {
        until_ns: u64,
    },
    /// The probes are on. After `until_ns` they stay only for calls that began before it.
    On {
        from_ns: u64,
        until_ns: u64,
        fixed_ns: f64,
        /// When its probes went on, and the meter's reading for them then.
        on_ns: u64,
        spent_ns: u64,
    },
}

pub struct Governor {
    gates: Arc<Gates>,
    limits: Limits,
    /// The target's own, and its part of the host's.
    buckets: [Option<Bucket>; 2],
    functions: BTreeMap<FunctionId, Function>,
    /// Those that `--inside` names.
    enclosing: Vec<FunctionId>,
    hooks_spent_ns: u64,
    usage: Usage,
    /// The CPUs that the target has kept busy lately, and at least 1.
    cpus: f64,
    quiet_load: f64,
    /// The times of the last settlement, the last look at the loads and the last review.
    settled_ns: u64,
    looked_ns: u64,
    reviewed_ns: u64,
    /// The meter and the work of fnpmu's threads, as of the last settlement.
    metered_ns: u64,
    work_ns: Option<u64>,
    /// Costs that the meter has not seen, waiting for the next settlement.
    unmetered_ns: f64,
    /// What hits have cost since the last look at the loads.
    recent_ns: f64,
    /// The work of fnpmu's threads since a window was last opened.
    worked_ns: u64,
    spent_ns: Option<f64>,
    allowed_ns: f64,
    dice: RandomState,
    warned: bool,
}

impl Governor {
    pub fn new(gates: Arc<Gates>) -> Self {
        let now_ns = monotonic_ns();
        Self {
            gates,
            limits: Limits::default(),
            buckets: [None; 2],
            functions: BTreeMap::new(),
            enclosing: Vec::new(),
            hooks_spent_ns: 0,
            usage: Usage::default(),
            cpus: 1.0,
            quiet_load: 0.0,
            settled_ns: now_ns,
            looked_ns: now_ns,
            reviewed_ns: now_ns,
            metered_ns: 0,
            work_ns: None,
            unmetered_ns: 0.0,
            recent_ns: 0.0,
            worked_ns: 0,
            spent_ns: None,
            allowed_ns: 0.0,
            dice: RandomState::new(),
            warned: false,
        }
    }

    pub fn set_limits(&mut self, limits: Limits, scopes: &mut Scopes) {
        if self.limits.tightest().is_none() {
            let now_ns = monotonic_ns();
            (
                self.settled_ns,
                self.looked_ns,
                self.reviewed_ns,
                self.work_ns,
            ) = (now_ns, now_ns, now_ns, None);
        }
        self.limits = limits;
        for (bucket, budget) in self.buckets.iter_mut().zip([limits.own, limits.host]) {
            *bucket = budget.map(|budget| bucket.unwrap_or(Bucket::full(budget)));
            bucket
                .iter_mut()
                .zip(budget)
                .for_each(|(bucket, budget)| bucket.set_budget(budget));
        }
        let budgeted = limits.tightest().is_some();
        scopes.set_budgeted(budgeted);
        self.gates.set_prices(if budgeted {
            limits.prices.per_hit()
        } else {
            [0; 3]
        });
        if !budgeted {
            let hot: Vec<_> = self
                .functions
                .keys()
                .copied()
                .filter(|id| self.is_hot(*id))
                .collect();
            self.promote(&hot, scopes);
        }
    }

    pub fn watch(&mut self, placements: &[Arc<Placement>]) {
        let prices = self.limits.prices.per_hit();
        for placement in placements {
            // Its number has been forgotten, and its probes came off only some time after that.
            if !self.functions.contains_key(&placement.function)
                && self.gates.is_stale(placement.function, 0)
            {
                self.discard_open_calls(placement.function);
            }
            let function = self
                .functions
                .entry(placement.function)
                .or_insert_with(|| Function {
                    spent_ns: self.gates.spent_on(placement.function),
                    ..Function::default()
                });
            function.is_go = placement.is_go();
            function.role = placement.role;
            function.shares_probes |= placement.has_idle_hits();
            function.price_ns = placement.price_ns(prices) as f64;
            if placement.role == Role::Encloses && !self.enclosing.contains(&placement.function) {
                self.enclosing.push(placement.function);
            }
        }
        self.demote_with_enclosing();
    }

    pub fn forget(&mut self, id: FunctionId, scopes: &mut Scopes) {
        self.close_window(id, scopes);
        self.functions.remove(&id);
        self.enclosing.retain(|other| *other != id);
        self.gates.open_for_good(id, monotonic_ns());
    }

    /// A hot function's next window does that anyway.
    pub fn discard_open_calls(&self, id: FunctionId) {
        if !self.is_hot(id) {
            self.gates.open_for_good(id, monotonic_ns());
        }
    }

    pub fn is_hot(&self, id: FunctionId) -> bool {
        self.functions
            .get(&id)
            .is_some_and(|function| function.hot.is_some())
    }

    pub fn charge(&mut self, cost_ns: u64) {
        self.unmetered_ns += cost_ns as f64;
    }

    pub fn statement(&mut self) -> Statement {
        let now_ns = monotonic_ns();
        let unseen = self.functions.iter_mut().filter_map(|(id, function)| {
            let gap_ns = function.hot.as_ref().map_or(0, |hot| match hot.phase {
                Phase::Off { .. } => now_ns.saturating_sub(hot.shut_ns),
                Phase::On { from_ns, .. } => from_ns.min(now_ns).saturating_sub(hot.shut_ns),
            });
            Some((*id, function.estimate.as_mut()?.unseen(gap_ns as f64)))
        });
        let unseen = unseen.collect();
        let unsettled_ns = self.gates.spent_ns() - self.metered_ns;
        let allowing = self.budget() * now_ns.saturating_sub(self.settled_ns) as f64;
        Statement {
            spent_ns: self.spent_ns.map(|spent_ns| spent_ns as u64 + unsettled_ns),
            allowed_ns: (self.allowed_ns + allowing) as u64,
            unseen,
        }
    }

    /// Does what is due, and returns when to come again unless the alarm rings first.
    pub fn step(&mut self, scopes: &mut Scopes) -> Option<u64> {
        self.limits.tightest()?;
        self.settle(scopes);
        let now_ns = self.settled_ns;
        let bucket = self.bucket()?;
        let low = bucket.tokens_ns < RESERVE * bucket.capacity_ns();
        if low {
            self.shut_gates(now_ns);
        }
        let review = now_ns >= self.reviewed_ns + REVIEW_NS;
        if review || self.recent_ns >= STRIDE * bucket.capacity_ns() || low && self.recent_ns > 0.0
        {
            self.look_at_loads(low, scopes);
        }
        if review {
            self.review(scopes);
        }
        let hot: Vec<_> = self
            .functions
            .iter()
            .filter(|(_, function)| function.hot.is_some())
            .map(|(id, _)| *id)
            .collect();
        let share = (bucket.rate - self.quiet_load).max(bucket.rate * (1.0 - QUIET_AT_MOST))
            / hot.len() as f64;
        let due = hot
            .into_iter()
            .filter_map(|id| self.tend(id, share, scopes));
        let next_ns = due
            .min()
            .unwrap_or(u64::MAX)
            .min(self.reviewed_ns + REVIEW_NS);

        let bucket = self.bucket()?;
        let room_ns = (bucket.tokens_ns - RESERVE * bucket.capacity_ns())
            .min(STRIDE * bucket.capacity_ns() - self.recent_ns);
        self.gates
            .set_alarm(self.metered_ns + room_ns.max(bucket.capacity_ns() / 16.0) as u64);
        Some(next_ns)
    }

    /// In CPUs.
    fn budget(&self) -> f64 {
        let own = self.limits.own.map(|share| share * self.cpus);
        own.or(self.limits.host).unwrap_or(0.0)
    }

    /// One bucket that is as tight as either.
    fn bucket(&self) -> Option<Bucket> {
        self.buckets.into_iter().flatten().reduce(|a, b| Bucket {
            rate: a.rate.min(b.rate),
            tokens_ns: a.tokens_ns.min(b.tokens_ns),
        })
    }

    /// Pays for all that has happened since the last time.
    fn settle(&mut self, scopes: &Scopes) {
        let (now_ns, metered_ns) = (monotonic_ns(), self.gates.spent_ns());
        let work_ns = scopes.work_ns() + thread_cpu_ns();
        let worked_ns = work_ns - self.work_ns.replace(work_ns).unwrap_or(work_ns);
        let hits_ns = (metered_ns - std::mem::replace(&mut self.metered_ns, metered_ns)) as f64;
        let spent_ns = hits_ns + worked_ns as f64 + std::mem::take(&mut self.unmetered_ns);
        let elapsed_ns = (now_ns - std::mem::replace(&mut self.settled_ns, now_ns)) as f64;
        self.buckets
            .iter_mut()
            .flatten()
            .for_each(|bucket| bucket.settle(elapsed_ns, spent_ns));
        self.recent_ns += hits_ns;
        self.worked_ns += worked_ns;
        *self.spent_ns.get_or_insert(0.0) += spent_ns;
        self.allowed_ns += self.budget() * elapsed_ns;
    }
}
