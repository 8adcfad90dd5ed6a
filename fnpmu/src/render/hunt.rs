//! The report of `fnpmu hunt` as tables for people.

use std::collections::BTreeMap;
use std::iter::zip;

use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

use super::cells::{mark, mean_event, mean_time, number_table, or_dash};
use super::{Notes, counting_notes, distinct_names};
use crate::model::hunt::{
    Conclusion, Hunt, Line, Remainder, RemainderKind, Row, SampledFunction, Sampling,
};
use crate::model::{FunctionKey, FunctionReport, Scope, file_name};
use crate::text::units::{self, DASH, counted, percent};
use crate::text::{Align, Table, paragraph, printable, shorten};

const AT: &str = "at ";
const FROM: &str = "from ";
/// The most lines, and callers, of one function.
const MAX_LINES: usize = 3;
/// A line or a caller with less of its function's samples is left to the JSON.
const MIN_LINE_SHARE: f64 = 0.1;
/// A function with less of all samples has its lines and callers only under `-v`.
const MIN_DETAILED_SHARE: f64 = 0.05;
/// With less than this, a function or a part of the remainder has a row only under `-v`.
const MIN_SHOWN_SHARE: f64 = 0.001;
const MAX_REMAINDERS: usize = 10;
/// With fewer samples, chance can move a share by several points.
const FEW_SAMPLES: u64 = 400;
/// A larger share of events between samples, or in lost ones, gets a note.
const WIDE_GAP: f64 = 0.1;

/// A function of the ranking, and the name under which it is shown.
struct Ranked<'a> {
    name: String,
    leader: &'a SampledFunction,
}

pub fn render(hunt: &Hunt, width: usize, is_verbose: bool) -> String {
    let width = width.max(60);
    let (leaders, no_labels) = (&hunt.report.functions, BTreeMap::new());
    let parts = leaders.iter().map(|leader| {
        let (function, object) = leader.row.name();
        FunctionKey {
            target: "",
            object: hunt
                .sampling
                .started_as
                .get(object)
                .map_or(object, String::as_str),
            function,
            labels: &no_labels,
        }
    });
    let names = distinct_names(parts, (width * 2 / 5).min(72));
    let ranked = zip(names, leaders).map(|(name, leader)| Ranked { name, leader });
    let concluded = hunt
        .conclusion
        .as_ref()
        .map(|it| (&*it.function, &*it.object));
    let is_concluded = |it: &Ranked| Some(it.leader.row.name()) == concluded;
    let leaders = ranked
        .filter(|it| is_verbose || it.leader.share >= MIN_SHOWN_SHARE || is_concluded(it))
        .collect_vec();

    let mut blocks =
        Vec::from_iter(conclusion(hunt, width / 2).map(|it| paragraph(&it, width, "")));
    blocks.push(paragraph(&heading(hunt), width, ""));
    if hunt.sampling.total > 0 {
        blocks.extend(ranking(hunt, &leaders, width));
    }
    let is_detailed = |(rank, it): &(usize, &Ranked)| {
        is_verbose || *rank == 0 || is_concluded(it) || it.leader.share >= MIN_DETAILED_SHARE
    };
    let detailed = leaders
        .iter()
        .enumerate()
        .filter(is_detailed)
        .map(|(_, it)| it)
        .collect_vec();
    if !detailed.is_empty() {
        blocks.push(locations(&detailed, &hunt.sampling, width).to_string());
    }
    blocks.extend(notes(hunt, &leaders).block(width, is_verbose));
    let next = hunt.next_command.iter();
    blocks.extend(next.map(|command| format!("Next, run:\n  {}\n", printable(command))));
    blocks.join("\n")
}

/// Says which function to look at, and what a call of it costs.
fn conclusion(hunt: &Hunt, width: usize) -> Option<String> {
    let largest = hunt
        .sampling
        .remainder
        .first()
        .filter(|_| hunt.conclusion.is_none());
    if let Some(jit) = largest.filter(|it| it.kind == RemainderKind::NoFile) {
        let advice = hunt
            .sampling
            .notes
            .iter()
            .find(|it| it.starts_with("To see"));
        let advice = advice.map_or(
            "Its runtime can name it in /tmp/perf-PID.map.",
            String::as_str,
        );
        return Some(format!(
            "{} is in JIT code without names. {advice}",
            percent(jit.share)
        ));
    }
    let Conclusion {
        function,
        object,
        share,
        through,
    } = hunt.conclusion.as_ref()?;
    let event = &hunt.sampling.event;
    let what = if units::is_clock(event) {
        "CPU time"
    } else {
        event
    };
    let file = function
        .starts_with("0x")
        .then(|| format!("{}:", hunt.sampling.shown_object(object)));
    let mut text = format!(
        "{}{} has {} of the {what}",
        file.unwrap_or_default(),
        shorten(function, width),
        percent(*share)
    );
    text.extend(
        through
            .iter()
            .map(|leaf| format!(" in its calls of {}", shorten(leaf, width))),
    );
    let mut rows = hunt.report.functions.iter().map(|it| &it.row);
    let row = rows
        .find(|it| it.name() == (function, object))
        .and_then(Row::counted);
    let per_call = row.and_then(|row| match row.costs.events.get(event) {
        None => mean_time(
            row.costs
                .cpu
                .as_ref()
                .filter(|_| units::is_clock(event) && !row.too_short),
            Scope::Total,
            false,
        ),
        counted => mean_event(
            event,
            counted.filter(|_| !row.too_short || !units::is_clock(event)),
            Scope::Total,
        ),
    });
    text.extend(per_call.map(|it| format!(", and {it} per call")));
    Some(text + ".")
}

fn heading(
    Hunt {
        report, sampling, ..
    }: &Hunt,
) -> String {
    let time = |seconds: f64| units::nanoseconds(seconds * 1e9);
    let total = match units::is_clock(&sampling.event) {
        true => format!("{} of CPU time", units::nanoseconds(sampling.total as f64)),
        false => counted(sampling.total, "event"),
    };
    let mut text = format!(
        "Sampled {} for {} on {}: {} of {total}.",
        sampling.event,
        time(sampling.duration_seconds),
        report.host.name,
        counted(sampling.samples, "sample"),
    );
    if report.functions.iter().any(|it| it.row.counted().is_some()) {
        text += &format!(" Then counted for {}.", time(report.duration_seconds));
    }
    text
}

/// Draws the ranking as one table or, if that is too wide, several.
fn ranking(hunt: &Hunt, leaders: &[Ranked], width: usize) -> Vec<String> {
    let functions = || hunt.report.functions.iter();
    let shows_kernel = functions().any(|it| it.sampled.in_kernel >= 0.005);
    let is_counted = functions().any(|it| it.row.counted().is_some());
    let events = hunt.report.events.iter().map(|it| &*it.name).collect_vec();

    let mut headers = vec!["share"];
    headers.extend(shows_kernel.then_some("in kernel"));
    let sampled_columns = headers.len();
    if is_counted {
        headers.extend([&["calls"], &events[..], &["CPU time"]].concat());
    }
    let mut table = number_table("Function", headers.clone());
    for Ranked { name, leader } in leaders {
        let mut cells = vec![name.clone(), percent(leader.share)];
        cells.extend(shows_kernel.then(|| percent(leader.sampled.in_kernel)));
        let counted = leader.row.counted();
        cells.extend(counted.map_or(Vec::new(), |row| counts(row, &events)));
        cells.resize(headers.len() + 1, DASH.to_owned());
        table.row(cells);
    }
    let remainder = &hunt.sampling.remainder;
    let is_whole = leaders.len() == hunt.report.functions.len();
    let large = remainder.partition_point(|it| is_whole || it.share >= MIN_SHOWN_SHARE);
    let (shown, small) = remainder.split_at(large.min(MAX_REMAINDERS));
    for part in shown {
        table.row([
            format!("({})", label(part, &hunt.sampling)),
            percent(part.share),
        ]);
    }
    if !small.is_empty() || !is_whole {
        let hidden =
            functions().filter(|it| !leaders.iter().any(|shown| std::ptr::eq(shown.leader, *it)));
        let share = small
            .iter()
            .map(|part| part.share)
            .chain(hidden.map(|it| it.share))
            .sum();
        table.row(["(smaller shares)".to_owned(), percent(share)]);
    }
    let parts = table.fold(width, 1 + sampled_columns);
    let titled = |(index, part): (usize, &Table)| {
        // Only the first table has the column of shares, so only it has rows for the remainders.
        let (sampled, rows) = match index {
            0 => (sampled_columns, usize::MAX),
            _ => (0, 1 + leaders.len()),
        };
        let text = part.to_string();
        titles(part, sampled) + &String::from_iter(text.split_inclusive('\n').take(rows))
    };
    parts.iter().enumerate().map(titled).collect()
}

/// Draws a line that says which columns, after the first, were sampled and which were counted.
fn titles(table: &Table, sampled: usize) -> String {
    let spans = table.spans();
    let (sampled, counted) = spans[1..].split_at(sampled.min(spans.len() - 1));
    let mut line = String::new();
    for (title, group) in [("sampled", sampled), ("counted, per call", counted)] {
        if let (Some(first), Some(last)) = (group.first(), group.last()) {
            let start = first.start.min(last.end.saturating_sub(title.len()));
            let room = last.end - start;
            line += &" ".repeat(start.saturating_sub(line.len()).max(1));
            line += &match room >= title.len() + 4 {
                true => format!("{:-^room$}", format!(" {title} ")),
                false => format!("{title:>room$}"),
            };
        }
    }
    line + "\n"
}

fn counts(row: &FunctionReport, events: &[&str]) -> Vec<String> {
    let calls = units::count(row.estimated_calls);
    let mut cells = vec![Some(format!("{}{calls}", mark(row.calls_quality())))];
    let event = |name: &&str| mean_event(name, row.costs.events.get(*name), Scope::Total);
    cells.extend(events.iter().map(event));
    cells.push(mean_time(
        row.costs.cpu.as_ref(),
        Scope::Total,
        row.too_short,
    ));
    cells.into_iter().map(or_dash).collect()
}

fn label(part: &Remainder, sampling: &Sampling) -> String {
    match part.kind {
        RemainderKind::OtherFunctions => counted(part.functions.unwrap_or(0), "other function"),
        RemainderKind::Nameless => {
            let file = sampling.shown_object(part.object.as_deref().unwrap_or_default());
            format!("no symbol, in {}", shorten(file, 24))
        }
        RemainderKind::NoFile => "in no file: JIT code, vDSO".into(),
        RemainderKind::Kernel => "kernel, for no function".into(),
        RemainderKind::Lost => "lost samples".into(),
        RemainderKind::Unsampled => "between samples".into(),
    }
}

fn locations(leaders: &[&Ranked], sampling: &Sampling, width: usize) -> Table {
    let object = |leader: &SampledFunction| {
        let (_, path) = leader.row.name();
        shorten(sampling.shown_object(path), width / 5)
    };
    let widest = |width_of: &dyn Fn(&Ranked) -> usize, least| {
        leaders
            .iter()
            .copied()
            .map(width_of)
            .fold(least, usize::max)
    };
    let used = widest(&|it| it.name.width(), 8) + widest(&|it| object(it.leader).width(), 6) + 11;
    let mut table = Table::new([
        ("Function", Align::Left),
        ("object", Align::Left),
        ("share", Align::Right),
        ("where", Align::Left),
    ]);
    for Ranked { name, leader } in leaders {
        let mut lead = [name.clone(), object(leader)];
        let room = width.saturating_sub(used).max(20);
        let mut add = |share: Option<f64>, place: String| {
            let [name, object] = std::mem::take(&mut lead);
            table.row([name, object, share.map(percent).unwrap_or_default(), place]);
        };
        // The places in a function that has no lines tell little, and the JSON has them.
        let lines = leader
            .sampled
            .lines
            .iter()
            .filter(|it| !it.location.contains(":0x"));
        for line in largest(lines, |it| it.share) {
            let (location, caller) = location(line, room - AT.len());
            add(Some(line.share), format!("{AT}{location}"));
            caller
                .into_iter()
                .for_each(|it| add(None, format!("{:1$}{it}", "", AT.len())));
        }
        let callers = leader.sampled.callers.iter();
        for caller in largest(
            callers.filter(|it| it.function != crate::model::UNKNOWN),
            |it| it.share,
        ) {
            add(
                Some(caller.share),
                format!("{FROM}{}", shorten(&caller.function, room - FROM.len())),
            );
        }
    }
    table
}

/// The first few of `parts`, which are sorted by their shares.
fn largest<T>(parts: impl Iterator<Item = T>, share: fn(&T) -> f64) -> impl Iterator<Item = T> {
    let parts = parts.take(MAX_LINES).enumerate();
    parts
        .filter(move |(rank, it)| *rank == 0 || share(it) >= MIN_LINE_SHARE)
        .map(|(_, it)| it)
}

/// Formats a source line. The caller of inlined code is returned apart if both do not fit.
fn location(line: &Line, room: usize) -> (String, Option<String>) {
    const LEAD: &str = "inlined at ";
    // An offset follows a function's name, which can have slashes too.
    let is_offset = line.location.contains("+0x");
    let own = shorten(
        if is_offset {
            &line.location
        } else {
            file_name(&line.location)
        },
        room,
    );
    let Some(caller) = line.inlined_from.as_deref().map(file_name) else {
        return (own, None);
    };
    let caller = LEAD.to_owned() + &shorten(caller, room - LEAD.len());
    match format!("{own}, {caller}") {
        both if both.width() <= room => (both, None),
        _ => (own, Some(caller)),
    }
}

fn notes(hunt: &Hunt, leaders: &[Ranked]) -> Notes {
    let mut notes = Notes::default();
    notes.extend(about_sampling(&hunt.sampling));
    let report = hunt.counted();
    if !report.functions.is_empty() {
        let note = "A share is of a function's own code. Counts per call include its callees.";
        notes.detail([note.to_owned()]);
    }
    let mut reasons = BTreeMap::<&str, Vec<&str>>::new();
    for Ranked { name, leader } in leaders {
        if let Row::Uncounted { not_counted, .. } = &leader.row {
            reasons.entry(not_counted).or_default().push(name);
        }
    }
    notes.extend(reasons.into_iter().map(|(reason, names)| {
        let reason = reason.trim_end_matches('.');
        match names.len() == leaders.len() {
            true => format!("Only sampled: {reason}."),
            false => format!(
                "Only sampled, {}: {reason}.",
                super::notes::list(names.into_iter().map(String::from))
            ),
        }
    }));
    notes.append(counting_notes(&report));
    notes
}

fn about_sampling(sampling: &Sampling) -> Vec<String> {
    let fallback = sampling.fallback.iter();
    let mut notes = Vec::from_iter(fallback.map(|why| format!("Clock sampled: {why}.")));
    if sampling.total == 0 {
        notes.push(format!(
            "No {} event was seen: put load on the target, or give a longer --sample.",
            sampling.event
        ));
    } else if sampling.samples < FEW_SAMPLES.min(sampling.total) {
        let note = "So few samples give only rough shares: more load or a longer --sample helps.";
        notes.push(note.into());
    }
    let is_large = |kind| {
        let mut parts = sampling.remainder.iter();
        parts.any(|part| part.kind == kind && part.share > WIDE_GAP)
    };
    if is_large(RemainderKind::Unsampled) {
        let note = "Many events fell between samples, as they do when threads are short or have \
                    few events each. What such threads do is underrated.";
        notes.push(note.into());
    }
    if is_large(RemainderKind::Lost) {
        let note = "Many samples were lost, since fnpmu did not get to run in time. Every share is \
                    too low by its part of them.";
        notes.push(note.into());
    }
    notes.extend(sampling.notes.iter().cloned());
    notes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::hunt::Sampled;
    use crate::model::sample::{self, HOSTILE};
    use crate::model::{Report, Snapshot};

    fn hunt(snapshot: &Snapshot, text: &str) -> Hunt {
        let report = Report::of_interval(None, snapshot);
        let counted = report
            .functions
            .iter()
            .map(|row| Row::Counted(Box::new(row.clone())));
        let endless = Row::Uncounted {
            function: text.into(),
            object: text.into(),
            build_id: None,
            not_counted: text.into(),
        };
        let leader = |row| SampledFunction {
            row,
            share: 0.25,
            sampled: Sampled {
                samples: 500,
                in_kernel: 0.5,
                lines: vec![Line {
                    location: format!("/src/{text}:7"),
                    inlined_from: Some(format!("/src/{text}:9")),
                    share: 1.0,
                }],
                callers: vec![crate::model::hunt::Caller {
                    function: text.into(),
                    share: 1.0,
                }],
            },
        };
        let leaders = counted.chain([endless]).map(leader).collect();
        Hunt {
            report: report.with_functions(leaders),
            conclusion: Some(Conclusion {
                function: text.into(),
                object: text.into(),
                share: 0.25,
                through: Some(text.into()),
            }),
            next_command: Some(format!("fnpmu stat -f {text}")),
            sampling: Sampling {
                stacks: BTreeMap::new(),
                started_as: BTreeMap::new(),
                event: snapshot.events[0].name.clone(),
                fallback: None,
                duration_seconds: 1.0,
                samples: 2000,
                total: 22_000,
                remainder: vec![Remainder {
                    kind: RemainderKind::Nameless,
                    object: Some(text.into()),
                    functions: None,
                    share: 0.25,
                }],
                notes: Vec::new(),
            },
        }
    }

    #[test]
    fn sampled_and_counted_figures_stand_apart_at_any_width() {
        let hunt = hunt(&sample::budgeted(4), "event_loop");
        insta::assert_snapshot!(
            "hunt",
            [100, 60].map(|it| render(&hunt, it, false)).join("\n")
        );
    }

    #[test]
    fn counts_and_means_are_marked_by_their_quality() {
        let text = render(&hunt(&sample::levels(4), "event_loop"), 100, false);
        let counts = |name: &str| {
            let row = text.lines().find(|line| line.starts_with(name)).unwrap();
            row.split_whitespace().skip(3).take(2).join(" ")
        };
        assert_eq!(
            ["counted", "sampled", "burst", "unseen"].map(counts),
            ["40,000 2.00", "~40,000 2.00", "≥37,000 ~2.00", "≥0 -"]
        );
    }

    #[test]
    fn hostile_names_stay_text_and_survive_json() {
        let hunt = hunt(&sample::hostile(2), HOSTILE);
        assert!(!sample::has_live_controls(&render(&hunt, 80, true)));
        let text = crate::render::json(&hunt, true).unwrap();
        assert_eq!(serde_json::from_str::<Hunt>(&text).unwrap(), hunt);
    }
}
