//! Compares two reports, per call or per request, and decides whether the newer is a regression.

mod calls;
mod estimate;
mod groups;
mod pairing;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::text::units::WAITS;
use calls::Divisor;
pub use calls::Per;
pub use estimate::Change;
pub use groups::GroupChange;

/// What is compared. It displays as its name in `-e` and in the output.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Quantity {
    Calls,
    WallNs,
    CpuNs,
    #[strum(transparent)]
    Event(String),
}

/// Rounding must not turn a change of exactly the limit into one above it.
const ROUNDING: f64 = 1e-9;

/// What a comparison needs of a JSON report. It asks for as little as it can, so that reports
/// of earlier and later releases can be read.
#[derive(Clone, Debug, Deserialize)]
pub struct Side {
    #[serde(default)]
    runs: u64,
    #[serde(default)]
    host: ReportHost,
    events: Vec<Event>,
    functions: Vec<Row>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ReportHost {
    cpu_model: String,
    kernel: String,
}

#[derive(Clone, Debug, Deserialize)]
struct Event {
    name: String,
}

#[derive(Clone, Debug, Deserialize)]
struct Row {
    function: String,
    #[serde(default)]
    object: String,
    #[serde(default)]
    target: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    calls_quality: Option<super::Quality>,
    estimated_calls_range: Option<[u64; 2]>,
    #[serde(flatten)]
    readings: Readings,
    #[serde(default)]
    groups: Vec<groups::GroupRow>,
}

/// What a function or a group has measured.
#[derive(Clone, Debug, Deserialize)]
struct Readings {
    /// The field is absent for a function that `hunt` only sampled.
    #[serde(default)]
    calls: u64,
    #[serde(default)]
    estimated_calls: u64,
    wall: Option<Reading>,
    cpu: Option<Reading>,
    #[serde(default)]
    events: BTreeMap<String, Reading>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Reading {
    calls: u64,
    total: u64,
    corrected: Option<u64>,
    per_call: Option<f64>,
    #[serde(default)]
    uncertain: bool,
    stderr: Option<f64>,
    samples: Option<u64>,
}

impl Readings {
    fn all_calls(&self) -> u64 {
        self.calls.max(self.estimated_calls)
    }

    fn of(&self, quantity: &Quantity) -> Option<&Reading> {
        let reading = match quantity {
            Quantity::Calls => None,
            Quantity::WallNs => self.wall.as_ref(),
            Quantity::CpuNs => self.cpu.as_ref(),
            Quantity::Event(name) => self.events.get(name),
        };
        reading.filter(|reading| reading.calls > 0)
    }
}

impl Side {
    fn event_names(&self) -> Vec<&str> {
        self.events.iter().map(|it| it.name.as_str()).collect()
    }

    fn called(&self, wanted: &[String]) -> Vec<&Row> {
        self.functions
            .iter()
            .filter(|row| row.readings.all_calls() > 0)
            .filter(|row| wanted.is_empty() || wanted.contains(&row.function))
            .collect()
    }
}

/// What to compare. An empty list means all that there is.
#[derive(Debug, Default)]
pub struct Criteria {
    pub events: Vec<String>,
    pub functions: Vec<String>,
    /// The rise, as a share, above which a change is a regression.
    pub limit: Option<f64>,
    /// With this, sums are compared, and not the means of a call.
    pub per: Option<Per>,
}

/// The outcome for one value or a whole comparison. The whole takes the highest of its values'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    CannotTell,
    Regression,
}

#[derive(Debug)]
pub struct Line {
    pub function: String,
    pub quantity: Quantity,
    /// `None` if either report lacks the quantity.
    pub change: Option<Change>,
    /// `None` if the quantity is shown without being held to the limit.
    pub verdict: Option<Verdict>,
}

#[derive(Debug)]
pub struct Comparison {
    pub limit: Option<f64>,
    pub per: Option<Per>,
    pub judged: Vec<Quantity>,
    /// Each function's last line is that of its calls.
    pub lines: Vec<Line>,
    /// The groups that account for most of each change. They have no part in the verdict.
    pub groups: Vec<GroupChange>,
    pub appeared: Vec<String>,
    /// Functions that were called in the old report, and not in the new.
    pub vanished: Vec<String>,
    pub warnings: Vec<String>,
}

impl Comparison {
    /// Compares the reports. Fails, with the reason, if `criteria` names something that one lacks.
    pub fn of(old: &Side, new: &Side, criteria: &Criteria) -> Result<Self, String> {
        let mut judged = quantities(old, new, &criteria.events)?;
        let mut shown = Vec::new();
        if criteria.events.is_empty() {
            shown.push(Quantity::WallNs);
            shown.extend(judged.extract_if(.., |it| WAITS.contains(&&*it.to_string())));
            judged.extend(criteria.per.is_some().then_some(Quantity::Calls));
        }
        let compared = judged
            .iter()
            .chain(&shown)
            .filter(|it| **it != Quantity::Calls);
        let compared = Vec::from_iter(compared.chain([&Quantity::Calls]));
        let per = criteria.per.as_ref();
        let divisors = [Divisor::of(old, per)?, Divisor::of(new, per)?];
        let [before, after] = [old, new].map(|side| side.called(&criteria.functions));
        let is_called = |name: &String| before.iter().any(|row| row.function == *name);
        if let Some(name) = criteria.functions.iter().find(|name| !is_called(name)) {
            return Err(format!(
                "the old report has no call of {name:?}: give -f a whole name"
            ));
        }
        let pairing = pairing::pair(&before, &after);
        let (mut lines, runs) = (Vec::new(), [old.runs, new.runs]);
        let mut groups = Vec::new();
        for pair in pairing.pairs {
            for quantity in &judged {
                groups.extend(groups::changes(&pair.name, [pair.old, pair.new], quantity));
            }
            let calls = Change::of_calls([pair.old, pair.new], &divisors);
            for &quantity in &compared {
                let readings = pair
                    .old
                    .readings
                    .of(quantity)
                    .zip(pair.new.readings.of(quantity));
                let change = readings.map(|(was, is)| Change::between(quantity, [was, is], runs));
                let change = match quantity {
                    Quantity::Calls => Some(calls),
                    _ => change.map(|it| if per.is_some() { it.times(calls) } else { it }),
                };
                let limit = criteria.limit.filter(|_| judged.contains(quantity));
                if change.is_some() || judged.contains(quantity) {
                    lines.push(Line {
                        function: pair.name.clone(),
                        quantity: quantity.clone(),
                        change,
                        verdict: limit.map(|limit| verdict_of(change, limit)),
                    });
                }
            }
        }
        Ok(Self {
            limit: criteria.limit,
            per: per.map(|_| {
                divisors[1]
                    .function
                    .map_or(Per::Run, |it| Per::Function(it.into()))
            }),
            judged,
            lines,
            groups,
            appeared: pairing.appeared,
            vanished: pairing.vanished,
            warnings: warnings(old, new),
        })
    }

    /// The outcome of the whole comparison, or `None` without a limit.
    pub fn verdict(&self) -> Option<Verdict> {
        let worst = self.lines.iter().filter_map(|line| line.verdict).max();
        // The work of a function that vanished has gone somewhere, so the rest may mislead.
        let worst = worst.filter(|_| self.vanished.is_empty());
        self.limit.map(|_| worst.unwrap_or(Verdict::CannotTell))
    }
}

/// Holds a change to the limit. A pass needs a change within the limit, and an upper bound within
/// twice the limit: a bound within the limit itself would leave most noisy but unchanged code
/// undecided.
fn verdict_of(change: Option<Change>, limit: f64) -> Verdict {
    let limit = limit + ROUNDING;
    match change.and_then(|change| Some((change.share, change.bounds?))) {
        Some((_, [low, _])) if low > limit => Verdict::Regression,
        Some((share, [_, high])) if share <= limit && high <= 2.0 * limit => Verdict::Pass,
        _ => Verdict::CannotTell,
    }
}

/// The quantities that were asked for, or else the events of both reports.
fn quantities(old: &Side, new: &Side, asked: &[String]) -> Result<Vec<Quantity>, String> {
    let (mut events, new_events) = (old.event_names(), new.event_names());
    events.retain(|name| new_events.contains(name));
    let mut shared = Vec::from_iter(events.iter().map(|&name| Quantity::Event(name.into())));
    if asked.is_empty() {
        return Ok(shared);
    }
    shared.extend([Quantity::WallNs, Quantity::CpuNs, Quantity::Calls]);
    let names = shared.iter().join(", ");
    let find = |name: &str| {
        // Modifiers differ by their case, so the exact spelling comes first.
        let known = |spelling: String| {
            let alike = shared
                .iter()
                .filter(|it| it.to_string().eq_ignore_ascii_case(&spelling));
            alike.min_by_key(|it| it.to_string() != spelling)
        };
        // As when measuring, a hardware event with no modifier means `:u`.
        let spellings = ["", ":u", "u"].map(|end| format!("{name}{end}"));
        let found = spellings.into_iter().find_map(known).cloned();
        found.ok_or_else(|| format!("{name:?} is not in both reports: give -e one of {names}"))
    };
    let asked = asked.iter().flat_map(|list| split_list(list));
    asked.map(find).collect()
}

/// Splits a list of events at commas, except between the slashes of `cpu/event=1,umask=2/`.
fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    list.split(move |c| {
        inside ^= c == '/';
        c == ',' && !inside
    })
}

fn warnings(old: &Side, new: &Side) -> Vec<String> {
    let events = |side: &Side| side.event_names().iter().sorted().join(", ");
    let differ = |what: &str, was: &str, is: &str| {
        (was != is).then(|| format!("the {what} differ: {was:?} in the old, {is:?} in the new"))
    };
    let warnings = [
        differ("CPUs", &old.host.cpu_model, &new.host.cpu_model),
        differ("kernels", &old.host.kernel, &new.host.kernel),
        differ("events", &events(old), &events(new)),
    ];
    warnings.into_iter().flatten().collect()
}
