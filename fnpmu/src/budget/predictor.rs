//! Finds what best predicts a sampled function's calls: neighbours' calls, CPU time or wall time.
//!
//! All three are known for the whole time, and not only for the windows. So the windows need only
//! give the function's calls for each unit of the predictor.

use std::collections::{BTreeMap, HashMap, HashSet};

use fnpmu_common::FunctionId;

/// Each window has this much of the weight of the one after it, so that a new mix takes over.
const FADING: f64 = 0.8;
/// Above this share of probes in a window's time, what is left is too uncertain to divide by.
const MOSTLY_PROBES: f64 = 0.5;
/// A target that is this many times as busy in windows as between them is taken up with probes.
const SWOLLEN: f64 = 3.0;
/// Probes that measure in more than this share of a window's time change how the target runs.
const DISTURBING: f64 = 0.1;
/// The standard error of the price of a hit, as a share.
const PRICE_ERROR: f64 = 0.25;
/// The standard error of the share of the probes' time that a target does not catch up on.
const SLOWDOWN_ERROR: f64 = 0.4;
/// The spread from one window to the next that is assumed until windows have shown their own.
const ASSUMED_SPREAD: f64 = 0.1;
/// A fit that is less certain than this gives no estimate.
const WORST_ERROR: f64 = 0.4;
/// The most `scatter` and `error` of a good fit.
const GOOD_SCATTER: f64 = 0.015;
const GOOD_ERROR: f64 = 0.05;
/// The fewest windows with calls from which an estimate is made.
const LEAST_WINDOWS: usize = 2;
/// An excess is far longer than a window, and would outweigh more than this many later ones.
const EXCESS_WINDOWS: usize = 3;
/// How many of the exactly counted functions, the busiest, are tried as predictors.
pub const NEIGHBOURS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Predictor {
    /// The calls of a function whose count is exact.
    Neighbour(FunctionId),
    /// The calls of several such functions together, as of all commands for their dispatcher.
    Sum([Option<FunctionId>; NEIGHBOURS]),
    /// The CPU time of the target, less what it has paid for probes.
    Cpu,
    /// Wall time, less what the target has lost to the probes of windows.
    Wall,
}

impl Predictor {
    pub fn neighbour(self) -> Option<FunctionId> {
        match self {
            Self::Neighbour(function) => Some(function),
            Self::Sum(_) | Self::Cpu | Self::Wall => None,
        }
    }
}

/// An amount of each predictor that is known, but for sums.
#[derive(Clone, Debug, Default)]
pub struct Exposure(pub BTreeMap<Predictor, f64>);

impl Exposure {
    pub fn get(&self, predictor: Predictor) -> Option<f64> {
        match predictor {
            Predictor::Sum(terms) => {
                let terms = terms.into_iter().flatten();
                terms.map(|it| self.get(Predictor::Neighbour(it))).sum()
            }
            _ => self.0.get(&predictor).copied(),
        }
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
    /// Whether only entry probes were on.
    pub is_counting: bool,
    /// The calls of the counted and sampled functions that it speaks of.
    pub calls: HashMap<FunctionId, u64>,
    /// Those of them that it has not counted, whose calls follow from [a tie](super::ties).
    pub tied: HashSet<FunctionId>,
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
    /// The calls that it has counted itself, if it has counted those of `function`.
    pub fn seen_calls(&self, function: FunctionId) -> Option<f64> {
        let calls = self.calls.get(&function);
        calls
            .filter(|_| !self.tied.contains(&function))
            .map(|it| *it as f64)
    }

    /// The least CPU time that the target can have used itself, since prices may be too low.
    pub fn least_cpu_ns(&self) -> Option<f64> {
        Some(self.exposure.get(Predictor::Cpu)? - 2.0 * PRICE_ERROR * self.cost_ns)
    }

    fn is_disturbed(&self) -> bool {
        !self.is_counting && self.taken > DISTURBING
    }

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
    /// The variance that chance alone would give a window's calls under a steady mix, for each call.
    pub noise: f64,
    /// The standard error of `ratio` that the windows' disagreement shows, as a share.
    scatter: f64,
    /// The standard error that does not shrink with more windows, as a share.
    pub bias: f64,
    /// The standard error of `ratio`, as a share.
    error: f64,
    /// Whether it leaves out the windows that probes have disturbed.
    is_of_calm: bool,
}

impl Fit {
    /// Whether it would gain little from windows that see more calls, and disturb them less.
    pub fn is_good(&self) -> bool {
        self.scatter <= GOOD_SCATTER && self.error <= GOOD_ERROR
    }

    /// The calls that a window should have seen.
    pub fn expected(&self, sample: &Sample) -> f64 {
        self.ratio * sample.exposure.get(self.predictor).unwrap_or(0.0)
    }

    pub fn ignores(&self, sample: &Sample) -> bool {
        self.is_of_calm && sample.is_disturbed()
    }
}

/// Returns the best fit for `function` over `samples`, oldest first, if any is good enough.
pub fn best_fit(function: FunctionId, samples: &[&Sample], whole: &Exposure) -> Option<Fit> {
    let newest_first = samples.iter().rev().map(|it| (*it, it.calls(function)));
    let seen = without_old_excess(newest_first.clone());
    seen.iter().find(|(_, calls)| *calls > 0.0)?;
    let mut fits = Vec::from_iter(whole.0.keys().filter_map(|it| fit(*it, &seen)));
    fits.sort_by(|a, b| a.error.total_cmp(&b.error));
    let neighbours = fits.iter().filter_map(|it| it.predictor.neighbour());
    fits.extend(best_sum(neighbours.collect(), &seen));
    // Probes change a target's use of time, and leave its mix alone.
    if samples.iter().any(|it| it.is_disturbed()) {
        let calm = without_old_excess(newest_first.filter(|(it, _)| !it.is_disturbed()));
        let times = whole.0.keys().filter(|it| it.neighbour().is_none());
        let of_calm = times.filter_map(|it| fit(*it, &calm));
        fits.extend(of_calm.map(|fit| Fit {
            is_of_calm: true,
            ..fit
        }));
    }
    let best = fits.into_iter().min_by(|a, b| a.error.total_cmp(&b.error));
    best.filter(|it| it.error <= WORST_ERROR)
}

fn without_old_excess<'a>(seen: impl Iterator<Item = (&'a Sample, f64)>) -> Vec<(&'a Sample, f64)> {
    let recent = seen.enumerate();
    let recent = recent.filter(|(age, (it, _))| !it.is_excess || *age <= EXCESS_WINDOWS);
    recent.map(|(_, seen)| seen).collect()
}

/// Begins with the first of `neighbours`, and adds each further one that improves the fit.
fn best_sum(neighbours: Vec<FunctionId>, seen: &[(&Sample, f64)]) -> Option<Fit> {
    let (mut terms, mut count, mut best) = ([None; NEIGHBOURS], 0, None::<Fit>);
    for neighbour in neighbours.into_iter().take(NEIGHBOURS) {
        terms[count] = Some(neighbour);
        let is_better = |it: &Fit| best.is_none_or(|best| it.error < best.error);
        match fit(Predictor::Sum(terms), seen).filter(is_better) {
            Some(better) => (best, count) = (Some(better), count + 1),
            None => terms[count] = None,
        }
    }
    best
}

/// One window, with its weight, the predictor's amount in it and the function's calls.
#[derive(Clone, Copy)]
struct Point<'a> {
    sample: &'a Sample,
    weight: f64,
    amount: f64,
    calls: f64,
}

fn sum(points: &[Point], term: impl Fn(&Point) -> f64) -> f64 {
    points.iter().map(|it| it.weight * term(it)).sum()
}

/// Fits the calls that were `seen` in each window, newest first.
fn fit(predictor: Predictor, seen: &[(&Sample, f64)]) -> Option<Fit> {
    let weights = std::iter::successors(Some(1.0), |weight| Some(weight * FADING));
    let points = seen
        .iter()
        .zip(weights)
        .map_while(|(&(sample, calls), weight)| {
            Some(Point {
                amount: sample.exposure.get(predictor)?,
                sample,
                weight,
                calls,
            })
        });
    let points = &Vec::from_iter(points);
    let (amount, calls) = (sum(points, |it| it.amount), sum(points, |it| it.calls));
    let with_calls = || points.iter().filter(|it| it.calls > 0.0);
    let has_excess = with_calls().any(|it| it.sample.is_excess);
    if amount <= 0.0 || with_calls().count() < LEAST_WINDOWS && !has_excess {
        return None;
    }
    let (ratio, squares) = (calls / amount, sum(points, |it| it.calls.powi(2)));
    let density = amount / sum(points, |it| it.sample.watched_ns);
    let bias = bias(predictor, density, points)?;
    // Until windows show otherwise, calls are taken to come in small clusters, and mostly together
    // with a neighbour's.
    let typical = squares / calls;
    let chance = match predictor {
        Predictor::Neighbour(_) | Predictor::Sum(_) => 0.25 * ratio / typical,
        Predictor::Cpu | Predictor::Wall => 2.0 / typical,
    };
    // The fit has used up one window's worth of freedom, and an assumed window takes its place.
    let assumed = (chance + ASSUMED_SPREAD.powi(2)) * typical.powi(2);
    let found = sum(points, |it| (it.calls - ratio * it.amount).powi(2));
    let misses = found + assumed;
    Some(Fit {
        predictor,
        ratio,
        density,
        // Few windows show too little spread, the more so for the best of several predictors.
        spread: misses / squares * (1.0 + 2.0 / sum(points, |_| 1.0)),
        noise: typical * chance.min(misses / squares),
        scatter: found.sqrt() / calls,
        bias,
        is_of_calm: false,
        error: (misses / calls.powi(2) + bias.powi(2)).sqrt(),
    })
}

/// Returns the error that the probes themselves give a fit by `predictor`, of which windows saw
/// `density` in each nanosecond. `None` if they saw little but probes.
fn bias(predictor: Predictor, density: f64, points: &[Point]) -> Option<f64> {
    // An excess may have been only counted, and so says nothing of what probes do to a window.
    let is_window = |it: &&Point| !it.sample.is_excess;
    let has_windows = points.iter().filter(is_window).any(|it| it.calls > 0.0);
    let windows = points.iter().filter(|it| is_window(it) || !has_windows);
    let windows = &Vec::from_iter(windows.copied());
    match predictor {
        Predictor::Neighbour(_) | Predictor::Sum(_) => {
            bias_by_neighbours(predictor, density, windows)
        }
        // Yet it sees so many calls that it sets the ratio, however calm the windows after it are.
        Predictor::Cpu | Predictor::Wall => {
            Some(bias_by_time(predictor, windows)?.max(bias_by_time(predictor, points)?))
        }
    }
}

/// The mean of `share`, in which the windows that saw much of the function weigh most.
fn mean_by_calls(points: &[Point], share: impl Fn(&Sample) -> f64) -> f64 {
    sum(points, |it| it.calls * share(it.sample)) / sum(points, |it| it.calls)
}

fn bias_by_neighbours(predictor: Predictor, density: f64, windows: &[Point]) -> Option<f64> {
    // A neighbour in another thread may keep its pace while probes slow the function down.
    let taken = mean_by_calls(windows, |it| it.taken);
    let lost = mean_by_calls(windows, |it| it.lost);
    let in_gaps = sum(windows, |it| it.sample.gap.get(predictor).unwrap_or(0.0));
    let gap_density = in_gaps / sum(windows, |it| it.sample.gap.wall_ns()).max(1.0);
    match density < (1.0 - lost / 2.0) * gap_density {
        true => Some(0.0),
        false => (taken <= MOSTLY_PROBES).then_some(PRICE_ERROR * lost),
    }
}

fn bias_by_time(predictor: Predictor, points: &[Point]) -> Option<f64> {
    let total = |term: &dyn Fn(&Sample) -> f64| sum(points, |it| term(it.sample));
    let taken = mean_by_calls(points, |it| it.taken);
    let cpu_of = |exposure: &Exposure| exposure.get(Predictor::Cpu).unwrap_or(0.0);
    let cost_ns = total(&|it| it.cost_ns);
    let busy_ns = cost_ns + total(&|it| cpu_of(&it.exposure));
    let cost_share = cost_ns / busy_ns.max(1.0);
    // Prices can be too low, but then the target is seen to be much busier in windows than between.
    let known_ns = |gap: &Exposure| gap.get(Predictor::Cpu).map_or(0.0, |_| gap.wall_ns());
    let known_gap_ns = total(&|it| known_ns(&it.gap));
    let busy_in_gaps = total(&|it| cpu_of(&it.gap)) / known_gap_ns.max(1.0);
    let watched_ns = total(&|it| it.watched_ns);
    let busy_in_windows = busy_ns / watched_ns;
    let knows_gaps = known_gap_ns > watched_ns;
    let is_swollen = knows_gaps && busy_in_windows > SWOLLEN * busy_in_gaps;
    let is_mostly_cost = cost_share > MOSTLY_PROBES / if is_swollen { 2.0 } else { 1.0 };
    if predictor == Predictor::Cpu {
        return (!is_mostly_cost).then_some(PRICE_ERROR * cost_share / (1.0 - cost_share));
    }
    // A tight loop that sleeps, or waits for a CPU on a busy host, takes little of the wall time,
    // however much it is slowed down.
    let has_cpu = |it: &Point| it.sample.exposure.get(Predictor::Cpu).is_some();
    let knows_cpu = points.iter().all(has_cpu);
    let unprobed_share = match is_swollen {
        true => busy_in_gaps / busy_in_windows,
        false if knows_cpu => (1.0 - cost_share).max(DISTURBING / MOSTLY_PROBES),
        false => 1.0 - MOSTLY_PROBES,
    };
    let is_tight = is_mostly_cost && taken > MOSTLY_PROBES * unprobed_share;
    // A target that has kept its pace does as much work in windows as between them. If it has not,
    // the CPU time predicts better, unless that is mostly cost.
    let most_work = busy_in_windows * (1.0 - cost_share * (1.0 - 2.0 * PRICE_ERROR));
    let held_up = match knows_cpu && knows_gaps && is_mostly_cost {
        true => busy_in_gaps / most_work - 1.0,
        false => 0.0,
    };
    let slowdown = SLOWDOWN_ERROR * taken / (1.0 - taken);
    (!is_tight && taken <= MOSTLY_PROBES).then_some(slowdown.max(held_up))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exposure(wall_ns: f64, busy: f64) -> Exposure {
        Exposure([(Predictor::Wall, wall_ns), (Predictor::Cpu, busy * wall_ns)].into())
    }

    /// A window of `wall_ns`, of which probes have `taken` one share and the target was `busy` for
    /// another.
    fn window(calls: u64, wall_ns: f64, (taken, busy): (f64, f64)) -> Sample {
        Sample {
            calls: [(FunctionId(1), calls)].into(),
            exposure: exposure(wall_ns, busy),
            watched_ns: wall_ns,
            cost_ns: taken * wall_ns,
            taken,
            ..Sample::default()
        }
    }

    /// Whether windows of 100 ms, in which probes took 15 ms, give a fit. The target's own CPU time
    /// is `busy` of the wall time.
    fn has_fit(busy: f64) -> bool {
        let sample = Sample {
            gap: exposure(1e9, busy),
            ..window(1500, 100e6, (0.15, busy))
        };
        best_fit(FunctionId(1), &[&sample; 4], &sample.gap).is_some()
    }

    #[test]
    fn a_loop_of_little_but_probes_gets_no_estimate_though_it_has_a_small_share_of_a_cpu() {
        assert!(!has_fit(0.001));
        assert!(has_fit(0.1));
    }

    #[test]
    fn a_target_that_gets_no_more_cpu_time_to_pay_for_its_probes_gets_no_estimate() {
        let has_fit = |busy_in_windows: f64| {
            let sample = Sample {
                gap: exposure(1e9, 0.045),
                ..window(5000, 100e6, (0.05, busy_in_windows))
            };
            best_fit(FunctionId(1), &[&sample; 4], &sample.gap).is_some()
        };
        assert!(!has_fit(0.001));
        assert!(has_fit(0.045));
    }

    /// Whether an excess of 200 ms and one window of 10 ms give a fit. Each comes with the shares of
    /// its time that probes have taken, and that the target has used itself.
    fn has_early_fit(excess: (f64, f64), later: (f64, f64)) -> bool {
        let excess = Sample {
            is_excess: true,
            ..window(20_000, 200e6, excess)
        };
        let later = window(1000, 10e6, later);
        best_fit(FunctionId(1), &[&excess, &later], &excess.exposure).is_some()
    }

    #[test]
    fn a_loop_of_little_but_probes_gets_no_estimate_before_it_is_seen_without_them() {
        assert!(!has_early_fit((0.2, 0.02), (0.2, 0.02)));
        assert!(has_early_fit((0.05, 0.02), (0.05, 0.02)));
    }

    #[test]
    fn one_calm_window_does_not_clear_an_excess_of_little_but_probes() {
        assert!(!has_early_fit((0.3, 0.03), (0.05, 0.2)));
        assert!(has_early_fit((0.1, 0.2), (0.05, 0.2)));
    }
}
