//! Every metric: its type, name and help, and how its values are read from a snapshot.
//!
//! `docs/development.md` has the steps for adding one.

use strum::VariantArray;

use super::family::{Bound, Kind, Samples};
use super::{GroupTotals, Subject};
use crate::model::{
    CallKind, Export, Function, OptIn, RecentErrors, Scope, Snapshot, Target, TargetSeries, Totals,
};
use crate::text::units::{BLOCKED, RUNNABLE};

pub struct Metric {
    pub kind: Kind,
    pub name: &'static str,
    pub help: &'static str,
    per: Per,
}

/// What a metric has series for, with the function that reads their values. The labels of the
/// target, function and group are added to every series by `family::encode`.
#[derive(Clone, Copy)]
enum Per {
    Host(fn(&Snapshot, &mut Samples)),
    Target(fn(&Target, &TargetSeries, &mut Samples)),
    /// Each function that has been called, whatever its keys.
    Function(fn(&Function, &mut Samples)),
    /// The same, and each function without a measured call whose probes have not always been on.
    Watched(fn(&Function, &RecentErrors, &mut Samples)),
    /// Each group of a called function. Without keys, the whole function is its only group.
    Group(fn(&GroupTotals, &mut Samples)),
    /// The estimated calls of each group, and of each function that has not been called yet.
    Calls,
}

#[rustfmt::skip]
pub static CATALOGUE: &[Metric] = {
    use Kind::{Counter, Gauge, Histogram, MaxGauge};
    &[
        metric(Counter, "fnpmu_calls_total",
            "Calls: the best estimate, which is exact while fnpmu_calls_relative_error is 0.",
            Per::Calls),
        metric(Counter, "fnpmu_wall_seconds_total",
            "Wall time in the function and its callees, less the probes' share.",
            Per::Group(|group, out| time(group.wall_ns, out))),
        metric(Counter, "fnpmu_cpu_seconds_total",
            "Time on a CPU in the function and its callees, less the probes' share.",
            Per::Group(|group, out| time(group.cpu_ns, out))),
        metric(Counter, "fnpmu_self_wall_seconds_total",
            "Wall time in the function without its probed callees, less the probes' share.",
            Per::Group(|group, out| self_time(group, group.wall_ns, out))),
        metric(Counter, "fnpmu_self_cpu_seconds_total",
            "Time on a CPU in the function without its probed callees, less the probes' share.",
            Per::Group(|group, out| self_time(group, group.cpu_ns, out))),
        metric(Counter, "fnpmu_blocked_seconds_total",
            "Time in the function and its callees for which the thread was blocked, under off_cpu.",
            Per::Group(|group, out| group.events.get(BLOCKED).into_iter().for_each(|it| time(it, out)))),
        metric(Counter, "fnpmu_runnable_seconds_total",
            "Time in the function and its callees for which the thread waited for a CPU, under off_cpu.",
            Per::Group(|group, out| group.events.get(RUNNABLE).into_iter().for_each(|it| time(it, out)))),
        metric(Counter, "fnpmu_events_total",
            "Events in the function and its callees: the best estimate over all calls.",
            Per::Group(|group, out| each_event(group, |totals| totals.estimated, out))),
        metric(Counter, "fnpmu_self_events_total",
            "Events in the function without its probed callees: the best estimate over all calls.",
            Per::Group(|group, out| for (event, totals) in group.counted_events() {
                // A counter that stood still would read as a `self` of 0.
                if totals.calls_in(Scope::Own) > 0 && !group.errors.without_self.contains(event) {
                    out.add_with(&[("event", event)], totals.estimate(Scope::Own) as f64);
                }
            })),
        metric(MaxGauge, "fnpmu_calls_relative_error",
            "Standard error of the recent rate of calls, as a share: 0 if exact, +Inf for a lower bound.",
            Per::Watched(|function, errors, out| {
                out.add(if function.code.lacks_calls { f64::INFINITY } else { errors.calls });
            })),
        metric(MaxGauge, "fnpmu_events_relative_error",
            "Standard error of the recent rate of events, as a share: 0 if exact, +Inf for a lower bound or a stale value.",
            Per::Watched(|function, errors, out| for event in function.events.keys() {
                out.add_with(&[("event", event)], errors.events.get(event).copied().unwrap_or(0.0));
            })),
        metric(Counter, "fnpmu_probed_calls_total", "Completed calls that the probes saw.",
            Per::Group(|group, out| out.add(group.calls as f64))),
        metric(Counter, "fnpmu_probed_seconds_total",
            "Time for which the function's probes have been in place.",
            Per::Watched(|function, _, out| out.add(seconds(function.probed_ns)))),
        metric(Gauge, "fnpmu_calls_in_flight", "Calls that are open now.",
            Per::Function(|function, out| out.add(function.in_flight as f64))),
        metric(Counter, "fnpmu_dropped_calls_total", "Calls that were left out, wholly or in part.",
            // Zeros are exported too: `increase` misses the first drop of a series that begins with it.
            Per::Function(|function, out| for (reason, calls) in &function.dropped {
                out.add_with(&[("reason", reason)], *calls as f64);
            })),
        metric(Counter, "fnpmu_cut_calls_total",
            "Calls whose measurement ended at a tail call to unknown code.",
            Per::Function(|function, out| out.add(function.cut_calls as f64))),
        metric(Counter, "fnpmu_probed_runs_total",
            "Runs of a coroutine whose first call the probes saw.",
            Per::Function(|function, out| if function.code.calls_are != CallKind::Calls {
                out.add(function.starts as f64);
            })),
        metric(MaxGauge, "fnpmu_function_info",
            "1, with what the code is, for a function that is inlined, a coroutine or an OpenMP body.",
            Per::Function(|Function { code, .. }, out| {
                let copies = code.inlined_copies + code.unprobed_copies;
                if copies > 0 || code.calls_are != CallKind::Calls || code.part_of.is_some() {
                    out.add_with(&[
                        ("calls_are", code.calls_are.into()),
                        ("inlined_copies", &code.inlined_copies.to_string()),
                        ("unprobed_copies", &code.unprobed_copies.to_string()),
                        ("approximate", &code.is_approximate().to_string()),
                        ("part_of", code.part_of.as_deref().unwrap_or_default()),
                    ], 1.0);
                }
            })),
        metric(MaxGauge, "fnpmu_shared_code_info",
            "1 for each other function that has this function's code, and is counted with it.",
            Per::Function(|function, out| for other in &function.code.shared_with {
                out.add_with(&[("shared_with", other)], 1.0);
            })),

        metric(Counter, OptIn::ProbedEvents.into_str(),
            "Events as the probes read them: neither corrected nor scaled.",
            Per::Group(|group, out| each_event(group, |totals| totals.total, out))),
        metric(MaxGauge, OptIn::EventBias.into_str(), "What an empty function reads for each call.",
            Per::Function(|function, out| for (event, totals) in &function.events {
                if let Some(bias) = totals.empty_call {
                    out.add_with(&[("event", event)], bias);
                }
            })),
        metric(Histogram(event_bounds), OptIn::CallEvents.into_str(), "Raw events of each probed call.",
            Per::Function(|function, out| for (event, totals) in &function.events {
                if let Some(buckets) = function.event_histograms.get(event) {
                    out.add_histogram(&[("event", event)], totals.total as f64, buckets);
                }
            })),
        metric(Histogram(duration_bounds), OptIn::CallDuration.into_str(),
            "Raw wall time of each probed call.",
            Per::Group(|group, out| {
                out.add_histogram(&[], seconds(group.wall_ns.total), group.wall_histogram);
            })),

        metric(Gauge, "fnpmu_target_processes", "Live processes that the target selects.",
            Per::Target(|target, _, out| out.add(target.processes as f64))),
        metric(Counter, "fnpmu_overhead_seconds_total",
            "CPU time that measuring the target has cost, fnpmu_attach_seconds_total included.",
            Per::Target(|target, _, out| if let Some(overhead_ns) = target.overhead_ns {
                out.add(seconds(overhead_ns));
            })),
        metric(Counter, "fnpmu_attach_seconds_total",
            "CPU time that fnpmu has spent on attaching and detaching the target's probes.",
            Per::Target(|target, _, out| out.add(seconds(target.attach_ns)))),
        metric(Counter, "fnpmu_overhead_allowance_seconds_total",
            "CPU time that the budget has allowed the probes.",
            Per::Target(|target, _, out| if target.has_allowance() {
                out.add(seconds(target.allowance_ns));
            })),
        metric(MaxGauge, "fnpmu_pattern_matches", "Functions that a pattern selects.",
            Per::Target(|target, _, out| for state in &target.patterns {
                out.add_with(&[("pattern", &state.pattern)], state.matches as f64);
            })),
        metric(Gauge, "fnpmu_skipped_functions", "Selected functions that are not measured.",
            Per::Target(|target, _, out| for skipped in &target.skipped {
                out.add_with(&[("reason", skipped.kind.as_ref())], 1.0);
            })),
        metric(Counter, "fnpmu_late_attaches_total",
            "New processes and libraries that ran before their probes were in place.",
            Per::Target(|target, _, out| out.add(target.late_attaches as f64))),
        metric(Counter, "fnpmu_lost_probes_total",
            "Times that a function has lost its probes in a process, or could not get them there.",
            Per::Target(|target, _, out| out.add(target.lost_probes as f64))),
        metric(MaxGauge, "fnpmu_max_attach_delay_seconds", "The longest delay of a late attach.",
            Per::Target(|target, _, out| if target.late_attaches > 0 {
                out.add(seconds(target.max_attach_delay_ns));
            })),
        metric(MaxGauge, "fnpmu_object_info", "1 for each build of each measured object.",
            Per::Target(|target, _, out| for build in &target.objects {
                let build_id = build.build_id.as_deref().unwrap_or_default();
                out.add_with(&[("object", &build.object), ("build_id", build_id)], 1.0);
            })),
        metric(Gauge, "fnpmu_dropped_series", "Series that max_series has no room for.",
            Per::Target(|_, series, out| out.add(series.left_out as f64))),
        metric(Counter, "fnpmu_split_overflow_calls_total",
            "Probed calls that were counted under (other), for lack of room for their own labels.",
            Per::Target(|_, series, out| if series.is_grouped {
                out.add(series.overflow_calls as f64);
            })),

        metric(MaxGauge, "fnpmu_event_status", "1 for the present status of each event.",
            Per::Host(|snapshot, out| for event in &snapshot.events {
                out.add_with(&[("event", &event.name), ("status", event.status.word())], 1.0);
            })),
        metric(MaxGauge, "fnpmu_event_info", "1, with what the event's name counts on this CPU, if CPUs differ in that.",
            Per::Host(|snapshot, out| for event in &snapshot.events {
                if let Some(meaning) = &event.meaning {
                    out.add_with(&[("event", &event.name), ("meaning", meaning)], 1.0);
                }
            })),
        metric(MaxGauge, "fnpmu_event_unverified", "1 for an event that has never moved, so that its 0 may be false.",
            Per::Host(|snapshot, out| for event in snapshot.events.iter().filter(|it| it.unverified) {
                out.add_with(&[("event", &event.name)], 1.0);
            })),
        metric(MaxGauge, "fnpmu_host_info", "1, with the host's CPU and kernel.",
            Per::Host(|Snapshot { host, .. }, out| {
                out.add_with(&[("cpu_model", &host.cpu_model), ("kernel", &host.kernel)], 1.0);
            })),
        metric(MaxGauge, "fnpmu_last_drain_timestamp_seconds",
            "When the totals were last read from the kernel.",
            Per::Host(|snapshot, out| {
                out.add(seconds(snapshot.started_unix_ns.saturating_add(snapshot.elapsed_ns)));
            })),
        metric(MaxGauge, "fnpmu_config_last_reload_successful",
            "0 if the last reload was refused, so that an older configuration is running.",
            Per::Host(|snapshot, out| out.add(f64::from(!snapshot.exposition.reload_failed)))),
        metric(MaxGauge, "fnpmu_build_info", "1, with fnpmu's version.",
            Per::Host(|_, out| out.add_with(&[("version", env!("CARGO_PKG_VERSION"))], 1.0))),
    ]
};

const fn metric(kind: Kind, name: &'static str, help: &'static str, per: Per) -> Metric {
    Metric {
        kind,
        name,
        help,
        per,
    }
}

impl Metric {
    /// Adds this metric's samples for `subject`, if it has any.
    pub(super) fn read(&self, subject: &Subject, out: &mut Samples) {
        let is_on = |export: &Export| {
            let opt_in = OptIn::VARIANTS.iter().find(|it| it.into_str() == self.name);
            opt_in.is_none_or(|opt_in| export.metrics.contains(opt_in))
        };
        match (self.per, subject) {
            (Per::Host(read), Subject::Host(snapshot)) => read(snapshot, out),
            (Per::Target(read), Subject::Target(target, series)) => read(target, series, out),
            (Per::Function(read), Subject::Function(it, _, export)) if is_on(export) => {
                read(it, out)
            }
            (Per::Watched(read), Subject::Function(it, errors, _)) => read(it, errors, out),
            (Per::Watched(read), Subject::Uncalled(it, errors)) if it.is_partly_probed() => {
                read(it, errors, out)
            }
            (Per::Group(read), Subject::Group(group, export)) if is_on(export) => read(group, out),
            (Per::Calls, Subject::Group(group, _)) => out.add(group.estimated_calls as f64),
            (Per::Calls, Subject::Uncalled(function, _)) => {
                out.add(function.estimated_calls as f64)
            }
            _ => {}
        }
    }
}

/// Adds a time's estimate, if it has been measured in any call.
fn time(totals: &Totals, out: &mut Samples) {
    if totals.calls > 0 {
        out.add(seconds(totals.estimated));
    }
}

fn self_time(group: &GroupTotals, totals: &Totals, out: &mut Samples) {
    if totals.calls_in(Scope::Own) > 0 && !group.errors.lacks_self_time {
        out.add(seconds(totals.estimate(Scope::Own)));
    }
}

/// Adds one of the sums of each event that has been counted in any call.
fn each_event(group: &GroupTotals, sum: fn(&Totals) -> u64, out: &mut Samples) {
    for (event, totals) in group.counted_events() {
        out.add_with(&[("event", event)], sum(totals) as f64);
    }
}

/// The upper bounds of `fnpmu_call_duration_seconds`: powers of two in nanoseconds.
fn duration_bounds() -> Vec<Bound> {
    let limits = (8..=34).map(|power| 1 << power);
    limits.map(|ns| Bound::new(ns, seconds(ns))).collect()
}

/// The upper bounds of `fnpmu_call_events`: one less than powers of two, which thin out.
fn event_bounds() -> Vec<Bound> {
    let powers = (0..6).chain((6..=24).step_by(2)).chain([28, 32]);
    let limits = powers.map(|power| 1 << power);
    limits.map(|it| Bound::new(it, (it - 1) as f64)).collect()
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}
