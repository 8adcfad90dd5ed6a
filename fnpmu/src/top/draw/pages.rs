//! The pages of help and of notes, and the pieces that pages of text are made of.

use itertools::Itertools;
use ratatui::style::Style;
use ratatui::text::Line;

use super::Body;
use crate::text::{Align, Table, paragraph};
use crate::top::keys::BINDINGS;
use crate::top::state::ShownPeriod;

const MARKS: [[&str; 2]; 8] = [
    ["-", "Not measured"],
    ["*", "Too short to measure: mostly the probes' noise"],
    [
        "~",
        "An estimate, or a per-call value that is uncertain by over 10%",
    ],
    ["≥", "A lower bound"],
    ["!", "The function has drops or notes: open it"],
    ["trend", "Calls a second, from zero to the row's own peak"],
    ["[*]", "In the picker: measured through another pattern"],
    ["< >", "In the heading: more columns on that side"],
];

impl Body<'_> {
    pub fn help(&mut self) {
        let mut keys = Table::new([("Key", Align::Left), ("Action", Align::Left)]);
        for binding in BINDINGS {
            keys.row([&binding.keys.iter().join("  "), binding.help]);
        }
        keys.row(["0 to 9", "Jump to that tenth of a recording"]);
        let mut marks = Table::new([("Mark", Align::Left), ("Meaning", Align::Left)]);
        MARKS.into_iter().for_each(|mark| marks.row(mark));
        self.tables(&[keys, marks]);
    }

    pub fn notes(&mut self, period: &ShownPeriod) {
        self.heading("Notes");
        if period.notes.is_empty() {
            let note = " Everything that was asked for is being measured.";
            self.lines.push(Line::raw(note));
        }
        for note in &period.notes {
            self.paragraph(note, Style::new());
        }
    }

    /// How many more lines fit on the screen.
    pub fn room(&self) -> usize {
        self.height.saturating_sub(self.lines.len())
    }

    /// Draws a blank line, and then `text` on a bar across the screen.
    pub fn heading(&mut self, text: &str) {
        let bar = Line::styled(format!(" {text:0$}", self.width), self.theme.heading);
        self.lines.extend([Line::default(), bar]);
    }

    pub fn tables(&mut self, tables: &[Table]) {
        for text in tables.iter().map(Table::to_string) {
            let mut rows = text.lines();
            self.heading(rows.next().unwrap_or_default());
            self.lines.extend(rows.map(|row| format!(" {row}").into()));
        }
    }

    pub fn paragraph(&mut self, text: &str, style: Style) {
        let text = format!(" {}", paragraph(text, self.width, "   "));
        let styled = |line: &str| Line::styled(line.to_owned(), style);
        self.lines.extend(text.lines().map(styled));
    }
}
