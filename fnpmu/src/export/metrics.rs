//! A snapshot in Prometheus's text format.

use std::borrow::Cow;
use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use prometheus::proto::{self, MetricType};

use super::text::printable_lines;
use crate::model::{Function, Snapshot, Target};

struct Metric {
    name: &'static str,
    labels: &'static [&'static str],
    help: &'static str,
}

const fn metric(name: &'static str, labels: &'static [&'static str], help: &'static str) -> Metric {
    Metric { name, labels, help }
}

const MOST_LABELS: usize = 4;
const FUNCTION: &[&str] = &["target", "object", "function"];
const FUNCTION_EVENT: &[&str] = &["target", "object", "function", "event"];
const FUNCTION_REASON: &[&str] = &["target", "object", "function", "reason"];
const TARGET: &[&str] = &["target"];

const CALLS: Metric = metric(
    "fnpmu_calls_total",
    FUNCTION,
    "Completed calls: the best estimate, which is exact while fully probed.",
);
const WALL: Metric = metric(
    "fnpmu_wall_seconds_total",
    FUNCTION,
    "Wall time in the function and its callees, less the probes' share.",
);
const CPU: Metric = metric(
    "fnpmu_cpu_seconds_total",
    FUNCTION,
    "Time on a CPU in the function and its callees, less the probes' share.",
);
const EVENTS: Metric = metric(
    "fnpmu_events_total",
    FUNCTION_EVENT,
    "Events in the function and its callees: the best estimate over all calls.",
);
const SELF_EVENTS: Metric = metric(
    "fnpmu_self_events_total",
    FUNCTION_EVENT,
    "Events in the function without its probed callees: the best estimate over all calls.",
);
const PROBED_CALLS: Metric = metric(
    "fnpmu_probed_calls_total",
    FUNCTION,
    "Completed calls that the probes saw.",
);
const PROBED_TIME: Metric = metric(
    "fnpmu_probed_seconds_total",
    FUNCTION,
    "Time for which the function's probes have been in place.",
);
const IN_FLIGHT: Metric = metric(
    "fnpmu_calls_in_flight",
    FUNCTION,
    "Calls that are open now.",
);
const DROPPED: Metric = metric(
    "fnpmu_dropped_calls_total",
    FUNCTION_REASON,
    "Calls that were left out, wholly or in part.",
);
const CUT: Metric = metric(
    "fnpmu_cut_calls_total",
    FUNCTION,
    "Calls whose measurement ended at a tail call to unknown code.",
);
const EVENT_STATUS: Metric = metric(
    "fnpmu_event_status",
    &["event", "status"],
    "1 for the present status of each event.",
);
const MATCHES: Metric = metric(
    "fnpmu_pattern_matches",
    &["target", "pattern"],
    "Functions that a pattern selects.",
);
const SKIPPED: Metric = metric(
    "fnpmu_skipped_functions",
    &["target", "reason"],
    "Selected functions that are not measured.",
);
const OVERHEAD: Metric = metric(
    "fnpmu_overhead_seconds_total",
    TARGET,
    "CPU time that the probes have cost the target.",
);
const PROCESSES: Metric = metric(
    "fnpmu_target_processes",
    TARGET,
    "Live processes that the target selects.",
);
const LATE: Metric = metric(
    "fnpmu_late_attaches_total",
    TARGET,
    "New processes and libraries that ran before their probes were in place.",
);
const DELAY: Metric = metric(
    "fnpmu_max_attach_delay_seconds",
    TARGET,
    "The longest delay of a late attach.",
);
const OBJECT: Metric = metric(
    "fnpmu_object_info",
    &["target", "object", "build_id"],
    "1 for each build of each measured object.",
);
const HOST: Metric = metric(
    "fnpmu_host_info",
    &["cpu_model", "kernel"],
    "1, with the host's CPU and kernel.",
);
const BUILD: Metric = metric("fnpmu_build_info", &["version"], "1, with fnpmu's version.");
const LAST_DRAIN: Metric = metric(
    "fnpmu_last_drain_timestamp_seconds",
    &[],
    "When the totals were last read from the kernel.",
);

/// Without a snapshot there are only the metrics of fnpmu itself.
pub fn render(snapshot: Option<&Snapshot>) -> prometheus::Result<String> {
    let mut page = Page::default();
    page.add(&BUILD, &[env!("CARGO_PKG_VERSION")], 1.0);
    if let Some(snapshot) = snapshot {
        page.add_snapshot(snapshot);
    }
    let encoder = TextEncoder::new();
    let mut text = String::new();
    for family in page.families.into_values() {
        encoder.encode_utf8(&[family.into_proto()], &mut text)?;
    }
    encoder.encode_utf8(&ProcessCollector::for_self().collect(), &mut text)?;
    Ok(text)
}

#[derive(Default)]
struct Page<'a> {
    families: BTreeMap<&'static str, Family<'a>>,
}

struct Family<'a> {
    metric: &'static Metric,
    series: Vec<([Cow<'a, str>; MOST_LABELS], f64)>,
    /// Joins series with equal labels, of which Prometheus would keep only one.
    join: fn(f64, f64) -> f64,
}

impl<'a> Page<'a> {
    fn push(
        &mut self,
        metric: &'static Metric,
        labels: &[&'a str],
        value: f64,
        join: fn(f64, f64) -> f64,
    ) {
        let family = (self.families.entry(metric.name)).or_insert_with(|| Family {
            metric,
            series: Vec::new(),
            join,
        });
        let label = |index: usize| printable_lines(labels.get(index).unwrap_or(&""));
        family.series.push((std::array::from_fn(label), value));
    }

    fn add(&mut self, metric: &'static Metric, labels: &[&'a str], value: f64) {
        self.push(metric, labels, value, |a, b| a + b);
    }

    fn raise(&mut self, metric: &'static Metric, labels: &[&'a str], value: f64) {
        self.push(metric, labels, value, f64::max);
    }

    fn add_snapshot(&mut self, snapshot: &'a Snapshot) {
        self.add(
            &HOST,
            &[&snapshot.host.cpu_model, &snapshot.host.kernel],
            1.0,
        );
        let drained_ns = snapshot.started_unix_ns.saturating_add(snapshot.elapsed_ns);
        self.add(&LAST_DRAIN, &[], seconds(drained_ns));
        for event in &snapshot.events {
            self.raise(&EVENT_STATUS, &[&event.name, event.status.word()], 1.0);
        }
        for target in &snapshot.targets {
            self.add_target(target);
        }
        // One sort here leaves little for the sort of each family to do.
        let mut functions: Vec<&Function> = snapshot.functions.iter().collect();
        functions.sort_by_key(|function| function.key());
        for function in functions {
            self.add_function(function);
        }
    }

    fn add_target(&mut self, target: &'a Target) {
        let name = target.name.as_str();
        self.add(&PROCESSES, &[name], target.processes as f64);
        if let Some(overhead_ns) = target.overhead_ns {
            self.add(&OVERHEAD, &[name], seconds(overhead_ns));
        }
        self.add(&LATE, &[name], target.late_attaches as f64);
        if target.late_attaches > 0 {
            self.raise(&DELAY, &[name], seconds(target.max_attach_delay_ns));
        }
        for state in &target.patterns {
            self.raise(&MATCHES, &[name, &state.pattern], state.matches as f64);
        }
        for skipped in &target.skipped {
            self.add(&SKIPPED, &[name, &skipped.kind], 1.0);
        }
        for build in &target.objects {
            let build_id = build.build_id.as_deref().unwrap_or_default();
            self.raise(&OBJECT, &[name, &build.object, build_id], 1.0);
        }
    }

    fn add_function(&mut self, function: &'a Function) {
        let (target, object, name) = function.key();
        let labels = [target, object, name];
        self.add(&CALLS, &labels, function.estimated_calls as f64);
        if !function.was_called() {
            return;
        }
        self.add(&PROBED_CALLS, &labels, function.calls as f64);
        self.add(&PROBED_TIME, &labels, seconds(function.probed_ns));
        self.add(&IN_FLIGHT, &labels, function.in_flight as f64);
        self.add(&CUT, &labels, function.cut_calls as f64);
        for (metric, time) in [(&WALL, &function.wall_ns), (&CPU, &function.cpu_ns)] {
            if time.calls > 0 {
                self.add(metric, &labels, seconds(time.estimated));
            }
        }
        for (event, totals) in function
            .events
            .iter()
            .filter(|(_, totals)| totals.calls > 0)
        {
            let labels = [target, object, name, event];
            self.add(&EVENTS, &labels, totals.estimated as f64);
            self.add(&SELF_EVENTS, &labels, totals.estimated_self as f64);
        }
        // Zeros too: `increase` misses the first drop of a series that begins with it.
        for (reason, calls) in &function.dropped {
            self.add(&DROPPED, &[target, object, name, reason], *calls as f64);
        }
    }
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

impl Family<'_> {
    fn into_proto(mut self) -> proto::MetricFamily {
        self.series.sort_by(|a, b| a.0.cmp(&b.0));
        self.series.dedup_by(|later, kept| {
            let equal = later.0 == kept.0;
            if equal {
                kept.1 = (self.join)(kept.1, later.1);
            }
            equal
        });
        let Metric { name, labels, help } = *self.metric;
        let is_counter = name.ends_with("_total");
        let series = self.series.into_iter().map(|(values, value)| {
            let mut series = proto::Metric::default();
            series.set_label(labels.iter().zip(values).map(label_pair).collect());
            if is_counter {
                let mut counter = proto::Counter::default();
                counter.set_value(value);
                series.set_counter(counter);
            } else {
                let mut gauge = proto::Gauge::default();
                gauge.set_value(value);
                series.set_gauge(gauge);
            }
            series
        });
        let mut family = proto::MetricFamily::default();
        family.set_name(name.to_owned());
        family.set_help(help.to_owned());
        family.set_field_type(if is_counter {
            MetricType::COUNTER
        } else {
            MetricType::GAUGE
        });
        family.set_metric(series.collect());
        family
    }
}

fn label_pair((name, value): (&&str, Cow<str>)) -> proto::LabelPair {
    let mut pair = proto::LabelPair::default();
    pair.set_name((*name).to_owned());
    pair.set_value(value.into_owned());
    pair
}
