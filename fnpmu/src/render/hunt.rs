//! A hunt's report as tables for people.

use std::collections::BTreeMap;

use unicode_width::UnicodeWidthStr;

use super::{counting_notes, distinct_names};
use crate::model::hunt::{Hunt, Leader, Line, Remainder, RemainderKind, Row, Sampling};
use crate::model::{FunctionReport, Scope};
use crate::text::units::{self, DASH, counted, percent};
use crate::text::{Align, Table, printable, shorten, wrap};

const MOST_LINES: usize = 3;
/// A line with less of its function's samples is left to the JSON.
const LEAST_LINE_SHARE: f64 = 0.05;
const MOST_REMAINDERS: usize = 10;
/// With fewer samples, chance can move a share by several points.
const FEW_SAMPLES: u64 = 400;
/// A second has few windows, and an estimate whose bounds differ by more than this says nothing.
const WIDE_RANGE: u64 = 4;
/// A larger share of events between samples, or in lost ones, gets a note.
const WIDE_GAP: f64 = 0.1;

pub fn render(hunt: &Hunt, width: usize) -> String {
    let width = width.max(60);
    let (leaders, no_labels) = (&hunt.report.functions, BTreeMap::new());
    let parts = leaders.iter().map(|leader| {
        let (function, object) = leader.row.name();
        (function, "", object, &no_labels)
    });
    let names = distinct_names(parts).into_iter();
    let names = names.map(|name| name.shortened((width * 2 / 5).min(72)));
    let leaders: Vec<(String, &Leader)> = names.zip(leaders).collect();

    let paragraph = |text: &String, indent: &str| {
        wrap(&printable(text), width - indent.len()).join(&format!("\n{indent}")) + "\n"
    };
    let mut blocks = vec![paragraph(&heading(hunt), "")];
    if hunt.sampling.total > 0 {
        blocks.extend(ranking(hunt, &leaders, width));
    }
    if !leaders.is_empty() {
        blocks.push(places(&leaders, width).to_string());
    }
    let notes = notes(hunt, &leaders);
    blocks.push(notes.iter().map(|note| paragraph(note, "  ")).collect());
    blocks.join("\n")
}

fn heading(Hunt { report, sampling }: &Hunt) -> String {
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

/// One table or, if that is too wide, several.
fn ranking(hunt: &Hunt, leaders: &[(String, &Leader)], width: usize) -> Vec<String> {
    let shows_kernel = leaders.iter().any(|(_, it)| it.sampled.in_kernel >= 0.005);
    let is_counted = leaders.iter().any(|(_, it)| it.row.counted().is_some());
    let events = hunt.report.events.iter().map(|event| event.name.as_str());
    let events: Vec<&str> = events.collect();

    let mut headers = vec!["share".to_owned()];
    headers.extend(shows_kernel.then(|| "in kernel".to_owned()));
    let sampled_columns = headers.len();
    if is_counted {
        headers.push("calls".into());
        headers.extend(
            events
                .iter()
                .chain(&["CPU time"])
                .map(|name| (*name).to_owned()),
        );
    }
    let numbers = headers.iter().map(|header| (header.as_str(), Align::Right));
    let mut table = Table::new([("Function", Align::Left)].into_iter().chain(numbers));
    for (name, leader) in leaders {
        let mut cells = vec![name.clone(), percent(leader.share)];
        cells.extend(shows_kernel.then(|| percent(leader.sampled.in_kernel)));
        cells.extend(
            leader
                .row
                .counted()
                .map_or(Vec::new(), |row| counts(row, &events)),
        );
        cells.resize(headers.len() + 1, DASH.to_owned());
        table.row(cells);
    }
    let remainder = &hunt.sampling.remainder;
    let (shown, small) = remainder.split_at(remainder.len().min(MOST_REMAINDERS));
    for part in shown {
        table.row([format!("({})", label(part)), percent(part.share)]);
    }
    if !small.is_empty() {
        let share = small.iter().map(|part| part.share).sum();
        table.row(["(smaller remainders)".to_owned(), percent(share)]);
    }
    let parts = table.fold(width, 1 + sampled_columns);
    let titled = |(index, part): (usize, &Table)| {
        // Only the first part has anything to say of the remainders.
        let (sampled, rows) = match index {
            0 => (sampled_columns, usize::MAX),
            _ => (0, 1 + leaders.len()),
        };
        let text = part.to_string();
        titles(part, sampled) + &String::from_iter(text.split_inclusive('\n').take(rows))
    };
    parts.iter().enumerate().map(titled).collect()
}

/// A line that says which columns, after the first, were sampled and which were counted.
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
    let calls = match row.estimated_calls_range {
        None => units::count(row.estimated_calls),
        Some([low, high]) if high / WIDE_RANGE > low => format!("≥{}", units::count(low)),
        Some(_) => format!("~{}", units::count(row.estimated_calls)),
    };
    let mark = if row.too_short { "*" } else { "" };
    let event = |name: &&str| {
        let mean = row.costs.events.get(*name)?.per_call(Scope::Total)?;
        Some(units::event_amount(name, mean))
    };
    let time = (row.costs.cpu.and_then(|cpu| cpu.per_call(Scope::Total)))
        .map(|ns| format!("{mark}{}", units::nanoseconds(ns)));
    let cells = [Some(calls)];
    let cells = (cells.into_iter().chain(events.iter().map(event))).chain([time]);
    cells.map(|cell| cell.unwrap_or(DASH.into())).collect()
}

fn label(part: &Remainder) -> String {
    match part.kind {
        RemainderKind::OtherFunctions => counted(part.functions.unwrap_or(0), "other function"),
        RemainderKind::Nameless => {
            let file = file_name(part.object.as_deref().unwrap_or_default());
            format!("no symbol, in {}", shorten(file, 24))
        }
        RemainderKind::NoFile => "in no file: JIT code, vDSO".into(),
        RemainderKind::Kernel => "kernel, for no function".into(),
        RemainderKind::Lost => "lost samples".into(),
        RemainderKind::Unsampled => "between samples".into(),
    }
}

fn places(leaders: &[(String, &Leader)], width: usize) -> Table {
    let object = |leader: &Leader| shorten(file_name(leader.row.name().1), width / 5);
    let widest = |width_of: &dyn Fn(&(String, &Leader)) -> usize, least| {
        leaders.iter().map(width_of).fold(least, usize::max)
    };
    let used = widest(&|it| it.0.width(), 8) + widest(&|it| object(it.1).width(), 6) + 13;
    let mut table = Table::new([
        ("Function", Align::Left),
        ("object", Align::Left),
        ("samples", Align::Right),
        ("fell at", Align::Left),
    ]);
    for (name, leader) in leaders {
        let mut lead = [name.clone(), object(leader)];
        let lines = leader.sampled.lines.iter().take(MOST_LINES).enumerate();
        for (_, line) in lines.filter(|(rank, line)| *rank == 0 || line.share >= LEAST_LINE_SHARE) {
            let room = width.saturating_sub(used).max(20);
            let (place, more) = place(line, room);
            let [name, object] = std::mem::take(&mut lead);
            table.row([name, object, percent(line.share), place]);
            if let Some(more) = more {
                table.row([String::new(), String::new(), String::new(), more]);
            }
        }
    }
    table
}

/// One row's text, and a second's if the caller of inlined code does not fit beside it.
fn place(line: &Line, room: usize) -> (String, Option<String>) {
    const LEAD: &str = "inlined at ";
    let own = shorten(file_name(&line.location), room);
    let Some(caller) = line.inlined_from.as_deref().map(file_name) else {
        return (own, None);
    };
    let caller = LEAD.to_owned() + &shorten(caller, room - LEAD.len());
    match format!("{own}, {caller}") {
        both if both.width() <= room => (both, None),
        _ => (own, Some(caller)),
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn notes(hunt: &Hunt, leaders: &[(String, &Leader)]) -> Vec<String> {
    let mut notes = about_sampling(&hunt.sampling);
    let report = hunt.counted();
    if !report.functions.is_empty() {
        notes.push(
            "A share is of a function's own code. Counts per call include its callees.".into(),
        );
    }
    if report.functions.iter().any(FunctionReport::is_estimate) {
        let note = "~ ≥ To keep to the overhead budget, probes were in place only part of the time, so \
                    calls are an estimate or a lower bound. Values per call are counted.";
        notes.push(note.into());
    }
    let mut reasons = BTreeMap::<&str, Vec<&str>>::new();
    for (name, leader) in leaders {
        if let Row::Uncounted { not_counted, .. } = &leader.row {
            reasons.entry(not_counted).or_default().push(name);
        }
    }
    notes.extend(reasons.into_iter().map(|(reason, names)| {
        let reason = reason.trim_end_matches('.');
        match names.len() == leaders.len() {
            true => format!("Only sampled: {reason}."),
            false => format!("Only sampled, {}: {reason}.", names.join(", ")),
        }
    }));
    notes.extend(counting_notes(&report));
    notes
}

fn about_sampling(sampling: &Sampling) -> Vec<String> {
    let fallback = sampling.fallback.iter();
    let mut notes: Vec<_> = fallback
        .map(|why| format!("Clock sampled: {why}."))
        .collect();
    if sampling.total == 0 {
        notes.push(format!(
            "No {} event was seen: put load on the target, or give a longer --sample.",
            sampling.event
        ));
    } else if sampling.samples < FEW_SAMPLES.min(sampling.total) {
        notes.push(
            "So few samples give only rough shares: more load or a longer --sample helps.".into(),
        );
    }
    let is_gap = |part: &Remainder| part.kind == RemainderKind::Unsampled && part.share > WIDE_GAP;
    if sampling.remainder.iter().any(is_gap) {
        let note = "Many events fell between samples, as they do when threads are short or have \
                    few events each. What such threads do is underrated.";
        notes.push(note.into());
    }
    if (sampling.remainder.iter()).any(|it| it.kind == RemainderKind::Lost && it.share > WIDE_GAP) {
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
        let counted = (report.functions.iter()).map(|row| Row::Counted(Box::new(row.clone())));
        let endless = Row::Uncounted {
            function: text.into(),
            object: text.into(),
            build_id: None,
            not_counted: text.into(),
        };
        let leader = |row| Leader {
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
            },
        };
        let leaders = counted.chain([endless]).map(leader).collect();
        Hunt {
            report: report.with_functions(leaders),
            sampling: Sampling {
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
        insta::assert_snapshot!("hunt", [100, 60].map(|it| render(&hunt, it)).join("\n"));
    }

    #[test]
    fn hostile_names_stay_text_and_survive_json() {
        let hunt = hunt(&sample::hostile(2), HOSTILE);
        assert!(!sample::has_live_controls(&render(&hunt, 80)));
        let text = crate::render::json(&hunt, true).unwrap();
        assert_eq!(serde_json::from_str::<Hunt>(&text).unwrap(), hunt);
    }
}
