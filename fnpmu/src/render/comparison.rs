//! A comparison as a table and as JSON.

use itertools::Itertools;
use serde_json::{Value, json};

use super::cells::{amount_text, mean_mark, or_dash};
use super::groups::{STACK_LINES, key_lines};
use super::notes::list;
use crate::model::FORMAT;
use crate::model::comparison::{Comparison, GroupChange, Line, Per, Quantity, Verdict};
use crate::text::units::{self, counted};
use crate::text::{Align, Table, paragraph, printable, shorten, shorten_apart};

const NAME_WIDTH: usize = 48;
const LEAST_NAME_WIDTH: usize = 20;
/// About what the columns after the name take.
const OTHER_COLUMNS: usize = 72;
const ESTIMATE_NOTE: &str = "~ marks an estimate and ≥ a lower bound, since only some calls were measured: raise --max-overhead, or measure for longer.";
const NOTHING: &str = "The two reports have no called function with an event in common.";

/// Without a limit, a change of the calls by more than this share is pointed out.
const NOTABLE_CHANGE: f64 = 0.1;

/// The verdict, the table and the notes.
pub fn text(comparison: &Comparison, width: usize) -> String {
    let names = (width.saturating_sub(OTHER_COLUMNS)).clamp(LEAST_NAME_WIDTH, 2 * NAME_WIDTH);
    let sentences =
        |all: Vec<String>| String::from_iter(all.iter().map(|it| paragraph(it, width, "")));
    let blocks = [
        sentences(conclusion(comparison, &|name| shorten(name, NAME_WIDTH))),
        table(comparison, names).map_or(format!("{NOTHING}\n"), |it| it.to_string())
            + &groups(&comparison.groups, width),
        sentences(notes(comparison, &|name| printable(name).into_owned())),
    ];
    blocks.iter().filter(|it| !it.is_empty()).join("\n")
}

/// The same for a pull request.
pub fn markdown(comparison: &Comparison) -> String {
    let code = |name: &str| format!("`{}`", shorten(name, 2 * NAME_WIDTH).replace('`', "'"));
    let table =
        table(comparison, 2 * NAME_WIDTH).map_or(format!("{NOTHING}\n"), |it| it.markdown(2));
    let sentences = |all: Vec<String>| all.into_iter().map(|it| it.replace('~', "\\~") + "\n");
    let blocks = sentences(conclusion(comparison, &code)).chain([table]);
    blocks.chain(sentences(notes(comparison, &code))).join("\n")
}

fn basis(comparison: &Comparison, show: &dyn Fn(&str) -> String) -> String {
    match &comparison.per {
        None => "call".into(),
        Some(Per::Run) => "run".into(),
        Some(Per::Function(name)) => format!("call of {}", show(name)),
    }
}

fn table(comparison: &Comparison, name_width: usize) -> Option<Table> {
    let functions = Vec::from_iter(comparison.lines.iter().map(|it| &it.function));
    let title = match comparison.per {
        None => "Per call",
        Some(Per::Run) => "Per run",
        Some(Per::Function(_)) => "Per request",
    };
    let left = |title| (title, Align::Left);
    let numbers = ["old", "new", "change", "at least", "at most"].map(|it| (it, Align::Right));
    let columns = [left(title), left("event")].into_iter().chain(numbers);
    let mut table = Table::new(columns.chain([left("")]));
    let mut above = None;
    for (line, name) in comparison
        .lines
        .iter()
        .zip(shorten_apart(&functions, name_width))
    {
        let side = |side: usize| {
            let change = line.change?;
            let sign = if change.is_lower_bound[side] {
                "≥"
            } else {
                mean_mark(change.uncertain[side])
            };
            Some(amount(&line.quantity, sign, [change.old, change.new][side]))
        };
        let bounds = line.change.and_then(|change| change.bounds);
        let numbers = [
            side(0),
            side(1),
            line.change
                .filter(|it| it.is_lower_bound == [false; 2])
                .map(|change| signed(change.share)),
            bounds.map(|[low, _]| signed(low)),
            bounds.map(|[_, high]| signed(high)),
        ];
        let name = match above.replace(&line.function) == Some(&line.function) {
            true => String::new(),
            false => name,
        };
        let cells = numbers.map(or_dash);
        let is_whole = line.quantity == Quantity::Calls && comparison.per.is_none();
        let lead = [
            name,
            if is_whole {
                "calls per run".into()
            } else {
                line.quantity.to_string()
            },
        ]
        .into_iter();
        table.row(lead.chain(cells).chain([remark(line).to_owned()]));
    }
    (!functions.is_empty()).then_some(table)
}

fn notes(comparison: &Comparison, show: &dyn Fn(&str) -> String) -> Vec<String> {
    let mut changes = comparison.lines.iter().filter_map(|line| line.change);
    let has_estimates = changes.any(|change| change.uncertain.contains(&true));
    let mut notes = Vec::from_iter(has_estimates.then(|| ESTIMATE_NOTE.to_owned()));
    notes.extend(
        comparison
            .appeared
            .iter()
            .map(|it| format!("Appeared: {}", show(it))),
    );
    notes.extend(
        comparison
            .vanished
            .iter()
            .map(|it| format!("Vanished: {}", show(it))),
    );
    notes
}

fn amount(quantity: &Quantity, sign: &str, value: f64) -> String {
    match quantity {
        Quantity::Calls if value.fract() == 0.0 => format!("{sign}{}", units::count(value as u64)),
        Quantity::Calls => format!("{sign}{}", units::amount(value)),
        Quantity::Event(name) => amount_text(sign, Some(name), value),
        Quantity::WallNs | Quantity::CpuNs => amount_text(sign, None, value),
    }
}

/// Draws a table for each function and quantity whose groups have moved.
fn groups(changes: &[GroupChange], width: usize) -> String {
    let room = width.saturating_sub(NAME_WIDTH).max(LEAST_NAME_WIDTH);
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
        let keys = shorten(&key.0.keys().join(", "), room);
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
            for line in key_lines(&change.key, room, STACK_LINES) {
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
        1000.0.. => format!("×{}", units::amount(share + 1.0)),
        -0.05..0.05 => "0.0%".to_owned(),
        percent => format!("{percent:+.1}%"),
    }
}

fn remark(line: &Line) -> &'static str {
    match (line.verdict, line.change.map(|change| change.bounds)) {
        (_, None) => "not measured",
        (None, _) if line.quantity == Quantity::Calls => "",
        (_, Some(None)) => "spread unknown",
        (Some(Verdict::Regression), _) => "REGRESSION",
        (Some(Verdict::CannotTell), _) => "too noisy",
        (Some(Verdict::Pass), _) => "ok",
        (None, _) => "",
    }
}

/// The verdict with what it has judged, and a change of the calls that it has not.
fn conclusion(comparison: &Comparison, show: &dyn Fn(&str) -> String) -> Vec<String> {
    let judged = comparison
        .judged
        .iter()
        .map(|it| show(&it.to_string()))
        .join(", ");
    let judged = format!(" Judged per {}: {judged}.", basis(comparison, show));
    let mut sentences = Vec::from_iter(verdict(comparison).map(|it| it + &judged));
    let moved = comparison.lines.iter().filter_map(|line| {
        let is_unjudged =
            line.quantity == Quantity::Calls && comparison.per.is_none() && line.verdict.is_none();
        let change = line.change.filter(|_| is_unjudged)?;
        let share = change
            .bounds
            .filter(|[low, high]| low * high > 0.0)
            .map(|_| change.share)?;
        (share.abs() > comparison.limit.unwrap_or(NOTABLE_CHANGE))
            .then(|| format!("{} {}", show(&line.function), signed(share)))
    });
    let moved = Vec::from_iter(moved);
    sentences.extend((!moved.is_empty()).then(|| {
        format!(
            "The calls have changed: {}. To compare totals, add --per run or --per FUNCTION.",
            list(moved.into_iter())
        )
    }));
    sentences
}

fn verdict(comparison: &Comparison) -> Option<String> {
    let (verdict, limit) = comparison.verdict().zip(comparison.limit)?;
    let limit = format!("{}%", (limit * 1e8).round() / 1e6);
    let lines = comparison.lines.iter();
    let alike = lines.filter(|line| line.verdict == Some(verdict)).count();
    let values = counted(alike as u64, "value");
    Some(match verdict {
        Verdict::Pass => format!("No regression: no judged value rose by more than {limit}."),
        Verdict::Regression => format!("Regression: {values} rose by more than {limit}."),
        Verdict::CannotTell if !comparison.vanished.is_empty() => format!(
            "Cannot tell: {} vanished. To judge the others, name them with -f.",
            counted(comparison.vanished.len() as u64, "function")
        ),
        Verdict::CannotTell if alike == 0 => "Cannot tell: there is nothing to judge.".into(),
        Verdict::CannotTell => format!(
            "Cannot tell: {values} may or may not have risen by more than {limit}. \
             Measure more runs with stat --repeat, or judge less with -e and -f."
        ),
    })
}

/// Builds the JSON form, in which an unknown or infinite value is `null`.
pub fn to_json(comparison: &Comparison) -> Value {
    let change = |line: &Line| {
        json!({
            "function": line.function,
            "event": line.quantity.to_string(),
            "old": line.change.map(|change| change.old),
            "new": line.change.map(|change| change.new),
            "change": line.change.map(|change| change.share),
            "bounds": line.change.and_then(|change| change.bounds),
            "verdict": line.verdict,
        })
    };
    let (calls, changes): (Vec<_>, Vec<_>) = comparison
        .lines
        .iter()
        .partition(|it| it.quantity == Quantity::Calls);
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
        "per": match &comparison.per {
            Some(Per::Function(name)) => Some(name.as_str()),
            per => per.as_ref().map(|_| "run"),
        },
        "judged": Vec::from_iter(comparison.judged.iter().map(ToString::to_string)),
        "changes": Vec::from_iter(changes.into_iter().map(change)),
        "calls": Vec::from_iter(calls.into_iter().map(change)),
        "appeared": comparison.appeared,
        "vanished": comparison.vanished,
        "warnings": comparison.warnings,
    })
}
