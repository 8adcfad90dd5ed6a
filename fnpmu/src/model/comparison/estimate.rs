//! Per-call means with their uncertainty, and the confidence interval of a change between two.

use super::{Quantity, Reading};

/// The relative standard deviation that is assumed between single runs. Clock speed, memory layout
/// and other load stay alike for a whole run, so the spread within a run does not show them.
const RUN_TO_RUN: f64 = 0.02;

/// Events that count what the program does, and not how the machine coped with it.
const WORK: [&str; 7] = [
    "instructions",
    "branches",
    "branch-instructions",
    "page-faults",
    "faults",
    "minor-faults",
    "mem",
];

fn counts_work(quantity: &Quantity) -> bool {
    let Quantity::Event(event) = quantity else {
        return false;
    };
    let mut words = event.split([':', '/']);
    words.any(|word| WORK.contains(&word) || word == "syscalls" || word == "raw_syscalls")
}

/// The relative change of a per-call mean: 0.1 is 10% more. From a mean of 0 it is infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    pub old: f64,
    pub new: f64,
    /// Whether unmeasured calls leave the old and the new mean uncertain by over 10%.
    pub uncertain: [bool; 2],
    /// Whether either is only a lower bound, so that `share` says nothing.
    pub is_lower_bound: [bool; 2],
    pub share: f64,
    /// The lower and upper bounds of the true change, each with 95% confidence. `None` if a side's
    /// spread is not known.
    pub bounds: Option<[f64; 2]>,
}

/// The variance of a mean, and its degrees of freedom.
#[derive(Clone, Copy)]
struct Noise {
    variance: f64,
    freedom: f64,
}

impl Change {
    /// Compares two readings. `runs` is how many runs the old and the new report sum.
    pub fn between(quantity: &Quantity, [old, new]: [&Reading; 2], runs: [u64; 2]) -> Self {
        let raw = |it: &Reading| it.total as f64 / it.calls as f64;
        let corrected = |it: &Reading| Some(it.corrected? as f64 / it.calls as f64);
        let both = corrected(old).zip(corrected(new));
        let (from, to) = both.unwrap_or((raw(old), raw(new)));
        let is_work = counts_work(quantity);
        // Each report has its own calibration of the probes' share. A difference between the two
        // may be real or may be noise, so the bounds must hold either way.
        let bias_change = match is_work {
            true => 0.0,
            false => (raw(new) - to) - (raw(old) - from),
        };
        let noises = noise(old, runs[0], is_work).zip(noise(new, runs[1], is_work));
        let is_alike = old.corrected.is_some() == new.corrected.is_some();
        let weighted = |it: &Reading, mean| it.per_call.filter(|_| is_alike).unwrap_or(mean);
        let (from, to) = (weighted(old, from), weighted(new, to));
        Self {
            old: from,
            new: to,
            uncertain: [old.uncertain, new.uncertain],
            is_lower_bound: [false; 2],
            share: ratio(to, from) - 1.0,
            bounds: noises.map(|(old, new)| {
                let low = ratio_bounds((from, old), ((to + bias_change.min(0.0)).max(0.0), new))[0];
                let high = ratio_bounds((from, old), (to + bias_change.max(0.0), new))[1];
                [low - 1.0, high - 1.0]
            }),
        }
    }
}

fn ratio(new: f64, old: f64) -> f64 {
    if new == old { 1.0 } else { new / old }
}

fn noise(reading: &Reading, runs: u64, is_work: bool) -> Option<Noise> {
    let mean = reading.total as f64 / reading.calls as f64;
    let known = |variance| Noise {
        variance,
        freedom: f64::INFINITY,
    };
    let Some(stderr) = reading.stderr.filter(|stderr| *stderr >= 0.0) else {
        // The run was too short to give a spread. A count of work is taken to vary no more than a
        // Poisson count, whose variance is its mean.
        return is_work.then(|| known(mean / reading.calls as f64));
    };
    let samples = reading.samples.or((runs > 1).then_some(runs));
    let measured = Noise {
        variance: stderr * stderr,
        freedom: samples.map_or(f64::INFINITY, |samples| samples.max(2) as f64 - 1.0),
    };
    Some(match runs > 1 || is_work {
        true => measured,
        false => measured.plus(known((RUN_TO_RUN * mean).powi(2))),
    })
}

impl Noise {
    /// Adds two variances, with degrees of freedom by the Welch-Satterthwaite equation.
    fn plus(self, other: Self) -> Self {
        let variance = self.variance + other.variance;
        if variance == 0.0 {
            return self;
        }
        let part = |it: Self| (it.variance / variance).powi(2) / it.freedom;
        Self {
            variance,
            freedom: 1.0 / (part(self) + part(other)),
        }
    }
}

/// Fieller's bounds: the ratios r for which `new - r * old` is not significantly different from 0.
fn ratio_bounds((old, old_noise): (f64, Noise), (new, new_noise): (f64, Noise)) -> [f64; 2] {
    if old_noise.variance + new_noise.variance == 0.0 {
        return [ratio(new, old); 2];
    }
    let t = student_95(old_noise.plus(new_noise).freedom);
    let [old_margin, new_margin] = [old_noise, new_noise].map(|it| t * t * it.variance);
    let (a, b, c) = (old * old - old_margin, old * new, new * new - new_margin);
    let sum = b + (b * b - a * c).max(0.0).sqrt();
    // With `c` or `a` not above 0, the new or the old mean may well be 0.
    let low = if c > 0.0 { c / sum } else { 0.0 };
    let high = if a > 0.0 { sum / a } else { f64::INFINITY };
    [low, high]
}

/// The 95th percentile of Student's t. Between the table's rows it is linear in 1 / freedom,
/// which errs on the high side.
pub(super) fn student_95(freedom: f64) -> f64 {
    const TABLE: [(f64, f64); 8] = [
        (1.0, 6.314),
        (2.0, 2.920),
        (3.0, 2.354),
        (4.0, 2.132),
        (6.0, 1.944),
        (10.0, 1.813),
        (30.0, 1.698),
        (f64::INFINITY, 1.645),
    ];
    let row = (TABLE.array_windows()).find(|[_, (more, _)]| freedom <= *more);
    row.map_or(TABLE[0].1, |[(fewer, wide), (more, narrow)]| {
        let part = (freedom.recip() - more.recip()) / (fewer.recip() - more.recip());
        narrow + (wide - narrow) * part
    })
}
