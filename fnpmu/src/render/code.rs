//! The few words after a row's name that say what its code is.

use crate::model::{CallKind, Code};
use crate::text::shorten;
use crate::text::units::count;

/// The most functions that are named as sharing a row's code. JSON and CSV have them all.
const MAX_SHARERS: usize = 2;

/// Returns text such as ` (polls, 3 inlined, approx.)`, or nothing for a plain function.
pub fn tags(code: &Code) -> String {
    let sharers = code.shared_with.iter().take(MAX_SHARERS);
    let mut tags = Vec::from_iter(sharers.map(|name| format!("= {}", shorten(name, 24))));
    let more = code.shared_with.len().saturating_sub(MAX_SHARERS) as u64;
    tags.extend((more > 0).then(|| format!("{} more", count(more))));
    tags.extend((code.calls_are != CallKind::Calls).then(|| <&str>::from(code.calls_are).into()));
    let (probed, all) = (
        code.inlined_copies,
        code.inlined_copies + code.unprobed_copies,
    );
    tags.extend(match probed == all {
        true => (all > 0).then(|| format!("{} inlined", count(all))),
        false => Some(format!("{} of {} inlined", count(probed), count(all))),
    });
    tags.extend(code.is_approximate().then(|| "approx.".to_owned()));
    match tags.is_empty() {
        true => String::new(),
        false => format!(" ({})", tags.join(", ")),
    }
}
