//! What happened between two snapshots.

use std::collections::{BTreeMap, HashMap};

use super::{
    EventState, EventStatus, ExitProbe, Function, Group, Host, PatternState, Scaled, SlowCall,
    Snapshot, Target, Thread, Totals, histogram, merge_by_key,
};

/// The time between two snapshots. Every total is the growth in that time. States, such as
/// `in_flight` and an event's status, are those at its end.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interval {
    pub started_unix_ns: u64,
    pub duration_ns: u64,
    /// The time from the start of measuring to the end of the interval.
    pub elapsed_ns: u64,
    pub host: Host,
    pub events: Vec<EventState>,
    pub targets: Vec<Target>,
    pub functions: Vec<Function>,
}

impl Interval {
    /// Subtracts `old` from `new`. With no `old`, or one of another run, the interval is all of
    /// `new`'s run.
    pub fn between(old: Option<&Snapshot>, new: &Snapshot) -> Self {
        let origin = Snapshot::default();
        let old = old.filter(|old| new.follows(old)).unwrap_or(&origin);
        let functions: HashMap<_, _> = old.functions.iter().map(|f| (f.key(), f)).collect();
        let uncalled = Function::default();
        let function_since = |f: &Function| f.since(functions.get(&f.key()).unwrap_or(&&uncalled));
        let target_since = |t: &Target| t.since(old.targets.iter().find(|it| it.name == t.name));
        Self {
            started_unix_ns: new.started_unix_ns.saturating_add(old.elapsed_ns),
            duration_ns: new.elapsed_ns - old.elapsed_ns,
            elapsed_ns: new.elapsed_ns,
            host: new.host.clone(),
            events: new.events.clone(),
            targets: new.targets.iter().map(target_since).collect(),
            functions: new.functions.iter().map(function_since).collect(),
        }
    }

    pub fn seconds(&self) -> f64 {
        self.duration_ns as f64 / 1e9
    }

    /// The CPU time that the probes cost, if it is known for every target.
    pub fn overhead_ns(&self) -> Option<u64> {
        let overheads = self.targets.iter().map(|target| target.overhead_ns);
        overheads.reduce(known_sum)?
    }

    pub fn ended_unix_ns(&self) -> u64 {
        self.started_unix_ns.saturating_add(self.duration_ns)
    }

    /// Adds a later run of the same measurement.
    pub(super) fn add(&mut self, run: Self) {
        self.duration_ns = self.duration_ns.saturating_add(run.duration_ns);
        self.elapsed_ns = self.duration_ns;
        let name = |event: &EventState| event.name.clone();
        merge_by_key(&mut self.events, run.events, name, |known, event| {
            // An event that failed to count in any run is reported so for the sum.
            if event.status != EventStatus::Counting {
                *known = event;
            }
        });
        let name = |target: &Target| target.name.clone();
        merge_by_key(&mut self.targets, run.targets, name, Target::add);
        let key = |function: &Function| function.key().owned();
        merge_by_key(&mut self.functions, run.functions, key, Function::add_run);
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
        let growth = |ns: u64| ns.saturating_sub(old.overhead_ns.unwrap_or(0));
        Self {
            overhead_ns: self.overhead_ns.map(growth),
            attach_ns: self.attach_ns.saturating_sub(old.attach_ns),
            allowance_ns: self.allowance_ns.saturating_sub(old.allowance_ns),
            lost_probes: self.lost_probes.saturating_sub(old.lost_probes),
            late_attaches: self.late_attaches.saturating_sub(old.late_attaches),
            ..self.clone()
        }
    }

    fn add(&mut self, run: Self) {
        self.processes = run.processes;
        self.overhead_ns = known_sum(self.overhead_ns, run.overhead_ns);
        self.attach_ns = self.attach_ns.saturating_add(run.attach_ns);
        let needed = [self.budget_for_exact, run.budget_for_exact];
        self.budget_for_exact = needed.into_iter().flatten().reduce(f64::max);
        self.allowance_ns = self.allowance_ns.saturating_add(run.allowance_ns);
        self.lost_probes = self.lost_probes.saturating_add(run.lost_probes);
        self.late_attaches = self.late_attaches.saturating_add(run.late_attaches);
        self.max_attach_delay_ns = self.max_attach_delay_ns.max(run.max_attach_delay_ns);
        let text = |state: &PatternState| state.pattern.clone();
        merge_by_key(&mut self.patterns, run.patterns, text, |known, state| {
            known.matches = known.matches.max(state.matches);
        });
        unite(&mut self.objects, run.objects);
        unite(&mut self.skipped, run.skipped);
    }
}

/// Adds two values, if both are known.
fn known_sum(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    Some(a?.saturating_add(b?))
}

fn unite<T: Ord>(items: &mut Vec<T>, more: Vec<T>) {
    items.extend(more);
    items.sort();
    items.dedup();
}

impl Function {
    /// Copies what names and locates the function, with all totals at zero.
    pub(super) fn without_totals(&self) -> Self {
        Self {
            target: self.target.clone(),
            function: self.function.clone(),
            object: self.object.clone(),
            started_as: self.started_as.clone(),
            labels: self.labels.clone(),
            path: self.path.clone(),
            build_id: self.build_id.clone(),
            exit_probe: self.exit_probe,
            code: self.code.clone(),
            level: self.level,
            ..Self::default()
        }
    }

    /// Subtracts the totals of `old`, an earlier state of the same function.
    pub fn since(&self, old: &Self) -> Self {
        let threads: HashMap<_, _> = old.threads.iter().map(|t| (t.serial, t)).collect();
        let new_thread = Thread::default();
        let thread_since = |thread: &Thread| {
            let old = threads.get(&thread.serial).copied().unwrap_or(&new_thread);
            (thread.calls > old.calls).then(|| thread.since(old))
        };
        let dropped = self.dropped.iter().map(|(reason, count)| {
            let before = old.dropped.get(reason).copied().unwrap_or(0);
            (reason.clone(), count.saturating_sub(before))
        });
        let difference = |new: &[_], old: &[_]| histogram::combine(new, old, u64::saturating_sub);
        let histograms = self.event_histograms.iter().map(|(name, buckets)| {
            let before = old.event_histograms.get(name).map_or(&[][..], |it| it);
            (name.clone(), difference(buckets, before))
        });
        let estimated_calls = self.estimated_calls.saturating_sub(old.estimated_calls);
        let [low, high] = [0, 1].map(|i| self.calls_range[i].saturating_sub(old.calls_range[i]));
        let watched_ns = self.watched_ns.saturating_sub(old.watched_ns);
        let old_uncertainty = old.uncertainty.unwrap_or_default();
        let mut growth = Self {
            calls: self.calls.saturating_sub(old.calls),
            estimated_calls,
            uncertainty: self
                .uncertainty
                .map(|it| it.since(&old_uncertainty, estimated_calls, watched_ns)),
            // The estimate and its bounds are rounded separately, so their growths can cross.
            calls_range: [low.min(estimated_calls), high.max(estimated_calls)],
            in_flight: self.in_flight,
            watched_ns,
            probed_ns: self.probed_ns.saturating_sub(old.probed_ns),
            cut_calls: self.cut_calls.saturating_sub(old.cut_calls),
            starts: self.starts.saturating_sub(old.starts),
            wall_ns: self.wall_ns.since(&old.wall_ns),
            cpu_ns: self.cpu_ns.since(&old.cpu_ns),
            events: events_since(&self.events, &old.events),
            dropped: dropped.collect(),
            wall_histogram: difference(&self.wall_histogram, &old.wall_histogram),
            event_histograms: histograms.filter(|(_, it)| !it.is_empty()).collect(),
            notes: self.notes.clone(),
            slowest: SlowCall::since(&self.slowest, &old.slowest),
            threads: self.threads.iter().filter_map(thread_since).collect(),
            groups: Group::all_since(&self.groups, &old.groups),
            ..self.without_totals()
        };
        growth.reconcile();
        growth
    }

    /// Adds a run that may have counted other events, so that each estimate covers the calls of
    /// both.
    fn add_run(&mut self, mut run: Self) {
        let calls = self.estimated_calls.saturating_add(run.estimated_calls);
        self.estimate_for(&run, calls);
        run.estimate_for(self, calls);
        self.add(run);
    }

    /// Scales up the estimate of each event that `other` did not count, to cover `calls`.
    fn estimate_for(&mut self, other: &Self, calls: u64) {
        for (name, totals) in &mut self.events {
            if !other.events.contains_key(name) {
                totals.cover(calls);
            }
        }
    }

    /// Adds the calls of another run, build or host.
    pub fn add(&mut self, mut run: Self) {
        if self.uncertainty.is_some() || run.uncertainty.is_some() {
            let sum = self.known_uncertainty().plus(&run.known_uncertainty());
            // One of the two may be of release 0.1.0, and not say which calls its sums cover.
            for side in [&mut *self, &mut run] {
                if side.uncertainty.is_none() && side.is_partly_probed() {
                    side.cover_all_calls();
                }
            }
            self.uncertainty = Some(sum);
        }
        self.level = self.level.max(run.level);
        if self.exit_probe != run.exit_probe {
            self.exit_probe = ExitProbe::Mixed;
        }
        self.path = run.path;
        self.started_as = run.started_as;
        self.build_id = run.build_id;
        self.calls = self.calls.saturating_add(run.calls);
        self.estimated_calls = self.estimated_calls.saturating_add(run.estimated_calls);
        self.calls_range = [0, 1].map(|i| self.calls_range[i].saturating_add(run.calls_range[i]));
        self.watched_ns = self.watched_ns.saturating_add(run.watched_ns);
        self.in_flight = self.in_flight.saturating_add(run.in_flight);
        self.probed_ns = self.probed_ns.saturating_add(run.probed_ns);
        self.cut_calls = self.cut_calls.saturating_add(run.cut_calls);
        self.starts = self.starts.saturating_add(run.starts);
        self.code.merge(&run.code);
        self.wall_ns.add(&run.wall_ns);
        self.cpu_ns.add(&run.cpu_ns);
        add_events(&mut self.events, &run.events);
        for (reason, count) in run.dropped {
            let sum = self.dropped.entry(reason).or_default();
            *sum = sum.saturating_add(count);
        }
        let sum_of = |a: &[_], b: &[_]| histogram::combine(a, b, u64::saturating_add);
        self.wall_histogram = sum_of(&self.wall_histogram, &run.wall_histogram);
        for (name, buckets) in run.event_histograms {
            let sum = self.event_histograms.entry(name).or_default();
            *sum = sum_of(sum, &buckets);
        }
        merge_by_key(&mut self.notes, run.notes, String::clone, |_, _| ());
        self.slowest = SlowCall::slowest([std::mem::take(&mut self.slowest), run.slowest].concat());
        self.threads.extend(run.threads);
        Group::add_all(&mut self.groups, run.groups);
        self.reconcile();
    }
}

impl Thread {
    fn since(&self, old: &Self) -> Self {
        let mut growth = Self {
            name: self.name.clone(),
            calls: self.calls.saturating_sub(old.calls),
            wall_ns: self.wall_ns.since(&old.wall_ns),
            cpu_ns: self.cpu_ns.since(&old.cpu_ns),
            events: events_since(&self.events, &old.events),
            ..*self
        };
        // Each snapshot scales up a thread's sums afresh, so their differences give no weights.
        let times = [&mut growth.wall_ns, &mut growth.cpu_ns];
        for totals in times.into_iter().chain(growth.events.values_mut()) {
            totals.scaled = Scaled::default();
            totals.scaled_self = Scaled::default();
        }
        growth
    }
}

pub(super) fn add_events(sums: &mut BTreeMap<String, Totals>, more: &BTreeMap<String, Totals>) {
    for (name, totals) in more {
        sums.entry(name.clone()).or_default().add(totals);
    }
}

pub(super) fn events_since(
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
    pub(super) fn since(&self, old: &Self) -> Self {
        if old.calls == 0 {
            return *self;
        }
        let growth = |new: Option<u64>, old: Option<u64>| Some(new?.saturating_sub(old?));
        Self {
            calls: self.calls.saturating_sub(old.calls),
            total: self.total.saturating_sub(old.total),
            own: self.own.saturating_sub(old.own),
            without_self: self.without_self.saturating_sub(old.without_self),
            corrected: growth(self.corrected, old.corrected),
            corrected_self: growth(self.corrected_self, old.corrected_self),
            empty_call: self.empty_call,
            noisy: self.noisy,
            estimated: self.estimated.saturating_sub(old.estimated),
            estimated_self: self.estimated_self.saturating_sub(old.estimated_self),
            scaled: self.scaled.since(&old.scaled),
            scaled_self: self.scaled_self.since(&old.scaled_self),
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        let estimates = Self {
            estimated: self.estimated.saturating_add(other.estimated),
            estimated_self: self.estimated_self.saturating_add(other.estimated_self),
            scaled: self.scaled.plus(&other.scaled),
            scaled_self: self.scaled_self.plus(&other.scaled_self),
            ..if self.calls == 0 { *other } else { *self }
        };
        if self.calls == 0 || other.calls == 0 {
            *self = estimates;
            return;
        }

        let calls = self.calls.saturating_add(other.calls);
        let empty_calls = self.empty_call.zip(other.empty_call);
        let weight = other.calls as f64 / calls as f64;
        *self = Self {
            calls,
            total: self.total.saturating_add(other.total),
            own: self.own.saturating_add(other.own),
            without_self: self.without_self.saturating_add(other.without_self),
            corrected: known_sum(self.corrected, other.corrected),
            corrected_self: known_sum(self.corrected_self, other.corrected_self),
            empty_call: empty_calls.map(|(a, b)| a + (b - a) * weight),
            noisy: self.noisy || other.noisy,
            ..estimates
        };
    }
}
