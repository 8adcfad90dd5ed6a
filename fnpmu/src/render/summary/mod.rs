//! A report as tables for people.

mod footnotes;
mod grid;
mod recent;

use std::cmp::Reverse;

use super::{distinct_names, slowest};
use crate::model::{FunctionReport, Report, Scope};
use crate::text::{printable, units};
use crate::text::{shorten, wrap};
use grid::Grid;
pub use grid::ratio_text;
pub use recent::Recent;

/// With more functions than this, a second table of sums would bury the first.
const MOST_FUNCTIONS_WITH_SUMS: usize = 12;

#[derive(Clone, Copy)]
pub struct Layout {
    pub width: usize,
    /// The report is one of a series.
    pub streaming: bool,
    pub first: bool,
}

/// A function, and the name under which the tables and footnotes show it.
struct Named<'a> {
    name: String,
    function: &'a FunctionReport,
    /// Where its per-call values come from: itself, unless none of its calls was probed.
    seen: &'a FunctionReport,
}

pub fn render(report: &Report, layout: Layout, recent: &Recent) -> String {
    let functions = named(report, recent, (layout.width * 2 / 5).min(72));
    let called: Vec<&Named> = functions
        .iter()
        .filter(|f| f.seen.calls > 0 || f.function.estimated_calls > 0)
        .collect();
    let grid = Grid::new(&report.events, layout.width);

    let mut blocks = vec![wrap(&heading(report, layout), layout.width).join("\n") + "\n"];
    if called.is_empty() {
        blocks.push("No call completed.\n".to_owned());
    } else {
        blocks.extend(grid.per_call(&called, report.runs > 1));
        if !layout.streaming && called.len() <= MOST_FUNCTIONS_WITH_SUMS {
            blocks.extend(grid.sums(&called, report.duration_seconds));
        }
        blocks.extend(slowest_calls(report, &called, layout.width));
    }

    let mut notes = footnotes::about_coverage(&functions);
    notes.extend(footnotes::about_calls(&functions));
    notes.extend(footnotes::about_collection(report));
    // These seldom change, so a series gives them once.
    if layout.first || !layout.streaming {
        notes.extend(footnotes::about_functions(&functions));
        notes.extend(footnotes::about_selection(report));
    }
    if !layout.streaming {
        notes.extend(footnotes::never_called(&functions));
    }
    if !notes.is_empty() {
        let lines = |note: &String| wrap(&printable(note), layout.width - 2).join("\n  ") + "\n";
        blocks.push(notes.iter().map(lines).collect());
    }
    let separator = if layout.first { "" } else { "\n" };
    format!("{separator}{}", blocks.join("\n"))
}

/// For the functions whose slowest call took longest.
fn slowest_calls(report: &Report, functions: &[&Named], width: usize) -> Vec<String> {
    let mut kept: Vec<_> = (functions.iter())
        .filter_map(|named| Some((named.function.slowest.first()?.wall_ns, named)))
        .collect();
    kept.sort_by_key(|(wall_ns, _)| Reverse(*wall_ns));
    let left_out = kept.drain(kept.len().min(MOST_FUNCTIONS_WITH_SUMS)..).len() as u64;
    let tables = kept
        .into_iter()
        .flat_map(|(_, Named { name, function, .. })| {
            let title = format!("Slowest of {name}");
            slowest::table(&title, &function.costs, &function.slowest, &report.events)
                .fold(width, 1 + slowest::TIMES.len())
        });
    let more = units::counted(left_out, "more function");
    let more = (left_out > 0).then(|| format!("--json has the slowest calls of {more}.\n"));
    tables.map(|table| table.to_string()).chain(more).collect()
}

/// The footnotes that a report of this function alone would have.
pub fn function_notes(function: &FunctionReport) -> Vec<String> {
    let alone = [Named {
        name: shorten(&function.function, 40),
        function,
        seen: function,
    }];
    [
        footnotes::about_calls(&alone),
        footnotes::about_functions(&alone),
    ]
    .concat()
}

/// The footnotes on the counts of a report's functions, for a table that is laid out elsewhere.
pub fn counting_notes(report: &Report) -> Vec<String> {
    let recent = Recent::default();
    let functions = named(report, &recent, 40);
    [
        footnotes::about_calls(&functions),
        footnotes::about_collection(report),
        footnotes::about_functions(&functions),
    ]
    .concat()
}

/// The footnotes that belong to no measured function.
pub fn run_notes(report: &Report) -> Vec<String> {
    [
        footnotes::about_collection(report),
        footnotes::about_selection(report),
    ]
    .concat()
}

fn heading(report: &Report, layout: Layout) -> String {
    let duration = units::nanoseconds(report.duration_seconds * 1e9);
    let mut heading = if layout.streaming {
        let end = report.elapsed_seconds;
        format!("From {:.3} s to {end:.3} s", end - report.duration_seconds)
    } else if report.runs > 1 {
        format!(
            "Measured {} in {duration}",
            units::counted(report.runs, "run")
        )
    } else {
        format!("Measured for {duration}")
    };
    if layout.first {
        let host = &report.host;
        heading += &format!(" on {}", host.name);
        if !host.kernel.is_empty() {
            heading += &format!(" ({}, Linux {})", host.cpu_model, host.kernel);
        }
    }
    printable(&heading).into_owned()
}

/// The functions that took most time come first.
fn named<'a>(report: &'a Report, recent: &'a Recent, width: usize) -> Vec<Named<'a>> {
    let parts =
        (report.functions.iter()).map(|f| (&*f.function, &*f.target, &*f.object, &f.labels));
    let mut functions: Vec<Named> = (report.functions.iter().zip(distinct_names(parts)))
        .map(|(function, name)| Named {
            name: name.shortened(width),
            function,
            seen: recent.seen(function),
        })
        .collect();
    functions.sort_by_key(|Named { seen, .. }| {
        let time = (seen.costs.wall).and_then(|wall| wall.estimated.or(wall.best(Scope::Total)));
        (Reverse((time, seen.estimated_calls)), &seen.function)
    });
    functions
}
