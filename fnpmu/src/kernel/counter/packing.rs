//! Which events count together when there are more of them than counters. Sets are lane masks.

use std::collections::HashMap;

/// The lanes of a mask, lowest first.
pub fn lanes_of(mask: u8) -> impl Iterator<Item = usize> {
    (0..u8::BITS as usize).filter(move |lane| mask >> lane & 1 == 1)
}

pub fn union(masks: &[u8]) -> u8 {
    masks.iter().fold(0, |all, mask| all | mask)
}

/// Turns that each fit, and that together hold every lane that fits at all.
///
/// A set stays whole unless it is too large on its own. Events compete for particular counters, so
/// only a trial tells what `fits`; no mask is tried twice.
pub fn pack<E>(sets: &[u8], mut fits: impl FnMut(u8) -> Result<bool, E>) -> Result<Vec<u8>, E> {
    let mut tried = HashMap::new();
    let mut fits = |mask: u8| match tried.get(&mask) {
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
        for lane in lanes_of(set) {
            if fits(1 << lane)? {
                pieces.push(1 << lane);
            }
        }
    }

    // Each turn takes the pieces that have none yet, then fills its spare counters with the rest.
    let mut turns = Vec::new();
    while union(&turns) != union(&pieces) {
        let (waiting, served): (Vec<u8>, Vec<u8>) =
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
