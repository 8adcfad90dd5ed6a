//! `fnpmu diff`: compare two reports or recordings.
//!
//! `git bisect run` takes every status from 1 to 124 for a bad commit. So here nothing but a
//! regression may end with one, and every error is 125.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::report;
use crate::logging;
use crate::model::comparison::{Comparison, Criteria, Per, Side, Verdict};
use crate::output::{Output, print};
use crate::render::{comparison, json};
use crate::store::{parse_report, read_json};
use crate::text::parse;

const CANNOT_TELL: u8 = 125;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exit status: 0 no regression, 1 regression, 125 cannot tell, which includes every error."
)]
pub struct Args {
    /// A report of `stat --json`, or a recording
    old: PathBuf,
    /// Another, to compare with it
    new: PathBuf,
    /// Compare only these events, or wall_ns, cpu_ns or calls [default: the events of both]
    #[arg(short, long = "event", value_name = "LIST")]
    events: Vec<String>,
    /// Compare only this function, by its name in the reports; repeatable
    #[arg(short, long = "function", value_name = "NAME")]
    functions: Vec<String>,
    /// Compare totals for each call of this function, or for each run, instead of the mean call.
    /// That catches a function which is only called more often
    #[arg(long, value_name = "FUNCTION|run")]
    per: Option<String>,
    /// Exit with 1 if a cost rose by more than this, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = parse::percentage)]
    fail_above: Option<f64>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Print the table in Markdown, for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

/// Returns the exit status.
pub fn run(args: &Args) -> u8 {
    match compare(args) {
        Ok(None | Some(Verdict::Pass)) => 0,
        Ok(Some(Verdict::Regression)) => 1,
        Ok(Some(Verdict::CannotTell)) => CANNOT_TELL,
        Err(error) => {
            logging::fail(&error);
            CANNOT_TELL
        }
    }
}

/// Ends the process after a usage error as clap would, but with 125 if the subcommand is `diff`.
pub fn exit_on_usage(error: &clap::Error) -> ! {
    let mut words = std::env::args_os().skip(1);
    let command = words.find(|word| !word.as_encoded_bytes().starts_with(b"-"));
    if error.use_stderr() && command.is_some_and(|command| command == "diff") {
        let _ = error.print();
        std::process::exit(CANNOT_TELL.into());
    }
    error.exit()
}

fn compare(args: &Args) -> Result<Option<Verdict>> {
    let criteria = Criteria {
        events: args.events.clone(),
        functions: args.functions.clone(),
        limit: args.fail_above,
        per: args.per.clone().map(|it| {
            if it == "run" {
                Per::Run
            } else {
                Per::Function(it)
            }
        }),
    };
    let (old, new) = (read(&args.old)?, read(&args.new)?);
    let compared = Comparison::of(&old, &new, &criteria).map_err(anyhow::Error::msg)?;
    for warning in &compared.warnings {
        tracing::warn!("{warning}");
    }
    print(&match args.json {
        true => json(&comparison::to_json(&compared), true)?,
        false if args.markdown => comparison::markdown(&compared),
        false => comparison::text(&compared, Output::stdout().width),
    })?;
    Ok(compared.verdict())
}

fn read(path: &Path) -> Result<Side> {
    let failure = || format!("cannot read {path:?}");
    let _busy = logging::Busy::with("reading");
    let bytes = match read_json(path).with_context(failure)? {
        Some(bytes) => bytes,
        None => serde_json::to_vec(&report::open(path, None, None)?.report()?)?,
    };
    parse_report(&bytes).with_context(failure)
}
