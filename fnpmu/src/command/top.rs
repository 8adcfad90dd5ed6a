//! `fnpmu top`: the live view.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::flags::{MeasureArgs, WHAT_TO_MEASURE, duration};
use crate::logging;
use crate::session::{Daemon, LocalTarget, Mode, Session};
use crate::source::ClientArgs;
use crate::source::fleet::{self, Fleet, Matcher, Prometheus};
use crate::store::recording::Recording;
use crate::top::{self, Options, Source};

/// Returns the flags that would have no effect on what is measured elsewhere.
fn local_flags() -> impl Iterator<Item = &'static str> {
    let others = ["wait", "max_overhead", "max_host_overhead"];
    WHAT_TO_MEASURE.into_iter().chain(others)
}

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Show a running `fnpmu serve` instead of measuring here. That needs no privileges
    #[arg(long, value_name = "URL", group = "elsewhere", conflicts_with_all = local_flags())]
    connect: Option<String>,
    /// Play a recording
    #[arg(long, value_name = "FILE", group = "elsewhere", conflicts_with_all = local_flags())]
    replay: Option<PathBuf>,
    /// How often the view changes [default: 1s, or 5s for a fleet]
    #[arg(short = 'I', long, value_name = "TIME", value_parser = duration)]
    interval: Option<Duration>,
    /// Leave after this long
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// Show what each row costs for one call of this function, in place of one second
    #[arg(long, value_name = "FUNCTION")]
    per: Option<String>,
    #[command(flatten)]
    measure: MeasureArgs,
    #[command(flatten)]
    fleet: FleetArgs,
    #[command(flatten)]
    access: ClientArgs,
    /// Wait this long for each answer [default: 5s, or 30s for a fleet]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Connection")]
    timeout: Option<Duration>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Fleet")]
struct FleetArgs {
    /// Show the sum of all daemons that this Prometheus scrapes
    #[arg(long, value_name = "URL", group = "elsewhere", conflicts_with_all = local_flags())]
    prometheus: Option<String>,
    /// The time that rates are taken over [default: 1m, or four scrapes if those take longer]
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "prometheus")]
    window: Option<Duration>,
    /// Only series with this label, such as job=fnpmu; repeatable
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = fleet::matcher, requires = "prometheus")]
    labels: Vec<Matcher>,
    /// Start with a row for each build of a function
    #[arg(long, requires = "prometheus")]
    by_build: bool,
}

pub fn run(mut args: Args) -> Result<u8> {
    args.measure.functions.add_requests(args.per.as_deref());
    let is_fleet = args.fleet.prometheus.is_some();
    let default_interval = Duration::from_secs(if is_fleet { 5 } else { 1 });
    let interval = args.interval.unwrap_or(default_interval);
    let mut options = Options::every(interval);
    options.duration = args.duration;
    options.per.clone_from(&args.per);
    options.split = !is_fleet || args.fleet.by_build;
    if let Some(source) = elsewhere(&args)? {
        top::run(source, options)?;
        return Ok(0);
    }
    let has_picker = top::has_screen() && io::stdin().is_terminal();
    let session = Session::start(&args.measure.options(Mode::Top, has_picker)?)?;
    let job = session.collector.job().clone();
    let daemon = Daemon::start(session, interval)?;
    options.probing = Some(Box::new(LocalTarget::new(job, daemon.handle.clone())));
    let shown =
        logging::defer_during(|| top::run(Source::Local(daemon.snapshots.clone()), options));
    let status = daemon.stop()?.finish()?;
    shown.map(|()| status)
}

/// Returns the source of snapshots, unless `top` is to measure by itself.
fn elsewhere(args: &Args) -> Result<Option<Source>> {
    let client =
        |seconds| (args.access).client(args.timeout.unwrap_or(Duration::from_secs(seconds)));
    Ok(Some(if let Some(address) = &args.connect {
        Source::Remote(address.clone(), client(5)?)
    } else if let Some(path) = &args.replay {
        let recording = Recording::open(path)?;
        if let Some(damage) = recording.damage().filter(|_| !top::has_screen()) {
            tracing::warn!("{damage}");
        }
        Source::Recording(Box::new(recording))
    } else if let Some(address) = &args.fleet.prometheus {
        Source::Fleet(Fleet {
            prometheus: Prometheus::new(address, client(30)?)?,
            matchers: args.fleet.labels.clone(),
            window: args.fleet.window,
        })
    } else {
        return Ok(None);
    }))
}
