//! `fnpmu validate`: prove the measurements on this machine.

use anyhow::Result;

use crate::output::print;
use crate::render::json;
use crate::selftest::validate::Validation;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let busy = crate::logging::Busy::with("running the checks");
    let validation = Validation::run()?;
    drop(busy);
    print(&match args.json {
        true => json(&validation, true)?,
        false => validation.text(),
    })?;
    Ok(validation.has_failed().into())
}
