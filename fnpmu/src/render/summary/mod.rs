//! A report as tables for people.

mod budget;
mod code;
mod footnotes;
mod grid;
mod recent;
mod still_running;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::iter::zip;

use itertools::Itertools;

pub use self::budget::budget_note;
pub use self::still_running::still_running_note;
use super::{Notes, ReportWriter, distinct_names, groups, slowest};
use crate::model::{FunctionKey, FunctionReport, Quality, Report, Scope};
use crate::text::{paragraph, shorten, units};
use footnotes::{about_calls, about_collection, about_functions, about_selection};
use grid::Grid;

pub use recent::Recent;

/// With more functions than this, the table of sums is left out: it would bury the first table.
const MAX_FUNCTIONS_WITH_SUMS: usize = 12;

/// How the note begins of a function that `hunt` has counted before the others.
pub const COUNTED_ALONE: &str = "It was counted alone";

/// The most groups that a function shows. JSON, CSV and the profiles have them all.
const MAX_GROUPS: usize = 12;

/// A function, and the name under which the tables and footnotes show it.
struct NamedFunction<'a> {
    name: String,
    function: &'a FunctionReport,
    /// The row with the per-call values: `function`, or an earlier one if no call was probed now.
    seen: &'a FunctionReport,
}

pub fn render(report: &Report, writer: &ReportWriter) -> String {
    let functions = named(report, &writer.recent, (writer.width * 2 / 5).min(72));
    let was_called = |f: &&NamedFunction| f.seen.calls > 0 || f.function.may_have_been_called();
    let called = functions.iter().filter(was_called).collect_vec();
    let grid = Grid::new(&report.events, writer.width);

    let mut blocks = vec![paragraph(&heading(report, writer), writer.width, "")];
    if called.is_empty() {
        blocks.push("No call completed.\n".to_owned());
    } else {
        // What was asked for comes first.
        let requests = report.per.as_ref().filter(|it| it.are_known());
        let sums = grid.sums(&called, report.duration_seconds, requests);
        let [sums, per_call] = [sums, grid.per_call(&called, report.runs > 1)]
            .map(|tables| Vec::from_iter(tables.iter().map(ToString::to_string)));
        let details = [
            group_tables(report, &called, writer.width),
            slowest_calls(report, &called, writer.width),
        ]
        .concat();
        let has_sums = !writer.streaming
            && called.len() <= MAX_FUNCTIONS_WITH_SUMS
            && (details.is_empty() || writer.is_verbose);
        blocks.extend(match requests {
            Some(_) => [sums, per_call, details].concat(),
            None if has_sums => [per_call, sums, details].concat(),
            None => [per_call, details].concat(),
        });
    }

    let mut notes = budget::about_coverage(report, &functions);
    notes.extend(report.per.iter().filter(|it| !it.are_known()).map(|it| {
        let why = match it.calls_quality {
            Quality::AtLeast => {
                "too few of its calls were seen: measure for longer, or raise --max-overhead"
            }
            _ => "it had no call",
        };
        format!(
            "Nothing is divided by {}, since {why}.",
            shorten(&it.function, 60)
        )
    }));
    notes.append(about_calls(&functions));
    notes.extend(groups::notes(report.functions.iter()));
    notes.extend(about_collection(report));
    notes.extend(still_running_note(&report.still_running));
    // These notes seldom change, so a series gives them once.
    if writer.first || !writer.streaming {
        notes.append(about_functions(&functions));
        notes.extend(about_selection(report));
    }
    if !writer.streaming {
        notes.extend(footnotes::never_called(report, &functions));
    }
    blocks.extend(notes.block(writer.width, writer.is_verbose));
    let separator = if writer.first { "" } else { "\n" };
    format!("{separator}{}", blocks.join("\n"))
}

/// Draws the largest groups of the first functions.
fn group_tables(report: &Report, functions: &[&NamedFunction], width: usize) -> Vec<String> {
    let mut grouped = Vec::from_iter(functions.iter().filter(|it| !it.function.groups.is_empty()));
    let left_out = grouped
        .drain(grouped.len().min(MAX_FUNCTIONS_WITH_SUMS)..)
        .len() as u64;
    let most = if grouped.len() > 2 {
        MAX_GROUPS / 2
    } else {
        MAX_GROUPS
    };
    let tables = grouped.into_iter().map(|named| {
        let requests = report.per.as_ref().filter(|it| it.are_known());
        let table = groups::table(named.function, &report.events, requests, width, most);
        let per = requests.map(|it| format!(", per {}", shorten(&it.function, width / 3)));
        format!(
            "Groups of {}{}\n{table}",
            named.name,
            per.unwrap_or_default()
        )
    });
    let more = units::counted(left_out, "more function");
    let more = (left_out > 0).then(|| format!("--json has the groups of {more}.\n"));
    tables.chain(more).collect()
}

/// Draws a table of slowest calls for each of the functions whose slowest call took longest.
fn slowest_calls(report: &Report, functions: &[&NamedFunction], width: usize) -> Vec<String> {
    let slowest_ns =
        |named: &NamedFunction| named.function.slowest.first().map(|call| call.wall_ns);
    let mut kept = Vec::from_iter(functions.iter().filter(|it| slowest_ns(it).is_some()));
    kept.sort_by_key(|named| Reverse(slowest_ns(named)));
    let left_out = kept.drain(kept.len().min(MAX_FUNCTIONS_WITH_SUMS)..).len() as u64;
    let tables = kept.into_iter().flat_map(|named| {
        let title = format!("Slowest of {}", named.name);
        slowest::tables(&title, named.function, &report.events, width)
    });
    let more = units::counted(left_out, "more function");
    let more = (left_out > 0).then(|| format!("--json has the slowest calls of {more}.\n"));
    tables.map(|table| table.to_string()).chain(more).collect()
}

/// The footnotes that a report of this function alone would have.
pub fn function_notes(function: &FunctionReport) -> Vec<String> {
    let alone = [NamedFunction {
        name: shorten(&function.function, 40),
        function,
        seen: function,
    }];
    [about_calls(&alone).all(), about_functions(&alone).all()].concat()
}

/// The footnotes on the counts of a report's functions, for a table that is laid out elsewhere.
pub fn counting_notes(report: &Report) -> Notes {
    let recent = Recent::default();
    let functions = named(report, &recent, 40);
    let mut notes = budget::about_coverage(report, &functions);
    notes.extend(about_collection(report));
    notes.extend(still_running_note(&report.still_running));
    notes.append(about_calls(&functions).keeping(|note| note.starts_with("* Too short")));
    notes.append(about_functions(&functions).keeping(|note| note.contains(COUNTED_ALONE)));
    notes
}

/// The footnotes on what the budget has left out of a report's functions.
pub fn coverage_notes(report: &Report) -> Vec<String> {
    budget::about_coverage(report, &named(report, &Recent::default(), 40)).all()
}

/// The footnotes that belong to no measured function.
pub fn run_notes(report: &Report) -> Vec<String> {
    [about_collection(report), about_selection(report)].concat()
}

fn heading(report: &Report, writer: &ReportWriter) -> String {
    let duration = units::nanoseconds(report.duration_seconds * 1e9);
    let mut heading = if writer.streaming {
        let end = report.elapsed_seconds;
        format!("From {:.3} s to {end:.3} s", end - report.duration_seconds)
    } else if report.runs > 1 {
        let runs = units::counted(report.runs, "run");
        format!("Measured {runs} in {duration}")
    } else {
        format!("Measured for {duration}")
    };
    if writer.first {
        let host = &report.host;
        heading += &format!(" on {}", host.name);
        if !host.kernel.is_empty() {
            heading += &format!(" ({}, Linux {})", host.cpu_model, host.kernel);
        }
    }
    heading
}

/// Names the report's functions, and sorts them so that those that took most time come first.
fn named<'a>(report: &'a Report, recent: &'a Recent, width: usize) -> Vec<NamedFunction<'a>> {
    let keys = report.functions.iter().map(|row| FunctionKey {
        object: row.started_as.as_ref().unwrap_or(&row.object),
        ..row.key()
    });
    let functions =
        zip(&report.functions, distinct_names(keys, width)).map(|(function, name)| NamedFunction {
            name,
            function,
            seen: recent.measured(function),
        });
    let by_time = |&NamedFunction { seen, .. }: &NamedFunction<'a>| {
        let wall = seen.costs.wall;
        let time = wall.and_then(|wall| wall.estimated.or(wall.best(Scope::Total)));
        (Reverse((time, seen.estimated_calls)), &seen.function)
    };
    under_their_functions(functions.sorted_by_key(by_time).collect())
}

/// Moves the rows of outlined code to just after their functions.
fn under_their_functions(mut functions: Vec<NamedFunction>) -> Vec<NamedFunction> {
    let rows = Vec::from_iter(functions.iter().map(|it| it.function));
    let key = |it: &'_ FunctionReport, name: &'_ str| {
        (it.target.clone(), it.object.clone(), name.to_owned())
    };
    if rows.iter().any(|it| it.code.part_of.is_some()) {
        let places: HashMap<_, _> = zip(rows.iter().map(|it| key(it, &it.function)), 0..).collect();
        functions.sort_by_cached_key(|NamedFunction { function, .. }| {
            let mut names = function.code.part_of.iter().chain([&function.function]);
            let place: Option<&usize> = names.find_map(|name| places.get(&key(function, name)));
            (place, function.code.part_of.is_some())
        });
    }
    functions
}

impl NamedFunction<'_> {
    /// The name in a table, which also says what the row's code is.
    fn label(&self) -> String {
        let code = &self.function.code;
        let indent = if code.part_of.is_some() { "  " } else { "" };
        format!("{indent}{}{}", self.name, super::code::tags(code))
    }
}
