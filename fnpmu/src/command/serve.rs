//! `fnpmu serve`: the daemon.

use std::io::Write;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::io::AsyncReadExt;
use tracing::Level;

use super::flags::{MeasureArgs, WHAT_TO_MEASURE, duration, require_folders};
use crate::collect::Threads;
use crate::config::{self, Overrides};
use crate::event::Machine;
use crate::logging::{self, LogFormat};
use crate::server::{Audience, Guard, check_telemetry_path, listen};
use crate::session::{Daemon, Mode, Reloader, Session, history, signals, systemd};

const LOG_LEVELS: [&str; 4] = ["debug", "info", "warn", "error"];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Take targets, functions and events from this YAML file. SIGHUP reads it again
    #[arg(long = "config.file", value_name = "FILE", conflicts_with_all = WHAT_TO_MEASURE)]
    config_file: Option<PathBuf>,
    /// Read that file and the web configuration again whenever they change
    #[arg(long = "config.auto-reload")]
    auto_reload: bool,
    /// Check the flags and files, print how many series to expect, and leave. That needs no privileges
    #[arg(long = "config.check")]
    config_check: bool,
    /// Where to serve. `:PORT` is every address, of IPv4 and IPv6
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
    /// Tell the paths of measured files to clients that have not authenticated too
    #[arg(long = "web.show-paths")]
    show_paths: bool,
    /// Tell the strings that keys read from targets to clients that have not authenticated too
    #[arg(long = "web.show-strings")]
    show_strings: bool,
    /// How often the kernel's maps are drained
    #[arg(short = 'I', long, value_name = "TIME", value_parser = duration, default_value = "1s")]
    interval: Duration,
    /// Put live threads into snapshots, for `top`. Metrics never have them
    #[arg(long)]
    per_thread: bool,
    /// Keep recent intervals in memory, and on SIGUSR2 write them to a recording in this directory
    #[arg(long = "snapshot.dir", value_name = "DIR")]
    snapshot_dir: Option<PathBuf>,
    #[command(flatten)]
    measure: MeasureArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct LogArgs {
    /// The shape of the lines on standard error
    #[arg(
        long = "log.format",
        value_name = "FORMAT",
        value_enum,
        default_value_t
    )]
    pub log_format: LogFormat,
    /// Leave out what matters less than this
    #[arg(long = "log.level", value_name = "LEVEL", default_value = "info",
          value_parser = PossibleValuesParser::new(LOG_LEVELS).try_map(|name| name.parse::<Level>()))]
    pub log_level: Level,
}

pub fn run(args: Args) -> Result<u8> {
    check_telemetry_path(&args.telemetry_path)?;
    let strangers = Audience {
        sees_paths: args.show_paths,
        sees_strings: args.show_strings,
    };
    let guard = Guard::load(args.web_config.clone(), strangers)?;
    require_folders("--snapshot.dir", args.snapshot_dir.as_slice())?;
    let overrides = Overrides {
        budget: args.measure.max_overhead,
        host_budget: args.measure.max_host_overhead,
        threads: Threads::listed(Mode::Serve, args.per_thread),
    };
    if args.config_check {
        return check(&args, &overrides).map(|()| 0);
    }
    let listener = listen::bind(&args.listen_address)?;
    let address = listener.local_addr()?;
    let config_file = args.config_file.clone();
    let reloader = Reloader::new(config_file, overrides, guard.clone(), args.auto_reload)?;
    let session = match &args.config_file {
        Some(path) => Session::of_config(&config::load(path, &overrides)?)?,
        None => {
            let mut options = args.measure.options(Mode::Serve, false)?;
            options.per_thread = args.per_thread;
            Session::start(&options)?
        }
    };
    let has_command = session.has_command();
    let daemon = Daemon::start(session, args.interval)?;
    reloader.start(&daemon)?;
    let server = daemon.listen(listener, &args.telemetry_path, guard.clone())?;
    history::start(&daemon, args.snapshot_dir)?;
    let mut measuring = daemon.measuring.clone();
    let served = daemon.runtime.block_on(async {
        let mut interrupt = signals::async_socket(&[SIGINT, SIGTERM])?;
        let (scheme, path) = (guard.scheme(), &args.telemetry_path);
        logging::say(&format!("serving {scheme}://{address}{path}"));
        let health = daemon.health.clone();
        tokio::spawn(systemd::report_progress(
            daemon.snapshots.clone(),
            health,
            args.interval,
        ));
        tokio::select! {
            // A command gets the signal instead, and is measured until it has shut down.
            _ = interrupt.read_u8(), if !has_command => Ok(()),
            // This returns when the collector has ended, and so closed the channel.
            _ = measuring.changed() => Ok(()),
            failed = server => failed?,
        }
    });
    systemd::report_stopping();
    let status = daemon.stop()?.finish()?;
    served.map(|()| status)
}

/// Checks what [`run`] has not yet, as far as that can be done without privileges.
fn check(args: &Args, overrides: &Overrides) -> Result<()> {
    listen::check(&args.listen_address)?;
    let Some(path) = &args.config_file else {
        let options = args.measure.options(Mode::Serve, false)?;
        config::merge_events(&[options.events], &Machine::discover())?;
        return Ok(writeln!(std::io::stdout(), "the flags are valid")?);
    };
    let forecast = config::forecast(&config::load(path, overrides)?)?;
    Ok(write!(
        std::io::stdout(),
        "{} is valid\n{forecast}",
        path.display()
    )?)
}
