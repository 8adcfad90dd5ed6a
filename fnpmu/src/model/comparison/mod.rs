//! Compares two reports per call, and decides whether the newer is a regression.

mod estimate;
mod pairing;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::Deserialize;

pub use estimate::Change;

/// The names of the two clocks, as quantities beside the events.
pub const CLOCKS: [&str; 2] = ["wall_ns", "cpu_ns"];

/// Rounding must not turn a change of exactly the limit into one above it.
const ROUNDING: f64 = 1e-9;

/// What a comparison needs of a JSON report. It asks for as little as it can, so that reports
/// of earlier and later releases can be read.
#[derive(Clone, Debug, Deserialize)]
pub struct Side {
    #[serde(default)]
    runs: u64,
    #[serde(default)]
    host: Machine,
    events: Vec<Event>,
    functions: Vec<Row>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Machine {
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
    /// Absent where `hunt` only sampled it.
    #[serde(default)]
    calls: u64,
    wall: Option<Reading>,
    cpu: Option<Reading>,
    #[serde(default)]
    events: BTreeMap<String, Reading>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Reading {
    calls: u64,
    total: u64,
    corrected: Option<u64>,
    stderr: Option<f64>,
    samples: Option<u64>,
}

impl Row {
    fn reading(&self, quantity: &str) -> Option<&Reading> {
        let reading = match CLOCKS.iter().position(|clock| *clock == quantity) {
            Some(clock) => [&self.wall, &self.cpu][clock].as_ref(),
            None => self.events.get(quantity),
        };
        reading.filter(|reading| reading.calls > 0)
    }
}

impl Side {
    fn event_names(&self) -> Vec<&str> {
        self.events.iter().map(|it| it.name.as_str()).collect()
    }

    fn called(&self, wanted: &[String]) -> Vec<&Row> {
        (self.functions.iter())
            .filter(|row| row.calls > 0 && (wanted.is_empty() || wanted.contains(&row.function)))
            .collect()
    }
}

/// What to compare. An empty list means all that there is.
#[derive(Debug, Default)]
pub struct Question {
    pub events: Vec<String>,
    pub functions: Vec<String>,
    /// The rise, as a share, above which a change is a regression.
    pub limit: Option<f64>,
}

/// In the order in which they decide the whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Pass,
    CannotTell,
    Regression,
}

#[derive(Debug)]
pub struct Line {
    pub function: String,
    pub quantity: String,
    /// `None` if either side did not measure it.
    pub change: Option<Change>,
    /// `None` if it is only shown.
    pub verdict: Option<Verdict>,
}

#[derive(Debug)]
pub struct Comparison {
    pub limit: Option<f64>,
    pub lines: Vec<Line>,
    pub appeared: Vec<String>,
    /// Called in the old report, and not in the new.
    pub vanished: Vec<String>,
    pub warnings: Vec<String>,
}

impl Comparison {
    /// Fails, with the reason, if the question asks for something that a report does not have.
    pub fn of(old: &Side, new: &Side, question: &Question) -> Result<Self, String> {
        let judged = quantities(old, new, &question.events)?;
        let shown = Some(CLOCKS[0]).filter(|_| question.events.is_empty());
        let (before, after) = (
            old.called(&question.functions),
            new.called(&question.functions),
        );
        let is_called = |name: &String| before.iter().any(|row| row.function == *name);
        if let Some(name) = question.functions.iter().find(|name| !is_called(name)) {
            return Err(format!(
                "the old report has no call of {name:?}: give -f a whole name"
            ));
        }
        let pairing = pairing::pair(&before, &after);
        let mut lines = Vec::new();
        for (name, was, is) in pairing.pairs {
            for quantity in judged.iter().copied().chain(shown) {
                let readings = was.reading(quantity).zip(is.reading(quantity));
                let change = readings
                    .map(|(was, is)| Change::between(quantity, (was, old.runs), (is, new.runs)));
                let limit = question.limit.filter(|_| judged.contains(&quantity));
                if change.is_some() || judged.contains(&quantity) {
                    lines.push(Line {
                        function: name.clone(),
                        quantity: quantity.to_owned(),
                        change,
                        verdict: limit.map(|limit| judge(change, limit)),
                    });
                }
            }
        }
        Ok(Self {
            limit: question.limit,
            lines,
            appeared: pairing.appeared,
            vanished: pairing.vanished,
            warnings: warnings(old, new),
        })
    }

    /// `None` without a limit.
    pub fn verdict(&self) -> Option<Verdict> {
        let worst = self.lines.iter().filter_map(|line| line.verdict).max();
        // The work of a function that vanished has gone somewhere, so the rest may mislead.
        let worst = worst.filter(|_| self.vanished.is_empty());
        self.limit.map(|_| worst.unwrap_or(Verdict::CannotTell))
    }
}

/// Demanding a bound under the limit itself would leave most noisy but unchanged code undecided.
/// So a pass needs a change within the limit, and must rule out twice as much.
fn judge(change: Option<Change>, limit: f64) -> Verdict {
    let limit = limit + ROUNDING;
    match change.and_then(|change| Some((change.share, change.bounds?))) {
        Some((_, [low, _])) if low > limit => Verdict::Regression,
        Some((share, [_, high])) if share <= limit && high <= 2.0 * limit => Verdict::Pass,
        _ => Verdict::CannotTell,
    }
}

/// The quantities that were asked for, or else the events of both reports.
fn quantities<'a>(old: &'a Side, new: &Side, asked: &[String]) -> Result<Vec<&'a str>, String> {
    let (mut shared, theirs) = (old.event_names(), new.event_names());
    shared.retain(|name| theirs.contains(name));
    if asked.is_empty() {
        return Ok(shared);
    }
    shared.extend(CLOCKS);
    let find = |name: &str| {
        // As when measuring, a hardware event with no modifier means `:u`.
        let spellings = [name.to_owned(), format!("{name}:u"), format!("{name}u")];
        (spellings.iter()).find_map(|it| shared.iter().copied().find(|known| known == it))
    };
    let mut found = Vec::new();
    for list in asked {
        for name in split_list(list) {
            found.push(find(name).ok_or_else(|| {
                format!(
                    "{name:?} is not in both reports: give -e one of {}",
                    shared.join(", ")
                )
            })?);
        }
    }
    Ok(found)
}

/// Commas between the slashes of `cpu/event=1,umask=2/` do not split.
fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    list.split(move |c| {
        inside ^= c == '/';
        c == ',' && !inside
    })
}

fn warnings(old: &Side, new: &Side) -> Vec<String> {
    let events = |side: &Side| {
        let mut names = side.event_names();
        names.sort_unstable();
        names.join(", ")
    };
    let facts = [
        (
            "CPUs",
            old.host.cpu_model.clone(),
            new.host.cpu_model.clone(),
        ),
        ("kernels", old.host.kernel.clone(), new.host.kernel.clone()),
        ("events", events(old), events(new)),
    ];
    (facts.into_iter().filter(|(_, was, is)| was != is))
        .map(|(what, was, is)| format!("the {what} differ: {was:?} in the old, {is:?} in the new"))
        .collect()
}
