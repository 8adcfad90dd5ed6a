//! Chooses the level of each function from what it would cost.

use itertools::Itertools;

use super::Kind;
use crate::model::Level;

/// The part of the allowance that may go to what is always on, once anything needs windows.
pub const STEADY: f64 = 0.5;
/// The same, for measuring other than rare functions in full. Windows serve more functions.
const IN_FULL: f64 = 0.35;
/// The part of the budget that rare functions get in any case: for being exact at all, and for being
/// measured in full.
const RARE: f64 = 0.65;
const RARE_IN_FULL: f64 = 0.3;
/// A function is rare if it takes at most this part of the budget.
const ONE_RARE: f64 = 0.04;
/// The part of the allowance that the hooks may take between windows.
const HOOKS: f64 = 0.3;

/// What one function would cost, in CPUs.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub kind: Kind,
    /// The highest level that it may get.
    pub best: Level,
    /// Its calls in each nanosecond.
    pub rate: f64,
    /// Whether that is well above what it has been.
    pub has_risen: bool,
    /// What its entry probe costs as things are, and what it would without the other probes.
    pub counted: f64,
    pub alone: f64,
    pub full: f64,
}

impl Demand {
    /// What it costs to keep its count exact.
    fn exact(&self) -> f64 {
        match self.kind {
            Kind::Countable => self.counted,
            _ => self.full,
        }
    }

    fn is_rare(&self, budget: f64) -> bool {
        self.full.max(self.alone) <= ONE_RARE * budget
    }

    /// What it costs between windows.
    pub fn at(&self, level: Level) -> f64 {
        match level {
            Level::Full => self.full,
            Level::Counted => self.alone,
            Level::Sampled => 0.0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    /// One for each demand.
    pub levels: Vec<Level>,
    pub has_steady_hooks: bool,
}

impl Choice {
    pub fn needs_windows(&self) -> bool {
        !self.has_steady_hooks || self.levels.iter().any(|level| *level != Level::Full)
    }

    /// What is spent between windows.
    pub fn cost(&self, demands: &[Demand], hooks: f64) -> f64 {
        let costs = demands.iter().zip(&self.levels);
        let functions: f64 = costs.map(|(demand, level)| demand.at(*level)).sum();
        functions + if self.has_steady_hooks { hooks } else { 0.0 }
    }

    /// Samples all that belongs to `--inside` once an enclosing function is not at the full level,
    /// since nothing inside it is seen between windows. Only full functions need steady hooks.
    pub fn make_consistent(&mut self, demands: &[Demand]) {
        let mut pairs = demands.iter().zip(&self.levels);
        if pairs.any(|(it, level)| it.kind == Kind::Encloses && *level != Level::Full) {
            for (demand, level) in demands.iter().zip(&mut self.levels) {
                if matches!(demand.kind, Kind::Encloses | Kind::Inside) {
                    *level = Level::Sampled;
                }
            }
        }
        self.has_steady_hooks &= self.levels.is_empty() || self.levels.contains(&Level::Full);
    }
}

/// What the rare functions take of `budget`, whatever the others do.
pub fn rare_load(demands: &[Demand], budget: f64) -> f64 {
    let rare = demands.iter().filter(|demand| demand.is_rare(budget));
    let exact: f64 = rare.clone().map(Demand::exact).sum();
    let full: f64 = rare.map(|demand| demand.full).sum();
    full.min(RARE_IN_FULL * budget)
        .max(exact.min(RARE * budget))
}

/// Gives each function the best level that fits into `allowance`. Rare functions come first, and
/// have a part of the whole `budget` even when little of it is left. Next, as many functions as
/// possible are counted. What then remains goes to measuring some of those in full.
pub fn choose(demands: &[Demand], hooks: f64, allowance: f64, budget: f64) -> Choice {
    let mut choice = Choice {
        levels: demands.iter().map(|demand| demand.best).collect(),
        has_steady_hooks: true,
    };
    if choice.cost(demands, hooks) <= allowance && !choice.needs_windows() {
        return choice;
    }
    choice.levels.fill(Level::Sampled);
    choice.has_steady_hooks = hooks <= HOOKS * allowance;
    let has_rare = demands.iter().any(|demand| demand.is_rare(budget));

    let mut spent = 0.0;
    let mut raise = |level: Level, limit: f64, may: &dyn Fn(&Demand) -> bool| {
        let rise = |index: &usize| {
            let demand = demands[*index];
            // Each level has all the hits of the one below it.
            let cost = demand.at(level).max(demand.at(Level::Counted));
            cost - demand.at(choice.levels[*index])
        };
        let lower = (0..demands.len()).filter(|it| {
            choice.levels[*it] > level && demands[*it].best <= level && may(&demands[*it])
        });
        let rises = lower.map(|index| (index, rise(&index)));
        for (index, rise) in rises.sorted_by(|a, b| a.1.total_cmp(&b.1)) {
            if spent + rise <= limit {
                (spent, choice.levels[index]) = (spent + rise, level);
            }
        }
    };
    // Only full functions need the hooks between windows.
    let hooks = if choice.has_steady_hooks { hooks } else { 0.0 };
    let limit = STEADY * allowance - if has_rare { hooks } else { 0.0 };
    let is_rare = |demand: &Demand| demand.is_rare(budget);
    raise(Level::Counted, RARE * budget, &|it| {
        is_rare(it) && it.kind == Kind::Countable
    });
    raise(Level::Full, RARE * budget, &|it| {
        is_rare(it) && it.kind != Kind::Countable
    });
    raise(Level::Full, limit.max(RARE_IN_FULL * budget), &is_rare);
    raise(Level::Counted, limit, &|it| it.kind == Kind::Countable);
    raise(Level::Full, IN_FULL * allowance - hooks, &|_| true);
    choice.make_consistent(demands);
    choice
}

#[cfg(test)]
mod tests {
    use Level::{Counted, Full, Sampled};

    use super::*;

    fn levels(demands: &[(Kind, f64)], allowance: f64) -> Vec<Level> {
        let demand = |&(kind, full)| Demand {
            kind,
            best: Full,
            rate: 0.0,
            has_risen: false,
            counted: full / 4.0,
            alone: full / 4.0,
            full,
        };
        choose(
            &demands.iter().map(demand).collect_vec(),
            0.0,
            allowance,
            0.01,
        )
        .levels
    }

    #[test]
    fn rare_functions_are_full_and_the_cheapest_others_are_counted() {
        let demands = [0.0001, 0.007, 0.007, 0.9].map(|full| (Kind::Countable, full));
        assert_eq!(levels(&demands, 0.008), [Full, Counted, Counted, Sampled]);
        assert_eq!(levels(&demands, 0.0), [Full, Sampled, Sampled, Sampled]);
        assert_eq!(levels(&demands, 1.0), [Full; 4]);
    }

    #[test]
    fn what_needs_a_frame_is_never_counted() {
        assert_eq!(levels(&[(Kind::Uncountable, 0.01)], 0.008), [Sampled]);
        let inside = [(Kind::Encloses, 0.01), (Kind::Inside, 0.0)];
        assert_eq!(levels(&inside, 0.008), [Sampled; 2]);
    }
}
