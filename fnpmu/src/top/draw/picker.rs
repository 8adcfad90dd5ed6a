//! The page on which functions are chosen.

use ratatui::text::{Line, Span};

use super::Body;
use crate::text::Align::Left;
use crate::text::shorten;
use crate::text::units::{count, percent};
use crate::top::picker::Choice;
use crate::top::rows::Row;

impl Body<'_> {
    pub fn picker(&mut self) {
        let (state, width, theme) = (self.state, self.width, self.theme);
        let Some(picker) = &state.picker else { return };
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
        let heading = format!("  share     {} object", Left.pad("function", names));
        self.lines = vec![
            Line::styled(ranking, theme.dim),
            Line::from(vec![
                Span::styled(" Find a function: ", theme.strong),
                shorten(&picker.query, width / 2).into(),
                Span::styled(" ", theme.selected),
                Span::styled(format!("  {found_text}"), theme.dim),
            ]),
            Line::styled(Left.pad(&heading, width), theme.heading),
        ];
        let room = self.room().max(1);
        let rows = || state.period.iter().flat_map(|period| &period.rows);
        let choices = picker.choices.iter().enumerate();
        let shown = choices.skip(picker.cursor / room * room).take(room);
        for (position, choice) in shown {
            let (name, object) = match choice {
                Choice::Pattern(text) => (text, "(a pattern)"),
                Choice::Function(index) => {
                    let candidate = &picker.candidates[*index];
                    (&candidate.function, candidate.shown_object())
                }
            };
            let is_it =
                |row: &Row| row.function.function == *name && row.function.shown_object() == object;
            let mark = match picker.chosen(choice) {
                Some(_) => "[x]",
                None if !picker.is_busy() && rows().any(is_it) => "[*]",
                None => "[ ]",
            };
            let text = format!(
                " {:>6} {mark} {} {}",
                picker.share(choice).map(percent).unwrap_or_default(),
                Left.pad(&shorten(name, names), names),
                shorten(object, width.saturating_sub(names + 13))
            );
            let style = theme.row(position == picker.cursor);
            self.lines.push(Line::styled(Left.pad(&text, width), style));
        }
    }
}
