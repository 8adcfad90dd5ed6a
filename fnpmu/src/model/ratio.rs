//! Ratios that mean something, such as IPC, found from the names of the counted events.

use super::{EventState, Measured, Scope};

/// By how much the numbers of calls in which the two parts were counted may differ.
const SAME_CALLS: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RatioValue {
    pub value: f64,
    /// Whether the probes, or calls that were left out, may have changed it by over 10%.
    pub is_uncertain: bool,
}

/// Two events with the same PMU and modifiers, one of which divides the other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ratio {
    /// The name in JSON, formed like an event's: `IPC:u`, `cache-miss-ratio:u`.
    pub name: String,
    /// The heading of a column: `IPC`, `cache-miss%`.
    pub heading: String,
    /// Whether the ratio is a part of a whole, and so reads best as a percentage.
    pub is_share: bool,
    numerator: String,
    denominator: String,
}

impl Ratio {
    /// Every ratio whose two parts are among `events`, in the order of their numerators.
    pub fn among(events: &[EventState]) -> Vec<Self> {
        let whole = events.iter().filter(|event| !event.only_hits);
        let events = Vec::from_iter(whole.map(|event| event.name.as_str()));
        let ratio = |numerator: &&str| Self::with_numerator(numerator, &events);
        events.iter().filter_map(ratio).collect()
    }

    fn with_numerator(numerator: &str, events: &[&str]) -> Option<Self> {
        let event = EventName::parse(numerator);
        let EventName { pmu, modifiers, .. } = event;
        let (stem, divisor) = rule(event.base)?;
        let denominator = events.iter().find(|name| {
            let other = EventName::parse(name);
            (other.pmu, other.modifiers) == (pmu, modifiers) && short_alias(other.base) == divisor
        })?;
        let is_share = event.base != "instructions";
        let (word, sign) = if is_share { ("-ratio", "%") } else { ("", "") };
        // `:u` is the default, and the columns of the two parts already show it.
        let shown = if modifiers == ":u" { "" } else { modifiers };
        Some(Self {
            name: format!("{pmu}{stem}{word}{modifiers}"),
            heading: format!("{pmu}{stem}{sign}{shown}"),
            is_share,
            numerator: numerator.to_owned(),
            denominator: (*denominator).to_owned(),
        })
    }

    /// Divides the per-call means of the events that `event` finds. There is no ratio of two that
    /// were counted in different calls, as when one kind of core lacks one of them.
    pub fn value(
        &self,
        event: impl Fn(&str) -> Option<Measured>,
        scope: Scope,
    ) -> Option<RatioValue> {
        let parts = [event(&self.numerator)?, event(&self.denominator)?];
        let [part, whole] = parts;
        if part.calls.abs_diff(whole.calls) as f64 > SAME_CALLS * whole.calls as f64 {
            return None;
        }
        let value = part.per_call(scope)? / whole.per_call(scope).filter(|mean| *mean > 0.0)?;
        let is_too_large = self.is_share && value > 1.0;
        Some(RatioValue {
            value: if is_too_large { 1.0 } else { value },
            is_uncertain: is_too_large
                || part.calls != whole.calls
                || parts
                    .iter()
                    .any(|it| it.is_uncertain(scope) || it.is_disturbed(scope)),
        })
    }
}

/// The parts of an event's name: `cpu_core/cycles/u` has `cpu_core/`, `cycles` and `/u`.
struct EventName<'a> {
    pmu: &'a str,
    base: &'a str,
    modifiers: &'a str,
}

impl<'a> EventName<'a> {
    fn parse(event: &'a str) -> Self {
        let (pmu, rest) = event.split_at(event.find('/').map_or(0, |slash| slash + 1));
        let (base, modifiers) = rest.split_at(rest.find(['/', ':']).unwrap_or(rest.len()));
        Self {
            pmu,
            base,
            modifiers,
        }
    }
}

fn short_alias(base: &str) -> &str {
    match base {
        "cpu-cycles" => "cycles",
        "branch-instructions" => "branches",
        other => other,
    }
}

/// The stem of the ratio's name, and the event that divides `base`.
fn rule(base: &str) -> Option<(String, String)> {
    let (stem, divisor) = match base {
        "instructions" => ("IPC", "cycles"),
        "cache-misses" => ("cache-miss", "cache-references"),
        "branch-misses" => ("branch-miss", "branches"),
        "stalled-cycles-frontend" => ("frontend-stall", "cycles"),
        "stalled-cycles-backend" => ("backend-stall", "cycles"),
        _ => {
            let access = base.strip_suffix("-misses")?;
            let plural = match access.rsplit_once('-')?.1 {
                "load" | "store" => "s",
                "prefetch" => "es",
                _ => return None,
            };
            return Some((format!("{access}-miss"), format!("{access}{plural}")));
        }
    };
    Some((stem.to_owned(), divisor.to_owned()))
}
