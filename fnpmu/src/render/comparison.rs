//! A comparison as a table and as JSON.

use itertools::Itertools;
use serde_json::{Value, json};

use super::cells::{mean_mark, or_dash, time_text};
use super::groups::key_lines;
use super::summary::UNCERTAIN_NOTE;
use crate::model::FORMAT;
use crate::model::comparison::{Comparison, GroupChange, Line, Quantity, Verdict};
use crate::text::units::{self, counted};
use crate::text::{Align, Table, printable, shorten};

const NAME_WIDTH: usize = 48;

pub fn table(comparison: &Comparison) -> String {
    let left = |title| (title, Align::Left);
    let numbers = ["old", "new", "change", "at least", "at most"].map(|it| (it, Align::Right));
    let columns = [left("Per call"), left("event")].into_iter().chain(numbers);
    let mut table = Table::new(columns.chain([left("")]));
    let mut above = None;
    for line in &comparison.lines {
        let amount = |value, is_uncertain| amount(&line.quantity, mean_mark(is_uncertain), value);
        let bounds = line.change.and_then(|change| change.bounds);
        let numbers = [
            line.change
                .map(|change| amount(change.old, change.uncertain[0])),
            line.change
                .map(|change| amount(change.new, change.uncertain[1])),
            line.change.map(|change| signed(change.share)),
            bounds.map(|[low, _]| signed(low)),
            bounds.map(|[_, high]| signed(high)),
        ];
        let name = match above.replace(&line.function) == Some(&line.function) {
            true => String::new(),
            false => shorten(&line.function, NAME_WIDTH),
        };
        let cells = numbers.map(or_dash);
        let lead = [name, line.quantity.to_string()].into_iter();
        table.row(lead.chain(cells).chain([remark(line).to_owned()]));
    }

    let mut notes = Vec::new();
    let mut changes = comparison.lines.iter().filter_map(|line| line.change);
    if changes.any(|change| change.uncertain.contains(&true)) {
        notes.push(format!("{UNCERTAIN_NOTE}\n"));
    }
    for name in &comparison.appeared {
        notes.push(format!("Appeared: {}\n", printable(name)));
    }
    for name in &comparison.vanished {
        notes.push(format!("Vanished: {}\n", printable(name)));
    }
    notes.extend(conclusion(comparison).map(|sentence| sentence + "\n"));
    let table = match comparison.lines.is_empty() {
        true => "The two reports have no called function with an event in common.\n".to_owned(),
        false => table.to_string(),
    };
    let gap = if notes.is_empty() { "" } else { "\n" };
    format!(
        "{table}{}{gap}{}",
        groups(&comparison.groups),
        notes.concat()
    )
}

fn amount(quantity: &Quantity, sign: &str, value: f64) -> String {
    match quantity {
        Quantity::Event(name) if !units::is_clock(name) => {
            format!("{sign}{}", units::amount(value))
        }
        _ => time_text(sign, value),
    }
}

/// Draws a table for each function and quantity whose groups have moved.
fn groups(changes: &[GroupChange]) -> String {
    let alike = changes.chunk_by(|a, b| (&a.function, &a.quantity) == (&b.function, &b.quantity));
    let table = |changes: &[GroupChange]| {
        let GroupChange {
            function,
            quantity,
            key,
            ..
        } = &changes[0];
        let numbers = ["effect", "old", "new", "old calls", "new calls"]
            .map(|it| (it.to_owned(), Align::Right));
        let keys = shorten(&key.0.keys().join(", "), NAME_WIDTH);
        let mut table = Table::new(numbers.into_iter().chain([(keys, Align::Left)]));
        for change in changes {
            let sign = if change.effect < 0.0 { "-" } else { "+" };
            let [old, new] = change
                .per_call
                .map(|it| or_dash(it.map(|it| amount(quantity, "", it))));
            let [old_calls, new_calls] = change.share_of_calls.map(units::percent);
            let mut cells = [
                amount(quantity, sign, change.effect.abs()),
                old,
                new,
                old_calls,
                new_calls,
            ];
            for line in key_lines(&change.key, NAME_WIDTH) {
                table.row(std::mem::take(&mut cells).into_iter().chain([line]));
            }
        }
        let (function, quantity) = (shorten(function, NAME_WIDTH), quantity.to_string());
        format!(
            "\nWhat moved {} per call in {function}\n{table}",
            printable(&quantity)
        )
    };
    alike.map(table).collect()
}

fn signed(share: f64) -> String {
    match share * 100.0 {
        f64::INFINITY => "+inf".to_owned(),
        -0.05..0.05 => "0.0%".to_owned(),
        percent => format!("{percent:+.1}%"),
    }
}

fn remark(line: &Line) -> &'static str {
    match (line.verdict, line.change.map(|change| change.bounds)) {
        (_, None) => "not measured",
        (_, Some(None)) => "spread unknown",
        (Some(Verdict::Regression), _) => "REGRESSION",
        (Some(Verdict::CannotTell), _) => "too noisy",
        (Some(Verdict::Pass), _) => "ok",
        (None, _) => "",
    }
}

fn conclusion(comparison: &Comparison) -> Option<String> {
    let (verdict, limit) = comparison.verdict().zip(comparison.limit)?;
    let limit = format!("{}%", (limit * 1e8).round() / 1e6);
    let lines = comparison.lines.iter();
    let alike = lines.filter(|line| line.verdict == Some(verdict)).count();
    let values = counted(alike as u64, "value");
    Some(match verdict {
        Verdict::Pass => format!("No regression: nothing rose by more than {limit}."),
        Verdict::Regression => format!("Regression: {values} rose by more than {limit}."),
        Verdict::CannotTell if !comparison.vanished.is_empty() => format!(
            "Cannot tell: {} vanished. To judge the others, name them with -f.",
            counted(comparison.vanished.len() as u64, "function")
        ),
        Verdict::CannotTell if alike == 0 => "Cannot tell: there is nothing to judge.".into(),
        Verdict::CannotTell => format!(
            "Cannot tell: {values} may or may not have risen by more than {limit}.\n\
             Measure more runs with stat --repeat, or judge less with -e and -f."
        ),
    })
}

/// Builds the JSON form, in which an unknown or infinite value is `null`.
pub fn to_json(comparison: &Comparison) -> Value {
    let changes = comparison.lines.iter().map(|line| {
        json!({
            "function": line.function,
            "event": line.quantity.to_string(),
            "old": line.change.map(|change| change.old),
            "new": line.change.map(|change| change.new),
            "change": line.change.map(|change| change.share),
            "bounds": line.change.and_then(|change| change.bounds),
            "verdict": line.verdict,
        })
    });
    let groups = comparison.groups.iter().map(|group| {
        json!({
            "function": group.function,
            "key": group.key,
            "event": group.quantity.to_string(),
            "old": group.per_call[0],
            "new": group.per_call[1],
            "share_of_calls": group.share_of_calls,
            "effect": group.effect,
        })
    });
    json!({
        "format": FORMAT,
        "groups": groups.collect::<Vec<_>>(),
        "fail_above": comparison.limit,
        "verdict": comparison.verdict(),
        "changes": changes.collect::<Vec<_>>(),
        "appeared": comparison.appeared,
        "vanished": comparison.vanished,
        "warnings": comparison.warnings,
    })
}
