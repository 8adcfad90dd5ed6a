//! Reads what each window has seen, and passes it on to the estimates of the sampled functions.

use std::collections::{BTreeSet, HashMap};

use fnpmu_common::FunctionId;
use itertools::Itertools;

use super::Governor;
use super::schedule::Purpose;
use crate::budget::predictor::{Exposure, NEIGHBOURS, Predictor, Sample};
use crate::budget::ties::{Tie, ties};
use crate::budget::{FunctionMeter, Kind, Machine};
use crate::model::Level;

/// How many windows are kept for fitting.
const KEPT_WINDOWS: usize = 16;

/// The readings at the start of a window, or of an excess.
pub struct Edge {
    pub now_ns: u64,
    pub metered_ns: u64,
    exposure: Exposure,
    /// The meters of the functions that it speaks of, and of the neighbours.
    meters: HashMap<FunctionId, FunctionMeter>,
}

impl Edge {
    pub fn meter(&self, function: FunctionId) -> Option<FunctionMeter> {
        self.meters.get(&function).copied()
    }

    fn read(functions: &[FunctionId], exposure: Exposure, machine: &dyn Machine) -> Self {
        Self {
            meters: functions
                .iter()
                .map(|id| (*id, machine.meter(*id)))
                .collect(),
            metered_ns: machine.spent().metered_ns,
            now_ns: machine.now_ns(),
            exposure,
        }
    }
}

#[derive(Default)]
pub struct Sampling {
    samples: Vec<Sample>,
    /// The number of the next sample.
    next: u64,
    /// The predictors at the end of the last window.
    last_end: Exposure,
    /// The wall time that the target has lost to the probes of all windows.
    lost_ns: f64,
}

impl Sampling {
    pub fn forget(&mut self, function: FunctionId) {
        for sample in &mut self.samples {
            sample.exposure.0.remove(&Predictor::Neighbour(function));
        }
    }
}

impl Governor {
    /// The busiest of the exactly counted functions.
    fn neighbours(&self) -> BTreeSet<FunctionId> {
        let exact = self
            .functions
            .iter()
            .filter(|(_, it)| it.level != Level::Sampled);
        let loads = exact.map(|(id, it)| (*id, it.entries.cpus()));
        let called = loads.filter(|(_, load)| *load > 0.0);
        let busiest = called.k_largest_by(NEIGHBOURS, |a, b| a.1.total_cmp(&b.1));
        busiest.map(|(id, _)| id).collect()
    }

    /// The running totals of the predictors. With `is_for_new_period` it has only the neighbours
    /// that are worth trying from now on.
    fn exposure(&self, is_for_new_period: bool, machine: &mut dyn Machine) -> Exposure {
        let mut neighbours = self.neighbours();
        if !is_for_new_period {
            let estimates = self
                .functions
                .values()
                .filter_map(|it| it.estimate.as_ref());
            let in_use = estimates.flat_map(|estimate| estimate.neighbours());
            let is_exact = |id: &_| {
                self.functions
                    .get(id)
                    .is_some_and(|it| it.level != Level::Sampled)
            };
            neighbours.extend(in_use.filter(is_exact));
        }
        let usage = machine.usage();
        let calls = |id| (Predictor::Neighbour(id), machine.meter(id).calls() as f64);
        let mut exposure = Exposure(neighbours.into_iter().map(calls).collect());
        let wall_ns = machine.now_ns() as f64 - self.sampling.lost_ns;
        exposure.0.insert(Predictor::Wall, wall_ns);
        if usage.is_whole {
            let worked_ns = usage.cpu_ns as f64
                - (machine.spent().metered_ns + self.accounts.unmetered_ns()) as f64;
            exposure.0.insert(Predictor::Cpu, worked_ns);
        }
        exposure
    }

    /// The predictors now: in all, and less what the window that is open has seen of them.
    pub(super) fn exposures_now(&self, machine: &mut dyn Machine) -> [Exposure; 2] {
        let all = self.exposure(false, machine);
        let mut outside = all.clone();
        if let Some((start, share)) = self.windows.open() {
            for (predictor, growth) in all.since(&start.exposure).0 {
                let amount = outside.0.entry(predictor);
                amount.and_modify(|it| *it -= share * growth);
            }
        }
        [all, outside]
    }

    /// Takes the readings with which a window begins. A counted function may be sampled later, and
    /// then has its estimate at once.
    pub(super) fn read_window_edge(&self, machine: &mut dyn Machine) -> Edge {
        let seen = self.functions.iter().filter(|(_, it)| {
            it.is_windowed() && it.level_in(self.schedule.purpose) != Level::Sampled
        });
        let seen = seen.map(|(id, _)| *id).collect_vec();
        let exposure = match seen.is_empty() {
            true => Exposure::default(),
            false => self.exposure(false, machine),
        };
        let neighbours = exposure.0.keys().filter_map(|it| it.neighbour());
        let functions = neighbours.chain(seen).collect_vec();
        Edge::read(&functions, exposure, machine)
    }

    /// Takes the readings with which an excess begins. Any function that is called may turn out to
    /// be sampled after it, or to be a neighbour.
    pub(super) fn read_excess_edge(&self, machine: &mut dyn Machine) -> Edge {
        let exact = self
            .functions
            .iter()
            .filter(|(_, it)| it.level != Level::Sampled);
        let called = exact
            .filter(|(_, it)| it.entries.cpus() > 0.0)
            .map(|(id, _)| *id);
        Edge::read(&called.collect_vec(), self.exposure(true, machine), machine)
    }

    /// Keeps what was seen from `start` to `end_ns` in a `share` of the processes. `now` has the
    /// predictors at the end. Returns the wall time that the target has lost.
    fn keep_sample(
        &mut self,
        start: &Edge,
        (end_ns, now): (u64, &Exposure),
        share: f64,
        machine: &dyn Machine,
    ) -> f64 {
        let is_excess = self.windows.attached().is_none();
        let open_ns = (end_ns - start.now_ns).max(1) as f64;
        let mut sample = Sample {
            number: self.sampling.next,
            is_counting: self.schedule.purpose == Purpose::Counting,
            watched_ns: share * open_ns,
            cost_ns: (machine.spent().metered_ns - start.metered_ns) as f64,
            gap: start.exposure.since(&self.sampling.last_end),
            ..Sample::default()
        };
        let seen = &mut sample.exposure.0;
        for (id, before) in &start.meters {
            let (meter, neighbour) = (machine.meter(*id), Predictor::Neighbour(*id));
            let (calls, begun) = (meter.calls() - before.calls(), meter.begun - before.begun);
            let level = self.level(*id);
            let in_class = match level {
                Level::Full => share * calls as f64,
                Level::Counted if share < 1.0 => begun as f64,
                Level::Counted | Level::Sampled => calls as f64,
            };
            if level != Level::Full {
                sample.calls.insert(*id, in_class as u64);
            }
            if level != Level::Sampled {
                seen.insert(neighbour, in_class);
            }
        }
        for (id, function) in self
            .functions
            .iter()
            .filter(|_| !is_excess && sample.is_counting)
        {
            let led = |tie: Tie| Some(tie.ratio * *sample.calls.get(&tie.leader)? as f64);
            if let Some(calls) = function.tie.and_then(led) {
                sample.calls.insert(*id, calls.round() as u64);
                sample.tied.insert(*id);
            }
        }
        let cpu_ns = now.since(&start.exposure).get(Predictor::Cpu);
        seen.extend(cpu_ns.map(|ns| (Predictor::Cpu, share * ns)));

        let taken = self.accounts.taken(sample.cost_ns, open_ns);
        let lost_ns = open_ns * self.accounts.lost(taken, cpu_ns.map(|ns| ns / open_ns));
        seen.insert(Predictor::Wall, share * (open_ns - lost_ns));
        (sample.taken, sample.lost) = (taken, lost_ns / open_ns);

        let samples = &mut self.sampling.samples;
        samples.push(sample);
        samples.drain(..samples.len().saturating_sub(KEPT_WINDOWS));
        self.sampling.next += 1;
        lost_ns
    }

    /// Takes in the window that was open from `start` to `end_ns`, in a `share` of the processes.
    pub(super) fn take_sample(
        &mut self,
        start: &Edge,
        end_ns: u64,
        share: f64,
        machine: &mut dyn Machine,
    ) {
        if start.meters.is_empty() {
            return;
        }
        let mut now = self.exposure(false, machine);
        let lost_ns = self.keep_sample(start, (end_ns, &now), share, machine);
        self.sampling.lost_ns += lost_ns;
        now.0.entry(Predictor::Wall).and_modify(|it| *it -= lost_ns);
        let (mut next, neighbours) = (now.clone(), self.neighbours());
        (next.0).retain(|it, _| it.neighbour().is_none_or(|id| neighbours.contains(&id)));
        for (id, function) in &mut self.functions {
            if let Some(estimate) = &mut function.estimate {
                estimate.add(*id, &self.sampling.samples, &now, &next);
            }
        }
        self.sampling.last_end = now;
    }

    /// Begins the estimates of those of the `lowered` functions that are sampled now. Each comes with
    /// whether the earlier windows speak of its present load. If a lasting excess has led to this,
    /// that is a sample too, and began at `excess`.
    pub(super) fn begin_estimates(
        &mut self,
        lowered: &[(FunctionId, bool)],
        excess: Option<&Edge>,
        machine: &mut dyn Machine,
    ) {
        let is_sampled = |(id, _): &&(FunctionId, bool)| self.level(*id) == Level::Sampled;
        let sampled = lowered.iter().filter(is_sampled).collect_vec();
        if sampled.is_empty() {
            return;
        }
        let start = self.exposure(true, machine);
        for (id, has_history) in sampled {
            self.sampling.forget(*id);
            if let Some(function) = self.functions.get_mut(id) {
                let estimate = function.estimate.get_or_insert_default();
                let first_window = if *has_history { 0 } else { self.sampling.next };
                estimate.begin(start.clone(), first_window);
            }
        }
        let now = self.exposure(false, machine);
        if let Some(excess) = excess {
            self.keep_sample(excess, (machine.now_ns(), &now), 1.0, machine);
            if let Some(sample) = self.sampling.samples.last_mut() {
                let had_exits = |(id, then): (&FunctionId, &FunctionMeter)| {
                    sample.calls.contains_key(id) && machine.meter(*id).begun > then.begun
                };
                sample.is_counting = !excess.meters.iter().any(had_exits);
                (sample.is_excess, sample.gap) = (true, Exposure::default());
            }
        }
        for (id, function) in &mut self.functions {
            if let Some(estimate) = &mut function.estimate {
                estimate.refit(*id, &self.sampling.samples, &now);
            }
        }
        self.sampling.last_end = now;
    }

    /// Ties the sampled functions that can be counted to those of them that are cheapest to count.
    pub(super) fn tie_functions(&mut self) {
        let functions = self.functions.iter();
        let sampled =
            functions.filter(|(_, it)| it.level == Level::Sampled && it.kind == Kind::Countable);
        let called = sampled.filter(|(_, it)| it.calls.cpus() > 0.0);
        let by_cost = called.sorted_by(|a, b| a.1.entries.cpus().total_cmp(&b.1.entries.cpus()));
        let ties = ties(
            &by_cost.map(|(id, _)| *id).collect_vec(),
            &self.sampling.samples,
        );
        for (id, function) in &mut self.functions {
            function.tie = ties.get(id).copied();
        }
    }

    /// Notes that the mix has changed, at a time when windows will be slow to show how.
    pub(super) fn distrust_estimates(&mut self, machine: &mut dyn Machine) {
        let [now, next] = [false, true].map(|it| self.exposure(it, machine));
        for estimate in self.functions.values_mut().flat_map(|it| &mut it.estimate) {
            estimate.distrust(&now, &next, self.sampling.next);
        }
    }

    /// Finds another predictor for each estimate whose own is missing from `now`.
    pub(super) fn replace_lost_predictors(&mut self, now: &Exposure, now_ns: u64) {
        for (id, function) in &mut self.functions {
            if let Some(estimate) = &mut function.estimate {
                estimate.replace_lost_predictor(*id, &self.sampling.samples, now, now_ns);
            }
        }
    }

    /// Ends the estimates of the `raised` functions, which come with their levels from before.
    pub(super) fn end_estimates(
        &mut self,
        raised: &[(FunctionId, Level)],
        machine: &mut dyn Machine,
    ) {
        let has_left =
            |(id, before): &&(_, _)| *before == Level::Sampled && self.level(*id) != *before;
        let exact = raised.iter().filter(has_left).collect_vec();
        if exact.is_empty() {
            return;
        }
        let now = self.exposure(false, machine);
        for (id, _) in exact {
            if let Some(estimate) = self
                .functions
                .get_mut(id)
                .and_then(|it| it.estimate.as_mut())
            {
                estimate.end(&now);
            }
        }
    }
}
