//! What happened between two snapshots.

use std::collections::{BTreeMap, HashMap};

use super::ExitProbe;
use super::{
    EventState, EventStatus, Function, Host, SlowCall, Snapshot, Target, Thread, Totals, histogram,
};

/// A stretch of time, in which every total is the growth over that stretch. States, such as
/// `in_flight` and an event's status, are those at its end.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interval {
    pub started_unix_ns: u64,
    pub duration_ns: u64,
    /// Where it ends, from the start of measuring.
    pub elapsed_ns: u64,
    pub host: Host,
    pub events: Vec<EventState>,
    pub targets: Vec<Target>,
    pub functions: Vec<Function>,
}

impl Interval {
    /// From `old` to `new`. With no `old`, or one of another run, from the start of `new`'s run.
    pub fn between(old: Option<&Snapshot>, new: &Snapshot) -> Self {
        let origin = Snapshot::default();
        let old = old.filter(|old| new.follows(old)).unwrap_or(&origin);
        let functions: HashMap<_, _> = old.functions.iter().map(|f| (f.key(), f)).collect();
        let uncalled = Function::default();
        Self {
            started_unix_ns: new.started_unix_ns.saturating_add(old.elapsed_ns),
            duration_ns: new.elapsed_ns - old.elapsed_ns,
            elapsed_ns: new.elapsed_ns,
            host: new.host.clone(),
            events: new.events.clone(),
            targets: (new.targets.iter())
                .map(|target| target.since(old.targets.iter().find(|t| t.name == target.name)))
                .collect(),
            functions: (new.functions.iter())
                .map(|f| f.since(functions.get(&f.key()).copied().unwrap_or(&uncalled)))
                .collect(),
        }
    }

    pub fn seconds(&self) -> f64 {
        self.duration_ns as f64 / 1e9
    }

    /// Adds a later run of the same measurement.
    pub(super) fn add(&mut self, run: Self) {
        self.duration_ns = self.duration_ns.saturating_add(run.duration_ns);
        self.elapsed_ns = self.duration_ns;
        for event in run.events {
            match self.events.iter_mut().find(|e| e.name == event.name) {
                // Trouble in any run bears on the sum.
                Some(known) if event.status != EventStatus::Counting => *known = event,
                Some(_) => {}
                None => self.events.push(event),
            }
        }
        for target in run.targets {
            match self.targets.iter_mut().find(|t| t.name == target.name) {
                Some(known) => known.add(target),
                None => self.targets.push(target),
            }
        }
        let known: HashMap<_, _> = (self.functions.iter().map(Function::key).zip(0..)).collect();
        let places: Vec<Option<usize>> = (run.functions.iter())
            .map(|function| known.get(&function.key()).copied())
            .collect();
        for (function, place) in run.functions.into_iter().zip(places) {
            match place {
                Some(index) => self.functions[index].add_run(function),
                None => self.functions.push(function),
            }
        }
    }
}

impl Snapshot {
    /// Whether these totals grew from those of `old`, and not from a restart.
    pub fn follows(&self, old: &Self) -> bool {
        self.started_unix_ns == old.started_unix_ns && self.elapsed_ns >= old.elapsed_ns
    }
}

impl Target {
    fn since(&self, old: Option<&Self>) -> Self {
        let Some(old) = old else { return self.clone() };
        let late_attaches = self.late_attaches.saturating_sub(old.late_attaches);
        Self {
            overhead_ns: (self.overhead_ns)
                .map(|ns| ns.saturating_sub(old.overhead_ns.unwrap_or(0))),
            allowance_ns: self.allowance_ns.saturating_sub(old.allowance_ns),
            late_attaches,
            ..self.clone()
        }
    }

    fn add(&mut self, run: Self) {
        self.processes = run.processes;
        self.overhead_ns =
            (self.overhead_ns.zip(run.overhead_ns)).map(|(a, b)| a.saturating_add(b));
        self.allowance_ns = self.allowance_ns.saturating_add(run.allowance_ns);
        self.late_attaches = self.late_attaches.saturating_add(run.late_attaches);
        self.max_attach_delay_ns = self.max_attach_delay_ns.max(run.max_attach_delay_ns);
        for state in run.patterns {
            match self
                .patterns
                .iter_mut()
                .find(|p| p.pattern == state.pattern)
            {
                Some(known) => known.matches = known.matches.max(state.matches),
                None => self.patterns.push(state),
            }
        }
        unite(&mut self.objects, run.objects);
        unite(&mut self.skipped, run.skipped);
    }
}

fn unite<T: Ord>(items: &mut Vec<T>, more: Vec<T>) {
    items.extend(more);
    items.sort();
    items.dedup();
}

impl Function {
    /// What identifies it from one snapshot to the next.
    pub fn key(&self) -> (&str, &str, &str, &BTreeMap<String, String>) {
        (&self.target, &self.object, &self.function, &self.labels)
    }

    /// The growth of its totals from those of `old`.
    pub fn since(&self, old: &Self) -> Self {
        let threads: HashMap<_, _> = old.threads.iter().map(|t| (t.serial, t)).collect();
        let unborn = Thread::default();
        let estimated_calls = self.estimated_calls.saturating_sub(old.estimated_calls);
        let [low, high] = [0, 1].map(|i| self.calls_range[i].saturating_sub(old.calls_range[i]));
        Self {
            target: self.target.clone(),
            function: self.function.clone(),
            object: self.object.clone(),
            labels: self.labels.clone(),
            path: self.path.clone(),
            build_id: self.build_id.clone(),
            exit_probe: self.exit_probe,
            calls: self.calls.saturating_sub(old.calls),
            estimated_calls,
            // Each total is rounded apart, so that their growths can cross.
            calls_range: [low.min(estimated_calls), high.max(estimated_calls)],
            in_flight: self.in_flight,
            watched_ns: self.watched_ns.saturating_sub(old.watched_ns),
            probed_ns: self.probed_ns.saturating_sub(old.probed_ns),
            cut_calls: self.cut_calls.saturating_sub(old.cut_calls),
            wall_ns: self.wall_ns.since(&old.wall_ns),
            cpu_ns: self.cpu_ns.since(&old.cpu_ns),
            events: events_since(&self.events, &old.events),
            dropped: (self.dropped.iter())
                .map(|(reason, count)| {
                    let before = old.dropped.get(reason).copied().unwrap_or(0);
                    (reason.clone(), count.saturating_sub(before))
                })
                .collect(),
            wall_histogram: histogram::difference(&self.wall_histogram, &old.wall_histogram),
            event_histograms: (self.event_histograms.iter())
                .map(|(name, buckets)| {
                    let before = old
                        .event_histograms
                        .get(name)
                        .map_or(&[][..], Vec::as_slice);
                    (name.clone(), histogram::difference(buckets, before))
                })
                .filter(|(_, buckets)| !buckets.is_empty())
                .collect(),
            notes: self.notes.clone(),
            slowest: SlowCall::since(&self.slowest, &old.slowest),
            threads: (self.threads.iter())
                .map(|thread| {
                    (
                        thread,
                        threads.get(&thread.serial).copied().unwrap_or(&unborn),
                    )
                })
                .filter(|(thread, old)| thread.calls > old.calls)
                .map(|(thread, old)| thread.since(old))
                .collect(),
        }
    }

    /// The runs of a recording can differ in their events. An estimate must cover all calls.
    fn add_run(&mut self, mut run: Self) {
        self.estimate_for(&run);
        run.estimate_for(self);
        self.add(run);
    }

    /// Scales up each event that `other` did not count, for its calls.
    fn estimate_for(&mut self, other: &Self) {
        let share = other.estimated_calls as f64 / self.estimated_calls.max(1) as f64;
        for (name, totals) in &mut self.events {
            if !other.events.contains_key(name) {
                for sum in [&mut totals.estimated, &mut totals.estimated_self] {
                    *sum = sum.saturating_add((*sum as f64 * share).round() as u64);
                }
            }
        }
    }

    /// Adds the calls of another run, build or host.
    pub fn add(&mut self, run: Self) {
        if self.exit_probe != run.exit_probe {
            self.exit_probe = ExitProbe::Mixed;
        }
        self.path = run.path;
        self.build_id = run.build_id;
        self.calls = self.calls.saturating_add(run.calls);
        self.estimated_calls = self.estimated_calls.saturating_add(run.estimated_calls);
        self.calls_range = [0, 1].map(|i| self.calls_range[i].saturating_add(run.calls_range[i]));
        self.watched_ns = self.watched_ns.saturating_add(run.watched_ns);
        self.in_flight = self.in_flight.saturating_add(run.in_flight);
        self.probed_ns = self.probed_ns.saturating_add(run.probed_ns);
        self.cut_calls = self.cut_calls.saturating_add(run.cut_calls);
        self.wall_ns.add(&run.wall_ns);
        self.cpu_ns.add(&run.cpu_ns);
        for (name, totals) in run.events {
            self.events.entry(name).or_default().add(&totals);
        }
        for (reason, count) in run.dropped {
            let sum = self.dropped.entry(reason).or_default();
            *sum = sum.saturating_add(count);
        }
        self.wall_histogram = histogram::sum(&self.wall_histogram, &run.wall_histogram);
        for (name, buckets) in run.event_histograms {
            let sum = self.event_histograms.entry(name).or_default();
            *sum = histogram::sum(sum, &buckets);
        }
        for note in run.notes {
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
        self.slowest = SlowCall::slowest([std::mem::take(&mut self.slowest), run.slowest].concat());
        self.threads.extend(run.threads);
    }
}

impl Thread {
    fn since(&self, old: &Self) -> Self {
        Self {
            name: self.name.clone(),
            calls: self.calls.saturating_sub(old.calls),
            wall_ns: self.wall_ns.since(&old.wall_ns),
            cpu_ns: self.cpu_ns.since(&old.cpu_ns),
            events: events_since(&self.events, &old.events),
            ..*self
        }
    }
}

fn events_since(
    new: &BTreeMap<String, Totals>,
    old: &BTreeMap<String, Totals>,
) -> BTreeMap<String, Totals> {
    new.iter()
        .map(|(name, totals)| (name, old.get(name).map_or(*totals, |old| totals.since(old))))
        .filter(|(_, totals)| totals.calls > 0 || totals.estimated > 0)
        .map(|(name, totals)| (name.clone(), totals))
        .collect()
}

impl Totals {
    fn since(&self, old: &Self) -> Self {
        if old.calls == 0 {
            return *self;
        }
        let growth = |new: Option<u64>, old: Option<u64>| Some(new?.saturating_sub(old?));
        Self {
            calls: self.calls.saturating_sub(old.calls),
            total: self.total.saturating_sub(old.total),
            own: self.own.saturating_sub(old.own),
            corrected: growth(self.corrected, old.corrected),
            corrected_self: growth(self.corrected_self, old.corrected_self),
            empty_call: self.empty_call,
            estimated: self.estimated.saturating_sub(old.estimated),
            estimated_self: self.estimated_self.saturating_sub(old.estimated_self),
        }
    }

    fn add(&mut self, other: &Self) {
        let estimates = Self {
            estimated: self.estimated.saturating_add(other.estimated),
            estimated_self: self.estimated_self.saturating_add(other.estimated_self),
            ..if self.calls == 0 { *other } else { *self }
        };
        if self.calls == 0 || other.calls == 0 {
            *self = estimates;
            return;
        }
        let sum = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
        let calls = self.calls.saturating_add(other.calls);
        let weight = other.calls as f64 / calls as f64;
        *self = Self {
            calls,
            total: self.total.saturating_add(other.total),
            own: self.own.saturating_add(other.own),
            corrected: sum(self.corrected, other.corrected),
            corrected_self: sum(self.corrected_self, other.corrected_self),
            empty_call: (self.empty_call.zip(other.empty_call)).map(|(a, b)| a + (b - a) * weight),
            ..estimates
        };
    }
}
