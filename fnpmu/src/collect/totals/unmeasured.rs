//! The calls of a function that were not measured: those that were only counted, and unseen ones.

use fnpmu_common::DropReason;

use crate::budget::UnseenCalls;
use crate::collect::sums::Sums;
use crate::model::Uncertainty;

/// The range is this many standard errors wide on each side.
const ERRORS: f64 = 3.0;
/// No call is quicker than this, which bounds the calls in a time that is unknown.
const SHORTEST_CALL_NS: f64 = 0.5;

#[derive(Default)]
pub struct Unmeasured {
    pub unseen: UnseenCalls,
    /// Calls that were counted at their entry, less those that are taken never to have returned.
    counted: f64,
    /// The variance of `counted`.
    variance: f64,
    /// The low end of the range, which is kept from falling.
    lowest: f64,
}

impl Unmeasured {
    /// Takes in the counted calls of `delta`, which `all` includes. Returns how many are added.
    ///
    /// A call that never returns is no completed call, but its entry looks like any other. So the
    /// same share of the counted calls is left out as has been unwound among the measured ones.
    pub fn add_counted(&mut self, delta: &Sums, all: &Sums) -> f64 {
        let unwound = all.dropped[DropReason::Unwound as usize] as f64;
        let begun = (all.calls as f64 + unwound).max(1.0);
        let (share, entered) = (unwound / begun, delta.only_counted as f64);
        let squares =
            (all.only_counted as f64).powi(2) - (all.only_counted as f64 - entered).powi(2);
        self.variance += share * (1.0 - share) * (entered + squares / begun);
        let before = self.calls();
        self.counted += entered * (1.0 - share);
        self.raise_lowest();
        self.calls() - before
    }

    /// Takes in the budget's latest estimate, and returns how many calls that adds.
    pub fn set_unseen(&mut self, unseen: UnseenCalls) -> f64 {
        let before = self.calls();
        self.unseen = unseen;
        self.raise_lowest();
        self.calls() - before
    }

    fn raise_lowest(&mut self) {
        self.lowest = self.lowest.max(self.calls() - self.margin());
    }

    /// A whole number, so that sums which are scaled by it agree with the count that is shown.
    pub fn calls(&self) -> f64 {
        (self.counted + self.unseen.calls).round()
    }

    fn margin(&self) -> f64 {
        self.uncertainty(0).map_or(0.0, |it| ERRORS * it.stderr())
    }

    pub fn range(&self) -> [f64; 2] {
        let unknown = self.unseen.uncertainty.unknown_ns as f64 / SHORTEST_CALL_NS;
        [self.lowest, self.calls() + self.margin() + unknown]
    }

    /// `None` if every call was measured. For `gaps_ns`, some process lacked the probes.
    pub fn uncertainty(&self, gaps_ns: u64) -> Option<Uncertainty> {
        let of_budget = self.unseen.uncertainty;
        (self.unseen != UnseenCalls::default() || self.counted > 0.0 || gaps_ns > 0).then_some(
            Uncertainty {
                unknown_ns: of_budget.unknown_ns + gaps_ns,
                variance: of_budget.variance + self.variance,
                ..of_budget
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counted(measured: u64, unwound: u64) -> Unmeasured {
        let mut sums = Sums {
            calls: measured,
            only_counted: 1000,
            ..Sums::default()
        };
        sums.dropped[DropReason::Unwound as usize] = unwound;
        let mut unmeasured = Unmeasured::default();
        unmeasured.add_counted(&sums, &sums);
        unmeasured
    }

    #[test]
    fn counted_calls_are_exact_unless_some_never_return() {
        assert_eq!(counted(100, 0).range(), [1000.0; 2]);
        let half = counted(50, 50);
        assert_eq!(half.calls(), 500.0);
        assert!((40.0..60.0).contains(&half.uncertainty(0).unwrap().stderr()));
    }
}
