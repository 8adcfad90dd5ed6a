//! The page on which functions are chosen.

use ratatui::text::{Line, Span};

use super::Theme;
use super::list::left;
use crate::text::shorten;
use crate::text::units::{count, percent};
use crate::top::picker::{Choice, Picker};
use crate::top::rows::Row;
use crate::top::state::ShownPeriod;

pub fn lines(
    picker: &Picker,
    period: Option<&ShownPeriod>,
    width: usize,
    height: usize,
    theme: &Theme,
) -> Vec<Line<'static>> {
    let found_text = match picker.candidates.len() {
        0 if picker.is_busy() => "reading the symbols…".to_owned(),
        all => {
            let choices = picker.choices.iter();
            let found = choices.filter(|choice| matches!(choice, Choice::Function(_)));
            format!("{} of {}", count(found.count() as u64), count(all as u64))
        }
    };
    let ranking = match &picker.shares {
        _ if picker.is_ranking => " Sampling, to rank the functions…".to_owned(),
        None => String::new(),
        Some(shares) => {
            let event = shorten(&shares.event, 40);
            match (shares.functions.is_empty(), shares.with_probes) {
                (true, _) => format!(" No sample of {event} fell in a named function."),
                (_, true) => format!(" Ranked by sampled share of {event}, probes included."),
                (_, false) => format!(" Ranked by sampled share of {event}."),
            }
        }
    };
    let names = width.saturating_sub(13) * 3 / 5;
    let heading = format!("  share     {} object", left("function", names));
    let mut lines = vec![
        Line::styled(ranking, theme.dim),
        Line::from(vec![
            Span::styled(" Find a function: ", theme.strong),
            shorten(&picker.query, width / 2).into(),
            Span::styled(" ", theme.selected),
            Span::styled(format!("  {found_text}"), theme.dim),
        ]),
        Line::styled(left(&heading, width), theme.heading),
    ];
    let room = height.saturating_sub(lines.len()).max(1);
    let rows = || period.iter().flat_map(|period| &period.rows);
    let choices = picker.choices.iter().enumerate();
    let shown = choices.skip(picker.cursor / room * room).take(room);
    lines.extend(shown.map(|(position, choice)| {
        let (name, object) = match choice {
            Choice::Pattern(text) => (text, "(a pattern)"),
            Choice::Function(index) => (
                &picker.candidates[*index].function,
                &*picker.candidates[*index].object,
            ),
        };
        let is_it = |row: &Row| row.function.function == *name && row.function.object == object;
        let mark = match picker.chosen(choice) {
            Some(_) => "[x]",
            None if !picker.is_busy() && rows().any(is_it) => "[*]",
            None => "[ ]",
        };
        let text = format!(
            " {:>6} {mark} {} {}",
            picker.share(choice).map(percent).unwrap_or_default(),
            left(&shorten(name, names), names),
            shorten(object, width.saturating_sub(names + 13))
        );
        Line::styled(left(&text, width), theme.row(position == picker.cursor))
    }));
    lines
}
