//! Estimates the calls that a function made while its probes were off, from its windows.
//!
//! The call rate in a window is assumed to have held in the unprobed gap before it too. The gap was
//! chosen before the window was seen, so the estimate is unbiased however the load varies. Where
//! calls come and go with the target's CPU time, which is known for the gap, that time refines it.

use crate::collect::sums::UnprobedCalls;

/// No call is quicker than this, which bounds the rate when probes are all that a window saw.
const SHORTEST_CALL_NS: f64 = 0.5;
/// By what factor a probe's cost in the target may exceed the calibrated one.
const COST_MARGIN: f64 = 1.6;
/// The range is this many standard errors wide on each side.
const ERRORS: f64 = 3.0;
/// The weight of the newest window in the running rate.
const SMOOTHING: f64 = 0.25;
/// How long the first window may take to come, before the range widens to all that is possible.
const FIRST_WINDOW_WAIT_NS: f64 = 1.5e9;

/// Positions in a triple of the low, the best and the high estimate.
const BEST: usize = 1;
const HIGH: usize = 2;

/// What one window saw.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// The time from the end of the previous window to the start of this one.
    pub gap_ns: f64,
    pub open_ns: f64,
    pub calls: u64,
    /// How many of the calls were still open when the probes were detached.
    pub cut_off: u64,
    /// The CPU time that the window's probes took from the target.
    pub cost_ns: f64,
    /// How many CPUs the target can have been calling from, at the most.
    pub cpus: f64,
    /// How many CPUs the target kept busy, during the gap and during the window.
    pub busy: Option<[f64; 2]>,
}

/// How well CPU time has predicted the call rate, over the last few dozen windows.
#[derive(Default)]
struct Fit {
    windows: f64,
    /// Means of the call rate, and of the CPUs that were busy with probes and with other things.
    rate: f64,
    probes: f64,
    busy: f64,
    /// Mean squared errors of predicting a window's rate: from the mean, and from its CPU time.
    errors: [f64; 2],
}

impl Fit {
    const MEMORY: f64 = 40.0;
    const LEAST_WINDOWS: f64 = 6.0;

    /// Learns from a window, and returns the gap's call rate if CPU time has predicted rates well.
    /// Any factor that is fixed before the window is seen leaves the estimate unbiased.
    fn gap_rate(&mut self, rate: f64, [in_gap, in_window]: [f64; 2], probes: f64) -> Option<f64> {
        let in_window = in_window - probes;
        let per_cpu = if self.busy > 0.0 {
            self.rate / self.busy
        } else {
            0.0
        };
        // CPU time must predict clearly better than the mean does. A cold probe costs more than was
        // calibrated, and the excess would read as work in the window that the gap lacked.
        let close = self.errors[1] < self.errors[0] / 2.0;
        // Where probes take much of the time, what is left of it is too uncertain to divide by.
        let trusted = self.windows >= Self::LEAST_WINDOWS && close && self.probes < self.busy / 3.0;

        self.windows += 1.0;
        let weight = 1.0 / self.windows.min(Self::MEMORY);
        for (error, predicted) in self.errors.iter_mut().zip([self.rate, per_cpu * in_window]) {
            let miss = if self.windows > 1.0 {
                rate - predicted
            } else {
                0.0
            };
            *error += weight * (miss * miss - *error);
        }
        self.rate += weight * (rate - self.rate);
        self.probes += weight * (probes - self.probes);
        self.busy += weight * (in_window - self.busy);
        trusted.then_some(rate + per_cpu * (in_gap - in_window))
    }
}

#[derive(Default)]
pub struct Estimate {
    fit: Fit,
    /// The low, best and high estimate of the unprobed calls up to the last window.
    until_last_window: [f64; 3],
    /// The recent low, best and high call rate, per nanosecond.
    rates: Option<[f64; 3]>,
    first_guess: [f64; 3],
    /// How often the function's probes were hit when it turned hot, per nanosecond.
    hit_rate: f64,
    variance: f64,
    off_ns: f64,
    shown: UnprobedCalls,
}

impl Estimate {
    /// Begins the first gap of a function that has turned hot. Until a window has been seen, the
    /// estimate is `hit_rate`, and only the number of CPUs bounds it. Unless `all_are_calls`,
    /// `hit_rate` only widens the range.
    pub fn begin_gap(&mut self, hit_rate: f64, all_are_calls: bool, cpus: f64) {
        let rate = if all_are_calls { hit_rate } else { 0.0 };
        (self.rates, self.hit_rate) = (None, hit_rate);
        self.first_guess = [0.0, rate, cpus / SHORTEST_CALL_NS];
    }

    /// Whether a window is evidence. An empty one does not replace the first guess if the target
    /// was busy before it, and hardly ran during it.
    pub fn can_learn_from(&self, window: &Window) -> bool {
        let was_kept_waiting =
            |[in_gap, in_window]: [f64; 2]| in_gap > 0.1 && in_window < in_gap / 2.0;
        self.rates.is_some() || window.calls > 0 || !window.busy.is_some_and(was_kept_waiting)
    }

    pub fn add(&mut self, window: Window) {
        let Window {
            gap_ns,
            open_ns,
            cost_ns,
            cpus,
            ..
        } = window;
        let calls = window.calls as f64;
        // Low estimate: the caller is paced by its clients, and keeps its rate under probes. High
        // estimate: the caller runs flat out on one CPU, and loses the probes' time.
        let taken = (cost_ns / (open_ns * cpus)).min(0.98);
        // Best estimate: assume that about half of a small share was lost, and all of a big one.
        let best = calls / (open_ns * (1.0 - taken * (0.45 + 0.55 * taken)));
        let left_ns = open_ns - cost_ns * COST_MARGIN;
        // On a busy host, the probes can have taken all the time for which the target ran.
        let ran_ns = window.busy.map_or(open_ns, |[_, cpus]| cpus * open_ns);
        let high = if left_ns > 0.0 && (calls == 0.0 || ran_ns > cost_ns * COST_MARGIN) {
            calls / left_ns
        } else {
            cpus / SHORTEST_CALL_NS
        };
        let fitted = window
            .busy
            .and_then(|busy| self.fit.gap_rate(calls / open_ns, busy, cost_ns / open_ns));
        let rates = [calls / open_ns, best, high.max(best)];
        // The fit moves the gap's estimate, and not the range, which rests on the windows alone.
        self.until_last_window[BEST] += fitted.map_or(0.0, |fitted| (fitted - best) * gap_ns);

        let before = self.rates.unwrap_or(rates);
        let surprise = if self.rates.is_some() {
            best - before[BEST]
        } else {
            (best - self.hit_rate).abs().max(best / 2.0)
        };
        // A window that saw no call has not shown that the gap had none.
        self.variance += (surprise.abs().max(1.0 / open_ns) * gap_ns).powi(2);
        for (index, rate) in rates.into_iter().enumerate() {
            // Without its probes, the window itself would have had more calls too.
            self.until_last_window[index] +=
                rate * (gap_ns + open_ns) - calls + window.cut_off as f64;
        }
        self.rates = Some(std::array::from_fn(|index| {
            before[index] + SMOOTHING * (rates[index] - before[index])
        }));
        self.off_ns += gap_ns;
    }

    /// Ends a gap that no window follows, at the latest rate.
    pub fn end_gap(&mut self, gap_ns: f64) {
        self.until_last_window = self.with_gap(gap_ns);
        self.off_ns += gap_ns;
    }

    /// Returns the totals. The current gap is filled at the latest rate, so that they rise evenly.
    pub fn unprobed(&mut self, gap_ns: f64) -> UnprobedCalls {
        let [low, best, high] = self.with_gap(gap_ns);
        let filled = self.rates.map_or(self.hit_rate, |rates| rates[BEST]) * gap_ns;
        let margin = ERRORS * (self.variance + (filled / 2.0).powi(2)).sqrt();
        let shown = &mut self.shown;
        shown.off_ns = shown.off_ns.max((self.off_ns + gap_ns) as u64);
        shown.calls = shown.calls.max(best);
        shown.range = [
            shown.range[0].max(low - margin).min(shown.calls),
            shown.range[1].max(high + margin).max(shown.calls),
        ];
        *shown
    }

    fn with_gap(&self, gap_ns: f64) -> [f64; 3] {
        let mut rates = self.rates.unwrap_or(self.first_guess);
        // The range never narrows, so it is not opened wide for a window that is about to come.
        if self.rates.is_none() && gap_ns < FIRST_WINDOW_WAIT_NS {
            rates[HIGH] = rates[BEST];
        }
        std::array::from_fn(|index| self.until_last_window[index] + rates[index] * gap_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::{Estimate, Window};

    /// A hundred windows of 2 ms in 10 s, on calls `apart_ns` apart with probes of 1 µs.
    fn estimate(apart_ns: f64, slowed: bool) -> (f64, [f64; 2]) {
        let calls = (2e6 / (apart_ns + if slowed { 1e3 } else { 0.0 })) as u64;
        let mut estimate = Estimate::default();
        for _ in 0..100 {
            let cost_ns = calls as f64 * 1e3;
            estimate.add(Window {
                gap_ns: 98e6,
                open_ns: 2e6,
                calls,
                cut_off: 0,
                cost_ns,
                cpus: 1.0,
                busy: None,
            });
        }
        let (unprobed, seen, truth) = (
            estimate.unprobed(0.0),
            calls as f64 * 100.0,
            10e9 / apart_ns,
        );
        (
            (unprobed.calls + seen) / truth,
            unprobed.range.map(|end| (end + seen) / truth),
        )
    }

    #[test]
    fn ten_probe_costs_apart_the_rate_is_close_whether_or_not_the_caller_slows_down() {
        for slowed in [true, false] {
            let (best, [low, high]) = estimate(10e3, slowed);
            assert!((best - 1.0).abs() < 0.06, "{best}");
            assert!(low <= 1.0 && (1.0..1.3).contains(&high), "{low} {high}");
        }
    }

    #[test]
    fn cpu_time_makes_up_for_windows_that_happen_to_fall_into_bursts() {
        let mut estimate = Estimate::default();
        let mut seen = 0;
        // The target is busy a fifth of the time, with a call every 10 µs. Half of the windows hit that.
        for number in 0..200 {
            let (calls, busy) = if number % 2 == 0 {
                (200, 1.0)
            } else {
                (0, 0.0)
            };
            let busy = Some([0.2, busy]);
            estimate.add(Window {
                gap_ns: 48e6,
                open_ns: 2e6,
                calls,
                cut_off: 0,
                cost_ns: 0.0,
                cpus: 1.0,
                busy,
            });
            seen += calls;
        }
        let share = (estimate.unprobed(0.0).calls + seen as f64) / (10e9 * 0.2 / 10e3);
        assert!((share - 1.0).abs() < 0.15, "{share}");
    }

    #[test]
    fn a_gap_is_in_doubt_before_its_window_and_after_an_empty_one() {
        // 1,000 calls a second, among the hits of other code.
        let mut estimate = Estimate::default();
        estimate.begin_gap(2e-6, false, 1.0);
        assert!(estimate.unprobed(1e9).range[1] >= 1000.0);

        let mut estimate = Estimate::default();
        estimate.add(Window {
            gap_ns: 1e9,
            open_ns: 5e5,
            calls: 0,
            cut_off: 0,
            cost_ns: 0.0,
            cpus: 1.0,
            busy: None,
        });
        assert!(estimate.unprobed(0.0).range[1] >= 1000.0);
    }

    #[test]
    fn a_window_in_which_the_target_hardly_ran_does_not_bound_its_rate() {
        let window = |calls, in_window| Window {
            gap_ns: 1e9,
            open_ns: 1e6,
            calls,
            cut_off: 0,
            cost_ns: calls as f64 * 1e4,
            cpus: 1.0,
            busy: Some([0.5, in_window]),
        };
        let mut estimate = Estimate::default();
        assert!(!estimate.can_learn_from(&window(0, 0.0)));
        assert!(estimate.can_learn_from(&window(0, 0.5)));
        estimate.add(window(20, 0.2));
        assert!(estimate.unprobed(0.0).range[1] > 1e8);
    }

    #[test]
    fn for_a_hotter_function_the_range_holds_the_truth() {
        for apart_ns in [1.0, 30.0, 500.0, 3e3] {
            let (_, [low, high]) = estimate(apart_ns, true);
            assert!(low <= 1.0 && 1.0 <= high, "{apart_ns}: {low} {high}");
        }
    }
}
