//! A function's slowest calls as a table, under its mean call.

use crate::model::{Costs, EventState, Measured, Scope, SlowCall};
use crate::text::shorten;
use crate::text::units::{self, DASH};
use crate::text::{Align, Table};

/// The columns before the events.
pub const TIMES: [&str; 5] = ["began, UTC", "time", "on CPU", "off CPU", "switches"];

pub fn table(title: &str, mean: &Costs, calls: &[SlowCall], events: &[EventState]) -> Table {
    // That event is the column of switches, whose mean it supplies.
    let (switches, events): (Vec<_>, Vec<_>) = (events.iter().map(|event| event.name.as_str()))
        .partition(|name| matches!(*name, "context-switches" | "cs"));
    let numbers = (TIMES.iter().chain(&events)).map(|header| (*header, Align::Right));
    let mut table = Table::new([(title, Align::Left)].into_iter().chain(numbers));
    let mut row =
        |lead: [String; 2], [wall, cpu]: [Option<f64>; 2], counts: Vec<Option<String>>| {
            let away = wall.zip(cpu).map(|(wall, cpu)| (wall - cpu).max(0.0));
            let times = [wall, cpu, away].map(|ns| ns.map(units::nanoseconds));
            let cells = times.into_iter().chain(counts);
            table.row(
                lead.into_iter()
                    .chain(cells.map(|cell| cell.unwrap_or(DASH.into()))),
            );
        };

    let per_call = |measured: Option<&Measured>| measured?.per_call(Scope::Total);
    let event = |name: &&str| Some(units::event_amount(name, per_call(mean.events.get(*name))?));
    let counts = [switches.first().and_then(event)].into_iter();
    row(
        ["  mean call".into(), String::new()],
        [mean.wall, mean.cpu].map(|time| per_call(time.as_ref())),
        counts.chain(events.iter().map(event)).collect(),
    );
    for call in calls {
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
    table
}
