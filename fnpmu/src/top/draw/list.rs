//! The list of functions.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::detail::Detail;
use super::{Theme, charts};
use crate::text::shorten;
use crate::text::units::DASH;
use crate::top::history::Charted;
use crate::top::rows::Grouping;
use crate::top::state::{ListLine, Origin, ShownPeriod, State};
use crate::top::widths::ListWidths;

/// Builds only the rows that are on the screen.
pub fn lines(
    state: &State,
    period: &ShownPeriod,
    width: usize,
    height: usize,
    theme: &Theme,
) -> Vec<Line<'static>> {
    let list = List {
        state,
        period,
        widths: state.widths(period),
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

fn why_empty(state: &State, period: &ShownPeriod) -> &'static str {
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
    period: &'a ShownPeriod,
    widths: ListWidths,
    width: usize,
    theme: &'a Theme,
}

impl List<'_> {
    /// Draws the upper (0) or lower (1) line of headings.
    fn heading(&self, level: usize) -> Line<'static> {
        let (state, widths, theme) = (self.state, &self.widths, self.theme);
        let arrow = if state.sort.descending { "▼" } else { "▲" };
        // The arrow moves up from a full line, where it would touch the heading before it.
        let marked = |sorted: bool, arrow_level: usize| match sorted {
            true if level == arrow_level => (arrow, theme.sorted),
            true => ("", theme.sorted),
            false => ("", Style::new()),
        };
        let (mark, style) = marked(state.sort.column.is_none(), 1);
        let name = left(&format!(" {} {mark}", ["", "function"][level]), widths.name);
        let is_scrolled = level == 1 && widths.columns.start > 0;
        let before = if is_scrolled { "<" } else { " " };
        let mut line = Line::from(Span::styled(name + before, style));
        for column in &self.period.columns[widths.columns.clone()] {
            let heading = column.heading(state.mode);
            let shorter = usize::from(heading[1].width() < column.width());
            let (mark, style) = marked(state.sort.column.as_ref() == Some(column), shorter);
            let text = format!("{mark}{}", heading[level]);
            let cell = right(&text, column.width() + widths.gap);
            line.push_span(Span::styled(cell, style));
        }
        let has_more = level == 1 && widths.columns.end < self.period.columns.len();
        let has_trend = level == 1 && widths.trend > 0;
        let trend = if has_trend { " trend" } else { "" };
        let rest = format!("{}{trend}", if has_more { ">" } else { " " });
        line.push_span(left(&rest, self.width.saturating_sub(line.width())));
        line.style(theme.heading)
    }

    fn group(&self, position: usize) -> Line<'static> {
        let group = self.state.row(position).and_then(|row| row.group.as_ref());
        let title = group.map_or("", |group| &group.title);
        let title = shorten(title, self.width.saturating_sub(1));
        Line::styled(format!("▾{title}"), self.theme.strong)
    }

    fn row(&self, position: usize) -> Line<'static> {
        let (state, period, widths, theme) = (self.state, self.period, &self.widths, self.theme);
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
            left(&shorten(&row.label, widths.name), widths.name).into(),
        ]);
        for column in &period.columns[widths.columns.clone()] {
            let width = column.width() + widths.gap;
            let text = column.text(function, state.mode, period.interval.seconds());
            line.push_span(match text {
                Some(text) => Span::raw(right(&shorten(&text, width - 1), width)),
                None => Span::styled(right(DASH, width), tint(theme.dim)),
            });
        }
        if widths.trend > 1 {
            let calls = state.series(row, Charted::Calls, widths.trend - 1);
            let trend = left(&charts::sparkline(&calls), widths.trend - 1);
            // In reverse video, the sparkline's bars would hang from the top.
            line.push_span(" ");
            let style = theme.chart.not_reversed();
            line.push_span(Span::styled(format!(" {trend}"), style));
        }
        line.style(theme.row(is_selected))
    }
}

pub fn left(text: &str, width: usize) -> String {
    format!("{text}{}", " ".repeat(width.saturating_sub(text.width())))
}

fn right(text: &str, width: usize) -> String {
    format!("{}{text}", " ".repeat(width.saturating_sub(text.width())))
}
