//! A function's slowest calls as a table, under its mean call.

use itertools::Itertools;

use super::cells::{
    amount_text, mean_event, mean_time, number_table, or_dash, per_call, time_text,
};
use super::groups::{STACK_LINES, key_lines, stack_lines};
use crate::model::{EventState, FunctionReport, LongestWait, Scope, SlowCall, WaitState};
use crate::text::{Align, Table, shorten, units};

/// The most columns that a time takes, with the gap after it.
const TIME_WIDTH: usize = 10;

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
    let (waits, events): (Vec<_>, Vec<_>) = events
        .into_iter()
        .partition(|name| units::WAITS.contains(name));
    let mut times = vec!["began, UTC", "time", "on CPU"];
    times.extend(
        waits
            .iter()
            .copied()
            .chain(waits.is_empty().then_some("off CPU")),
    );
    times.push("switches");
    let mut table = number_table(title, times.iter().chain(&events).copied());
    let mut row = |lead: [String; 2],
                   [wall, cpu]: [(Option<f64>, Option<String>); 2],
                   switches: Option<String>,
                   event: &dyn Fn(&str) -> Option<String>| {
        let off_cpu = wall
            .0
            .zip(cpu.0)
            .map(|(wall, cpu)| units::nanoseconds((wall - cpu).max(0.0)));
        let mut cells = vec![wall.1, cpu.1];
        cells.extend(
            waits
                .iter()
                .map(|it| event(it))
                .chain(waits.is_empty().then_some(off_cpu)),
        );
        cells.push(switches);
        cells.extend(events.iter().map(|it| event(it)));
        table.row(lead.into_iter().chain(cells.into_iter().map(or_dash)));
    };

    let mean = &function.costs;
    let time = |time| {
        (
            per_call(time),
            mean_time(time, Scope::Total, function.too_short),
        )
    };
    let event = |name: &str| mean_event(name, mean.events.get(name), Scope::Total);
    row(
        ["  mean call".into(), String::new()],
        [mean.wall.as_ref(), mean.cpu.as_ref()].map(time),
        switches.first().and_then(|name| event(name)),
        &event,
    );
    for call in &function.slowest {
        let event = |name: &str| {
            let count = *call.events.get(name)?;
            Some(match units::is_clock(name) {
                true => amount_text("", Some(name), count as f64),
                false => units::count(count),
            })
        };
        let time = |ns: Option<u64>| {
            (
                ns.map(|ns| ns as f64),
                ns.map(|ns| time_text("", ns as f64)),
            )
        };
        row(
            [
                format!("  {} {}", call.tid, shorten(&call.thread, 20)),
                shorten(call.clock_time(), 15),
            ],
            [Some(call.wall_ns), call.cpu_ns].map(time),
            call.context_switches.map(units::count),
            &event,
        );
    }
    let mut tables = table.fold(width, 1 + times.len());
    tables.extend(details(&function.slowest, width.saturating_sub(TIME_WIDTH)));
    tables
}

/// Lists the values of `--show` and the longest wait, after the time of each call.
fn details(calls: &[SlowCall], width: usize) -> Option<Table> {
    let has_waits = calls.iter().any(|it| it.longest_wait.is_some());
    let keys = calls.first()?.keys.0.keys().map(|key| &**key);
    let heading = keys.chain(has_waits.then_some("longest wait")).join(", ");
    let mut table = Table::new([
        ("time", Align::Right),
        (&shorten(&heading, width), Align::Left),
    ]);
    let mut last_stack = None;
    for call in calls {
        let mut lines = Vec::from_iter(
            (!call.keys.is_empty())
                .then(|| key_lines(&call.keys, width, STACK_LINES))
                .into_iter()
                .flatten(),
        );
        match &call.longest_wait {
            Some(wait)
                if last_stack.replace(&wait.stack) == Some(&wait.stack)
                    && !wait.stack.is_empty() =>
            {
                lines.push(format!("{}, with the same stack", wait_text(wait)));
            }
            Some(wait) => {
                lines.push(wait_text(wait));
                lines.extend(
                    stack_lines(&wait.stack, width.saturating_sub(2), STACK_LINES)
                        .iter()
                        .map(|it| format!("  {it}")),
                );
            }
            None if has_waits && call.context_switches == Some(0) => lines.push("no wait".into()),
            None => lines.extend(has_waits.then(|| "no wait that is known".into())),
        }
        let mut time = time_text("", call.wall_ns as f64);
        for line in lines {
            table.row([std::mem::take(&mut time), line]);
        }
    }
    (!heading.is_empty()).then_some(table)
}

fn wait_text(wait: &LongestWait) -> String {
    let what = match (wait.state, &wait.syscall) {
        (WaitState::Runnable, _) => "runnable, waiting for a CPU".to_owned(),
        (WaitState::Blocked, Some(name)) => format!("blocked in {name}"),
        (WaitState::Blocked, None) if wait.page_fault => "blocked in a page fault".to_owned(),
        (WaitState::Blocked, None) => "blocked".to_owned(),
    };
    format!("{} {what}", units::nanoseconds(wait.ns as f64))
}
