//! What the probes add to each quantity, and taking it out again.

use fnpmu_common::Mark;

use super::sums::Sums;

/// How many single steps a probe on `ret` takes.
pub const RET_STEPS: f64 = if cfg!(target_arch = "x86_64") {
    1.0
} else {
    0.0
};

/// The price of each thing that probes do, in the units of one lane.
///
/// A call's two readings split its probes' work: `inner` falls between them, in the call itself,
/// and `outer` in its caller. Both are indexed by the kind of exit: a uretprobe, then a `ret`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prices {
    pub inner: [f64; 2],
    pub outer: [f64; 2],
    /// What single-stepping the entry's instruction adds to `inner`.
    pub stepped: f64,
    /// What an instruction before a moved entry probe takes from the call and gives to its caller.
    pub moved: f64,
    /// A hit on an emulated instruction that completes no call.
    pub stray: f64,
    /// The same at every call, so it may be subtracted.
    pub repeatable: bool,
}

impl Prices {
    /// The probes' share of these calls' own readings, summed.
    fn inside(&self, sums: &Sums) -> f64 {
        let count = |mark: Mark| sums.marks[mark as usize] as f64;
        count(Mark::Uretprobe) * self.inner[0]
            + count(Mark::Ret) * self.inner[1]
            + count(Mark::Stepped) * self.stepped
            - count(Mark::Moved) * self.moved
            // A call includes the return that its exit probe is on, and a pass stops before its end.
            + sums.passes as f64 * self.moved
    }

    /// `count` gives the marks of some span.
    fn strays(&self, count: impl Fn(Mark) -> f64) -> f64 {
        count(Mark::Stray) * self.stray + count(Mark::SteppedStray) * self.stepped
    }

    /// All that the probes of these calls have cost, strays inside them included.
    pub fn spent(&self, sums: &Sums) -> f64 {
        let count = |mark: Mark| sums.marks[mark as usize] as f64;
        self.inside(sums)
            + count(Mark::Uretprobe) * self.outer[0]
            + count(Mark::Ret) * self.outer[1]
            // A pass does not end on a return.
            - sums.passes as f64 * RET_STEPS * self.stepped
            + self.strays(|mark| sums.own[mark.lane()] as f64)
    }

    /// The price of one hit: at an emulated instruction, at a stepped one, and at a uretprobe.
    pub fn per_hit(&self) -> [u64; 3] {
        let [by_uretprobe, by_ret] = [0, 1].map(|exit| self.inner[exit] + self.outer[exit]);
        // A call that ends in a probe on `ret` has two hits.
        let emulated = ((by_ret - RET_STEPS * self.stepped) / 2.0)
            .max(by_uretprobe / 2.0)
            .min(by_uretprobe * 0.75);
        [emulated, emulated + self.stepped, by_uretprobe - emulated]
            .map(|price| price.max(1.0) as u64)
    }

    /// What an empty function, probed as these calls were, reads per call.
    pub fn empty_call(&self, sums: &Sums) -> Option<f64> {
        let moved = sums.marks[Mark::Moved as usize] as f64 * self.moved;
        (sums.calls > 0).then(|| ((self.inside(sums) + moved) / sums.calls as f64).max(0.0))
    }

    /// The lane's `total` and `self` without the probes. Noise can make them negative.
    pub fn correct(&self, sums: &Sums, lane: usize) -> [f64; 2] {
        let raw = [sums.total[lane] as f64, sums.own[lane] as f64];
        if !self.repeatable || sums.calls == 0 {
            return raw;
        }
        let below = |mark: Mark| sums.total[mark.lane()] as f64;
        let directly_below = |mark: Mark| sums.own[mark.lane()] as f64;
        let share = |part: u64, of: f64| of * part as f64 / sums.calls as f64;
        // A recursive call's probes are among those below the outermost one.
        let in_total = share(sums.calls.saturating_sub(sums.recursive), self.inside(sums))
            + below(Mark::Uretprobe) * (self.inner[0] + self.outer[0])
            + below(Mark::Ret) * (self.inner[1] + self.outer[1])
            + below(Mark::Stepped) * self.stepped
            + self.strays(below);
        let in_self = self.inside(sums)
            + directly_below(Mark::Uretprobe) * self.outer[0]
            + directly_below(Mark::Ret) * self.outer[1]
            + directly_below(Mark::Moved) * self.moved
            + self.strays(directly_below);
        let counted = sums.counted(lane);
        let total = raw[0] - share(counted, in_total);
        let own = raw[1] - share(counted, in_self);
        // A pass that outlasts a call leaves out no callee, so their inner shares are still in it.
        [total, if sums.passes > 0 { own.min(total) } else { own }]
    }
}

#[cfg(test)]
mod tests {
    use fnpmu_common::WALL;

    use super::*;

    #[test]
    fn self_is_the_total_of_a_pass_that_outlasts_its_function() {
        let prices = Prices {
            inner: [300.0; 2],
            outer: [200.0; 2],
            repeatable: true,
            ..Prices::default()
        };
        let mut sums = Sums {
            calls: 1,
            passes: 1,
            ..Sums::default()
        };
        sums.marks[Mark::Ret as usize] = 1;
        // The function's exit has left its mark in the pass.
        (sums.total[WALL], sums.total[Mark::Ret.lane()]) = (2000, 1);
        sums.own = sums.total;
        assert_eq!(prices.correct(&sums, WALL), [1200.0; 2]);
    }
}
