//! What a collector is to measure, in plain data.

use std::path::PathBuf;
use std::time::Duration;

use super::drain::Threads;
use crate::event::Selection;
use crate::model::{EventState, Export};
use crate::plan::Request;
use crate::process::Selector;

#[derive(Clone, Debug)]
pub struct Job {
    /// The events of all targets together.
    pub events: Selection,
    /// Events that were asked for and have no encoding on this machine.
    pub unknown_events: Vec<EventState>,
    /// The user chose no events, so software events may stand in for a PMU that does not count.
    pub default_events: bool,
    /// An event that was named and cannot count is an error.
    pub strict_events: bool,
    /// The programs are loaded with room for all the events that a later job can ask for.
    pub spare_lanes: bool,
    /// No two have one name.
    pub targets: Vec<TargetSpec>,
    /// The share of all CPUs that the probes of all targets may cost.
    pub host_budget: Option<f64>,
    /// Waiting ends once no process is selected and none can be again.
    pub ends_with_targets: bool,
    pub threads: Threads,
    pub debug_dirs: Vec<PathBuf>,
    pub download: bool,
}

#[derive(Clone, Debug)]
pub struct TargetSpec {
    pub name: String,
    pub selector: Selector,
    pub request: Request,
    /// Libraries, and files named in patterns, are probed in every process.
    pub file_wide: bool,
    /// The names of those of the job's events that it counts. `None` is all of them.
    pub events: Option<Vec<String>>,
    /// The share of one CPU, or of its own CPU time, that its probes may cost. 0.01 is 1%.
    pub budget: Option<f64>,
    /// Keep a histogram of each event's count per call.
    pub event_histograms: bool,
    /// Keep each function's slowest calls.
    pub slowest: bool,
    pub export: Export,
    /// A function that no process has had for this long is forgotten, totals and all.
    pub expire_after: Option<Duration>,
}

impl TargetSpec {
    /// Whether its probes can fire in processes that it does not select.
    pub(super) fn catches_strangers(&self) -> bool {
        self.file_wide || self.selector == Selector::All
    }
}
