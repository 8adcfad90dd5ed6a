//! Cells and headings that the tables of `stat`, `hunt`, `diff` and `top` share.

use std::cmp::Reverse;

use crate::model::{Measured, Quality, Ratio, Scope};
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

/// Formats a sum over `calls` calls, scaled up and marked if only some of them were measured.
pub fn sum_cell(
    measured: &Measured,
    quality: Quality,
    calls: u64,
    is_time: bool,
) -> Option<String> {
    let mut sum = measured.best(Scope::Total)?;
    let is_scaled = measured.calls < calls;
    if is_scaled {
        let scaled = measured.per_call(Scope::Total)? * calls as f64;
        sum = measured.estimated.unwrap_or(scaled.round() as u64);
    }
    let sign = mark(sum_quality(quality, is_scaled));
    Some(match is_time {
        true => time_text(sign, sum as f64),
        false => format!("{sign}{}", units::count(sum)),
    })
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
    if units::is_clock(name) {
        return mean_time(measured, scope, false);
    }
    let sign = mean_mark(measured?.is_uncertain(scope));
    Some(format!(
        "{sign}{}",
        units::amount(measured?.per_call(scope)?)
    ))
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
