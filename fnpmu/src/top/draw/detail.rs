//! Everything about one function.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::pages::{heading, paragraph};
use super::{Theme, charts, parts};
use crate::model::{Bucket, ExitProbe, Function, FunctionReport, Scope};
use crate::render::{function_notes, slowest};
use crate::text::units::{self, DASH};
use crate::text::{Align, Table, shorten};
use crate::top::column::{Column, Mode, rate};
use crate::top::history::Quantity;
use crate::top::rows::Row;
use crate::top::state::{Origin, Period, State};

const MOST_BARS: usize = 12;
const CHART_HEIGHT: usize = 4;
/// A blank line, the heading and a few bars.
const SHORTEST_PREVIEW: usize = 6;

pub struct Detail<'a> {
    state: &'a State,
    period: &'a Period,
    row: &'a Row,
    function: &'a Function,
    width: usize,
    theme: &'a Theme,
}

impl<'a> Detail<'a> {
    /// Of the function at the cursor.
    pub fn new(
        state: &'a State,
        period: &'a Period,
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
        [
            self.name(),
            self.costs(),
            middle,
            self.history(),
            self.probing(),
        ]
        .concat()
    }

    /// What fits into the `room` that a short list leaves.
    pub fn preview(&self, room: usize) -> Vec<Line<'static>> {
        if room < SHORTEST_PREVIEW || self.function.wall_histogram.is_empty() {
            return Vec::new();
        }
        let facts = self.facts();
        let name = shorten(
            &self.row.label,
            self.width.saturating_sub(facts.width() + 4).max(12),
        );
        let mut lines = heading(&format!("{name}: {facts}"), self.width, self.theme);
        lines.extend(self.time_bars((room - lines.len() - 1).min(MOST_BARS)));
        lines
    }

    fn facts(&self) -> String {
        let facts = [
            ("p50", Column::Median),
            ("p99", Column::Tail),
            ("on CPU", Column::OnCpu),
        ];
        let known = facts.iter().filter_map(|(name, column)| {
            Some(format!(
                "{name} {}",
                column.text(self.function, Mode::default(), 0.0)?
            ))
        });
        known.collect::<Vec<_>>().join(", ")
    }

    fn name(&self) -> Vec<Line<'static>> {
        let Function {
            function,
            path,
            target,
            labels,
            ..
        } = self.function;
        let mut place = format!("{path} in {target}");
        place.extend(
            labels
                .iter()
                .map(|(name, value)| format!(", {name} {value}")),
        );
        place.extend(
            (self.row.group.iter())
                .filter(|group| group.is_thread())
                .map(|group| format!(", only {}", group.title)),
        );
        [
            vec![Line::default()],
            paragraph(function, self.width, self.theme.strong),
            paragraph(&place, self.width, Style::new()),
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
        let text = |column: &Column, mode| {
            column
                .text(function, mode, seconds)
                .unwrap_or_else(|| DASH.into())
        };

        // Padded headings keep the columns still while the values change.
        let numbers = [" per call", "     self", "per second"].map(|name| (name, Align::Right));
        let mut table = Table::new([("Cost", Align::Left)].into_iter().chain(numbers));
        let mut quantities = Vec::new();
        let times = [Column::Calls, Column::Time, Column::CpuTime];
        let others = (self.period.columns.iter()).filter(|column| !times.contains(column));
        for column in times.iter().chain(others) {
            let (name, quantity) = match column {
                Column::Calls => ("calls", Some(Quantity::Calls)),
                Column::Time => ("time", Some(Quantity::Wall)),
                Column::CpuTime => ("CPU time", Some(Quantity::Cpu)),
                Column::Event(name) => (&**name, Some(Quantity::Event(name))),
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
            .map(|(mode, shown)| {
                if shown {
                    text(column, mode)
                } else {
                    String::new()
                }
            });
            table.row([shorten(name, self.width / 3)].into_iter().chain(cells));
            quantities.push(quantity);
        }

        let text = table.to_string();
        let mut rows = text.lines();
        let header = rows.next().unwrap_or_default();
        let room = self.width.saturating_sub(header.width() + 4);
        let mut lines = heading(&format!("{header}  history"), self.width, self.theme);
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

    /// Calls and time, side by side.
    fn history(&self) -> Vec<Line<'static>> {
        let half = self.width.saturating_sub(4) / 2;
        let [calls, time] = [Quantity::Calls, Quantity::Wall]
            .map(|quantity| self.state.series(self.row, quantity, half));
        if calls.len() < 2 {
            return Vec::new();
        }
        let pair = |left: &str, right: &str| format!("{left:half$}  {right}");
        let titles = pair(
            &format!(
                "Calls a second, up to {}",
                units::amount(charts::peak(&calls).into())
            ),
            &format!(
                "Time a call, up to {}",
                units::nanoseconds(charts::peak(&time).into())
            ),
        );
        let mut lines = heading(&titles, self.width, self.theme);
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
        let mean = FunctionReport::of(self.function, &[]).costs;
        let (calls, events) = (&self.function.slowest, &self.period.interval.events);
        let table = slowest::table("Slowest calls", &mean, calls, events);
        let mut lines = Vec::new();
        for part in table.fold(self.width.saturating_sub(2), 1 + slowest::TIMES.len()) {
            let text = part.to_string();
            let mut rows = text.lines();
            lines.extend(heading(
                rows.next().unwrap_or_default(),
                self.width,
                self.theme,
            ));
            lines.extend(rows.map(|row| Line::from(format!(" {row}"))));
        }
        lines
    }

    fn time_bars(&self, most: usize) -> Vec<Line<'static>> {
        let bias = self.function.wall_bias_ns();
        let label = |bucket: &Bucket| time_range(bucket, bias);
        charts::histogram(
            &self.function.wall_histogram,
            most,
            label,
            self.width,
            self.theme,
        )
    }

    fn histograms(&self) -> Vec<Line<'static>> {
        let (function, mut lines) = (self.function, Vec::new());
        if !function.wall_histogram.is_empty() {
            let calls = units::counted(function.calls, "call");
            lines = heading(
                &format!("Time of {calls}: {}", self.facts()),
                self.width,
                self.theme,
            );
            lines.extend(self.time_bars(MOST_BARS));
        }
        for event in &self.period.interval.events {
            let Some(buckets) = function.event_histograms.get(&event.name) else {
                continue;
            };
            let label = |bucket: &Bucket| match units::is_clock(&event.name) {
                true => time_range(bucket, 0.0),
                false => count_range(bucket),
            };
            let title = format!(
                "{} in a call, with the probes' share",
                shorten(&event.name, self.width / 2)
            );
            lines.extend(heading(&title, self.width, self.theme));
            lines.extend(charts::histogram(
                buckets, MOST_BARS, label, self.width, self.theme,
            ));
        }
        lines
    }

    fn probing(&self) -> Vec<Line<'static>> {
        let function = self.function;
        let mut facts = Vec::new();
        facts.extend(match function.exit_probe {
            ExitProbe::Uretprobe => {
                Some("A uprobe sees its entry, and a uretprobe its return.".to_owned())
            }
            ExitProbe::Ret => {
                Some("Uprobes see its entry and each of its return instructions.".to_owned())
            }
            ExitProbe::Region => Some("Uprobes see where it begins and where it ends.".to_owned()),
            ExitProbe::Mixed => Some(
                "Some of its copies have a uretprobe, others uprobes on their returns.".to_owned(),
            ),
            ExitProbe::Unknown => None,
        });
        facts.extend(
            function
                .build_id
                .iter()
                .map(|id| format!("Its build-id is {id}.")),
        );
        facts.push(self.coverage());
        facts.extend(
            (function
                .wall_ns
                .empty_call
                .filter(|_| function.wall_ns.corrected.is_some()))
            .map(|ns| {
                format!(
                    "An empty function reads {}, which has been subtracted.",
                    units::nanoseconds(ns)
                )
            }),
        );
        facts.extend(function_notes(&FunctionReport::of(function, &[])));
        let mut lines = heading("How it is probed", self.width, self.theme);
        lines.extend(
            facts
                .iter()
                .flat_map(|fact| paragraph(fact, self.width, Style::new())),
        );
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
        if let [Some(low), Some(high)] = function
            .calls_range
            .map(|calls| rate(calls, self.period.interval.seconds()))
            && low < high
        {
            text += &format!(
                " It makes {} to {} calls a second.",
                units::amount(low),
                units::amount(high)
            );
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

/// Both ends are included.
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
