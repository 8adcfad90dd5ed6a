//! Decides which functions are hot.

use fnpmu_common::FunctionId;

use super::windows::slow_detach_ns;
use super::{Governor, Hot, Phase, QUIET_AT_MOST, REVIEW_NS};
use crate::collect::budget::pace::{Pace, hottest};
use crate::collect::budget::usage::Usage;
use crate::collect::rigging::Scopes;
use crate::kernel::monotonic_ns;

/// The part of the refill that quiet functions are cut back to.
const QUIET_AFTER_CUT: f64 = 0.5;
/// Windows to go by before a function is trusted to have cooled down.
const PROBATION: u32 = 8;
/// What the switch hook adds to a context switch.
const SWITCH_NS: f64 = 50.0;

impl Governor {
    /// Gives windows to the functions that the budget cannot keep probed.
    pub(super) fn look_at_loads(&mut self, low: bool, scopes: &mut Scopes) {
        let Some(bucket) = self.bucket() else { return };
        let elapsed_ns = (self.settled_ns - std::mem::replace(&mut self.looked_ns, self.settled_ns))
            .max(1) as f64;
        self.recent_ns = 0.0;
        let hooks_ns = self.gates.spent_on(FunctionId::NONE);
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
            // Nor are a few samples that happen to come together.
            loads.push(if low && load * elapsed_ns >= bucket.capacity_ns() / 64.0 {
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
        let demoted: Vec<_> = demoted
            .into_iter()
            .map(|index| (*quiet[index].0, loads[index]))
            .collect();
        demoted
            .iter()
            .for_each(|(id, load)| self.demote(*id, *load));
        self.demote_with_enclosing();
        let still_quiet = self
            .functions
            .values()
            .filter(|function| function.hot.is_none());
        self.quiet_load = still_quiet.map(|function| function.load).sum();
        if !demoted.is_empty() {
            let slow = self.regroup(scopes);
            self.unmetered_ns += slow_detach_ns(demoted.iter().map(|(_, load)| load).sum(), slow);
        }
    }

    pub(super) fn demote(&mut self, id: FunctionId, load: f64) {
        let Some(function) = self
            .functions
            .get_mut(&id)
            .filter(|function| function.hot.is_none())
        else {
            return;
        };
        let shut_ns = monotonic_ns();
        self.gates.open_between(id, u64::MAX, shut_ns);
        function.hot = Some(Hot {
            pace: Pace::new(load),
            busy: [None; 3],
            shut_ns,
            phase: Phase::Off { until_ns: shut_ns },
        });
        let hit_rate = load / function.price_ns.max(1.0);
        function.estimate.get_or_insert_default().begin_gap(
            hit_rate,
            !function.shares_probes,
            self.cpus,
        );
    }

    /// Returns how many perf-event uprobes are coming off. A function whose probes cannot be put
    /// back counts as hot, which marks its numbers and tries again.
    fn regroup(&mut self, scopes: &mut Scopes) -> usize {
        let (slow, refused) = scopes.regroup(&|id| self.is_hot(id));
        for id in refused {
            self.demote(
                id,
                self.functions
                    .get(&id)
                    .map_or(0.0, |function| function.load),
            );
        }
        slow
    }

    /// Follows the target's CPU time, and ends the windows of functions that have cooled down.
    pub(super) fn review(&mut self, scopes: &mut Scopes) {
        let elapsed_ns =
            (self.settled_ns - std::mem::replace(&mut self.reviewed_ns, self.settled_ns)) as f64;
        let Some(bucket) = self.bucket() else { return };
        let mut hot: Vec<_> = self
            .functions
            .iter()
            .filter_map(|(id, function)| Some((*id, function.hot.as_ref()?.pace)))
            .collect();
        // With plenty of budget left, there is no need to know how much more there could be.
        if hot.is_empty() && self.cpus <= 1.0 && self.quiet_load < bucket.rate / 4.0 {
            self.usage = Usage::default();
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
        let cooled = self.free_to_promote(cooled.map(|(_, (id, _))| *id).collect());
        self.promote(&cooled, scopes);
    }

    pub(super) fn promote(&mut self, ids: &[FunctionId], scopes: &mut Scopes) {
        let mut gaps = Vec::new();
        for &id in ids {
            self.gates.shut_at(id, monotonic_ns());
            self.close_window(id, scopes);
            self.forget_enclosing_calls(id);
            let Some(function) = self.functions.get_mut(&id) else {
                continue;
            };
            let Some(hot) = function.hot.take() else {
                continue;
            };
            (function.load, function.spent_ns) = (hot.pace.load, self.gates.spent_on(id));
            gaps.push((id, hot.shut_ns));
        }
        if !gaps.is_empty() {
            self.regroup(scopes);
        }
        for (id, shut_ns) in gaps {
            let now_ns = monotonic_ns();
            if !self.is_hot(id) {
                self.gates.open_for_good(id, now_ns);
            }
            if let Some(estimate) = self
                .functions
                .get_mut(&id)
                .and_then(|function| function.estimate.as_mut())
            {
                estimate.end_gap(now_ns.saturating_sub(shut_ns) as f64);
            }
        }
    }
}
