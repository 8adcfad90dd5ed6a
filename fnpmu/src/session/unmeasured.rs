//! Logs, once each, the things that a daemon is not measuring. The metrics show them for as long
//! as they last.

use std::collections::HashSet;

use fnpmu_common::DropReason;
use tracing::warn;

use crate::collect::Collector;
use crate::model::{EventStatus, Snapshot};
use crate::text::units;

#[derive(PartialEq, Eq, Hash)]
enum Topic {
    UnmatchedPattern(String),
    Waiting,
    Skipped(String),
    /// The number of digits in the count, so that it is logged again for each tenfold rise.
    LateAttaches(u32),
    LostEvent,
    MapFull,
    SeriesLimit,
    SplitLimit,
}

#[derive(Default)]
pub struct UnmeasuredLog {
    /// Each topic that has been logged, with the name of its target or event.
    logged: HashSet<(Topic, String)>,
}

impl UnmeasuredLog {
    pub fn log(&mut self, snapshot: &Snapshot, has_new_rows: bool, collector: &Collector) {
        let mut is_new = |topic, name: &str| self.logged.insert((topic, name.into()));
        let mut has_new_pattern = false;
        for target in &snapshot.targets {
            let name = &target.name;
            for state in target.patterns.iter().filter(|state| state.matches == 0) {
                has_new_pattern |= is_new(Topic::UnmatchedPattern(state.pattern.clone()), name);
            }
            if let Some(digits) = target.late_attaches.checked_ilog10()
                && is_new(Topic::LateAttaches(digits), name)
            {
                let times = units::counted(target.late_attaches, "time");
                let delay = units::nanoseconds(target.max_attach_delay_ns as f64);
                tracing::info!(
                    "target {name}: attached late {times}, by up to {delay}, so first calls may be lost: `exe` or `file_wide` avoids that"
                );
            }
            let mut kinds = HashSet::new();
            for first in target.skipped.iter().filter(|it| kinds.insert(&it.kind)) {
                if is_new(Topic::Skipped(first.kind.to_string()), name) {
                    let alike = target.skipped.iter().filter(|it| it.kind == first.kind);
                    let more = match alike.count() - 1 {
                        0 => String::new(),
                        count => format!(" (and {count} more: `fnpmu list` shows them)"),
                    };
                    let (function, object, why) = (&first.function, &first.object, &first.reason);
                    warn!("target {name}: {function} in {object} is not measured: {why}{more}");
                }
            }
        }
        // `unmatched` searches for similar names, which is too slow for every snapshot.
        if has_new_pattern {
            for why in collector.unmatched() {
                if is_new(Topic::Waiting, why.lines().next().unwrap_or_default()) {
                    tracing::info!("waiting, since so far {why}");
                }
            }
        }
        // An event that never counts has been logged when it was opened.
        for event in &snapshot.events {
            if event.status == EventStatus::Lost && is_new(Topic::LostEvent, &event.name) {
                let reason = event.reason.as_deref().unwrap_or_default();
                warn!("{} has stopped counting: {reason}", event.name);
            }
        }
        for function in snapshot.functions.iter().filter(|_| has_new_rows) {
            let name = &function.target;
            let dropped = function.dropped.get(DropReason::MapFull.name());
            if dropped.is_some_and(|calls| *calls > 0) && is_new(Topic::MapFull, name) {
                warn!(
                    "target {name}: a BPF map is full, so calls are dropped: select fewer functions or threads"
                );
            }
        }
        for (name, series) in &snapshot.exposition.targets {
            if series.left_out > 0 && is_new(Topic::SeriesLimit, name) {
                warn!(
                    "target {name}: some functions have no metrics, since max_series is {}: raise it, or select fewer",
                    series.export.max_series
                );
            }
            if series.overflow_calls > 0 && is_new(Topic::SplitLimit, name) {
                warn!(
                    "target {name}: split_by has met more values than max_splits or max_series has room for, so further ones count as (other)"
                );
            }
        }
    }
}
