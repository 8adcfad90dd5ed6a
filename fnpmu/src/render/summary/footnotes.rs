//! What a reader must know about a report's numbers. Each note covers every function that it
//! applies to, so that hundreds of functions do not make hundreds of notes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use fnpmu_common::DropReason;
use itertools::Itertools;

use super::NamedFunction;
use crate::model::{
    EventState, EventStatus, ExitProbe, FunctionReport, Level, Measured, Quality, Report, Scope,
    SkippedCode,
};
use crate::render::notes::{Notes, list};
use crate::text::shorten;
use crate::text::units::{self, count, counted};

/// Calls that are missing from a function's numbers are a detail while they are fewer than this share.
const SMALL_SHARE: f64 = 0.01;
const MAX_NOTES: usize = 8;
/// Of the notes that functions carry, those of the first few are shown without `-v`.
const MAX_MAIN_NOTES: usize = 3;

/// Says what became of calls that were dropped for `reason`, and why.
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
        DropReason::OtherStack => (
            EVENTLESS,
            "spanned a switch to another stack, such as a fiber's",
        ),
    }
}

/// What the user can do about drops for `reason`, as the end of a sentence.
fn remedy(reason: &str) -> &'static str {
    match DropReason::ALL.into_iter().find(|it| it.name() == reason) {
        Some(DropReason::MapFull) => ", so select fewer functions or threads",
        Some(DropReason::TooDeep) => ", so leave out a recursive function",
        Some(DropReason::Detached) => ", so raise --max-overhead",
        Some(DropReason::CounterRead) => ", so ask for fewer events",
        _ => "",
    }
}

/// Notes on calls that are missing from the numbers, wholly or in part.
pub(super) fn about_calls(functions: &[NamedFunction]) -> Notes {
    let short = functions.iter().filter(|f| f.function.too_short);
    let lead = "* Too short to measure, so take the time and cycles of a caller instead";
    let mut notes = Notes::default();
    notes.extend(naming(lead, short));
    let others = || functions.iter().filter(|f| !f.function.too_short);
    let has_short_self = |f: &&NamedFunction| {
        let wall = f.function.costs.wall;
        wall.is_some_and(|wall| wall.is_too_short(Scope::Own))
    };
    let lead = "* Self time is too short to tell from the probes' own";
    notes.extend(naming(lead, others().filter(has_short_self)));
    let lacks_median =
        |f: &&NamedFunction| f.function.p50_ns.is_none() && f.function.p99_ns.is_some();
    let lead = "The median time is too short to tell from the probes' own";
    notes.detail(naming(lead, others().filter(lacks_median)));
    let mut about = |missing: &dyn Fn(&FunctionReport) -> u64, note: &dyn Fn(String) -> String| {
        let matters =
            |f: &NamedFunction| missing(f.function) as f64 > SMALL_SHARE * f.function.calls as f64;
        let note = calls_in(functions, missing).map(note);
        match functions.iter().any(matters) {
            true => notes.extend(note),
            false => notes.detail(note),
        }
    };
    for reason in BTreeSet::from_iter(functions.iter().flat_map(|f| f.function.dropped.keys())) {
        for of_regions in [false, true] {
            let (effect, cause) = drop_meaning(reason, of_regions);
            let dropped = |f: &FunctionReport| {
                let dropped = f.dropped.get(reason).copied().unwrap_or(0);
                dropped * u64::from(of_regions == (f.exit_probe == ExitProbe::Region))
            };
            about(&dropped, &|calls| {
                format!("{effect}: {calls} {cause} ({reason}){}.", remedy(reason))
            });
        }
    }
    // A counted function's calls are counted when they begin.
    let open = |f: &FunctionReport| f.in_flight * u64::from(f.level() != Level::Counted);
    about(&open, &|calls| {
        format!("Not counted: {calls} had not returned yet.")
    });
    about(&|f| f.cut_calls, &|calls| {
        let why = "since it is unknown or too costly to probe";
        format!("Cut short: {calls} ended at a tail call, whose callee is left out {why}.")
    });
    if let Some((note, least_share)) = partial_events(functions) {
        match least_share < 1.0 - SMALL_SHARE {
            true => notes.extend([note]),
            false => notes.detail([note]),
        }
    }
    notes
}

/// A note on events that were counted in fewer calls than the drops explain, with the least share.
fn partial_events(functions: &[NamedFunction]) -> Option<(String, f64)> {
    use DropReason::{CounterRead, Migrated, MissedSwitch, OtherStack};
    let mut shares = Vec::new();
    for (event, counted_in) in grouped(functions, |f| f.costs.events.keys()) {
        let (mut measured, mut calls, mut explained) = (0.0, 0.0, 0.0);
        for NamedFunction { function, .. } in counted_in {
            measured += function.costs.events[event].calls as f64;
            calls += function.calls as f64;
            for reason in [MissedSwitch, CounterRead, Migrated, OtherStack] {
                explained += function.dropped.get(reason.name()).copied().unwrap_or(0) as f64;
            }
        }
        if measured + explained < calls {
            shares.push((event, measured / calls));
        }
    }
    let least = shares.iter().map(|(_, share)| *share).reduce(f64::min)?;
    let shares = shares
        .iter()
        .map(|(event, share)| format!("{event} in {}", units::percent(*share)))
        .join(", ");
    Some((
        format!("~ marks a sum scaled up from the calls in which its event was counted: {shares}."),
        least,
    ))
}

/// Notes on events that do not count normally, and on late attaches.
pub(super) fn about_collection(report: &Report) -> Vec<String> {
    let mut notes = Vec::new();
    for event in &report.events {
        if event.status != EventStatus::Counting {
            let mut note = format!("Event {} is {}", event.name, event.status.word());
            note.extend(event.reason.iter().map(|reason| format!(": {reason}")));
            notes.push(sentence(note));
        } else if let Some(reason) = &event.reason {
            notes.push(sentence(format!("Event {}: {reason}", event.name)));
        }
        if event.unverified {
            let why = EventState::UNVERIFIED;
            notes.push(format!("Event {} is unverified: {why}.", event.name));
        }
    }
    let counted_events = report
        .events
        .iter()
        .filter(|it| it.status <= EventStatus::Lost);
    let meaning = |it: &EventState| Some(format!("{} counts {}", it.name, it.meaning.as_ref()?));
    let meanings = counted_events.filter_map(meaning).join("; ");
    if !meanings.is_empty() {
        notes.push(format!("On this CPU, {meanings}."));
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

/// A note on noise floors, and the notes that the functions carry.
pub(super) fn about_functions(functions: &[NamedFunction]) -> Notes {
    let mut floors = BTreeMap::new();
    for (event, counted_in) in grouped(functions, |f| f.costs.events.keys()) {
        let floor = highest_floor(counted_in.iter().map(|f| f.function.costs.events[event]));
        let text = floor.map(|floor| format!("{} {event}", units::event_amount(event, floor)));
        floors.insert(event, text);
    }
    let floor = highest_floor(functions.iter().filter_map(|f| f.function.costs.wall));
    floors.insert("time", floor.map(units::nanoseconds));
    let floors = floors.into_values().flatten().join(", ");
    let mut notes = Notes::default();
    notes.detail(
        (!floors.is_empty())
            .then(|| format!("Noise floor: an empty function reads about {floors} per call.")),
    );
    if functions
        .iter()
        .any(|f| !f.function.costs.uncertain_ratios.is_empty())
    {
        let note =
            "A ~ marks a ratio that the probes, or calls left out, may have changed by over 10%.";
        notes.extend([note.to_owned()]);
    }
    notes.append(super::code::about_code(functions));
    let carried = grouped(functions, |f| f.notes.iter());
    let lines = carried.into_iter().map(|(note, carriers)| {
        let names = list(carriers.iter().map(|f| f.name.clone()));
        sentence(match (functions.len(), carriers.len()) {
            (1, _) => note.to_owned(),
            (_, 1) => format!("{names}: {note}"),
            _ => format!("For each of {names}: {note}"),
        })
    });
    let mut lines = capped(lines.collect(), "more note");
    notes.detail(lines.split_off(lines.len().min(MAX_MAIN_NOTES)));
    notes.extend(lines);
    notes
}

fn highest_floor(quantities: impl Iterator<Item = Measured>) -> Option<f64> {
    let floors = quantities.filter_map(|measured| measured.noise_floor);
    floors.filter(|floor| *floor > 0.0).reduce(f64::max)
}

/// Notes on skipped functions and on patterns that match nothing.
pub(super) fn about_selection(report: &Report) -> Vec<String> {
    // A reason can hold an address, so a long list is grouped by the kind of reason instead.
    let few = report.skipped.len() <= MAX_NOTES;
    let mut groups = BTreeMap::<&str, Vec<_>>::new();
    for skipped in &report.skipped {
        let kind = skipped.kind.as_ref();
        let key = if few { &skipped.reason } else { kind };
        groups.entry(key).or_default().push(skipped);
    }
    let lines = groups.into_values().map(|group| {
        let names = list(group.iter().map(|skipped| match &skipped.function {
            SkippedCode::WholeFile => format!("all of {}", shorten(&skipped.object, 60)),
            SkippedCode::Named(name) => shorten(name, 40),
        }));
        let reason = &group[0].reason;
        let alike = group.iter().all(|skipped| skipped.reason == *reason);
        let link = if alike { ":" } else { ". The first:" };
        sentence(format!("Skipped {names}{link} {reason}"))
    });
    let mut notes = capped(lines.collect(), "more reason");
    if !report.unmatched_patterns.is_empty() {
        let quoted = |pattern: &String| format!("'{}'", shorten(pattern, 60));
        let patterns = report.unmatched_patterns.iter().map(quoted);
        notes.push(format!("Nothing matches {}.", list(patterns)));
    }
    notes
}

/// Names the functions that had no call. "Never called" is said only of probes that were in place in
/// every process, for the whole run.
pub(super) fn never_called(report: &Report, functions: &[NamedFunction]) -> Vec<String> {
    let idle = |f: &FunctionReport| {
        let has_no_call = f.estimated_calls == 0 && f.coverage_quality() == Quality::Exact;
        has_no_call && f.in_flight == 0 && f.dropped.values().all(|n| *n == 0)
    };
    let skipped: BTreeSet<_> = report.skipped.iter().map(|it| &it.function).collect();
    let is_certain = |f: &&NamedFunction| {
        report.late_attaches == 0
            && !skipped.contains(&SkippedCode::WholeFile)
            && !skipped.contains(&SkippedCode::Named(f.function.function.clone()))
    };
    let idle = functions.iter().filter(|f| idle(f.function));
    let (whole, partial): (Vec<_>, Vec<_>) = idle.partition(|f| !f.function.code.lacks_calls);
    let is_inside = |f: &&NamedFunction| {
        f.function
            .notes
            .iter()
            .any(|it| it.starts_with("Counted only inside"))
    };
    let has_inside = functions.iter().any(|f| is_inside(&f));
    let never = if has_inside {
        "No call began while the function of --inside was seen to run"
    } else {
        "Never called"
    };
    let (certain, doubtful): (Vec<_>, Vec<_>) = whole.into_iter().partition(is_certain);
    let inlined = "No call was seen, but some inlined calls may have no probe";
    let doubt = "No call was seen, but not every process had the probes all the time";
    let notes = [(never, certain), (doubt, doubtful), (inlined, partial)].into_iter();
    let notes = notes.filter_map(|(lead, functions)| naming(lead, functions.into_iter()));
    notes.collect()
}

/// Writes `lead` and the names of `functions` as a sentence, unless there are none.
pub(super) fn naming<'a>(
    lead: &str,
    functions: impl Iterator<Item = &'a NamedFunction<'a>>,
) -> Option<String> {
    let names = Vec::from_iter(functions.map(|f| f.name.clone()));
    (!names.is_empty()).then(|| format!("{lead}: {}.", list(names.into_iter())))
}

/// Lists, for each key, the functions that have it.
fn grouped<'a, Keys: Iterator<Item = &'a String>>(
    functions: &'a [NamedFunction<'a>],
    keys: impl Fn(&'a FunctionReport) -> Keys,
) -> BTreeMap<&'a str, Vec<&'a NamedFunction<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for named in functions {
        for key in keys(named.function) {
            groups.entry(key.as_str()).or_default().push(named);
        }
    }
    groups
}

/// Sums `calls` over the functions, as in `7 calls in f (5), g (2)`, unless there are none.
fn calls_in(functions: &[NamedFunction], calls: impl Fn(&FunctionReport) -> u64) -> Option<String> {
    let mut found = Vec::from_iter(functions.iter().map(|f| (calls(f.function), &f.name)));
    found.retain(|(calls, _)| *calls > 0);
    found.sort_by_key(|(calls, _)| Reverse(*calls));
    let sum = found.iter().fold(0, |sum, (it, _)| it.saturating_add(sum));
    let sum = counted(sum, "call");
    let each = |(calls, name): &(u64, _)| format!("{name} ({})", count(*calls));
    match found[..] {
        [] => None,
        _ if functions.len() == 1 => Some(sum),
        [(_, name)] => Some(format!("{sum} in {name}")),
        _ => Some(format!("{sum} in {}", list(found.iter().map(each)))),
    }
}

pub(super) fn capped(mut lines: Vec<String>, noun: &str) -> Vec<String> {
    if lines.len() > MAX_NOTES {
        let more = lines.drain(MAX_NOTES..).len() as u64;
        lines.push(format!("--json has {}.", counted(more, noun)));
    }
    lines
}

fn sentence(text: String) -> String {
    let stop = if text.ends_with(['.', '?']) { "" } else { "." };
    text + stop
}
