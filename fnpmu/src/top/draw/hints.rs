//! The bottom line, where each hint names what its key leads to.

use ratatui::text::{Line, Span};

use super::Theme;
use crate::model::Scope;
use crate::text::shorten;
use crate::top::keys::{Action, Key};
use crate::top::state::{Origin, Page, State};

pub fn line(state: &State, width: usize, theme: &Theme) -> Line<'static> {
    let filter = shorten(&state.filter, width / 3);
    if state.typing {
        return Line::from(vec![
            Span::styled(" Filter: ", theme.strong),
            filter.into(),
            Span::styled(" ", theme.selected),
            Span::styled("  Enter keeps it, Esc clears it", theme.dim),
        ]);
    }
    let clear = format!("clear '{filter}'");
    let hints = match state.page {
        Page::Picker => vec![
            (Key::Tab, "add or remove"),
            (Key::Enter, "add and return"),
            (Key::Esc, "return"),
            (Key::Ctrl('c'), "quit"),
        ],
        _ => page_hints(state, &clear),
    };
    let mut line = Line::default();
    for (key, label) in hints {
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

/// Lists the keys that apply now. The most useful come first, since a narrow line ends early.
fn page_hints<'a>(state: &State, clear: &'a str) -> Vec<(Key, &'a str)> {
    let (mode, paused) = (state.mode, state.is_paused());
    let either = |now: bool, then: &'a str, otherwise: &'a str| if now { then } else { otherwise };
    let (is_list, is_detail) = (state.page == Page::List, state.page == Page::Detail);
    let has_numbers = is_list || is_detail || state.page == Page::Groups;
    let has_callers = (is_list || is_detail) && state.origin != Origin::Fleet;
    let steps = has_numbers && (paused || state.origin.is_recording());
    let can_split = state.period.as_ref().is_some_and(|period| period.can_split);
    let split = either(state.split, "sum", "split");
    let scope = either(mode.scope == Scope::Own, "total", "self");
    let span = either(mode.cumulative, "interval", "cumulative");
    let basis = either(
        mode.per_second,
        "per call",
        if mode.has_requests {
            "per request"
        } else {
            "per second"
        },
    );
    let has_span = has_numbers && state.origin != Origin::Fleet;
    let all = [
        (true, Action::Help, "help"),
        (true, Action::Quit, "quit"),
        (!is_list, Action::Back, "back"),
        (steps, Action::Pause, either(paused, "resume", "pause")),
        (steps, Action::Seek(-1), "earlier"),
        (steps, Action::Seek(1), "later"),
        (is_list && state.picker.is_some(), Action::Pick, "add"),
        (is_list, Action::Open, "open"),
        (has_callers, Action::Callers, "callers"),
        (is_list && can_split, Action::Split, split),
        (is_list && state.filter.is_empty(), Action::Filter, "filter"),
        (is_list && !state.filter.is_empty(), Action::Back, clear),
        (is_list, Action::Sort(1), "sort"),
        (is_list, Action::Group, "group"),
        (is_list, Action::Scope, scope),
        (has_numbers && !steps, Action::Pause, "pause"),
        (has_span, Action::Span, span),
        (is_list, Action::Basis, basis),
    ];
    let hint = |(applies, action, label): (bool, Action, _)| {
        Some((action.key()?, label)).filter(|_| applies)
    };
    all.into_iter().filter_map(hint).collect()
}
