//! A snapshot in Prometheus's text format.

mod catalogue;
mod page;

use std::collections::{BTreeMap, HashMap};

use prometheus::TextEncoder;
use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;

use self::catalogue::*;
use self::page::{Labels, Metric, Page, Part};
use crate::model::{
    Bucket, DURATION_BOUNDS, EVENT_BOUNDS, Export, Function, FunctionSeries, OptIn, Snapshot,
    Target, TargetSeries, Totals,
};

/// Without a snapshot there are only the metrics of fnpmu itself.
pub fn render(snapshot: Option<&Snapshot>) -> prometheus::Result<String> {
    let mut page = Page::new();
    let version = page.label("version", env!("CARGO_PKG_VERSION"));
    page.add(&BUILD, version, 1.0);
    if let Some(snapshot) = snapshot {
        Writer::new(&mut page).snapshot(snapshot);
    }
    let mut text = page.into_text();
    TextEncoder::new().encode_utf8(&ProcessCollector::for_self().collect(), &mut text)?;
    Ok(text)
}

/// A histogram's bucket takes the calls that measured less than this, and has this `le` label.
type Bound = (u64, Labels);

/// The totals that split labels divide: a whole function's, or one split's.
struct Share<'a> {
    calls: u64,
    estimated_calls: u64,
    wall_ns: &'a Totals,
    cpu_ns: &'a Totals,
    events: &'a BTreeMap<String, Totals>,
    wall_histogram: &'a [Bucket],
}

struct Writer<'a> {
    page: &'a mut Page,
    durations: Vec<Bound>,
    counts: Vec<Bound>,
}

impl<'a> Writer<'a> {
    fn new(page: &'a mut Page) -> Self {
        let endless = (u64::MAX, page.label("le", "+Inf"));
        let mut bounds = |powers: &[u32], le: fn(u64) -> f64| {
            let bound = |power: &u32| (1 << power, page.label("le", &le(1 << power).to_string()));
            powers.iter().map(bound).chain([endless]).collect()
        };
        Self {
            durations: bounds(&Vec::from_iter(DURATION_BOUNDS), seconds),
            counts: bounds(&EVENT_BOUNDS, |limit| (limit - 1) as f64),
            page,
        }
    }

    fn snapshot(&mut self, snapshot: &Snapshot) {
        let Snapshot {
            host, exposition, ..
        } = snapshot;
        let pairs = [("cpu_model", &*host.cpu_model), ("kernel", &host.kernel)];
        let labels = self.page.labels(Labels::NONE, pairs);
        self.page.add(&HOST, labels, 1.0);
        let drained_ns = snapshot.started_unix_ns.saturating_add(snapshot.elapsed_ns);
        self.page
            .add(&LAST_DRAIN, Labels::NONE, seconds(drained_ns));
        self.page.add(
            &RELOADED,
            Labels::NONE,
            f64::from(!exposition.reload_failed),
        );
        for event in &snapshot.events {
            let pairs = [("event", &*event.name), ("status", event.status.word())];
            let labels = self.page.labels(Labels::NONE, pairs);
            self.page.add(&EVENT_STATUS, labels, 1.0);
        }

        let plain = TargetSeries::default();
        let series_of = |name: &str| exposition.targets.get(name).unwrap_or(&plain);
        let mut targets = HashMap::new();
        for target in &snapshot.targets {
            targets.insert(&target.name, self.target(target, series_of(&target.name)));
        }
        let mut functions: Vec<&Function> = snapshot.functions.iter().collect();
        functions.sort_by_key(|function| function.key());
        for function in functions {
            let name = &function.target;
            let base = *(targets.entry(name)).or_insert_with(|| self.page.label("target", name));
            self.function(function, base, series_of(name));
        }
    }

    /// Returns the labels that all of its series have.
    fn target(&mut self, target: &Target, series: &TargetSeries) -> Labels {
        let page = &mut *self.page;
        let name = page.label("target", &target.name);
        let own = series.export.labels.iter();
        let labels = page.labels(name, own.map(|(name, value)| (&**name, &**value)));
        page.add(&PROCESSES, labels, target.processes as f64);
        if let Some(overhead_ns) = target.overhead_ns {
            page.add(&OVERHEAD, labels, seconds(overhead_ns));
        }
        if target.budget.is_some() {
            page.add(&ALLOWANCE, labels, seconds(target.allowance_ns));
        }
        page.add(&LATE, labels, target.late_attaches as f64);
        if target.late_attaches > 0 {
            page.add(&DELAY, labels, seconds(target.max_attach_delay_ns));
        }
        page.add(&LEFT_OUT, labels, series.left_out as f64);
        if !series.export.split_by.is_empty() {
            page.add(&OVERFLOW, labels, series.overflow_calls as f64);
        }
        for state in &target.patterns {
            let pattern = page.label("pattern", &state.pattern);
            page.add_with(&MATCHES, [labels, pattern], state.matches as f64);
        }
        for skipped in &target.skipped {
            let reason = page.label("reason", skipped.kind.as_ref());
            page.add_with(&SKIPPED, [labels, reason], 1.0);
        }
        for build in &target.objects {
            let build_id = build.build_id.as_deref().unwrap_or_default();
            let build = page.labels(labels, [("object", &*build.object), ("build_id", build_id)]);
            page.add(&OBJECT, build, 1.0);
        }
        labels
    }

    fn function(&mut self, function: &Function, target: Labels, series: &TargetSeries) {
        let key = (function.object.clone(), function.function.clone());
        let splits = match series.functions.get(&key) {
            Some(FunctionSeries::LeftOut) => return,
            Some(FunctionSeries::Split(splits)) => Some(splits),
            None => None,
        };
        let export = &series.export;
        let pairs = [("object", &*key.0), ("function", &*key.1)];
        let labels = self.page.labels(target, pairs);
        if !function.was_called() {
            return self
                .page
                .add(&CALLS, labels, function.estimated_calls as f64);
        }
        // The two kinds of totals are different types with the same fields.
        macro_rules! share {
            ($of:expr) => {
                Share {
                    calls: $of.calls,
                    estimated_calls: $of.estimated_calls,
                    wall_ns: &$of.wall_ns,
                    cpu_ns: &$of.cpu_ns,
                    events: &$of.events,
                    wall_histogram: &$of.wall_histogram,
                }
            };
        }
        if splits.is_none() {
            self.share(share!(function), labels, export);
        }
        for split in splits.into_iter().flatten() {
            let pairs = export.split_by.iter().zip(&split.values);
            let labels =
                (self.page).labels(labels, pairs.map(|(by, value)| (by.label(), &**value)));
            self.share(share!(split), labels, export);
        }

        self.page
            .add(&PROBED_TIME, labels, seconds(function.probed_ns));
        self.page.add(&IN_FLIGHT, labels, function.in_flight as f64);
        self.page.add(&CUT, labels, function.cut_calls as f64);
        // Zeros too: `increase` misses the first drop of a series that begins with it.
        for (reason, calls) in &function.dropped {
            let reason = self.page.label("reason", reason);
            self.page
                .add_with(&DROPPED, [labels, reason], *calls as f64);
        }
        let wants = |metric| export.metrics.contains(&metric);
        for (event, totals) in function
            .events
            .iter()
            .filter(|_| !export.metrics.is_empty())
        {
            let labels = [labels, self.page.label("event", event)];
            if let Some(bias) = totals.empty_call.filter(|_| wants(OptIn::EventBias)) {
                self.page.add_with(&BIAS, labels, bias);
            }
            let buckets = function.event_histograms.get(event);
            if let Some(buckets) = buckets.filter(|_| wants(OptIn::CallEvents)) {
                let sum = totals.total as f64;
                histogram(self.page, &CALL_EVENTS, labels, &self.counts, buckets, sum);
            }
        }
    }

    fn share(&mut self, share: Share, labels: Labels, export: &Export) {
        let page = &mut *self.page;
        page.add(&CALLS, labels, share.estimated_calls as f64);
        page.add(&PROBED_CALLS, labels, share.calls as f64);
        for (metric, time) in [(&WALL, share.wall_ns), (&CPU, share.cpu_ns)] {
            if time.calls > 0 {
                page.add(metric, labels, seconds(time.estimated));
            }
        }
        for (event, totals) in share.events.iter().filter(|(_, totals)| totals.calls > 0) {
            let labels = [labels, page.label("event", event)];
            page.add_with(&EVENTS, labels, totals.estimated as f64);
            page.add_with(&SELF_EVENTS, labels, totals.estimated_self as f64);
            if export.metrics.contains(&OptIn::ProbedEvents) {
                page.add_with(&PROBED_EVENTS, labels, totals.total as f64);
            }
        }
        if export.metrics.contains(&OptIn::CallDuration) {
            let (labels, sum) = ([labels, Labels::NONE], seconds(share.wall_ns.total));
            histogram(
                page,
                &CALL_DURATION,
                labels,
                &self.durations,
                share.wall_histogram,
                sum,
            );
        }
    }
}

fn histogram(
    page: &mut Page,
    metric: &'static Metric,
    labels: [Labels; 2],
    bounds: &[Bound],
    buckets: &[Bucket],
    sum: f64,
) {
    let (mut buckets, mut calls) = (buckets.iter().peekable(), 0.0);
    for (rank, (limit, le)) in (0..).zip(bounds) {
        while let Some(bucket) = buckets.next_if(|bucket| bucket.to <= *limit) {
            calls += bucket.count as f64;
        }
        page.add_part(metric, labels, Part::Bucket(rank, *le), calls);
    }
    page.add_part(metric, labels, Part::Sum, sum);
    page.add_part(metric, labels, Part::Count, calls);
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

#[cfg(test)]
mod tests;
