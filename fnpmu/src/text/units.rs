//! Formats counts, times and shares for people to read.

use itertools::Itertools;

/// Stands for a value that was not measured.
pub const DASH: &str = "-";

/// Formats an exact number with its thousands marked: `1,234,567`.
pub fn count(value: u64) -> String {
    let digits = value.to_string();
    let groups = digits.as_bytes().rchunks(3).rev();
    groups.map(String::from_utf8_lossy).join(",")
}

/// Formats a count with its noun: `1 call`, `2,000 calls`.
pub fn counted(value: u64, noun: &str) -> String {
    let plural = if value == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", count(value))
}

/// Formats a mean or a rate in at most six columns: `0.004`, `2,002`, `1.23M`. Only zero is `0`.
pub fn amount(value: f64) -> String {
    match value {
        _ if !value.is_finite() => DASH.to_owned(),
        ..0.0 => format!("-{}", amount(-value)),
        0.0 => "0".to_owned(),
        ..0.001 => format!("{value:.0e}"),
        ..0.9995 => format!("{value:.3}"),
        ..999.5 => three_digits(value),
        ..99_999.5 => count(value.round() as u64),
        _ => scaled(value, &["", "k", "M", "G", "T", "P", "E"]),
    }
}

/// Formats a time: `912 ns`, `48.0 µs`, `2.50 s`, `12.5 min`.
pub fn nanoseconds(ns: f64) -> String {
    match ns {
        _ if !ns.is_finite() => DASH.to_owned(),
        ..0.0 => format!("-{}", nanoseconds(-ns)),
        ..999.5 => format!("{ns:.0} ns"),
        ..600e9 => scaled(ns, &[" ns", " µs", " ms", " s"]),
        ..5997e9 => format!("{} min", three_digits(ns / 60e9)),
        ..360e12 => format!("{} h", three_digits(ns / 3600e9)),
        _ => format!("{} d", three_digits(ns / 86_400e9)),
    }
}

/// Formats a share of 1 as `0.42%` or `7.5%`. Only zero is `0%`, and only the whole is `100%`.
pub fn percent(share: f64) -> String {
    let value = share * 100.0;
    match value {
        _ if !value.is_finite() => DASH.to_owned(),
        ..0.0 => format!("-{}", percent(-share)),
        0.0 => "0%".to_owned(),
        ..0.01 => "<0.01%".to_owned(),
        ..0.995 => format!("{value:.2}%"),
        ..100.0 => format!("{:.1}%", value.min(99.9)),
        _ => format!("{value:.0}%"),
    }
}

/// Formats an amount of `event`, which for the clock events is a time.
pub fn event_amount(event: &str, value: f64) -> String {
    if is_clock(event) {
        nanoseconds(value)
    } else {
        amount(value)
    }
}

/// The names of the two times of `--off-cpu`, which reports have among their events.
pub const BLOCKED: &str = "blocked_ns";
pub const RUNNABLE: &str = "runnable_ns";
pub const WAITS: [&str; 2] = [BLOCKED, RUNNABLE];

/// Whether `event` counts nanoseconds.
pub fn is_clock(event: &str) -> bool {
    matches!(
        event.split(':').next(),
        Some("cpu-clock" | "task-clock" | BLOCKED | RUNNABLE)
    )
}

/// The heading of an event's column, whose cells have their own units.
pub fn heading(event: &str) -> &str {
    let wait = event.strip_suffix("_ns").filter(|_| WAITS.contains(&event));
    wait.unwrap_or(event)
}

fn three_digits(value: f64) -> String {
    let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
    format!("{value:.decimals$}")
}

/// Formats `value` in the largest of `units` that fits. They rise by factors of 1,000.
fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut index = 0;
    while value >= 999.5 && index + 1 < units.len() {
        value /= 1000.0;
        index += 1;
    }
    format!("{}{}", three_digits(value), units[index])
}
