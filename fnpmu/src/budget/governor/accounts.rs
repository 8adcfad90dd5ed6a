//! A target's two ledgers: that of its own budget, and that of its part of the host's cap.

use crate::budget::load::Load;
use crate::budget::{Ledger, Limits, Machine, SECOND_NS, Spent};

/// The part of the budget that is spent under a steady load. The rest absorbs its ups and downs.
const ALLOWANCE: f64 = 0.85;
/// The part of the budget that no burst may use up, so that windows never stop.
const RESERVE: f64 = 0.3;

/// What the target has paid between two steps of the governor.
#[derive(Clone, Copy, Default)]
pub struct Interval {
    pub elapsed_ns: f64,
    pub paid_ns: f64,
}

#[derive(Clone, Copy)]
struct UsageReading {
    now_ns: u64,
    cpu_ns: u64,
    metered_ns: u64,
    host_switches_ns: u64,
}

#[derive(Default)]
pub struct Accounts {
    limits: Limits,
    own: Option<Ledger>,
    /// This one also pays for what the switch hook adds to the switches of other processes.
    host: Option<Ledger>,
    updated_ns: u64,
    spent: Spent,
    /// Costs that the meter does not see: all so far, and those that the ledgers have.
    unmetered_ns: f64,
    entered_ns: f64,
    allowed_ns: f64,
    usage: Option<UsageReading>,
    /// How many CPUs the target keeps busy with its own work.
    busy: Option<Load>,
    /// See [`Machine::queueing`].
    pub queueing: f64,
    /// What the switch hook costs the whole host while it is on, in CPUs.
    pub host_hook: f64,
    /// See [`Machine::hook_burden`].
    hook_burden: f64,
    /// What windows may spend. Below 0 it is a debt, which is repaid before the next window.
    pub credit_ns: f64,
}

impl Accounts {
    pub fn set_limits(&mut self, limits: Limits, machine: &dyn Machine) {
        if self.budget().is_none() {
            (self.updated_ns, self.spent) = (machine.now_ns(), machine.spent());
        }
        (self.limits, self.usage) = (limits, None);
        self.own = limits.own.map(|_| self.own.take().unwrap_or_default());
        self.host = limits.host.map(|_| self.host.take().unwrap_or_default());
        self.scale_budgets();
    }

    fn scale_budgets(&mut self) {
        let own = self.limits.own.map(|share| share * self.cpus());
        for (ledger, budget) in [(&mut self.own, own), (&mut self.host, self.limits.host)] {
            if let Some((ledger, budget)) = ledger.as_mut().zip(budget) {
                ledger.budget = budget;
            }
        }
    }

    /// The least that `value` is for either ledger.
    fn least(&self, value: impl Fn(&Ledger) -> f64) -> Option<f64> {
        self.own
            .iter()
            .chain(&self.host)
            .map(value)
            .reduce(f64::min)
    }

    /// The tighter budget, in CPUs.
    pub fn budget(&self) -> Option<f64> {
        self.least(|ledger| ledger.budget)
    }

    pub fn cap_ns(&self) -> f64 {
        self.least(Ledger::cap_ns).unwrap_or(0.0)
    }

    pub fn overshoot_ns(&self) -> f64 {
        -self.least(|ledger| -ledger.overshoot_ns()).unwrap_or(0.0)
    }

    /// See [`Ledger::room_ns`].
    pub fn room_ns(&self, rate: f64) -> f64 {
        self.least(|ledger| ledger.room_ns(rate)).unwrap_or(0.0)
    }

    /// The rate at which a steady load may spend.
    pub fn allowance(&self) -> f64 {
        ALLOWANCE * self.budget().unwrap_or(0.0)
    }

    /// The rate that is kept for windows.
    pub fn reserve(&self) -> f64 {
        RESERVE * self.budget().unwrap_or(0.0)
    }

    /// The allowance, or less while a burst is in the ledgers.
    pub fn rate(&self) -> f64 {
        self.least(Ledger::rate)
            .unwrap_or(0.0)
            .min(self.allowance())
    }

    /// What the switch hook takes from the allowance for the sake of other processes. That is
    /// `host_hook`, once it has used up what the host's cap has more, or else as much as keeps the
    /// hook off for long enough to spare the other targets.
    pub fn hook_for_strangers(&self) -> f64 {
        let spare = self.limits.host.zip(self.budget());
        let for_host = spare.map(|(host, budget)| self.host_hook - ALLOWANCE * (host - budget));
        for_host
            .unwrap_or(0.0)
            .max(self.hook_burden * self.allowance())
    }

    /// The budget of its own at which the target could spend `load`.
    pub fn budget_for(&self, load: f64) -> f64 {
        load / ALLOWANCE / self.cpus()
    }

    pub fn busy_cpus(&self) -> Option<f64> {
        self.busy.map(|busy| busy.cpus())
    }

    pub fn cpus(&self) -> f64 {
        self.busy_cpus().unwrap_or(0.0).max(1.0)
    }

    /// The time that each nanosecond of work takes, with its share of the waits for a CPU.
    fn stretch(&self) -> f64 {
        1.0 + self.queueing
    }

    /// The share of the target's time that probes have taken, if they cost `cost_ns` in `elapsed_ns`.
    pub fn taken(&self, cost_ns: f64, elapsed_ns: f64) -> f64 {
        let threads = (self.busy_cpus().unwrap_or(0.0) * self.stretch()).max(1.0);
        cost_ns * self.stretch() / (elapsed_ns.max(1.0) * threads)
    }

    /// The share of a time by which the target has fallen behind, if probes have `taken` that share.
    /// One that waits for its clients catches up, and one that runs flat out loses all of it. Probes
    /// that take most of the time show a tight loop either way. `busy` is what it seemed to use.
    pub fn lost(&self, taken: f64, busy: Option<f64>) -> f64 {
        let flat_out = self.busy_cpus().or(busy).unwrap_or(1.0) * self.stretch();
        taken.min(0.99) * (flat_out + taken).min(1.0)
    }

    pub fn metered_ns(&self) -> u64 {
        self.spent.metered_ns
    }

    pub fn add_unmetered(&mut self, cost_ns: f64) {
        self.unmetered_ns += cost_ns;
    }

    pub fn unmetered_ns(&self) -> u64 {
        self.unmetered_ns as u64
    }

    /// The CPU time that the target's own budget, or else the host's cap, has allowed so far.
    pub fn allowed_ns(&self, now_ns: u64) -> u64 {
        let budget = self.own.as_ref().or(self.host.as_ref());
        let pending_ns = now_ns.saturating_sub(self.updated_ns) as f64;
        (self.allowed_ns + budget.map_or(0.0, |it| it.budget) * pending_ns) as u64
    }

    /// Enters all that has been spent since the last call.
    pub fn update(
        &mut self,
        machine: &dyn Machine,
        has_hook_on: bool,
        is_in_window: bool,
    ) -> Interval {
        let (now_ns, spent) = (machine.now_ns(), machine.spent());
        self.allowed_ns = self.allowed_ns(now_ns) as f64;
        let elapsed_ns = (now_ns - std::mem::replace(&mut self.updated_ns, now_ns)) as f64;
        let before = std::mem::replace(&mut self.spent, spent);
        let paid_ns = (spent.metered_ns - before.metered_ns) as f64;
        let unmetered_ns = self.unmetered_ns - self.entered_ns;
        self.entered_ns = self.unmetered_ns;
        let all_ns = paid_ns + unmetered_ns + (spent.attach_ns - before.attach_ns) as f64;
        let hooked_ns = if has_hook_on { elapsed_ns } else { 0.0 };

        let gained_ns = self.rate() * elapsed_ns - self.hook_for_strangers() * hooked_ns;
        // Repaying more than this would only leave the functions without estimates.
        let most_debt_ns = 3.0 * self.cap_ns();
        let least_ns = match is_in_window || unmetered_ns > 0.0 {
            true => -most_debt_ns,
            // Windows get their reserve whatever the probes that are always on take.
            false => {
                let reserved_ns = self.reserve().min(self.rate()) * elapsed_ns;
                self.credit_ns + reserved_ns - (spent.attach_ns - before.attach_ns) as f64
            }
        };
        self.credit_ns = (self.credit_ns + gained_ns - all_ns).max(least_ns.max(-most_debt_ns));
        if let Some(own) = &mut self.own {
            own.spend(now_ns, all_ns);
        }
        if let Some(host) = &mut self.host {
            host.spend(now_ns, all_ns + self.host_hook * hooked_ns);
        }
        Interval {
            elapsed_ns,
            paid_ns,
        }
    }

    /// Scales the budget to the target's CPU time, and prices the hook by the host's switches.
    pub fn read_usage(&mut self, machine: &mut dyn Machine) {
        let now = UsageReading {
            cpu_ns: machine.usage().cpu_ns,
            now_ns: machine.now_ns(),
            metered_ns: machine.spent().metered_ns,
            host_switches_ns: self.host.as_ref().map_or(0, |_| machine.host_switches_ns()),
        };
        self.hook_burden = machine.hook_burden();
        let Some(before) = self.usage.replace(now) else {
            return;
        };
        let elapsed_ns = (now.now_ns - before.now_ns).max(1) as f64;
        let worked_ns =
            (now.cpu_ns - before.cpu_ns).saturating_sub(now.metered_ns - before.metered_ns);
        let busy = self.busy.get_or_insert(Load::guessed(0.0, now.now_ns));
        busy.add(worked_ns as f64, elapsed_ns, now.now_ns);
        // A short burst of switches is no reason to take the hook off.
        let switches_ns = now.host_switches_ns.saturating_sub(before.host_switches_ns) as f64;
        let weight = (elapsed_ns / SECOND_NS as f64).min(1.0);
        self.host_hook += weight * (switches_ns / elapsed_ns - self.host_hook);
        self.scale_budgets();
    }
}
