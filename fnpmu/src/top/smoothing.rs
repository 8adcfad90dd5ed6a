//! Smooths the rates of functions that the budget probes only in short windows.
//!
//! One interval can hold none of a function's windows. It then has no per-call values, and its
//! count may wait for the next window. So what it lacks is taken from a stretch: the time from the
//! end of one window that saw calls to the end of the next.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::sync::Arc;

use super::row_id::RowId;
use crate::model::{Function, Interval, Quality, Snapshot};

/// For each function that is partly probed, its latest stretch that saw calls.
pub type Stretches = HashMap<RowId, Stretch>;

#[derive(Debug)]
pub struct Stretch {
    function: Arc<Function>,
    /// Whether the stretch gives the rate too, because the interval's count is not of its own time.
    gives_rate: bool,
}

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
        let mut stretches = Stretches::new();
        for (now, growth) in new.functions.iter().zip(&interval.functions) {
            if !growth.is_partly_probed() {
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
            let has_waited = || {
                let old = before.get(&now.key());
                old.is_some_and(|old| old.uncertainty.is_some_and(|it| it.is_waiting))
            };
            let stretch = Stretch {
                function: Arc::clone(&track.stretch),
                // A daemon of release 0.1.0 always adds a gap's calls with the next window.
                gives_rate: growth.calls_quality() == Quality::Estimate
                    && (now.uncertainty.is_none() || has_waited()),
            };
            stretches.insert(id, stretch);
            self.0.insert(id, track);
        }
        // A whole run needs no smoothing. Each snapshot of a fleet is a whole run, and must not be
        // prorated: its `watched_ns` is the sum over its hosts.
        if old.is_none() {
            return Stretches::new();
        }
        stretches
    }
}

/// Fills in what each partly probed function's interval lacks. Drops and states are kept.
pub fn smooth(interval: &mut Interval, stretches: &Stretches) {
    for function in interval
        .functions
        .iter_mut()
        .filter(|it| it.is_partly_probed())
    {
        let Some(stretch) = stretches.get(&RowId::of(function)) else {
            continue;
        };
        let mut smoothed = match stretch.gives_rate || function.calls == 0 {
            true => Function::clone(&stretch.function),
            false => continue,
        };
        match stretch.gives_rate {
            true => smoothed.prorate(interval.duration_ns),
            false => smoothed.take_count_of(function),
        }
        *function = Function {
            in_flight: function.in_flight,
            cut_calls: function.cut_calls,
            dropped: std::mem::take(&mut function.dropped),
            notes: std::mem::take(&mut function.notes),
            ..smoothed
        };
    }
}
