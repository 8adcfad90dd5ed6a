//! The calls that a function made while its probes were off, estimated from its windows.
//!
//! A window stands for the gap before it. That gap was chosen before the window was seen, so the
//! estimate is unbiased however the load varies. The target's CPU time, which is known for the gap
//! too, takes out most of the chance where calls come and go with it.

/// No call is quicker than this, which bounds the rate when probes are all that a window saw.
const SHORTEST_CALL_NS: f64 = 0.5;
/// How far the price of a probe in the target may be from the calibrated one.
const PRICE_DOUBT: f64 = 1.6;
/// The range is this many standard errors wide on each side.
const ERRORS: f64 = 3.0;
/// The weight of the newest window in the running rate.
const SMOOTHING: f64 = 0.25;
/// How long the first window is waited for, before the range admits that nothing is known.
const PATIENCE_NS: f64 = 1.5e9;

/// What one window saw.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// Since the previous window's gate shut.
    pub gap_ns: f64,
    pub open_ns: f64,
    pub calls: u64,
    /// Of those, the ones that were still open when the probes had to go.
    pub cut_off: u64,
    /// What its probes took from the target.
    pub cost_ns: f64,
    /// How many CPUs the target can have been calling from, at the most.
    pub cpus: f64,
    /// How many it kept busy, during the gap and during the window.
    pub busy: Option<[f64; 2]>,
}

/// Running totals. None ever falls.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Unseen {
    pub off_ns: u64,
    pub calls: f64,
    pub range: [f64; 2],
}

/// How well calls have gone with CPU time, over the last few dozen windows.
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

    /// The rate in the gap, if CPU time has been a good guide. Any factor that is fixed before
    /// the window is seen leaves the estimate unbiased.
    fn gap_rate(&mut self, rate: f64, [in_gap, in_window]: [f64; 2], probes: f64) -> Option<f64> {
        let in_window = in_window - probes;
        let per_cpu = if self.busy > 0.0 {
            self.rate / self.busy
        } else {
            0.0
        };
        // Only where it is clearly the better guide: a probe that runs cold costs more than its
        // price, and the excess would read as work in the window that the gap did not have.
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
    /// Low, best and high, up to the last window.
    settled: [f64; 3],
    /// The same per nanosecond, lately.
    rates: Option<[f64; 3]>,
    guess: [f64; 3],
    /// How often its probes were hit when it turned hot, per nanosecond.
    hit_rate: f64,
    variance: f64,
    off_ns: f64,
    shown: Unseen,
}

impl Estimate {
    /// Begins a gap. Until a window has been seen, it is filled in from the rate at which the
    /// function turned hot, and nothing bounds it but the number of CPUs. Where some hits are no
    /// calls, their rate only widens the range.
    pub fn begin_gap(&mut self, hit_rate: f64, all_are_calls: bool, cpus: f64) {
        let rate = if all_are_calls { hit_rate } else { 0.0 };
        (self.rates, self.hit_rate) = (None, hit_rate);
        self.guess = [0.0, rate, cpus / SHORTEST_CALL_NS];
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
        // A caller that is paced by its clients keeps its rate under probes: that is the low end.
        // One that runs flat out loses the probes' time, and at the high end it has one CPU.
        let taken = (cost_ns / (open_ns * cpus)).min(0.98);
        // Between the two, the error is at most half of a small share. Only a loop loses a big one.
        let best = calls / (open_ns * (1.0 - taken * (0.45 + 0.55 * taken)));
        let left_ns = open_ns - cost_ns * PRICE_DOUBT;
        let high = if left_ns > 0.0 {
            calls / left_ns
        } else {
            cpus / SHORTEST_CALL_NS
        };
        let fitted = window
            .busy
            .and_then(|busy| self.fit.gap_rate(calls / open_ns, busy, cost_ns / open_ns));
        let rates = [calls / open_ns, best, high.max(best)];
        // The fit moves the gap's estimate, and not the range, which rests on the windows alone.
        self.settled[1] += fitted.map_or(0.0, |fitted| (fitted - best) * gap_ns);

        let before = self.rates.unwrap_or(rates);
        let surprise = if self.rates.is_some() {
            best - before[1]
        } else {
            (best - self.hit_rate).abs().max(best / 2.0)
        };
        // A window that saw no call has not shown that the gap had none.
        self.variance += (surprise.abs().max(1.0 / open_ns) * gap_ns).powi(2);
        for (index, rate) in rates.into_iter().enumerate() {
            // The window itself would have had more calls too.
            self.settled[index] += rate * (gap_ns + open_ns) - calls + window.cut_off as f64;
        }
        self.rates = Some(std::array::from_fn(|index| {
            before[index] + SMOOTHING * (rates[index] - before[index])
        }));
        self.off_ns += gap_ns;
    }

    /// Ends a gap that no window follows, at the latest rate.
    pub fn end_gap(&mut self, gap_ns: f64) {
        self.settled = self.with_gap(gap_ns);
        self.off_ns += gap_ns;
    }

    /// The gap so far is filled in at the latest rate, so that the totals rise evenly.
    pub fn unseen(&mut self, gap_ns: f64) -> Unseen {
        let [low, best, high] = self.with_gap(gap_ns);
        let filled = self.rates.map_or(self.hit_rate, |rates| rates[1]) * gap_ns;
        let doubt = ERRORS * (self.variance + (filled / 2.0).powi(2)).sqrt();
        let shown = &mut self.shown;
        shown.off_ns = shown.off_ns.max((self.off_ns + gap_ns) as u64);
        shown.calls = shown.calls.max(best);
        shown.range = [
            shown.range[0].max(low - doubt).min(shown.calls),
            shown.range[1].max(high + doubt).max(shown.calls),
        ];
        *shown
    }

    fn with_gap(&self, gap_ns: f64) -> [f64; 3] {
        let mut rates = self.rates.unwrap_or(self.guess);
        // The range never narrows, so it is not opened wide for a window that is about to come.
        if self.rates.is_none() && gap_ns < PATIENCE_NS {
            rates[2] = rates[1];
        }
        std::array::from_fn(|index| self.settled[index] + rates[index] * gap_ns)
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
        let (unseen, seen, truth) = (estimate.unseen(0.0), calls as f64 * 100.0, 10e9 / apart_ns);
        (
            (unseen.calls + seen) / truth,
            unseen.range.map(|end| (end + seen) / truth),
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
        let share = (estimate.unseen(0.0).calls + seen as f64) / (10e9 * 0.2 / 10e3);
        assert!((share - 1.0).abs() < 0.15, "{share}");
    }

    #[test]
    fn a_gap_is_in_doubt_before_its_window_and_after_an_empty_one() {
        // 1,000 calls a second, among the hits of other code.
        let mut estimate = Estimate::default();
        estimate.begin_gap(2e-6, false, 1.0);
        assert!(estimate.unseen(1e9).range[1] >= 1000.0);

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
        assert!(estimate.unseen(0.0).range[1] >= 1000.0);
    }

    #[test]
    fn for_a_hotter_function_the_range_holds_the_truth() {
        for apart_ns in [1.0, 30.0, 500.0, 3e3] {
            let (_, [low, high]) = estimate(apart_ns, true);
            assert!(low <= 1.0 && 1.0 <= high, "{apart_ns}: {low} {high}");
        }
    }
}
