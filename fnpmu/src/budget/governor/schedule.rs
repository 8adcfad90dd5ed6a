//! Decides when the next window comes, what it is for, where it is open and for how long.

use fastrand::Rng;

use super::function::Function;
use super::{Governor, MANY_PROCESSES};
use crate::budget::load::Load;
use crate::budget::{Kind, Machine, PidClass, SECOND_NS, Spent};
use crate::model::Level;

/// The least time from one window to the next, on average. Each attach and detach holds up every
/// `fork` on the host (`register_for_each_vma` in kernel/events/uprobes.c takes `dup_mmap_sem`).
const PERIOD_NS: f64 = 250e6;
/// For a target that keeps a CPU busy it is this many times as long. Such a target also loses time to
/// the interrupts and the grace periods that come with each window.
const PERIOD_WHEN_BUSY: f64 = 3.0;
const LENGTH_NS: [f64; 2] = [0.5e6, 1.5e9];
/// A window's hits should cost this many times what attaching and detaching it does.
const WORTH: f64 = 3.0;
/// The most of ten seconds' budget that a window's hits are planned to cost.
const MOST_HITS: f64 = 0.2;
/// By this share, moving a window's probes may cost more than was expected.
const FIXED_ERROR: f64 = 0.25;
/// A window ends early when its hits have cost this many times what was planned.
const OVERRUN: f64 = 1.5;
/// The part of ten seconds' budget that windows may take beyond the plan, for a first estimate.
const URGENT: f64 = 0.03;
/// A function is starved if windows for all would measure fewer of its calls than this in a second,
/// and it has at least `WORTH_FEEDING`.
const STARVED: f64 = 13.0;
const WORTH_FEEDING: f64 = 70.0;
/// A function is fed only beside one that costs this many times as much.
const BUSIER: f64 = 2.0;
/// Chance moves a window by at most the time that it takes to earn this part of ten seconds' budget.
const CHANCE: f64 = 0.1;
/// Beyond this many processes with links of their own, a few at a time stand for the rest.
const MOST_PROCESSES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Every function has all its probes.
    Measuring,
    /// Sampled functions have their entry probes. For the same cost, that sees several times as many
    /// calls, and slows the target down less.
    Counting,
    /// Only the starved functions have all their probes. They are called too seldom for the short
    /// windows that their busy neighbours allow.
    Feeding,
}

/// A window that is due.
#[derive(Clone, Copy)]
pub struct Plan {
    pub class: PidClass,
    /// The share of the processes that are in `class`.
    pub share: f64,
    pub length_ns: f64,
    period_ns: f64,
    /// What its hits should cost.
    pub hits_ns: f64,
    /// By what factor they may cost more.
    pub overrun: f64,
}

/// What a window would cost now.
struct Quote {
    /// What attaching and detaching it costs, and what its hits should.
    fixed_ns: f64,
    hits_ns: f64,
    /// What the ledgers can take at once.
    room_ns: f64,
    period_ns: f64,
}

impl Quote {
    fn cost_ns(&self) -> f64 {
        self.fixed_ns + self.hits_ns
    }
}

/// What fnpmu has spent on the latest window.
#[derive(Clone, Copy)]
struct Work {
    /// All its work before that window.
    before_ns: u64,
    attach_ns: f64,
    /// What the target has paid for hits while probes were coming and going.
    ramps_ns: f64,
}

pub struct Schedule {
    random: Rng,
    /// Those of the latest window.
    pub purpose: Purpose,
    pub class: PidClass,
    latest: Option<Work>,
    /// No window is attached before this time, or with less credit than its cost times `eagerness`.
    pub earliest_ns: u64,
    eagerness: f64,
    /// What attaching and detaching a window costs, by purpose.
    fixed_ns: [Option<f64>; 3],
    /// What counting windows may still spend before the next measuring one: half of what the last cost.
    counting_ns: f64,
    /// The share of the time in which windows have lately measured every function.
    coverage: Option<Load>,
    /// When that last took in a window.
    covered_ns: u64,
}

impl Schedule {
    pub fn new(seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            purpose: Purpose::Feeding,
            class: PidClass::ALL,
            latest: None,
            earliest_ns: 0,
            eagerness: 1.0,
            fixed_ns: [None; 3],
            counting_ns: 0.0,
            coverage: None,
            covered_ns: 0,
        }
    }

    pub fn cost_of_attaching_all_ns(&self) -> f64 {
        self.latest.map_or(0.0, |it| it.attach_ns) * f64::from(self.class.divisor)
    }

    /// Notes what had been spent before a window was attached, and after.
    pub fn note_attached(&mut self, before: Spent, after: Spent) {
        self.latest = Some(Work {
            before_ns: before.attach_ns,
            attach_ns: (after.attach_ns - before.attach_ns) as f64,
            // Detaching takes about as long.
            ramps_ns: 2.0 * (after.metered_ns - before.metered_ns) as f64,
        });
    }

    pub fn note_detached(&mut self, plan: &Plan, slow_detach_ns: f64, now_ns: u64) {
        if let Some(latest) = &mut self.latest {
            latest.ramps_ns += slow_detach_ns;
            let first_guess_ns = 2.0 * latest.attach_ns + latest.ramps_ns;
            self.fixed_ns[self.purpose as usize].get_or_insert(first_guess_ns);
        }
        if self.purpose == Purpose::Measuring {
            let elapsed_ns = (now_ns - std::mem::replace(&mut self.covered_ns, now_ns)) as f64;
            match &mut self.coverage {
                Some(coverage) => coverage.add(plan.share * plan.length_ns, elapsed_ns, now_ns),
                None => self.coverage = Some(Load::guessed(1.0, now_ns)),
            }
        }
        // Random gaps cannot fall into step with a periodic load.
        let gap_ns = (plan.period_ns - plan.length_ns).max(PERIOD_NS / 5.0);
        self.earliest_ns = now_ns + (gap_ns * (0.5 + self.random.f64())) as u64;
        self.eagerness = 0.5 + self.random.f64();
    }

    /// Learns what the latest window has cost fnpmu, now that its links have been closed.
    fn learn_fixed_cost(&mut self, worked_ns: u64) {
        let (Some(latest), fixed_ns) = (self.latest, &mut self.fixed_ns[self.purpose as usize])
        else {
            return;
        };
        // Other work, such as for new processes, may have come in between.
        let work_ns = ((worked_ns - latest.before_ns) as f64).min(6.0 * latest.attach_ns);
        let cost_ns = work_ns + latest.ramps_ns;
        *fixed_ns = Some(fixed_ns.map_or(cost_ns, |it| 0.7 * it + 0.3 * cost_ns));
    }

    /// `dearest` is what the costliest windowed function takes when it is measured.
    fn starves(&self, function: &Function, dearest: f64) -> bool {
        let coverage = self.coverage.map_or(1.0, |it| it.cpus());
        let per_second = function.calls.cpus() * SECOND_NS as f64;
        matches!(function.kind, Kind::Countable | Kind::Uncountable)
            && (WORTH_FEEDING..STARVED / coverage).contains(&per_second)
            && BUSIER * function.demand().full <= dearest
    }

    /// Chooses the processes of the next window, and returns their share. The classes take turns.
    fn choose_class(&mut self, pids: &[u32]) -> f64 {
        let divisor = pids.len().div_ceil(MOST_PROCESSES) as u32 | 1;
        for _ in 0..divisor {
            let remainder = (self.class.remainder + 1) % divisor;
            self.class = PidClass { divisor, remainder };
            let members = pids.iter().filter(|pid| self.class.contains(**pid)).count();
            if members > 0 {
                return members as f64 / pids.len() as f64;
            }
        }
        1.0
    }
}

impl Governor {
    /// Lets two windows come at once, if what has just been lowered has no estimate before.
    pub(super) fn hasten_windows(&mut self, machine: &dyn Machine) {
        let debt_ns = self.accounts.overshoot_ns();
        self.update_accounts(machine);
        let overshoot_ns = self.accounts.overshoot_ns();
        let is_awaited = self.is_awaited();
        let credit_ns = &mut self.accounts.credit_ns;
        *credit_ns = match overshoot_ns > 0.0 {
            true if debt_ns > 0.0 => *credit_ns,
            true => -overshoot_ns,
            false if is_awaited => f64::MAX,
            false => credit_ns.max(0.0),
        };
    }

    fn is_awaited(&self) -> bool {
        let mut estimates = self.functions.values().flat_map(|it| &it.estimate);
        estimates.any(|it| it.is_waiting())
    }

    /// Returns the next window if it can be paid for now, and otherwise when to look again.
    pub(super) fn plan_window(&mut self, machine: &dyn Machine) -> Result<Plan, u64> {
        let now_ns = machine.now_ns();
        if now_ns < self.schedule.earliest_ns {
            return Err(self.schedule.earliest_ns);
        }
        let pids = machine.linked_processes();
        self.choose_functions(machine);
        let purpose = self.next_purpose(&pids, machine);
        let quote = self.quote(purpose, self.fixed_cost_ns(purpose, &pids, machine));
        self.accounts.credit_ns = self.accounts.credit_ns.min(2.5 * quote.cost_ns());
        if let Some(wait_ns) = self.wait_ns(&quote, machine) {
            return Err(now_ns + (wait_ns * (1.0 + 0.2 * self.schedule.random.f64())) as u64);
        }
        self.schedule.learn_fixed_cost(machine.spent().attach_ns);
        self.schedule.purpose = purpose;
        self.schedule.counting_ns = match purpose {
            Purpose::Measuring => quote.cost_ns() / 2.0,
            Purpose::Counting => self.schedule.counting_ns - quote.cost_ns(),
            Purpose::Feeding => 0.0,
        };
        let share = self.schedule.choose_class(&pids);
        let length_ns = quote.hits_ns / (share * self.window_load()).min(self.accounts.cpus());
        Ok(Plan {
            class: self.schedule.class,
            share,
            length_ns: length_ns.clamp(LENGTH_NS[0], LENGTH_NS[1]),
            period_ns: quote.period_ns,
            hits_ns: quote.hits_ns,
            overrun: ((quote.room_ns - quote.fixed_ns) / quote.hits_ns).clamp(1.0, OVERRUN),
        })
    }

    /// Decides which functions the next window would feed, and which it would not need to count.
    fn choose_functions(&mut self, machine: &dyn Machine) {
        let windowed = self.functions.values().filter(|it| it.is_windowed());
        let dearest = windowed.map(|it| it.demand().full).fold(0.0, f64::max);
        for function in self.functions.values_mut() {
            function.is_starved = self.schedule.starves(function, dearest);
        }
        // A tie hides a change of mix until the next measuring window, so it must save a lot.
        if machine.processes() > MANY_PROCESSES {
            self.tie_functions();
        }
    }

    /// The rate at which windows earn credit.
    fn gain(&self) -> f64 {
        self.accounts.rate() - self.review.steady_load
    }

    /// Decides how much a window is to spend on hits, if moving its probes costs `fixed_ns`.
    fn quote(&self, purpose: Purpose, fixed_ns: f64) -> Quote {
        let cap_ns = self.accounts.cap_ns();
        // An estimate that waits may have part of the margin that is otherwise left unplanned.
        let is_urgent = purpose == Purpose::Counting && self.is_awaited();
        let margin_ns = if is_urgent { URGENT * cap_ns } else { 0.0 };
        let room_ns = self.accounts.room_ns(self.review.steady_load) + margin_ns;
        let busy = self.accounts.busy_cpus().unwrap_or(0.0).min(1.0);
        let period_ns = PERIOD_NS * PERIOD_WHEN_BUSY.powf(busy);
        let planned_ns = (WORTH * fixed_ns).max(self.gain() * period_ns - fixed_ns);
        let planned_ns = planned_ns.clamp(0.01 * cap_ns, MOST_HITS * cap_ns);
        // Better a short window than none while a burst is in the ledgers.
        let least_ns = fixed_ns.min(planned_ns);
        Quote {
            fixed_ns,
            hits_ns: ((room_ns - fixed_ns) / OVERRUN).clamp(least_ns, planned_ns),
            room_ns,
            period_ns,
        }
    }

    /// How long to wait before looking again, or `None` if the window may come now.
    fn wait_ns(&self, quote: &Quote, machine: &dyn Machine) -> Option<f64> {
        let (cost_ns, cap_ns) = (quote.cost_ns(), self.accounts.cap_ns());
        let chance_ns = (self.schedule.eagerness - 1.0) * cost_ns.min(CHANCE * cap_ns);
        let lack_ns = cost_ns + chance_ns - self.accounts.credit_ns;
        // A window that ten seconds cannot pay for comes when they have cost little else.
        let needed_ns = (cost_ns + FIXED_ERROR * quote.fixed_ns).min(0.6 * cap_ns);
        let has_room = quote.room_ns >= needed_ns && quote.hits_ns >= 0.002 * cap_ns;
        // Levels are about to change again, and no estimate would go stale meanwhile.
        let is_premature = self.review.is_unsettled() && !self.has_sampled_functions();
        let earning_ns = lack_ns / self.gain().max(self.accounts.reserve());
        (lack_ns > 0.0 || !has_room || machine.is_congested() || is_premature)
            .then(|| earning_ns.clamp(0.2 * quote.period_ns, 4.0 * PERIOD_NS))
    }

    /// The purposes that are of use take turns. Only measuring can be limited to a class.
    fn next_purpose(&self, pids: &[u32], machine: &dyn Machine) -> Purpose {
        let wants_counting = |it: &Function| {
            it.kind == Kind::Countable
                && it.estimate.as_ref().is_some_and(|it| it.needs_more_calls())
        };
        let wants_feeding =
            |it: &Function| (it.is_windowed() || !self.hooks.is_steady) && it.is_starved;
        let functions = || self.functions.values();
        let fixed_ns = self.schedule.fixed_ns[Purpose::Counting as usize].unwrap_or(0.0);
        // A first estimate may need two windows that hardly disturb the target.
        let has_turn = self.is_awaited()
            || self.schedule.counting_ns
                > (1.0 + WORTH) * fixed_ns.max(0.005 * self.accounts.cap_ns());
        // While a burst is in the ledgers, what is left goes to the counts first.
        let is_short = self.accounts.rate() < 0.7 * self.accounts.allowance();
        let wants_feeding = |it: &Function| !is_short && wants_feeding(it);
        // Where the first measuring window takes seconds to earn, the counts cannot wait for it.
        let is_first = self.schedule.latest.is_none() && machine.processes() > MANY_PROCESSES;
        match self.schedule.purpose {
            _ if pids.len() > MOST_PROCESSES => Purpose::Measuring,
            _ if (is_short && self.is_awaited() || is_first) && functions().any(wants_counting) => {
                Purpose::Counting
            }
            Purpose::Measuring if functions().any(wants_counting) => Purpose::Counting,
            Purpose::Counting if has_turn && functions().any(wants_counting) => Purpose::Counting,
            Purpose::Measuring | Purpose::Counting if functions().any(wants_feeding) => {
                Purpose::Feeding
            }
            _ => Purpose::Measuring,
        }
    }

    /// What attaching and detaching the next window should cost. The first of its kind is guessed
    /// from the probes that the target began with, which may have been only its entries.
    fn fixed_cost_ns(&self, purpose: Purpose, pids: &[u32], machine: &dyn Machine) -> f64 {
        let known = self.schedule.fixed_ns;
        known[purpose as usize].unwrap_or_else(|| {
            let functions = self.functions.values();
            let raised = functions
                .filter(|it| it.level_in(purpose) != it.level)
                .count();
            let share = raised as f64 / self.windowed.max(1) as f64;
            let of_measuring = if purpose == Purpose::Counting {
                share / 2.0
            } else {
                share
            };
            let classes = pids.len().div_ceil(MOST_PROCESSES).max(1);
            let windowed = self.windowed as f64 / self.functions.len().max(1) as f64;
            let begun_counted = machine.processes() > MANY_PROCESSES;
            let guess_ns = machine.detach_ns() * windowed * if begun_counted { 3.0 } else { 0.5 };
            of_measuring * known[Purpose::Measuring as usize].unwrap_or(guess_ns / classes as f64)
        })
    }

    /// What the probes of the latest window cost in all processes, beyond the steady ones.
    pub(super) fn window_load(&self) -> f64 {
        let purpose = self.schedule.purpose;
        let functions = self.functions.values().map(|it| {
            let demand = it.demand();
            let at = |level| match level {
                Level::Counted => demand.counted,
                level => demand.at(level),
            };
            at(it.level_in(purpose)) - at(it.level)
        });
        let hooks = self.hooks.load.cpus() + self.accounts.hook_for_strangers();
        let has_hooks = purpose != Purpose::Counting && !self.hooks.is_steady;
        functions.sum::<f64>() + if has_hooks { hooks } else { 0.0 }
    }
}
