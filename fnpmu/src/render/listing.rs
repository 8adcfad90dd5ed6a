//! The tables of `fnpmu list`.

use crate::model::listing::{ListedFunction, ListedMarker, ListedRegion, NAME_COLUMNS};
use crate::text::{Align, Table, shorten, units};

pub fn functions(rows: &[ListedFunction]) -> Table {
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
        ("cost/call", Align::Right),
        ("why", Align::Left),
    ]);
    let mut table = Table::new(columns);
    for row in rows {
        let dash = || units::DASH.to_owned();
        let mut cells = vec![
            shorten(&row.function, NAME_COLUMNS),
            row.label.clone(),
            row.address.clone().unwrap_or_else(dash),
        ];
        let source = row
            .source
            .as_deref()
            .and_then(|source| source.rsplit('/').next());
        cells.extend(has_source.then(|| source.map_or_else(dash, str::to_owned)));
        cells.push(
            row.entry
                .as_ref()
                .map_or_else(dash, |site| format!("{} {}", site.instruction, site.place)),
        );
        cells.push(exit_text(row));
        cells.push(show_cost(row.expected_cost_ns));
        cells.push(match row.inlined_sites.filter(|_| row.address.is_some()) {
            Some(sites) => {
                let sites = units::counted(sites, "inlined call site");
                format!("{}; misses {sites}", row.reason)
            }
            None => row.reason.clone(),
        });
        table.row(cells);
    }
    table
}

fn exit_text(row: &ListedFunction) -> String {
    const SHOWN: usize = 3;
    let mut text = row
        .exit_probe
        .map_or("skipped".into(), |kind| kind.to_string());
    for site in row.returns.iter().take(SHOWN) {
        text += &format!(" {}{}", site.place, if site.cut { "(cut)" } else { "" });
    }
    if row.returns.len() > SHOWN {
        text += &format!(" and {} more", row.returns.len() - SHOWN);
    }
    text
}

/// A line for each site.
pub fn regions(rows: &[ListedRegion]) -> Table {
    let left = |name| (name, Align::Left);
    let mut table = Table::new(vec![
        left("region"),
        left("object"),
        ("cost/pass", Align::Right),
        left("end"),
        ("address", Align::Right),
        left("place"),
        left("instruction"),
    ]);
    for row in rows {
        let mut head = [
            shorten(&row.function, NAME_COLUMNS),
            row.label.clone(),
            show_cost(row.expected_cost_ns),
        ];
        for site in &row.sites {
            let cells = [&site.end, &site.address, &site.place, &site.instruction];
            table.row(
                std::mem::take(&mut head)
                    .into_iter()
                    .chain(cells.map(String::clone))
                    .collect::<Vec<_>>(),
            );
        }
    }
    table
}

pub fn markers(rows: &[ListedMarker]) -> Table {
    let names = ["marker", "object", "place", "source", "note"];
    let mut table = Table::new(names.map(|name| (name, Align::Left)).to_vec());
    for row in rows {
        let source = row
            .source
            .as_deref()
            .and_then(|path| path.rsplit('/').next());
        let note = match (&row.reason, row.semaphore) {
            (Some(reason), _) => format!("cannot be probed: {reason}"),
            (None, true) => "has a semaphore".into(),
            (None, false) => String::new(),
        };
        let source = source.unwrap_or(units::DASH).to_owned();
        table.row(vec![
            row.marker.clone(),
            row.label.clone(),
            row.place.clone(),
            source,
            note,
        ]);
    }
    table
}

fn show_cost(ns: Option<u64>) -> String {
    ns.map_or(units::DASH.to_owned(), |ns| {
        format!("~{:.1} µs", ns as f64 / 1e3)
    })
}
