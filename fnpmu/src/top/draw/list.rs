//! The list of functions.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::detail::Detail;
use super::{Theme, charts};
use crate::text::shorten;
use crate::text::units::DASH;
use crate::top::history::Quantity;
use crate::top::layout::Layout;
use crate::top::rows::Grouping;
use crate::top::state::{ListLine, Origin, Period, State};

/// Builds only the rows that are on the screen.
pub fn lines(
    state: &State,
    period: &Period,
    width: usize,
    height: usize,
    theme: &Theme,
) -> Vec<Line<'static>> {
    let list = List {
        state,
        period,
        layout: state.layout(period),
        width,
        theme,
    };
    let mut lines = vec![list.heading(0), list.heading(1)];
    let room = height.saturating_sub(lines.len());
    let shown = state.lines.iter().skip(state.first_row).take(room);
    lines.extend(shown.map(|line| match *line {
        ListLine::Group(position) => list.group(position),
        ListLine::Row(position) => list.row(position),
    }));
    match Detail::new(state, period, width, theme) {
        Some(detail) => lines.extend(detail.preview(height.saturating_sub(lines.len()))),
        None => lines.push(Line::styled(why_empty(state, period), theme.dim)),
    }
    lines
}

fn why_empty(state: &State, period: &Period) -> &'static str {
    match (state.origin, period.functions) {
        _ if !period.rows.is_empty() => " No function passes the filter.",
        (Origin::Fleet, 0) if period.interval.targets.is_empty() => {
            " Prometheus has no series of fnpmu: check its targets, and any --label."
        }
        (Origin::Fleet, 0) => " No function has been scraped twice within --window.",
        (_, 0) if state.picker.is_some() => {
            " No function is being measured yet: press a to add some."
        }
        (Origin::Fleet, _) if state.grouping == Grouping::Thread => {
            " Metrics have no threads: press t."
        }
        (_, 1..) => " No thread made a call. A daemon shows threads only with --per-thread.",
        _ => " No function is being measured yet.",
    }
}

struct List<'a> {
    state: &'a State,
    period: &'a Period,
    layout: Layout,
    width: usize,
    theme: &'a Theme,
}

impl List<'_> {
    /// The upper (0) or lower (1) line of headings.
    fn heading(&self, level: usize) -> Line<'static> {
        let Self {
            state,
            layout,
            theme,
            ..
        } = self;
        let arrow = if state.sort.descending { "▼" } else { "▲" };
        // The arrow moves up from a full line, where it would touch the heading before it.
        let marked = |sorted: bool, arrow_level: usize| match sorted {
            true if level == arrow_level => (arrow, theme.sorted),
            true => ("", theme.sorted),
            false => ("", Style::new()),
        };
        let (mark, style) = marked(state.sort.column.is_none(), 1);
        let name = left(&format!(" {} {mark}", ["", "function"][level]), layout.name);
        let before = if layout.columns.start > 0 && level == 1 {
            "<"
        } else {
            " "
        };
        let mut line = Line::from(Span::styled(name + before, style));
        for column in &self.period.columns[layout.columns.clone()] {
            let heading = column.heading(state.mode);
            let shorter = usize::from(heading[1].width() < column.width());
            let (mark, style) = marked(state.sort.column.as_ref() == Some(column), shorter);
            let text = format!("{mark}{}", heading[level]);
            line.push_span(Span::styled(
                right(&text, column.width() + layout.gap),
                style,
            ));
        }
        let has_more = level == 1 && layout.columns.end < self.period.columns.len();
        let trend = if layout.trend > 0 {
            ["", " trend"][level]
        } else {
            ""
        };
        let rest = format!("{}{trend}", if has_more { ">" } else { " " });
        line.push_span(left(&rest, self.width.saturating_sub(line.width())));
        line.style(theme.heading)
    }

    fn group(&self, position: usize) -> Line<'static> {
        let group = self.state.row(position).and_then(|row| row.group.as_ref());
        let title = group.map_or("", |group| &group.title);
        Line::styled(
            format!("▾{}", shorten(title, self.width.saturating_sub(1))),
            self.theme.strong,
        )
    }

    fn row(&self, position: usize) -> Line<'static> {
        let Self {
            state,
            period,
            layout,
            theme,
            ..
        } = self;
        let row = &period.rows[state.order[position]];
        let function = &row.function;
        let is_selected = position == state.cursor;
        // Colours would break up the bar of the selection.
        let tint = |style: Style| if is_selected { Style::new() } else { style };

        let has_caveat = function.cut_calls > 0
            || !function.notes.is_empty()
            || function.dropped.values().any(|calls| *calls > 0);
        let mut line = Line::from(vec![
            Span::styled(if has_caveat { "!" } else { " " }, tint(theme.warning)),
            left(&shorten(&row.label, layout.name), layout.name).into(),
        ]);
        for column in &period.columns[layout.columns.clone()] {
            let width = column.width() + layout.gap;
            line.push_span(
                match column.text(function, state.mode, period.interval.seconds()) {
                    Some(text) => Span::raw(right(&shorten(&text, width - 1), width)),
                    None => Span::styled(right(DASH, width), tint(theme.dim)),
                },
            );
        }
        if layout.trend > 1 {
            let calls = state.series(row, Quantity::Calls, layout.trend - 1);
            let trend = left(&charts::sparkline(&calls), layout.trend - 1);
            // Reversed, its bars would hang from the top.
            line.push_span(" ");
            line.push_span(Span::styled(
                format!(" {trend}"),
                theme.chart.not_reversed(),
            ));
        }
        line.style(if is_selected {
            theme.selected
        } else {
            Style::new()
        })
    }
}

pub fn left(text: &str, width: usize) -> String {
    format!("{text}{}", " ".repeat(width.saturating_sub(text.width())))
}

fn right(text: &str, width: usize) -> String {
    format!("{}{text}", " ".repeat(width.saturating_sub(text.width())))
}
