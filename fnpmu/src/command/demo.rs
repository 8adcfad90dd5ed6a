//! `fnpmu demo`: measure a built-in workload.

use std::time::Duration;

use anyhow::Result;

use super::flags::duration;
use crate::selftest::{demo, workload};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Stop after this long [default: until q is pressed, or 2s without a terminal]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// Be the program that a self-test measures
    #[arg(long, hide = true)]
    workload: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    match args.workload {
        Some(order) => workload::run(&order),
        None => demo::run(args.duration),
    }
}
