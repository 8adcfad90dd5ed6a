//! Cells and headings that the tables of `stat`, `hunt`, `diff` and `top` share.

use std::cmp::Reverse;

use crate::model::{Measured, Quality, Ratio, Requests, Scope};
use crate::text::units::{self, DASH};
use crate::text::{Align, Table};

/// Starts a table with a column of names under `title`, and one of numbers under each heading.
pub fn number_table<'a>(title: &'a str, headings: impl IntoIterator<Item = &'a str>) -> Table {
    let numbers = headings
        .into_iter()
        .map(|heading| (units::heading(heading), Align::Right));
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

/// The sign before a number that says how far it can be trusted.
pub fn mark(quality: Quality) -> &'static str {
    match quality {
        Quality::Exact => "",
        Quality::Estimate => "~",
        Quality::AtLeast => "≥",
    }
}

/// The sign before a per-call value that may be uncertain by over 10%.
pub fn mean_mark(is_uncertain: bool) -> &'static str {
    if is_uncertain { "~" } else { "" }
}

/// The quality of a sum over calls whose count has `quality`.
pub fn sum_quality(quality: Quality, is_scaled: bool) -> Quality {
    match is_scaled {
        true => quality.max(Quality::Estimate),
        false => quality,
    }
}

/// Formats a count of calls. An estimate of 0 is a dash: it says only that no call was seen.
pub fn calls_cell(quality: Quality, calls: u64, show: impl Fn(u64) -> String) -> String {
    match (quality, calls) {
        (Quality::Estimate, 0) => DASH.to_owned(),
        _ => format!("{}{}", mark(quality), show(calls)),
    }
}

/// The sums of one row: over all its calls, or with `requests` for each of those.
#[derive(Clone, Copy)]
pub struct RowSums<'a> {
    pub calls: u64,
    pub quality: Quality,
    pub requests: Option<&'a Requests>,
}

impl RowSums<'_> {
    /// Formats the calls, with `show` unless they are divided.
    pub fn calls_cell(self, show: impl Fn(u64) -> String) -> String {
        match self.requests {
            Some(requests) => calls_cell(requests.quality_of(self.quality), self.calls, |calls| {
                units::amount(calls as f64 / requests.calls as f64)
            }),
            None => calls_cell(self.quality, self.calls, show),
        }
    }

    /// Formats the sum of an event, or with `None` of time. It is scaled up and marked if only some
    /// calls were measured.
    pub fn cell(self, measured: Option<&Measured>, event: Option<&str>) -> Option<String> {
        let sum = measured?.sum_over(self.calls)?;
        let quality = sum_quality(self.quality, measured?.calls < self.calls);
        Some(match self.requests {
            Some(it) => amount_text(
                mark(it.quality_of(quality)),
                event,
                sum as f64 / it.calls as f64,
            ),
            None if event.is_none_or(units::is_clock) => {
                amount_text(mark(quality), event, sum as f64)
            }
            None => format!("{}{}", mark(quality), units::count(sum)),
        })
    }
}

/// Formats a time after `sign`. One of which the correction has left nothing is only a `*`.
pub fn time_text(sign: &str, ns: f64) -> String {
    match ns < 0.5 {
        true => "*".to_owned(),
        false => format!("{sign}{}", units::nanoseconds(ns)),
    }
}

/// Formats the mean time of a call. `too_short` is the verdict on the whole function.
pub fn mean_time(measured: Option<&Measured>, scope: Scope, too_short: bool) -> Option<String> {
    let measured = measured?;
    let sign = match too_short || measured.is_too_short(scope) {
        true => "*",
        false => mean_mark(measured.is_uncertain(scope)),
    };
    Some(time_text(sign, measured.per_call(scope)?))
}

/// Formats the mean of the event `name` in a call.
pub fn mean_event(name: &str, measured: Option<&Measured>, scope: Scope) -> Option<String> {
    if units::is_clock(name) && !units::WAITS.contains(&name) {
        return mean_time(measured, scope, false);
    }
    let sign = mean_mark(measured?.is_uncertain(scope));
    Some(amount_text(sign, Some(name), measured?.per_call(scope)?))
}

/// Formats a mean or a rate of an event after `sign`, or with `None` of time.
pub fn amount_text(sign: &str, event: Option<&str>, value: f64) -> String {
    match event {
        // The probes add nothing to a wait, so one of 0 is just that.
        Some(name) if units::WAITS.contains(&name) => {
            format!("{sign}{}", units::nanoseconds(value))
        }
        Some(name) if !units::is_clock(name) => format!("{sign}{}", units::amount(value)),
        _ => time_text(sign, value),
    }
}

/// Formats a ratio of the means that `event` finds.
pub fn mean_ratio(
    ratio: &Ratio,
    event: impl Fn(&str) -> Option<Measured>,
    scope: Scope,
) -> Option<String> {
    let found = ratio.value(event, scope)?;
    let sign = mean_mark(found.is_uncertain);
    Some(format!("{sign}{}", ratio_text(ratio, found.value)))
}

/// Formats the value of a ratio such as IPC or a miss rate.
fn ratio_text(ratio: &Ratio, value: f64) -> String {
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
