//! `fnpmu overhead`: what one probed call costs on this machine.

use anyhow::Result;

use super::flags::EventArgs;
use crate::output::print;
use crate::render::json;
use crate::selftest::overhead::{CallCosts, attach_empty_programs};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The events to read: software events, unless others are given
    #[command(flatten)]
    events: EventArgs,
    /// Rounds of 100 calls, for each figure
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// For benchmarks: hold empty programs on these functions until standard input ends
    #[arg(long, hide = true, num_args = 2, value_names = ["PID", "PATTERN"])]
    floor: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    if let [pid, pattern] = &args.floor[..] {
        return attach_empty_programs(pid.parse()?, pattern);
    }
    let costs = CallCosts::measure(args.events.request(), args.rounds)?;
    print(&match args.json {
        true => json(&costs, true)?,
        false => costs.table(),
    })
}
