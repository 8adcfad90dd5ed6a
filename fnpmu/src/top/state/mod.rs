//! What is shown, and how snapshots and keys change it.

mod arrange;
mod input;
mod period;
mod seek;

use std::sync::Arc;

use super::column::{Column, Mode};
use super::history::{History, Series};
use super::picker::Picker;
use super::row_id::RowId;
use super::rows::{Grouping, Row};
use super::smoothing::Smoother;
use super::widths::{ListWidths, Size};
use crate::model::Snapshot;
use crate::source::fleet::{HostPart, HostQuery};
pub use input::Reaction;
pub use period::ShownPeriod;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Page {
    #[default]
    List,
    Detail,
    Groups,
    Notes,
    Help,
    Picker,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumIs)]
pub enum Origin {
    #[default]
    Live,
    /// A recording of `length` snapshots, which are read as the view needs them.
    Recording { length: usize },
    /// Prometheus, whose snapshots each cover only the window of a query.
    Fleet,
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
    /// The title of the group that starts at that position.
    Group(usize),
    Row(usize),
}

/// A copy of the history, so that newer snapshots cannot push the moment on show out of it.
#[derive(Debug)]
struct Pause {
    history: History,
    moment: usize,
}

/// The row that the user has moved to. If it goes, the cursor moves to another of its function.
#[derive(Clone, Copy, Debug)]
struct Selection {
    row: RowId,
    function: RowId,
}

#[derive(Debug, Default)]
pub struct State {
    pub origin: Origin,
    live: History,
    smoother: Smoother,
    paused: Option<Pause>,
    /// The moment of a recording that the user has asked for, until it has been read.
    seek_to: Option<usize>,
    /// Why the source does not answer, or why a recording cannot be read further.
    pub source_error: Option<String>,
    /// `None` until the first snapshot.
    pub period: Option<ShownPeriod>,
    /// Only a local target has a picker.
    pub picker: Option<Picker>,
    hosts: Option<(HostQuery, Result<Vec<HostPart>, String>)>,

    pub page: Page,
    pub mode: Mode,
    pub sort: Sort,
    pub grouping: Grouping,
    /// Whether functions that differ in their labels have a row each.
    pub split: bool,
    /// The value of `--per`.
    pub per: Option<String>,
    pub filter: String,
    pub typing: bool,

    /// The rows that pass the filter, in order, as indices into the period's.
    pub order: Vec<usize>,
    pub lines: Vec<ListLine>,
    /// `None` until the user moves the cursor, which until then stays on the first row.
    selected: Option<Selection>,
    /// The selected row, as a position in `order`.
    pub cursor: usize,
    /// The first line of the list that is on the screen, as a position in `lines`.
    pub first_row: usize,
    first_column: usize,
    /// The first line of a page of text that is on the screen.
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

    pub fn divide_by(&mut self, per: Option<String>) {
        (self.mode.has_requests, self.mode.per_second) = (per.is_some(), per.is_some());
        self.per = per;
    }

    /// Installs the picker, and opens it if there is nothing to measure yet.
    pub fn offer(&mut self, picker: Picker) {
        let is_empty = picker.patterns.is_empty();
        self.picker = Some(picker);
        if is_empty {
            self.open_picker();
        }
    }

    pub fn receive(&mut self, snapshot: Arc<Snapshot>) {
        self.live.record(snapshot, &mut self.smoother);
        if self.paused.is_none() {
            self.refresh();
        }
    }

    pub fn resize(&mut self, size: Size) {
        self.size = size;
        self.reveal_cursor();
    }

    pub fn series(&self, row: &Row, column: &Column, length: usize) -> Series {
        let (history, moment) = self.moment();
        history.series(row.id, column, moment, length)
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
        let function = &self.row(self.cursor)?.function;
        query.is_about(function).then_some(hosts)
    }

    pub fn widths(&self, period: &ShownPeriod) -> ListWidths {
        let widths: Vec<usize> = period.columns.iter().map(Column::width).collect();
        let (width, first) = (self.size.width, self.first_column);
        ListWidths::new(width, period.longest_label, &widths, first)
    }

    /// Clamps the scrolling of a page of `lines` lines, of which `room` fit, and returns its first
    /// line.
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
        let shown = history.at(moment, self.mode.cumulative);
        self.period = shown.map(|(snapshot, interval)| ShownPeriod::new(snapshot, interval, self));
        if let (Some(period), Some(column)) = (&self.period, &self.sort.column)
            && !period.columns.contains(column)
        {
            self.sort = Sort::default();
        }
        self.arrange();
    }
}
