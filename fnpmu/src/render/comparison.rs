//! A comparison as a table and as JSON.

use serde_json::{Value, json};

use crate::model::FORMAT;
use crate::model::comparison::{CLOCKS, Comparison, Line, Verdict};
use crate::text::units::{self, DASH, counted};
use crate::text::{Align, Table, printable, shorten};

const NAME_WIDTH: usize = 48;

pub fn table(comparison: &Comparison) -> String {
    let left = |title| (title, Align::Left);
    let numbers = ["old", "new", "change", "at least", "at most"].map(|it| (it, Align::Right));
    let columns = [left("Per call"), left("event")].into_iter().chain(numbers);
    let mut table = Table::new(columns.chain([left("")]));
    let mut above = None;
    for line in &comparison.lines {
        let amount = |value| match CLOCKS.contains(&line.quantity.as_str()) {
            true => units::nanoseconds(value),
            false => units::event_amount(&line.quantity, value),
        };
        let bounds = line.change.and_then(|change| change.bounds);
        let numbers = [
            line.change.map(|change| amount(change.old)),
            line.change.map(|change| amount(change.new)),
            line.change.map(|change| signed(change.share)),
            bounds.map(|[low, _]| signed(low)),
            bounds.map(|[_, high]| signed(high)),
        ];
        let name = match above.replace(&line.function) == Some(&line.function) {
            true => String::new(),
            false => shorten(&line.function, NAME_WIDTH),
        };
        let cells = numbers.map(|cell| cell.unwrap_or_else(|| DASH.to_owned()));
        let lead = [name, line.quantity.clone()].into_iter();
        table.row(lead.chain(cells).chain([remark(line).to_owned()]));
    }

    let mut notes = Vec::new();
    for (word, names) in [
        ("Appeared", &comparison.appeared),
        ("Vanished", &comparison.vanished),
    ] {
        notes.extend(
            names
                .iter()
                .map(|name| format!("{word}: {}\n", printable(name))),
        );
    }
    notes.extend(conclusion(comparison).map(|sentence| sentence + "\n"));
    let table = match comparison.lines.is_empty() {
        true => "The two reports have no called function with an event in common.\n".to_owned(),
        false => table.to_string(),
    };
    let gap = if notes.is_empty() { "" } else { "\n" };
    format!("{table}{gap}{}", notes.concat())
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
    let alike = (comparison.lines.iter()).filter(|line| line.verdict == Some(verdict));
    let values = counted(alike.clone().count() as u64, "value");
    Some(match verdict {
        Verdict::Pass => format!("No regression: nothing rose by more than {limit}."),
        Verdict::Regression => format!("Regression: {values} rose by more than {limit}."),
        Verdict::CannotTell if !comparison.vanished.is_empty() => format!(
            "Cannot tell: {} vanished. To judge the others, name them with -f.",
            counted(comparison.vanished.len() as u64, "function")
        ),
        Verdict::CannotTell if alike.count() == 0 => {
            "Cannot tell: there is nothing to judge.".into()
        }
        Verdict::CannotTell => format!(
            "Cannot tell: {values} may or may not have risen by more than {limit}.\n\
             Measure more runs with stat --repeat, or judge less with -e and -f."
        ),
    })
}

/// What is unknown or infinite is `null`.
pub fn to_json(comparison: &Comparison) -> Value {
    let word = |verdict| match verdict {
        Verdict::Pass => "pass",
        Verdict::CannotTell => "cannot_tell",
        Verdict::Regression => "regression",
    };
    let changes = comparison.lines.iter().map(|line| {
        json!({
            "function": line.function,
            "event": line.quantity,
            "old": line.change.map(|change| change.old),
            "new": line.change.map(|change| change.new),
            "change": line.change.map(|change| change.share),
            "bounds": line.change.and_then(|change| change.bounds),
            "verdict": line.verdict.map(word),
        })
    });
    json!({
        "format": FORMAT,
        "fail_above": comparison.limit,
        "verdict": comparison.verdict().map(word),
        "changes": changes.collect::<Vec<_>>(),
        "appeared": comparison.appeared,
        "vanished": comparison.vanished,
        "warnings": comparison.warnings,
    })
}
