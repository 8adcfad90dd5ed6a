//! Everything about one function.

use std::cmp::Reverse;

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::Theme;
use super::pages::{self, heading, paragraph};
use crate::export::units::{self, DASH};
use crate::export::{Align, Table, function_notes, shorten};
use crate::model::{Bucket, Function, FunctionReport, Scope, Totals};
use crate::top::column::{Column, Mode, rate};
use crate::top::history::Series;
use crate::top::state::{Period, State};

const MOST_BARS: usize = 12;
const MOST_THREADS: usize = 200;

pub fn lines(state: &State, period: &Period, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let Some(function) = state.function_at_cursor() else {
        return Vec::new();
    };
    let detail = Detail {
        state,
        period,
        function,
        width,
        theme,
    };
    [
        detail.identity(),
        detail.costs(),
        detail.histogram(),
        detail.notes(),
        detail.threads(),
    ]
    .concat()
}

struct Detail<'a> {
    state: &'a State,
    period: &'a Period,
    function: &'a Function,
    width: usize,
    theme: &'a Theme,
}

impl Detail<'_> {
    fn identity(&self) -> Vec<Line<'static>> {
        let Function {
            function,
            path,
            target,
            exit_probe,
            build_id,
            ..
        } = self.function;
        let build = build_id.as_deref().map(|id| format!(", build-id {id}"));
        let place = format!(
            "{path} in {target}, exit probe {exit_probe}{}",
            build.unwrap_or_default()
        );
        [
            vec![Line::default()],
            paragraph(function, self.width, self.theme.strong),
            paragraph(&place, self.width, Style::new()),
        ]
        .concat()
    }

    fn event_names(&self) -> impl Iterator<Item = &str> {
        self.period
            .interval
            .events
            .iter()
            .map(|event| event.name.as_str())
    }

    fn costs(&self) -> Vec<Line<'static>> {
        let (function, seconds) = (self.function, self.period.interval.seconds());
        let trail = self.state.history().of(function);
        let own = Mode {
            scope: Scope::Own,
            ..Mode::default()
        };
        let modes = [
            Mode::default(),
            own,
            Mode {
                per_second: true,
                ..Mode::default()
            },
        ];
        let text = |column: &Column, mode| or_dash(column.text(function, mode, seconds));
        let cells = |column: &Column| modes.map(|mode| text(column, mode));

        // Padded headings keep the columns still while the values change.
        let numbers = ["per call", "    self", "per second"].map(|name| (name, Align::Right));
        let mut table = Table::new([("Cost", Align::Left)].into_iter().chain(numbers));
        let mut histories: Vec<Option<&Series>> = Vec::new();
        let mut row = |name: &str, cells: [String; 3], history| {
            table.row([shorten(name, self.width / 3)].into_iter().chain(cells));
            histories.push(history);
        };
        let blank = String::new;
        let calls = or_dash(rate(function.calls, seconds).map(units::amount));
        row(
            "calls",
            [blank(), blank(), calls],
            trail.map(|trail| &trail.calls),
        );
        row("time", cells(&Column::Time), trail.map(|trail| &trail.wall));
        let cpu =
            modes.map(|mode| or_dash(mode.read(&function.cpu_ns, seconds).map(units::nanoseconds)));
        row("CPU time", cpu, trail.map(|trail| &trail.cpu));
        for column in &self.period.columns {
            let shares = || [text(column, modes[0]), text(column, own), blank()];
            match column {
                Column::Event(name) => {
                    row(name, cells(column), trail.and_then(|t| t.events.get(name)))
                }
                Column::Ratio(ratio) => row(&ratio.heading, shares(), None),
                Column::OnCpu => row("on CPU", shares(), None),
                _ => {}
            }
        }

        let text = table.to_string();
        let mut rows = text.lines();
        let header = rows.next().unwrap_or_default();
        let room = self.width.saturating_sub(header.width() + 4);
        let mut lines = heading(&format!("{header}  history"), self.width, self.theme);
        lines.extend(rows.zip(histories).map(|(row, history)| {
            let chart = history
                .map(|series| series.sparkline(room))
                .unwrap_or_default();
            Line::from(vec![
                format!(" {row}  ").into(),
                Span::styled(chart, self.theme.chart),
            ])
        }));
        lines
    }

    fn notes(&self) -> Vec<Line<'static>> {
        let notes = function_notes(&FunctionReport::of(self.function, &[]));
        if notes.is_empty() {
            return Vec::new();
        }
        let mut lines = heading("Notes", self.width, self.theme);
        lines.extend(
            notes
                .iter()
                .flat_map(|note| paragraph(note, self.width, Style::new())),
        );
        lines
    }

    fn histogram(&self) -> Vec<Line<'static>> {
        let function = self.function;
        let quantile = |share| function.wall_quantile_ns(share).map(units::nanoseconds);
        let (Some(p50), Some(p99)) = (quantile(0.5), quantile(0.99)) else {
            return Vec::new();
        };
        let calls = units::counted(function.calls, "call");
        let mut lines = heading(
            &format!("Time of {calls}: p50 {p50}, p99 {p99}"),
            self.width,
            self.theme,
        );
        let buckets = coarsen(&function.wall_histogram);
        let peak = buckets.iter().map(|bucket| bucket.count).max().unwrap_or(1);
        let edge = |ns: u64| match ns {
            u64::MAX => "more".to_owned(),
            _ => units::nanoseconds((ns as f64 - function.wall_bias_ns()).max(0.0)),
        };
        for Bucket { from, to, count } in buckets {
            let label = format!(
                " {:>8} to {:>8} {:>13} ",
                edge(from),
                edge(to),
                units::count(count)
            );
            let room = self.width.saturating_sub(label.width() + 1).min(60);
            let bar = bar(count as f64 / peak as f64 * room as f64);
            lines.push(Line::from(vec![
                label.into(),
                Span::styled(bar, self.theme.chart),
            ]));
        }
        lines
    }

    fn threads(&self) -> Vec<Line<'static>> {
        let mut threads: Vec<_> = self.function.threads.iter().collect();
        if threads.is_empty() {
            return Vec::new();
        }
        threads.sort_by_key(|thread| Reverse(thread.calls));
        threads.truncate(MOST_THREADS);
        threads.sort_by_key(|thread| (thread.pid, thread.tid));

        let headers = ["calls/s", "    time", "CPU time"]
            .into_iter()
            .chain(self.event_names());
        let numbers = headers.map(|name| (name, Align::Right));
        let mut table = Table::new(
            [("Thread, per call", Align::Left)]
                .into_iter()
                .chain(numbers),
        );
        let mean = |totals: &Totals| totals.per_call(Scope::Total);
        for thread in &threads {
            let rate = rate(thread.calls, self.period.interval.seconds());
            let mut cells = vec![
                Some(format!("{} {}", thread.tid, shorten(&thread.name, 20))),
                rate.map(units::amount),
            ];
            cells.extend(
                [&thread.wall_ns, &thread.cpu_ns].map(|time| mean(time).map(units::nanoseconds)),
            );
            cells.extend(
                self.event_names()
                    .map(|name| Some(units::event_amount(name, mean(thread.events.get(name)?)?))),
            );
            table.row(cells.into_iter().map(or_dash));
        }
        let left_out = (self.function.threads.len() - threads.len()) as u64;
        if left_out > 0 {
            table.row([format!("and {} more", units::count(left_out))]);
        }
        let parts = table.fold(self.width.saturating_sub(1), 4);
        parts
            .iter()
            .flat_map(|part| pages::table(part, self.width, self.theme))
            .collect()
    }
}

fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| DASH.to_owned())
}

/// Joins buckets into whole powers of two, then of four and so on, until few enough remain.
fn coarsen(buckets: &[Bucket]) -> Vec<Bucket> {
    let mut joined = buckets.to_vec();
    for octaves in 1..=u64::BITS {
        if joined.len() <= MOST_BARS {
            break;
        }
        let group = |bucket: &Bucket| bucket.from.max(1).ilog2() / octaves;
        joined = (buckets.chunk_by(|a, b| group(a) == group(b)))
            .map(|run| Bucket {
                from: run[0].from,
                to: run[run.len() - 1].to,
                count: run
                    .iter()
                    .map(|bucket| bucket.count)
                    .fold(0, u64::saturating_add),
            })
            .collect();
    }
    joined
}

/// At least a sliver, so that a rare slow call still shows.
fn bar(columns: f64) -> String {
    let eighths = ((columns * 8.0).round() as usize).max(1);
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}
