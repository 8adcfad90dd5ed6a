//! `fnpmu completions` and `fnpmu man-pages`, both made from the flags' own descriptions.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;

#[derive(Debug, clap::Args)]
pub struct CompletionArgs {
    /// The shell that will read the script
    shell: Shell,
}

#[derive(Debug, clap::Args)]
pub struct PageArgs {
    /// An existing folder, which gets one page for each command
    folder: PathBuf,
}

pub fn completions(args: CompletionArgs) -> Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "fnpmu", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn pages(args: PageArgs) -> Result<()> {
    clap_mangen::generate_to(Cli::command(), &args.folder)
        .with_context(|| format!("cannot write into {:?}", args.folder))
}
