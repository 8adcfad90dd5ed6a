//! A report as stacks with values: for folded text, a flame graph or pprof.

mod flame;
mod pprof;

use std::sync::Arc;

use crate::model::{Costs, FunctionReport, GroupKey, KeyValue, Measured, Report, Scope};

pub use flame::FlameGraph;

/// What the values of the samples can be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Quantity<'a> {
    Calls,
    Wall,
    Cpu,
    Event(&'a str),
}

/// One group, or a function that has none.
struct Sample<'a> {
    /// From the outermost frame to the function.
    frames: Vec<Arc<str>>,
    /// The keys that name no frame.
    labels: Vec<(&'a str, &'a KeyValue)>,
    calls: u64,
    costs: &'a Costs,
    scope: Scope,
}

pub struct Profile<'a> {
    report: &'a Report,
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
        matches!(self, Self::Wall | Self::Cpu) || crate::text::units::is_clock(self.name())
    }
}

impl<'a> Sample<'a> {
    fn new(
        function: &FunctionReport,
        key: Option<&'a GroupKey>,
        calls: u64,
        costs: &'a Costs,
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
        Self {
            frames,
            labels,
            calls,
            costs,
            // A probed callee has samples of its own, on top of this stack.
            scope: if stack.is_some() {
                Scope::Own
            } else {
                Scope::Total
            },
        }
    }

    fn value(&self, quantity: Quantity) -> u64 {
        let measured = match quantity {
            Quantity::Calls => return self.calls,
            Quantity::Wall => self.costs.wall.as_ref(),
            Quantity::Cpu => self.costs.cpu.as_ref(),
            Quantity::Event(name) => self.costs.events.get(name),
        };
        measured.map_or(0, |it| self.sum(it))
    }

    fn sum(&self, measured: &Measured) -> u64 {
        let total = measured.best(Scope::Total).unwrap_or(0);
        let sum = measured.estimated.unwrap_or(total);
        match measured.best(self.scope).filter(|own| *own < total) {
            Some(own) => (sum as f64 * own as f64 / total as f64).round() as u64,
            None => sum,
        }
    }
}

impl<'a> Profile<'a> {
    pub fn of(report: &'a Report) -> Self {
        let mut samples = Vec::new();
        for function in report.functions.iter().filter(|it| it.estimated_calls > 0) {
            let groups = function.groups.iter();
            samples.extend(
                groups
                    .map(|it| Sample::new(function, Some(&it.key), it.estimated_calls, &it.costs)),
            );
            if function.groups.is_empty() {
                samples.push(Sample::new(
                    function,
                    None,
                    function.estimated_calls,
                    &function.costs,
                ));
            }
        }
        Self { report, samples }
    }

    /// The events that were counted in some call, and then the times and the calls.
    fn quantities(&self) -> Vec<Quantity<'a>> {
        let events = self.report.events.iter().map(|event| event.name.as_str());
        let counted = events.filter(|name| {
            self.samples
                .iter()
                .any(|it| it.costs.events.contains_key(*name))
        });
        let others = [Quantity::Wall, Quantity::Cpu, Quantity::Calls];
        counted.map(Quantity::Event).chain(others).collect()
    }

    /// The first quantity that is not 0 everywhere.
    fn leading(&self) -> Quantity<'a> {
        let is_seen = |it: &Quantity| self.samples.iter().any(|sample| sample.value(*it) > 0);
        self.quantities()
            .into_iter()
            .find(is_seen)
            .unwrap_or(Quantity::Calls)
    }
}
