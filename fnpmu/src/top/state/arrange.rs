//! The order of the rows, and the cursor's position among them.

use std::cmp::Ordering;

use super::{ListLine, Page, Selection, State};
use crate::top::rows::Row;

impl State {
    /// Filters, groups and sorts the rows, and finds the selected function among them.
    pub(super) fn arrange(&mut self) {
        let Some(period) = &self.period else { return };
        let (rows, seconds) = (&period.rows, period.interval.seconds());
        let filter = self.filter.to_lowercase();
        let passes = |row: &Row| {
            let function = &row.function;
            let mut names = [&function.function, &function.object, &function.target]
                .into_iter()
                .chain(&function.started_as)
                .chain(function.labels.values())
                .chain(row.group.as_ref().map(|group| &group.title));
            filter.is_empty() || names.any(|name| name.to_lowercase().contains(&filter))
        };
        let column = self.sort.column.as_ref();
        let value = |row: &Row| column?.value(&row.function, self.mode, seconds);
        let shown = rows.iter().enumerate().filter(|(_, row)| passes(row));
        let mut order = Vec::from_iter(shown.map(|(index, row)| (index, value(row))));
        let directed = |order: Ordering| match self.sort.descending {
            true => order.reverse(),
            false => order,
        };
        order.sort_by(|(a, a_value), (b, b_value)| {
            let (a, b) = (&rows[*a], &rows[*b]);
            let by_name = || a.label.cmp(&b.label);
            let by_group = a.group.cmp(&b.group);
            by_group.then_with(|| match (a_value, b_value) {
                _ if column.is_none() => directed(by_name()),
                (Some(a), Some(b)) => directed(a.total_cmp(b)).then_with(by_name),
                // What was not measured is last in either direction.
                (a, b) => b.is_some().cmp(&a.is_some()).then_with(by_name),
            })
        });
        self.order = order.into_iter().map(|(index, _)| index).collect();

        self.lines.clear();
        let mut group = &None;
        for (position, index) in self.order.iter().enumerate() {
            if std::mem::replace(&mut group, &rows[*index].group) != group {
                self.lines.push(ListLine::Group(position));
            }
            self.lines.push(ListLine::Row(position));
        }

        let found = self.selected.and_then(|selected| {
            let shown = || self.order.iter().map(|index| &rows[*index]);
            let same = shown().position(|row| row.id == selected.row);
            same.or_else(|| shown().position(|row| row.function_id == selected.function))
        });
        if found.is_none() && self.page == Page::Detail {
            self.page = Page::List;
        }
        self.cursor = found.unwrap_or(0);
        self.reveal_cursor();
    }

    pub(super) fn select(&mut self, position: usize) {
        self.cursor = position.min(self.order.len().saturating_sub(1));
        self.selected = self.row(self.cursor).map(|row| Selection {
            row: row.id,
            function: row.function_id,
        });
        self.reveal_cursor();
    }

    pub(super) fn reveal_cursor(&mut self) {
        let room = self.size.rows();
        let line_of = |wanted| self.lines.iter().position(|line| *line == wanted);
        let line = line_of(ListLine::Row(self.cursor)).unwrap_or(0);
        let top = line_of(ListLine::Group(self.cursor)).unwrap_or(line);
        let latest = top.min(self.lines.len().saturating_sub(room));
        let earliest = (line + 1).saturating_sub(room);
        self.first_row = self.first_row.min(latest).max(earliest);
    }
}
