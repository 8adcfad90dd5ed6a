//! Decides when levels change.
//!
//! Spending above the allowance is an excess. A short one is paid for, so that a burst is measured
//! exactly. A costly one loses its exit probes, and one that lasts or empties the ledgers gets the
//! levels that a steady load of its size would have.

use super::accounts::Interval;
use super::demands::Demands;
use super::sampling::Edge;
use super::{Governor, MANY_FUNCTIONS};
use crate::budget::estimate::Estimate;
use crate::budget::levels::{STEADY, choose};
use crate::budget::load::Load;
use crate::budget::{Kind, Machine, SECOND_NS};
use crate::model::Level;

/// How often loads are read, and how often while no probe is hit. The alarm covers the rest.
const EVERY_NS: u64 = SECOND_NS;
const IDLE_EVERY_NS: u64 = 10 * SECOND_NS;
/// The alarm rings each time that this part of ten seconds' budget has been spent.
const STRIDE: f64 = 0.02;
/// An excess that has cost this part of it is only counted from then on.
const COSTLY: f64 = 0.2;
/// The same while some function is sampled, whose windows need the budget more.
const COSTLY_WHEN_SHORT: f64 = 0.02;
/// An excess that lasts this long is the new load. One that was there as soon as the probes were is
/// likely to be that, and so is given less time.
const LASTING_NS: f64 = 1e9;
const LASTING_AT_START_NS: f64 = 0.15e9;
/// One that empties the ledgers after this long still gives a first estimate.
const TELLING_NS: f64 = 0.3e9;
/// An excess that has cost less than this part of it beyond the limit may go on for longer.
const MILD: f64 = 0.1;
const LONGEST_NS: u64 = 3 * SECOND_NS;
/// Levels are raised only as far as fits into this part of the allowance.
const RAISING: f64 = 0.75;

struct Excess {
    start: Edge,
    lasted_ns: f64,
    paid_ns: f64,
    /// The part of that which was above the limit.
    beyond_ns: f64,
    /// How many intervals in a row have ended without the alarm. One may be only a burst's end.
    without_alarm: u32,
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
    /// The spending that has not been judged yet.
    pending: Interval,
    /// What is spent between windows, in CPUs.
    pub steady_load: f64,
    /// The part of that which rare functions take.
    pub rare_load: f64,
    /// What is spent between windows while there is no excess. No burst takes that away.
    calm: Load,
    pub budget_for_exact: Option<f64>,
}

impl Review {
    pub fn new(now_ns: u64) -> Self {
        Self {
            read_ns: now_ns,
            is_idle: false,
            added_ns: now_ns,
            excess: None,
            pending: Interval::default(),
            steady_load: 0.0,
            rare_load: 0.0,
            calm: Load::settled(0.0, now_ns),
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
        let now_ns = machine.now_ns();
        self.review.is_idle &= interval.paid_ns == 0.0;
        let pending = &mut self.review.pending;
        pending.elapsed_ns += interval.elapsed_ns;
        pending.paid_ns += interval.paid_ns;
        // A step that comes early for some other reason says too little about an excess.
        let allowed_ns = pending.elapsed_ns * self.accounts.allowance();
        let is_telling = pending.paid_ns.max(allowed_ns) >= self.stride_ns() / 2.0;
        if !is_telling && now_ns < self.review.due_ns() {
            return;
        }
        let interval = std::mem::take(&mut self.review.pending);

        let reserve = self.accounts.reserve() + self.review.rare_load.max(self.calm_load());
        // Taking the probes off must still be paid for then.
        let detach_ns = machine.detach_ns().min(COSTLY * self.accounts.cap_ns());
        let is_drained = self.accounts.room_ns(reserve) < detach_ns;
        let whole = self.accounts.allowance();
        let allowance = match is_drained {
            true => self.accounts.rate().max(reserve).min(whole),
            false => whole,
        };
        // Windows may have drained the ledgers, and it is for them to wait then.
        let load = interval.paid_ns / interval.elapsed_ns.max(1.0);
        let can_go_on = self.accounts.room_ns(load) > -self.stride_ns();
        let limit = self.steady_limit(if can_go_on { whole } else { allowance });
        if is_telling && load <= limit {
            self.review.excess = None;
            (self.review.calm).add(interval.paid_ns, interval.elapsed_ns, now_ns);
        }
        let has_rung = interval.paid_ns >= self.stride_ns();
        if let Some(excess) = &mut self.review.excess {
            excess.without_alarm = if has_rung {
                0
            } else {
                excess.without_alarm + 1
            };
            excess.lasted_ns += interval.elapsed_ns;
            excess.paid_ns += interval.paid_ns;
            excess.beyond_ns += interval.paid_ns - limit * interval.elapsed_ns;
            self.follow_excess(allowance, is_drained, machine);
        } else if is_telling && load > limit {
            self.begin_excess(machine);
        } else if now_ns >= self.review.due_ns() {
            self.review_calmly(allowance, machine);
        }
    }

    fn begin_excess(&mut self, machine: &mut dyn Machine) {
        self.review_tail_calls(true, machine);
        self.read_loads(machine);
        self.review.excess = Some(Excess {
            start: self.read_excess_edge(machine),
            lasted_ns: 0.0,
            paid_ns: 0.0,
            beyond_ns: 0.0,
            without_alarm: 0,
            is_counted: false,
            is_lasting: false,
            is_at_start: machine.now_ns() < self.review.added_ns + SECOND_NS,
        });
    }

    /// Lowers levels if the excess has cost much, has lasted, or has drained the ledgers.
    fn follow_excess(&mut self, allowance: f64, is_drained: bool, machine: &mut dyn Machine) {
        let (now_ns, cap_ns) = (machine.now_ns(), self.accounts.cap_ns());
        let is_short = self.has_sampled_functions();
        let costly_ns = cap_ns * if is_short { COSTLY_WHEN_SHORT } else { COSTLY };
        let Some(excess) = &mut self.review.excess else {
            return;
        };
        let is_costly = !excess.is_counted && excess.paid_ns >= costly_ns;
        // Where changing levels is dear, a load that was there from the start goes down in one step.
        // So does one of many functions, whose entries would trap all through a second step.
        let is_dear = machine.detach_ns() > COSTLY * cap_ns / 4.0;
        let is_stampede = is_dear
            && excess.paid_ns > excess.lasted_ns / 2.0
            && self.functions.len() > MANY_FUNCTIONS;
        let is_dear = is_dear && excess.is_at_start;
        let lasting_ns = match (excess.is_at_start, is_dear && is_costly) {
            (true, true) => LASTING_AT_START_NS / 3.0,
            (true, false) => LASTING_AT_START_NS,
            (false, _) => LASTING_NS,
        };
        let has_lasted = excess.lasted_ns >= lasting_ns && excess.without_alarm != 1;
        excess.is_lasting = has_lasted && excess.beyond_ns >= MILD * cap_ns
            || now_ns >= excess.start.now_ns + LONGEST_NS;
        let lowest = if excess.is_lasting || is_drained || is_stampede {
            Level::Sampled
        } else if is_costly && !is_dear {
            Level::Counted
        } else {
            if self.review_tail_calls(true, machine) {
                self.review.excess = None;
            }
            return;
        };
        excess.is_counted = true;
        let excess = self.review.excess.take();
        self.lower(lowest, allowance, excess.as_ref(), machine);
        self.review.excess = excess.filter(|_| lowest == Level::Counted);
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
        let is_affordable = self.accounts.room_ns(cost) >= self.schedule.cost_of_attaching_all_ns();
        if raised != now && cost <= share * allowance / RAISING && is_affordable {
            self.apply(&raised, &demands, None, machine);
        }
    }

    fn calm_load(&self) -> f64 {
        let most = STEADY * self.accounts.allowance();
        self.review.calm.cpus().min(most)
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
            .max(1.1 * self.calm_load() / STEADY)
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
            let has_risen = demands.functions.iter().any(|it| it.has_risen);
            if has_risen && self.accounts.rate() < self.accounts.reserve() {
                self.distrust_estimates(machine);
            }
            if lowest == Level::Counted {
                // This may be a burst, whose rate says nothing about the seconds around it.
                demands.functions = self.demands(machine).functions;
            }
            let is_long = |it: &&Excess| it.is_lasting || it.lasted_ns >= TELLING_NS;
            let sample = excess.filter(is_long).map(|it| &it.start);
            self.apply(&lowered, &demands, sample, machine);
            self.note_budget_for_exact(&demands);
            if excess.is_some_and(|it| it.is_lasting) {
                self.review.calm = Load::settled(self.review.steady_load, machine.now_ns());
            }
            self.hasten_windows(machine);
        }
    }

    pub(super) fn note_budget_for_exact(&mut self, demands: &Demands) {
        let functions = demands.functions.iter().map(|demand| demand.full);
        let load = demands.hooks + functions.sum::<f64>();
        let needed = self.accounts.budget_for(load / RAISING);
        let most = self.review.budget_for_exact.get_or_insert(needed);
        *most = most.max(needed);
    }
}
