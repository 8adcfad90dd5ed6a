//! What a collector is to measure, in plain data.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::binary::Object;
use crate::code::{Conditions, ExitChoice};
use crate::error::Usage;
use crate::event::{self, Event, Selection};
use crate::model::{EventState, Export};
use crate::plan::{Plan, Request};
use crate::process::Selector;

/// The default budget of all targets together. A target's larger budget raises it to match, and it
/// is off if every target's budget is.
const DEFAULT_HOST_BUDGET: f64 = 0.01;
/// How long a daemon keeps the series of code that no process runs.
const DEFAULT_EXPIRY: Duration = Duration::from_hours(1);

/// The most groups of one function by default. A daemon's groups are series, so it has fewer.
const DEFAULT_GROUPS: usize = 10_000;
const DEFAULT_SERVED_GROUPS: usize = 1000;

/// The subcommand that measures. `serve` goes on with what it can measure and waits for the rest.
/// Someone is waiting for each of the others, so what they cannot measure is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Stat,
    Record,
    Hunt,
    Top,
    Serve,
}

/// A private field of this type leaves a struct's `new` as the only way to make one.
#[derive(Clone, Debug)]
struct MadeByNew;

/// [`Job::new`] has each mode's defaults. Flags and configuration files then set what they name.
#[derive(Clone, Debug)]
pub struct Job {
    pub mode: Mode,
    /// The events of all targets together.
    pub events: Selection,
    /// Events that were asked for and have no encoding on this machine.
    pub unknown_events: Vec<EventState>,
    /// Whether the user chose no events, so software events may replace a PMU that does not count.
    pub default_events: bool,
    /// Whether it is an error if an event that was named cannot count.
    pub strict_events: bool,
    /// Whether to load the programs with room for all the events that a later job can ask for.
    pub spare_event_slots: bool,
    /// The targets, whose names are unique.
    pub targets: Vec<TargetSpec>,
    /// The share of all CPUs that the probes of all targets may cost.
    pub host_budget: Option<f64>,
    /// Whether waiting ends once no process is selected and none can be again.
    pub ends_with_targets: bool,
    pub threads: Threads,
    pub debug_dirs: Vec<PathBuf>,
    pub download: bool,
    _made: MadeByNew,
}

#[derive(Clone, Debug)]
pub struct TargetSpec {
    pub name: String,
    pub selector: Selector,
    pub request: Request,
    /// Whether libraries, and files named in patterns, are probed in every process.
    pub file_wide: bool,
    /// The names of the job's events that this target counts. `None` is all of them.
    pub events: Option<Vec<String>>,
    /// The share of one CPU, or of its own CPU time, that its probes may cost. 0.01 is 1%.
    pub budget: Option<f64>,
    /// Whether to keep a histogram of each event's count per call.
    pub event_histograms: bool,
    /// Whether to keep each function's slowest calls.
    pub slowest: bool,
    /// Whether to split the time off the CPU into blocked and runnable.
    pub off_cpu: bool,
    /// The most groups that each function has under the keys of `--by`.
    pub max_groups: usize,
    pub export: Export,
    /// A function that no process has had for this long is forgotten, totals and all.
    pub expire_after: Option<Duration>,
    _made: MadeByNew,
}

impl Job {
    pub fn new(mode: Mode, events: Selection, targets: Vec<TargetSpec>) -> Self {
        let is_daemon = mode == Mode::Serve;
        let budgets = targets.iter().filter_map(|target| target.budget);
        let largest_budget = budgets.reduce(f64::max);
        Self {
            mode,
            events,
            unknown_events: Vec::new(),
            default_events: false,
            strict_events: !is_daemon,
            spare_event_slots: false,
            targets,
            host_budget: largest_budget.map(|it| it.max(DEFAULT_HOST_BUDGET)),
            ends_with_targets: !is_daemon,
            threads: Threads::listed(mode, false),
            debug_dirs: Vec::new(),
            download: !matches!(mode, Mode::Serve | Mode::Hunt),
            _made: MadeByNew,
        }
    }

    /// Returns `events`, and the times off the CPU if a target asks for them.
    pub fn with_waits(&self, events: &[Event]) -> Result<Vec<Event>, Usage> {
        match self.targets.iter().any(|it| it.off_cpu) {
            true => event::with_waits(events),
            false => Ok(events.to_vec()),
        }
    }

    /// The other targets, if `target` uses uretprobes, which must stay clear of their probes.
    pub(super) fn rivals_of(&self, target: &TargetSpec) -> Vec<TargetSpec> {
        let others = self.targets.iter().filter(|it| it.name != target.name);
        let has_uretprobes = target.request.exit == ExitChoice::Uretprobe;
        others.filter(|_| has_uretprobes).cloned().collect()
    }

    /// Plans `target` for `objects` without a process. Fails if its keys or uretprobes would be refused.
    pub fn check(&self, target: &TargetSpec, objects: Vec<Arc<Object>>) -> Result<Plan> {
        let mut plan = Plan::new(
            &target.request,
            objects,
            |_| true,
            Conditions::default(),
            None,
        )?;
        refuse_shared_uretprobes(&mut plan, &self.rivals_of(target));
        match plan.refusal() {
            Some(refusal) => Err(refusal.into()),
            None => Ok(plan),
        }
    }
}

impl TargetSpec {
    pub const DEFAULT_BUDGET: f64 = 0.01;
    pub const MOST_GROUPS: usize = 50_000;

    pub fn new(mode: Mode, name: String, selector: Selector, request: Request) -> Self {
        Self {
            name,
            selector,
            request,
            file_wide: false,
            events: None,
            budget: Some(Self::DEFAULT_BUDGET),
            event_histograms: mode == Mode::Top,
            slowest: mode == Mode::Top,
            off_cpu: false,
            max_groups: if mode == Mode::Serve {
                DEFAULT_SERVED_GROUPS
            } else {
                DEFAULT_GROUPS
            },
            export: match mode {
                Mode::Serve => Export::default(),
                _ => Export {
                    max_series: usize::MAX,
                    ..Export::default()
                },
            },
            expire_after: (mode == Mode::Serve).then_some(DEFAULT_EXPIRY),
            _made: MadeByNew,
        }
    }

    /// Whether it counts the event of this name, if the job has that.
    pub(super) fn counts(&self, event: &String) -> bool {
        match crate::text::units::WAITS.contains(&event.as_str()) {
            true => self.off_cpu,
            false => self
                .events
                .as_ref()
                .is_none_or(|names| names.contains(event)),
        }
    }

    /// Whether its probes can fire in processes that it does not select.
    pub(super) fn fires_in_other_processes(&self) -> bool {
        self.file_wide || self.selector == Selector::All
    }
}

/// Which threads a snapshot lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threads {
    None,
    Live,
    /// Live threads and ended ones.
    All,
}

impl Threads {
    /// Returns the threads that `mode` lists, with or without `--per-thread`.
    pub fn listed(mode: Mode, per_thread: bool) -> Self {
        match (mode, per_thread) {
            (Mode::Top, _) | (Mode::Serve, true) => Self::Live,
            (_, true) => Self::All,
            (_, false) => Self::None,
        }
    }
}

/// Skips the functions of `plan` whose uretprobes could act in the processes of `rivals`.
pub(super) fn refuse_shared_uretprobes(plan: &mut Plan, rivals: &[TargetSpec]) {
    for rival in rivals {
        let may_map = |object: &Arc<Object>| match &rival.selector {
            Selector::Exe(path) if object.is_executable() => {
                path.canonicalize().is_ok_and(|path| path == object.path())
            }
            _ => true,
        };
        let (objects, conditions) = (plan.objects.clone(), Conditions::default());
        if let Ok(theirs) = Plan::new(&rival.request, objects, may_map, conditions, None) {
            plan.refuse_uretprobes_under(&theirs, &rival.name);
        }
    }
}
