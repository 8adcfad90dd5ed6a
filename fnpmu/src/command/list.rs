//! `fnpmu list`: the functions and regions that are selected, and how each would be probed.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::flags::{FunctionArgs, TargetArgs};
use crate::list::{Listing, hit_costs};
use crate::logging;
use crate::model::listing::{CostSource, ExitKind, ListedFunction, ListedMarker, ListedRegion};
use crate::output::Output;
use crate::render::{json, listing};
use crate::text::printable;
use crate::text::units::counted;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A program or library. Listing a file needs no privileges
    #[arg(value_name = "FILE", conflicts_with = "selector")]
    file: Option<PathBuf>,
    /// Show the USDT markers of the program and its libraries, for use in --region
    #[arg(long, conflicts_with_all = ["functions", "regions"])]
    markers: bool,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    functions: FunctionArgs,
}

#[derive(serde::Serialize)]
struct JsonRow<'a> {
    #[serde(flatten)]
    listed: Listed<'a>,
    cost_source: CostSource,
}

#[derive(serde::Serialize)]
#[serde(untagged)]
enum Listed<'a> {
    Function(&'a ListedFunction),
    Region(&'a ListedRegion),
}

pub fn run(mut args: Args) -> Result<()> {
    let busy = logging::Busy::with("reading symbols");
    // With no pattern, the program's own functions are wanted, not its libraries'.
    let only_program = args.functions.is_empty() && !args.markers;
    if only_program {
        args.functions.functions.push("*".into());
    }
    let request = args.functions.request()?;
    let mut listing = Listing::new(request, only_program, args.functions.debug_dirs);
    listing.search(args.file.as_deref(), args.target.selector()?)?;
    if args.markers {
        drop(busy);
        return show_markers(&listing.markers(), args.json);
    }
    let mut errors = listing.unmatched();
    let (costs, cost_source) = hit_costs();
    let (functions, regions) = (listing.functions(costs), listing.regions(costs));
    drop(busy);
    if args.json {
        let rows = functions.iter().map(Listed::Function);
        let rows = rows.chain(regions.iter().map(Listed::Region));
        let rows = Vec::from_iter(rows.map(|listed| JsonRow {
            listed,
            cost_source,
        }));
        io::stdout().write_all(json(&rows, true)?.as_bytes())?;
    } else {
        show_functions(&functions, cost_source)?;
        show_regions(&regions, cost_source, !functions.is_empty())?;
        if !(functions.is_empty() && regions.is_empty()) {
            logging::say(match cost_source {
                CostSource::Calibrated => {
                    "costs are measured on this machine, with two software events"
                }
                CostSource::Typical => {
                    "costs are typical ones: run this as root to measure this machine's"
                }
            });
        }
    }
    for note in &listing.notes {
        logging::say(note);
    }
    for region in &regions {
        if let Some(why) = &region.reason {
            errors.push(format!("{} cannot be probed: {why}", region.function));
        }
    }
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}

/// The most notes on functions that follow a table.
const MAX_NOTES: usize = 8;

fn show_functions(rows: &[ListedFunction], costs: CostSource) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let is_narrow = io::stdout().is_terminal() && !logging::is_verbose();
    let width = if is_narrow {
        Output::stdout().width
    } else {
        usize::MAX
    };
    let (table, is_in_full) = listing::functions(rows, costs, width);
    write!(io::stdout(), "{table}")?;
    logging::say(&summary(rows));
    if !is_in_full {
        let skipped = rows.iter().filter(|row| row.skipped.is_some());
        (skipped.take(MAX_NOTES)).for_each(|row| say_about(&row.function, &row.reason));
        logging::say("-v, or a wider terminal, shows where each probe goes, and why");
    } else if rows
        .iter()
        .flat_map(|row| &row.returns)
        .any(|exit| exit.cut)
    {
        logging::say("(cut) is a tail call to unknown code, where the call's measurement ends");
    }
    let notes = rows
        .iter()
        .flat_map(|row| row.notes.iter().map(|note| (note, &row.function)));
    let notes = BTreeMap::from_iter(notes);
    for (note, function) in notes.iter().take(MAX_NOTES) {
        say_about(function, note);
    }
    if notes.len() > MAX_NOTES {
        logging::say("--json has the notes on all functions");
    }
    Ok(())
}

fn show_regions(rows: &[ListedRegion], costs: CostSource, after_table: bool) -> Result<()> {
    if rows.iter().any(|row| row.skipped.is_none()) {
        let gap = if after_table { "\n" } else { "" };
        write!(io::stdout(), "{gap}{}", listing::regions(rows, costs))?;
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
        logging::say(&printable(line));
    }
}

fn show_markers(rows: &[ListedMarker], as_json: bool) -> Result<()> {
    if as_json {
        io::stdout().write_all(json(&rows, true)?.as_bytes())?;
    } else if rows.is_empty() {
        logging::say("no markers: a program gets them from the macros of <sys/sdt.h>");
    } else {
        write!(io::stdout(), "{}", listing::markers(rows))?;
    }
    Ok(())
}

fn summary(rows: &[ListedFunction]) -> String {
    let mut kinds = BTreeMap::<String, u64>::new();
    for row in rows {
        let kind = match &row.skipped {
            Some(kind) => format!("skipped ({kind})"),
            None if row.exit_kind() == ExitKind::None => "without a return".to_owned(),
            None if row.exit_kind() == ExitKind::Inlined => "inlined everywhere".to_owned(),
            None => format!("with {} exits", row.exit_kind()),
        };
        *kinds.entry(kind).or_default() += 1;
    }
    let kinds = Vec::from_iter(kinds.iter().map(|(kind, count)| format!("{count} {kind}")));
    let functions = counted(rows.len() as u64, "function");
    format!("{functions}: {}", kinds.join(", "))
}
