//! The list of functions.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::Theme;
use crate::export::shorten;
use crate::export::units::DASH;
use crate::top::layout::Layout;
use crate::top::state::{Period, State};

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
    lines.extend(
        (state.first_row..state.rows.len())
            .take(room)
            .map(|row| list.row(row)),
    );
    if state.rows.is_empty() {
        let reason = match period.labels[..] {
            [] => " No function is being measured yet.",
            _ => " No function passes the filter.",
        };
        lines.push(Line::styled(reason, theme.dim));
    }
    lines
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
        let rest = self.width.saturating_sub(line.width());
        line.push_span(match layout.trend {
            0 => right(["", ">"][level], rest),
            _ => left(
                &format!("{}{}", " ".repeat(layout.gap), ["calls/s", "trend"][level]),
                rest,
            ),
        });
        line.style(theme.heading)
    }

    fn row(&self, row: usize) -> Line<'static> {
        let Self {
            state,
            period,
            layout,
            theme,
            ..
        } = self;
        let index = state.rows[row];
        let function = &period.interval.functions[index];
        let is_selected = row == state.cursor;
        // Colours would break up the bar of the selection.
        let tint = |style: Style| if is_selected { Style::new() } else { style };

        let has_caveat = function.cut_calls > 0
            || !function.notes.is_empty()
            || function.dropped.values().any(|calls| *calls > 0);
        let mut line = Line::from(vec![
            Span::styled(if has_caveat { "!" } else { " " }, tint(theme.warning)),
            left(&shorten(&period.labels[index], layout.name), layout.name).into(),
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
        if let Some(trail) = state.history().of(function).filter(|_| layout.trend > 0) {
            // Reversed, its bars would hang from the top.
            let trend = left(&trail.calls.sparkline(layout.trend), layout.trend);
            line.push_span(" ".repeat(layout.gap));
            line.push_span(Span::styled(trend, theme.chart.not_reversed()));
        }
        line.style(if is_selected {
            theme.selected
        } else {
            Style::new()
        })
    }
}

fn left(text: &str, width: usize) -> String {
    format!("{text}{}", " ".repeat(width.saturating_sub(text.width())))
}

fn right(text: &str, width: usize) -> String {
    format!("{}{text}", " ".repeat(width.saturating_sub(text.width())))
}
