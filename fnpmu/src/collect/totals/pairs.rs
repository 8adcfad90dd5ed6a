//! The totals of each pair of markers. The probes and the windows belong to the markers' set.

use fnpmu_common::{DropReason, FunctionId};

use super::{FIRST_FREE_ID, FunctionTotals, TargetTotals};

use crate::budget::UnseenCalls;
use crate::collect::event_layout::EventLayout;
use crate::collect::sums::Sums;
use crate::model::Uncertainty;
use crate::plan::Name;

/// What the totals of the passes from one marker to the next know of their set.
pub struct Pair {
    pub set: Name,
    /// The pair's share of the set's latest passes, as of when the pair had made `passes`.
    share: f64,
    passes: u64,
}

impl Pair {
    pub fn of(set: &Name) -> Self {
        Self {
            set: set.clone(),
            share: 0.0,
            passes: 0,
        }
    }
}

impl TargetTotals {
    /// Divides the growth of a set's estimate among its pairs. False until any pair has a pass.
    pub(super) fn divide_among_pairs(
        &mut self,
        layout: &EventLayout,
        pairs: &[FunctionId],
        old: UnseenCalls,
        new: UnseenCalls,
    ) -> bool {
        let (mut lately, mut ever) = (0, 0);
        for id in pairs {
            if let Some(totals) = self.get_mut(*id)
                && let Some(pair) = &totals.pair
            {
                lately += totals.sums.calls - pair.passes;
                ever += totals.sums.calls;
            }
        }
        for id in pairs.iter().filter(|_| ever > 0) {
            let Some(totals) = self.get_mut(*id) else {
                continue;
            };
            let (Some(pair), calls) = (&mut totals.pair, totals.sums.calls) else {
                continue;
            };
            if lately > 0 {
                pair.share = (calls - pair.passes) as f64 / lately as f64;
                pair.passes = calls;
            }
            let (share, own) = (pair.share, totals.unmeasured.unseen);
            let [own_error, was, is] = [own, old, new].map(|it| it.uncertainty);
            let unseen = UnseenCalls {
                calls: own.calls + (new.calls - old.calls) * share,
                uncertainty: Uncertainty {
                    variance: own_error.variance + (is.variance - was.variance) * share,
                    bias: own_error.bias + (is.bias - was.bias) * share,
                    ..is
                },
                ..new
            };
            totals.set_unseen(layout, unseen);
        }
        ever > 0
    }

    /// Whether a snapshot lists the function. A pair of markers is listed once it has been passed.
    /// Their set is listed only until then, or to show that passes were lost.
    pub(super) fn has_row(&self, totals: &FunctionTotals) -> bool {
        let is_passed = |id: &FunctionId| {
            let pair = &self.functions[(id.0 - FIRST_FREE_ID) as usize];
            pair.as_ref().is_some_and(|pair| pair.sums.calls > 0)
        };
        match totals.pair {
            Some(_) => totals.sums != Sums::default(),
            None => {
                !totals.pairs.iter().any(is_passed)
                    || totals.sums.dropped[DropReason::MapFull as usize] > 0
            }
        }
    }
}
