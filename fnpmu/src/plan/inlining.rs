//! Calls that no probe sees, because the compiler has inlined them.

use crate::binary::{Inlined, Object, Pattern};
use crate::text::units::counted;

/// The inlined functions that match. There are none without DWARF, and unreadable DWARF gives a
/// warning.
pub fn inlined(object: &Object, patterns: &[&Pattern]) -> Vec<Inlined> {
    object.inlined_sites(patterns).unwrap_or_else(|error| {
        tracing::warn!("cannot tell which calls were inlined: {error}");
        Vec::new()
    })
}

/// A sentence for the user about the function's inlined calls.
pub fn inlining_note(inlined: &Inlined) -> String {
    let sites = counted(inlined.sites, "call site");
    match inlined.is_always_inlined {
        true => format!(
            "It is inlined everywhere ({sites}), which leaves nothing to probe: \
             measure it as a region or through a caller, or mark it noinline."
        ),
        false => format!("It is inlined at {sites}, whose calls are not counted."),
    }
}
