//! Decides which functions are hot.

use fnpmu_common::{FunctionId, OverheadMeter};

use super::windows::slow_detach_ns;
use super::{BusyReadings, Governor, Hot, Phase, QUIET_AT_MOST, REVIEW_NS};
use crate::collect::budget::BudgetedProbes;
use crate::collect::budget::pace::{Pace, hottest};
use crate::collect::budget::usage::{Busy, Usage};
use crate::kernel::monotonic_ns;

/// The part of the refill that quiet functions are cut back to.
const QUIET_AFTER_CUT: f64 = 0.5;
/// How many windows a function must have had before it can become quiet again.
const MIN_WINDOWS: u32 = 8;
/// What the switch hook adds to a context switch.
const SWITCH_NS: f64 = 50.0;

impl Governor {
    /// Makes hot the functions that the budget cannot keep probed. `low`: the bucket is low.
    pub(super) fn demote_hottest(&mut self, low: bool, links: &mut dyn BudgetedProbes) {
        let Some(bucket) = self.bucket() else { return };
        let elapsed_ns = (self.charged_ns
            - std::mem::replace(&mut self.loads_read_ns, self.charged_ns))
        .max(1) as f64;
        self.recent_ns = 0.0;
        let hooks_ns = self.shared_state.spent_on(FunctionId::NONE);
        let hooks_ns = (hooks_ns - std::mem::replace(&mut self.hooks_spent_ns, hooks_ns)) as f64;
        let mut quiet: Vec<_> = self
            .functions
            .iter_mut()
            .filter(|(_, function)| function.hot.is_none())
            .collect();
        // Go's scheduler hooks come off only with the last Go function. If they alone are too
        // costly, each Go function is charged for all of them. Otherwise they share the cost.
        let hooks = hooks_ns / elapsed_ns;
        let go_functions = quiet.iter().filter(|(_, it)| it.is_go).count().max(1) as f64;
        let hooks = if hooks > QUIET_AFTER_CUT * bucket.rate {
            hooks
        } else {
            hooks / go_functions
        };
        let weight = (elapsed_ns / (2.0 * REVIEW_NS as f64)).min(1.0);
        let mut loads = Vec::new();
        for (id, function) in &mut quiet {
            let spent_ns = self.shared_state.spent_on(**id);
            let load = (spent_ns - std::mem::replace(&mut function.spent_ns, spent_ns)) as f64
                / elapsed_ns
                + if function.is_go { hooks } else { 0.0 };
            function.load += weight * (load - function.load);
            // Go by the latest load only if the bucket is low, and the load is more than a few
            // samples. A burst that the bucket can take is no reason to give up exact counts.
            let few_samples_ns = 2.0 * f64::from(OverheadMeter::SAMPLING) * function.cost_ns;
            let least_ns = few_samples_ns.max(bucket.capacity_ns() / 64.0);
            loads.push(if low && load * elapsed_ns >= least_ns {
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
        let still_quiet = self.functions.values().filter(|it| it.hot.is_none());
        self.quiet_load = still_quiet.map(|function| function.load).sum();
        if !demoted.is_empty() {
            let slow = self.regroup(links);
            self.unmetered_ns += slow_detach_ns(demoted.iter().map(|(_, load)| load).sum(), slow);
        }
    }

    pub(super) fn demote(&mut self, id: FunctionId, load: f64) {
        let Some(function) = self.functions.get_mut(&id).filter(|it| it.hot.is_none()) else {
            return;
        };
        let window_end_ns = monotonic_ns();
        self.shared_state
            .measure_between(id, u64::MAX, window_end_ns);
        function.hot = Some(Hot {
            pace: Pace::new(load),
            busy: BusyReadings {
                window_end: Some(Busy::now(&self.shared_state)),
                ..BusyReadings::default()
            },
            window_end_ns,
            phase: Phase::Off {
                until_ns: window_end_ns,
            },
        });
        let hit_rate = load / function.cost_ns.max(1.0);
        function.estimate.get_or_insert_default().begin_gap(
            hit_rate,
            !function.shares_probes,
            self.cpus,
        );
    }

    /// Rebuilds the link sets, and returns how many perf-event uprobes are being detached. A
    /// function whose probes the kernel refuses becomes hot: it is estimated, and tried again.
    fn regroup(&mut self, links: &mut dyn BudgetedProbes) -> usize {
        let (slow, refused) = links.regroup(&|id| self.is_hot(id));
        for id in refused {
            let load = self.functions.get(&id).map_or(0.0, |it| it.load);
            self.demote(id, load);
        }
        slow
    }

    /// Scales the budget to the target's CPU time, and makes quiet the functions that have cooled.
    pub(super) fn review(&mut self, links: &mut dyn BudgetedProbes) {
        let elapsed_ns =
            (self.charged_ns - std::mem::replace(&mut self.reviewed_ns, self.charged_ns)) as f64;
        let Some(bucket) = self.bucket() else { return };
        let mut hot: Vec<_> = self
            .functions
            .iter()
            .filter_map(|(id, function)| Some((*id, function.hot.as_ref()?.pace)))
            .collect();
        // Skip reading the target's CPU time while under a quarter of the budget is in use.
        if hot.is_empty() && self.cpus <= 1.0 && self.quiet_load < bucket.rate / 4.0 {
            self.usage = Usage::default();
            return;
        }
        self.cpus =
            (self.usage.cpu_ns(links.pids().into_iter()) / elapsed_ns - self.quiet_load).max(1.0);
        if let ([Some(own), _], Some(share)) = (&mut self.buckets, self.limits.own) {
            own.set_budget(share * self.cpus);
        }
        if let ([_, Some(host)], Some(budget)) = (&mut self.buckets, self.limits.host) {
            // The switch hook cannot be detached, so it is paid first. Probes keep a tenth.
            let hook = self.usage.switches() as f64 * SWITCH_NS / elapsed_ns;
            host.set_budget((budget - hook).max(budget / 10.0));
        }

        hot.retain(|(_, pace)| {
            pace.windows >= MIN_WINDOWS && bucket.tokens_ns > bucket.capacity_ns() / 2.0
        });
        let loads: Vec<_> = hot.iter().map(|(_, pace)| pace.load).collect();
        let stay = hottest(&loads, QUIET_AFTER_CUT * bucket.rate - self.quiet_load);
        let cooled = hot
            .iter()
            .enumerate()
            .filter(|(index, _)| !stay.contains(index));
        let cooled = self.free_to_promote(cooled.map(|(_, (id, _))| *id).collect());
        self.promote(&cooled, links);
    }

    pub(super) fn promote(&mut self, ids: &[FunctionId], links: &mut dyn BudgetedProbes) {
        let mut gaps = Vec::new();
        for &id in ids {
            self.shared_state.measure_until(id, monotonic_ns());
            self.close_window(id, links);
            self.forget_enclosing_calls(id);
            let Some(function) = self.functions.get_mut(&id) else {
                continue;
            };
            let Some(hot) = function.hot.take() else {
                continue;
            };
            (function.load, function.spent_ns) = (hot.pace.load, self.shared_state.spent_on(id));
            gaps.push((id, hot.window_end_ns));
        }
        if !gaps.is_empty() {
            self.regroup(links);
        }
        for (id, window_end_ns) in gaps {
            let now_ns = monotonic_ns();
            if !self.is_hot(id) {
                self.shared_state.measure_from(id, now_ns);
            }
            if let Some(estimate) = self
                .functions
                .get_mut(&id)
                .and_then(|function| function.estimate.as_mut())
            {
                estimate.end_gap(now_ns.saturating_sub(window_end_ns) as f64);
            }
        }
    }
}
