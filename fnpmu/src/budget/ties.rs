//! Finds the sampled functions whose calls are a fixed multiple of another's, as are those that each
//! request passes. A counting window need count only that other one, and so can be much longer.

use std::collections::HashMap;

use fnpmu_common::FunctionId;

use super::predictor::Sample;

/// A tie rests on at least this many calls of either function.
const LEAST_CALLS: f64 = 100.0;
/// By how much a window may miss the multiple: this share of its calls, and those of two requests
/// that its edges have cut.
const SLACK: f64 = 0.01;
/// How many functions are tried as leaders.
const LEADERS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tie {
    pub leader: FunctionId,
    pub ratio: f64,
}

/// Ties each of `functions` to the first before it that it follows and that is not tied itself.
pub fn ties(functions: &[FunctionId], samples: &[Sample]) -> HashMap<FunctionId, Tie> {
    let (mut leaders, mut ties) = (Vec::new(), HashMap::new());
    for function in functions {
        match leaders.iter().find_map(|it| tie(*function, *it, samples)) {
            Some(tie) => drop(ties.insert(*function, tie)),
            None if leaders.len() < LEADERS => leaders.push(*function),
            None => {}
        }
    }
    ties
}

fn tie(function: FunctionId, leader: FunctionId, samples: &[Sample]) -> Option<Tie> {
    let both = |it: &Sample| Some((it.seen_calls(function)?, it.seen_calls(leader)?));
    let pairs = || samples.iter().filter_map(both);
    let (own, led) = pairs().fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    let ratio = own / led;
    let fits =
        |(own, led): (f64, f64)| (own - ratio * led).abs() <= SLACK * own + 2.0 * ratio.max(1.0);
    // One window shows a tie only if its counts are equal, since any two have some ratio.
    let is_shown =
        pairs().filter(|(own, _)| *own > 0.0).count() >= 3 || (ratio - 1.0).abs() <= SLACK;
    (own.min(led) >= LEAST_CALLS && is_shown && pairs().all(fits)).then_some(Tie { leader, ratio })
}
