//! Notices and logs, on standard error.

use std::io::{self, Write};
use std::sync::{Mutex, OnceLock};
use std::time::SystemTime;

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use super::log_format::{Entry, Format};
use crate::text::printable;

/// Lines that are kept back while `top` has the screen.
const MAX_HELD: usize = 100;

static HELD: Mutex<Option<Vec<String>>> = Mutex::new(None);

static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct LogArgs {
    /// The shape of the lines on standard error
    #[arg(
        id = "log_format",
        long = "log.format",
        value_name = "FORMAT",
        value_enum,
        default_value_t
    )]
    format: Format,
    /// Leave out what matters less than this
    #[arg(
        id = "log_level",
        long = "log.level",
        value_name = "LEVEL",
        value_enum,
        default_value_t
    )]
    level: Threshold,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Threshold {
    Debug,
    #[default]
    Info,
    Warn,
    Error,
}

pub fn init(verbose: bool, log: LogArgs) {
    FORMAT.get_or_init(|| log.format);
    let level = match if verbose { Threshold::Debug } else { log.level } {
        Threshold::Debug => Level::DEBUG,
        Threshold::Info => Level::INFO,
        Threshold::Warn => Level::WARN,
        Threshold::Error => Level::ERROR,
    };
    // The BPF programs' records have the target `fnpmu_ebpf`, which this prefix covers.
    let filter = Targets::new().with_target("fnpmu", level);
    tracing_subscriber::registry()
        .with(filter)
        .with(Lines)
        .init();
}

fn format() -> Format {
    FORMAT.get().copied().unwrap_or_default()
}

/// A notice that plain text shows just as it is.
pub fn say(line: &str) {
    match format() {
        Format::Text if tracing::enabled!(Level::INFO) => write(line),
        _ => tracing::info!("{line}"),
    }
}

/// The error that ends the command.
pub fn fail(error: &anyhow::Error) {
    let text = format!("{error:#}");
    let lines: Vec<_> = text.lines().map(printable).collect();
    match format() {
        Format::Text => write(&format!("fnpmu: {}", lines.join("\n"))),
        _ => tracing::error!("{text}"),
    }
}

/// Unlike `eprintln!`, it does not panic once the terminal is gone.
fn write(line: &str) {
    match HELD.lock().as_deref_mut() {
        Ok(Some(held)) => held.extend((held.len() < MAX_HELD).then(|| line.to_owned())),
        _ => drop(io::stderr().write_all(format!("{line}\n").as_bytes())),
    }
}

/// Keeps notices back until `work` has ended.
pub fn hold<T>(work: impl FnOnce() -> T) -> T {
    let swap = |new| {
        HELD.lock()
            .ok()
            .and_then(|mut held| std::mem::replace(&mut *held, new))
    };
    swap(Some(Vec::new()));
    let result = work();
    swap(None)
        .into_iter()
        .flatten()
        .for_each(|line| write(&line));
    result
}

struct Lines;

impl Visit for Entry {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        match field.name() {
            "message" => self.message = format!("{value:?}"),
            // Where in the source a record of the `log` crate was made.
            name if name.starts_with("log.") => {}
            name => self.fields.push((name, format!("{value:?}"))),
        }
    }
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut entry = Entry {
            level: *event.metadata().level(),
            message: String::new(),
            fields: Vec::new(),
        };
        event.record(&mut entry);
        write(&format().line(&entry, SystemTime::now()));
    }
}
