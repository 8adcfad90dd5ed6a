//! The notes on what the overhead budget has left out, and on how to get it.

use super::NamedFunction;
use super::footnotes::{capped, naming};
use crate::model::{Costs, Level, Measured, Quality, Report};
use crate::render::Notes;
use crate::text::units::{count, counted};

pub const UNCERTAIN_NOTE: &str = "~ before a per-call value: too few calls were measured to know it to within 10%, so measure for longer.";

/// Says how many of the functions with these `levels` the budget holds back, and what would lift
/// it. `report` supplies the budgets.
pub fn budget_note(levels: impl Iterator<Item = Level> + Clone, report: &Report) -> Option<String> {
    let number = |level| levels.clone().filter(|it| *it == level).count() as u64;
    let verb = |number| if number == 1 { "is" } else { "are" };
    let subject = |number| format!("{} {}", counted(number, "function"), verb(number));
    let counting = "counted as each call begins, and measured only in windows";
    let what = match [Level::Sampled, Level::Counted].map(number) {
        [0, 0] => return None,
        [sampled, 0] => format!("{} sampled", subject(sampled)),
        [0, only] => format!("{} {counting},", subject(only)),
        [sampled, only] => format!(
            "{} sampled, and {} {} {counting},",
            subject(sampled),
            count(only),
            verb(only)
        ),
    };
    let (budget, needed) = (report.budget, report.budget_for_exact);
    // If the target's own budget would have been enough, it is the host's that has run out.
    let is_host_short = needed.is_some_and(|needed| budget.is_none_or(|budget| needed <= budget));
    let limit = match budget {
        _ if is_host_short => "the host's budget".to_owned(),
        Some(budget) => format!("{}% of a CPU", (budget * 1e8).round() / 1e6),
        None => "the overhead budget".to_owned(),
    };
    if budget.is_none() && needed.is_none() {
        let advice = "To measure more, raise the daemon's --max-overhead.";
        return Some(format!("{what} to stay within {limit}. {advice}"));
    }
    let flag = match needed {
        _ if is_host_short => "--max-host-overhead off".to_owned(),
        Some(needed) if needed <= 1.0 => format!("--max-overhead {}%", percent_above(needed)),
        _ => "--max-overhead off".to_owned(),
    };
    Some(format!(
        "{what} to stay within {limit}. To measure every call, use {flag}."
    ))
}

/// A share as a percentage, rounded up to two digits and to what `--max-overhead` accepts.
fn percent_above(share: f64) -> f64 {
    let percent = (share * 100.0).max(0.001);
    let scale = 10_f64.powf(1.0 - percent.log10().floor().min(1.0));
    (percent * scale - 1e-9).ceil() / scale
}

/// Notes on the functions that were not probed all the time, and on the marks that they have.
pub(super) fn about_coverage(report: &Report, functions: &[NamedFunction]) -> Notes {
    let levels = functions.iter().map(|f| f.function.level());
    let mut notes = Notes::default();
    notes.extend(budget_note(levels, report));
    let having = |quality| {
        functions
            .iter()
            .filter(move |f| f.function.coverage_quality() == quality)
    };
    let ranges =
        having(Quality::Estimate).filter_map(|NamedFunction { name, function, .. }| {
            let range = function.estimated_calls_range;
            let [low, high] = range.filter(|[low, high]| low < high)?.map(count);
            let measured = count(function.calls);
            Some(format!(
                "~ Estimated: {name} made {low} to {high} calls, of which {measured} were measured."
            ))
        });
    notes.detail(capped(ranges.collect(), "more range"));
    let lead = "≥ A lower bound, since calls could not be seen or estimated for part of the time";
    notes.extend(naming(lead, having(Quality::AtLeast)));

    let is_uncertain = |it: &Measured| it.uncertain || it.self_uncertain;
    if functions
        .iter()
        .any(|f| quantities(&f.seen.costs).any(is_uncertain))
    {
        notes.extend([UNCERTAIN_NOTE.to_owned()]);
    }
    let lacks_self = |f: &&NamedFunction| f.seen.costs.wall.is_some_and(|it| it.own.is_none());
    let lead = "Self is unknown, since no call had all its callees probed from start to end";
    notes.detail(naming(lead, functions.iter().filter(lacks_self)));

    let unmeasured = functions.iter().filter(|f| {
        let is_idle =
            f.function.estimated_calls == 0 && f.function.coverage_quality() == Quality::Exact;
        f.seen.calls == 0 && !is_idle
    });
    let lead = "No call was measured while the probes were in place";
    notes.extend(naming(lead, unmeasured));
    let stale = functions.iter().filter(|f| f.function.calls < f.seen.calls);
    let lead = "No call was measured in this interval, so per-call values are from an earlier one";
    notes.extend(naming(lead, stale));
    notes
}

fn quantities(costs: &Costs) -> impl Iterator<Item = &Measured> {
    costs.wall.iter().chain(costs.events.values())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Interval;

    fn note(levels: &[Level], budget: Option<f64>, budget_for_exact: Option<f64>) -> String {
        let report = Report {
            budget,
            budget_for_exact,
            ..Report::of(&Interval::default())
        };
        budget_note(levels.iter().copied(), &report).unwrap_or_default()
    }

    #[test]
    fn the_note_says_what_is_held_back_and_what_it_would_take() {
        assert_eq!(
            note(&[Level::Sampled; 5], Some(0.01), Some(0.04)),
            "5 functions are sampled to stay within 1% of a CPU. To measure every call, use --max-overhead 4%."
        );
        let counted = note(&[Level::Counted, Level::Full], Some(0.01), Some(0.04));
        assert!(
            counted.starts_with("1 function is counted as each call begins,"),
            "{counted}"
        );
        assert_eq!(note(&[Level::Full], Some(0.01), None), "");
    }

    #[test]
    fn the_flag_is_one_that_is_accepted_and_is_enough() {
        for (budget, needed, flag) in [
            (Some(0.01), Some(0.07), "--max-overhead 7%."),
            (Some(0.01), Some(0.0411), "--max-overhead 4.2%."),
            (Some(0.01), Some(0.992), "--max-overhead 100%."),
            (Some(0.001), Some(0.00234), "--max-overhead 0.24%."),
            (Some(0.01), Some(1.3), "--max-overhead off."),
            (Some(0.01), None, "--max-overhead off."),
            (Some(0.5), Some(0.2), "--max-host-overhead off."),
            (None, None, "raise the daemon's --max-overhead."),
            (None, Some(0.2), "--max-host-overhead off."),
        ] {
            let note = note(&[Level::Sampled], budget, needed);
            assert!(note.ends_with(flag), "{note}");
        }
    }
}
