//! The per-call values of a series' earlier reports, for intervals without a probed call.

use std::collections::HashMap;

use crate::model::{FunctionReport, OwnedKey, Report};

#[derive(Default)]
pub struct Recent(HashMap<OwnedKey, FunctionReport>);

impl Recent {
    /// Keeps, for each function that is only partly probed, the last row that had calls.
    pub fn remember(&mut self, report: &Report) {
        let mut old = std::mem::take(&mut self.0);
        for function in report.functions.iter().filter(|f| f.is_partly_probed()) {
            let key = function.key().owned();
            let row = (function.calls > 0).then(|| function.clone());
            let row = row.or_else(|| old.remove(&key));
            self.0.extend(row.map(|row| (key, row)));
        }
    }

    /// Finds the row that has `function`'s per-call values: its own, or else an earlier one.
    pub fn measured<'a>(&'a self, function: &'a FunctionReport) -> &'a FunctionReport {
        let earlier = || self.0.get(&function.key().owned());
        let is_unprobed = function.calls == 0 && function.is_partly_probed();
        is_unprobed.then(earlier).flatten().unwrap_or(function)
    }
}
