//! Counts series in advance, by reading the catalogue's metrics from made-up subjects.

use fnpmu_common::DropReason;
use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;

use super::catalogue::CATALOGUE;
use super::family::Samples;
use super::{EXACT, GroupTotals, Subject};
use crate::model::{
    Code, EventState, EventStatus, Export, Function, ObjectBuild, PatternState, Snapshot, Target,
    TargetSeries, Totals,
};

/// The series that belong to no target, in a daemon with this many events.
pub fn daemon_series(events: usize) -> usize {
    let event = |name| EventState {
        name,
        status: EventStatus::Counting,
        reason: None,
        ..EventState::default()
    };
    let snapshot = Snapshot {
        events: names(events).map(event).collect(),
        ..Snapshot::default()
    };
    let process_series = ProcessCollector::for_self().collect().len();
    series(Subject::Host(&snapshot)) + process_series
}

/// A target's own series, if it measures one object, skips nothing and is never attached late.
pub fn target_series(export: &Export, budget: Option<f64>, patterns: usize) -> usize {
    let pattern = |pattern| PatternState {
        pattern,
        matches: 1,
    };
    let target = Target {
        overhead_ns: Some(0),
        budget,
        patterns: names(patterns).map(pattern).collect(),
        objects: vec![ObjectBuild::default()],
        ..Target::default()
    };
    let exported = TargetSeries {
        export: export.clone(),
        ..TargetSeries::default()
    };
    series(Subject::Target(&target, &exported))
}

/// The series of a function that has been called, with one split if it has any.
pub fn function_series(export: &Export, events: usize) -> usize {
    series(Subject::Function(&called_function(events), &EXACT, export))
        + group_series(export, events)
}

/// The series that a called function has beyond those, for what its code is.
pub fn code_series(code: &Code) -> usize {
    if code.is_plain() {
        return 0;
    }
    let with = |code| {
        let function = Function {
            code,
            ..Function::default()
        };
        series(Subject::Function(&function, &EXACT, &Export::default()))
    };
    with(code.clone()) - with(Default::default())
}

/// The series of a function in which no call has been measured.
pub fn uncalled_series(function: &Function) -> usize {
    // Thousands of functions can be waiting for a first call, so their case is not read each time.
    match function.is_partly_probed() {
        true => series(Subject::Uncalled(function, &EXACT)),
        false => 1,
    }
}

/// The series that each further split of a function adds.
pub fn group_series(export: &Export, events: usize) -> usize {
    let function = called_function(events);
    series(Subject::Group(
        GroupTotals::of_function(&function, &EXACT),
        export,
    ))
}

/// Makes a function for which everything has been measured.
fn called_function(events: usize) -> Function {
    let totals = Totals {
        calls: 1,
        empty_call: Some(0.0),
        ..Totals::default()
    };
    Function {
        calls: 1,
        wall_ns: totals,
        cpu_ns: totals,
        events: names(events).map(|name| (name, totals)).collect(),
        event_histograms: names(events).map(|name| (name, Vec::new())).collect(),
        dropped: DropReason::ALL.map(|it| (it.name().into(), 0)).into(),
        ..Function::default()
    }
}

fn names(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|index| index.to_string())
}

fn series(subject: Subject) -> usize {
    let of_each_metric = CATALOGUE.iter().map(|metric| {
        let mut samples = Samples::new(metric.kind);
        metric.read(&subject, &mut samples);
        samples.series()
    });
    of_each_metric.sum()
}
