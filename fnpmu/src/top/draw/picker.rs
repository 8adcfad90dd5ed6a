//! The page on which functions are chosen.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::Theme;
use super::list::left;
use crate::export::shorten;
use crate::export::units::count;
use crate::top::picker::{Choice, Picker};
use crate::top::state::Period;

pub fn lines(
    picker: &Picker,
    period: Option<&Period>,
    width: usize,
    height: usize,
    theme: &Theme,
) -> Vec<Line<'static>> {
    let tally = match picker.candidates.len() {
        0 if picker.is_busy() => "reading the symbols…".to_owned(),
        all => {
            let found =
                (picker.choices.iter()).filter(|choice| matches!(choice, Choice::Function(_)));
            format!("{} of {}", count(found.count() as u64), count(all as u64))
        }
    };
    let names = width.saturating_sub(6) * 2 / 3;
    let mut lines = vec![
        Line::default(),
        Line::from(vec![
            Span::styled(" Find a function: ", theme.strong),
            shorten(&picker.query, width / 2).into(),
            Span::styled(" ", theme.selected),
            Span::styled(format!("  {tally}"), theme.dim),
        ]),
        Line::styled(
            left(&format!("     {} object", left("function", names)), width),
            theme.heading,
        ),
    ];
    let room = height.saturating_sub(lines.len()).max(1);
    let rows = || period.iter().flat_map(|period| &period.rows);
    let shown = picker
        .choices
        .iter()
        .enumerate()
        .skip(picker.cursor / room * room)
        .take(room);
    lines.extend(shown.map(|(position, choice)| {
        let (name, object) = match choice {
            Choice::Pattern(text) => (text, "(a pattern)"),
            Choice::Function(index) => (
                &picker.candidates[*index].function,
                &*picker.candidates[*index].object,
            ),
        };
        let mark = match picker.chosen(choice) {
            Some(_) => "[x]",
            None if !picker.is_busy()
                && rows()
                    .any(|row| row.function.function == *name && row.function.object == object) =>
            {
                "[*]"
            }
            None => "[ ]",
        };
        let text = format!(
            " {mark} {} {}",
            left(&shorten(name, names), names),
            shorten(object, width.saturating_sub(names + 6))
        );
        let style = if position == picker.cursor {
            theme.selected
        } else {
            Style::new()
        };
        Line::styled(left(&text, width), style)
    }));
    lines
}
