//! The kinds of value that keys take.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::Budget;
use crate::suggest::nearest;
use crate::yaml::{Node, Problem};

/// Ends a message about `typed`, which is none of `known`.
pub fn choices(typed: &str, known: &[&str]) -> String {
    match nearest(typed, known.iter().copied()).first() {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("choose from {}", known.join(", ")),
    }
}

impl Node {
    pub(super) fn parsed<T, E: Display>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, Problem> {
        parse(self.text()?).map_err(|why| self.place.problem(why))
    }

    /// A list whose items hold no commas, so that `a, b` is two of them.
    pub(super) fn words<T>(
        &self,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>, Problem> {
        let mut words = Vec::new();
        for item in self.items() {
            for word in item.text()?.split(',') {
                words.push(parse(word.trim()).map_err(|why| item.place.problem(why))?);
            }
        }
        Ok(words)
    }
}

pub fn one_of<T: Copy>(
    word: &str,
    all: &[T],
    name: impl Fn(T) -> &'static str,
) -> Result<T, String> {
    let names: Vec<_> = all.iter().map(|choice| name(*choice)).collect();
    match names
        .iter()
        .position(|name| name.eq_ignore_ascii_case(word))
    {
        Some(index) => Ok(all[index]),
        None => Err(format!(
            "`{word}` is not known here: {}",
            choices(word, &names)
        )),
    }
}

pub fn boolean(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(format!("`{text}` is neither true nor false")),
    }
}

pub fn number(text: &str, range: RangeInclusive<usize>) -> Result<usize, String> {
    let parsed = text.replace('_', "").parse().ok();
    parsed
        .filter(|number| range.contains(number))
        .ok_or_else(|| {
            format!(
                "`{text}` is not a whole number from {} to {}",
                range.start(),
                range.end()
            )
        })
}

/// A flag's name says that it takes a percentage. In a file, 0.01 could as well be a share.
pub fn budget(text: &str) -> Result<Budget, String> {
    // What programs that write YAML 1.1 make of `off`.
    if text == "false" {
        return Ok(Budget::OFF);
    }
    if text.parse::<f64>().is_ok() {
        return Err(format!(
            "`{text}` could be a share or a percentage: write it as in 1%, or off"
        ));
    }
    text.parse()
        .map_err(|why| format!("`{text}` is not a budget: {why}"))
}

pub fn lifetime(text: &str) -> Result<Option<Duration>, String> {
    const LIMITS: RangeInclusive<Duration> =
        Duration::from_secs(1)..=Duration::from_hours(3653 * 24);
    match humantime::parse_duration(text) {
        Ok(time) if LIMITS.contains(&time) => Ok(Some(time)),
        _ if boolean(text) == Ok(false) => Ok(None),
        _ => Err(format!(
            "`{text}` is not a time from 1s to 10 years, such as 30m or 2h, or off"
        )),
    }
}
