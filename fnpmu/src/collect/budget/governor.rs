//! Keeps one target within its budget: decides which functions are hot, and runs their windows.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use fnpmu_common::FunctionId;

use super::bucket::Bucket;
use super::estimate::{Estimate, Window};
use super::pace::{Pace, hottest};
use super::usage::Usage;
use super::{Limits, Statement};
use crate::collect::placement::Placement;
use crate::collect::rigging::Scopes;
use crate::kernel::{Gates, monotonic_ns, thread_cpu_ns};

/// How often loads are reviewed. The alarm covers what happens in between.
const REVIEW_NS: u64 = 1_000_000_000;
/// Parts of the refill: quiet functions may use this much before some get windows, and are then
/// cut back to this much.
const QUIET_AT_MOST: f64 = 0.85;
const QUIET_AFTER_CUT: f64 = 0.5;
/// The part of the bucket that is kept for the time it takes to act on the alarm.
const RESERVE: f64 = 0.2;
/// The alarm also rings each time that this part of the bucket is spent, so that a burst is
/// measured over its own length and not averaged with the lull before it.
const STRIDE: f64 = 0.3;
/// A gate opens this long after its probes are in place, when their first hits are over.
const SETTLE_NS: u64 = 100_000;
/// Calls may stay open this long after their gate has shut, if the budget lasts.
const LINGER_NS: u64 = 2_000_000_000;
/// Windows to go by before a function is trusted to have cooled down.
const PROBATION: u32 = 8;
/// How long each perf-event uprobe goes on trapping, unmetered, while those before it come off.
const SLOW_DETACH_NS: f64 = 50e6;
/// What the switch hook adds to a context switch.
const SWITCH_NS: f64 = 50.0;
/// Hits on Go's scheduler are metered under this number.
const GO_HOOKS: FunctionId = FunctionId(0);

#[derive(Default)]
struct Function {
    is_go: bool,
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
    },
}

pub struct Governor {
    gates: Arc<Gates>,
    limits: Limits,
    /// The target's own, and its part of the host's.
    buckets: [Option<Bucket>; 2],
    functions: BTreeMap<FunctionId, Function>,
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
}

impl Governor {
    pub fn new(gates: Arc<Gates>) -> Self {
        let now_ns = monotonic_ns();
        Self {
            gates,
            limits: Limits::default(),
            buckets: [None; 2],
            functions: BTreeMap::new(),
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
            let function = self
                .functions
                .entry(placement.function)
                .or_insert_with(|| Function {
                    spent_ns: self.gates.spent_on(placement.function),
                    ..Function::default()
                });
            function.is_go = placement.is_go();
            function.price_ns = placement.price_ns(prices) as f64;
        }
    }

    pub fn forget(&mut self, id: FunctionId, scopes: &mut Scopes) {
        self.close_window(id, scopes);
        self.functions.remove(&id);
        self.gates.open_for_good(id, monotonic_ns());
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

    /// Gives windows to the functions that the budget cannot keep probed.
    fn look_at_loads(&mut self, low: bool, scopes: &mut Scopes) {
        let Some(bucket) = self.bucket() else { return };
        let elapsed_ns = (self.settled_ns - std::mem::replace(&mut self.looked_ns, self.settled_ns))
            .max(1) as f64;
        self.recent_ns = 0.0;
        let hooks_ns = self.gates.spent_on(GO_HOOKS);
        let hooks_ns = (hooks_ns - std::mem::replace(&mut self.hooks_spent_ns, hooks_ns)) as f64;
        let mut quiet: Vec<_> = self
            .functions
            .iter_mut()
            .filter(|(_, function)| function.hot.is_none())
            .collect();
        // The hooks come off only with the last Go function, so each of them answers for all.
        let hooks = hooks_ns / elapsed_ns;
        let go_functions = quiet
            .iter()
            .filter(|(_, function)| function.is_go)
            .count()
            .max(1) as f64;
        let hooks = if hooks > QUIET_AFTER_CUT * bucket.rate {
            hooks
        } else {
            hooks / go_functions
        };
        let weight = (elapsed_ns / (2.0 * REVIEW_NS as f64)).min(1.0);
        let mut loads = Vec::new();
        for (id, function) in &mut quiet {
            let spent_ns = self.gates.spent_on(**id);
            let load = (spent_ns - std::mem::replace(&mut function.spent_ns, spent_ns)) as f64
                / elapsed_ns
                + if function.is_go { hooks } else { 0.0 };
            function.load += weight * (load - function.load);
            // A burst that the bucket can take is no reason to give up exact counts.
            loads.push(if low {
                function.load.max(load)
            } else {
                function.load
            });
        }
        let over = loads.iter().sum::<f64>() > QUIET_AT_MOST * bucket.rate;
        let pressed = low || bucket.tokens_ns < bucket.capacity_ns() / 2.0;
        let demoted = if over && pressed {
            hottest(&loads, QUIET_AFTER_CUT * bucket.rate)
        } else {
            Vec::new()
        };
        for &index in &demoted {
            let (id, function) = &mut quiet[index];
            let shut_ns = monotonic_ns();
            self.gates.open_between(**id, u64::MAX, shut_ns);
            function.hot = Some(Hot {
                pace: Pace::new(loads[index]),
                shut_ns,
                phase: Phase::Off { until_ns: shut_ns },
            });
            function.estimate.get_or_insert_default();
        }
        let still_quiet = quiet.iter().filter(|(_, function)| function.hot.is_none());
        self.quiet_load = still_quiet.map(|(_, function)| function.load).sum();
        if !demoted.is_empty() {
            let slow = scopes.regroup(&|id| self.is_hot(id));
            self.unmetered_ns +=
                slow_detach_ns(demoted.iter().map(|index| loads[*index]).sum(), slow);
        }
    }

    /// Follows the target's CPU time, and ends the windows of functions that have cooled down.
    fn review(&mut self, scopes: &mut Scopes) {
        let elapsed_ns =
            (self.settled_ns - std::mem::replace(&mut self.reviewed_ns, self.settled_ns)) as f64;
        let Some(bucket) = self.bucket() else { return };
        let mut hot: Vec<_> = self
            .functions
            .iter()
            .filter_map(|(id, function)| Some((*id, function.hot.as_ref()?.pace)))
            .collect();
        // With plenty of budget left, there is no need to know how much more there could be.
        if hot.is_empty() && self.quiet_load < bucket.rate / 4.0 {
            self.usage.forget_processes();
            return;
        }
        self.cpus = (self.usage.cpu_ns(scopes.pids()) / elapsed_ns - self.quiet_load).max(1.0);
        if let ([Some(own), _], Some(share)) = (&mut self.buckets, self.limits.own) {
            own.set_budget(share * self.cpus);
        }
        if let ([_, Some(host)], Some(budget)) = (&mut self.buckets, self.limits.host) {
            // The hook cannot come off, so it is paid first. Some is left to measure with.
            let hook = self.usage.switches() as f64 * SWITCH_NS / elapsed_ns;
            host.set_budget((budget - hook).max(budget / 10.0));
        }

        hot.retain(|(_, pace)| {
            pace.windows >= PROBATION && bucket.tokens_ns > bucket.capacity_ns() / 2.0
        });
        let loads: Vec<_> = hot.iter().map(|(_, pace)| pace.load).collect();
        let stay = hottest(&loads, QUIET_AFTER_CUT * bucket.rate - self.quiet_load);
        let cooled = hot
            .iter()
            .enumerate()
            .filter(|(index, _)| !stay.contains(index));
        self.promote(&cooled.map(|(_, (id, _))| *id).collect::<Vec<_>>(), scopes);
    }

    fn promote(&mut self, ids: &[FunctionId], scopes: &mut Scopes) {
        let mut gaps = Vec::new();
        for &id in ids {
            self.gates.shut_at(id, monotonic_ns());
            self.close_window(id, scopes);
            let Some(function) = self.functions.get_mut(&id) else {
                continue;
            };
            let Some(hot) = function.hot.take() else {
                continue;
            };
            function.load = hot.pace.load;
            gaps.push((id, hot.shut_ns));
        }
        if !gaps.is_empty() {
            scopes.regroup(&|id| self.is_hot(id));
        }
        for (id, shut_ns) in gaps {
            let now_ns = monotonic_ns();
            self.gates.open_for_good(id, now_ns);
            if let Some(estimate) = self
                .functions
                .get_mut(&id)
                .and_then(|function| function.estimate.as_mut())
            {
                estimate.end_gap(now_ns.saturating_sub(shut_ns) as f64);
            }
        }
    }

    fn shut_gates(&mut self, now_ns: u64) {
        for (id, function) in &mut self.functions {
            if let Some(Hot {
                phase: Phase::On {
                    from_ns, until_ns, ..
                },
                ..
            }) = &mut function.hot
            {
                *until_ns = now_ns.clamp(*from_ns, *until_ns);
                self.gates.shut_at(*id, *until_ns);
            }
        }
    }

    /// Moves a hot function on, and returns when it is next due. `share` is its part of the refill.
    fn tend(&mut self, id: FunctionId, share: f64, scopes: &mut Scopes) -> Option<u64> {
        let (now_ns, bucket) = (monotonic_ns(), self.bucket()?);
        let function = self.functions.get_mut(&id)?;
        let hot = function.hot.as_mut()?;
        match hot.phase {
            Phase::Off { until_ns } if now_ns < until_ns => return Some(until_ns),
            Phase::Off { .. } => {
                let wanted_ns = (RESERVE * bucket.capacity_ns() + hot.pace.cost_ns())
                    .min(0.9 * bucket.capacity_ns());
                let wait_ns = bucket.wait_ns(wanted_ns) as u64;
                if wait_ns > 0 || scopes.is_congested() {
                    // At random, so that those who wait take turns.
                    let until_ns = now_ns + wait_ns + (chance(&self.dice) * 20e6) as u64;
                    hot.phase = Phase::Off { until_ns };
                    return Some(until_ns);
                }
                function.spent_ns = self.gates.spent_on(id);
                scopes.open_window(id);
                let from_ns = monotonic_ns() + SETTLE_NS;
                let until_ns = from_ns + hot.pace.window_ns() as u64;
                self.gates.open_between(id, from_ns, until_ns);
                let fixed_ns =
                    (std::mem::take(&mut self.worked_ns) as f64).min(2.0 * hot.pace.cost_ns());
                hot.phase = Phase::On {
                    from_ns,
                    until_ns,
                    fixed_ns,
                };
                // So that the next function does not count on what this has just taken.
                self.settle(scopes);
                return Some(until_ns);
            }
            Phase::On { until_ns, .. } if now_ns < until_ns => return Some(until_ns),
            // Taking the probes off now would leave out long calls more often than short ones.
            Phase::On { until_ns, .. }
                if self.gates.calls(id).1 > 0
                    && bucket.tokens_ns > 0.0
                    && now_ns < until_ns + LINGER_NS =>
            {
                return Some(now_ns + ((now_ns - until_ns) / 2).max(SETTLE_NS));
            }
            Phase::On { .. } => self.close_window(id, scopes),
        }
        let hot = self.functions.get_mut(&id)?.hot.as_mut()?;
        // A fuller bucket is spent faster, which evens out what the pace has got wrong.
        let share = share * (0.5 + bucket.tokens_ns / bucket.capacity_ns()).clamp(0.5, 1.5);
        let until_ns = now_ns + hot.pace.gap_ns(share, chance(&self.dice)) as u64;
        hot.phase = Phase::Off { until_ns };
        Some(until_ns)
    }

    fn close_window(&mut self, id: FunctionId, scopes: &mut Scopes) {
        let Some(function) = self.functions.get_mut(&id) else {
            return;
        };
        let Some(hot) = &mut function.hot else { return };
        let Phase::On {
            from_ns,
            until_ns,
            fixed_ns,
        } = hot.phase
        else {
            return;
        };
        let now_ns = monotonic_ns();
        let (calls, cut_off) = self.gates.calls(id);
        self.gates.open_between(id, u64::MAX, now_ns);
        let slow = scopes.close_window(id);
        hot.phase = Phase::Off { until_ns: now_ns };
        let until_ns = until_ns.min(now_ns);
        if until_ns <= from_ns {
            return;
        }
        let spent_ns = self.gates.spent_on(id);
        let spent_ns = (spent_ns - std::mem::replace(&mut function.spent_ns, spent_ns)) as f64;
        let open_ns = (until_ns - from_ns) as f64;
        let cost_ns = calls as f64 * function.price_ns;
        let load = cost_ns / open_ns;
        let slow_ns = slow_detach_ns(load, slow);
        self.unmetered_ns += slow_ns;
        hot.pace.learn(
            load,
            fixed_ns + slow_ns + (spent_ns - cost_ns).max(0.0),
            (now_ns - until_ns) as f64,
        );
        let gap_ns = (from_ns - std::mem::replace(&mut hot.shut_ns, until_ns)) as f64;
        let window = Window {
            gap_ns,
            open_ns,
            calls,
            cut_off,
            cost_ns,
            cpus: self.cpus,
        };
        function.estimate.get_or_insert_default().add(window);
    }
}

fn slow_detach_ns(load: f64, probes: usize) -> f64 {
    load * SLOW_DETACH_NS * probes as f64
}

/// Uniform from 0 to 1.
fn chance(dice: &RandomState) -> f64 {
    dice.hash_one(monotonic_ns()) as f64 / u64::MAX as f64
}
