//! What the user is told about a region.

use super::syntax::End;
use crate::binary::Object;
use crate::code::{Caveat, Refusal, Skip};
use crate::model::SkipKind;

pub fn caveat(caveat: &Caveat, ends: &[End; 2]) -> String {
    let [from, to] = ends;
    match caveat {
        Caveat::Restarts => format!(
            "{from} can be reached again before {to}. The pass then starts anew, and the open one is dropped."
        ),
        Caveat::Escapes => format!(
            "The function can return before it reaches {to}. Such a pass is dropped when the next begins."
        ),
        Caveat::Unfinished => format!(
            "{to} does not always follow {from} within one call, so a pass can last into a later one."
        ),
        Caveat::Shared(side) => format!(
            "{} has no instruction of its own where it begins, so paths that skip it may count too.",
            ends[*side as usize]
        ),
        Caveat::Shifted(side) => format!(
            "The probe for {} is moved past instructions that use no memory.",
            ends[*side as usize]
        ),
        Caveat::MovedAccesses => "The compiler has moved some of its loads or stores outside it, where they are not counted.".into(),
        Caveat::TailCall => "It ends in a tail call, whose callee is not counted.".into(),
        Caveat::SideEntry => "Some paths seem to enter it in the middle. Their passes are dropped.".into(),
        Caveat::Missing { lost, all, why } => format!("It is not measured in {lost} of its {all} copies: {why}."),
    }
}

pub fn closing(to: &End) -> String {
    format!(
        "{to} is after the function's last statement, so a pass ends wherever the function does."
    )
}

/// Words a refusal. `instead` are lines that would serve for the end that is refused.
pub fn refusal(refusal: Refusal, ends: &[End; 2], instead: &[u32]) -> Skip {
    let [from, to] = ends;
    match refusal {
        Refusal::Site(side, mut skip) => {
            if !instead.is_empty() {
                let lines: Vec<_> = instead.iter().map(u32::to_string).collect();
                skip.reason += &format!(": use line {}", lines.join(" or "));
            }
            about(&ends[side as usize], skip)
        }
        Refusal::Empty => SkipKind::EmptyRegion.because(format!(
                "the compiler has left no code between {from} and {to}, whose own code is outside the region: choose a later end"
            )),
        Refusal::Unreachable => SkipKind::UnreachableEnd.because(format!(
                "no path leads from {from} to {to} within their function: swap them, or choose an end that follows the start"
            )),
    }
}

pub fn about(end: &End, skip: Skip) -> Skip {
    let reason = match end {
        End::Last => format!("where the function ends, {}", skip.reason),
        end => format!("{end}: {}", skip.reason),
    };
    Skip { reason, ..skip }
}

pub fn no_code(end: &End, [before, after]: &[Vec<u32>; 2]) -> String {
    match (before.first(), after.first()) {
        (None, None) => format!("{end} has no code, and no statement of that file has"),
        (Some(one), None) | (None, Some(one)) => {
            format!("{end} has no code: the nearest line that has some is {one}")
        }
        (Some(before), Some(after)) => {
            format!("{end} has no code: the nearest lines that have some are {before} and {after}")
        }
    }
}

pub fn apart([from, to]: &[End; 2], object: &Object) -> String {
    format!(
        "{} has {from} but not {to}, and both ends must be in one file",
        object.label()
    )
}

pub fn ambiguous(what: &str, choices: impl ExactSizeIterator<Item = String>) -> Skip {
    let count = choices.len();
    let choices: Vec<_> = choices.take(4).collect();
    SkipKind::Ambiguous.because(format!(
        "{count} {what}s have that name: write one of {}",
        choices.join(", ")
    ))
}
