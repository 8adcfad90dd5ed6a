//! Estimates the calls that a sampled function makes while its probes are off.
//!
//! Time is cut into periods, each of which ends with a window. While a period lasts, its calls are
//! predicted from the earlier windows. Its own window then joins them, and what it saw beyond the
//! prediction and beyond the usual noise is scaled up to the period. So a steady mix rests on many
//! windows, and a changed one is followed at once.

use fnpmu_common::FunctionId;

use super::guess::Guess;
use super::predictor::{Exposure, Fit, Predictor, Sample, best_fit};
use crate::model::Uncertainty;

/// Unseen time is given up for unknown when this many windows have brought no estimate for it, or
/// when it has waited this long.
const PATIENCE_WINDOWS: usize = 4;
const PATIENCE_NS: f64 = 15e9;
/// A window that is this many standard errors off the prediction begins a new mix, if at least
/// `SETTLED_WINDOWS` made the prediction. So do two in a row that are each half as far off.
const SURPRISE: f64 = 5.0;
const SETTLED_WINDOWS: usize = 6;
/// After this many windows in a row with this many calls each, windows without any show that the
/// calls have stopped. Otherwise they may only have missed a burst.
const REGULAR_WINDOWS: usize = 3;
const REGULAR_CALLS: f64 = 5.0;
/// A lower bound is the lowest rate of this many windows.
const BOUND_WINDOWS: usize = 4;
/// No more calls are taken to fit into some CPU time than this many times what windows have seen.
const MOST_PER_CPU: f64 = 3.0;
/// The same until the next window has been seen. A neighbour that outruns the CPU time may have a
/// new share of the mix, and what has been shown cannot be taken back.
const PREDICTED_PER_CPU: f64 = 1.3;
/// A target that has used less CPU time than this in a period has slept through it.
const ASLEEP_NS: f64 = 1e3;
/// A correction changes the rate by at most this share, so that no graph shows a spike.
const GENTLENESS: f64 = 0.5;

/// What the windows say about the time that follows them.
#[derive(Clone, Copy, Default)]
enum Outlook {
    /// There are too few so far.
    #[default]
    Waiting,
    Predicted(Fit),
    /// They had been predictable, and now see no call.
    Stopped,
    /// They give no estimate, but each had at least this many calls in a nanosecond.
    AtLeast(f64),
}

/// The time since a function's calls were last settled.
struct Unsettled {
    /// The predictors when it began.
    start: Exposure,
    /// The calls that its windows have seen, and how many windows those are.
    seen: f64,
    windows: usize,
}

#[derive(Default)]
pub struct Estimate {
    /// `None` while the function is not sampled.
    unsettled: Option<Unsettled>,
    outlook: Outlook,
    /// The number of the oldest window that speaks of the present mix.
    first_window: u64,
    /// How many windows in a row have seen many calls. It stays once they are enough.
    regular_windows: usize,
    /// The number of a window that was far off, the fit that it missed, and by how many errors.
    doubt: Option<(u64, Fit, f64)>,
    /// The calls that windows have seen for each nanosecond of the target's CPU time.
    per_cpu: Option<f64>,
    /// The most that this can be, given the uncertainty in the probes' cost.
    most_per_cpu: Option<f64>,
    /// The unseen calls of the periods that are over.
    settled: Guess,
    shown: Guess,
    /// The part of `shown` that was predicted for the current period, and when it was shown.
    predicted: f64,
    shown_ns: u64,
    shown_at: Exposure,
    /// The predictions that periods have ended with, beyond what was shown of them.
    carried: f64,
    /// The unseen calls in each nanosecond of the last period that had any.
    pace: f64,
    /// Whether the next [`Self::show`] is the last, so that a correction cannot be spread out.
    pub is_due: bool,
}

impl Estimate {
    /// Notes that the function is sampled from `now` on, and first in window `first_window`.
    pub fn begin(&mut self, now: Exposure, first_window: u64) {
        (self.outlook, self.first_window) = (Outlook::Waiting, first_window);
        (self.per_cpu, self.most_per_cpu) = (None, None);
        (self.doubt, self.regular_windows) = (None, 0);
        self.unsettled = Some(Unsettled::at(now));
    }

    /// Notes that the function is no longer sampled.
    pub fn end(&mut self, now: &Exposure) {
        let mut last = self.current(now);
        if let (Some(unsettled), true) = (self.unsettled.take(), last.uncertainty.is_waiting) {
            last = Guess::at_least(0.0, now.since(&unsettled.start).wall_ns());
        }
        self.settle(last, last.calls);
    }

    /// Stops predicting by time until windows, from `first_window` on, have seen the function anew.
    pub fn distrust(&mut self, now: &Exposure, next: &Exposure, first_window: u64) {
        let is_by_time = |it: Fit| matches!(it.predictor, Predictor::Cpu | Predictor::Wall);
        if self.unsettled.is_some()
            && matches!(self.outlook, Outlook::Predicted(fit) if is_by_time(fit))
        {
            let regular_windows = self.regular_windows;
            self.end(now);
            self.begin(next.clone(), first_window);
            self.regular_windows = regular_windows;
        }
    }

    /// Whether more calls have been shown than the windows have borne out. Only a lower estimate of
    /// the time that follows can make up for that, so the function must stay sampled.
    pub fn is_ahead(&self) -> bool {
        self.unsettled.is_some() && self.shown.calls > self.settled.calls + self.predicted + 1.0
    }

    pub fn is_waiting(&self) -> bool {
        self.unsettled.is_some() && matches!(self.outlook, Outlook::Waiting)
    }

    pub fn needs_more_calls(&self) -> bool {
        let is_good = matches!(self.outlook, Outlook::Predicted(fit) if fit.is_good());
        self.unsettled.is_some() && !is_good
    }

    /// The neighbours whose calls are needed for a prediction.
    pub fn neighbours(&self) -> impl Iterator<Item = FunctionId> {
        let predictors = self.unsettled.iter().flat_map(|it| it.start.0.keys());
        predictors.filter_map(|predictor| predictor.neighbour())
    }

    /// Finds another predictor if the one in use is missing from `now`, as CPU time is after a
    /// process has left. What the new one makes of the time already shown is a correction.
    pub fn replace_lost_predictor(
        &mut self,
        function: FunctionId,
        samples: &[Sample],
        now: &Exposure,
        now_ns: u64,
    ) {
        if matches!(self.outlook, Outlook::Predicted(fit) if now.get(fit.predictor).is_none()) {
            self.refit(function, samples, now);
            let current = self.current(now);
            let period_ns = current.uncertainty.estimated_ns.max(1) as f64;
            let unshown = (now_ns - self.shown_ns) as f64 / period_ns;
            self.predicted = current.calls * (1.0 - unshown).max(0.0);
        }
    }

    /// Looks for a predictor between two windows, when those that are known have changed.
    pub fn refit(&mut self, function: FunctionId, samples: &[Sample], now: &Exposure) {
        let Some(period) = self.unsettled.as_ref().map(|it| now.since(&it.start)) else {
            return;
        };
        let samples = &self.own(function, samples);
        if let Some(fit) = best_fit(function, samples, &period) {
            self.outlook = Outlook::Predicted(fit);
            self.learn_per_cpu(function, samples);
        }
    }

    /// The samples that speak of the function's present mix.
    fn own<'a>(&self, function: FunctionId, samples: &'a [Sample]) -> Vec<&'a Sample> {
        let is_own =
            |it: &&Sample| it.number >= self.first_window && it.calls.contains_key(&function);
        samples.iter().filter(is_own).collect()
    }

    fn learn_per_cpu(&mut self, function: FunctionId, samples: &[&Sample]) {
        let per = |cpu_of: fn(&Sample) -> Option<f64>| {
            let with_cpu = |it: &&Sample| Some((it.calls(function), cpu_of(it)?));
            let known = samples.iter().filter_map(with_cpu);
            let (calls, cpu_ns) = known.fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
            (cpu_ns > 0.0).then(|| calls / cpu_ns)
        };
        self.per_cpu = per(|it| it.exposure.get(Predictor::Cpu));
        self.most_per_cpu = per(Sample::least_cpu_ns);
    }

    /// Takes in the last of `samples`, whose window has ended at `now`. `next` is the same
    /// reading, with only the predictors that the next period is to have.
    pub fn add(
        &mut self,
        function: FunctionId,
        samples: &[Sample],
        now: &Exposure,
        next: &Exposure,
    ) {
        let Some(window) = samples.last().filter(|it| it.calls.contains_key(&function)) else {
            return;
        };
        let Some(mut unsettled) = self.unsettled.take() else {
            return;
        };
        let (period, calls) = (now.since(&unsettled.start), window.calls(function));
        let predicted = self.predict(&period).calls;
        unsettled.seen += window.seen_calls(function).unwrap_or(0.0);
        unsettled.windows += 1;
        let is_ignored = matches!(self.outlook, Outlook::Predicted(fit) if fit.ignores(window));
        if !is_ignored && self.own(function, samples).len() > SETTLED_WINDOWS {
            self.look_for_new_mix(window, calls);
        }
        if calls > 0.0 && matches!(self.outlook, Outlook::Stopped) {
            (self.first_window, self.regular_windows) = (window.number, 0);
        }
        let samples = &self.own(function, samples);
        self.learn_per_cpu(function, samples);

        let guess = if self.has_stopped(function, samples) {
            self.outlook = Outlook::Stopped;
            Guess::until_stop(predicted, window.watched_ns, period.wall_ns())
        } else if let Some(fit) = best_fit(function, samples, &period) {
            self.outlook = Outlook::Predicted(fit);
            let [whole, seen] = [&period, &window.exposure].map(|it| it.get(fit.predictor));
            let (whole, seen) = (whole.unwrap_or(0.0), seen.unwrap_or(0.0));
            let scale = whole / (fit.density * window.watched_ns) / unsettled.windows as f64;
            let (miss, noise) = (calls - fit.ratio * seen, fit.noise * fit.ratio * seen);
            let news = miss * (1.0 - noise / miss.powi(2)).max(0.0);
            let all = fit.ratio * whole
                + if fit.ignores(window) {
                    0.0
                } else {
                    news * scale
                };
            let unseen = self.possible(all, MOST_PER_CPU, &period) - unsettled.seen;
            Guess::estimate(unseen.max(0.0), &fit, period.wall_ns())
        } else if matches!(self.outlook, Outlook::AtLeast(_))
            || unsettled.windows >= PATIENCE_WINDOWS
        {
            let rates = samples.iter().rev().take(BOUND_WINDOWS);
            let rates = rates.map(|it| it.calls(function) / it.watched_ns);
            let is_enough = samples.len() >= BOUND_WINDOWS;
            let rate = rates.fold(if is_enough { f64::MAX } else { 0.0 }, f64::min);
            self.outlook = Outlook::AtLeast(rate);
            let mut bound = self.predict(&period);
            bound.calls = (bound.calls - unsettled.seen).max(0.0);
            bound
        } else {
            self.outlook = Outlook::Waiting;
            self.unsettled = Some(unsettled);
            return;
        };
        if guess.calls > 0.0 && !matches!(self.outlook, Outlook::Stopped) {
            self.pace = guess.calls / period.wall_ns().max(1.0);
        }
        self.settle(guess, predicted);
        self.unsettled = Some(Unsettled::at(next.clone()));
    }

    /// Returns the unseen calls up to `now`, and their uncertainty. Neither ever falls.
    pub fn show(&mut self, now: &Exposure, now_ns: u64) -> (f64, Uncertainty) {
        self.leave_out_idle_time(now);
        let waited = self
            .unsettled
            .as_ref()
            .map(|it| now.since(&it.start).wall_ns());
        if matches!(self.outlook, Outlook::Waiting) && waited > Some(PATIENCE_NS) {
            self.outlook = Outlook::AtLeast(0.0);
        }
        let current = self.current(now);
        let whole = self.settled.plus(current);
        let elapsed_ns = now_ns - std::mem::replace(&mut self.shown_ns, now_ns);
        let growth = current.calls - std::mem::replace(&mut self.predicted, current.calls);
        let expected = (growth + std::mem::take(&mut self.carried)).max(0.0);
        let most = expected + GENTLENESS * expected.max(self.pace * elapsed_ns as f64);
        let owed = whole.calls - self.shown.calls;
        let step = match std::mem::take(&mut self.is_due) {
            true => owed.max(0.0),
            false => owed.clamp((1.0 - GENTLENESS) * expected, most),
        };
        // What was shown of a load that has ended cannot be taken back, so it becomes an error.
        if expected == 0.0 && owed < 0.0 && !current.uncertainty.is_waiting {
            self.settled.calls -= owed;
            self.settled.uncertainty.variance += owed.powi(2);
        }
        self.shown.calls += step;
        let (shown, new) = (&mut self.shown.uncertainty, whole.uncertainty);
        *shown = Uncertainty {
            estimated_ns: shown.estimated_ns.max(new.estimated_ns),
            unknown_ns: shown.unknown_ns.max(new.unknown_ns),
            variance: (shown.variance).max(new.variance + (step - owed).max(0.0).powi(2)),
            bias: shown.bias.max(new.bias),
            is_waiting: new.is_waiting || owed - step > 0.1 * self.shown.calls.max(1.0),
            lag_ns: match new.is_waiting {
                true => waited.unwrap_or(0.0) as u64,
                false if self.pace > 0.0 => ((owed - step) / self.pace) as u64,
                false => 0,
            },
        };
        (self.shown.calls, *shown)
    }

    /// Takes the time since the last [`Self::show`] out of a period that is predicted by wall time, if
    /// the target has used far too little CPU time for the calls that this would give.
    fn leave_out_idle_time(&mut self, now: &Exposure) {
        let lately = now.since(&std::mem::replace(&mut self.shown_at, now.clone()));
        let (Outlook::Predicted(fit), Some(unsettled)) = (self.outlook, &self.unsettled) else {
            return;
        };
        let idle_ns = lately.wall_ns().min(now.since(&unsettled.start).wall_ns());
        let calls = fit.ratio * lately.wall_ns();
        if fit.predictor == Predictor::Wall
            && self.possible(calls, MOST_PER_CPU, &lately) < calls
            && let Some(unsettled) = &mut self.unsettled
        {
            let start_ns = unsettled.start.0.entry(Predictor::Wall);
            start_ns.and_modify(|it| *it += idle_ns);
        }
    }

    /// Ends a period with `guess`. What was `predicted` for it and not yet shown is still to come,
    /// but lowered in the proportion in which the window has lowered the prediction.
    fn settle(&mut self, guess: Guess, predicted: f64) {
        self.settled = self.settled.plus(guess);
        let unshown = predicted - std::mem::take(&mut self.predicted);
        self.carried += unshown * (guess.calls / predicted.max(1.0)).min(1.0);
    }

    /// The unseen calls of the current period so far.
    fn current(&self, now: &Exposure) -> Guess {
        let unsettled = self.unsettled.as_ref();
        unsettled.map_or_else(Guess::default, |it| self.predict(&now.since(&it.start)))
    }

    fn predict(&self, period: &Exposure) -> Guess {
        let wall_ns = period.wall_ns();
        let is_asleep = period.get(Predictor::Cpu).is_some_and(|it| it < ASLEEP_NS);
        let mut guess = Guess::default();
        match self.outlook {
            Outlook::Predicted(fit) => match period.get(fit.predictor) {
                Some(amount) => {
                    let calls = self.possible(fit.ratio * amount, PREDICTED_PER_CPU, period);
                    return Guess::estimate(calls, &fit, wall_ns);
                }
                None => guess.uncertainty.is_waiting = true,
            },
            Outlook::Stopped => guess.uncertainty.estimated_ns = wall_ns as u64,
            _ if is_asleep => guess.uncertainty.estimated_ns = wall_ns as u64,
            Outlook::AtLeast(rate) => {
                let calls = self.possible(rate * wall_ns, MOST_PER_CPU, period);
                return Guess::at_least(calls, wall_ns);
            }
            Outlook::Waiting => guess.uncertainty.is_waiting = true,
        }
        guess
    }

    /// Lowers `calls` to `factor` times what the target's CPU time in `period` would suggest.
    fn possible(&self, calls: f64, factor: f64, period: &Exposure) -> f64 {
        // Exact neighbours are better evidence than a CPU time that rests on prices.
        let per_cpu = match self.outlook {
            Outlook::Predicted(Fit {
                predictor: Predictor::Neighbour(_) | Predictor::Sum(_),
                ..
            }) => self.most_per_cpu,
            _ => self.per_cpu,
        };
        let usual = per_cpu.zip(period.get(Predictor::Cpu));
        usual.map_or(calls, |(per_cpu, cpu_ns)| {
            calls.min(factor * per_cpu * cpu_ns)
        })
    }

    /// Takes in the last of `samples`, and returns whether they show that the calls have stopped.
    fn has_stopped(&mut self, function: FunctionId, samples: &[&Sample]) -> bool {
        let is_regular = self.regular_windows >= REGULAR_WINDOWS;
        match samples.last().map(|it| it.calls(function)) {
            Some(REGULAR_CALLS..) => self.regular_windows += 1,
            _ if is_regular => {}
            _ => self.regular_windows = 0,
        }
        // A load that comes and goes has silent windows too, but its predictor explains them.
        let is_unexplained = |sample: &Sample| match self.outlook {
            Outlook::Predicted(fit) => fit.expected(sample) >= REGULAR_CALLS,
            _ => true,
        };
        let mut latest = samples.iter().rev().take(2);
        is_regular && latest.all(|it| it.calls(function) == 0.0 && is_unexplained(it))
    }

    fn look_for_new_mix(&mut self, window: &Sample, calls: f64) {
        let errors_off = |fit: &Fit| {
            let expected = fit.expected(window);
            let variance = fit.spread * expected.powi(2) + expected + fit.ratio.powi(2) + 1.0;
            (calls - expected) / variance.sqrt()
        };
        let is_confirmed =
            |(_, fit, off): &(_, Fit, f64)| errors_off(fit) * off.signum() > SURPRISE / 2.0;
        if let Some((number, ..)) = self.doubt.take().filter(is_confirmed) {
            self.first_window = number;
        } else if let Outlook::Predicted(fit) = self.outlook {
            let off = errors_off(&fit);
            if off.abs() > SURPRISE {
                self.first_window = window.number;
            } else if off.abs() > SURPRISE / 2.0 {
                self.doubt = Some((window.number, fit, off));
            }
        }
    }
}

impl Unsettled {
    fn at(start: Exposure) -> Self {
        Self {
            start,
            seen: 0.0,
            windows: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prices_that_are_too_low_do_not_overrule_an_exact_neighbour() {
        let (function, neighbour) = (FunctionId(1), Predictor::Neighbour(FunctionId(2)));
        let exposure = |calls: f64, cpu_ns_per_call: f64| {
            let (wall, cpu) = (calls * 3e6, calls * cpu_ns_per_call);
            Exposure(
                [
                    (neighbour, calls),
                    (Predictor::Wall, wall),
                    (Predictor::Cpu, cpu),
                ]
                .into(),
            )
        };
        // A request takes 40 µs, and probes that are priced at 250 µs add 360 µs.
        let excess = Sample {
            is_excess: true,
            calls: [(function, 100)].into(),
            exposure: exposure(100.0, 150e3),
            watched_ns: 300e6,
            cost_ns: 25e6,
            taken: 0.08,
            ..Sample::default()
        };
        let (mut estimate, start) = (Estimate::default(), exposure(0.0, 0.0));
        estimate.begin(start.clone(), 0);
        estimate.refit(function, &[excess], &start);
        assert_eq!(estimate.current(&exposure(1000.0, 40e3)).calls, 1000.0);
    }
}
