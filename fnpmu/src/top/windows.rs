//! Steadies the functions that the budget probes only in short windows.
//!
//! An interval can hold none of a function's windows, and the next one the estimate for both. So
//! such a function is read from the end of one window that saw calls to the end of the next.

use std::collections::HashMap;
use std::sync::Arc;

use super::identity::Identity;
use crate::model::{Function, Interval, Snapshot};

/// For each function whose numbers are estimates, its latest stretch that saw calls.
pub type Stretches = HashMap<Identity, Arc<Function>>;

#[derive(Debug, Default)]
pub struct Windows(HashMap<Identity, Track>);

#[derive(Debug)]
struct Track {
    /// Running totals at the start of the stretch, and when it last saw a call.
    start: Function,
    end: Function,
    stretch: Arc<Function>,
}

impl Windows {
    /// `interval` leads from `old` to `new`.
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
        let mut before = None;
        for (now, growth) in new.functions.iter().zip(&interval.functions) {
            if !growth.is_estimate() {
                continue;
            }
            let identity = Identity::of(now);
            let mut track = tracks.remove(&identity).unwrap_or_else(|| {
                let before: &HashMap<_, _> = before.get_or_insert_with(|| {
                    let functions = old.iter().flat_map(|old| &old.functions);
                    functions
                        .map(|function| (function.key(), function))
                        .collect()
                });
                Track {
                    start: Function::default(),
                    end: before.get(&now.key()).copied().cloned().unwrap_or_default(),
                    stretch: Arc::new(now.since(&Function::default())),
                }
            });
            if growth.calls > 0 {
                track.start = std::mem::replace(&mut track.end, now.clone());
            }
            // A window without calls lengthens the stretch, so the rate fades when they stop.
            if growth.calls > 0 || growth.probed_ns > 0 {
                track.stretch = Arc::new(now.since(&track.start));
            }
            self.0.insert(identity, track);
        }
        // A whole run needs no steadying. A fleet's reading is one, and must not be prorated: its
        // watched time is the sum over its hosts.
        if old.is_none() {
            return Stretches::new();
        }
        (self.0.iter())
            .map(|(identity, track)| (*identity, Arc::clone(&track.stretch)))
            .collect()
    }
}

/// Puts each stretch in the place of its function. Drops and states stay those of the interval.
pub fn steady(interval: &mut Interval, stretches: &Stretches) {
    for function in interval.functions.iter_mut().filter(|f| f.is_estimate()) {
        if let Some(stretch) = stretches.get(&Identity::of(function)) {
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
