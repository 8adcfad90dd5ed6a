//! What `list` prints.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;

use crate::binary::Object;
use crate::command::notices;
use crate::model::listing::{ListedFunction, ListedRegion};
use crate::plan::list_markers;
use crate::render::listing;
use crate::text::printable;
use crate::text::units::counted;

#[derive(serde::Serialize)]
#[serde(untagged)]
pub enum Row<'a> {
    Function(&'a ListedFunction),
    Region(&'a ListedRegion),
}

/// Advice that is part of one of the `errors` is left to that.
pub fn show_functions(rows: &[ListedFunction], errors: &[String]) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    write!(io::stdout(), "{}", listing::functions(rows))?;
    notices::say(&summary(rows));
    let advised = rows
        .iter()
        .filter_map(|row| Some((&row.function, row.advice.as_ref()?)));
    let advised: BTreeSet<_> = advised.collect();
    for (function, advice) in &advised {
        if !errors.iter().any(|error| error.contains(*advice)) {
            say_about(function, advice);
        }
    }
    if advised.is_empty()
        && rows
            .iter()
            .filter(|row| row.inlined_sites.is_some())
            .count()
            > 1
    {
        notices::say("name an inlined function with -f to get the --region that measures it");
    }
    Ok(())
}

pub fn show_regions(rows: &[ListedRegion], after_table: bool) -> Result<()> {
    if rows.iter().any(|row| row.skipped.is_none()) {
        let gap = if after_table { "\n" } else { "" };
        write!(io::stdout(), "{gap}{}", listing::regions(rows))?;
    }
    for row in rows {
        for note in &row.notes {
            say_about(&row.function, note);
        }
    }
    Ok(())
}

fn say_about(name: &str, text: &str) {
    for line in format!("{}: {text}", printable(name)).lines() {
        notices::say(&printable(line));
    }
}

pub fn show_markers(objects: &[Arc<Object>], json: bool) -> Result<ExitCode> {
    let rows = list_markers(objects);
    if json {
        io::stdout().write_all(crate::render::json(&rows, true)?.as_bytes())?;
    } else if rows.is_empty() {
        notices::say("no markers: a program gets them from the macros of <sys/sdt.h>");
    } else {
        write!(io::stdout(), "{}", listing::markers(&rows))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn summary(rows: &[ListedFunction]) -> String {
    let mut kinds = BTreeMap::<String, u64>::new();
    for row in rows {
        let kind = match &row.skipped {
            Some(kind) => format!("skipped ({kind})"),
            None => row.exit_probe.unwrap_or_default().to_string(),
        };
        *kinds.entry(kind).or_default() += 1;
    }
    let kinds: Vec<_> = kinds
        .iter()
        .map(|(kind, count)| format!("{count} {kind}"))
        .collect();
    format!(
        "{}: {}",
        counted(rows.len() as u64, "function"),
        kinds.join(", ")
    )
}
