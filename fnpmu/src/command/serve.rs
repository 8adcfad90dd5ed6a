//! `fnpmu serve`: the daemon.

use std::io::Write;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

use super::daemon::Daemon;
use super::flags::{MeasureArgs, WHAT_TO_MEASURE, duration};
use super::history::HistoryArgs;
use super::reload::Reloader;
use super::session::{Role, Session};
use super::{notices, systemd};
use crate::collect::{Collector, Threads};
use crate::config::{self, Overrides};
use crate::error::Usage;
use crate::server::{Guard, check_telemetry_path};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Take targets, functions and events from this YAML file. SIGHUP reads it again
    #[arg(long = "config.file", value_name = "FILE", conflicts_with_all = WHAT_TO_MEASURE)]
    config_file: Option<PathBuf>,
    /// Check the file, print how many series to expect, and leave. That needs no privileges
    #[arg(long = "config.check", requires = "config_file")]
    config_check: bool,
    /// Where to serve. `:PORT` is every address
    #[arg(
        long = "web.listen-address",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:10479"
    )]
    listen_address: String,
    /// The route of the metrics
    #[arg(
        long = "web.telemetry-path",
        value_name = "PATH",
        default_value = "/metrics"
    )]
    telemetry_path: String,
    /// TLS and passwords, in the format of Prometheus's exporters. SIGHUP reads it again
    #[arg(long = "web.config.file", value_name = "FILE")]
    web_config: Option<PathBuf>,
    /// How often the kernel's maps are drained
    #[arg(short = 'I', long, value_name = "TIME", value_parser = duration, default_value = "1s")]
    interval: Duration,
    /// Put live threads into snapshots, for `top`. Metrics never have them
    #[arg(long)]
    per_thread: bool,
    #[command(flatten)]
    history: HistoryArgs,
    #[command(flatten)]
    measure: MeasureArgs,
}

impl Args {
    fn overrides(&self) -> Overrides {
        Overrides {
            budget: self.measure.max_overhead,
            host_budget: self.measure.max_host_overhead,
            threads: if self.per_thread {
                Threads::Live
            } else {
                Threads::None
            },
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    check_telemetry_path(&args.telemetry_path)?;
    let guard = Guard::load(args.web_config.clone())?;
    if let (Some(path), true) = (&args.config_file, args.config_check) {
        let forecast = config::forecast(&config::load(path, &args.overrides())?)?;
        write!(std::io::stdout(), "{} is valid\n{forecast}", path.display())?;
        return Ok(ExitCode::SUCCESS);
    }
    args.history.check()?;
    let listener = bind(&args.listen_address)?;
    let address = listener.local_addr()?;
    let reloader = Reloader::new(args.config_file.clone(), args.overrides(), guard.clone())?;
    let daemon = start(&args)?;
    reloader.start(daemon.remote.clone())?;
    let server = daemon.listen(listener, &args.telemetry_path, guard.clone())?;
    args.history.watch(&daemon)?;
    let mut snapshots = daemon.snapshots.clone();
    let served = daemon.runtime.block_on(async {
        let (mut interrupt, mut terminate) = (
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        );
        let (scheme, path) = (guard.scheme(), &args.telemetry_path);
        notices::say(&format!("serving {scheme}://{address}{path}"));
        tokio::spawn(systemd::report_progress(snapshots.clone(), args.interval));
        tokio::select! {
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = snapshots.wait_for(|_| false) => Ok(()),
            failed = server => failed?,
        }
    });
    systemd::report_stopping();
    let status = daemon.stop()?.finish()?;
    served.map(|()| status.into())
}

fn start(args: &Args) -> Result<Daemon> {
    let overrides = args.overrides();
    let Some(path) = &args.config_file else {
        let session = Session::start(&args.measure, Role::Daemon, overrides.threads)?;
        return Daemon::start(session, args.interval, args.per_thread);
    };
    let collector = Collector::start(&config::load(path, &overrides)?)?;
    Daemon::start(
        Session::of_daemon(collector),
        args.interval,
        args.per_thread,
    )
}

fn bind(address: &str) -> Result<TcpListener> {
    let full = if address.starts_with(':') {
        format!("0.0.0.0{address}")
    } else {
        address.to_owned()
    };
    match TcpListener::bind(full) {
        Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => Err(Usage(format!(
            "--web.listen-address {address:?} is not HOST:PORT, such as 127.0.0.1:10479"
        ))
        .into()),
        bound => bound.with_context(|| {
            format!("cannot listen on {address} (--web.listen-address chooses another)")
        }),
    }
}
