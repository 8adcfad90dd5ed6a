//! `fnpmu serve`: the daemon.

use std::net::TcpListener;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

use super::daemon::Daemon;
use super::flags::{MeasureArgs, duration};
use super::notices;
use super::session::{Role, Session};
use crate::collect::Threads;
use crate::error::Usage;
use crate::export::http::check_telemetry_path;

#[derive(Debug, clap::Args)]
pub struct Args {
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
    /// How often the kernel's maps are drained
    #[arg(short = 'I', long, value_name = "TIME", value_parser = duration, default_value = "1s")]
    interval: Duration,
    /// Put live threads into snapshots, for `top`. Metrics never have them
    #[arg(long)]
    per_thread: bool,
    #[command(flatten)]
    measure: MeasureArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    check_telemetry_path(&args.telemetry_path)?;
    let listener = bind(&args.listen_address)?;
    let address = listener.local_addr()?;
    let threads = if args.per_thread {
        Threads::Live
    } else {
        Threads::None
    };
    let session = Session::start(&args.measure, Role::Daemon, threads)?;
    let daemon = Daemon::start(session, args.interval, args.per_thread)?;
    let server = daemon.listen(listener, &args.telemetry_path)?;
    let mut snapshots = daemon.snapshots.clone();
    let served = daemon.runtime.block_on(async {
        let (mut interrupt, mut terminate) = (
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        );
        notices::say(&format!("serving http://{address}{}", args.telemetry_path));
        tokio::select! {
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = snapshots.wait_for(|_| false) => Ok(()),
            failed = server => failed?,
        }
    });
    let status = daemon.stop()?.finish()?;
    served.map(|()| status.into())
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
