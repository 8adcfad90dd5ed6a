//! The pages of help and of notes, and the pieces that pages of text are made of.

use ratatui::style::Style;
use ratatui::text::Line;

use super::Theme;
use crate::text::{Align, Table, printable, wrap};
use crate::top::keys::{BINDINGS, Key};
use crate::top::state::ShownPeriod;

const MARKS: [[&str; 2]; 7] = [
    ["-", "Not measured"],
    ["*", "Too short to measure: mostly the probes' noise"],
    ["~", "An estimate, scaled up from the calls that were seen"],
    ["!", "The function has drops or notes: open it"],
    ["trend", "Calls a second, from zero to the row's own peak"],
    ["[*]", "In the picker: measured through another pattern"],
    ["< >", "In the heading: more columns on that side"],
];

pub fn help(width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let mut keys = Table::new([("Key", Align::Left), ("Action", Align::Left)]);
    for binding in BINDINGS {
        let names: Vec<String> = binding.keys.iter().map(Key::to_string).collect();
        keys.row([&names.join("  "), binding.help]);
    }
    keys.row(["0 to 9", "Jump to that tenth of a recording"]);
    let mut marks = Table::new([("Mark", Align::Left), ("Meaning", Align::Left)]);
    MARKS.into_iter().for_each(|mark| marks.row(mark));
    tables(&[keys, marks], width, theme)
}

pub fn notes(period: &ShownPeriod, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let mut lines = heading("Notes", width, theme);
    if period.notes.is_empty() {
        let note = " Everything that was asked for is being measured.";
        lines.push(Line::raw(note));
    }
    for note in &period.notes {
        lines.extend(paragraph(note, width, Style::new()));
    }
    lines
}

/// Draws a blank line, and then `text` on a bar across the screen.
pub fn heading(text: &str, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    vec![
        Line::default(),
        Line::styled(format!(" {text:width$}"), theme.heading),
    ]
}

pub fn tables(tables: &[Table], width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for text in tables.iter().map(Table::to_string) {
        let mut rows = text.lines();
        lines.extend(heading(rows.next().unwrap_or_default(), width, theme));
        lines.extend(rows.map(|row| Line::raw(format!(" {row}"))));
    }
    lines
}

pub fn paragraph(text: &str, width: usize, style: Style) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for line in wrap(&printable(text), width.saturating_sub(3)) {
        let indent = if lines.is_empty() { " " } else { "   " };
        lines.push(Line::styled(format!("{indent}{line}"), style));
    }
    lines
}
