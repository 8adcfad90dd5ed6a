//! Notices and logs, on standard error.

mod busy;
mod format;

use std::io::{self, Write};
use std::sync::{Mutex, OnceLock};
use std::time::SystemTime;

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use self::format::Entry;
use crate::text::printable;
pub use busy::Busy;
pub use format::LogFormat;

const MAX_DEFERRED_LINES: usize = 100;

/// The lines that wait while `top` has the screen. `None` while lines are written at once.
static DEFERRED: Mutex<Option<Vec<String>>> = Mutex::new(None);

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

pub fn init(level: Level, format: LogFormat) {
    FORMAT.get_or_init(|| format);
    // The BPF programs' records have the target `fnpmu_ebpf`, which this prefix covers.
    let filter = Targets::new().with_target("fnpmu", level);
    tracing_subscriber::registry()
        .with(filter)
        .with(StderrLayer)
        .init();
}

/// Whether `-v` was given.
pub fn is_verbose() -> bool {
    tracing::enabled!(Level::DEBUG)
}

fn format() -> LogFormat {
    FORMAT.get().copied().unwrap_or_default()
}

/// Logs a notice, which in the text format has no `note:` in front.
pub fn say(line: &str) {
    match format() {
        LogFormat::Text if tracing::enabled!(Level::INFO) => write(line),
        _ => tracing::info!("{line}"),
    }
}

/// Logs the error that ends the command.
pub fn fail(error: &anyhow::Error) {
    let text = format!("{error:#}");
    let lines: Vec<_> = text.lines().map(printable).collect();
    match format() {
        LogFormat::Text => write(&format!("fnpmu: {}", lines.join("\n"))),
        _ => tracing::error!("{text}"),
    }
}

/// Writes or defers a line. Unlike `eprintln!`, it does not panic once the terminal is gone.
fn write(line: &str) {
    match DEFERRED.lock().as_deref_mut() {
        Ok(Some(lines)) => lines.extend((lines.len() < MAX_DEFERRED_LINES).then(|| line.into())),
        _ => busy::without_line(|| drop(io::stderr().write_all(format!("{line}\n").as_bytes()))),
    }
}

/// Runs `work`, and writes what was logged meanwhile only afterwards.
pub fn defer_during<T>(work: impl FnOnce() -> T) -> T {
    let swap = |new| std::mem::replace(&mut *DEFERRED.lock().ok()?, new);
    swap(Some(Vec::new()));
    let result = work();
    for line in swap(None).unwrap_or_default() {
        write(&line);
    }
    result
}

/// The `tracing` layer that writes each event in the chosen format.
struct StderrLayer;

impl Visit for Entry {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        match field.name() {
            "message" => self.message = format!("{value:?}"),
            // These fields give the source location of a record from the `log` crate.
            name if name.starts_with("log.") => {}
            name => self.fields.push((name, format!("{value:?}"))),
        }
    }
}

impl<S: Subscriber> Layer<S> for StderrLayer {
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
