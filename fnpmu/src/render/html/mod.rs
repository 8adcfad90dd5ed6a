//! A report, or a period of a recording, as one HTML page. It has no script and refers to nothing outside itself.

mod chart;
mod timeline;

use std::cmp::Reverse;
use std::fmt::{self, Display, Write};

use anyhow::Result;

use itertools::Itertools;

use super::cells::{RowSums, calls_cell, mean_event, mean_time, per_call};
use super::profile::{FlameGraph, Profile};
use super::{coverage_notes, function_notes, groups, run_notes, slowest};
use crate::model::hunt::Hunt;
use crate::model::{FunctionReport, Interval, Quality, Report, RunTotals, Scope};
use crate::store::recording::Period;
use crate::text::units::{self, DASH};
use crate::text::{printable, shorten_apart};
use timeline::Timeline;

/// A chart has about this many points, however long the period is.
const POINTS: u64 = 120;
const MAX_CHARTED: usize = 50;
const MAX_GROUPS: usize = 25;
/// The columns of the tables that are text, and of a name in the first table.
const TEXT_WIDTH: usize = 140;
const NAME_WIDTH: usize = 72;
const FLAME_GRAPH_WIDTH: usize = 1200;
const LEGEND: &str = "~ is an estimate, ≥ is a lower bound, * is too short to time, and - was not \
                      measured. Point at a chart for its values.";

const HEAD: &str = concat!(
    "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n",
    "<meta http-equiv=\"Content-Security-Policy\" ",
    "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">\n",
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n",
    // Without this, a browser asks the server for an icon.
    "<link rel=\"icon\" href=\"data:,\">\n<style>\n",
    include_str!("page.css"),
    "</style>\n"
);

/// Displays a user's text so that it stays text.
struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        printable(self.0).chars().try_for_each(|c| match c {
            '&' => out.write_str("&amp;"),
            '<' => out.write_str("&lt;"),
            '>' => out.write_str("&gt;"),
            '"' => out.write_str("&quot;"),
            _ => out.write_char(c),
        })
    }
}

/// `per` is the value of `--per`.
pub fn render(period: &mut Period, per: Option<&str>) -> Result<String> {
    let length_ns = period.measured_ns / POINTS;
    let (mut run_totals, mut timeline) = (RunTotals::default(), Timeline::default());
    period.walk(length_ns, |stretch| {
        stretch.add_to(&mut run_totals);
        let interval = Interval::between(stretch.old, stretch.new);
        timeline.add(&interval, stretch.ends_run, length_ns);
        Ok(())
    })?;
    let mut report = run_totals.report();
    per.into_iter()
        .try_for_each(|per| report.divide_by(per))
        .map_err(anyhow::Error::msg)?;
    page(&report, Some(&timeline), None)
}

/// A page without charts over time. `report` has the counted functions of `hunt`, if there is one.
pub fn of_report(report: &Report, hunt: Option<&Hunt>) -> Result<String> {
    page(report, None, hunt)
}

fn page(report: &Report, timeline: Option<&Timeline>, hunt: Option<&Hunt>) -> Result<String> {
    let mut functions = Vec::from_iter(&report.functions);
    functions.retain(|function| function.may_have_been_called());
    functions.sort_by_key(|function| Reverse(total_ns(function) as u64));

    let mut page = String::from(HEAD);
    heading(&mut page, report, timeline)?;
    if let Some(hunt) = hunt {
        preformatted(&mut page, &super::hunt::render(hunt, TEXT_WIDTH, false))?;
        if hunt.sampling.total > 0 {
            flame_graph(&mut page, &Profile::of_hunt(hunt))?;
        }
    }
    table(&mut page, report, &functions)?;
    let mut notes = [coverage_notes(report), run_notes(report)].concat();
    let idle = (report.functions.len() - functions.len()) as u64;
    if idle > 0 {
        let idle = units::counted(idle, "function");
        notes.push(format!("No call completed in {idle}."));
    }
    if functions.len() > MAX_CHARTED {
        notes.push(format!(
            "The {MAX_CHARTED} functions that took most time have sections."
        ));
    }
    notes.extend(groups::notes(report.functions.iter()));
    paragraphs(&mut page, &notes)?;
    if functions.iter().any(|it| !it.groups.is_empty()) {
        flame_graph(&mut page, &Profile::of(report))?;
    }
    for (index, function) in functions.iter().take(MAX_CHARTED).enumerate() {
        section(&mut page, index, function, report, timeline)?;
    }
    Ok(page + "</html>\n")
}

/// Adds the flame graph in a frame, which keeps its styles from the page's.
fn flame_graph(page: &mut String, profile: &Profile) -> Result<()> {
    let svg = String::from_utf8(profile.flame_graph(FlameGraph::Still(FLAME_GRAPH_WIDTH))?)?;
    let height = svg
        .split_once(" height=\"")
        .and_then(|(_, rest)| rest.split_once('"'));
    let height = height.map_or("600", |(height, _)| height);
    let document = svg
        .find("<svg")
        .map_or("", |start| &svg[start..])
        .replace('\n', " ");
    writeln!(
        page,
        "<section><h2>Flame graph</h2>\n<p class=\"dim\">Point at a frame for its value. \
         To zoom and search, use fnpmu report --flamegraph.</p>\n<div class=\"wide\"><iframe sandbox \
         title=\"Flame graph\" width=\"{FLAME_GRAPH_WIDTH}\" height=\"{height}\" \
         srcdoc=\"&lt;body style=margin:0;overflow:hidden&gt;{}\"></iframe></div></section>",
        Escaped(&document)
    )?;
    Ok(())
}

fn total_ns(function: &FunctionReport) -> f64 {
    per_call(function.costs.wall.as_ref()).unwrap_or(0.0) * function.estimated_calls as f64
}

fn labels(function: &FunctionReport) -> String {
    let pair = |(name, value)| format!(" {name}={value}");
    function.labels.iter().map(pair).collect()
}

fn heading(page: &mut String, report: &Report, timeline: Option<&Timeline>) -> fmt::Result {
    let title = format!("fnpmu on {}", Escaped(&report.host.name));
    writeln!(page, "<title>{title}</title>\n<h1>{title}</h1>")?;
    let period = timeline.map_or(report.started.clone(), |it| it.ends().join(" to "));
    writeln!(
        page,
        "<p class=\"dim\">{} · {} measured in {} · {} · Linux {}</p>",
        Escaped(&period),
        units::nanoseconds(report.duration_seconds * 1e9),
        units::counted(report.runs, "run"),
        Escaped(&report.host.cpu_model),
        Escaped(&report.host.kernel),
    )
}

fn table(page: &mut String, report: &Report, functions: &[&FunctionReport]) -> fmt::Result {
    page.push_str("<div class=\"wide\"><table>\n<tr><th>Function");
    let requests = report.per.as_ref().filter(|it| it.are_known());
    let (sums, basis) = match requests {
        Some(_) => (["calls/request", "time/request"], "request"),
        None => (["calls/s", "all time"], "call"),
    };
    let fixed = ["calls", sums[0], sums[1], "time/call", "p50", "p99"];
    for title in fixed {
        write!(page, "<th>{title}")?;
    }
    for event in &report.events {
        write!(page, "<th>{}/{basis}", Escaped(units::heading(&event.name)))?;
    }
    let names = shorten_apart(
        &Vec::from_iter(functions.iter().map(|it| &it.function)),
        NAME_WIDTH,
    );
    for (index, (function, name)) in functions.iter().zip(&names).enumerate() {
        let name = Escaped(name);
        if index < MAX_CHARTED {
            write!(page, "\n<tr><td><a href=\"#f{index}\">{name}</a>")?;
        } else {
            write!(page, "\n<tr><td>{name}")?;
        }
        let object = function.shown_object();
        let object = &format!(
            "{object}{}{}",
            labels(function),
            super::code::tags(&function.code)
        );
        write!(page, " <span class=\"dim\">{}</span>", Escaped(object))?;
        let (calls, quality) = (function.estimated_calls, function.calls_quality());
        let wall = function.costs.wall.as_ref();
        let sums = RowSums {
            calls,
            quality,
            requests,
        };
        let cells = [
            Some(calls_cell(quality, calls, units::count)),
            Some(sums.calls_cell(|calls| units::amount(calls as f64 / report.duration_seconds))),
            sums.cell(wall, None),
            mean_time(wall, Scope::Total, function.too_short),
            function.p50_ns.map(|ns| units::nanoseconds(ns as f64)),
            function.p99_ns.map(|ns| units::nanoseconds(ns as f64)),
        ];
        let events = report.events.iter().map(|event| {
            let measured = function.costs.events.get(&event.name);
            match requests {
                Some(_) => sums.cell(measured, Some(&event.name)),
                None => mean_event(&event.name, measured, Scope::Total),
            }
        });
        for cell in cells.into_iter().chain(events) {
            write!(page, "<td>{}", cell.as_deref().unwrap_or(DASH))?;
        }
    }
    page.push_str("\n</table></div>\n");
    let request = requests.map(|it| format!("A request is a call of {}. ", Escaped(&it.function)));
    writeln!(
        page,
        "<p class=\"dim\">{}{LEGEND}</p>",
        request.unwrap_or_default()
    )
}

fn section(
    page: &mut String,
    index: usize,
    function: &FunctionReport,
    report: &Report,
    timeline: Option<&Timeline>,
) -> fmt::Result {
    writeln!(
        page,
        "<section id=\"f{index}\"><h2>{}</h2>\n<p class=\"dim\">{} · {} · build-id {} · probed {} of the time</p>",
        Escaped(&function.function),
        Escaped(&format!("{}{}", function.target, labels(function))),
        Escaped(&function.shown_path()),
        Escaped(function.build_id.as_deref().unwrap_or("unknown")),
        units::percent(function.coverage),
    )?;
    if let Some(timeline) = timeline {
        charts(page, function, report, timeline)?;
    }
    if !function.groups.is_empty() {
        let requests = report.per.as_ref().filter(|it| it.are_known());
        let table = groups::table(function, &report.events, requests, TEXT_WIDTH, MAX_GROUPS);
        preformatted(page, &table.to_string())?;
    }
    if !function.slowest.is_empty() {
        let tables = slowest::tables("Slowest calls", function, &report.events, TEXT_WIDTH);
        preformatted(page, &tables.iter().join("\n"))?;
    }
    paragraphs(page, &function_notes(function))?;
    page.write_str("</section>\n")
}

fn charts(
    page: &mut String,
    function: &FunctionReport,
    report: &Report,
    timeline: &Timeline,
) -> fmt::Result {
    page.push_str("<div class=\"charts\">\n");
    let history = timeline.history(function);
    let mut chart = |title: &str, series, unit: &dyn Fn(f64) -> String| {
        chart::history(page, title, timeline, series, unit)
    };
    let rate_title = match function.calls_quality() {
        Quality::Exact => "calls per second",
        Quality::Estimate => "calls per second, estimated",
        Quality::AtLeast => "calls per second, at least",
    };
    chart(rate_title, &history.rate, &units::amount)?;
    chart("time per call", &history.wall, &units::nanoseconds)?;
    for event in &report.events {
        if let Some(series) = history.events.get(&event.name) {
            let title = format!("{} per call", units::heading(&event.name));
            let unit = |value| units::event_amount(&event.name, value);
            chart(&title, series, &unit)?;
        }
    }
    chart::histogram(page, &history.wall_histogram)?;
    page.write_str("</div>\n")
}

fn preformatted(page: &mut String, text: &str) -> fmt::Result {
    page.push_str("<pre class=\"wide\">");
    text.lines()
        .try_for_each(|line| writeln!(page, "{}", Escaped(line)))?;
    page.write_str("</pre>\n")
}

fn paragraphs(page: &mut String, notes: &[String]) -> fmt::Result {
    let mut notes = notes.iter();
    notes.try_for_each(|note| writeln!(page, "<p>{}</p>", Escaped(note)))
}
