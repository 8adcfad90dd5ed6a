//! The report that `stat` prints. Its JSON form is a stable interface.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    EventState, ExitProbe, FORMAT, Function, Host, Interval, Measured, Ratio, Scope, Skipped,
    SlowCall, Snapshot, Thread, Totals,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report<Row = FunctionReport> {
    pub format: u32,
    /// When the report begins, as RFC 3339 in UTC and whole seconds.
    pub started: String,
    pub duration_seconds: f64,
    /// The time from the start of measuring to the end of the report.
    pub elapsed_seconds: f64,
    pub runs: u64,
    pub host: Host,
    pub events: Vec<EventState>,
    pub functions: Vec<Row>,
    pub skipped: Vec<Skipped>,
    pub unmatched_patterns: Vec<String>,
    pub late_attaches: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_attach_delay_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overhead_ns: Option<u64>,
    /// The descendants of a launched command that had outlived it when measuring ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub still_running: Vec<RunningProcess>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunningProcess {
    pub pid: u32,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FunctionReport {
    pub function: String,
    /// The path of the function's file.
    pub object: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
    pub target: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    pub exit_probe: ExitProbe,
    pub calls: u64,
    pub estimated_calls: u64,
    /// The low and high bounds of `estimated_calls`, if that is an estimate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimated_calls_range: Option<[u64; 2]>,
    pub coverage: f64,
    pub in_flight: u64,
    pub cut_calls: u64,
    pub too_short: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p50_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p99_ns: Option<u64>,
    #[serde(flatten)]
    pub costs: Costs,
    pub dropped: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub threads: Vec<ThreadReport>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slowest: Vec<SlowCall>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThreadReport {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    pub calls: u64,
    #[serde(flatten)]
    pub costs: Costs,
}

/// What some calls cost. The four `_ns` fields repeat the main sums of `wall` and `cpu`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Costs {
    #[serde(skip_serializing_if = "Option::is_none")]
    wall_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    corrected_wall_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    corrected_cpu_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wall: Option<Measured>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Measured>,
    pub events: BTreeMap<String, Measured>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    ratios: BTreeMap<String, f64>,
}

impl Report {
    /// Reports what happened from `old`, or else from the start of measuring, to `new`.
    pub fn of_interval(old: Option<&Snapshot>, new: &Snapshot) -> Self {
        Self::of(&Interval::between(old, new))
    }

    /// Reports `interval`, with its functions in the same order.
    pub fn of(interval: &Interval) -> Self {
        let ratios = Ratio::among(interval.events.iter().map(|event| event.name.as_str()));
        let rows = interval.functions.iter();
        let targets = || interval.targets.iter();
        let patterns = targets().flat_map(|target| &target.patterns);
        let unmatched = patterns.filter(|state| state.matches == 0);
        let late = || targets().filter(|target| target.late_attaches > 0);
        Self {
            format: FORMAT,
            started: rfc3339(interval.started_unix_ns),
            duration_seconds: interval.seconds(),
            elapsed_seconds: interval.elapsed_ns as f64 / 1e9,
            runs: 1,
            host: interval.host.clone(),
            events: interval.events.clone(),
            functions: rows.map(|it| FunctionReport::of(it, &ratios)).collect(),
            skipped: targets().flat_map(|t| t.skipped.clone()).collect(),
            unmatched_patterns: unmatched.map(|state| state.pattern.clone()).collect(),
            late_attaches: late().fold(0, |sum, it| it.late_attaches.saturating_add(sum)),
            max_attach_delay_ns: late().map(|target| target.max_attach_delay_ns).max(),
            overhead_ns: interval.overhead_ns(),
            still_running: Vec::new(),
        }
    }
}

/// Formats a time as RFC 3339, in UTC and whole seconds.
pub fn rfc3339(unix_ns: u64) -> String {
    let time = jiff::Timestamp::UNIX_EPOCH + Duration::from_nanos(unix_ns);
    format!("{time:.0}")
}

impl FunctionReport {
    /// Whether `estimated_calls` is scaled up from the calls that were seen.
    pub fn is_estimate(&self) -> bool {
        self.estimated_calls_range.is_some()
    }

    pub fn of(function: &Function, ratios: &[Ratio]) -> Self {
        let threads = function.threads.iter();
        let times = [function.wall_ns, function.cpu_ns];
        let quantile = |share| Some(function.wall_quantile_ns(share)?.round() as u64);
        Self {
            function: function.function.clone(),
            object: function.path.clone(),
            build_id: function.build_id.clone(),
            target: function.target.clone(),
            labels: function.labels.clone(),
            exit_probe: function.exit_probe,
            calls: function.calls,
            estimated_calls: function.estimated_calls,
            estimated_calls_range: function.is_estimate().then_some(function.calls_range),
            coverage: function.coverage(),
            in_flight: function.in_flight,
            cut_calls: function.cut_calls,
            too_short: function.too_short(),
            p50_ns: quantile(0.5),
            p99_ns: quantile(0.99),
            costs: Costs::of(function.estimated_calls, times, &function.events, ratios),
            dropped: function.dropped.clone(),
            notes: function.notes.clone(),
            slowest: function.slowest.clone(),
            threads: threads.map(|it| ThreadReport::of(it, ratios)).collect(),
        }
    }
}

impl ThreadReport {
    fn of(thread: &Thread, ratios: &[Ratio]) -> Self {
        let times = [thread.wall_ns, thread.cpu_ns];
        Self {
            pid: thread.pid,
            tid: thread.tid,
            name: thread.name.clone(),
            calls: thread.calls,
            costs: Costs::of(thread.calls, times, &thread.events, ratios),
        }
    }
}

impl Costs {
    fn of(
        all_calls: u64,
        [wall, cpu]: [Totals; 2],
        events: &BTreeMap<String, Totals>,
        ratios: &[Ratio],
    ) -> Self {
        let measured = |totals: &Totals| {
            Some(Measured {
                estimated: (totals.calls < all_calls).then_some(totals.estimated),
                ..totals.measured()?
            })
        };
        let (wall, cpu) = (measured(&wall), measured(&cpu));
        let per_call = |name: &str| events.get(name)?.per_call(Scope::Total);
        let event = |(name, totals): (&String, _)| Some((name.clone(), measured(totals)?));
        let ratio = |ratio: &Ratio| Some((ratio.name.clone(), ratio.value(per_call)?));
        Self {
            wall_ns: wall.map(|wall| wall.total),
            cpu_ns: cpu.map(|cpu| cpu.total),
            corrected_wall_ns: wall.and_then(|wall| wall.corrected),
            corrected_cpu_ns: cpu.and_then(|cpu| cpu.corrected),
            wall,
            cpu,
            events: events.iter().filter_map(event).collect(),
            ratios: ratios.iter().filter_map(ratio).collect(),
        }
    }
}
