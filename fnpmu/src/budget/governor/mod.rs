//! Keeps one target within its budget: sets its functions' levels, and runs their windows.

mod accounts;
mod demands;
mod function;
mod review;
mod sampling;
mod schedule;
mod survey;
mod tail_calls;
mod transition;
mod window;

use std::collections::BTreeMap;

use fnpmu_common::FunctionId;

use self::accounts::{Accounts, Interval};
use self::function::{Function, Hooks};
use self::review::Review;
use self::sampling::Sampling;
use self::schedule::{Purpose, Schedule};
use self::tail_calls::TailCallees;
use self::window::Windows;
use super::{BudgetStatus, Kind, Limits, Machine, PidClass, Probing, Rearranged, UnseenCalls};
use crate::model::Level;

/// How long each perf-event uprobe goes on trapping, unmetered, while those before it come off.
const SLOW_DETACH_NS: f64 = 50e6;

/// The part of the budget that the switch hook may be worth while it is on for other targets. The
/// target then pays about a third of that, since the hook only finds that it has nothing to do.
const BEARABLE_HOOK: f64 = 0.4;

/// With more processes than this, a function begins at the counted level. Taking its probes off takes
/// so long that a hot one would use up the budget meanwhile.
const MANY_PROCESSES: usize = 64;

/// With more functions than this, moving the probes of the hot ones takes tens of milliseconds.
pub const MANY_FUNCTIONS: usize = 64;

pub struct Governor {
    accounts: Accounts,
    functions: BTreeMap<FunctionId, Function>,
    hooks: Hooks,
    review: Review,
    windows: Windows,
    schedule: Schedule,
    sampling: Sampling,
    /// How many functions are not at the full level.
    windowed: usize,
}

impl Governor {
    /// `seed` decides the random times of windows.
    pub fn new(now_ns: u64, seed: u64) -> Self {
        Self {
            accounts: Accounts::default(),
            functions: BTreeMap::new(),
            hooks: Hooks::new(now_ns),
            review: Review::new(now_ns),
            windows: Windows::default(),
            schedule: Schedule::new(seed),
            sampling: Sampling::default(),
            windowed: 0,
        }
    }

    pub fn set_limits(&mut self, limits: Limits, machine: &mut dyn Machine) {
        if self.accounts.budget().is_none() {
            self.review = Review::new(machine.now_ns());
        }
        self.accounts.set_limits(limits, machine);
        if limits.tightest().is_none() {
            self.measure_everything(machine);
        }
        for (id, function) in &self.functions {
            machine.set_level(*id, function.level);
        }
    }

    /// Takes in a function before its probes are attached. One that is known keeps its level.
    /// With `has_own_exits`, it can do without the returns of its tail callees.
    pub fn watch(
        &mut self,
        id: FunctionId,
        kind: Kind,
        has_own_exits: bool,
        machine: &mut dyn Machine,
    ) {
        if let Some(function) = self.functions.get_mut(&id) {
            // One clone that cannot be counted decides for all of them.
            if kind != Kind::Countable && std::mem::replace(&mut function.kind, kind) != kind {
                self.mend_levels(machine);
            }
            return;
        }
        let now_ns = machine.now_ns();
        let mut function = Function::new(kind, has_own_exits, machine.meter(id), now_ns);
        let is_dear = self.accounts.budget().is_some() && machine.processes() > MANY_PROCESSES;
        if is_dear && kind == Kind::Countable {
            function.begin_counted(machine.stepped_hit_ns(), now_ns, self.windows.watched_ns());
            if self.windowed == 0 && self.windows.open().is_none() {
                machine.admit(None);
            }
            self.windowed += 1;
        }
        machine.set_level(id, function.level);
        self.functions.insert(id, function);
        self.review.expect_load(now_ns);
        if self.windowed > 0 && matches!(kind, Kind::Encloses | Kind::Inside) {
            self.mend_levels(machine);
        }
    }

    /// Retires an id, and discards its open calls.
    pub fn forget(&mut self, id: FunctionId, machine: &mut dyn Machine) {
        if self
            .functions
            .remove(&id)
            .is_some_and(|it| it.is_windowed())
        {
            self.windowed -= 1;
            if self.windowed == 0 {
                machine.admit(Some(PidClass::ALL));
            }
        }
        self.sampling.forget(id);
        machine.discard_open_calls(id);
    }

    pub fn knows(&self, id: FunctionId) -> bool {
        self.functions.contains_key(&id)
    }

    pub fn level(&self, id: FunctionId) -> Level {
        self.functions.get(&id).map_or(Level::Full, |it| it.level)
    }

    pub fn has_windowed_functions(&self) -> bool {
        self.windowed > 0
    }

    /// Calls `act` with the probes that should be attached now.
    pub fn with_probing<T>(&self, act: impl FnOnce(&Probing) -> T) -> T {
        act(&Probing {
            level: &|id| self.level(id),
            spares_callees: &|id| {
                let function = self.functions.get(&id);
                function.is_some_and(|it| matches!(it.tail_callees, TailCallees::Spared(_)))
            },
            window: self.windows.attached(),
            level_in_window: &|id| {
                let function = self.functions.get(&id);
                function.map_or(Level::Full, |it| it.level_in(self.schedule.purpose))
            },
            has_steady_hooks: self.hooks.is_steady,
            has_window_hooks: self.is_measuring_in_window(),
        })
    }

    /// What this target pays while another has the switch hook on, as a multiple of what it can bear.
    pub fn hook_burden(&self) -> f64 {
        let load = self.hooks.load.cpus() * self.hooks.share_of_switches;
        match self.accounts.budget() {
            Some(budget) if !self.hooks.is_steady => load / (BEARABLE_HOOK * budget),
            _ => 0.0,
        }
    }

    /// Charges the budget for a cost to the target that the meter does not see.
    pub fn charge(&mut self, cost_ns: u64) {
        self.accounts.add_unmetered(cost_ns as f64);
    }

    /// Does what is due, and returns when to call again unless the alarm rings first.
    pub fn step(&mut self, machine: &mut dyn Machine) -> Option<u64> {
        self.accounts.budget()?;
        let interval = self.update_accounts(machine);
        if self.windows.attached().is_none() {
            self.review_levels(interval, machine);
        }
        let window_ns = self.advance_window(machine);
        if self.windows.attached().is_none() {
            machine.set_alarm(self.accounts.metered_ns() + self.stride_ns() as u64);
            return window_ns.into_iter().chain([self.review.due_ns()]).min();
        }
        window_ns
    }

    /// Has the next [`Self::status`] give each estimate in full, since no other will follow.
    pub fn conclude(&mut self) {
        for estimate in self.functions.values_mut().flat_map(|it| &mut it.estimate) {
            estimate.is_due = true;
        }
    }

    /// Returns what the budget has done. `paid_ns` has only what the meter does not see.
    pub fn status(&mut self, machine: &mut dyn Machine) -> BudgetStatus {
        let now_ns = machine.now_ns();
        let has_estimates = self.functions.values().any(|it| it.estimate.is_some());
        let exposures = has_estimates.then(|| self.exposures_now(machine));
        if let Some([_, outside_window]) = &exposures {
            self.replace_lost_predictors(outside_window, now_ns);
        }
        let (open, purpose) = (self.windows.open(), self.schedule.purpose);
        let open_ns = open.map_or(0.0, |(start, share)| share * (now_ns - start.now_ns) as f64);
        let watched_ns = self.windows.watched_ns();
        let unseen = self.functions.iter_mut().filter_map(|(id, function)| {
            let is_measured = function.level_in(purpose) == Level::Full;
            let open_ns = if is_measured { open_ns as u64 } else { 0 };
            let off_ns = function.off_ns(now_ns, watched_ns + open_ns)?;
            let is_in_window = function.level_in(purpose) != Level::Sampled;
            let exposure = exposures.as_ref().map(|it| &it[usize::from(is_in_window)]);
            let shown = function.estimate.as_mut().zip(exposure);
            let (calls, uncertainty) = shown.map(|(it, now)| it.show(now, now_ns)).unzip();
            let unseen = UnseenCalls {
                level: function.level,
                off_ns,
                calls: calls.unwrap_or(0.0) + function.cut_off as f64,
                uncertainty: uncertainty.unwrap_or_default(),
            };
            Some((*id, unseen))
        });
        BudgetStatus {
            unseen: unseen.collect(),
            paid_ns: self.accounts.unmetered_ns(),
            attach_ns: machine.spent().attach_ns,
            allowed_ns: self.accounts.allowed_ns(now_ns),
            budget_for_exact: self.review.budget_for_exact,
            has_windowed_hooks: !self.hooks.is_steady,
        }
    }

    fn has_sampled_functions(&self) -> bool {
        self.functions.values().any(|it| it.level == Level::Sampled)
    }

    fn needs_windows(&self) -> bool {
        self.windowed > 0 || !self.hooks.is_steady
    }

    fn is_measuring_in_window(&self) -> bool {
        self.windows.attached().is_some() && self.schedule.purpose != Purpose::Counting
    }

    fn update_accounts(&mut self, machine: &dyn Machine) -> Interval {
        let is_in_window = self.windows.attached().is_some();
        let has_hooks_on = self.hooks.is_steady || self.is_measuring_in_window();
        self.accounts.update(machine, has_hooks_on, is_in_window)
    }

    /// Charges for probes that go on trapping while they wait to be detached. `load` is what all
    /// the departing probes cost together.
    fn charge_slow_detaches(&mut self, rearranged: &Rearranged, load: f64) -> f64 {
        let cost_ns = load * SLOW_DETACH_NS * rearranged.slow_detaches as f64 / 2.0;
        self.accounts.add_unmetered(cost_ns);
        cost_ns
    }
}
