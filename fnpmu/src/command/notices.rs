//! Notices and logs, on standard error.

use std::io::{self, Write};
use std::sync::Mutex;

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::export::printable;

/// Lines that are kept back while `top` has the screen.
const MAX_HELD: usize = 100;

static HELD: Mutex<Option<Vec<String>>> = Mutex::new(None);

pub fn init(verbose: bool) {
    let level = if verbose { Level::DEBUG } else { Level::INFO };
    // The BPF programs' records have the target `fnpmu_ebpf`, which this prefix covers.
    let filter = Targets::new().with_target("fnpmu", level);
    tracing_subscriber::registry()
        .with(Lines.with_filter(filter))
        .init();
}

/// Writes a line. Unlike `eprintln!`, it does not panic once the terminal is gone.
pub fn say(line: &str) {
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
    swap(None).into_iter().flatten().for_each(|line| say(&line));
    result
}

struct Lines;

struct Message(String);

impl Visit for Message {
    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        if field.name() == "message" {
            self.0 = format!("{value:?}");
        }
    }
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = Message(String::new());
        event.record(&mut message);
        let kind = match *event.metadata().level() {
            Level::ERROR => "error",
            Level::WARN => "warning",
            Level::INFO => "note",
            _ => "debug",
        };
        let lines: Vec<_> = message
            .0
            .lines()
            .map(|line| printable(line.trim_start()))
            .collect();
        say(&format!("{kind}: {}", lines.join("\n  ")));
    }
}
