//! Opens and closes the windows of hot functions.

use std::hash::{BuildHasher, RandomState};

use fnpmu_common::FunctionId;

use super::{Governor, Hot, Phase, RESERVE, REVIEW_NS};
use crate::collect::budget::estimate::Window;
use crate::collect::budget::usage::Busy;
use crate::collect::rigging::Scopes;
use crate::kernel::monotonic_ns;

/// A gate opens at least this long after its probes are in place, when the target has caught up.
const SETTLE_NS: u64 = 100_000;
/// Calls may stay open this long after their gate has shut, if the budget lasts.
const LINGER_NS: u64 = 2_000_000_000;
/// How long each perf-event uprobe goes on trapping, unmetered, while those before it come off.
const SLOW_DETACH_NS: f64 = 50e6;

impl Governor {
    pub(super) fn shut_gates(&mut self, now_ns: u64) {
        for (id, function) in &mut self.functions {
            if let Some(Hot {
                phase: Phase::On {
                    from_ns, until_ns, ..
                },
                ..
            }) = &mut function.hot
            {
                // A window that has been paid for still gives a sample.
                *until_ns = now_ns.max(*from_ns + SETTLE_NS).min(*until_ns);
                self.gates.shut_at(*id, *until_ns);
            }
        }
    }

    /// Moves a hot function on, and returns when it is next due. `share` is its part of the refill.
    pub(super) fn tend(&mut self, id: FunctionId, share: f64, scopes: &mut Scopes) -> Option<u64> {
        let (now_ns, bucket) = (monotonic_ns(), self.bucket()?);
        let hot = self.functions.get_mut(&id)?.hot.as_mut()?;
        if matches!(hot.phase, Phase::On { until_ns, .. } if now_ns >= until_ns)
            && hot.busy[2].is_none()
        {
            hot.busy[2] = Some(Busy::now(&self.gates));
        }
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
                return self.open_window(id, scopes);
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

    /// Returns when the function is next due.
    fn open_window(&mut self, id: FunctionId, scopes: &mut Scopes) -> Option<u64> {
        let (escorts, spent_ns) = (self.escorts(id), self.spent_with_escorts(id));
        let lead_ns = self.lead_ns(&escorts);
        self.forget_enclosing_calls(id);
        let hot = self.functions.get_mut(&id)?.hot.as_mut()?;
        if let Err(error) = scopes.open_window(id, &escorts) {
            if !std::mem::replace(&mut self.warned, true) {
                tracing::warn!(
                    "cannot put back the probes of a hot function, and will keep trying: {error:#}"
                );
            }
            scopes.close_window(id);
            let until_ns = monotonic_ns() + REVIEW_NS;
            hot.phase = Phase::Off { until_ns };
            return Some(until_ns);
        }
        hot.busy = [hot.busy[2], Some(Busy::now(&self.gates)), None];
        let window_ns = hot.pace.window_ns() as u64;
        let on_ns = monotonic_ns();
        let from_ns = on_ns + lead_ns.clamp(window_ns / 10, 2 * window_ns).max(SETTLE_NS);
        let until_ns = from_ns + window_ns;
        self.gates.open_between(id, from_ns, until_ns);
        let fixed_ns = (std::mem::take(&mut self.worked_ns) as f64).min(2.0 * hot.pace.cost_ns());
        hot.phase = Phase::On {
            from_ns,
            until_ns,
            fixed_ns,
            on_ns,
            spent_ns,
        };
        // So that the next function does not count on what this has just taken.
        self.settle(scopes);
        Some(until_ns)
    }

    pub(super) fn close_window(&mut self, id: FunctionId, scopes: &mut Scopes) {
        let spent_by_now_ns = self.spent_with_escorts(id);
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
        let (calls, cut_off) = self.gates.calls(id);
        self.gates.open_between(id, u64::MAX, now_ns);
        let slow = scopes.close_window(id);
        hot.phase = Phase::Off { until_ns: now_ns };
        let until_ns = until_ns.min(now_ns);
        if until_ns <= from_ns {
            return;
        }
        let spent_ns = spent_by_now_ns.saturating_sub(spent_ns) as f64;
        let open_ns = (until_ns - from_ns) as f64;
        let cost_ns = calls as f64 * function.price_ns;
        // The meter has also seen the hits of other code on its probes.
        let metered_ns = spent_ns * open_ns / (now_ns - on_ns) as f64;
        let cost_ns = if function.shares_probes {
            cost_ns.max(metered_ns)
        } else {
            cost_ns
        };
        let load = cost_ns / open_ns;
        let slow_ns = slow_detach_ns(load, slow);
        self.unmetered_ns += slow_ns;
        hot.pace.learn(
            load,
            fixed_ns + slow_ns + (spent_ns - cost_ns).max(0.0),
            (now_ns - until_ns) as f64,
        );
        let gap_ns = (from_ns - std::mem::replace(&mut hot.shut_ns, until_ns)) as f64;
        let cpus = |from: usize| hot.busy[from + 1]?.cpus_since(hot.busy[from]?);
        let window = Window {
            busy: cpus(0).zip(cpus(1)).map(Into::into),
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

pub(super) fn slow_detach_ns(load: f64, probes: usize) -> f64 {
    load * SLOW_DETACH_NS * probes as f64
}

/// Uniform from 0 to 1.
fn chance(dice: &RandomState) -> f64 {
    dice.hash_one(monotonic_ns()) as f64 / u64::MAX as f64
}
