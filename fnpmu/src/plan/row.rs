//! What is known of a row beside its probes.

use std::collections::BTreeSet;

use super::selection::{Piece, Selected};
use crate::binary::Object;
use crate::code::{Planner, Probes, Start};
use crate::model::{CallKind, Code};

#[derive(Default)]
pub struct Row {
    pub code: Code,
    /// Sentences that are shown with it.
    pub notes: BTreeSet<String>,
    /// For a coroutine, the probes that count its runs.
    pub(super) starts: Vec<Start>,
    /// Some of its code has no such probe, so the others would give too few.
    pub(super) lacks_start: bool,
}

impl Row {
    pub fn starts(&self) -> &[Start] {
        if self.lacks_start { &[] } else { &self.starts }
    }

    pub(super) fn of_code(
        planner: &mut Planner,
        object: &Object,
        selected: &Selected,
        probes: Option<&Probes>,
    ) -> Self {
        let mut row = Self::default();
        row.code.shared_with.extend(object.sharers(&selected.found));
        let start = match &selected.piece {
            Piece::Function => return row,
            Piece::Outlined(function) => {
                row.code.part_of = Some(function.clone());
                return row;
            }
            Piece::Resumed => {
                row.code.calls_are = CallKind::Resumptions;
                return row;
            }
            Piece::Ramp => probes.map(|it| Start {
                site: it.entry.site.clone(),
                state: None,
            }),
            Piece::Polled => {
                row.code.calls_are = CallKind::Polls;
                probes.and_then(|_| planner.future_start(selected.object, selected.found.address))
            }
        };
        row.lacks_start = start.is_none();
        row.starts.extend(start);
        row
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.code.merge(&other.code);
        self.notes.extend(other.notes);
        self.starts.extend(other.starts);
        self.lacks_start |= other.lacks_start;
    }

    /// Makes the calls a lower bound, since the DWARF cannot tell all of the row's copies.
    pub(super) fn doubt_copies(&mut self, why: &str) {
        self.code.lacks_calls = true;
        self.notes
            .insert(format!("Its inlined calls may be missing, since {why}."));
    }
}
