//! The notes on rows whose code is more than one plain function.

use super::NamedFunction;
use super::footnotes::naming;
use crate::model::{CallKind, Code};

/// Each note, after the test for the rows that it is about.
type Note = (fn(&Code) -> bool, &'static str);

/// The tags in a row's name say as much.
const DETAILS: [Note; 2] = [
    (
        |code| code.inlined_copies > 0,
        "Inlined copies are counted too, and also stay in the self of their callers",
    ),
    (
        |code| code.mixed,
        "Times and events are approximate, since the compiler has mixed a copy with its caller's code",
    ),
];

const NOTES: [Note; 6] = [
    (
        |code| !code.shared_with.is_empty(),
        "= Functions that the compiler or linker has given one code are counted together",
    ),
    (
        |code| code.calls_are == CallKind::Polls,
        "Each call is one poll of a future, and a run is all polls of one future",
    ),
    (
        |code| code.calls_are == CallKind::Resumptions,
        "Each call lasts until a coroutine is next suspended, and a run is one whole coroutine",
    ),
    (
        |code| code.part_of.is_some(),
        "These OpenMP bodies hold the work of all threads, and their function only that of its caller",
    ),
    (
        |code| code.inferred_calls,
        "~ Calls are approximate, since the compiler does not say where each begins in a copy",
    ),
    (
        |code| code.quality() == crate::model::Quality::AtLeast,
        "≥ A lower bound, since some inlined calls may have no probe",
    ),
];

pub(super) fn about_code(functions: &[NamedFunction]) -> crate::render::Notes {
    let note = |(applies, lead): Note| {
        let called = functions
            .iter()
            .filter(|f| f.function.may_have_been_called());
        naming(lead, called.filter(|f| applies(&f.function.code)))
    };
    let mut notes = crate::render::Notes::default();
    notes.extend(NOTES.into_iter().filter_map(note));
    notes.detail(DETAILS.into_iter().filter_map(note));
    notes
}
