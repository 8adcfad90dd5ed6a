//! The part of a snapshot that only the metrics use: the user's labels, splits and series caps.

use std::collections::{BTreeMap, BTreeSet};

use strum::{IntoStaticStr, VariantArray};

/// The metrics of relative errors are about this much of the latest time.
pub const RECENT_NS: u64 = 15_000_000_000;

/// A label by which the `split_by` setting divides a function's series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum SplitBy {
    BuildId,
    Comm,
    Unit,
    Cgroup,
    ThreadName,
}

/// A metric that is exported only if the `metrics` setting names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", prefix = "fnpmu_", const_into_str)]
pub enum OptIn {
    #[strum(serialize = "probed_events_total")]
    ProbedEvents,
    EventBias,
    CallEvents,
    #[strum(serialize = "call_duration_seconds")]
    CallDuration,
}

/// How one target's functions become series.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Export {
    pub labels: BTreeMap<String, String>,
    pub split_by: Vec<SplitBy>,
    pub metrics: BTreeSet<OptIn>,
    /// The most series that all of the target's functions may have together.
    pub max_series: usize,
    /// The most combinations of the values of `split_by`.
    pub max_splits: usize,
}

impl Export {
    /// Whether each group has a histogram of its calls' times.
    pub fn has_histograms(&self) -> bool {
        self.metrics.contains(&OptIn::CallDuration)
    }
}

impl Default for Export {
    fn default() -> Self {
        Self {
            labels: BTreeMap::new(),
            split_by: Vec::new(),
            metrics: BTreeSet::new(),
            max_series: 100_000,
            max_splits: 32,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exposition {
    /// Whether the last reload was refused.
    pub reload_failed: bool,
    /// Each target's series, by its name.
    pub targets: BTreeMap<String, TargetSeries>,
    /// The time without a probe hit since the series were described.
    pub idle_ns: u64,
}

impl Exposition {
    /// Lets time pass in which all probes were in place and none was hit, so rates were exactly 0.
    pub(super) fn age(&mut self, passed_ns: u64) {
        self.idle_ns += passed_ns;
        if self.idle_ns >= RECENT_NS {
            for series in self.targets.values_mut() {
                series.errors.clear();
            }
        }
    }
}

/// The standard errors of a function's recent rates, as shares of them. A lower bound and a stale
/// value have an infinite error.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecentErrors {
    pub calls: f64,
    /// The error of each event that has one.
    pub events: BTreeMap<String, f64>,
    /// The events whose sum of `self` has not kept up with the recent calls.
    pub without_self: BTreeSet<String>,
    /// The same for wall time.
    pub lacks_self_time: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TargetSeries {
    pub export: Export,
    /// Series that `max_series` has no room for.
    pub left_out: u64,
    /// Whether the groups of each function have series in its place.
    pub is_grouped: bool,
    /// Probed calls that have gone to the group `(other)`.
    pub overflow_calls: u64,
    /// Functions that are over the cap, by object and name.
    pub without_room: BTreeSet<(String, String)>,
    /// Functions whose recent rates are not all exact, by object and name.
    pub errors: BTreeMap<(String, String), RecentErrors>,
}
