//! A report as CSV: a row for each quantity of each function and thread, so that the columns are
//! the same whatever is measured.

use std::io;

use crate::model::{Costs, FunctionReport, Measured, Report, Scope, ThreadReport};
use crate::text::printable_lines;

const HEADER: [&str; 28] = [
    "started",
    "elapsed_seconds",
    "duration_seconds",
    "target",
    "object",
    "function",
    "pid",
    "tid",
    "thread",
    "calls",
    "estimated_calls",
    "dropped_calls",
    "cut_calls",
    "too_short",
    "event",
    "event_calls",
    "total",
    "self",
    "corrected",
    "corrected_self",
    "per_call",
    "self_per_call",
    "stderr",
    "noise_floor",
    "estimated",
    "coverage",
    "estimated_calls_low",
    "estimated_calls_high",
];

pub fn render(report: &Report, with_header: bool) -> io::Result<Vec<u8>> {
    let mut out = csv::Writer::from_writer(Vec::new());
    if with_header {
        out.write_record(HEADER)?;
    }
    let period = [
        text(&report.started),
        report.elapsed_seconds.to_string(),
        report.duration_seconds.to_string(),
    ];
    for function in &report.functions {
        let names = [&function.target, &function.object, &function.function].map(|name| text(name));
        let whole = Subject {
            fields: function_fields(function),
            costs: &function.costs,
            calls_range: function.estimated_calls_range,
        };
        let threads = function.threads.iter().map(|thread| Subject {
            fields: thread_fields(thread),
            costs: &thread.costs,
            calls_range: None,
        });
        for subject in [whole].into_iter().chain(threads) {
            let [low, high] = [0, 1].map(|end| number(subject.calls_range.map(|it| it[end])));
            let (costs, last) = (subject.costs, [function.coverage.to_string(), low, high]);
            let times = [("wall_ns", costs.wall), ("cpu_ns", costs.cpu)];
            let events = report.events.iter().map(|event| event.name.as_str());
            let events = events.map(|name| (name, costs.events.get(name).copied()));
            for (name, measured) in times.into_iter().chain(events) {
                let values = quantity_fields(name, measured);
                let parts: [&[String]; _] = [&period, &names, &subject.fields, &values, &last];
                out.write_record(parts.into_iter().flatten())?;
            }
        }
    }
    out.into_inner().map_err(|error| error.into_error())
}

/// A whole function or one of its threads, which has a row for each quantity.
struct Subject<'a> {
    /// The columns from `pid` to `too_short`.
    fields: [String; 8],
    costs: &'a Costs,
    calls_range: Option<[u64; 2]>,
}

fn function_fields(function: &FunctionReport) -> [String; 8] {
    let dropped = function.dropped.values().copied();
    [
        String::new(),
        String::new(),
        String::new(),
        function.calls.to_string(),
        function.estimated_calls.to_string(),
        dropped.fold(0, u64::saturating_add).to_string(),
        function.cut_calls.to_string(),
        function.too_short.to_string(),
    ]
}

fn thread_fields(thread: &ThreadReport) -> [String; 8] {
    [
        thread.pid.to_string(),
        thread.tid.to_string(),
        text(&thread.name),
        thread.calls.to_string(),
        String::new(),
        String::new(),
        String::new(),
        String::new(),
    ]
}

fn quantity_fields(name: &str, measured: Option<Measured>) -> [String; 11] {
    [
        text(name),
        measured.map_or(0, |m| m.calls).to_string(),
        number(measured.map(|m| m.total)),
        number(measured.map(|m| m.own)),
        number(measured.and_then(|m| m.corrected)),
        number(measured.and_then(|m| m.corrected_self)),
        number(measured.and_then(|m| m.per_call(Scope::Total))),
        number(measured.and_then(|m| m.per_call(Scope::Own))),
        number(measured.and_then(|m| m.stderr)),
        number(measured.and_then(|m| m.noise_floor)),
        number(measured.and_then(|m| m.estimated)),
    ]
}

fn number(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Escapes a name. A spreadsheet would run one that starts like a formula, unless it has an
/// apostrophe.
fn text(name: &str) -> String {
    let is_formula = name.starts_with(['=', '+', '-', '@']);
    let guard = if is_formula { "'" } else { "" };
    format!("{guard}{}", printable_lines(name))
}
