//! Reads a JSON report by its documented names, with none of fnpmu's own types.

use std::fmt::{self, Display};

use serde::Deserialize;
use serde_json::Value;

pub struct Report {
    pub json: Value,
}

/// A function, or one thread's part of it. Its `Display` is its JSON, for failure messages.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub json: &'a Value,
}

/// One event in a row.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Count {
    pub calls: u64,
    pub total: u64,
    #[serde(rename = "self")]
    pub own: u64,
    pub corrected: Option<u64>,
    pub corrected_self: Option<u64>,
}

impl Report {
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        match serde_json::from_str(text) {
            Ok(json) => Self { json },
            Err(error) => panic!("the report is not JSON ({error}):\n{text}"),
        }
    }

    #[track_caller]
    pub fn functions(&self) -> Vec<Row<'_>> {
        rows(&self.json, "functions")
    }

    /// The one row of this name.
    #[track_caller]
    pub fn function(&self, name: &str) -> Row<'_> {
        let mut found = self.functions();
        found.retain(|row| row.json["function"] == name);
        assert_eq!(found.len(), 1, "rows named {name} in {self}");
        found[0]
    }

    /// Why this function was skipped.
    #[track_caller]
    pub fn skipped(&self, name: &str) -> &str {
        let skipped = rows(&self.json, "skipped");
        match skipped.iter().find(|row| row.json["function"] == name) {
            Some(row) => row.text("reason"),
            None => panic!("{name} was not skipped in {self}"),
        }
    }
}

impl<'a> Row<'a> {
    #[track_caller]
    pub fn number(self, field: &str) -> u64 {
        match self.json[field].as_u64() {
            Some(number) => number,
            None => panic!("no number {field} in {self}"),
        }
    }

    #[track_caller]
    pub fn text(self, field: &str) -> &'a str {
        match self.json[field].as_str() {
            Some(text) => text,
            None => panic!("no text {field} in {self}"),
        }
    }

    #[track_caller]
    pub fn calls(self) -> u64 {
        self.number("calls")
    }

    #[track_caller]
    pub fn event(self, name: &str) -> Count {
        match Count::deserialize(&self.json["events"][name]) {
            Ok(count) => count,
            Err(_) => panic!("no count of {name} in {self}"),
        }
    }

    #[track_caller]
    pub fn dropped(self, reason: &str) -> u64 {
        match self.json["dropped"][reason].as_u64() {
            Some(calls) => calls,
            None => panic!("no drop reason {reason} in {self}"),
        }
    }

    /// Needs `--per-thread`.
    #[track_caller]
    pub fn threads(self) -> Vec<Row<'a>> {
        rows(self.json, "threads")
    }
}

impl Count {
    /// The raw total of a mean call.
    pub fn per_call(self) -> f64 {
        self.total as f64 / self.calls as f64
    }
}

/// Asserts that `found` is within `share` of `expected`: 0.001 is 0.1%.
#[track_caller]
pub fn assert_near(found: f64, expected: f64, share: f64, context: impl Display) {
    assert!(
        (found - expected).abs() <= expected * share,
        "{found} is not within {}% of {expected}: {context}",
        share * 100.0
    );
}

#[track_caller]
fn rows<'a>(json: &'a Value, key: &str) -> Vec<Row<'a>> {
    match json[key].as_array() {
        Some(items) => items.iter().map(|json| Row { json }).collect(),
        None => panic!("no list {key} in {}", Row { json }),
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Row { json: &self.json }.fmt(f)
    }
}

impl Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // A report of 100,000 threads would bury the message.
        write!(f, "{:.6000}", self.json.to_string())
    }
}
