//! A period of a recording as one HTML page. It has no script and refers to nothing outside itself.

mod chart;
mod timeline;

use std::cmp::Reverse;
use std::fmt::{self, Display, Write};

use anyhow::Result;

use super::cells::{mark, mean_event, mean_time, per_call, sum_quality, time_text};
use super::profile::{FlameGraph, Profile};
use super::{coverage_notes, function_notes, groups, run_notes};
use crate::model::{FunctionReport, Interval, Quality, Report, RunTotals, Scope};
use crate::store::recording::Period;
use crate::text::printable;
use crate::text::units::{self, DASH};
use timeline::Timeline;

/// A chart has about this many points, however long the period is.
const POINTS: u64 = 120;
const MAX_CHARTED: usize = 50;
const MAX_GROUPS: usize = 25;
const GROUPS_WIDTH: usize = 140;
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

pub fn render(period: &mut Period) -> Result<String> {
    let length_ns = period.measured_ns / POINTS;
    let (mut run_totals, mut timeline) = (RunTotals::default(), Timeline::default());
    period.walk(length_ns, |stretch| {
        stretch.add_to(&mut run_totals);
        let interval = Interval::between(stretch.old, stretch.new);
        timeline.add(&interval, stretch.ends_run, length_ns);
        Ok(())
    })?;
    let report = run_totals.report();
    let mut functions = Vec::from_iter(&report.functions);
    functions.retain(|function| function.may_have_been_called());
    functions.sort_by_key(|function| Reverse(total_ns(function) as u64));

    let mut page = String::from(HEAD);
    heading(&mut page, &report, &timeline)?;
    table(&mut page, &report, &functions)?;
    let mut notes = [coverage_notes(&report), run_notes(&report)].concat();
    let idle = (report.functions.len() - functions.len()) as u64;
    if idle > 0 {
        let idle = units::counted(idle, "function");
        notes.push(format!("No call completed in {idle}."));
    }
    if functions.len() > MAX_CHARTED {
        notes.push(format!(
            "The {MAX_CHARTED} functions that took most time have charts."
        ));
    }
    notes.extend(groups::notes(report.functions.iter()));
    paragraphs(&mut page, &notes)?;
    if functions.iter().any(|it| !it.groups.is_empty()) {
        flame_graph(&mut page, &report)?;
    }
    for (index, function) in functions.iter().take(MAX_CHARTED).enumerate() {
        section(&mut page, index, function, &report, &timeline)?;
    }
    Ok(page + "</html>\n")
}

/// Adds the flame graph in a frame, which keeps its styles from the page's.
fn flame_graph(page: &mut String, report: &Report) -> Result<()> {
    let svg =
        String::from_utf8(Profile::of(report).flame_graph(FlameGraph::Still(FLAME_GRAPH_WIDTH))?)?;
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

fn heading(page: &mut String, report: &Report, timeline: &Timeline) -> fmt::Result {
    let title = format!("fnpmu on {}", Escaped(&report.host.name));
    writeln!(page, "<title>{title}</title>\n<h1>{title}</h1>")?;
    let [from, to] = timeline.ends();
    writeln!(
        page,
        "<p class=\"dim\">{from} to {to} · {} measured in {} · {} · Linux {}</p>",
        units::nanoseconds(report.duration_seconds * 1e9),
        units::counted(report.runs, "run"),
        Escaped(&report.host.cpu_model),
        Escaped(&report.host.kernel),
    )
}

fn table(page: &mut String, report: &Report, functions: &[&FunctionReport]) -> fmt::Result {
    page.push_str("<div class=\"wide\"><table>\n<tr><th>Function");
    let fixed = ["calls", "calls/s", "all time", "time/call", "p50", "p99"];
    for title in fixed {
        write!(page, "<th>{title}")?;
    }
    for event in &report.events {
        write!(page, "<th>{}/call", Escaped(&event.name))?;
    }
    for (index, function) in functions.iter().enumerate() {
        let name = Escaped(&function.function);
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
        let rate = calls as f64 / report.duration_seconds;
        let sum_mark = mark(sum_quality(quality, function.calls < calls));
        let cells = [
            Some(format!("{}{}", mark(quality), units::count(calls))),
            Some(format!("{}{}", mark(quality), units::amount(rate))),
            wall.map(|_| time_text(sum_mark, total_ns(function))),
            mean_time(wall, Scope::Total, function.too_short),
            function.p50_ns.map(|ns| units::nanoseconds(ns as f64)),
            function.p99_ns.map(|ns| units::nanoseconds(ns as f64)),
        ];
        let events = report.events.iter().map(|event| {
            mean_event(
                &event.name,
                function.costs.events.get(&event.name),
                Scope::Total,
            )
        });
        for cell in cells.into_iter().chain(events) {
            write!(page, "<td>{}", cell.as_deref().unwrap_or(DASH))?;
        }
    }
    page.push_str("\n</table></div>\n");
    writeln!(page, "<p class=\"dim\">{LEGEND}</p>")
}

fn section(
    page: &mut String,
    index: usize,
    function: &FunctionReport,
    report: &Report,
    timeline: &Timeline,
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
            let title = format!("{} per call", event.name);
            let unit = |value| units::event_amount(&event.name, value);
            chart(&title, series, &unit)?;
        }
    }
    chart::histogram(page, &history.wall_histogram)?;
    page.push_str("</div>\n");
    if !function.groups.is_empty() {
        let table = groups::table(function, &report.events, GROUPS_WIDTH, MAX_GROUPS).to_string();
        page.push_str("<pre class=\"wide\">");
        table
            .lines()
            .try_for_each(|line| writeln!(page, "{}", Escaped(line)))?;
        page.push_str("</pre>\n");
    }
    paragraphs(page, &function_notes(function))?;
    page.write_str("</section>\n")
}

fn paragraphs(page: &mut String, notes: &[String]) -> fmt::Result {
    let mut notes = notes.iter();
    notes.try_for_each(|note| writeln!(page, "<p>{}</p>", Escaped(note)))
}
