//! Runs a server's load against a governor, and keeps what a drain would see each second.

use fastrand::Rng;
use fnpmu_common::FunctionId;

use super::machine::{Costs, SLOT_NS, Simulated};
use crate::budget::{Governor, Kind, Limits, Machine, SECOND_NS};
use crate::model::{Level, Uncertainty};

pub const BUDGET: f64 = 0.01;
/// How long the governor takes to wake when its alarm rings.
const WAKE_NS: u64 = 200_000;
/// A hit takes this many times its price from the target's time, since no calibration is perfect.
const MISPRICING: f64 = 1.15;

/// Some calls of one function in a row.
#[derive(Clone, Copy)]
pub struct Calls {
    /// Its position, from 0.
    pub function: usize,
    pub count: u64,
    pub each_ns: f64,
}

/// What the server does for one request, and when the next one comes.
pub struct Request {
    pub calls: Vec<Calls>,
    pub switches: u64,
    /// The time from this request's arrival to the next one's. `None` is a client that waits.
    pub gap_ns: Option<f64>,
}

pub struct Scenario {
    pub functions: usize,
    pub processes: u32,
    /// Whether one link serves them all.
    pub shares_links: bool,
    pub costs: Costs,
    pub seconds: u64,
    /// The seconds in which the target's CPU time is not known, as after a process has left it.
    pub without_cpu_time: [u64; 2],
    /// See [`Machine::hook_burden`].
    pub hook_burden: f64,
    /// See [`Machine::queueing`].
    pub queueing: f64,
    /// Makes the request that arrives at a time, given in seconds.
    pub request: fn(f64, &mut Rng) -> Request,
}

/// One function's totals at a drain.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seen {
    pub truth: f64,
    pub calls: f64,
    pub measured: f64,
    pub level: Level,
    pub uncertainty: Uncertainty,
}

impl Seen {
    pub fn is_lower_bound(&self) -> bool {
        self.uncertainty.unknown_ns > 0 || self.uncertainty.is_waiting
    }

    pub fn is_exact(&self) -> bool {
        self.uncertainty == Uncertainty::default() && self.calls.round() == self.truth
    }

    /// How far the count is off, as a share of the truth.
    pub fn error(&self) -> f64 {
        (self.calls - self.truth).abs() / self.truth.max(1.0)
    }
}

pub struct Run {
    /// Each function's totals after each second, from 0.
    pub drains: Vec<Vec<Seen>>,
    /// What the governor says that all has cost, and the budget that it advises.
    pub reported_ns: f64,
    pub budget_for_exact: Option<f64>,
    seconds: u64,
    pub machine: Simulated,
    pub governor: Governor,
    due_ns: u64,
    /// The governor's steps since the last drain.
    steps: u32,
}

impl Run {
    pub fn of(scenario: &Scenario, seed: u64) -> Self {
        Self::with_budget(scenario, seed, BUDGET)
    }

    pub fn with_budget(scenario: &Scenario, seed: u64, budget: f64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut run = Self {
            drains: Vec::new(),
            reported_ns: 0.0,
            budget_for_exact: None,
            machine: Simulated::new(scenario.costs, scenario.functions, scenario.processes),
            governor: Governor::new(0, random.u64(..)),
            due_ns: 0,
            steps: 0,
            seconds: scenario.seconds,
        };
        run.machine.without_cpu_time = scenario.without_cpu_time;
        if scenario.shares_links {
            run.machine.pids.truncate(1);
        }
        run.machine.hook_burden = scenario.hook_burden;
        run.machine.queueing = scenario.queueing;
        let own = Some(budget);
        run.governor
            .set_limits(Limits { own, host: None }, &mut run.machine);
        for id in (1..=scenario.functions as u32).map(FunctionId) {
            run.governor
                .watch(id, Kind::Countable, false, &mut run.machine);
        }
        let mut arrival_ns = 0.0;
        while run.drains.len() as u64 <= scenario.seconds {
            run.pass_time(arrival_ns as u64);
            let request = (scenario.request)(arrival_ns / 1e9, &mut random);
            let pid = run.machine.pids[random.usize(..run.machine.pids.len())];
            let switches_ns = run.machine.switch(request.switches);
            run.work(switches_ns);
            request.calls.iter().for_each(|calls| run.call(*calls, pid));
            arrival_ns = request
                .gap_ns
                .map_or(run.machine.now_ns as f64, |gap| arrival_ns + gap);
        }
        run.drains.truncate(scenario.seconds as usize + 1);
        run
    }

    fn next_event_ns(&self) -> u64 {
        self.due_ns.min(self.drains.len() as u64 * SECOND_NS)
    }

    /// Makes the calls, as many at once as fit before the next event or alarm.
    fn call(&mut self, calls: Calls, pid: u32) {
        let (id, mut left) = (FunctionId(calls.function as u32 + 1), calls.count);
        while left > 0 {
            let price_ns: f64 = self.machine.prices(id, pid).iter().sum();
            let each_ns = calls.each_ns + MISPRICING * price_ns;
            let room_ns = self
                .machine
                .alarm_ns
                .saturating_sub(self.machine.spent().metered_ns);
            let time_ns = (self.next_event_ns() - self.machine.now_ns).min(SLOT_NS);
            let fitting = (time_ns as f64 / each_ns).min(room_ns as f64 / price_ns);
            let count = (fitting as u64).clamp(1, left);
            let paid_ns = self.machine.call(id, pid, count, calls.each_ns);
            left -= count;
            self.work(count as f64 * calls.each_ns + MISPRICING * paid_ns);
        }
    }

    fn work(&mut self, cpu_ns: f64) {
        self.machine.cpu_ns += cpu_ns;
        if self.machine.spent().metered_ns >= self.machine.alarm_ns {
            self.machine.alarm_ns = u64::MAX;
            self.due_ns = self.due_ns.min(self.machine.now_ns + WAKE_NS);
        }
        self.pass_time(self.machine.now_ns + (cpu_ns * (1.0 + self.machine.queueing)) as u64);
    }

    fn pass_time(&mut self, until_ns: u64) {
        while self.next_event_ns() <= until_ns {
            self.machine.now_ns = self.machine.now_ns.max(self.next_event_ns());
            if self.due_ns <= self.machine.now_ns {
                let due_ns = self.governor.step(&mut self.machine).unwrap();
                self.due_ns = due_ns.max(self.machine.now_ns + 1000);
                self.steps += 1;
                assert!(
                    self.steps < 200,
                    "the governor wakes too often in one second"
                );
            } else {
                self.drain();
            }
        }
        self.machine.now_ns = self.machine.now_ns.max(until_ns);
    }

    fn drain(&mut self) {
        self.steps = 0;
        if self.drains.len() as u64 == self.seconds {
            self.governor.conclude();
        }
        let status = self.governor.status(&mut self.machine);
        let seen = self.machine.functions.iter().map(|(id, function)| {
            let unseen = status.unseen.get(id).copied().unwrap_or_default();
            Seen {
                truth: function.truth as f64,
                calls: function.meter.calls() as f64 + unseen.calls,
                measured: function.meter.begun as f64,
                level: unseen.level,
                uncertainty: unseen.uncertainty,
            }
        });
        self.drains.push(seen.collect());
        let metered_ns = self.machine.spent().metered_ns;
        self.reported_ns = (metered_ns + status.paid_ns + status.attach_ns) as f64;
        self.budget_for_exact = status.budget_for_exact;
    }

    /// What a function's totals have gained from one second to another.
    pub fn between(&self, function: usize, from: usize, to: usize) -> Seen {
        let (old, new) = (self.drains[from][function], self.drains[to][function]);
        let (calls, elapsed_ns) = (new.calls - old.calls, (to - from) as u64 * SECOND_NS);
        Seen {
            truth: new.truth - old.truth,
            calls,
            measured: new.measured - old.measured,
            level: new.level,
            uncertainty: (new.uncertainty).since(&old.uncertainty, calls as u64, elapsed_ns),
        }
    }

    pub fn whole(&self, function: usize) -> Seen {
        self.between(function, 0, self.drains.len() - 1)
    }

    /// Every function's stretches of 15 s, from the third second on.
    pub fn stretches(&self) -> Vec<Seen> {
        let starts = (2..self.drains.len().saturating_sub(15)).step_by(15);
        let functions = |from| (0..self.drains[0].len()).map(move |it| (it, from));
        let pairs = starts.flat_map(functions);
        pairs
            .map(|(it, from)| self.between(it, from, from + 15))
            .collect()
    }

    /// What each ten seconds have really cost, as a multiple of the budget.
    pub fn ten_second_costs(&self) -> Vec<f64> {
        let length = (10 * SECOND_NS / SLOT_NS) as usize;
        let mut sums = vec![0.0];
        for cost_ns in self.machine.slots.iter().chain(&vec![0.0; length]) {
            sums.push(sums[sums.len() - 1] + cost_ns);
        }
        let cap_ns = BUDGET * 1e10;
        let spans = sums.windows(length + 1);
        spans.map(|it| (it[length] - it[0]) / cap_ns).collect()
    }
}
