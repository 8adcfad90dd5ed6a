//! Renders a snapshot in Prometheus's text format. The metrics are defined in `catalogue.rs`.

mod catalogue;
pub mod count;
mod family;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use prometheus::TextEncoder;
use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use prometheus::proto::{Counter, MetricFamily};
use rustix::time::{ClockId, clock_gettime};

use self::catalogue::CATALOGUE;
use crate::model::{
    Bucket, Export, Function, Group, KeyValue, RecentErrors, Snapshot, Target, TargetSeries,
    Totals, label_name,
};
use crate::text::printable_lines;
use crate::text::units::WAITS;

/// The errors of a function whose recent rates are all exact.
static EXACT: RecentErrors = RecentErrors {
    calls: 0.0,
    events: BTreeMap::new(),
    without_self: BTreeSet::new(),
    lacks_self_time: false,
};

/// Renders the whole page.
pub fn render(snapshot: &Snapshot) -> prometheus::Result<String> {
    let plain = TargetSeries::default();
    let subjects = subjects(snapshot, &plain);
    let mut text = String::new();
    for metric in CATALOGUE.iter().sorted_by_key(|metric| metric.name) {
        family::encode(metric, &subjects, &mut text)?;
    }
    TextEncoder.encode_utf8(&own_process(), &mut text)?;
    Ok(text)
}

/// The `process_*` metrics. The library cuts the CPU time down to whole seconds.
fn own_process() -> Vec<MetricFamily> {
    let mut families = ProcessCollector::for_self().collect();
    let cpu = (families.iter_mut()).filter(|it| it.name() == "process_cpu_seconds_total");
    for series in cpu.flat_map(MetricFamily::mut_metric) {
        let used = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
        let mut counter = Counter::default();
        counter.set_value(used.unwrap_or_default().as_secs_f64());
        series.set_counter(counter);
    }
    families
}

/// Something that has series.
enum Subject<'a> {
    Host(&'a Snapshot),
    Target(&'a Target, &'a TargetSeries),
    Uncalled(&'a Function, &'a RecentErrors),
    Function(&'a Function, &'a RecentErrors, &'a Export),
    Group(GroupTotals<'a>, &'a Export),
}

/// The totals that keys divide: one group's, or else a whole function's.
struct GroupTotals<'a> {
    calls: u64,
    estimated_calls: u64,
    wall_ns: &'a Totals,
    cpu_ns: &'a Totals,
    events: &'a BTreeMap<String, Totals>,
    wall_histogram: &'a [Bucket],
    /// The errors of the whole function.
    errors: &'a RecentErrors,
}

impl<'a> GroupTotals<'a> {
    /// The events that have been counted in any call. The times off the CPU have metrics of their own.
    fn counted_events(&self) -> impl Iterator<Item = (&String, &Totals)> {
        (self.events.iter()).filter(|(name, it)| it.calls > 0 && !WAITS.contains(&name.as_str()))
    }

    fn of_function(function: &'a Function, errors: &'a RecentErrors) -> Self {
        Self {
            errors,
            calls: function.calls,
            estimated_calls: function.estimated_calls,
            wall_ns: &function.wall_ns,
            cpu_ns: &function.cpu_ns,
            events: &function.events,
            wall_histogram: &function.wall_histogram,
        }
    }

    fn of_group(split: &'a Group, errors: &'a RecentErrors) -> Self {
        Self {
            errors,
            calls: split.calls,
            estimated_calls: split.estimated_calls,
            wall_ns: &split.wall_ns,
            cpu_ns: &split.cpu_ns,
            events: &split.events,
            wall_histogram: &split.wall_histogram,
        }
    }
}

/// The names of labels, each with its printable value.
type Labels<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

/// Subjects, by the labels that all of their series have.
type Subjects<'a> = BTreeMap<Labels<'a>, Vec<Subject<'a>>>;

/// Lists the subjects of `snapshot`. A target that its exposition lacks is exported as `plain`.
fn subjects<'a>(snapshot: &'a Snapshot, plain: &'a TargetSeries) -> Subjects<'a> {
    let series_of = |name: &str| snapshot.exposition.targets.get(name).unwrap_or(plain);
    let target_labels = |name: &'a str| {
        let own = series_of(name).export.labels.iter();
        let own = own.map(|(name, value)| (&**name, &**value));
        extended(vec![], [("target", name)].into_iter().chain(own))
    };
    let mut subjects = Subjects::new();
    let mut add = |labels, subject| subjects.entry(labels).or_default().push(subject);
    add(vec![], Subject::Host(snapshot));
    for target in &snapshot.targets {
        let series = series_of(&target.name);
        add(target_labels(&target.name), Subject::Target(target, series));
    }
    for function in &snapshot.functions {
        let series = series_of(&function.target);
        let (object, name, export) = (&function.object, &function.function, &series.export);
        let names = [("object", &**object), ("function", name)];
        let labels = extended(target_labels(&function.target), names);
        let key = (object.clone(), name.clone());
        let errors = series.errors.get(&key).unwrap_or(&EXACT);
        if series.without_room.contains(&key) {
            continue;
        } else if !function.was_called() {
            add(labels, Subject::Uncalled(function, errors));
            continue;
        }
        for group in &function.groups {
            let pair = |(key, value): (&Arc<str>, &KeyValue)| {
                (
                    label_name(key).into(),
                    printable_lines(&value.to_string()).into_owned().into(),
                )
            };
            let own = labels.iter().cloned().chain(group.key.0.iter().map(pair));
            add(
                own.collect(),
                Subject::Group(GroupTotals::of_group(group, errors), export),
            );
        }
        if !series.is_grouped {
            let whole = GroupTotals::of_function(function, errors);
            add(labels.clone(), Subject::Group(whole, export));
        }
        add(labels, Subject::Function(function, errors, export));
    }
    subjects
}

fn extended<'a>(
    mut labels: Labels<'a>,
    more: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Labels<'a> {
    let printable = |(name, value)| (Cow::Borrowed(name), printable_lines(value));
    labels.extend(more.into_iter().map(printable));
    labels
}

#[cfg(test)]
mod tests;
