//! The two lines above the body, and the message below it.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::Theme;
use crate::model::{Interval, Scope, rfc3339};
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
    let length = state.position();
    let flags = [
        (state.origin == Origin::Recording { length }, "END".into()),
        (!is_replay && state.source_error.is_some(), "OFFLINE".into()),
        (state.is_paused(), paused),
    ];
    let name = format!("fnpmu {}", if is_replay { "replay" } else { "top" });
    let mut parts = vec![Span::styled(name, theme.strong)];
    let raised = flags.into_iter().filter(|(raised, _)| *raised);
    parts.extend(raised.map(|(_, flag)| Span::styled(flag, theme.warning.reversed())));
    let Some(period) = &state.period else {
        return spaced(parts, width, theme);
    };
    let interval = &period.interval;
    if let Origin::Recording { length } = state.origin {
        let [position, length] = [state.position(), length].map(|it| count(it as u64));
        parts.push(format!("{position} of {length}").into());
    }
    let dated = is_replay || state.is_paused();
    parts.extend(dated.then(|| rfc3339(interval.ended_unix_ns()).into()));
    let targets = match &interval.targets[..] {
        [only] => shorten(&only.name, width / 4),
        all => counted(all.len() as u64, "target"),
    };
    let processes = interval.targets.iter().map(|target| target.processes);
    let processes = processes.fold(0, u64::saturating_add);
    let plural = if processes == 1 { "" } else { "es" };
    parts.extend([
        format!("{targets} on {}", shorten(&interval.host.name, width / 4)).into(),
        Span::styled(
            format!("{} process{plural}", count(processes)),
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

fn alarm(raised: bool, theme: &Theme) -> Style {
    if raised { theme.warning } else { Style::new() }
}

pub fn status(state: &State, width: usize, theme: &Theme) -> Line<'static> {
    let Some(period) = &state.period else {
        return Line::default();
    };
    let (interval, mode) = (&period.interval, state.mode);
    // The length is rounded coarsely, so that the jitter of an interval does not move the line.
    let span = match interval.seconds() {
        _ if mode.cumulative => "cumulative".to_owned(),
        seconds @ 0.095..9.95 => format!("last {seconds:.1} s"),
        seconds @ 9.95..600.0 => format!("last {seconds:.0} s"),
        seconds => format!("last {}", units::nanoseconds(seconds * 1e9)),
    };
    let basis = match &state.per {
        _ if !mode.per_second => "call".to_owned(),
        Some(per) => shorten(per, width / 4),
        None => "second".to_owned(),
    };
    let scope = match mode.scope {
        Scope::Own => "self",
        Scope::Total => "total",
    };
    let coverage = period.coverage.map_or(units::DASH.into(), units::percent);
    let is_partial = period.coverage.is_some_and(|share| share < 1.0);
    let drops = counted(period.drops, "drop");
    let parts = vec![
        Span::styled(format!("{span}, {scope} per {basis}"), theme.strong),
        overhead(interval, theme),
        Span::styled(format!("coverage {coverage}"), alarm(is_partial, theme)),
        Span::styled(drops, alarm(period.drops > 0, theme)),
    ];
    spaced(parts, width, theme)
}

/// Shows the overhead beside the budget, as shares of the same CPU time, or else as a share of a
/// CPU.
fn overhead(interval: &Interval, theme: &Theme) -> Span<'static> {
    let Some(spent) = interval.overhead_ns().filter(|_| interval.duration_ns > 0) else {
        return format!("overhead {}", units::DASH).into();
    };
    let mut targets = interval.targets.iter();
    let sums = targets.try_fold((0.0, 0.0), |(allowed, base), target| {
        let allowance = target.allowance_ns as f64;
        let budget = target.budget.filter(|share| *share > 0.0)?;
        Some((allowed + allowance, base + allowance / budget))
    });
    match sums.filter(|(allowed, _)| *allowed > 0.0) {
        Some((allowed, base)) => {
            let budget = (allowed / base * 1e5).round() / 1e3;
            let text = format!("overhead {}/{budget}%", units::percent(spent as f64 / base));
            Span::styled(text, alarm(spent as f64 > allowed, theme))
        }
        None => {
            let share = units::percent(spent as f64 / interval.duration_ns as f64);
            format!("overhead {share} CPU").into()
        }
    }
}

/// Joins as many of `parts` as fit whole. The dots between them are dropped before any part is.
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
    let period = state.period.as_ref();
    let notes = period.map_or(&[][..], |period| &period.notes);
    let picker = state.picker.as_ref();
    let refusal = picker.and_then(|picker| picker.error.as_ref());
    let (text, style) = match (state.source_error.as_ref(), refusal, notes) {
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
            let key = Action::Notes.key().map(|key| key.to_string());
            let (key, notes) = (key.unwrap_or_default(), counted(notes.len() as u64, "note"));
            (format!("{notes} ({key}): {first}"), theme.warning)
        }
        _ => match state.row(state.cursor) {
            Some(row) => {
                let name = shorten(&row.function.function, width * 2 / 3);
                (
                    format!("{name} in {}", row.function.shown_path()),
                    theme.dim,
                )
            }
            None => return Line::default(),
        },
    };
    let lines = wrap(&printable(&text), width.saturating_sub(3));
    let more = if lines.len() > 1 { " …" } else { "" };
    Line::styled(format!(" {}{more}", lines[0]), style)
}
