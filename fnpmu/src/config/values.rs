//! Parsers for the values in the configuration file.

use std::ops::RangeInclusive;
use std::time::Duration;

use clap::ValueEnum;
use strum::VariantArray;

use super::Budget;
use crate::code::ExitChoice;
use crate::model::SplitBy;
use crate::text::time::{BadDuration, parse_duration};
use crate::yaml::{Problem, Value, boolean};

/// The labels that fnpmu's own series have, beside those of `split_by`.
const OWN_LABELS: [&str; 7] = [
    "target", "object", "function", "event", "reason", "pattern", "le",
];

/// Parses a list whose items can hold no commas, so that `a, b` counts as two items.
pub fn words<T>(
    list: &Value,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, Problem> {
    let mut words = Vec::new();
    for item in list.items() {
        for word in item.text()?.split(',') {
            words.push(parse(word.trim()).map_err(|why| item.problem(why))?);
        }
    }
    Ok(words)
}

pub fn exit_probe(text: &str) -> Result<ExitChoice, String> {
    ExitChoice::from_str(text, true).map_err(|_| "choose auto, uretprobe or ret".into())
}

pub fn number(text: &str, range: RangeInclusive<usize>) -> Result<usize, String> {
    let (least, most) = (range.start(), range.end());
    match text.replace('_', "").parse() {
        Ok(number) if range.contains(&number) => Ok(number),
        _ => Err(format!(
            "`{text}` is not a whole number from {least} to {most}"
        )),
    }
}

pub fn budget(text: &str) -> Result<Budget, String> {
    // A program that rewrites the file as YAML 1.1 turns `off` into `false`.
    if text == "false" {
        return Ok(Budget::OFF);
    }
    text.parse()
        .map_err(|why| format!("`{text}` is not a budget: {why}"))
}

/// Parses `expire_after`, where `None` is never.
pub fn expiry(text: &str, warn: impl FnOnce(String)) -> Result<Option<Duration>, String> {
    let mut parsed = parse_duration(text);
    // Format 1 of the file has M for months.
    if parsed == Err(BadDuration::Ambiguous) {
        warn(format!(
            "this is read as months, but {}",
            BadDuration::Ambiguous
        ));
        parsed = parse_duration(&text.replace('M', "months"));
    }
    match parsed {
        Ok(time) if time >= Duration::from_secs(1) => Ok(Some(time)),
        _ if boolean(text) == Ok(false) => Ok(None),
        _ => Err(format!(
            "`{text}` is not a time from 1s to 10 years, such as 30m or 2h, or off"
        )),
    }
}

pub fn label_name(name: &str) -> Result<String, String> {
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_word || name.starts_with("__") || name.starts_with(|c: char| c.is_ascii_digit()) {
        Err(format!(
            "`{name}` cannot name a label: use letters, digits and _, and start with a letter"
        ))
    } else if OWN_LABELS.contains(&name) || SplitBy::VARIANTS.iter().any(|by| by.into_str() == name)
    {
        Err(format!(
            "fnpmu sets the label `{name}` itself: choose another name"
        ))
    } else {
        Ok(name.to_owned())
    }
}
