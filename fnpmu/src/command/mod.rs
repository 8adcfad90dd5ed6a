//! The command line: one file for each subcommand, with its flags and the wiring to other modules.

mod demo;
mod diff;
mod doctor;
mod events;
mod flags;
mod hunt;
mod list;
mod manual;
mod overhead;
mod record;
mod report;
mod serve;
mod stat;
mod top;
mod validate;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing::Level;

use crate::error::exit_status;
use crate::logging::{self, LogFormat};
use crate::output;

const EXAMPLES: &str = "\
Examples:
  sudo fnpmu demo
  sudo fnpmu hunt -p 1234 --preset memory
  sudo fnpmu stat -p 1234 -f assoc_find --preset page-walks --per-thread
  sudo fnpmu stat -f 'parse_*' -f libc:malloc -- ./server --once
  sudo fnpmu serve --comm memcached -f 'do_item_*'
  fnpmu top --connect 127.0.0.1:10479";

#[derive(Parser)]
#[command(version, about, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Also log what fnpmu is doing
    #[arg(short, long, global = true, display_order = 900)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Measure functions for a while, then print a report
    Stat(stat::Args),
    /// Find the functions that cause an event, then measure them
    Hunt(hunt::Args),
    /// Watch functions live, in a process or through a daemon
    Top(top::Args),
    /// Keep measuring, and serve the totals to Prometheus and to `top --connect`
    Serve {
        #[command(flatten)]
        args: serve::Args,
        #[command(flatten)]
        log: serve::LogArgs,
    },
    /// Measure functions, and keep each interval in a file
    Record(record::Args),
    /// Print a recording, or a time range of it, as a table, JSON, CSV or an HTML page
    Report(report::Args),
    /// Compare two reports or recordings per call, for people, CI and `git bisect run`
    Diff(diff::Args),
    /// Show the functions that a pattern selects, and how each would be probed
    List(list::Args),
    /// List this machine's events; with -e, show how each is encoded and whether it counts
    Events(events::Args),
    /// Check what works on this machine, and say how to fix what does not
    Doctor(doctor::Args),
    /// Prove the counts on this machine, on built-in workloads with known answers
    Validate(validate::Args),
    /// Measure what one probed call costs on this machine
    Overhead(overhead::Args),
    /// Measure a built-in workload, and compare with the known answers
    Demo(demo::Args),
    /// Print a shell's completion script
    Completions(manual::CompletionArgs),
    /// Write the manual pages
    #[command(hide = true)]
    ManPages(manual::PageArgs),
}

/// Runs the `fnpmu` command with this process's arguments.
pub fn run() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| diff::exit_on_usage(&error));
    let (level, format) = match &cli.command {
        Command::Serve { log, .. } => (log.log_level, log.log_format),
        _ => (Level::INFO, LogFormat::Text),
    };
    logging::init(if cli.verbose { Level::DEBUG } else { level }, format);
    let status = match cli.command {
        Command::Stat(args) => stat::run(args),
        Command::Hunt(args) => hunt::run(args),
        Command::Top(args) => top::run(args),
        Command::Serve { args, .. } => serve::run(args),
        Command::Record(args) => record::run(args),
        Command::Report(args) => report::run(args).map(|()| 0),
        Command::Diff(args) => Ok(diff::run(&args)),
        Command::List(args) => list::run(args).map(|()| 0),
        Command::Events(args) => events::run(args).map(|()| 0),
        Command::Doctor(args) => doctor::run(args),
        Command::Validate(args) => validate::run(args),
        Command::Overhead(args) => overhead::run(args).map(|()| 0),
        Command::Demo(args) => demo::run(args).map(|()| 0),
        Command::Completions(args) => manual::completions(args).map(|()| 0),
        Command::ManPages(args) => manual::pages(args).map(|()| 0),
    };
    ExitCode::from(match status {
        Ok(status) => status,
        Err(error) if output::is_closed(&error) => 0,
        Err(error) => {
            logging::fail(&error);
            exit_status(&error)
        }
    })
}
