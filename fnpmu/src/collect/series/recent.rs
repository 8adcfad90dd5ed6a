//! The relative errors of each function's recent rates, from its totals of a while ago.

use std::collections::VecDeque;

use fnpmu_common::Quantity;

use crate::collect::event_layout::EventLayout;
use crate::collect::sums::Remapping;
use crate::model::{Function, Quality, RECENT_NS, RecentErrors, Scaled, Scope, Uncertainty};

/// Earlier totals are kept about this far apart.
const SPACING_NS: u64 = RECENT_NS / 5;
/// The error of an estimate is never shown as smaller, since 0 means exact.
const LEAST_ERROR: f64 = 1e-6;
/// A sum of `self` that includes less than this share of the recent calls has fallen behind.
const LEAST_SELF_SHARE: f64 = 0.8;

/// What the errors need of a function's running totals.
#[derive(Default)]
struct Checkpoint {
    time_ns: u64,
    calls: u64,
    uncertainty: Uncertainty,
    /// The calls that the sum of `self` in wall time is of.
    self_time_calls: u64,
    events: Vec<(Quantity, EventTotals)>,
}

#[derive(Clone, Copy, Default)]
struct EventTotals {
    sum: u64,
    measured_calls: u64,
    scaled: Scaled,
    /// The calls that the sum of `self` is of.
    self_calls: u64,
}

/// One function's checkpoints, oldest first. The last is of the latest snapshot.
#[derive(Default)]
pub struct Recent(VecDeque<Checkpoint>);

impl Recent {
    /// Takes in the function's totals at `now_ns`. Returns `None` if all its recent rates are exact.
    pub fn advance(
        &mut self,
        function: &Function,
        layout: &EventLayout,
        now_ns: u64,
    ) -> Option<RecentErrors> {
        let kept = &mut self.0;
        let is_old = |it: &Checkpoint| it.time_ns + RECENT_NS <= now_ns;
        while kept.get(1).is_some_and(is_old) {
            kept.pop_front();
        }
        if kept.is_empty() {
            kept.push_back(Checkpoint {
                time_ns: now_ns,
                ..Checkpoint::default()
            });
        }
        let now = Checkpoint::of(function, layout, now_ns);
        let errors = now.errors_since(&kept[0], layout);
        let errors = Some(errors).filter(|errors| *errors != RecentErrors::default());
        if errors.is_none() && !function.is_partly_probed() {
            // Most functions are always exact, and need no history.
            kept.clear();
        } else if kept.len() > 1
            && kept[kept.len() - 1].time_ns < kept[kept.len() - 2].time_ns + SPACING_NS
        {
            kept.pop_back();
        }
        kept.push_back(now);
        errors
    }

    pub fn remap(&mut self, remapping: &Remapping) {
        for checkpoint in &mut self.0 {
            let moved = Quantity::measured().zip(remapping);
            let moved = moved.filter_map(|(to, from)| Some((to, checkpoint.event((*from)?)?)));
            checkpoint.events = moved.collect();
        }
    }
}

impl Checkpoint {
    fn of(function: &Function, layout: &EventLayout, time_ns: u64) -> Self {
        let events = layout.events.iter().filter_map(|(event, name)| {
            let totals = function.events.get(name)?;
            let totals = EventTotals {
                sum: totals.estimated,
                measured_calls: totals.calls,
                scaled: totals.scaled,
                self_calls: totals.calls_covered(Scope::Own),
            };
            Some((event.quantity(), totals))
        });
        Self {
            time_ns,
            calls: function.estimated_calls,
            uncertainty: function.known_uncertainty(),
            self_time_calls: function.wall_ns.calls_covered(Scope::Own),
            events: events.collect(),
        }
    }

    fn event(&self, quantity: Quantity) -> Option<EventTotals> {
        let found = self.events.iter().find(|(it, _)| *it == quantity);
        found.map(|(_, totals)| *totals)
    }

    fn errors_since(&self, old: &Self, layout: &EventLayout) -> RecentErrors {
        let calls = self.calls.saturating_sub(old.calls);
        let uncertainty =
            self.uncertainty
                .since(&old.uncertainty, calls, self.time_ns - old.time_ns);
        let has_fallen_behind =
            |now: u64, old: u64| (now.saturating_sub(old) as f64) < calls as f64 * LEAST_SELF_SHARE;
        let mut errors = RecentErrors {
            lacks_self_time: has_fallen_behind(self.self_time_calls, old.self_time_calls),
            calls: match uncertainty.quality() {
                Quality::Exact => 0.0,
                Quality::Estimate => share(uncertainty.stderr(), calls),
                Quality::AtLeast => f64::INFINITY,
            },
            ..RecentErrors::default()
        };
        for (event, name) in &layout.events {
            let Some(now) = self.event(event.quantity()) else {
                continue;
            };
            let old = old.event(event.quantity()).unwrap_or_default();
            let error = now.error_since(&old, calls).hypot(errors.calls);
            if error > 0.0 {
                errors.events.insert(name.clone(), error);
            }
            if has_fallen_behind(now.self_calls, old.self_calls) {
                errors.without_self.insert(name.clone());
            }
        }
        errors
    }
}

impl EventTotals {
    /// The relative error of the sum's growth, if `calls` calls were made meanwhile.
    fn error_since(&self, old: &Self, calls: u64) -> f64 {
        let measured = self.measured_calls.saturating_sub(old.measured_calls);
        if measured >= calls {
            return 0.0;
        }
        if measured == 0 {
            return f64::INFINITY;
        }
        let (sum, scaled) = (
            self.sum.saturating_sub(old.sum),
            self.scaled.since(&old.scaled),
        );
        let by_chance = match sum == 0 && scaled.is_negligible() {
            true => LEAST_ERROR,
            false => share(scaled.variance.sqrt(), sum),
        };
        // Calls that wait for a window are missing from the sum, and are added to it later.
        let misplaced = calls.abs_diff(measured.saturating_add(scaled.calls));
        by_chance.hypot(misplaced as f64 / calls as f64)
    }
}

/// An error as a share of an estimate. An estimate of 0 counts as uncertain by all of itself.
fn share(error: f64, estimate: u64) -> f64 {
    match estimate {
        0 => 1.0,
        _ => (error / estimate as f64).max(LEAST_ERROR),
    }
}

#[cfg(test)]
mod tests {
    use fnpmu_common::EventIndex;

    use super::*;
    use crate::model::sample;

    const FAULTS: &str = "page-faults";

    /// The errors after each second up to `last`.
    fn errors(last: u64, at: impl Fn(u64) -> Function) -> Vec<Option<RecentErrors>> {
        let layout = EventLayout {
            events: EventIndex::all().zip([FAULTS.to_owned()]).collect(),
            ..EventLayout::default()
        };
        let mut recent = Recent::default();
        let errors = (1..=last).map(|it| recent.advance(&at(it), &layout, it * 1_000_000_000));
        let errors = errors.collect();
        assert!(recent.0.len() <= 8);
        errors
    }

    #[test]
    fn an_error_is_of_the_last_15_seconds_however_long_the_run() {
        let all = errors(600, |second| sample::sampled("f", second));
        let last = all[599].as_ref().unwrap();
        // Each second adds 10,000 calls with a standard error of 500.
        assert!(
            (0.05 / 18_f64.sqrt()..=0.05 / 14.9_f64.sqrt()).contains(&last.calls),
            "{last:?}"
        );
        assert!(
            last.events[FAULTS] > last.calls && last.events[FAULTS] < 0.05,
            "{last:?}"
        );
    }

    #[test]
    fn a_counted_function_has_exact_calls_and_estimated_events() {
        let last = errors(20, |second| sample::counted("f", second))
            .pop()
            .flatten()
            .unwrap();
        assert!(last.calls == 0.0 && last.events[FAULTS] > 0.0, "{last:?}");
    }

    #[test]
    fn time_without_probes_is_never_exact_for_lack_of_a_stated_uncertainty() {
        let mut all = errors(7, |second| sample::budgeted(second).functions.remove(0));
        assert!(all.pop().flatten().unwrap().calls > 0.01);
    }

    #[test]
    fn a_lower_bound_is_infinite_until_it_is_no_longer_recent() {
        let all = errors(40, |second| {
            let mut function = sample::function("f", second * 10, 900, &[(FAULTS, 2)]);
            function.uncertainty = (second >= 10).then(|| Uncertainty {
                unknown_ns: 1,
                ..Uncertainty::default()
            });
            function
        });
        let is_infinite = |it: &RecentErrors| it.calls.min(it.events[FAULTS]) == f64::INFINITY;
        assert!(
            all[..9].iter().chain(&all[28..]).all(Option::is_none),
            "{all:?}"
        );
        assert!(
            all[9..23]
                .iter()
                .all(|it| it.as_ref().is_some_and(is_infinite))
        );
    }

    #[test]
    fn events_are_stale_when_calls_go_on_and_none_is_measured() {
        let mut all = errors(30, |second| Function {
            estimated_calls: second * 10_000,
            ..sample::counted("f", second.min(5))
        });
        let last = all.pop().flatten().unwrap();
        assert_eq!((last.calls, last.events[FAULTS]), (0.0, f64::INFINITY));
        assert!(last.without_self.contains(FAULTS) && last.lacks_self_time);
    }
}
