//! A function's slowest calls as a table, under its mean call.

use super::cells::{number_table, or_dash, per_call};
use crate::model::{EventState, FunctionReport};
use crate::text::{Table, shorten, units};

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
    let mut row = |lead: [String; 2], [wall, cpu]: [Option<f64>; 2], counts: Vec<_>| {
        let off_cpu = wall.zip(cpu).map(|(wall, cpu)| (wall - cpu).max(0.0));
        let times = [wall, cpu, off_cpu].map(|ns| ns.map(units::nanoseconds));
        let cells = times.into_iter().chain(counts).map(or_dash);
        table.row(lead.into_iter().chain(cells));
    };

    let mean = &function.costs;
    let event = |name: &&str| Some(units::event_amount(name, per_call(mean.events.get(*name))?));
    let counts = [switches.first().and_then(event)].into_iter();
    row(
        ["  mean call".into(), String::new()],
        [mean.wall, mean.cpu].map(|time| per_call(time.as_ref())),
        counts.chain(events.iter().map(event)).collect(),
    );
    for call in &function.slowest {
        let event = |name: &&str| {
            let count = *call.events.get(*name)?;
            Some(match units::is_clock(name) {
                true => units::nanoseconds(count as f64),
                false => units::count(count),
            })
        };
        let counts = [call.context_switches.map(units::count)].into_iter();
        row(
            [
                format!("  {} {}", call.tid, shorten(&call.thread, 20)),
                shorten(call.clock_time(), 15),
            ],
            [Some(call.wall_ns), call.cpu_ns].map(|ns| ns.map(|ns| ns as f64)),
            counts.chain(events.iter().map(event)).collect(),
        );
    }
    table.fold(width, 1 + TIMES.len())
}
