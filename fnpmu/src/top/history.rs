//! The recent past of each function, for sparklines.

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::column::rate;
use crate::model::{Function, Interval, Scope};

const LENGTH: usize = 60;
const BARS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];

/// A function's target, object and name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity(String, String, String);

impl Identity {
    pub fn of(function: &Function) -> Self {
        let (target, object, name) = function.key();
        Self(target.to_owned(), object.to_owned(), name.to_owned())
    }

    pub fn is(&self, function: &Function) -> bool {
        function.key() == (&self.0, &self.1, &self.2)
    }
}

#[derive(Clone, Debug, Default)]
pub struct History(HashMap<Identity, Trail>);

/// Calls per second, and the other quantities per call.
#[derive(Clone, Debug, Default)]
pub struct Trail {
    pub calls: Series,
    pub wall: Series,
    pub cpu: Series,
    pub events: BTreeMap<String, Series>,
}

impl History {
    /// Keeps only the functions of `interval`, each from its first call on.
    pub fn record(&mut self, interval: &Interval) {
        let mut old = std::mem::take(&mut self.0);
        for function in &interval.functions {
            let identity = Identity::of(function);
            let begun = old.remove(&identity);
            if let Some(mut trail) = begun.or_else(|| (function.calls > 0).then(Trail::default)) {
                trail.record(function, interval.seconds());
                self.0.insert(identity, trail);
            }
        }
    }

    pub fn of(&self, function: &Function) -> Option<&Trail> {
        self.0.get(&Identity::of(function))
    }
}

impl Trail {
    fn record(&mut self, function: &Function, seconds: f64) {
        self.calls.push(rate(function.calls, seconds));
        self.wall.push(function.wall_ns.per_call(Scope::Total));
        self.cpu.push(function.cpu_ns.per_call(Scope::Total));
        for name in function.events.keys() {
            if !self.events.contains_key(name) {
                self.events.insert(name.clone(), Series::default());
            }
        }
        for (name, series) in &mut self.events {
            series.push(
                function
                    .events
                    .get(name)
                    .and_then(|t| t.per_call(Scope::Total)),
            );
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Series(VecDeque<Option<f32>>);

impl Series {
    fn push(&mut self, value: Option<f64>) {
        if self.0.len() == LENGTH {
            self.0.pop_front();
        }
        self.0.push_back(value.map(|value| value as f32));
    }

    /// The last `width` values, scaled from zero to their peak. Zero is `_`, and a gap is blank.
    pub fn sparkline(&self, width: usize) -> String {
        let recent = || self.0.iter().skip(self.0.len().saturating_sub(width));
        let peak = recent().flatten().copied().fold(0.0, f32::max);
        let bar = |value: &Option<f32>| match *value {
            None => ' ',
            Some(0.0) => '_',
            // The top eighth stays empty, so that the lines of neighbouring rows do not merge.
            Some(value) => BARS[((value / peak * 7.0).round() as usize).clamp(1, 7) - 1],
        };
        recent().map(bar).collect()
    }
}
