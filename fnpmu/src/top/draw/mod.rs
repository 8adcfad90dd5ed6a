//! Paints the state. Every string from a snapshot passes through `printable` or `shorten`.

mod bars;
mod charts;
mod detail;
mod groups;
mod hints;
mod list;
mod pages;
mod parts;
mod picker;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Style;
use ratatui::text::{Line, Text};

use super::state::{Page, State};
use super::widths::Size;

type TextLine = Line<'static>;

pub struct Theme {
    heading: Style,
    sorted: Style,
    selected: Style,
    strong: Style,
    dim: Style,
    chart: Style,
    warning: Style,
}

impl Theme {
    /// Uses only the basic colours, which the user's own scheme keeps readable.
    pub fn new(colour: bool) -> Self {
        let plain = Style::new();
        let monochrome = Self {
            heading: plain.bold(),
            sorted: plain.bold().reversed(),
            selected: plain.reversed(),
            strong: plain.bold(),
            dim: plain.dim(),
            chart: plain,
            warning: plain.bold(),
        };
        if !colour {
            return monochrome;
        }
        Self {
            heading: plain.black().on_green(),
            sorted: plain.black().on_cyan(),
            strong: plain.cyan().bold(),
            chart: plain.green(),
            warning: plain.yellow().bold(),
            ..monochrome
        }
    }

    fn row(&self, is_selected: bool) -> Style {
        match is_selected {
            true => self.selected,
            false => Style::new(),
        }
    }
}

/// The part of the screen between the bars. Each page adds its lines to it.
struct Body<'a> {
    state: &'a State,
    theme: &'a Theme,
    width: usize,
    height: usize,
    lines: Vec<TextLine>,
}

pub fn screen(frame: &mut Frame, state: &mut State, theme: &Theme) {
    let area = frame.area();
    let (width, height) = (area.width.into(), area.height.into());
    state.resize(Size { width, height });
    let line = Constraint::Length(1);
    let [title, status, body, message, hints] =
        Layout::vertical([line, line, Constraint::Fill(1), line, line]).areas(area);

    let mut page = Body {
        state,
        theme,
        width,
        height: body.height.into(),
        lines: Vec::new(),
    };
    match (state.page, &state.period) {
        (Page::Help, _) => page.help(),
        (Page::Picker, _) => page.picker(),
        (_, None) => page.lines = vec!["".into(), " Waiting for the first snapshot…".into()],
        (Page::List, Some(period)) => page.list(period),
        (Page::Detail, Some(period)) => page.detail(period),
        (Page::Groups, Some(period)) => page.groups(period),
        (Page::Notes, Some(period)) => page.notes(period),
    }
    let mut lines = page.lines;
    let mut lines_below = 0;
    if !matches!(state.page, Page::List | Page::Picker) {
        lines.drain(..state.scroll_within(lines.len(), body.height.into()));
        lines_below = lines.len().saturating_sub(body.height.into());
    }
    frame.render_widget(bars::title(state, width, theme), title);
    frame.render_widget(bars::status(state, width, theme), status);
    frame.render_widget(Text::from(lines), body);
    frame.render_widget(bars::message(state, lines_below, width, theme), message);
    frame.render_widget(hints::line(state, width, theme), hints);
}
