//! Decides when levels change.
//!
//! Spending above the allowance is an excess. A short one is paid for, so that a burst is measured
//! exactly. A costly one loses its exit probes, and one that lasts or empties the ledgers gets the
//! levels that a steady load of its size would have.

use super::Governor;
use super::accounts::Interval;
use super::demands::Demands;
use super::sampling::Edge;
use crate::budget::estimate::Estimate;
use crate::budget::levels::{STEADY, choose};
use crate::budget::{Kind, Machine, SECOND_NS};
use crate::model::Level;

/// How often loads are read, and how often while no probe is hit. The alarm covers the rest.
const EVERY_NS: u64 = SECOND_NS;
const IDLE_EVERY_NS: u64 = 10 * SECOND_NS;
/// The alarm rings each time that this part of ten seconds' budget has been spent.
const STRIDE: f64 = 0.02;
/// An excess that has cost this part of it is only counted from then on.
const COSTLY: f64 = 0.2;
/// An excess that lasts this long is the new load. One that was there as soon as the probes were is
/// likely to be that, and so is given less time.
const LASTING_NS: f64 = 1e9;
const LASTING_AT_START_NS: f64 = 0.15e9;
/// An excess that has cost less than this part of it beyond the limit may go on for longer.
const MILD: f64 = 0.1;
const LONGEST_NS: u64 = 3 * SECOND_NS;
/// The part of the budget that no burst may use up, so that windows never stop.
const RESERVE: f64 = 0.3;
/// Levels are raised only as far as fits into this part of the allowance.
const RAISING: f64 = 0.75;

struct Excess {
    start: Edge,
    lasted_ns: f64,
    paid_ns: f64,
    is_counted: bool,
    is_lasting: bool,
    is_at_start: bool,
}

pub struct Review {
    /// When the loads last took in the meters.
    pub read_ns: u64,
    pub is_idle: bool,
    /// When a function was last added.
    added_ns: u64,
    excess: Option<Excess>,
    /// What is spent between windows, in CPUs.
    pub steady_load: f64,
    /// The part of that which rare functions take.
    pub rare_load: f64,
    /// What the full functions took when there was last no excess. No burst takes that away.
    calm_load: f64,
    pub budget_for_exact: Option<f64>,
}

impl Review {
    pub fn new(now_ns: u64) -> Self {
        Self {
            read_ns: now_ns,
            is_idle: false,
            added_ns: now_ns,
            excess: None,
            steady_load: 0.0,
            rare_load: 0.0,
            calm_load: 0.0,
            budget_for_exact: None,
        }
    }

    pub fn expect_load(&mut self, now_ns: u64) {
        self.added_ns = now_ns;
    }

    /// Whether an excess is being counted, and levels are about to change again.
    pub fn is_unsettled(&self) -> bool {
        self.excess.as_ref().is_some_and(|it| it.is_counted)
    }

    pub fn due_ns(&self) -> u64 {
        match &self.excess {
            Some(excess) => excess.start.now_ns + LONGEST_NS,
            None if self.is_idle => self.read_ns + IDLE_EVERY_NS,
            None => self.read_ns + EVERY_NS,
        }
    }
}

impl Governor {
    pub(super) fn stride_ns(&self) -> f64 {
        STRIDE * self.accounts.cap_ns()
    }

    /// Follows the spending between windows, and changes levels if that is due.
    pub(super) fn review_levels(&mut self, interval: Interval, machine: &mut dyn Machine) {
        let (now_ns, allowance) = (machine.now_ns(), self.accounts.allowance());
        let (budget, cap_ns) = (
            self.accounts.budget().unwrap_or(0.0),
            self.accounts.cap_ns(),
        );
        let reserve = RESERVE * budget + self.review.rare_load.max(self.review.calm_load);
        // Taking the probes off must still be paid for then.
        let is_drained = self.accounts.room_ns(reserve) < machine.detach_ns().min(COSTLY * cap_ns);
        let allowance = match is_drained {
            true => self.accounts.rate().max(reserve).min(allowance),
            false => allowance,
        };
        self.review.is_idle &= interval.paid_ns == 0.0;
        // Windows may have drained the ledgers, and what was planned beside them may then go on.
        let planned =
            (1.3 * self.review.steady_load).min(self.steady_limit(self.accounts.allowance()));
        let limit = self.steady_limit(allowance).max(planned);
        let is_over = interval.paid_ns > limit * interval.elapsed_ns;
        // A step that comes early for some other reason says too little to begin or end an excess.
        let is_telling = interval.paid_ns >= self.stride_ns() / 2.0
            || interval.elapsed_ns * allowance >= self.stride_ns() / 2.0;
        if is_telling && !is_over {
            self.review.excess = None;
        }
        let Some(excess) = &mut self.review.excess else {
            if is_telling && is_over {
                self.review_tail_calls(true, machine);
                self.read_loads(machine);
                self.review.excess = Some(Excess {
                    start: self.read_excess_edge(machine),
                    lasted_ns: 0.0,
                    paid_ns: 0.0,
                    is_counted: false,
                    is_lasting: false,
                    is_at_start: now_ns < self.review.added_ns + SECOND_NS,
                });
            } else if now_ns >= self.review.due_ns() {
                self.review_calmly(allowance, machine);
            }
            return;
        };
        excess.lasted_ns += interval.elapsed_ns;
        excess.paid_ns += interval.paid_ns;
        let is_costly = !excess.is_counted && excess.paid_ns >= COSTLY * cap_ns;
        // Where changing levels is dear, a load that was there from the start goes down in one step.
        let is_dear = excess.is_at_start && machine.detach_ns() > COSTLY * cap_ns / 4.0;
        let lasting_ns = match (excess.is_at_start, is_dear && is_costly) {
            (true, true) => LASTING_AT_START_NS / 3.0,
            (true, false) => LASTING_AT_START_NS,
            (false, _) => LASTING_NS,
        };
        let is_costly = is_costly && !is_dear;
        let beyond_ns = excess.paid_ns - limit * excess.lasted_ns;
        excess.is_lasting = excess.lasted_ns >= lasting_ns && beyond_ns >= MILD * cap_ns
            || now_ns >= excess.start.now_ns + LONGEST_NS;
        let is_over = excess.is_lasting || is_drained;
        if let Some(mut excess) = self.review.excess.take_if(|_| is_over || is_costly) {
            let lowest = if is_over {
                Level::Sampled
            } else {
                Level::Counted
            };
            self.lower(lowest, allowance, Some(&excess), machine);
            excess.is_counted = true;
            self.review.excess = (!is_over).then_some(excess);
        } else if self.review_tail_calls(true, machine) {
            self.review.excess = None;
        }
    }

    /// The most that may be spent between windows before levels are lowered.
    fn steady_limit(&self, allowance: f64) -> f64 {
        let strangers = self.accounts.hook_for_strangers();
        let share = if self.needs_windows() {
            1.15 * STEADY
        } else {
            1.0
        };
        let limit = (share * allowance).max(1.15 * self.review.rare_load);
        limit - if self.hooks.is_steady { strangers } else { 0.0 }
    }

    /// Reads the loads, and raises the levels that they have room for.
    fn review_calmly(&mut self, allowance: f64, machine: &mut dyn Machine) {
        self.read_loads(machine);
        let full = self.functions.values().filter(|it| !it.is_windowed());
        let full_load: f64 = full.map(|function| function.demand().full).sum();
        self.review.calm_load = full_load.min(STEADY * self.accounts.allowance());
        self.review_tail_calls(self.needs_windows(), machine);
        let (mut demands, now) = (self.demands(machine), self.choice());
        if self.hooks.is_steady && self.accounts.hook_for_strangers() > STEADY * allowance {
            return self.lower(Level::Sampled, allowance, None, machine);
        }
        if !self.needs_windows() {
            return;
        }
        self.note_budget_for_exact(&demands);
        let (now_ns, budget) = (machine.now_ns(), self.accounts.budget().unwrap_or(0.0));
        for (demand, function) in demands.functions.iter_mut().zip(self.functions.values()) {
            let is_ahead = function.estimate.as_deref().is_some_and(Estimate::is_ahead);
            if is_ahead || !function.rest.is_over(now_ns) {
                demand.best = function.level;
            }
        }
        let allowance = RAISING * allowance.min(self.accounts.rate());
        let mut raised = choose(
            &demands.functions,
            demands.hooks,
            allowance,
            RAISING * budget,
        );
        for (level, function) in raised.levels.iter_mut().zip(self.functions.values()) {
            *level = function.level.min(*level);
        }
        raised.has_steady_hooks &= self.hooks.rest.is_over(now_ns);
        raised.has_steady_hooks |= self.hooks.is_steady;
        raised.make_consistent(&demands.functions);
        let share = if raised.needs_windows() { STEADY } else { 1.0 };
        let cost = raised.cost(&demands.functions, demands.hooks);
        // Attaching in every process may cost a lot more than a window in a few of them does.
        let is_affordable = self.accounts.room_ns(cost) >= self.windows.cost_of_attaching_all_ns();
        if raised != now && cost <= share * allowance / RAISING && is_affordable {
            self.apply(&raised, &demands, None, machine);
        }
    }

    /// Lowers levels until they fit `allowance`, but none below `lowest`.
    fn lower(
        &mut self,
        lowest: Level,
        allowance: f64,
        excess: Option<&Excess>,
        machine: &mut dyn Machine,
    ) {
        let mut demands = match excess {
            Some(excess) => self.demands_in_excess(&excess.start, machine),
            None => self.demands(machine),
        };
        self.read_loads(machine);
        let budget = self.accounts.budget().unwrap_or(0.0);
        for (demand, function) in demands.functions.iter_mut().zip(self.functions.values()) {
            demand.best = function.level;
        }
        let allowance = allowance
            .max(1.1 * self.review.calm_load / STEADY)
            .min(self.accounts.allowance());
        let mut lowered = choose(&demands.functions, demands.hooks, allowance, budget);
        for (level, function) in lowered.levels.iter_mut().zip(self.functions.values()) {
            if *level > lowest {
                *level = if function.kind == Kind::Countable {
                    lowest
                } else {
                    Level::Full
                };
            }
            *level = function.level.max(*level);
        }
        lowered.has_steady_hooks &= self.hooks.is_steady;
        lowered.make_consistent(&demands.functions);
        if lowered != self.choice() {
            if lowest == Level::Counted {
                // This may be a burst, whose rate says nothing about the seconds around it.
                demands.functions = self.demands(machine).functions;
            }
            let lasting = excess.filter(|it| it.is_lasting).map(|it| &it.start);
            self.apply(&lowered, &demands, lasting, machine);
            self.note_budget_for_exact(&demands);
            self.hasten_windows(machine);
        }
    }

    fn note_budget_for_exact(&mut self, demands: &Demands) {
        let functions = demands.functions.iter().map(|demand| demand.full);
        let load = demands.hooks + functions.sum::<f64>();
        let needed = self.accounts.budget_for(load / RAISING);
        let most = self.review.budget_for_exact.get_or_insert(needed);
        *most = most.max(needed);
    }
}
