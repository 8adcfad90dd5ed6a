//! Cells and headings that the tables of `stat`, `hunt`, `diff` and `top` share.

use std::cmp::Reverse;

use crate::model::{Measured, Ratio, Scope};
use crate::text::units::{self, DASH};
use crate::text::{Align, Table};

/// Starts a table with a column of names under `title`, and one of numbers under each heading.
pub fn number_table<'a>(title: &'a str, headings: impl IntoIterator<Item = &'a str>) -> Table {
    let numbers = headings.into_iter().map(|heading| (heading, Align::Right));
    Table::new([(title, Align::Left)].into_iter().chain(numbers))
}

/// Shows a dash for what was not measured.
pub fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| DASH.to_owned())
}

/// The mean of a call with its callees, if it was measured.
pub fn per_call(measured: Option<&Measured>) -> Option<f64> {
    measured?.per_call(Scope::Total)
}

/// Formats the value of a ratio such as IPC or a miss rate.
pub fn ratio_text(ratio: &Ratio, value: f64) -> String {
    match ratio.is_share {
        true => units::percent(value),
        false => format!("{value:.2}"),
    }
}

/// Picks up to `most` of `items`: those with most `calls`.
pub fn busiest<T>(items: &[T], most: usize, calls: fn(&T) -> u64) -> Vec<&T> {
    let mut items = Vec::from_iter(items);
    items.sort_by_key(|item| Reverse(calls(item)));
    items.truncate(most);
    items
}
