//! The probes' own share of each quantity, and how to subtract it.

use fnpmu_common::{ProbeHitKind, Quantity, WALL};

use super::sums::Sums;
use crate::model::HitCosts;

/// Positions in a pair of values for a quantity's `total` and `self`.
pub const TOTAL: usize = 0;
pub const SELF: usize = 1;
/// Positions in a pair of costs for the two kinds of exit probe.
const URETPROBE: usize = 0;
const PLAIN: usize = 1;

/// What each kind of probe hit adds to one quantity.
///
/// A call's two readings split its probes' work: `inner` falls between them, in the call itself,
/// and `outer` in its caller. Both are indexed by the kind of exit probe, and are for probes on
/// instructions that the kernel emulates.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ProbeCosts {
    pub inner: [f64; 2],
    pub outer: [f64; 2],
    /// What single-stepping the entry's instruction adds to `inner`.
    pub stepped_entry: f64,
    /// What single-stepping any other probed instruction adds to the calls around it.
    pub stepped_other: f64,
    /// What each instruction outside a call's two probes takes from it, and gives to its caller.
    pub moved: f64,
    /// What a hit on an emulated instruction adds when it completes no call.
    pub stray: f64,
    /// Whether the costs vary from call to call, so that these are only typical.
    pub noisy: bool,
}

impl ProbeCosts {
    /// The costs on a CPU with these two kinds of core. A call may run on either, or on both.
    pub fn between(self, other: Self) -> Self {
        let mut noisy = self.noisy || other.noisy;
        let mut middle = |a: f64, b: f64| {
            noisy |= (a - b).abs() > 0.1 * a.abs().max(b.abs()).max(1.0);
            f64::midpoint(a, b)
        };
        Self {
            inner: [URETPROBE, PLAIN].map(|exit| middle(self.inner[exit], other.inner[exit])),
            outer: [URETPROBE, PLAIN].map(|exit| middle(self.outer[exit], other.outer[exit])),
            stepped_entry: middle(self.stepped_entry, other.stepped_entry),
            stepped_other: middle(self.stepped_other, other.stepped_other),
            moved: middle(self.moved, other.moved),
            stray: middle(self.stray, other.stray),
            noisy,
        }
    }

    /// The probes' share of these calls' own readings, summed.
    fn inside(&self, sums: &Sums) -> f64 {
        let count = |kind: ProbeHitKind| sums.hits[kind as usize] as f64;
        count(ProbeHitKind::Uretprobe) * self.inner[URETPROBE]
            + count(ProbeHitKind::Plain) * self.inner[PLAIN]
            + count(ProbeHitKind::SteppedEntry) * self.stepped_entry
            - count(ProbeHitKind::Moved) * self.moved
            // A call includes the instruction of its exit probe, and a pass stops before its end.
            + sums.passes as f64 * self.moved
    }

    /// The cost of the stray hits and the single steps that `count` reports.
    fn strays(&self, count: impl Fn(ProbeHitKind) -> f64) -> f64 {
        count(ProbeHitKind::Stray) * self.stray
            + count(ProbeHitKind::SteppedOther) * self.stepped_other
    }

    /// What the overhead meter charges for one hit of each kind.
    pub fn per_hit(&self) -> HitCosts {
        let [by_uretprobe, plain] =
            [URETPROBE, PLAIN].map(|exit| self.inner[exit] + self.outer[exit]);
        // A call has two hits.
        let emulated = plain / 2.0;
        let whole_ns = |cost: f64| cost.max(1.0) as u64;
        HitCosts {
            emulated: whole_ns(emulated),
            stepped: whole_ns(emulated + self.stepped_other),
            uretprobe: whole_ns(by_uretprobe - emulated),
        }
    }

    /// What an empty function, probed as these calls were, reads per call.
    pub fn empty_call(&self, sums: &Sums) -> Option<f64> {
        let moved = sums.hits[ProbeHitKind::Moved as usize] as f64 * self.moved;
        (sums.calls > 0).then(|| ((self.inside(sums) + moved) / sums.calls as f64).max(0.0))
    }

    /// Returns the quantity's `total` and `self` without the probes. Noise can make them negative.
    /// The `self` is the sum over the calls that have one.
    pub fn correct(&self, sums: &Sums, quantity: Quantity) -> [f64; 2] {
        let raw = [sums.total[quantity] as f64, sums.own[quantity] as f64];
        if sums.calls == 0 {
            return raw;
        }
        let below = |kind: ProbeHitKind| sums.total[kind.quantity()] as f64;
        let directly_below = |kind: ProbeHitKind| sums.own[kind.quantity()] as f64;
        let share = |part: u64, of: f64| of * part as f64 / sums.calls as f64;
        // A recursive call's probes are among those below the outermost one.
        let in_total = share(sums.calls.saturating_sub(sums.recursive), self.inside(sums))
            + below(ProbeHitKind::Uretprobe) * (self.inner[URETPROBE] + self.outer[URETPROBE])
            + below(ProbeHitKind::Plain) * (self.inner[PLAIN] + self.outer[PLAIN])
            + below(ProbeHitKind::SteppedEntry) * self.stepped_entry
            + self.strays(below);
        let of_callees = directly_below(ProbeHitKind::Uretprobe) * self.outer[URETPROBE]
            + directly_below(ProbeHitKind::Plain) * self.outer[PLAIN]
            + directly_below(ProbeHitKind::Moved) * self.moved
            + self.strays(directly_below);
        let (counted, with_self) = (sums.counted(quantity), sums.counted_for_self(quantity));
        let total = raw[TOTAL] - share(counted, in_total);
        // The hits directly below are known only for the calls that have a `self` of wall time.
        let own = raw[SELF]
            - share(with_self, self.inside(sums))
            - of_callees * with_self as f64 / sums.counted_for_self(WALL).max(1) as f64;
        // A pass that outlasts a call leaves out no callee, so their inner shares are still in it.
        let is_capped = sums.passes > 0 && with_self == counted;
        [total, if is_capped { own.min(total) } else { own }]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cost_on_which_two_kinds_of_core_differ_is_noisy() {
        let of = |inner| ProbeCosts {
            inner: [inner; 2],
            ..ProbeCosts::default()
        };
        assert_eq!(of(2.0).between(of(2.0)), of(2.0));
        let cycles = of(100.0).between(of(180.0));
        assert_eq!((cycles.inner, cycles.noisy), ([140.0; 2], true));
    }

    #[test]
    fn a_caller_loses_the_mispredictions_of_its_callees_probes() {
        let costs = ProbeCosts {
            inner: [1.0; 2],
            outer: [1.0; 2],
            noisy: true,
            ..ProbeCosts::default()
        };
        let (mut sums, misses) = (Sums::default(), fnpmu_common::FIRST_EVENT);
        (sums.calls, sums.hits[ProbeHitKind::Plain as usize]) = (1, 1);
        sums.total[ProbeHitKind::Uretprobe.quantity()] = 10;
        sums.total[misses] = 3 + 1 + 10 * 2;
        assert_eq!(costs.correct(&sums, misses)[TOTAL], 3.0);
    }

    #[test]
    fn self_is_the_total_of_a_pass_that_outlasts_its_function() {
        let costs = ProbeCosts {
            inner: [300.0; 2],
            outer: [200.0; 2],
            ..ProbeCosts::default()
        };
        let mut sums = Sums {
            calls: 1,
            passes: 1,
            ..Sums::default()
        };
        sums.hits[ProbeHitKind::Plain as usize] = 1;
        // The function's exit probe was hit during the pass.
        (sums.total[WALL], sums.total[ProbeHitKind::Plain.quantity()]) = (2000, 1);
        sums.own = sums.total;
        assert_eq!(costs.correct(&sums, WALL), [1200.0; 2]);
    }

    #[test]
    fn self_loses_only_the_probes_of_the_calls_that_have_one() {
        let costs = ProbeCosts {
            inner: [300.0; 2],
            outer: [200.0; 2],
            ..ProbeCosts::default()
        };
        let mut sums = Sums {
            calls: 10,
            ..Sums::default()
        };
        sums.hits[ProbeHitKind::Plain as usize] = 10;
        sums.without_self[WALL] = 8;
        // Each of the two calls took 1,000 ns of its own, and had three probed callees.
        sums.own[ProbeHitKind::Plain.quantity()] = 6;
        sums.own[WALL] = 2 * (1000 + 300 + 3 * 200);
        assert_eq!(costs.correct(&sums, WALL)[SELF], 2000.0);
    }
}
