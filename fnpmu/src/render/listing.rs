//! The tables of `fnpmu list`.

use itertools::Itertools;

use super::cells::or_dash;
use crate::model::file_name;
use crate::model::listing::{CostSource, ListedFunction, ListedMarker, ListedRegion, NAME_COLUMNS};
use crate::text::{Align, Table, shorten, shorten_apart};

/// Draws the functions in full, or without their instructions if that takes more than `width`.
/// Returns whether it is in full too.
pub fn functions(rows: &[ListedFunction], source: CostSource, width: usize) -> (Table, bool) {
    let full = in_full(rows, source);
    if full.spans().last().is_some_and(|last| last.end <= width) {
        return (full, true);
    }
    let has_objects = !rows.iter().map(|row| &row.label).all_equal();
    let mut columns = vec![("function", Align::Left)];
    columns.extend(has_objects.then_some(("object", Align::Left)));
    columns.extend([
        (cost_heading(source, "cost/call"), Align::Right),
        ("exit", Align::Left),
        ("source", Align::Left),
    ]);
    let mut table = Table::new(columns);
    for (row, name) in rows.iter().zip(names(rows, width * 2 / 5)) {
        let mut cells = vec![name];
        cells.extend(has_objects.then(|| shorten(&row.label, width / 6)));
        let exit = row
            .skipped
            .as_ref()
            .map_or(row.exit_kind().to_string(), |_| "skipped".into());
        let place = row
            .source
            .as_deref()
            .map(file_name)
            .or(row.address.as_deref());
        cells.extend([
            cost_cell(row.expected_cost_ns),
            exit,
            or_dash(place.map(|it| shorten(it, width / 4))),
        ]);
        table.row(cells);
    }
    (table, false)
}

fn names(rows: &[ListedFunction], width: usize) -> impl Iterator<Item = String> {
    let names = shorten_apart(&Vec::from_iter(rows.iter().map(|row| &row.function)), width);
    names
        .into_iter()
        .zip(rows)
        .map(|(name, row)| name + &super::code::tags(&row.code))
}

fn in_full(rows: &[ListedFunction], source: CostSource) -> Table {
    let has_source = rows.iter().any(|row| row.source.is_some());
    let mut columns = vec![
        ("function", Align::Left),
        ("object", Align::Left),
        ("address", Align::Right),
    ];
    columns.extend(has_source.then_some(("source", Align::Left)));
    columns.extend([
        ("entry", Align::Left),
        ("exit", Align::Left),
        (cost_heading(source, "cost/call"), Align::Right),
        ("why", Align::Left),
    ]);
    let mut table = Table::new(columns);
    for (row, name) in rows.iter().zip(names(rows, NAME_COLUMNS)) {
        let mut cells = vec![name, row.label.clone(), or_dash(row.address.clone())];
        cells.extend(has_source.then(|| source_cell(row.source.as_deref())));
        let entry = row.entry.as_ref();
        let entry = entry.map(|site| {
            let kind = if site.emulated { "emulated" } else { "stepped" };
            format!("{kind}: {} {}", site.instruction, site.place)
        });
        cells.push(or_dash(entry));
        cells.push(exit_text(row));
        cells.push(cost_cell(row.expected_cost_ns));
        cells.push(row.reason.clone());
        table.row(cells);
    }
    table
}

fn exit_text(row: &ListedFunction) -> String {
    const SHOWN: usize = 3;
    let mut text = row.exit_kind().to_string();
    let sites = row.returns.iter().take(SHOWN).map(|site| {
        let cut = if site.cut { "(cut)" } else { "" };
        format!("{} {}{cut}", site.instruction, site.place)
    });
    if !row.returns.is_empty() {
        text += &format!(": {}", Vec::from_iter(sites).join(", "));
    }
    if row.returns.len() > SHOWN {
        text += &format!(" and {} more", row.returns.len() - SHOWN);
    }
    text
}

/// Draws a row for each site of each region.
pub fn regions(rows: &[ListedRegion], source: CostSource) -> Table {
    let left = |name| (name, Align::Left);
    let mut table = Table::new(vec![
        left("region"),
        left("object"),
        (cost_heading(source, "cost/pass"), Align::Right),
        left("end"),
        ("address", Align::Right),
        left("place"),
        left("instruction"),
    ]);
    for row in rows {
        let mut head = [
            shorten(&row.function, NAME_COLUMNS),
            row.label.clone(),
            cost_cell(row.expected_cost_ns),
        ];
        for site in &row.sites {
            let cells = [&site.end, &site.address, &site.place, &site.instruction];
            table.row(std::mem::take(&mut head).iter().chain(cells));
        }
    }
    table
}

pub fn markers(rows: &[ListedMarker]) -> Table {
    let names = ["marker", "object", "place", "source", "note"];
    let mut table = Table::new(names.map(|name| (name, Align::Left)).to_vec());
    for row in rows {
        let note = match (&row.reason, row.semaphore) {
            (Some(reason), _) => format!("cannot be probed: {reason}"),
            (None, true) => "has a semaphore".into(),
            (None, false) => String::new(),
        };
        let source = source_cell(row.source.as_deref());
        table.row([&row.marker, &row.label, &row.place, &source, &note]);
    }
    table
}

fn source_cell(source: Option<&str>) -> String {
    or_dash(source.map(|path| file_name(path).to_owned()))
}

fn cost_heading(source: CostSource, calibrated: &'static str) -> &'static str {
    match source {
        CostSource::Calibrated => calibrated,
        CostSource::Typical => "typical cost",
    }
}

fn cost_cell(ns: Option<u64>) -> String {
    or_dash(ns.map(|ns| format!("~{:.1} µs", ns as f64 / 1e3)))
}
