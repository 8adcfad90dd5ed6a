//! The snapshot: every running total at one moment, as the collector publishes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use super::{Code, Exposition, Group, Level, Scaled, Skipped, SlowCall, Uncertainty};

/// The version of the snapshot and report formats.
pub const FORMAT: u32 = 1;

/// The one field that snapshots and reports of every format have.
#[derive(Deserialize)]
pub struct Versioned {
    pub format: u32,
}

/// Where a daemon serves its latest snapshot over HTTP.
pub const SNAPSHOT_PATH: &str = "/api/v1/snapshot";

/// The totals since `started_unix_ns`. No total falls from one snapshot of a run to the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub format: u32,
    /// When measuring began, in nanoseconds since 1970. It tells one run from another.
    pub started_unix_ns: u64,
    /// Monotonic time from the start of measuring until the BPF maps were read.
    pub elapsed_ns: u64,
    pub host: Host,
    /// The events, in the order that the user gave them.
    pub events: Vec<EventState>,
    pub targets: Vec<Target>,
    /// One for each (`target`, `object`, `function`, `labels`).
    pub functions: Vec<Function>,
    #[serde(skip)]
    pub exposition: Exposition,
    /// What is wrong with the sums of a fleet, as sentences.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

/// What follows a snapshot.
pub enum NextSnapshot {
    New(Snapshot),
    /// No probe has been hit, and all were in place.
    Idle {
        passed_ns: u64,
        events: Vec<EventState>,
        targets: Vec<Target>,
    },
}

impl NextSnapshot {
    pub fn replace(self, last: &mut Arc<Snapshot>) {
        match self {
            Self::New(snapshot) => *last = Arc::new(snapshot),
            Self::Idle {
                passed_ns,
                events,
                targets,
            } => {
                let last = Arc::make_mut(last);
                (last.events, last.targets) = (events, targets);
                last.elapsed_ns += passed_ns;
                last.exposition.age(passed_ns);
                for function in &mut last.functions {
                    function.watched_ns += passed_ns;
                    function.probed_ns += passed_ns;
                }
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub cpu_model: String,
    pub kernel: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventState {
    pub name: String,
    pub status: EventStatus,
    /// The cause and the fix, if the status is not `Counting`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What the name counts on this CPU, if CPUs differ in that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meaning: Option<String>,
    /// Whether the event leaves out the misses that go with it, which are then no share of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only_hits: bool,
    /// Whether the event has never been seen to move, so that its 0 may be false.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unverified: bool,
}

impl EventState {
    /// What to say about an event that is `unverified`.
    pub const UNVERIFIED: &str = "it has not moved yet, and fnpmu cannot provoke it, so a 0 may \
                                  mean that this CPU or its hypervisor does not count it";
}

/// The statuses of an event, from best to worst.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EventStatus {
    #[default]
    Counting,
    /// The event is multiplexed with others, so it is counted in only some calls.
    Rotating,
    /// Something else holds the counter. fnpmu keeps trying to get it back.
    Lost,
    /// The event opens, but stays at zero under work that must move it.
    Dead,
    Unsupported,
    /// The kernel refused for lack of privileges.
    Denied,
}

impl EventStatus {
    /// The status's name in JSON and in metrics.
    pub fn word(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub name: String,
    /// Live processes that are selected.
    pub processes: u64,
    /// CPU time that the target has paid for being measured, and `attach_ns`.
    pub overhead_ns: Option<u64>,
    /// CPU time that fnpmu has spent on attaching and detaching the target's probes since its start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attach_ns: u64,
    /// The `budget` at which every call would be measured. `None` if none has been left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget_for_exact: Option<f64>,
    /// The share of CPU time that the probes may cost. `None` if the target has no budget of its own.
    pub budget: Option<f64>,
    /// CPU time that the budget has allowed, to compare with `overhead_ns`.
    pub allowance_ns: u64,
    pub patterns: Vec<PatternState>,
    /// Each build of each object that holds a measured function.
    pub objects: Vec<ObjectBuild>,
    pub skipped: Vec<Skipped>,
    /// Processes and libraries that were already running when their probes were placed.
    pub late_attaches: u64,
    /// The longest delay of a late attach. Calls made during one are not counted.
    pub max_attach_delay_ns: u64,
    /// How often a function has lost its probes in a process, or could not get them there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost_probes: u64,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Target {
    /// Whether the probes' cost is limited, by the target's own budget or by the host's cap.
    pub fn has_allowance(&self) -> bool {
        self.budget.is_some() || self.allowance_ns > 0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PatternState {
    pub pattern: String,
    /// How many functions the pattern has selected. At 0 it is waiting for a match.
    pub matches: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectBuild {
    /// The SONAME, else the file's base name.
    pub object: String,
    pub build_id: Option<String>,
}

/// The running totals of one function or region in one target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub target: String,
    pub function: String,
    /// The SONAME, else the file's base name.
    pub object: String,
    /// The name by which the program was started, where a link gives it another than its file's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_as: Option<String>,
    /// Labels that tell apart several rows of one function, such as `build_id` in a fleet.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Path and build-id of the build that was attached last.
    pub path: String,
    pub build_id: Option<String>,
    pub exit_probe: ExitProbe,
    #[serde(default, skip_serializing_if = "Code::is_plain")]
    pub code: Code,
    /// For a coroutine, the calls among `calls` that were the first of a run, where that can be told.
    #[serde(default, skip_serializing_if = "is_default")]
    pub starts: u64,
    /// Completed calls that the probes saw, recursive ones included.
    pub calls: u64,
    /// How many calls the program made. Equal to `calls` if the probes were never removed.
    pub estimated_calls: u64,
    /// The low and high bounds of `estimated_calls`.
    pub calls_range: [u64; 2],
    /// The function's level now.
    #[serde(default, skip_serializing_if = "is_default")]
    pub level: Level,
    /// `None` while the function has always been at the full level, and in files of release 0.1.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uncertainty: Option<Uncertainty>,
    /// Calls that are open now.
    pub in_flight: u64,
    /// Time for which the function's probes have been in place.
    pub probed_ns: u64,
    /// Time since the function's probes were first attached, whether or not they stayed.
    pub watched_ns: u64,
    /// Calls, among `calls`, that were ended at a tail call to unknown code.
    pub cut_calls: u64,
    pub wall_ns: Totals,
    pub cpu_ns: Totals,
    /// Totals by event name. An event is absent until it has been counted in a call.
    pub events: BTreeMap<String, Totals>,
    /// Calls that were left out, wholly or in part, by reason. Every reason is present.
    pub dropped: BTreeMap<String, u64>,
    /// Raw wall time of each call: the buckets that are not empty, in ascending order.
    pub wall_histogram: Vec<Bucket>,
    /// A histogram of each event's raw count per call, by the event's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub event_histograms: BTreeMap<String, Vec<Bucket>>,
    /// What a reader must know to read these numbers, as sentences.
    pub notes: Vec<String>,
    /// The slowest calls, if they were asked for. A snapshot has those that [`SlowCall::prune`]
    /// keeps, and an interval has its own, slowest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slowest: Vec<SlowCall>,
    /// Each thread's totals, if threads were asked for.
    pub threads: Vec<Thread>,
    /// Its totals by the values of `--by` and `split_by`. See [`Function::group_rows`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Group>,
}

/// How the end of a call is seen.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ExitProbe {
    Uretprobe,
    /// Plain uprobes on the function's returns, or just before them.
    Ret,
    /// Uprobes at the end of a region.
    Region,
    /// Uprobes where the inlined copies of a function end.
    Inlined,
    /// The function's clones, copies or builds differ.
    Mixed,
    /// The source does not say, as in the fleet view, or is a later fnpmu with a further kind.
    #[default]
    #[serde(other)]
    Unknown,
}

/// One quantity, summed over the calls in which it was measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    /// The divisor of per-call values. At 0 nothing was measured, and the sums mean nothing.
    pub calls: u64,
    /// The raw sum with callees. A recursive call is not added again to its outer call.
    pub total: u64,
    /// The raw sum without probed callees, over the calls that have a `self`.
    #[serde(rename = "self")]
    pub own: u64,
    /// Calls, among `calls`, that have no `self`, because a callee's probes were off during them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub without_self: u64,
    /// `total` less the probes' share, if that is known.
    pub corrected: Option<u64>,
    pub corrected_self: Option<u64>,
    /// What an empty function reads per call. A corrected value has had it subtracted.
    pub empty_call: Option<f64>,
    /// Whether the probes' share varies with the state of the caches or with the kind of core.
    #[serde(default, skip_serializing_if = "is_default")]
    pub noisy: bool,
    /// The best estimate over all of `estimated_calls`: corrected where possible, and scaled up
    /// for calls in which this was not measured.
    pub estimated: u64,
    pub estimated_self: u64,
    /// The calls that `estimated` includes without having measured them. Files of release 0.1.0
    /// do not say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scaled: Scaled,
    #[serde(default, skip_serializing_if = "is_default")]
    pub scaled_self: Scaled,
}

/// A histogram's bucket: `count` calls measured at least `from` and less than `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bucket {
    pub from: u64,
    pub to: u64,
    pub count: u64,
}

/// One thread's share of a function.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    /// Tells apart the threads of a run, whose TIDs can repeat.
    pub serial: u64,
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    pub calls: u64,
    pub wall_ns: Totals,
    pub cpu_ns: Totals,
    pub events: BTreeMap<String, Totals>,
}
