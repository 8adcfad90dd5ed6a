//! What is shown, and how snapshots and keys change it.

mod arrange;
mod input;
mod period;
mod travel;

use std::sync::Arc;

use super::column::{Column, Mode};
use super::history::{History, Quantity};
use super::identity::Identity;
use super::layout::{Layout, Size};
use super::picker::Picker;
use super::rows::{Grouping, Row};
use super::windows::Windows;
use crate::model::Snapshot;
use crate::source::fleet::{HostPart, HostQuery};
pub use input::Reaction;
pub use period::Period;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Page {
    #[default]
    List,
    Detail,
    Notes,
    Help,
    Picker,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Live,
    /// With this many snapshots, which wait for the view.
    Recording { length: usize },
    /// Each snapshot covers only the window of a query.
    Fleet,
}

impl Origin {
    pub fn is_recording(self) -> bool {
        matches!(self, Self::Recording { .. })
    }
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

/// A line of the list, with a position in `State::order`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListLine {
    /// The title of the group that starts there.
    Group(usize),
    Row(usize),
}

#[derive(Debug, Default)]
pub struct State {
    pub origin: Origin,
    live: History,
    windows: Windows,
    /// The past as it was at the pause, so that it cannot slip away, and the moment on show.
    paused: Option<(History, usize)>,
    /// The moment of a recording that the user has asked for, until it has been read.
    sought: Option<usize>,
    /// Why the source does not answer, or why a recording cannot be read further.
    pub trouble: Option<String>,
    /// `None` until the first snapshot.
    pub period: Option<Period>,
    /// Only a local target has one.
    pub picker: Option<Picker>,
    hosts: Option<(HostQuery, Result<Vec<HostPart>, String>)>,

    pub page: Page,
    pub mode: Mode,
    pub sort: Sort,
    pub grouping: Grouping,
    /// Whether functions that differ in their labels have a row each.
    pub split: bool,
    pub filter: String,
    pub typing: bool,

    /// The rows that pass the filter, in order, as indices into the period's.
    pub order: Vec<usize>,
    pub lines: Vec<ListLine>,
    /// The row and its whole function. Until the user picks one, the cursor stays on the first.
    selected: Option<(Identity, Identity)>,
    /// A position in `order`.
    pub cursor: usize,
    /// A position in `lines`.
    pub first_row: usize,
    first_column: usize,
    /// The first line on show of a page of text.
    first_line: usize,
    size: Size,
}

impl State {
    pub fn new(origin: Origin, split: bool) -> Self {
        Self {
            origin,
            split,
            ..Self::default()
        }
    }

    /// With nothing to measure yet, the picker comes first.
    pub fn offer(&mut self, picker: Picker) {
        let is_empty = picker.patterns.is_empty();
        self.picker = Some(picker);
        if is_empty {
            self.open_picker();
        }
    }

    pub fn receive(&mut self, snapshot: Arc<Snapshot>) {
        self.live.record(snapshot, &mut self.windows);
        if self.paused.is_none() {
            self.refresh();
        }
    }

    pub fn resize(&mut self, size: Size) {
        self.size = size;
        self.reveal_cursor();
    }

    pub fn series(&self, row: &Row, quantity: Quantity, length: usize) -> Vec<Option<f32>> {
        let (history, moment) = self.moment();
        history.series(row.identity, quantity, moment, length)
    }

    pub fn row(&self, position: usize) -> Option<&Row> {
        self.period.as_ref()?.rows.get(*self.order.get(position)?)
    }

    /// What to ask Prometheus while a function of a fleet is open.
    pub fn host_query(&self) -> Option<HostQuery> {
        let (period, row) = (self.period.as_ref()?, self.row(self.cursor)?);
        (self.origin == Origin::Fleet && self.page == Page::Detail)
            .then(|| HostQuery::of(&row.function, &period.interval))
    }

    pub fn receive_hosts(&mut self, query: HostQuery, hosts: Result<Vec<HostPart>, String>) {
        self.hosts = Some((query, hosts));
    }

    /// The last answer about the open function, which stays until the next one comes.
    pub fn hosts(&self) -> Option<&Result<Vec<HostPart>, String>> {
        let (query, hosts) = self.hosts.as_ref()?;
        query
            .is_about(&self.row(self.cursor)?.function)
            .then_some(hosts)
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

    fn open_picker(&mut self) {
        if let Some(picker) = &mut self.picker {
            picker.open();
            self.page = Page::Picker;
        }
    }

    fn refresh(&mut self) {
        let (history, moment) = self.moment();
        self.period = history
            .at(moment, self.mode.cumulative)
            .map(|(snapshot, interval)| {
                Period::new(snapshot, interval, self.origin, self.grouping, self.split)
            });
        if let (Some(period), Some(column)) = (&self.period, &self.sort.column)
            && !period.columns.contains(column)
        {
            self.sort = Sort::default();
        }
        self.arrange();
    }
}
