//! Smooths the rates of functions that the budget probes only in short windows.
//!
//! One interval can hold none of a function's windows, and the next then has the estimate for both.
//! So such a function is shown over a stretch: the time from the end of one window that saw calls
//! to the end of the next.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::sync::Arc;

use super::row_id::RowId;
use crate::model::{Function, Interval, Snapshot};

/// For each function whose numbers are estimates, its latest stretch that saw calls.
pub type Stretches = HashMap<RowId, Arc<Function>>;

#[derive(Debug, Default)]
pub struct Smoother(HashMap<RowId, Track>);

#[derive(Debug)]
struct Track {
    /// The running totals at the start of the stretch. `end` has those of the last window with
    /// calls.
    start: Function,
    end: Function,
    stretch: Arc<Function>,
}

impl Smoother {
    /// Updates the stretches with `interval`, which leads from `old` to `new`, and returns them.
    pub fn advance(
        &mut self,
        old: Option<&Snapshot>,
        new: &Snapshot,
        interval: &Interval,
    ) -> Stretches {
        let old = old.filter(|old| new.follows(old));
        let mut tracks = std::mem::take(&mut self.0);
        if old.is_none() {
            tracks.clear();
        }
        let functions = old.iter().flat_map(|old| &old.functions);
        let before =
            LazyCell::new(|| HashMap::<_, _>::from_iter(functions.map(|it| (it.key(), it))));
        for (now, growth) in new.functions.iter().zip(&interval.functions) {
            if !growth.is_estimate() {
                continue;
            }
            let id = RowId::of(now);
            let mut track = tracks.remove(&id).unwrap_or_else(|| Track {
                start: Function::default(),
                end: before.get(&now.key()).copied().cloned().unwrap_or_default(),
                stretch: Arc::new(now.since(&Function::default())),
            });
            if growth.calls > 0 {
                track.start = std::mem::replace(&mut track.end, now.clone());
            }
            // A window without calls lengthens the stretch, so the rate fades when they stop.
            if growth.calls > 0 || growth.probed_ns > 0 {
                track.stretch = Arc::new(now.since(&track.start));
            }
            self.0.insert(id, track);
        }
        // A whole run needs no smoothing. Each snapshot of a fleet is a whole run, and must not be
        // prorated: its `watched_ns` is the sum over its hosts.
        if old.is_none() {
            return Stretches::new();
        }
        let stretch = |(id, track): (&RowId, &Track)| (*id, Arc::clone(&track.stretch));
        self.0.iter().map(stretch).collect()
    }
}

/// Replaces each estimated function with its stretch, scaled to the interval. Drops and states are
/// kept.
pub fn smooth(interval: &mut Interval, stretches: &Stretches) {
    for function in interval.functions.iter_mut().filter(|f| f.is_estimate()) {
        if let Some(stretch) = stretches.get(&RowId::of(function)) {
            *function = Function {
                in_flight: function.in_flight,
                cut_calls: function.cut_calls,
                dropped: std::mem::take(&mut function.dropped),
                notes: std::mem::take(&mut function.notes),
                ..Function::clone(stretch)
            };
            function.prorate(interval.duration_ns);
        }
    }
}
