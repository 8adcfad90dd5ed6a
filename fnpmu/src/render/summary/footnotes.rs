//! What a reader must know about a report's numbers. Each note covers every function that it
//! applies to, so that hundreds of functions do not make hundreds of notes.

use std::collections::BTreeMap;

use fnpmu_common::DropReason;

use super::Named;
use crate::model::{EventStatus, ExitProbe, FunctionReport, Report, SkippedCode};
use crate::text::shorten;
use crate::text::units::{self, count, counted};

const MOST_NAMES: usize = 4;
const MOST_NOTES: usize = 8;

/// What became of calls that were dropped for `reason`, and why.
fn drop_meaning(reason: &str, of_region: bool) -> (&'static str, &'static str) {
    const UNCOUNTED: &str = "Not counted";
    const EVENTLESS: &str = "Counted without events";
    // A later fnpmu may have written a reason that this one does not know.
    let Some(reason) = DropReason::ALL.into_iter().find(|it| it.name() == reason) else {
        return ("Dropped", "could not be measured");
    };
    match reason {
        DropReason::NoEntry if of_region => {
            (UNCOUNTED, "reached the region's end without its start")
        }
        DropReason::Unwound if of_region => (UNCOUNTED, "never reached the region's end"),
        DropReason::NoEntry => (UNCOUNTED, "began before the probes were in place"),
        DropReason::Unwound => (UNCOUNTED, "left by exception, longjmp, thread exit or exec"),
        DropReason::TooDeep => (UNCOUNTED, "nested too deeply"),
        DropReason::Detached => (UNCOUNTED, "lost the probes while open"),
        DropReason::MapFull => (UNCOUNTED, "found a BPF map full"),
        DropReason::MissedSwitch => (EVENTLESS, "spanned a context switch that went unseen"),
        DropReason::CounterRead => (EVENTLESS, "had a counter that could not be read"),
        DropReason::Migrated => (EVENTLESS, "ended on another thread"),
    }
}

/// Functions that the budget has kept from being probed all the time.
pub(super) fn about_coverage(functions: &[Named]) -> Vec<String> {
    let partial = || functions.iter().filter(|f| f.function.is_estimate());
    let mut notes = Vec::new();
    if partial().next().is_some() {
        notes.push(
            "~ Estimated: to keep to the overhead budget, probes were in place only part of the \
             time. Per-call values are measured."
                .to_owned(),
        );
    }
    let ranges = partial().filter_map(|Named { name, function, .. }| {
        let [low, high] = function
            .estimated_calls_range
            .filter(|[low, high]| low < high)?;
        let seen = count(function.calls);
        Some(format!(
            "{name} made {} to {} calls, of which {seen} were probed.",
            count(low),
            count(high)
        ))
    });
    notes.extend(capped(ranges.collect(), "more range"));
    let unseen: Vec<_> = partial().filter(|f| f.seen.calls == 0).collect();
    if !unseen.is_empty() {
        let names = list(unseen.iter().map(|f| f.name.clone()));
        notes.push(format!(
            "No call was seen while the probes were in place: {names}."
        ));
    }
    let stale: Vec<_> = partial()
        .filter(|f| f.function.calls < f.seen.calls)
        .collect();
    if !stale.is_empty() {
        notes.push(format!(
            "No call was probed in this interval, so per-call values are from an earlier one: {}.",
            list(stale.iter().map(|f| f.name.clone()))
        ));
    }
    notes
}

/// Calls that are missing from the numbers, wholly or in part.
pub(super) fn about_calls(functions: &[Named]) -> Vec<String> {
    let mut notes = Vec::new();
    let short: Vec<_> = functions.iter().filter(|f| f.function.too_short).collect();
    if !short.is_empty() {
        notes.push(format!(
            "* Too short to measure, so time and cycles are mostly the probes' noise: {}.",
            list(short.iter().map(|f| f.name.clone()))
        ));
    }
    for reason in grouped(functions, |f| {
        f.dropped.keys().map(String::as_str).collect()
    })
    .keys()
    {
        for of_regions in [false, true] {
            let (fate, cause) = drop_meaning(reason, of_regions);
            let calls = tally(functions, |f| {
                let dropped = f.dropped.get(*reason).copied().unwrap_or(0);
                dropped * u64::from(of_regions == (f.exit_probe == ExitProbe::Region))
            });
            notes.extend(
                calls.map(|(calls, places)| format!("{fate}: {calls}{places} {cause} ({reason}).")),
            );
        }
    }
    notes.extend(
        tally(functions, |f| f.in_flight)
            .map(|(calls, places)| format!("Not counted: {calls}{places} had not returned yet.")),
    );
    notes.extend(tally(functions, |f| f.cut_calls).map(|(calls, places)| {
        format!(
            "Cut short: {calls}{places} ended at a tail call, whose unknown callee is left out."
        )
    }));
    notes.extend(partial_events(functions));
    notes
}

/// Events that missed more calls than the drops explain.
fn partial_events(functions: &[Named]) -> Option<String> {
    let mut shares = Vec::new();
    for (event, counted_in) in grouped(functions, |f| {
        f.costs.events.keys().map(String::as_str).collect()
    }) {
        let (mut measured, mut calls, mut explained) = (0.0, 0.0, 0.0);
        for Named { function, .. } in counted_in {
            measured += function.costs.events[event].calls as f64;
            calls += function.calls as f64;
            explained += [
                DropReason::MissedSwitch,
                DropReason::CounterRead,
                DropReason::Migrated,
            ]
            .iter()
            .filter_map(|reason| Some(*function.dropped.get(reason.name())? as f64))
            .sum::<f64>();
        }
        if measured + explained < calls {
            shares.push(format!("{event} in {}", units::percent(measured / calls)));
        }
    }
    (!shares.is_empty()).then(|| {
        format!("Counted in only some calls, which give the means: {}. A ~ marks a sum scaled up from them.", shares.join(", "))
    })
}

/// Counters that are not simply counting, and time in which probes were missing.
pub(super) fn about_collection(report: &Report) -> Vec<String> {
    let mut notes = Vec::new();
    for event in report
        .events
        .iter()
        .filter(|e| e.status != EventStatus::Counting)
    {
        let reason = event.reason.as_deref().map(|reason| format!(": {reason}"));
        notes.push(sentence(format!(
            "Event {} is {}{}",
            event.name,
            event.status.word(),
            reason.unwrap_or_default()
        )));
    }
    if let Some(delay_ns) = report.max_attach_delay_ns {
        notes.push(format!(
            "Attached late: {}, by up to {}. The first calls of new processes may be missing.",
            counted(report.late_attaches, "time"),
            units::nanoseconds(delay_ns as f64),
        ));
    }
    notes
}

/// Noise floors, and the notes that the functions carry.
pub(super) fn about_functions(functions: &[Named]) -> Vec<String> {
    let mut floors = BTreeMap::<&str, f64>::new();
    for Named { function, .. } in functions {
        let events =
            (function.costs.events.iter()).map(|(name, measured)| (name.as_str(), measured));
        for (name, measured) in events.chain(function.costs.wall.iter().map(|wall| ("time", wall)))
        {
            if let Some(floor) = measured.noise_floor.filter(|floor| *floor > 0.0) {
                let highest = floors.entry(name).or_default();
                *highest = highest.max(floor);
            }
        }
    }
    let mut notes = Vec::new();
    if !floors.is_empty() {
        let floor = |(name, floor): (&str, f64)| match name {
            "time" => units::nanoseconds(floor),
            _ => format!("{} {name}", units::event_amount(name, floor)),
        };
        let floors: Vec<String> = floors.into_iter().map(floor).collect();
        notes.push(format!(
            "Noise floor, not subtracted: an empty function reads {} per call.",
            floors.join(", ")
        ));
    }
    let carried = grouped(functions, |f| f.notes.iter().map(String::as_str).collect());
    let lines = carried.into_iter().map(|(note, carriers)| {
        let names = list(carriers.iter().map(|f| f.name.clone()));
        sentence(match (functions.len(), carriers.len()) {
            (1, _) => note.to_owned(),
            (_, 1) => format!("{names}: {note}"),
            _ => format!("For each of {names}: {note}"),
        })
    });
    notes.extend(capped(lines.collect(), "more note"));
    notes
}

/// What was asked for and is not measured.
pub(super) fn about_selection(report: &Report) -> Vec<String> {
    // A reason can hold an address, so many functions are grouped by the fixed kind.
    let few = report.skipped.len() <= MOST_NOTES;
    let mut groups = BTreeMap::<&str, Vec<_>>::new();
    for skipped in &report.skipped {
        let key = if few {
            &skipped.reason
        } else {
            skipped.kind.as_ref()
        };
        groups.entry(key).or_default().push(skipped);
    }
    let lines = groups.into_values().map(|group| {
        let names = list(group.iter().map(|skipped| match &skipped.function {
            SkippedCode::WholeFile => format!("all of {}", shorten(&skipped.object, 60)),
            SkippedCode::Named(name) => shorten(name, 40),
        }));
        let reason = &group[0].reason;
        let alike = group.iter().all(|skipped| skipped.reason == *reason);
        sentence(format!(
            "Skipped {names}{} {reason}",
            if alike { ":" } else { ". The first:" }
        ))
    });
    let mut notes = capped(lines.collect(), "more reason");
    if !report.unmatched_patterns.is_empty() {
        let patterns = report
            .unmatched_patterns
            .iter()
            .map(|pattern| format!("'{}'", shorten(pattern, 60)));
        notes.push(format!("Nothing matches {}.", list(patterns)));
    }
    notes
}

pub(super) fn never_called(functions: &[Named]) -> Option<String> {
    let idle = |f: &FunctionReport| {
        f.calls == 0 && !f.is_estimate() && f.in_flight == 0 && f.dropped.values().all(|n| *n == 0)
    };
    let idle: Vec<_> = functions.iter().filter(|f| idle(f.function)).collect();
    (!idle.is_empty()).then(|| {
        format!(
            "Never called: {}.",
            list(idle.iter().map(|f| f.name.clone()))
        )
    })
}

/// The functions that have each key.
fn grouped<'a>(
    functions: &'a [Named<'a>],
    keys: impl Fn(&'a FunctionReport) -> Vec<&'a str>,
) -> BTreeMap<&'a str, Vec<&'a Named<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for named in functions {
        for key in keys(named.function) {
            groups.entry(key).or_default().push(named);
        }
    }
    groups
}

/// Unless there are none: `7 calls` and ` in f (5), g (2)`.
fn tally(functions: &[Named], calls: impl Fn(&FunctionReport) -> u64) -> Option<(String, String)> {
    let mut found: Vec<_> = (functions.iter().map(|f| (calls(f.function), &f.name)))
        .filter(|(calls, _)| *calls > 0)
        .collect();
    found.sort_by_key(|(calls, _)| std::cmp::Reverse(*calls));
    let places = match found[..] {
        [] => return None,
        _ if functions.len() == 1 => String::new(),
        [(_, name)] => format!(" in {name}"),
        _ => format!(
            " in {}",
            list(
                found
                    .iter()
                    .map(|(calls, name)| format!("{name} ({})", count(*calls)))
            )
        ),
    };
    let sum = found
        .iter()
        .map(|(calls, _)| *calls)
        .fold(0, u64::saturating_add);
    Some((counted(sum, "call"), places))
}

fn list(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().saturating_sub(MOST_NAMES) as u64;
    let names = names.take(MOST_NAMES).collect::<Vec<_>>().join(", ");
    match more {
        0 => names,
        _ => format!("{names} and {} more", count(more)),
    }
}

fn capped(mut lines: Vec<String>, noun: &str) -> Vec<String> {
    if lines.len() > MOST_NOTES {
        let more = lines.drain(MOST_NOTES..).len() as u64;
        lines.push(format!("--json has {}.", counted(more, noun)));
    }
    lines
}

fn sentence(text: String) -> String {
    if text.ends_with(['.', '?']) {
        text
    } else {
        text + "."
    }
}
