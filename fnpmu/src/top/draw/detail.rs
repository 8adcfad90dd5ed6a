//! The page of one function: its costs, histograms, threads or hosts, history and probes.

use itertools::Itertools;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::{Body, charts};
use crate::model::{Bucket, ExitProbe, Function, FunctionReport, Interval, Level, Quality, Scope};
use crate::render::cells::{number_table, or_dash};
use crate::render::{function_notes, slowest};
use crate::text::{shorten, units};
use crate::top::column::{Column, Mode, rate};
use crate::top::rows::Row;
use crate::top::state::{Origin, ShownPeriod};

const MAX_BARS: usize = 12;
const CHART_HEIGHT: usize = 4;
/// The fewest lines of a preview: a blank one, the heading and a few bars.
const SHORTEST_PREVIEW: usize = 6;

impl Body<'_> {
    /// Draws the page of the function at the cursor.
    pub fn detail(&mut self, period: &ShownPeriod) {
        let (state, interval) = (self.state, &period.interval);
        let Some(row) = state.row(state.cursor) else {
            return;
        };
        self.name(row);
        self.costs(row, period);
        // The hosts are what one opens a function of a fleet for.
        if state.origin == Origin::Fleet {
            self.hosts(interval);
        } else {
            self.slowest(&row.function, interval);
            self.histograms(&row.function, interval);
            self.threads(&row.function, interval);
        }
        self.history(row);
        self.probing(&row.function, interval.seconds());
    }

    /// Draws a function's histogram into the room that a short list leaves.
    pub fn preview(&mut self, row: &Row) {
        if self.room() < SHORTEST_PREVIEW || row.function.wall_histogram.is_empty() {
            return;
        }
        let facts = facts(&row.function);
        let name_width = self.width.saturating_sub(facts.width() + 4).max(12);
        self.heading(&format!("{}: {facts}", shorten(&row.label, name_width)));
        self.time_bars(&row.function, (self.room() - 1).min(MAX_BARS));
    }

    pub(super) fn name(&mut self, row: &Row) {
        let function = &row.function;
        let mut origin = format!("{} in {}", function.shown_path(), function.target);
        for (name, value) in &function.labels {
            origin += &format!(", {name} {value}");
        }
        if let Some(group) = row.group.as_ref().filter(|group| group.thread.is_some()) {
            origin += &format!(", only {}", group.title);
        }
        self.lines.push(Line::default());
        self.paragraph(&function.function, self.theme.strong);
        self.paragraph(&origin, Style::new());
    }

    fn costs(&mut self, row: &Row, period: &ShownPeriod) {
        let (function, seconds) = (&row.function, period.interval.seconds());
        let own = Mode {
            scope: Scope::Own,
            ..Mode::default()
        };
        let per_second = Mode {
            per_second: true,
            ..Mode::default()
        };

        // Padded headings keep the columns still while the values change.
        let mut table = number_table("Cost", [" per call", "     self", "per second"]);
        let mut charted = Vec::new();
        let times = [Column::Calls, Column::Time, Column::CpuTime];
        let others = period.columns.iter().filter(|it| !times.contains(it));
        for column in times.iter().chain(others) {
            let (name, is_sum) = match column {
                Column::Calls => ("calls", true),
                Column::Time => ("time", true),
                Column::CpuTime => ("CPU time", true),
                Column::Event(name) => (units::heading(name), true),
                Column::Ratio(ratio) => (&*ratio.heading, false),
                Column::OnCpu => ("on CPU", false),
                Column::Median | Column::Tail | Column::Coverage => continue,
            };
            let cell = |mode, shown| match shown {
                true => or_dash(column.text(function, mode, seconds)),
                false => String::new(),
            };
            let [mean, own] = [Mode::default(), own].map(|it| cell(it, *column != Column::Calls));
            let name = shorten(name, self.width / 3);
            table.row([name, mean, own, cell(per_second, is_sum)]);
            charted.push(is_sum.then_some(column));
        }

        let text = table.to_string();
        let mut lines = text.lines();
        let header = lines.next().unwrap_or_default();
        let room = self.width.saturating_sub(header.width() + 4);
        self.heading(&format!("{header}  history"));
        for (line, column) in lines.zip(charted) {
            let values = column.map(|column| self.state.series(row, column, room));
            let chart = charts::sparkline(&values.unwrap_or_default());
            let chart = Span::styled(chart, self.theme.chart);
            self.lines.push(Span::raw(format!(" {line}  ")) + chart);
        }
    }

    /// Draws charts of the calls and of the time, side by side.
    fn history(&mut self, row: &Row) {
        let half = self.width.saturating_sub(4) / 2;
        let [calls, time] =
            [Column::Calls, Column::Time].map(|it| self.state.series(row, &it, half));
        if calls.len() < 2 {
            return;
        }
        let pair = |left: &str, right: &str| format!("{left:half$}  {right}");
        let most_calls = units::amount(charts::peak(&calls).into());
        let most_time = units::nanoseconds(charts::peak(&time).into());
        self.heading(&pair(
            &format!("Calls a second, up to {most_calls}"),
            &format!("Time a call, up to {most_time}"),
        ));
        let [calls, time] = [calls, time].map(|values| charts::chart(&values, CHART_HEIGHT));
        for (left, right) in calls.iter().zip(&time) {
            let level = format!(" {}", pair(left, right));
            self.lines.push(Line::styled(level, self.theme.chart));
        }
    }

    fn slowest(&mut self, function: &Function, interval: &Interval) {
        if !function.slowest.is_empty() {
            let report = FunctionReport::of(function, &[]);
            let (events, width) = (&interval.events, self.width.saturating_sub(2));
            self.tables(&slowest::tables("Slowest calls", &report, events, width));
        }
    }

    fn time_bars(&mut self, function: &Function, most: usize) {
        let label = |bucket: &Bucket| time_range(bucket, function.wall_bias_ns());
        self.histogram(&function.wall_histogram, most, label);
    }

    fn histograms(&mut self, function: &Function, interval: &Interval) {
        if !function.wall_histogram.is_empty() {
            let calls = units::counted(function.calls, "call");
            self.heading(&format!("Time of {calls}: {}", facts(function)));
            self.time_bars(function, MAX_BARS);
        }
        for event in &interval.events {
            let Some(buckets) = function.event_histograms.get(&event.name) else {
                continue;
            };
            let label = |bucket: &Bucket| match units::is_clock(&event.name) {
                true => time_range(bucket, 0.0),
                false => count_range(bucket),
            };
            let name = shorten(&event.name, self.width / 2);
            self.heading(&format!("{name} in a call, with the probes' share"));
            self.histogram(buckets, MAX_BARS, label);
        }
    }

    fn probing(&mut self, function: &Function, seconds: f64) {
        let probes = match function.exit_probe {
            ExitProbe::Uretprobe => Some("A uprobe sees its entry, and a uretprobe its return."),
            ExitProbe::Ret => Some("Uprobes see its entry and each of its returns."),
            ExitProbe::Inlined => Some("Uprobes see where each inlined copy begins and ends."),
            ExitProbe::Region => Some("Uprobes see where it begins and where it ends."),
            ExitProbe::Mixed => Some("Its copies differ in the kind of probe that sees them end."),
            ExitProbe::Unknown => None,
        };
        let mut facts = Vec::from_iter(probes.map(String::from));
        if let Some(id) = &function.build_id {
            facts.push(format!("Its build-id is {id}."));
        }
        facts.push(coverage(function, seconds));
        if let (Some(ns), Some(_)) = (function.wall_ns.empty_call, function.wall_ns.corrected) {
            let time = units::nanoseconds(ns);
            facts.push(format!(
                "An empty function reads {time}, which has been subtracted."
            ));
        }
        facts.extend(function_notes(&FunctionReport::of(function, &[])));
        self.heading("How it is probed");
        for fact in facts {
            self.paragraph(&fact, Style::new());
        }
    }
}

fn facts(function: &Function) -> String {
    let facts = [
        ("p50", Column::Median),
        ("p99", Column::Tail),
        ("on CPU", Column::OnCpu),
    ];
    let mut known = facts.iter().filter_map(|(name, column)| {
        let value = column.text(function, Mode::default(), 0.0)?;
        Some(format!("{name} {value}"))
    });
    known.join(", ")
}

fn coverage(function: &Function, seconds: f64) -> String {
    let (share, quality) = (
        units::percent(function.coverage()),
        function.shown_quality(),
    );
    let mut text = match (function.lowest_level(), quality) {
        (Level::Full, Quality::Exact) => {
            "It was probed all the time, so its counts are exact.".to_owned()
        }
        (_, Quality::Exact) => format!(
            "Each call is counted when it begins, so the count is exact. The budget allowed \
             measuring {share} of the time, so sums are estimates (~)."
        ),
        (_, Quality::Estimate) => format!(
            "The budget allowed probes {share} of the time, so rates and sums are estimates (~)."
        ),
        (_, Quality::AtLeast) => format!(
            "It was probed {share} of the time, and not all of the rest could be estimated, so \
             rates and sums are lower bounds (≥)."
        ),
    };
    if let [Some(low), Some(high)] = function.calls_range.map(|calls| rate(calls, seconds))
        && low < high
        && quality == Quality::Estimate
    {
        let [low, high] = [low, high].map(units::amount);
        text += &format!(" It makes {low} to {high} calls a second.");
    }
    text
}

fn time_range(bucket: &Bucket, bias_ns: f64) -> String {
    if (bucket.to as f64) < bias_ns + 1.0 {
        return "too short to time".to_owned();
    }
    let edge = |ns: u64| match ns {
        u64::MAX => "more".to_owned(),
        _ => units::nanoseconds((ns as f64 - bias_ns).max(0.0)),
    };
    format!("{} to {:>8}", edge(bucket.from), edge(bucket.to))
}

/// Labels a bucket of event counts, with both ends included.
fn count_range(bucket: &Bucket) -> String {
    let edge = |count: u64| match count {
        ..100_000 => units::count(count),
        _ => units::amount(count as f64),
    };
    match bucket.to.saturating_sub(1) {
        last if last <= bucket.from => edge(bucket.from),
        _ if bucket.to == u64::MAX => format!("{} or more", edge(bucket.from)),
        last => format!("{} to {:>8}", edge(bucket.from), edge(last)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_bucket_is_from_no_time_to_no_time() {
        let bucket = Bucket {
            from: 896,
            to: 1024,
            count: 1,
        };
        let labels = [1100.0, 1023.8, 1000.0].map(|bias_ns| time_range(&bucket, bias_ns));
        assert_eq!(
            labels,
            ["too short to time", "too short to time", "0 ns to    24 ns"]
        );
    }
}
