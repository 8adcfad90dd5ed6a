//! The page of one function's callers, or of its groups under `--by`.

use ratatui::style::Style;

use super::Body;
use crate::model::FunctionReport;
use crate::render::groups;
use crate::top::state::ShownPeriod;

const MAX_GROUPS: usize = 200;

impl Body<'_> {
    pub fn groups(&mut self, period: &ShownPeriod) {
        let (state, events) = (self.state, &period.interval.events);
        let Some(row) = state.row(state.cursor) else {
            return;
        };
        self.name(row);
        let report = FunctionReport::of(&row.function, &[]).with_groups(&row.function, &[], events);
        if report.groups.is_empty() {
            self.heading("Callers");
            let (text, style) = match &state.picker {
                Some(picker) => match &picker.error {
                    Some(cause) => (cause.as_str(), self.theme.warning),
                    None if row.group.as_ref().is_some_and(|it| it.thread.is_some()) => (
                        "A thread's row has no callers: list whole functions with t.",
                        Style::new(),
                    ),
                    None => ("Waiting for its next calls…", Style::new()),
                },
                None => (
                    "No call is in a group here. Measure with --by caller, or `by: caller`.",
                    Style::new(),
                ),
            };
            return self.paragraph(text, style);
        }
        let width = self.width.saturating_sub(2);
        self.tables(&[groups::table(&report, events, None, width, MAX_GROUPS)]);
        for note in groups::notes([&report].into_iter()) {
            self.paragraph(&note, self.theme.dim);
        }
    }
}
