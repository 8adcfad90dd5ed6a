//! The JSON of `diff`, `list`, `events`, `doctor`, `validate` or `overhead` as plain tables.

use itertools::Itertools;
use serde_json::Value;

use crate::text::units::{DASH, amount};
use crate::text::{Align, Table, printable, shorten};

/// Each list that those commands write has one of these fields in its rows.
const NAMING_FIELDS: [&str; 4] = ["function", "marker", "name", "entry"];

/// Draws each list of rows as a table, and then the plain values. Returns `None` if there is no
/// such list, as in JSON that is not fnpmu's.
pub fn render(json: &Value, width: usize) -> Option<String> {
    let fields = Vec::from_iter(json.as_object().into_iter().flatten());
    let lists = [json].into_iter().chain(fields.iter().map(|(_, it)| *it));
    let tables = lists
        .filter_map(|it| table(it.as_array()?, width))
        .flatten();
    let mut blocks = Vec::from_iter(tables.map(|it| it.to_string()));
    (!blocks.is_empty()).then_some(())?;
    let line = |(name, value): &(&String, &Value)| {
        Some(format!(
            "{}\n",
            printable(&format!("{name}: {}", cell(value)?))
        ))
    };
    blocks.push(
        fields
            .iter()
            .filter(|(name, _)| *name != "format")
            .filter_map(line)
            .collect(),
    );
    Some(blocks.iter().filter(|it| !it.is_empty()).join("\n"))
}

fn table(rows: &[Value], width: usize) -> Option<Vec<Table>> {
    let first = NAMING_FIELDS
        .into_iter()
        .find(|it| rows.first().is_some_and(|row| row[it].is_string()))?;
    let fields = rows.iter().flat_map(Value::as_object).flatten();
    let plain = fields
        .filter(|(_, value)| cell(value).is_some())
        .map(|(name, _)| name.as_str());
    let columns = Vec::from_iter([first].into_iter().chain(plain).unique());
    let mut table = Table::new(columns.iter().map(|it| (it, Align::Left)));
    for row in rows {
        table.row(
            columns
                .iter()
                .map(|it| shorten(&cell(&row[it]).unwrap_or(DASH.into()), width / 2)),
        );
    }
    Some(table.fold(width, 0))
}

fn cell(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) if number.is_f64() => number.as_f64().map(amount),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Array(items) if !items.is_empty() => Some(
            items
                .iter()
                .map(cell)
                .collect::<Option<Vec<_>>>()?
                .join(", "),
        ),
        _ => None,
    }
}
