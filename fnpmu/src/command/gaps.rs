//! Logs, once each, the things that a daemon is not measuring. The metrics show them for as long
//! as they last.

use std::collections::HashSet;

use fnpmu_common::DropReason;
use tracing::warn;

use crate::collect::Collector;
use crate::model::{EventStatus, Snapshot};

#[derive(Default)]
pub struct Gaps {
    /// A kind of gap, and the names that tell it from others of its kind.
    logged: HashSet<(&'static str, String, String)>,
}

impl Gaps {
    pub fn log(&mut self, snapshot: &Snapshot, collector: &Collector) {
        let mut is_new =
            |kind, of: &str, what: &str| self.logged.insert((kind, of.into(), what.into()));
        let mut new_pattern = false;
        for target in &snapshot.targets {
            let name = &target.name;
            for state in target.patterns.iter().filter(|state| state.matches == 0) {
                new_pattern |= is_new("pattern", name, &state.pattern);
            }
            let mut kinds = HashSet::new();
            for first in &target.skipped {
                if kinds.insert(&first.kind) && is_new("skipped", name, first.kind.as_ref()) {
                    let alike = target
                        .skipped
                        .iter()
                        .filter(|other| other.kind == first.kind);
                    let more = match alike.count() - 1 {
                        0 => String::new(),
                        count => format!(" (and {count} more: `fnpmu list` shows them)"),
                    };
                    let (function, object) = (&first.function, &first.object);
                    warn!(
                        "target {name}: {function} in {object} is not measured: {}{more}",
                        first.reason
                    );
                }
            }
        }
        // Only then, since looking for the nearest names takes a while.
        for why in new_pattern
            .then(|| collector.unmatched())
            .into_iter()
            .flatten()
        {
            let line = why.lines().next().unwrap_or_default();
            if is_new("waiting", line, "") {
                tracing::info!("waiting, since so far {why}");
            }
        }
        // An event that never counts is logged when it is opened.
        for event in snapshot
            .events
            .iter()
            .filter(|event| event.status == EventStatus::Lost)
        {
            if is_new("lost", &event.name, "") {
                let reason = event.reason.as_deref().unwrap_or_default();
                warn!("{} has stopped counting: {reason}", event.name);
            }
        }
        for function in &snapshot.functions {
            let lost = function
                .dropped
                .get(DropReason::MapFull.name())
                .is_some_and(|calls| *calls > 0);
            if lost && is_new("map_full", &function.target, "") {
                warn!(
                    "target {}: a BPF map is full, so calls are dropped: select fewer functions or threads",
                    function.target
                );
            }
        }
        for (name, series) in &snapshot.exposition.targets {
            if series.left_out > 0 && is_new("series", name, "") {
                warn!(
                    "target {name}: some functions have no metrics, since max_series is {}: raise it, or select fewer",
                    series.export.max_series
                );
            }
            if series.overflow_calls > 0 && is_new("splits", name, "") {
                warn!(
                    "target {name}: split_by has met more values than max_splits or max_series has room for, so further ones count as (other)"
                );
            }
        }
    }
}
