//! The two lines above the body, and the message below it.

use std::time::{Duration, UNIX_EPOCH};

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::Theme;
use crate::model::{Interval, Scope};
use crate::text::units::{self, count, counted};
use crate::text::{printable, shorten, wrap};
use crate::top::keys::Action;
use crate::top::state::{Origin, Page, State};

pub fn title(state: &State, width: usize, theme: &Theme) -> Line<'static> {
    let is_replay = state.origin.is_recording();
    let paused = match state.behind() {
        behind if behind == 0 || is_replay => "PAUSED".to_owned(),
        behind => format!("PAUSED, {} back", count(behind as u64)),
    };
    let flags = [
        (
            state.origin
                == Origin::Recording {
                    length: state.position(),
                },
            "END".to_owned(),
        ),
        (!is_replay && state.trouble.is_some(), "OFFLINE".to_owned()),
        (state.is_paused(), paused),
    ];
    let name = if is_replay {
        "fnpmu replay"
    } else {
        "fnpmu top"
    };
    let mut parts = vec![Span::styled(name, theme.strong)];
    let raised = flags.into_iter().filter(|(raised, _)| *raised);
    parts.extend(raised.map(|(_, flag)| Span::styled(flag, theme.warning.reversed())));
    let Some(period) = &state.period else {
        return spaced(parts, width, theme);
    };
    let interval = &period.interval;
    if let Origin::Recording { length } = state.origin {
        parts.push(
            format!(
                "{} of {}",
                count(state.position() as u64),
                count(length as u64)
            )
            .into(),
        );
    }
    let dated = is_replay || state.is_paused();
    parts.extend(dated.then(|| end_time(interval).into()));
    let targets = match &interval.targets[..] {
        [only] => shorten(&only.name, width / 4),
        all => counted(all.len() as u64, "target"),
    };
    let processes = (interval.targets.iter().map(|t| t.processes)).fold(0, u64::saturating_add);
    let noun = if processes == 1 {
        "process"
    } else {
        "processes"
    };
    parts.extend([
        format!("{targets} on {}", shorten(&interval.host.name, width / 4)).into(),
        Span::styled(
            format!("{} {noun}", count(processes)),
            alarm(processes == 0, theme),
        ),
        match (state.order.len(), period.rows.len()) {
            (shown, all) if shown < all => {
                format!("{} of {}", count(shown as u64), counted(all as u64, "row")).into()
            }
            _ => counted(period.functions as u64, "function").into(),
        },
    ]);
    if state.origin != Origin::Fleet {
        parts.push(format!("up {}", units::nanoseconds(interval.elapsed_ns as f64)).into());
    }
    spaced(parts, width, theme)
}

fn end_time(interval: &Interval) -> String {
    let end = Duration::from_nanos(
        interval
            .started_unix_ns
            .saturating_add(interval.duration_ns),
    );
    humantime::format_rfc3339_seconds(UNIX_EPOCH + end).to_string()
}

fn alarm(raised: bool, theme: &Theme) -> Style {
    if raised { theme.warning } else { Style::new() }
}

pub fn status(state: &State, width: usize, theme: &Theme) -> Line<'static> {
    let Some(period) = &state.period else {
        return Line::default();
    };
    let (interval, mode) = (&period.interval, state.mode);
    // Coarse, so that the jitter of an interval does not move the line.
    let span = match interval.seconds() {
        _ if mode.cumulative => "cumulative".to_owned(),
        seconds @ 0.095..9.95 => format!("last {seconds:.1} s"),
        seconds @ 9.95..600.0 => format!("last {seconds:.0} s"),
        seconds => format!("last {}", units::nanoseconds(seconds * 1e9)),
    };
    let basis = if mode.per_second {
        "per second"
    } else {
        "per call"
    };
    let scope = if mode.scope == Scope::Own {
        "self"
    } else {
        "total"
    };
    let coverage = period.coverage.map_or(units::DASH.into(), units::percent);
    let parts = vec![
        Span::styled(format!("{span}, {scope} {basis}"), theme.strong),
        overhead(interval, theme),
        Span::styled(
            format!("coverage {coverage}"),
            alarm(period.coverage.is_some_and(|share| share < 1.0), theme),
        ),
        Span::styled(
            counted(period.drops, "drop"),
            alarm(period.drops > 0, theme),
        ),
    ];
    spaced(parts, width, theme)
}

/// Against the budget, as a share of the same CPU time. Without one, as a share of a CPU.
fn overhead(interval: &Interval, theme: &Theme) -> Span<'static> {
    let Some(spent) = interval.overhead_ns().filter(|_| interval.duration_ns > 0) else {
        return format!("overhead {}", units::DASH).into();
    };
    let sums = interval
        .targets
        .iter()
        .try_fold((0.0, 0.0), |(allowed, base), target| {
            let allowance = target.allowance_ns as f64;
            Some((
                allowed + allowance,
                base + allowance / target.budget.filter(|share| *share > 0.0)?,
            ))
        });
    match sums.filter(|(allowed, _)| *allowed > 0.0) {
        Some((allowed, base)) => {
            let budget = (allowed / base * 1e5).round() / 1e3;
            let text = format!("overhead {}/{budget}%", units::percent(spent as f64 / base));
            Span::styled(text, alarm(spent as f64 > allowed, theme))
        }
        None => format!(
            "overhead {} CPU",
            units::percent(spent as f64 / interval.duration_ns as f64)
        )
        .into(),
    }
}

/// As many of `parts` as fit whole. The dots between them go first.
fn spaced(parts: Vec<Span<'static>>, width: usize, theme: &Theme) -> Line<'static> {
    let roomy = parts.iter().map(|part| part.width() + 3).sum::<usize>() <= width + 2;
    let mut line = Line::default();
    for part in parts {
        let separator = match (line.spans.is_empty(), roomy) {
            (true, _) => " ",
            (false, true) => " · ",
            (false, false) => "  ",
        };
        if line.width() + separator.chars().count() + part.width() <= width {
            line.extend([Span::styled(separator, theme.dim), part]);
        }
    }
    line
}

pub fn message(state: &State, lines_below: usize, width: usize, theme: &Theme) -> Line<'static> {
    let notes = (state.period.as_ref()).map_or(&[][..], |period| &period.notes);
    let picker = state.picker.as_ref();
    let refusal = picker.and_then(|picker| picker.error.as_ref());
    let (text, style) = match (state.trouble.as_ref(), refusal, notes) {
        (Some(cause), ..) if state.origin.is_recording() => (cause.clone(), theme.warning),
        (Some(cause), ..) => (format!("Reconnecting: {cause}"), theme.warning),
        _ if lines_below > 0 => (
            format!("↓ {}", counted(lines_below as u64, "more line")),
            theme.dim,
        ),
        (_, Some(cause), _) => (cause.replace('\n', " "), theme.warning),
        _ if picker.is_some_and(|picker| picker.is_busy()) => ("Working…".into(), theme.dim),
        _ if state.page == Page::Picker => (
            "Letters match in order. With * or ?, the text is a pattern, as for -f.".into(),
            theme.dim,
        ),
        _ if state.page != Page::List => return Line::default(),
        (.., [first, ..]) => {
            let key = Action::Notes
                .key()
                .map(|key| key.to_string())
                .unwrap_or_default();
            (
                format!("{} ({key}): {first}", counted(notes.len() as u64, "note")),
                theme.warning,
            )
        }
        _ => match state.row(state.cursor) {
            Some(row) => {
                let name = shorten(&row.function.function, width * 2 / 3);
                (format!("{name} in {}", row.function.path), theme.dim)
            }
            None => return Line::default(),
        },
    };
    let lines = wrap(&printable(&text), width.saturating_sub(3));
    let more = if lines.len() > 1 { " …" } else { "" };
    Line::styled(format!(" {}{more}", lines[0]), style)
}
