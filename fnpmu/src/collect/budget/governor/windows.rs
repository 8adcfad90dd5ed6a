//! Opens and closes the windows of hot functions.

use std::hash::{BuildHasher, RandomState};

use fnpmu_common::FunctionId;

use super::{BusyReadings, Governor, Phase, RESERVE, REVIEW_NS};
use crate::collect::budget::BudgetedProbes;
use crate::collect::budget::estimate::Window;
use crate::collect::budget::usage::Busy;
use crate::kernel::monotonic_ns;

/// A window starts at least this long after attaching, when the target has caught up.
const WARM_UP_NS: u64 = 100_000;
/// Calls may stay open this long after their window has ended, if the budget lasts.
const LINGER_NS: u64 = 2_000_000_000;
/// How long each perf-event uprobe goes on trapping, unmetered, while those before it come off.
const SLOW_DETACH_NS: f64 = 50e6;

impl Governor {
    pub(super) fn end_windows(&mut self, now_ns: u64) {
        for (id, function) in &mut self.functions {
            if let Some(hot) = &mut function.hot
                && let Phase::On {
                    from_ns, until_ns, ..
                } = &mut hot.phase
            {
                // Attaching has been paid for, so the window stays long enough to give a sample.
                *until_ns = now_ns.max(*from_ns + WARM_UP_NS).min(*until_ns);
                self.shared_state.measure_until(*id, *until_ns);
            }
        }
    }

    /// Opens or closes a hot function's window if that is due, and returns when it is next due.
    /// `share` is the function's part of the refill.
    pub(super) fn advance(
        &mut self,
        id: FunctionId,
        share: f64,
        links: &mut dyn BudgetedProbes,
    ) -> Option<u64> {
        let (now_ns, bucket) = (monotonic_ns(), self.bucket()?);
        let hot = self.functions.get_mut(&id)?.hot.as_mut()?;
        if matches!(hot.phase, Phase::On { until_ns, .. } if now_ns >= until_ns)
            && hot.busy.window_end.is_none()
        {
            hot.busy.window_end = Some(Busy::now(&self.shared_state));
        }
        match hot.phase {
            Phase::Off { until_ns } if now_ns < until_ns => return Some(until_ns),
            Phase::Off { .. } => {
                let wanted_ns = (RESERVE * bucket.capacity_ns() + hot.pace.cost_ns())
                    .min(0.9 * bucket.capacity_ns());
                let wait_ns = bucket.wait_ns(wanted_ns) as u64;
                if wait_ns > 0 || links.is_congested() {
                    // The wait is random, so that the waiting functions take turns.
                    let until_ns = now_ns + wait_ns + (uniform(&self.random) * 20e6) as u64;
                    hot.phase = Phase::Off { until_ns };
                    return Some(until_ns);
                }
                return self.open_window(id, links);
            }
            Phase::On { until_ns, .. } if now_ns < until_ns => return Some(until_ns),
            // Taking the probes off now would leave out long calls more often than short ones.
            Phase::On { until_ns, .. }
                if self.shared_state.window_calls(id).still_open > 0
                    && bucket.tokens_ns > 0.0
                    && now_ns < until_ns + LINGER_NS =>
            {
                return Some(now_ns + ((now_ns - until_ns) / 2).max(WARM_UP_NS));
            }
            Phase::On { .. } => self.close_window(id, links),
        }
        let hot = self.functions.get_mut(&id)?.hot.as_mut()?;
        // A fuller bucket is spent faster, which makes up for errors in the expected cost.
        let share = share * (0.5 + bucket.tokens_ns / bucket.capacity_ns()).clamp(0.5, 1.5);
        let until_ns = now_ns + hot.pace.gap_ns(share, uniform(&self.random)) as u64;
        hot.phase = Phase::Off { until_ns };
        Some(until_ns)
    }

    /// Attaches a hot function's probes for a window, and returns when the function is next due.
    fn open_window(&mut self, id: FunctionId, links: &mut dyn BudgetedProbes) -> Option<u64> {
        let (enclosing, spent_ns) = (self.enclosing(id), self.spent_with_enclosing(id));
        let lead_ns = self.lead_ns(&enclosing);
        self.forget_enclosing_calls(id);
        let hot = self.functions.get_mut(&id)?.hot.as_mut()?;
        if let Err(error) = links.open_window(id, &enclosing) {
            if !std::mem::replace(&mut self.warned, true) {
                tracing::warn!(
                    "cannot put back the probes of a hot function, and will keep trying: {error:#}"
                );
            }
            links.close_window(id);
            let until_ns = monotonic_ns() + REVIEW_NS;
            hot.phase = Phase::Off { until_ns };
            return Some(until_ns);
        }
        hot.busy = BusyReadings {
            gap_start: hot.busy.window_end,
            window_start: Some(Busy::now(&self.shared_state)),
            window_end: None,
        };
        let window_ns = hot.pace.window_ns() as u64;
        let on_ns = monotonic_ns();
        let from_ns = on_ns + lead_ns.clamp(window_ns / 10, 2 * window_ns).max(WARM_UP_NS);
        let until_ns = from_ns + window_ns;
        self.shared_state.measure_between(id, from_ns, until_ns);
        let fixed_ns = (std::mem::take(&mut self.worked_ns) as f64).min(2.0 * hot.pace.cost_ns());
        hot.phase = Phase::On {
            from_ns,
            until_ns,
            fixed_ns,
            on_ns,
            spent_ns,
        };
        // Pay for attaching now, so that the next function does not count on the same tokens.
        self.charge_costs(links);
        Some(until_ns)
    }

    pub(super) fn close_window(&mut self, id: FunctionId, links: &mut dyn BudgetedProbes) {
        let spent_by_now_ns = self.spent_with_enclosing(id);
        let Some(function) = self.functions.get_mut(&id) else {
            return;
        };
        let Some(hot) = &mut function.hot else { return };
        let Phase::On {
            from_ns,
            until_ns,
            fixed_ns,
            on_ns,
            spent_ns,
        } = hot.phase
        else {
            return;
        };
        let now_ns = monotonic_ns();
        let calls = self.shared_state.window_calls(id);
        self.shared_state.measure_between(id, u64::MAX, now_ns);
        let slow = links.close_window(id);
        hot.phase = Phase::Off { until_ns: now_ns };
        let until_ns = until_ns.min(now_ns);
        if until_ns <= from_ns {
            return;
        }
        let spent_ns = spent_by_now_ns.saturating_sub(spent_ns) as f64;
        let open_ns = (until_ns - from_ns) as f64;
        let counted_ns = calls.begun as f64 * function.cost_ns;
        // The meter has also seen the hits of other code on its probes.
        let metered_ns = spent_ns * open_ns / (now_ns - on_ns) as f64;
        let cost_ns = if function.shares_probes {
            counted_ns.max(metered_ns)
        } else {
            counted_ns
        };
        let load = cost_ns / open_ns;
        let slow_ns = slow_detach_ns(load, slow);
        self.unmetered_ns += slow_ns;
        hot.pace.learn(
            load,
            fixed_ns + slow_ns + (spent_ns - cost_ns).max(0.0),
            (now_ns - until_ns) as f64,
        );
        let cpus = |from: Option<Busy>, to: Option<Busy>| to?.cpus_since(from?);
        let in_gap = cpus(hot.busy.gap_start, hot.busy.window_start);
        let in_window = cpus(hot.busy.window_start, hot.busy.window_end);
        let window = Window {
            busy: in_gap.zip(in_window).map(Into::into),
            gap_ns: (from_ns - hot.window_end_ns) as f64,
            open_ns,
            calls: calls.begun,
            cut_off: calls.still_open,
            // The meter is a sample, and in one window it can read more than the window was long.
            cost_ns: cost_ns.min(hot.pace.load * open_ns).max(counted_ns),
            cpus: self.cpus,
        };
        let estimate = function.estimate.get_or_insert_default();
        if estimate.can_learn_from(&window) {
            hot.window_end_ns = until_ns;
            estimate.add(window);
        }
    }
}

pub(super) fn slow_detach_ns(load: f64, probes: usize) -> f64 {
    load * SLOW_DETACH_NS * probes as f64
}

/// Uniform from 0 to 1.
fn uniform(random: &RandomState) -> f64 {
    random.hash_one(monotonic_ns()) as f64 / u64::MAX as f64
}
