//! A set of markers has the probes and the windows. Each pair of its markers has an account.

use fnpmu_common::{DropReason, FunctionId};

use super::{Account, Ledger};
use crate::collect::budget::Unseen;
use crate::collect::calibrate::FIRST_FREE_ID;
use crate::collect::legend::Legend;
use crate::collect::sums::Sums;
use crate::plan::Name;

/// The account of the passes from one marker to the next.
pub struct Pair {
    pub set: Name,
    /// Its part of the set's latest passes, and how many it had made by then.
    share: (f64, u64),
}

impl Pair {
    pub fn of(set: &Name) -> Self {
        Self {
            set: set.clone(),
            share: (0.0, 0),
        }
    }
}

impl Ledger {
    /// Gives each pair its part of what a set's estimate has gained. False until one has been seen.
    pub(super) fn share_out(
        &mut self,
        legend: &Legend,
        pairs: &[FunctionId],
        old: Unseen,
        new: Unseen,
    ) -> bool {
        let (mut lately, mut ever) = (0, 0);
        for id in pairs {
            if let Some(Account {
                pair: Some(pair),
                sums,
                ..
            }) = self.account(*id)
            {
                (lately, ever) = (lately + sums.calls - pair.share.1, ever + sums.calls);
            }
        }
        for id in pairs.iter().filter(|_| ever > 0) {
            let Some(account) = self.account(*id) else {
                continue;
            };
            let (Some(pair), calls) = (&mut account.pair, account.sums.calls) else {
                continue;
            };
            if lately > 0 {
                pair.share = ((calls - pair.share.1) as f64 / lately as f64, calls);
            }
            let (share, own) = (pair.share.0, account.unseen);
            let unseen = Unseen {
                off_ns: new.off_ns,
                calls: own.calls + (new.calls - old.calls) * share,
                range: [0, 1].map(|end| own.range[end] + (new.range[end] - old.range[end]) * share),
            };
            account.set_unseen(legend, unseen);
        }
        ever > 0
    }

    /// A pair of markers has a row once it has been passed. Their set has one only until then, or
    /// to show that passes were lost.
    pub(super) fn has_row(&self, account: &Account) -> bool {
        let is_passed = |id: &FunctionId| {
            let pair = &self.accounts[(id.0 - FIRST_FREE_ID) as usize];
            pair.as_ref().is_some_and(|pair| pair.sums.calls > 0)
        };
        match account.pair {
            Some(_) => account.sums != Sums::default(),
            None => {
                !account.pairs.iter().any(is_passed)
                    || account.sums.dropped[DropReason::MapFull as usize] > 0
            }
        }
    }
}
