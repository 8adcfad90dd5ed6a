//! The per-call values of a series' earlier reports, for intervals without a probed call.

use std::collections::{BTreeMap, HashMap};

use crate::model::{FunctionReport, Report};

type Key = ([String; 3], BTreeMap<String, String>);

#[derive(Default)]
pub struct Recent(HashMap<Key, FunctionReport>);

impl Recent {
    /// Keeps the last row with calls of each function that is only partly probed.
    pub fn note(&mut self, report: &Report) {
        let mut old = std::mem::take(&mut self.0);
        for function in report.functions.iter().filter(|f| f.is_estimate()) {
            let key = key(function);
            let row = (function.calls > 0).then(|| function.clone());
            self.0
                .extend(row.or_else(|| old.remove(&key)).map(|row| (key, row)));
        }
    }

    /// The row that has this function's per-call values.
    pub fn seen<'a>(&'a self, function: &'a FunctionReport) -> &'a FunctionReport {
        match function.calls {
            0 if function.is_estimate() => self.0.get(&key(function)).unwrap_or(function),
            _ => function,
        }
    }
}

fn key(function: &FunctionReport) -> Key {
    let names = [&function.target, &function.object, &function.function];
    (names.map(String::clone), function.labels.clone())
}
