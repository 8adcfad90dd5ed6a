//! What is shown, and how snapshots and keys change it.

mod input;
mod period;

use std::cmp::Ordering;
use std::sync::Arc;

use super::column::{Column, Mode};
use super::history::{History, Identity};
use super::layout::{Layout, Size};
use crate::model::{Function, Snapshot};
pub use input::Reaction;
use period::Moment;
pub use period::Period;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Page {
    #[default]
    List,
    Detail,
    Notes,
    Help,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sort {
    /// `None` sorts by name.
    pub column: Option<Column>,
    pub descending: bool,
}

impl Default for Sort {
    fn default() -> Self {
        Self {
            column: Some(Column::Calls),
            descending: true,
        }
    }
}

#[derive(Debug, Default)]
pub struct State {
    live: Moment,
    paused: Option<Moment>,
    /// Why the source does not answer.
    pub offline: Option<String>,
    /// `None` until the first snapshot.
    pub period: Option<Period>,

    pub page: Page,
    pub mode: Mode,
    pub sort: Sort,
    pub filter: String,
    pub typing: bool,

    /// The functions that pass the filter, in order, as indices into the period's.
    pub rows: Vec<usize>,
    /// Until the user picks a function, the cursor stays on the first row.
    selected: Option<Identity>,
    pub cursor: usize,
    pub first_row: usize,
    first_column: usize,
    /// The first line on show of a page of text.
    first_line: usize,
    size: Size,
}

impl State {
    pub fn receive(&mut self, snapshot: Arc<Snapshot>) {
        self.live.advance(snapshot);
        if self.paused.is_none() {
            self.refresh();
        }
    }

    pub fn resize(&mut self, size: Size) {
        self.size = size;
        self.reveal_cursor();
    }

    pub fn is_paused(&self) -> bool {
        self.paused.is_some()
    }

    pub fn history(&self) -> &History {
        &self.moment().history
    }

    pub fn function_at_cursor(&self) -> Option<&Function> {
        self.period
            .as_ref()?
            .interval
            .functions
            .get(*self.rows.get(self.cursor)?)
    }

    pub fn layout(&self, period: &Period) -> Layout {
        let widths: Vec<usize> = period.columns.iter().map(Column::width).collect();
        Layout::new(
            self.size.width,
            period.longest_label,
            &widths,
            self.first_column,
        )
    }

    /// Where a page of `lines` lines starts, when `room` of them fit.
    pub fn scroll_within(&mut self, lines: usize, room: usize) -> usize {
        self.first_line = self.first_line.min(lines.saturating_sub(room));
        self.first_line
    }

    fn moment(&self) -> &Moment {
        self.paused.as_ref().unwrap_or(&self.live)
    }

    fn refresh(&mut self) {
        self.period = self.moment().period(self.mode.cumulative);
        if let (Some(period), Some(column)) = (&self.period, &self.sort.column)
            && !period.columns.contains(column)
        {
            self.sort = Sort::default();
        }
        self.arrange();
    }

    /// Filters and sorts the rows, and finds the selected function among them.
    fn arrange(&mut self) {
        let Some(period) = &self.period else { return };
        let (functions, seconds) = (&period.interval.functions, period.interval.seconds());
        let filter = self.filter.to_lowercase();
        let passes = |function: &Function| {
            let names: [&str; 3] = function.key().into();
            filter.is_empty()
                || names
                    .iter()
                    .any(|name| name.to_lowercase().contains(&filter))
        };
        let value = |function| {
            self.sort
                .column
                .as_ref()?
                .value(function, self.mode, seconds)
        };
        let mut rows: Vec<(usize, Option<f64>)> = (functions.iter().enumerate())
            .filter(|(_, function)| passes(function))
            .map(|(index, function)| (index, value(function)))
            .collect();
        let directed = |order: Ordering| {
            if self.sort.descending {
                order.reverse()
            } else {
                order
            }
        };
        rows.sort_by(|(a, a_value), (b, b_value)| {
            let by_name = || period.labels[*a].cmp(&period.labels[*b]);
            match (a_value, b_value) {
                _ if self.sort.column.is_none() => directed(by_name()),
                (Some(a), Some(b)) => directed(a.total_cmp(b)).then_with(by_name),
                // What was not measured is last in either direction.
                (a, b) => b.is_some().cmp(&a.is_some()).then_with(by_name),
            }
        });
        self.rows = rows.into_iter().map(|(index, _)| index).collect();

        let found = (self.selected.as_ref()).and_then(|selected| {
            self.rows
                .iter()
                .position(|row| selected.is(&functions[*row]))
        });
        if found.is_none() && self.page == Page::Detail {
            self.page = Page::List;
        }
        self.cursor = found.unwrap_or(0);
        self.reveal_cursor();
    }

    fn select(&mut self, row: usize) {
        self.cursor = row.min(self.rows.len().saturating_sub(1));
        self.selected = self.function_at_cursor().map(Identity::of);
        self.reveal_cursor();
    }

    fn reveal_cursor(&mut self) {
        let room = self.size.rows();
        self.first_row = (self.first_row.min(self.rows.len().saturating_sub(room)))
            .clamp((self.cursor + 1).saturating_sub(room), self.cursor);
    }
}
