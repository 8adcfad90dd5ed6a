//! A function's groups as a table, largest first.

use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

use super::cells::{RowSums, mean_event, mean_time, or_dash};
use crate::model::{
    CUT, EventState, FunctionReport, GroupKey, GroupReport, KeyValue, OTHER, Requests, Scope,
    UNKNOWN, UNREADABLE,
};
use crate::text::{Align, Table, shorten, units};

const LEAST_KEY_WIDTH: usize = 16;
/// A stack takes at most this many lines, unless a table has only a few.
pub const STACK_LINES: usize = 3;
const CALLED_BY: &str = " ← ";

type Cell<'a> = dyn Fn(&GroupReport) -> Option<String> + 'a;

/// A column of numbers.
struct Column<'a> {
    heading: String,
    cell: Box<Cell<'a>>,
}

fn column<'a>(
    heading: impl Into<String>,
    cell: impl Fn(&GroupReport) -> Option<String> + 'a,
) -> Column<'a> {
    Column {
        heading: heading.into(),
        cell: Box::new(cell),
    }
}

fn sums<'a>(group: &GroupReport, requests: Option<&'a Requests>) -> RowSums<'a> {
    RowSums {
        calls: group.estimated_calls,
        quality: group.calls_quality,
        requests,
    }
}

/// The columns for the sum and the mean of an event, or with `None` of wall time.
fn of_quantity<'a>(event: Option<&'a str>, requests: Option<&'a Requests>) -> [Column<'a>; 2] {
    let sum =
        move |group: &GroupReport| sums(group, requests).cell(group.costs.of_event(event), event);
    let mean = move |group: &GroupReport| match event {
        Some(name) => mean_event(name, group.costs.of_event(event), Scope::Total),
        None => mean_time(group.costs.wall.as_ref(), Scope::Total, false),
    };
    [
        column(event.map_or("time", units::heading), sum),
        column("per call", mean),
    ]
}

/// Draws the largest `most` groups. The values of the keys come last, since they can be long.
pub fn table(
    function: &FunctionReport,
    events: &[EventState],
    requests: Option<&Requests>,
    width: usize,
    most: usize,
) -> Table {
    let leading = function.leading_event(events);
    let whole = function
        .groups
        .iter()
        .map(|it| it.costs.sum_of(leading) as f64)
        .sum::<f64>();
    let share = |sum: u64| (whole > 0.0).then(|| units::percent(sum as f64 / whole));
    let mut columns = vec![
        column("share", |it| share(it.costs.sum_of(leading))),
        column("calls", |it| {
            Some(sums(it, requests).calls_cell(units::count))
        }),
    ];
    let counted = events
        .iter()
        .filter(|it| function.costs.events.contains_key(&it.name));
    let [sum, mean] = of_quantity(leading, requests);
    columns.extend([sum, mean]);
    let mean_of = |event| {
        let [sum, mean] = of_quantity(event, requests);
        column(format!("{}/call", sum.heading), mean.cell)
    };
    let cpu = column("CPU/call", |it| {
        mean_time(it.costs.cpu.as_ref(), Scope::Total, false)
    });
    // An event that never happened would only take room from the keys.
    let others = counted.map(|it| Some(it.name.as_str()));
    let others = others.filter(|it| *it != leading && function.costs.sum_of(*it) > 0);
    let others = others.sorted_by_key(|it| !it.is_some_and(|name| units::WAITS.contains(&name)));
    let further = leading
        .map(|_| mean_of(None))
        .into_iter()
        .chain([cpu])
        .chain(others.map(mean_of));
    let (shown, rest) = function.groups.split_at(most.min(function.groups.len()));
    let width_of = |columns: &[Column]| {
        let widest = |it: &Column| {
            let cells = shown.iter().map(|group| or_dash((it.cell)(group)).width());
            cells.fold(it.heading.width(), usize::max) + 2
        };
        columns.iter().map(widest).sum::<usize>()
    };
    let lines = || {
        shown
            .iter()
            .flat_map(|it| key_lines(&it.key, usize::MAX, 1))
    };
    let key_width = lines()
        .map(|it| it.width())
        .max()
        .unwrap_or(0)
        .min(width / 2);
    for more in further {
        if width_of(&columns) + width_of(std::slice::from_ref(&more)) + key_width <= width {
            columns.push(more);
        }
    }
    let room = width
        .saturating_sub(width_of(&columns))
        .max(LEAST_KEY_WIDTH);
    let keys = shown.first().map(|it| it.key.0.keys().join(", "));
    let headings = columns.iter().map(|it| (it.heading.clone(), Align::Right));
    let mut table =
        Table::new(headings.chain([(shorten(&keys.unwrap_or_default(), room), Align::Left)]));
    let mut add = |cells: Vec<String>, lines: Vec<String>| {
        let blank = std::iter::repeat(vec![String::new(); columns.len()]);
        for (cells, line) in [cells].into_iter().chain(blank).zip(lines) {
            table.row(
                cells
                    .into_iter()
                    .pad_using(columns.len(), |_| String::new())
                    .chain([line]),
            );
        }
    };
    for group in shown {
        let cells = columns.iter().map(|it| or_dash((it.cell)(group)));
        add(
            cells.collect(),
            key_lines(&group.key, room, STACK_LINES.max(most / shown.len())),
        );
    }
    if !rest.is_empty() {
        let sum = rest
            .iter()
            .map(|it| it.costs.sum_of(leading))
            .fold(0, u64::saturating_add);
        let more = units::counted(rest.len() as u64, "more group");
        add(vec![or_dash(share(sum))], vec![format!("in {more}")]);
    }
    table
}

/// The values of `key` in lines of at most `width` columns. A stack reads from the caller outwards.
pub fn key_lines(key: &GroupKey, width: usize, most_lines: usize) -> Vec<String> {
    if key.is_other() {
        return vec![OTHER.to_owned()];
    }
    let (mut lines, mut plain) = (Vec::new(), Vec::new());
    for (name, value) in &key.0 {
        match value {
            KeyValue::Frames(frames) => lines = stack_lines(frames, width, most_lines),
            KeyValue::Number(number) if name.starts_with("log2(") && *number != 0 => {
                plain.push(if *number > 0 {
                    format!("≥{number}")
                } else {
                    "<0".into()
                });
            }
            KeyValue::Text(text) if text.is_empty() => plain.push("\"\"".into()),
            _ => plain.push(value.to_string()),
        }
    }
    let one_line = crate::text::printable(&plain.join(", ")).width() <= width;
    let plain = if one_line && !plain.is_empty() {
        vec![plain.join(", ")]
    } else {
        plain
    };
    plain
        .iter()
        .map(|it| shorten(it, width))
        .chain(lines)
        .collect()
}

pub fn stack_lines(frames: &[std::sync::Arc<str>], width: usize, most_lines: usize) -> Vec<String> {
    let room = width.saturating_sub(CALLED_BY.width() + 2);
    let mut lines = Vec::<String>::new();
    for frame in frames.iter().rev().map(|it| shorten(it, room)) {
        let is_last = lines.len() == most_lines;
        match lines.last_mut() {
            None => lines.push(frame),
            Some(line) if line.width() + frame.width() <= room => {
                *line += &format!("{CALLED_BY}{frame}")
            }
            Some(line) if is_last => {
                line.push_str(" …");
                break;
            }
            Some(_) => lines.push(format!("{CALLED_BY}{frame}")),
        }
    }
    lines
}

/// Explains the special values that the groups of `functions` have.
pub fn notes<'a>(functions: impl Iterator<Item = &'a FunctionReport>) -> Vec<String> {
    const NOTES: [(&str, &str); 4] = [
        (
            OTHER,
            "has the calls for which no group had room: raise --max-groups, or use a coarser key",
        ),
        (
            UNKNOWN,
            "has the calls without that value, or with one that may have been stale",
        ),
        (
            UNREADABLE,
            "has the calls whose string was at a bad address, or in a page that was not in memory",
        ),
        (
            CUT,
            "ends a stack that could not be followed further, as in code without unwind data",
        ),
    ];
    let values = Vec::from_iter(
        functions
            .flat_map(|it| &it.groups)
            .flat_map(|it| it.key.0.values()),
    );
    let has = |special: &str| {
        values.iter().any(|value| match value {
            KeyValue::Frames(frames) => frames.first().is_some_and(|it| **it == *special),
            _ => value.is(special),
        })
    };
    let found = NOTES.into_iter().filter(|(special, _)| has(special));
    found
        .map(|(special, note)| format!("{special} {note}."))
        .collect()
}
