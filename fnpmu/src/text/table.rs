//! Aligned columns of plain text.

use std::fmt;
use std::iter::repeat;
use std::ops::Range;

use itertools::{Itertools, izip};
use unicode_width::UnicodeWidthStr;

use super::escape::printable;

const GAP: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
}

impl Align {
    /// Pads `text` with spaces to `width` columns.
    pub fn pad(self, text: &str, width: usize) -> String {
        let padding = " ".repeat(width.saturating_sub(text.width()));
        match self {
            Self::Left => format!("{text}{padding}"),
            Self::Right => padding + text,
        }
    }
}

/// A table whose cells are made printable as they are added. It displays with a final newline.
#[derive(Clone, Debug)]
pub struct Table {
    aligns: Vec<Align>,
    /// The headers come first.
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<S: AsRef<str>>(columns: impl IntoIterator<Item = (S, Align)>) -> Self {
        let (headers, aligns): (Vec<S>, _) = columns.into_iter().unzip();
        let mut table = Self {
            aligns,
            rows: Vec::new(),
        };
        table.row(headers);
        table
    }

    /// Adds a row. Missing cells are blank, and those past the last column are ignored.
    pub fn row<S: AsRef<str>>(&mut self, cells: impl IntoIterator<Item = S>) {
        let escaped = |cell: S| printable(cell.as_ref()).into_owned();
        let cells = cells.into_iter().map(escaped).chain(repeat(String::new()));
        self.rows.push(cells.take(self.aligns.len()).collect());
    }

    /// Splits a table wider than `width` into several, each with the first column. One of them
    /// starts at column `break_at`, to keep related columns together, unless that adds a table.
    pub fn fold(&self, width: usize, break_at: usize) -> Vec<Self> {
        let widths = self.widths();
        if widths.len() < 2 {
            return vec![self.clone()];
        }
        let fits = |columns: Range<usize>| {
            widths[0] + widths[columns].iter().map(|w| w + GAP).sum::<usize>() <= width
        };
        let split = |break_at: Option<usize>| {
            let mut parts = Vec::new();
            let mut start = 1;
            for end in 2..=widths.len() {
                if end == widths.len() || Some(end) == break_at || !fits(start..end + 1) {
                    parts.push(start..end);
                    start = end;
                }
            }
            parts
        };
        let parts = std::cmp::min_by_key(split(Some(break_at)), split(None), Vec::len);
        parts.into_iter().map(|part| self.part(part)).collect()
    }

    /// The table in GitHub's Markdown. Its first `code_columns` are users' text, and are set as code.
    pub fn markdown(&self, code_columns: usize) -> String {
        let cell = |text: &String, is_code: bool| {
            if !is_code || text.is_empty() {
                return text.replace('~', "\\~").replace('*', "\\*");
            }
            let fence = "`".repeat(1 + text.matches('`').count());
            let pad = if fence.len() > 1 { " " } else { "" };
            format!("{fence}{pad}{}{pad}{fence}", text.replace('|', "\\|"))
        };
        let line = |row: &Vec<String>, code_columns| {
            let mut cells = row
                .iter()
                .enumerate()
                .map(|(column, it)| cell(it, column < code_columns));
            format!("| {} |\n", cells.join(" | "))
        };
        let rule = self
            .aligns
            .iter()
            .map(|it| if *it == Align::Left { ":--" } else { "--:" }.to_owned());
        let head = [&self.rows[0], &rule.collect()]
            .map(|it| line(it, 0))
            .concat();
        head + &String::from_iter(self.rows[1..].iter().map(|it| line(it, code_columns)))
    }

    /// Returns the range of terminal columns that each table column takes.
    pub fn spans(&self) -> Vec<Range<usize>> {
        let span = |start: &mut usize, width| {
            *start += width + GAP;
            Some(*start - width - GAP..*start - GAP)
        };
        self.widths().into_iter().scan(0, span).collect()
    }

    fn part(&self, columns: Range<usize>) -> Self {
        let cut = |row: &Vec<String>| [&row[..1], &row[columns.clone()]].concat();
        Self {
            aligns: [&self.aligns[..1], &self.aligns[columns.clone()]].concat(),
            rows: self.rows.iter().map(cut).collect(),
        }
    }

    fn widths(&self) -> Vec<usize> {
        let widest = |column: usize| self.rows.iter().map(|row| row[column].width()).max();
        (0..self.aligns.len())
            .map(|column| widest(column).unwrap_or(0))
            .collect()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths = self.widths();
        for row in &self.rows {
            let cells = izip!(row, &widths, &self.aligns);
            let mut cells = cells.map(|(cell, width, align)| align.pad(cell, *width));
            let line = cells.join(&" ".repeat(GAP));
            writeln!(out, "{}", line.trim_end_matches(' '))?;
        }
        Ok(())
    }
}
