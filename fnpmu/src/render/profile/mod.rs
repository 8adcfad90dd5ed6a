//! A report as stacks with values: for folded text, a flame graph or pprof.

mod flame;
mod pprof;

use std::sync::Arc;

use crate::model::hunt::Hunt;
use crate::model::{Costs, FunctionReport, GroupKey, KeyValue, Measured, Report, Scope};
use crate::text::units::is_clock;

pub use flame::FlameGraph;

/// What the values of the samples can be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Quantity<'a> {
    Calls,
    Wall,
    Cpu,
    Event(&'a str),
}

/// One group, a function that has none, or one sampled stack.
struct Sample<'a> {
    /// From the outermost frame to the function.
    frames: Vec<Arc<str>>,
    /// The keys that name no frame.
    labels: Vec<(&'a str, &'a KeyValue)>,
    /// One for each of the profile's quantities.
    values: Vec<u64>,
}

pub struct Profile<'a> {
    host: &'a str,
    started: &'a str,
    duration_seconds: f64,
    program: &'a str,
    /// How the values were found, unless they are exact.
    method: Option<&'static str>,
    quantities: Vec<Quantity<'a>>,
    samples: Vec<Sample<'a>>,
}

impl<'a> Quantity<'a> {
    fn name(self) -> &'a str {
        match self {
            Self::Calls => "calls",
            Self::Wall => "wall",
            Self::Cpu => "cpu",
            Self::Event(name) => name,
        }
    }

    fn is_time(self) -> bool {
        matches!(self, Self::Wall | Self::Cpu) || is_clock(self.name())
    }
}

impl<'a> Sample<'a> {
    fn new(
        function: &FunctionReport,
        key: Option<&'a GroupKey>,
        (calls, costs): (u64, &Costs),
        quantities: &[Quantity],
    ) -> Self {
        let mut labels = Vec::from_iter(
            key.into_iter()
                .flat_map(|it| &it.0)
                .map(|(name, value)| (&**name, value)),
        );
        let mut take = |name| Some(labels.remove(labels.iter().position(|it| it.0 == name)?).1);
        let (stack, mut frames) = (take("stack"), Vec::new());
        for value in stack
            .or_else(|| take("caller"))
            .into_iter()
            .chain(take("site"))
        {
            match value {
                KeyValue::Frames(all) => frames.extend_from_slice(all),
                one => frames.push(one.to_string().into()),
            }
        }
        frames.push(function.function.as_str().into());
        // A probed callee has samples of its own, on top of this stack.
        let scope = if stack.is_some() {
            Scope::Own
        } else {
            Scope::Total
        };
        let value = |quantity: &Quantity| {
            let measured = match quantity {
                Quantity::Calls => return calls,
                Quantity::Wall => costs.wall.as_ref(),
                Quantity::Cpu => costs.cpu.as_ref(),
                Quantity::Event(name) => costs.events.get(*name),
            };
            measured.map_or(0, |it| sum(it, scope))
        };
        Self {
            frames,
            labels,
            values: quantities.iter().map(value).collect(),
        }
    }
}

fn sum(measured: &Measured, scope: Scope) -> u64 {
    let total = measured.best(Scope::Total).unwrap_or(0);
    let sum = measured.estimated.unwrap_or(total);
    match measured.best(scope).filter(|own| *own < total) {
        Some(own) => (sum as f64 * own as f64 / total as f64).round() as u64,
        None => sum,
    }
}

impl<'a> Profile<'a> {
    /// Its quantities are the events that were counted in some call, and then the times and the calls.
    pub fn of(report: &'a Report) -> Self {
        let called = || report.functions.iter().filter(|it| it.estimated_calls > 0);
        let events = report.events.iter().map(|event| event.name.as_str());
        let counted = events.filter(|name| called().any(|it| it.costs.events.contains_key(*name)));
        let others = [Quantity::Wall, Quantity::Cpu, Quantity::Calls];
        let quantities = Vec::from_iter(counted.map(Quantity::Event).chain(others));
        let mut samples = Vec::new();
        for function in called() {
            let sample =
                |key, calls, costs| Sample::new(function, key, (calls, costs), &quantities);
            let groups = function.groups.iter();
            samples.extend(groups.map(|it| sample(Some(&*it.key), it.estimated_calls, &it.costs)));
            if function.groups.is_empty() {
                samples.push(sample(None, function.estimated_calls, &function.costs));
            }
        }
        let is_estimate = report.functions.iter().any(|it| it.is_partly_probed());
        Self {
            host: &report.host.name,
            started: &report.started,
            duration_seconds: report.duration_seconds,
            program: report.functions.first().map_or("", |it| it.shown_object()),
            method: is_estimate.then_some("estimated"),
            quantities,
            samples,
        }
    }

    /// The samples of a hunt. The events that belong to no function have a frame of their own.
    pub fn of_hunt(
        Hunt {
            report, sampling, ..
        }: &'a Hunt,
    ) -> Self {
        let rest = sampling.total.saturating_sub(
            sampling
                .stacks
                .values()
                .fold(0, |sum, it| it.saturating_add(sum)),
        );
        let stacks = sampling
            .stacks
            .iter()
            .map(|(stack, events)| (stack.as_str(), *events));
        let sample = |(stack, events): (&str, u64)| Sample {
            frames: stack.split(';').map(Arc::from).collect(),
            labels: Vec::new(),
            values: vec![events],
        };
        Self {
            host: &report.host.name,
            started: &report.started,
            duration_seconds: sampling.duration_seconds,
            program: report
                .functions
                .first()
                .map_or("", |it| sampling.shown_object(it.row.name().1)),
            method: Some("sampled"),
            quantities: vec![Quantity::Event(&sampling.event)],
            samples: stacks
                .chain([("(no function)", rest)])
                .map(sample)
                .collect(),
        }
    }

    /// The index of the first event or, if that has never happened, of wall time or else the calls.
    fn leading(&self) -> usize {
        let is_seen = |index: &usize| self.samples.iter().any(|it| it.values[*index] > 0);
        let wall = self.quantities.iter().position(|it| *it == Quantity::Wall);
        [0].into_iter()
            .chain(wall)
            .find(is_seen)
            .unwrap_or(self.quantities.len() - 1)
    }
}
