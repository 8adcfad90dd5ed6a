//! The list of functions.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::{Body, TextLine, charts};
use crate::text::Align::{Left, Right};
use crate::text::units::DASH;
use crate::text::{shorten, shorten_apart};
use crate::top::column::Column;
use crate::top::rows::Grouping;
use crate::top::state::{ListLine, Origin, ShownPeriod, State};
use crate::top::widths::ListWidths;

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

impl Body<'_> {
    /// Builds only the rows that are on the screen.
    pub fn list(&mut self, period: &ShownPeriod) {
        let (state, widths) = (self.state, self.state.widths(period));
        let headings = [0, 1].map(|level| self.list_heading(level, period, &widths));
        self.lines.extend(headings);
        let shown = Vec::from_iter(state.lines.iter().skip(state.first_row).take(self.room()));
        let label = |line: &&ListLine| match **line {
            ListLine::Group(_) => "",
            ListLine::Row(position) => &period.rows[state.order[position]].label,
        };
        let names = shorten_apart(&Vec::from_iter(shown.iter().map(label)), widths.name);
        for (line, name) in shown.into_iter().zip(names) {
            self.lines.push(match *line {
                ListLine::Group(position) => self.list_group(position),
                ListLine::Row(position) => self.list_row(position, &name, period, &widths),
            });
        }
        let why_empty = Line::styled(why_empty(state, period), self.theme.dim);
        match state.row(state.cursor) {
            Some(row) => self.preview(row),
            None => self.lines.push(why_empty),
        }
    }

    /// Draws the upper (0) or lower (1) line of headings.
    fn list_heading(&self, level: usize, period: &ShownPeriod, widths: &ListWidths) -> TextLine {
        let (state, theme) = (self.state, self.theme);
        let arrow = if state.sort.descending { "▼" } else { "▲" };
        // The arrow moves up from a full line, where it would touch the heading before it.
        let marked = |sorted: bool, arrow_level: usize| match sorted {
            true if level == arrow_level => (arrow, theme.sorted),
            true => ("", theme.sorted),
            false => ("", Style::new()),
        };
        let (mark, style) = marked(state.sort.column.is_none(), 1);
        let name = Left.pad(&format!(" {} {mark}", ["", "function"][level]), widths.name);
        let is_scrolled = level == 1 && widths.columns.start > 0;
        let before = if is_scrolled { "<" } else { " " };
        let mut line = Line::from(Span::styled(name + before, style));
        for column in &period.columns[widths.columns.clone()] {
            let heading = column.heading(state.mode);
            let shorter = usize::from(heading[1].width() < column.width());
            let (mark, style) = marked(state.sort.column.as_ref() == Some(column), shorter);
            let text = format!("{mark}{}", heading[level]);
            let cell = Right.pad(&text, column.width() + widths.gap);
            line.push_span(Span::styled(cell, style));
        }
        let has_more = level == 1 && widths.columns.end < period.columns.len();
        let has_trend = level == 1 && widths.trend > 0;
        let trend = if has_trend { " trend" } else { "" };
        let rest = format!("{}{trend}", if has_more { ">" } else { " " });
        line.push_span(Left.pad(&rest, self.width.saturating_sub(line.width())));
        line.style(theme.heading)
    }

    fn list_group(&self, position: usize) -> TextLine {
        let group = self.state.row(position).and_then(|row| row.group.as_ref());
        let title = group.map_or("", |group| &group.title);
        let title = shorten(title, self.width.saturating_sub(1));
        Line::styled(format!("▾{title}"), self.theme.strong)
    }

    fn list_row(
        &self,
        position: usize,
        name: &str,
        period: &ShownPeriod,
        widths: &ListWidths,
    ) -> TextLine {
        let (state, theme) = (self.state, self.theme);
        let row = &period.rows[state.order[position]];
        let function = &row.function;
        let is_selected = position == state.cursor;
        // Colours would break up the bar of the selection.
        let tint = |style: Style| if is_selected { Style::new() } else { style };

        let has_caveat = function.cut_calls > 0
            || !function.notes.is_empty()
            || !function.code.is_plain()
            || function.dropped.values().any(|calls| *calls > 0);
        let mut line = Line::from(vec![
            Span::styled(if has_caveat { "!" } else { " " }, tint(theme.warning)),
            Left.pad(&shorten(name, widths.name), widths.name).into(),
        ]);
        for column in &period.columns[widths.columns.clone()] {
            let width = column.width() + widths.gap;
            let text = period.cell(column, function, state.mode);
            line.push_span(match text {
                Some(text) => Span::raw(Right.pad(&shorten(&text, width - 1), width)),
                None => Span::styled(Right.pad(DASH, width), tint(theme.dim)),
            });
        }
        if widths.trend > 1 {
            let calls = state.series(row, &Column::Calls, widths.trend - 1);
            let trend = Left.pad(&charts::sparkline(&calls), widths.trend - 1);
            // In reverse video, the sparkline's bars would hang from the top.
            line.push_span(" ");
            let style = theme.chart.not_reversed();
            line.push_span(Span::styled(format!(" {trend}"), style));
        }
        line.style(theme.row(is_selected))
    }
}
