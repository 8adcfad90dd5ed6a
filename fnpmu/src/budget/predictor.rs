//! Finds what best predicts a sampled function's calls: a neighbour's calls, CPU time or wall time.
//!
//! All three are known for the whole time, and not only for the windows. So the windows need only
//! give the function's calls for each unit of the predictor.

use std::collections::{BTreeMap, HashMap};

use fnpmu_common::FunctionId;

/// Each window has this much of the weight of the one after it, so that a new mix takes over.
const FADING: f64 = 0.85;
/// Above this share of probes in a window's time, what is left is too uncertain to divide by.
const MOSTLY_PROBES: f64 = 0.5;
/// A target that is this many times as busy in windows as between them is taken up with probes.
const SWOLLEN: f64 = 3.0;
/// The standard error of the price of a hit, as a share.
const PRICE_ERROR: f64 = 0.25;
/// The standard error of the share of the probes' time that a target does not catch up on.
const SLOWDOWN_ERROR: f64 = 0.4;
/// The spread from one window to the next that is assumed until windows have shown their own.
const ASSUMED_SPREAD: f64 = 0.1;
/// A fit that is less certain than this gives no estimate.
const WORST_ERROR: f64 = 0.4;
/// The fewest windows with calls from which an estimate is made.
const LEAST_WINDOWS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Predictor {
    /// The calls of a function whose count is exact.
    Neighbour(FunctionId),
    /// The CPU time of the target, less what it has paid for probes.
    Cpu,
    /// Wall time, less what the target has lost to the probes of windows.
    Wall,
}

impl Predictor {
    pub fn neighbour(self) -> Option<FunctionId> {
        match self {
            Self::Neighbour(function) => Some(function),
            Self::Cpu | Self::Wall => None,
        }
    }
}

/// An amount of each predictor that is known.
#[derive(Clone, Debug, Default)]
pub struct Exposure(pub BTreeMap<Predictor, f64>);

impl Exposure {
    pub fn get(&self, predictor: Predictor) -> Option<f64> {
        self.0.get(&predictor).copied()
    }

    pub fn wall_ns(&self) -> f64 {
        self.get(Predictor::Wall).unwrap_or(0.0)
    }

    /// The growth of each predictor that both know.
    pub fn since(&self, earlier: &Self) -> Self {
        let growth =
            |(it, now): (&Predictor, &f64)| Some((*it, (now - earlier.get(*it)?).max(0.0)));
        Self(self.0.iter().filter_map(growth).collect())
    }
}

/// What one window has seen.
#[derive(Default)]
pub struct Sample {
    /// Rises from one window to the next.
    pub number: u64,
    /// Whether it is no window, but the lasting excess after which some functions were sampled.
    pub is_excess: bool,
    /// The calls of the sampled functions that it speaks of.
    pub calls: HashMap<FunctionId, u64>,
    /// The predictors in the window, and in those processes that were probed in it.
    pub exposure: Exposure,
    /// Its length, times the share of the processes that were probed.
    pub watched_ns: f64,
    /// What the target paid in it.
    pub cost_ns: f64,
    /// The share of its time that this has taken, and the share by which the target is taken to have
    /// fallen behind.
    pub taken: f64,
    pub lost: f64,
    /// The predictors in the time since the previous window.
    pub gap: Exposure,
}

impl Sample {
    pub fn calls(&self, function: FunctionId) -> f64 {
        self.calls.get(&function).copied().unwrap_or(0) as f64
    }
}

/// How well one predictor explains a function's calls in the recent windows.
#[derive(Clone, Copy, Debug)]
pub struct Fit {
    pub predictor: Predictor,
    /// The calls for each unit of the predictor.
    pub ratio: f64,
    /// How much of the predictor a window sees in each nanosecond.
    pub density: f64,
    /// The variance of one window's ratio, as a share of its square.
    pub spread: f64,
    /// The part of `spread` that chance alone would give under a steady mix.
    pub noise: f64,
    /// The standard error that does not shrink with more windows, as a share.
    pub bias: f64,
    /// The standard error of `ratio`, as a share.
    error: f64,
}

/// Returns the best fit for `function` over `samples`, oldest first, if any is good enough.
pub fn best_fit(function: FunctionId, samples: &[&Sample], whole: &Exposure) -> Option<Fit> {
    let fits = whole.0.keys().filter_map(|it| fit(function, *it, samples));
    let best = fits.min_by(|a, b| a.error.total_cmp(&b.error))?;
    (best.error <= WORST_ERROR).then_some(best)
}

fn fit(function: FunctionId, predictor: Predictor, samples: &[&Sample]) -> Option<Fit> {
    // Each point has a window, its weight, the predictor's amount and the function's calls.
    let points = || {
        let newest_first = samples.iter().rev().zip(0..);
        newest_first.map_while(move |(sample, age)| {
            let amount = sample.exposure.get(predictor)?;
            Some((sample, FADING.powi(age), amount, sample.calls(function)))
        })
    };
    let sum = |term: &dyn Fn(&Sample, f64, f64) -> f64| -> f64 {
        points()
            .map(|(it, weight, x, y)| weight * term(it, x, y))
            .sum()
    };
    let (amount, calls) = (sum(&|_, x, _| x), sum(&|_, _, y| y));
    let with_calls = || points().filter(|(.., y)| *y > 0.0);
    let is_enough = with_calls().count() >= LEAST_WINDOWS || with_calls().any(|it| it.0.is_excess);
    if amount <= 0.0 || !is_enough {
        return None;
    }
    let (ratio, squares) = (calls / amount, sum(&|_, _, y| y * y));
    let (watched_ns, typical) = (sum(&|it, _, _| it.watched_ns), squares / calls);
    // An excess may have been only counted, and so says nothing of what probes do to a window.
    let has_windows = with_calls().any(|(sample, ..)| !sample.is_excess);
    let in_windows = |term: &dyn Fn(&Sample, f64) -> f64| {
        sum(&|it, _, y| {
            if it.is_excess && has_windows {
                0.0
            } else {
                term(it, y)
            }
        })
    };
    let cpu_of = |exposure: &Exposure| exposure.get(Predictor::Cpu).unwrap_or(0.0);
    // The windows that saw much of the function show whether probes were most of what they saw.
    let taken = in_windows(&|it, y| y * it.taken) / in_windows(&|_, y| y);
    let lost_share = in_windows(&|it, y| y * it.lost) / in_windows(&|_, y| y);
    let cost_ns = in_windows(&|it, _| it.cost_ns);
    let busy_ns = cost_ns + in_windows(&|it, _| cpu_of(&it.exposure));
    let cost_share = cost_ns / busy_ns.max(1.0);
    // Prices can be too low, but then the target is seen to be much busier in windows than between.
    let gap_ns = in_windows(&|it, _| it.gap.wall_ns()).max(1.0);
    let known_ns = |gap: &Exposure| gap.get(Predictor::Cpu).map_or(0.0, |_| gap.wall_ns());
    let known_gap_ns = in_windows(&|it, _| known_ns(&it.gap));
    let busy_in_gaps = in_windows(&|it, _| cpu_of(&it.gap)) / known_gap_ns.max(1.0);
    let busy_in_windows = busy_ns / in_windows(&|it, _| it.watched_ns);
    let is_swollen = known_gap_ns > watched_ns && busy_in_windows > SWOLLEN * busy_in_gaps;
    // A tight loop on a busy host takes little of the wall time, however much it is slowed down.
    let unprobed_share = match is_swollen {
        true => busy_in_gaps / busy_in_windows,
        false => 1.0 - MOSTLY_PROBES,
    };
    let is_mostly_cost = cost_share > MOSTLY_PROBES / if is_swollen { 2.0 } else { 1.0 };

    // Until windows show otherwise, calls are taken to come in small clusters, and mostly together
    // with a neighbour's.
    let (chance, bias) = match predictor {
        Predictor::Neighbour(_) => {
            // A neighbour in another thread may keep its pace while probes slow the function down.
            let in_gaps = sum(&|it, _, _| it.gap.get(predictor).unwrap_or(0.0));
            let gap_density = in_gaps / gap_ns;
            let is_slowed = amount / watched_ns < (1.0 - lost_share / 2.0) * gap_density;
            if taken > MOSTLY_PROBES && !is_slowed {
                return None;
            }
            (
                0.25 * ratio / typical,
                if is_slowed {
                    0.0
                } else {
                    PRICE_ERROR * lost_share
                },
            )
        }
        Predictor::Cpu if is_mostly_cost => return None,
        Predictor::Cpu => (2.0 / typical, PRICE_ERROR * cost_share / (1.0 - cost_share)),
        // A tight loop that sleeps or waits for a CPU in between is slowed down just as much.
        Predictor::Wall if taken > MOSTLY_PROBES * unprobed_share && is_mostly_cost => {
            return None;
        }
        Predictor::Wall if taken > MOSTLY_PROBES => return None,
        Predictor::Wall => (2.0 / typical, SLOWDOWN_ERROR * taken / (1.0 - taken)),
    };
    // The fit has used up one window's worth of freedom, and an assumed window takes its place.
    let assumed = (chance + ASSUMED_SPREAD.powi(2)) * typical.powi(2);
    let misses = sum(&|_, x, y| (y - ratio * x).powi(2)) + assumed;
    Some(Fit {
        predictor,
        ratio,
        density: amount / watched_ns,
        // Few windows show too little spread, the more so for the best of several predictors.
        spread: misses / squares * (1.0 + 2.0 / sum(&|_, _, _| 1.0)),
        noise: chance.min(misses / squares),
        bias,
        error: (misses / calls.powi(2) + bias.powi(2)).sqrt(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether windows of 100 ms, in which probes took 15 ms, give a fit. The target's own CPU time
    /// is `busy` of the wall time.
    fn has_fit(busy: f64) -> bool {
        let exposure = |wall_ns: f64| {
            let amounts = [(Predictor::Wall, wall_ns), (Predictor::Cpu, busy * wall_ns)];
            Exposure(amounts.into())
        };
        let sample = Sample {
            calls: [(FunctionId(1), 1500)].into(),
            exposure: exposure(100e6),
            watched_ns: 100e6,
            cost_ns: 15e6,
            taken: 0.15,
            gap: exposure(1e9),
            ..Sample::default()
        };
        best_fit(FunctionId(1), &[&sample; 4], &sample.gap).is_some()
    }

    #[test]
    fn a_loop_of_little_but_probes_gets_no_estimate_though_it_has_a_small_share_of_a_cpu() {
        assert!(!has_fit(0.001));
        assert!(has_fit(0.1));
    }
}
