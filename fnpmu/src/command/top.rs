//! `fnpmu top`: the live view.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::daemon::Daemon;
use super::flags::{MeasureArgs, duration};
use super::notices;
use super::session::{Role, Session};
use crate::collect::Threads;
use crate::export::ClientArgs;
use crate::top::{self, Options, Source};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Show a running `fnpmu serve` instead of measuring here. That needs no privileges
    #[arg(long, value_name = "URL", conflicts_with_all = ["selector", "command", "functions", "events", "presets"])]
    connect: Option<String>,
    /// How often the view changes
    #[arg(short = 'I', long, value_name = "TIME", value_parser = duration, default_value = "1s")]
    interval: Duration,
    /// Leave after this long
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    measure: MeasureArgs,
    #[command(flatten)]
    access: ClientArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let options = Options {
        interval: args.interval,
        duration: args.duration,
    };
    if let Some(address) = args.connect {
        top::run(Source::Remote(address, args.access.client()?), options)?;
        return Ok(ExitCode::SUCCESS);
    }
    let session = Session::start(&args.measure, Role::Interactive, Threads::Live)?;
    let daemon = Daemon::start(session, args.interval, true)?;
    let shown = notices::hold(|| top::run(Source::Local(daemon.snapshots.clone()), options));
    let status = daemon.stop()?.finish()?;
    shown.map(|()| status.into())
}
