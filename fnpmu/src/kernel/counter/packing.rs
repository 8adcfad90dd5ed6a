//! Decides which events count together when there are more events than hardware counters.

use std::collections::HashMap;

use fnpmu_common::{EventIndex, EventMask};

pub fn union(masks: &[EventMask]) -> EventMask {
    masks.iter().fold(0, |all, mask| all | mask)
}

/// Returns turns that each fit on the PMU, and that together hold every event that fits at all.
///
/// A set stays whole unless it is too large on its own. Events compete for particular counters, so
/// only a trial tells what `fits`. No mask is tried twice.
pub fn pack<E>(
    sets: &[EventMask],
    mut fits: impl FnMut(EventMask) -> Result<bool, E>,
) -> Result<Vec<EventMask>, E> {
    let mut tried = HashMap::new();
    let mut fits = |mask: EventMask| match tried.get(&mask) {
        Some(&known) => Ok(known),
        None => fits(mask).inspect(|&answer| {
            tried.insert(mask, answer);
        }),
    };
    if sets.is_empty() {
        return Ok(Vec::new());
    }
    if fits(union(sets))? {
        return Ok(vec![union(sets)]);
    }

    let mut pieces = Vec::new();
    for &set in sets {
        if fits(set)? {
            pieces.push(set);
            continue;
        }
        for index in EventIndex::in_mask(set) {
            if fits(index.bit())? {
                pieces.push(index.bit());
            }
        }
    }

    // Each turn takes the pieces that have none yet, then fills its spare counters with the rest.
    let mut turns = Vec::new();
    while union(&turns) != union(&pieces) {
        let (waiting, served): (Vec<EventMask>, Vec<EventMask>) =
            pieces.iter().partition(|&piece| piece & union(&turns) == 0);
        let mut turn = 0;
        for piece in waiting.into_iter().chain(served) {
            if fits(turn | piece)? {
                turn |= piece;
            }
        }
        turns.push(turn);
    }
    Ok(turns)
}
