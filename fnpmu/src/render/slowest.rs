//! A function's slowest calls as a table, under its mean call.

use itertools::Itertools;

use super::cells::{mean_event, mean_time, number_table, or_dash, per_call, time_text};
use crate::model::{EventState, FunctionReport, Scope};
use crate::text::{Align, Table, shorten, units};

/// The columns before the events.
const TIMES: [&str; 5] = ["began, UTC", "time", "on CPU", "off CPU", "switches"];

/// Builds one table or, if that is wider than `width`, several.
pub fn tables(
    title: &str,
    function: &FunctionReport,
    events: &[EventState],
    width: usize,
) -> Vec<Table> {
    // A context-switch event gets no column of its own. It supplies the mean under `switches`.
    let names = events.iter().map(|event| event.name.as_str());
    let (switches, events): (Vec<_>, Vec<_>) =
        names.partition(|name| matches!(*name, "context-switches" | "cs"));
    let mut table = number_table(title, TIMES.iter().chain(&events).copied());
    let off_cpu =
        |wall: Option<f64>, cpu: Option<f64>| Some(units::nanoseconds((wall? - cpu?).max(0.0)));
    let mut row = |lead: [String; 2], times: [Option<String>; 3], counts: Vec<_>| {
        let cells = times.into_iter().chain(counts).map(or_dash);
        table.row(lead.into_iter().chain(cells));
    };

    let mean = &function.costs;
    let (wall, cpu) = (mean.wall.as_ref(), mean.cpu.as_ref());
    let time = |time| mean_time(time, Scope::Total, function.too_short);
    let event = |name: &&str| mean_event(name, mean.events.get(*name), Scope::Total);
    let counts = [switches.first().and_then(event)].into_iter();
    row(
        ["  mean call".into(), String::new()],
        [
            time(wall),
            time(cpu),
            off_cpu(per_call(wall), per_call(cpu)),
        ],
        counts.chain(events.iter().map(event)).collect(),
    );
    for call in &function.slowest {
        let event = |name: &&str| {
            let count = *call.events.get(*name)?;
            Some(match units::is_clock(name) {
                true => time_text("", count as f64),
                false => units::count(count),
            })
        };
        let [wall, cpu] = [Some(call.wall_ns), call.cpu_ns].map(|ns| ns.map(|ns| ns as f64));
        let time = |ns: Option<f64>| Some(time_text("", ns?));
        let counts = [call.context_switches.map(units::count)].into_iter();
        row(
            [
                format!("  {} {}", call.tid, shorten(&call.thread, 20)),
                shorten(call.clock_time(), 15),
            ],
            [time(wall), time(cpu), off_cpu(wall, cpu)],
            counts.chain(events.iter().map(event)).collect(),
        );
    }
    let mut tables = table.fold(width, 1 + TIMES.len());
    tables.extend(keys(function, width));
    tables
}

/// Lists the values of `--show`, after the time of each call.
fn keys(function: &FunctionReport, width: usize) -> Option<Table> {
    const TIME_WIDTH: usize = 12;
    let room = width.saturating_sub(TIME_WIDTH);
    let first = function.slowest.first().filter(|it| !it.keys.is_empty())?;
    let names = shorten(&first.keys.0.keys().join(", "), room);
    let mut table = Table::new([("time", Align::Right), (&names, Align::Left)]);
    for call in &function.slowest {
        let mut time = time_text("", call.wall_ns as f64);
        for line in super::groups::key_lines(&call.keys, room) {
            table.row([std::mem::take(&mut time), line]);
        }
    }
    Some(table)
}
