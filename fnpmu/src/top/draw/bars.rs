//! The two lines above the body and the two below it.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::Theme;
use crate::export::units::{self, count, counted};
use crate::export::{printable, shorten};
use crate::model::Scope;
use crate::top::keys::Action;
use crate::top::state::{Page, State};

pub fn title(state: &State, width: usize, theme: &Theme) -> Line<'static> {
    let mut parts = vec![Span::styled("fnpmu top", theme.strong)];
    let flags = [
        (state.offline.is_some(), "OFFLINE"),
        (state.is_paused(), "PAUSED"),
    ];
    let raised = flags.into_iter().filter(|(raised, _)| *raised);
    parts.extend(raised.map(|(_, flag)| Span::styled(flag, theme.warning.reversed())));
    if let Some(period) = &state.period {
        let interval = &period.interval;
        let targets = match &interval.targets[..] {
            [only] => shorten(&only.name, width / 4),
            all => counted(all.len() as u64, "target"),
        };
        let processes = interval
            .targets
            .iter()
            .map(|t| t.processes)
            .fold(0, u64::saturating_add);
        let noun = if processes == 1 {
            "process"
        } else {
            "processes"
        };
        let alarm = if processes == 0 {
            theme.warning
        } else {
            Style::new()
        };
        let all = counted(interval.functions.len() as u64, "function");
        parts.extend([
            format!("{targets} on {}", shorten(&interval.host.name, width / 4)).into(),
            Span::styled(format!("{} {noun}", count(processes)), alarm),
            match state.filter.as_str() {
                "" => all.into(),
                _ => format!("{} of {all}", count(state.rows.len() as u64)).into(),
            },
            format!("up {}", units::nanoseconds(interval.elapsed_ns as f64)).into(),
        ]);
    }
    spaced(parts, width, theme)
}

pub fn status(state: &State, width: usize, theme: &Theme) -> Line<'static> {
    let Some(period) = &state.period else {
        return Line::default();
    };
    let (interval, mode) = (&period.interval, state.mode);
    let span = match mode.cumulative {
        true => "cumulative".to_owned(),
        false => format!("last {}", units::nanoseconds(interval.duration_ns as f64)),
    };
    let drops = interval
        .functions
        .iter()
        .flat_map(|f| f.dropped.values().copied());
    let drops = drops.fold(0, u64::saturating_add);
    let overhead = match interval.overhead_ns().filter(|_| interval.duration_ns > 0) {
        Some(ns) => format!(
            "{} of a CPU",
            units::percent(ns as f64 / interval.duration_ns as f64)
        ),
        None => units::DASH.to_owned(),
    };
    let parts = vec![
        Span::styled(span, theme.strong),
        Span::styled(
            if mode.per_second {
                "per second"
            } else {
                "per call"
            },
            theme.strong,
        ),
        Span::styled(
            if mode.scope == Scope::Own {
                "self"
            } else {
                "total"
            },
            theme.strong,
        ),
        format!("overhead {overhead}").into(),
        Span::styled(
            counted(drops, "drop"),
            if drops > 0 {
                theme.warning
            } else {
                Style::new()
            },
        ),
    ];
    spaced(parts, width, theme)
}

/// As many of `parts` as fit whole.
fn spaced(parts: Vec<Span<'static>>, width: usize, theme: &Theme) -> Line<'static> {
    let mut line = Line::default();
    for part in parts {
        let separator = if line.spans.is_empty() { " " } else { " · " };
        if line.width() + separator.chars().count() + part.width() <= width {
            line.extend([Span::styled(separator, theme.dim), part]);
        }
    }
    line
}

pub fn message(state: &State, lines_below: usize, width: usize, theme: &Theme) -> Line<'static> {
    let notes = state
        .period
        .as_ref()
        .map_or(&[][..], |period| &period.notes);
    let (text, style) = match (&state.offline, notes) {
        (Some(cause), _) => (format!("Reconnecting: {cause}"), theme.warning),
        _ if lines_below > 0 => (
            format!("↓ {}", counted(lines_below as u64, "more line")),
            theme.dim,
        ),
        _ if state.page != Page::List => return Line::default(),
        (None, [first, ..]) => {
            let key = Action::Notes
                .key()
                .map(|key| key.to_string())
                .unwrap_or_default();
            (
                format!("{} ({key}): {first}", counted(notes.len() as u64, "note")),
                theme.warning,
            )
        }
        (None, []) => match state.function_at_cursor() {
            Some(function) => {
                let name = shorten(&function.function, width * 2 / 3);
                (format!("{name} in {}", function.path), theme.dim)
            }
            None => return Line::default(),
        },
    };
    let lines = crate::export::wrap(&printable(&text), width.saturating_sub(3));
    let more = if lines.len() > 1 { " …" } else { "" };
    Line::styled(format!(" {}{more}", lines[0]), style)
}

pub fn hints(state: &State, width: usize, theme: &Theme) -> Line<'static> {
    let filter = shorten(&state.filter, width / 3);
    if state.typing {
        return Line::from(vec![
            Span::styled(" Filter: ", theme.strong),
            filter.into(),
            Span::styled(" ", theme.selected),
            Span::styled("  Enter keeps it, Esc clears it", theme.dim),
        ]);
    }
    // Each hint names what its key leads to.
    let mode = state.mode;
    let span = (
        Action::Span,
        if mode.cumulative {
            "interval"
        } else {
            "cumulative"
        },
    );
    let pause = (
        Action::Pause,
        if state.is_paused() { "resume" } else { "pause" },
    );
    let clear = format!("clear '{filter}'");
    let hints = match state.page {
        Page::List => vec![
            (Action::Open, "open"),
            if filter.is_empty() {
                (Action::Filter, "filter")
            } else {
                (Action::Back, &*clear)
            },
            (Action::SortRight, "sort"),
            (
                Action::Scope,
                if mode.scope == Scope::Own {
                    "total"
                } else {
                    "self"
                },
            ),
            span,
            (
                Action::Basis,
                if mode.per_second {
                    "per call"
                } else {
                    "per second"
                },
            ),
            pause,
        ],
        Page::Detail => vec![(Action::Back, "back"), span, pause],
        Page::Notes | Page::Help => vec![(Action::Back, "back")],
    };
    let mut line = Line::default();
    for (action, label) in [(Action::Help, "help"), (Action::Quit, "quit")]
        .into_iter()
        .chain(hints)
    {
        let Some(key) = action.key() else { continue };
        let hint = [
            Span::styled(format!(" {key}"), theme.strong),
            format!(" {label} ").into(),
        ];
        if line.width() + hint.iter().map(Span::width).sum::<usize>() > width + 1 {
            break;
        }
        line.extend(hint);
    }
    line
}
