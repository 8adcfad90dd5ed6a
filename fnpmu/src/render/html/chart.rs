//! Charts as inline SVG.

use std::fmt::{self, Write};

use super::Escaped;
use super::timeline::{Series, Timeline};
use crate::model::{Bucket, rfc3339};
use crate::text::units;

/// The plot's edges, within a picture of 380 by 130.
const LEFT: f64 = 52.0;
const RIGHT: f64 = 376.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 112.0;

type Unit<'a> = &'a dyn Fn(f64) -> String;

/// Draws a step for each slot. The line breaks where nothing was measured, and dashes part the
/// runs.
pub fn history(
    page: &mut String,
    title: &str,
    timeline: &Timeline,
    series: &Series,
    unit: Unit,
) -> fmt::Result {
    let slots = &timeline.slots;
    let top = ceiling((0..slots.len()).filter_map(|slot| series.value(slot)));
    let ends = timeline.ends();
    let one_day = ends[0][..10] == ends[1][..10];
    let label = |date: &str| date[if one_day { 11 } else { 0 }..19].replace('T', " ");
    begin(page, title, top, unit, ends.map(|date| label(&date)))?;

    let all_ns: f64 = slots.iter().map(|slot| slot.measured_ns as f64).sum();
    let (mut line, mut run_ends, mut tooltips) = (String::new(), String::new(), String::new());
    let (mut left, mut joined) = (LEFT, false);
    for (index, slot) in slots.iter().enumerate() {
        let width = (RIGHT - LEFT) * slot.measured_ns as f64 / all_ns;
        let (right, value) = (left + width, series.value(index));
        if let Some(value) = value {
            let y = height(value, top);
            if joined {
                write!(line, "V{y:.1}H{right:.1}")?;
            } else {
                write!(line, "M{left:.1} {y:.1}H{right:.1}")?;
            }
            let tip = format!("{}: {}", label(&rfc3339(slot.from_unix_ns)), unit(value));
            rectangle(&mut tooltips, left, width, TOP, &tip)?;
        }
        if slot.ends_run && index + 1 < slots.len() {
            write!(run_ends, "M{right:.1} {TOP}V{BOTTOM}")?;
        }
        (left, joined) = (right, value.is_some() && !slot.ends_run);
    }
    writeln!(
        page,
        r#"<path class="seam" d="{run_ends}"/><path class="line" d="{line}"/><g class="spots">{tooltips}</g></svg></figure>"#
    )
}

/// Draws calls by their duration, on a logarithmic axis.
pub fn histogram(page: &mut String, buckets: &[Bucket]) -> fmt::Result {
    // The first bucket starts at 0 and the last has no end, and the axis can show neither.
    let span = |&Bucket { from, to, .. }: &Bucket| {
        let from = (from as f64).max(16.0);
        (from, (to as f64).clamp(from * 1.1, from * 2.0))
    };
    let (Some(first), Some(last)) = (buckets.first(), buckets.last()) else {
        return Ok(());
    };
    let ((shortest, _), (_, longest)) = (span(first), span(last));
    let (low, high) = (shortest / 1.5, longest * 1.5);
    let x = |ns: f64| LEFT + (RIGHT - LEFT) * (ns / low).ln() / (high / low).ln();
    let top = ceiling(buckets.iter().map(|bucket| bucket.count as f64));
    let title = "calls by duration, probes included";
    let ends = [low, high].map(units::nanoseconds);
    begin(page, title, top, &units::amount, ends)?;
    page.push_str(r#"<g class="bars">"#);
    for bucket in buckets {
        let (from, to) = span(bucket);
        let shortest = units::nanoseconds(bucket.from as f64);
        let tip = format!("from {shortest}: {}", units::counted(bucket.count, "call"));
        let y = height(bucket.count as f64, top).min(BOTTOM - 1.0);
        rectangle(page, x(from), (x(to) - x(from)) * 0.9, y, &tip)?;
    }
    page.write_str("</g></svg></figure>\n")
}

fn begin(page: &mut String, title: &str, top: f64, unit: Unit, ends: [String; 2]) -> fmt::Result {
    let title = Escaped(title);
    write!(
        page,
        r#"<figure><figcaption>{title}</figcaption><svg viewBox="0 0 380 130" role="img" aria-label="{title}">"#
    )?;
    for value in [0.0, top / 2.0, top] {
        let (y, label) = (height(value, top), unit(value));
        write!(
            page,
            r#"<path class="grid" d="M{LEFT} {y}H{RIGHT}"/><text x="{LEFT}" y="{y}" dx="-5" dy="3" text-anchor="end">{label}</text>"#
        )?;
    }
    let [from, to] = ends;
    write!(
        page,
        r#"<text x="{LEFT}" y="126">{from}</text><text x="{RIGHT}" y="126" text-anchor="end">{to}</text>"#
    )
}

fn rectangle(out: &mut String, x: f64, width: f64, y: f64, tip: &str) -> fmt::Result {
    let (height, tip) = (BOTTOM - y, Escaped(tip));
    write!(
        out,
        r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}"><title>{tip}</title></rect>"#
    )
}

fn height(value: f64, top: f64) -> f64 {
    BOTTOM - (BOTTOM - TOP) * value / top
}

/// A round number a little above all the values.
fn ceiling(values: impl Iterator<Item = f64>) -> f64 {
    let highest = values.fold(0.0, f64::max) * 1.02;
    if highest == 0.0 {
        return 1.0;
    }
    let scale = 10_f64.powf(highest.log10().floor());
    let mut steps = [1.2, 1.6, 2.0, 3.0, 4.0, 6.0, 8.0].into_iter();
    scale * steps.find(|step| step * scale >= highest).unwrap_or(10.0)
}
