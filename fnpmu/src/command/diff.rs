//! `fnpmu diff`: compare two reports or recordings.
//!
//! `git bisect run` takes every status from 1 to 124 for a bad commit. So here nothing but a
//! regression may end with one, and every error is 125.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::report;
use crate::logging;
use crate::model::comparison::{Comparison, Criteria, Side, Verdict};
use crate::output::print;
use crate::render::{comparison, json};
use crate::store::parse_report;
use crate::store::recording::is_recording;
use crate::text::parse;

const CANNOT_TELL: u8 = 125;
const MAX_REPORT_BYTES: u64 = 256 << 20;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exit status: 0 no regression, 1 regression, 125 cannot tell, which includes every error."
)]
pub struct Args {
    /// A report of `stat --json`, or a recording
    old: PathBuf,
    /// Another, to compare with it
    new: PathBuf,
    /// Compare only these events, or wall_ns or cpu_ns [default: the events of both]
    #[arg(short, long = "event", value_name = "LIST")]
    events: Vec<String>,
    /// Compare only this function, by its name in the reports; repeatable
    #[arg(short, long = "function", value_name = "NAME")]
    functions: Vec<String>,
    /// Exit with 1 if a cost per call rose by more than this, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = parse::percentage)]
    fail_above: Option<f64>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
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
    };
    let (old, new) = (read(&args.old)?, read(&args.new)?);
    let compared = Comparison::of(&old, &new, &criteria).map_err(anyhow::Error::msg)?;
    for warning in &compared.warnings {
        tracing::warn!("{warning}");
    }
    print(&match args.json {
        true => json(&comparison::to_json(&compared), true)?,
        false => comparison::table(&compared),
    })?;
    Ok(compared.verdict())
}

fn read(path: &Path) -> Result<Side> {
    let failure = || format!("cannot read {path:?}");
    let file = File::open(path).with_context(failure)?;
    let mut bytes = Vec::new();
    let mut start = Read::take(&file, 32);
    start.read_to_end(&mut bytes).with_context(failure)?;
    if is_recording(&bytes) {
        let report = report::open(path, None, None)?.report()?;
        bytes = serde_json::to_vec(&report)?;
    } else {
        let mut rest = file.take(MAX_REPORT_BYTES);
        rest.read_to_end(&mut bytes).with_context(failure)?;
        let most = MAX_REPORT_BYTES >> 20;
        ensure!(
            rest.limit() > 0,
            "{}: a report may have {most} MiB at most",
            failure()
        );
    }
    parse_report(&bytes).with_context(failure)
}
