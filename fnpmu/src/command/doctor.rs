//! `fnpmu doctor`: what works on this machine, what does not, and the fix.

use anyhow::Result;

use crate::doctor::Findings;
use crate::output::print;
use crate::render::json;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let findings = Findings::gather();
    print(&match args.json {
        true => json(&findings, true)?,
        false => findings.table(),
    })?;
    Ok(u8::from(!findings.can_measure))
}
