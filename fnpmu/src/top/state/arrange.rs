//! The order of the rows, and the cursor's place among them.

use std::cmp::Ordering;

use super::{ListLine, Page, State};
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
                .chain(function.labels.values())
                .chain(row.group.as_ref().map(|group| &group.title));
            filter.is_empty() || names.any(|name| name.to_lowercase().contains(&filter))
        };
        let value =
            |row: &Row| (self.sort.column.as_ref()?).value(&row.function, self.mode, seconds);
        let mut order: Vec<(usize, Option<f64>)> = (rows.iter().enumerate())
            .filter(|(_, row)| passes(row))
            .map(|(index, row)| (index, value(row)))
            .collect();
        let directed = |order: Ordering| match self.sort.descending {
            true => order.reverse(),
            false => order,
        };
        order.sort_by(|(a, a_value), (b, b_value)| {
            let (a, b) = (&rows[*a], &rows[*b]);
            let by_name = || a.label.cmp(&b.label);
            a.group
                .cmp(&b.group)
                .then_with(|| match (a_value, b_value) {
                    _ if self.sort.column.is_none() => directed(by_name()),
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

        let found = self.selected.and_then(|(identity, whole)| {
            let shown = || self.order.iter().map(|index| &rows[*index]);
            let same = shown().position(|row| row.identity == identity);
            same.or_else(|| shown().position(|row| row.whole == whole))
        });
        if found.is_none() && self.page == Page::Detail {
            self.page = Page::List;
        }
        self.cursor = found.unwrap_or(0);
        self.reveal_cursor();
    }

    pub(super) fn select(&mut self, position: usize) {
        self.cursor = position.min(self.order.len().saturating_sub(1));
        self.selected = self.row(self.cursor).map(|row| (row.identity, row.whole));
        self.reveal_cursor();
    }

    pub(super) fn reveal_cursor(&mut self) {
        let room = self.size.rows();
        let place = |wanted| self.lines.iter().position(|line| *line == wanted);
        let line = place(ListLine::Row(self.cursor)).unwrap_or(0);
        let top = place(ListLine::Group(self.cursor)).unwrap_or(line);
        self.first_row = (self.first_row.min(self.lines.len().saturating_sub(room)))
            .min(top)
            .max((line + 1).saturating_sub(room));
    }
}
