//! The command line: one file for each subcommand, wiring only.

mod events;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List this machine's events; with -e, show how each is encoded and whether it counts
    Events(events::Args),
}

/// Runs the `fnpmu` command with this process's arguments.
pub fn run() -> ExitCode {
    let result: anyhow::Result<ExitCode> = match Cli::try_parse() {
        Ok(cli) => match cli.command {
            Command::Events(args) => events::run(args),
        },
        Err(error) => Err(error.into()),
    };
    result.unwrap_or_else(|error| {
        eprintln!("fnpmu: {error:#}");
        ExitCode::from(crate::error::exit_status(&error))
    })
}
