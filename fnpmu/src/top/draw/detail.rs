//! The page of one function: its costs, histograms, threads or hosts, history and probes.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::pages::{self, paragraph};
use super::{Theme, charts, parts};
use crate::model::{Bucket, ExitProbe, Function, FunctionReport, Scope};
use crate::render::cells::{number_table, or_dash};
use crate::render::{function_notes, slowest};
use crate::text::{shorten, units};
use crate::top::column::{Column, Mode, rate};
use crate::top::history::Charted;
use crate::top::rows::Row;
use crate::top::state::{Origin, ShownPeriod, State};

const MAX_BARS: usize = 12;
const CHART_HEIGHT: usize = 4;
/// The fewest lines of a preview: a blank one, the heading and a few bars.
const SHORTEST_PREVIEW: usize = 6;

pub struct Detail<'a> {
    state: &'a State,
    period: &'a ShownPeriod,
    row: &'a Row,
    function: &'a Function,
    width: usize,
    theme: &'a Theme,
}

impl<'a> Detail<'a> {
    /// Prepares the page of the function at the cursor.
    pub fn new(
        state: &'a State,
        period: &'a ShownPeriod,
        width: usize,
        theme: &'a Theme,
    ) -> Option<Self> {
        let row = state.row(state.cursor)?;
        let function = &row.function;
        Some(Self {
            state,
            period,
            row,
            function,
            width,
            theme,
        })
    }

    pub fn page(&self) -> Vec<Line<'static>> {
        let (width, theme) = (self.width, self.theme);
        // The hosts are what one opens a function of a fleet for.
        let middle = match self.state.origin {
            Origin::Fleet => parts::hosts(self.state, self.period, width, theme),
            _ => [
                self.slowest(),
                self.histograms(),
                parts::threads(self.function, self.period, width, theme),
            ]
            .concat(),
        };
        let (name, costs) = (self.name(), self.costs());
        [name, costs, middle, self.history(), self.probing()].concat()
    }

    /// Draws the function's histogram into the `room` that a short list leaves.
    pub fn preview(&self, room: usize) -> Vec<Line<'static>> {
        if room < SHORTEST_PREVIEW || self.function.wall_histogram.is_empty() {
            return Vec::new();
        }
        let facts = self.facts();
        let name_width = self.width.saturating_sub(facts.width() + 4).max(12);
        let name = shorten(&self.row.label, name_width);
        let mut lines = self.heading(&format!("{name}: {facts}"));
        lines.extend(self.time_bars((room - lines.len() - 1).min(MAX_BARS)));
        lines
    }

    fn heading(&self, text: &str) -> Vec<Line<'static>> {
        pages::heading(text, self.width, self.theme)
    }

    fn facts(&self) -> String {
        let facts = [
            ("p50", Column::Median),
            ("p99", Column::Tail),
            ("on CPU", Column::OnCpu),
        ];
        let known = facts.iter().filter_map(|(name, column)| {
            let value = column.text(self.function, Mode::default(), 0.0)?;
            Some(format!("{name} {value}"))
        });
        known.collect::<Vec<_>>().join(", ")
    }

    fn name(&self) -> Vec<Line<'static>> {
        let function = self.function;
        let mut origin = format!("{} in {}", function.path, function.target);
        for (name, value) in &function.labels {
            origin += &format!(", {name} {value}");
        }
        if let Some(group) = self.row.group.as_ref().filter(|group| group.is_thread()) {
            origin += &format!(", only {}", group.title);
        }
        [
            vec![Line::default()],
            paragraph(&function.function, self.width, self.theme.strong),
            paragraph(&origin, self.width, Style::new()),
        ]
        .concat()
    }

    fn costs(&self) -> Vec<Line<'static>> {
        let (function, seconds) = (self.function, self.period.interval.seconds());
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
        let mut quantities = Vec::new();
        let times = [Column::Calls, Column::Time, Column::CpuTime];
        let columns = self.period.columns.iter();
        let others = columns.filter(|column| !times.contains(column));
        for column in times.iter().chain(others) {
            let (name, quantity) = match column {
                Column::Calls => ("calls", Some(Charted::Calls)),
                Column::Time => ("time", Some(Charted::Wall)),
                Column::CpuTime => ("CPU time", Some(Charted::Cpu)),
                Column::Event(name) => (&**name, Some(Charted::Event(name))),
                Column::Ratio(ratio) => (&*ratio.heading, None),
                Column::OnCpu => ("on CPU", None),
                Column::Median | Column::Tail | Column::Coverage => continue,
            };
            let has_mean = *column != Column::Calls;
            let cells = [
                (Mode::default(), has_mean),
                (own, has_mean),
                (per_second, quantity.is_some()),
            ]
            .map(|(mode, shown)| match shown {
                true => or_dash(column.text(function, mode, seconds)),
                false => String::new(),
            });
            table.row([shorten(name, self.width / 3)].into_iter().chain(cells));
            quantities.push(quantity);
        }

        let text = table.to_string();
        let mut rows = text.lines();
        let header = rows.next().unwrap_or_default();
        let room = self.width.saturating_sub(header.width() + 4);
        let mut lines = self.heading(&format!("{header}  history"));
        lines.extend(rows.zip(quantities).map(|(row, quantity)| {
            let values = quantity.map(|quantity| self.state.series(self.row, quantity, room));
            let chart = charts::sparkline(&values.unwrap_or_default());
            Line::from(vec![
                format!(" {row}  ").into(),
                Span::styled(chart, self.theme.chart),
            ])
        }));
        lines
    }

    /// Draws charts of the calls and of the time, side by side.
    fn history(&self) -> Vec<Line<'static>> {
        let half = self.width.saturating_sub(4) / 2;
        let [calls, time] = [Charted::Calls, Charted::Wall]
            .map(|quantity| self.state.series(self.row, quantity, half));
        if calls.len() < 2 {
            return Vec::new();
        }
        let pair = |left: &str, right: &str| format!("{left:half$}  {right}");
        let most_calls = units::amount(charts::peak(&calls).into());
        let most_time = units::nanoseconds(charts::peak(&time).into());
        let titles = pair(
            &format!("Calls a second, up to {most_calls}"),
            &format!("Time a call, up to {most_time}"),
        );
        let mut lines = self.heading(&titles);
        let [calls, time] = [calls, time].map(|values| charts::chart(&values, CHART_HEIGHT));
        let levels = calls.iter().zip(&time);
        lines.extend(levels.map(|(left, right)| {
            Line::styled(format!(" {}", pair(left, right)), self.theme.chart)
        }));
        lines
    }

    fn slowest(&self) -> Vec<Line<'static>> {
        if self.function.slowest.is_empty() {
            return Vec::new();
        }
        let report = FunctionReport::of(self.function, &[]);
        let (events, width) = (&self.period.interval.events, self.width.saturating_sub(2));
        let tables = slowest::tables("Slowest calls", &report, events, width);
        pages::tables(&tables, self.width, self.theme)
    }

    fn time_bars(&self, most: usize) -> Vec<Line<'static>> {
        let bias = self.function.wall_bias_ns();
        let label = |bucket: &Bucket| time_range(bucket, bias);
        let buckets = &self.function.wall_histogram;
        charts::histogram(buckets, most, label, self.width, self.theme)
    }

    fn histograms(&self) -> Vec<Line<'static>> {
        let (function, mut lines) = (self.function, Vec::new());
        if !function.wall_histogram.is_empty() {
            let calls = units::counted(function.calls, "call");
            lines = self.heading(&format!("Time of {calls}: {}", self.facts()));
            lines.extend(self.time_bars(MAX_BARS));
        }
        for event in &self.period.interval.events {
            let Some(buckets) = function.event_histograms.get(&event.name) else {
                continue;
            };
            let label = |bucket: &Bucket| match units::is_clock(&event.name) {
                true => time_range(bucket, 0.0),
                false => count_range(bucket),
            };
            let name = shorten(&event.name, self.width / 2);
            lines.extend(self.heading(&format!("{name} in a call, with the probes' share")));
            let bars = charts::histogram(buckets, MAX_BARS, label, self.width, self.theme);
            lines.extend(bars);
        }
        lines
    }

    fn probing(&self) -> Vec<Line<'static>> {
        let function = self.function;
        let probes = match function.exit_probe {
            ExitProbe::Uretprobe => Some("A uprobe sees its entry, and a uretprobe its return."),
            ExitProbe::Ret => Some("Uprobes see its entry and each of its return instructions."),
            ExitProbe::Region => Some("Uprobes see where it begins and where it ends."),
            ExitProbe::Mixed => {
                Some("Some of its copies have a uretprobe, others uprobes on their returns.")
            }
            ExitProbe::Unknown => None,
        };
        let mut facts = Vec::from_iter(probes.map(String::from));
        if let Some(id) = &function.build_id {
            facts.push(format!("Its build-id is {id}."));
        }
        facts.push(self.coverage());
        if let (Some(ns), Some(_)) = (function.wall_ns.empty_call, function.wall_ns.corrected) {
            let time = units::nanoseconds(ns);
            facts.push(format!(
                "An empty function reads {time}, which has been subtracted."
            ));
        }
        facts.extend(function_notes(&FunctionReport::of(function, &[])));
        let mut lines = self.heading("How it is probed");
        for fact in facts {
            lines.extend(paragraph(&fact, self.width, Style::new()));
        }
        lines
    }

    fn coverage(&self) -> String {
        let function = self.function;
        if !function.is_estimate() {
            return "It was probed all the time, so its counts are exact.".to_owned();
        }
        let mut text = format!(
            "The budget allowed probes {} of the time, so rates and sums are estimates (~).",
            units::percent(function.coverage())
        );
        let seconds = self.period.interval.seconds();
        if let [Some(low), Some(high)] = function.calls_range.map(|calls| rate(calls, seconds))
            && low < high
        {
            let [low, high] = [low, high].map(units::amount);
            text += &format!(" It makes {low} to {high} calls a second.");
        }
        text
    }
}

fn time_range(bucket: &Bucket, bias_ns: f64) -> String {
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
