//! The report that `stat` prints. Its JSON form is a stable interface.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::snapshot::is_default;
use super::{
    Code, EventState, ExitProbe, FORMAT, Function, GroupKey, Host, Interval, Level, Measured,
    Quality, Ratio, Scope, Skipped, SlowCall, Snapshot, Target, Thread, Totals,
};
use crate::text::units::{BLOCKED, RUNNABLE, WAITS};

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
    /// The part of `overhead_ns` that fnpmu itself spent on attaching and detaching probes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attach_ns: u64,
    /// The budget of the target that needs the largest, as a share of CPU time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<f64>,
    /// The budget at which every call would be measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_for_exact: Option<f64>,
    /// The descendants of a launched command that had outlived it when measuring ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub still_running: Vec<RunningProcess>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub per: Option<super::Requests>,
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
    /// The name by which the program was started, where a link gives it another than its file's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_as: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
    pub target: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    pub exit_probe: ExitProbe,
    #[serde(default, skip_serializing_if = "Code::is_plain")]
    pub code: Code,
    /// For a coroutine, how many runs its `estimated_calls` belong to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs: Option<u64>,
    pub calls: u64,
    pub estimated_calls: u64,
    /// Reports of release 0.1.0 lack this and `level`, so read them through their methods.
    #[serde(skip_serializing_if = "Option::is_none")]
    calls_quality: Option<Quality>,
    #[serde(skip_serializing_if = "Option::is_none")]
    level: Option<Level>,
    /// The low and high bounds of `estimated_calls`, unless that is exact.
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
    /// They add up to the function. In a report, the largest comes first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupReport {
    pub key: Arc<GroupKey>,
    pub calls: u64,
    pub estimated_calls: u64,
    pub calls_quality: Quality,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimated_calls_range: Option<[u64; 2]>,
    #[serde(flatten)]
    pub costs: Costs,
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

/// What some calls cost. The `_ns` fields repeat the main sums of `wall`, `cpu` and two of `events`.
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
    blocked_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    runnable_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wall: Option<Measured>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Measured>,
    pub events: BTreeMap<String, Measured>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    ratios: BTreeMap<String, f64>,
    /// The names of those that a table marks with `~`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncertain_ratios: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub per: Option<super::per::PerRequest>,
}

impl Report {
    /// Reports what happened from `old`, or else from the start of measuring, to `new`.
    pub fn of_interval(old: Option<&Snapshot>, new: &Snapshot) -> Self {
        Self::of(&Interval::between(old, new))
    }

    /// Reports `interval`, with its functions in the same order.
    pub fn of(interval: &Interval) -> Self {
        let ratios = Ratio::among(&interval.events);
        let rows = interval.functions.iter();
        let row = |function| {
            FunctionReport::of(function, &ratios).with_groups(function, &ratios, &interval.events)
        };
        let targets = || interval.targets.iter();
        let patterns = targets().flat_map(|target| &target.patterns);
        let unmatched = patterns.filter(|state| state.matches == 0);
        let late = || targets().filter(|target| target.late_attaches > 0);
        let need = |target: &Target| target.budget_for_exact.or(target.budget).unwrap_or(0.0);
        let neediest = targets().max_by(|a, b| {
            let [a_is_short, b_is_short] = [a, b].map(|it| it.budget_for_exact.is_some());
            a_is_short
                .cmp(&b_is_short)
                .then(need(a).total_cmp(&need(b)))
        });
        Self {
            format: FORMAT,
            started: rfc3339(interval.started_unix_ns),
            duration_seconds: interval.seconds(),
            elapsed_seconds: interval.elapsed_ns as f64 / 1e9,
            runs: 1,
            host: interval.host.clone(),
            events: interval.events.clone(),
            functions: rows.map(row).collect(),
            skipped: targets().flat_map(|t| t.skipped.clone()).collect(),
            unmatched_patterns: unmatched.map(|state| state.pattern.clone()).collect(),
            late_attaches: late().fold(0, |sum, it| it.late_attaches.saturating_add(sum)),
            max_attach_delay_ns: late().map(|target| target.max_attach_delay_ns).max(),
            overhead_ns: interval.overhead_ns(),
            attach_ns: targets().fold(0, |sum, it| it.attach_ns.saturating_add(sum)),
            budget: neediest.and_then(|target| target.budget),
            budget_for_exact: neediest.and_then(|target| target.budget_for_exact),
            still_running: Vec::new(),
            per: None,
        }
    }
}

/// Formats a time as RFC 3339, in UTC and whole seconds.
pub fn rfc3339(unix_ns: u64) -> String {
    let time = jiff::Timestamp::UNIX_EPOCH + Duration::from_nanos(unix_ns);
    format!("{time:.0}")
}

impl FunctionReport {
    /// The quality of `estimated_calls`.
    pub fn calls_quality(&self) -> Quality {
        let of_range = || Quality::of_range(self.estimated_calls_range, self.calls, &self.notes);
        self.calls_quality.unwrap_or_else(of_range)
    }

    /// That quality, leaving aside what the function's code makes uncertain.
    pub fn coverage_quality(&self) -> Quality {
        match self.estimated_calls_range {
            None => Quality::Exact,
            Some(_) if self.code.quality() == Quality::AtLeast => Quality::Estimate,
            Some(_) => self.calls_quality(),
        }
    }

    /// The lowest level that the function had in the report's period.
    pub fn level(&self) -> Level {
        self.level.unwrap_or(match self.calls_quality() {
            Quality::Estimate => Level::Sampled,
            Quality::Exact | Quality::AtLeast => Level::Full,
        })
    }

    /// Whether some of the function's calls may not have been measured.
    pub fn is_partly_probed(&self) -> bool {
        self.coverage < 1.0
            || self.calls < self.estimated_calls
            || self.coverage_quality() != Quality::Exact
    }

    /// Whether the function was called, or the budget has kept fnpmu from knowing.
    pub fn may_have_been_called(&self) -> bool {
        let is_unknown =
            self.level() == Level::Sampled && self.coverage_quality() == Quality::AtLeast;
        self.calls > 0 || self.estimated_calls > 0 || is_unknown
    }

    pub fn of(function: &Function, ratios: &[Ratio]) -> Self {
        let function = &*function.with_safe_bound();
        let threads = function.threads.iter();
        let quality = function.calls_quality();
        let quantile = |share| Some(function.wall_quantile_ns(share)?.round() as u64);
        Self {
            function: function.function.clone(),
            object: function.path.clone(),
            started_as: function.started_as.clone(),
            build_id: function.build_id.clone(),
            target: function.target.clone(),
            labels: function.labels.clone(),
            exit_probe: function.exit_probe,
            code: function.code.clone(),
            runs: function.estimated_runs(),
            calls: function.calls,
            estimated_calls: function.estimated_calls,
            calls_quality: Some(function.shown_quality()),
            level: Some(function.lowest_level()),
            estimated_calls_range: (quality != Quality::Exact).then_some(function.calls_range),
            coverage: function.coverage(),
            in_flight: function.in_flight,
            cut_calls: function.cut_calls,
            too_short: function.too_short(),
            p50_ns: quantile(0.5),
            p99_ns: quantile(0.99),
            costs: Costs::of(function, ratios),
            dropped: function.dropped.clone(),
            notes: function.notes.clone(),
            slowest: function.slowest.clone(),
            threads: threads
                .map(|it| ThreadReport::of(it, function, ratios))
                .collect(),
            groups: Vec::new(),
        }
    }

    /// Adds the groups of `function`, whose row this is.
    #[must_use]
    pub fn with_groups(
        mut self,
        function: &Function,
        ratios: &[Ratio],
        events: &[EventState],
    ) -> Self {
        let group = |(key, row): (Arc<GroupKey>, Function)| GroupReport {
            key,
            calls: row.calls,
            estimated_calls: row.estimated_calls,
            calls_quality: row.shown_quality(),
            estimated_calls_range: (row.calls_quality() != Quality::Exact)
                .then_some(row.calls_range),
            costs: Costs::of(&row, ratios),
        };
        let mut groups = Vec::from_iter(
            function
                .with_safe_bound()
                .group_rows()
                .into_iter()
                .map(group),
        );
        let leading = self.leading_event(events);
        groups.sort_by_cached_key(|it| {
            let size = (
                it.costs.sum_of(leading),
                it.costs.sum_of(None),
                it.estimated_calls,
            );
            (Reverse(size), Arc::clone(&it.key))
        });
        self.groups = groups;
        self
    }

    /// The event by which its groups are ranked: the first, unless that is one of several and has
    /// hardly happened. `None` is wall time.
    pub fn leading_event<'a>(&self, events: &'a [EventState]) -> Option<&'a str> {
        const ENOUGH_FOR_SHARES: u64 = 100;
        let counted = events
            .iter()
            .filter(|it| !WAITS.contains(&it.name.as_str()));
        let least = if counted.count() > 1 {
            ENOUGH_FOR_SHARES.min(self.estimated_calls)
        } else {
            1
        };
        let first = events.first().map(|event| event.name.as_str());
        first.filter(|name| self.costs.sum_of(Some(name)) >= least.max(1))
    }

    /// Whether it holds strings that were read from a target.
    pub fn has_strings(&self) -> bool {
        self.groups.iter().any(|it| it.key.has_strings())
            || self.slowest.iter().any(|it| it.keys.has_strings())
    }
}

impl ThreadReport {
    fn of(thread: &Thread, function: &Function, ratios: &[Ratio]) -> Self {
        Self {
            pid: thread.pid,
            tid: thread.tid,
            name: thread.name.clone(),
            calls: thread.calls,
            costs: Costs::of(&function.part_of(thread), ratios),
        }
    }
}

impl Costs {
    /// What was measured of an event, or with `None` of wall time.
    pub fn of_event(&self, event: Option<&str>) -> Option<&Measured> {
        event.map_or(self.wall.as_ref(), |name| self.events.get(name))
    }

    /// The best sum of that over all calls.
    pub fn sum_of(&self, event: Option<&str>) -> u64 {
        let measured = self.of_event(event);
        let sum = measured.and_then(|it| it.estimated.or(it.best(Scope::Total)));
        sum.unwrap_or(0)
    }

    fn of(function: &Function, ratios: &[Ratio]) -> Self {
        let (all_calls, events) = (function.estimated_calls, &function.events);
        let measured = |totals: &Totals| {
            let measured = Measured {
                estimated: (totals.calls < all_calls).then_some(totals.estimated),
                ..totals.measured()?
            };
            Some(
                match function.calls < all_calls && measured.mean.is_some() {
                    true => measured.reweighted(),
                    false => measured,
                },
            )
        };
        let (wall, cpu) = (measured(&function.wall_ns), measured(&function.cpu_ns));
        let part = |name: &str| events.get(name)?.measured();
        let event = |(name, totals): (&String, _)| Some((name.clone(), measured(totals)?));
        let ratio = |it: &Ratio| Some((it.name.clone(), it.value(part, Scope::Total)?));
        let ratios = Vec::from_iter(ratios.iter().filter_map(ratio));
        let uncertain = ratios.iter().filter(|(_, ratio)| ratio.is_uncertain);
        Self {
            wall_ns: wall.map(|wall| wall.total),
            cpu_ns: cpu.map(|cpu| cpu.total),
            corrected_wall_ns: wall.and_then(|wall| wall.corrected),
            corrected_cpu_ns: cpu.and_then(|cpu| cpu.corrected),
            blocked_ns: events.get(BLOCKED).and_then(measured).map(|it| it.total),
            runnable_ns: events.get(RUNNABLE).and_then(measured).map(|it| it.total),
            wall,
            cpu,
            per: None,
            events: events.iter().filter_map(event).collect(),
            uncertain_ratios: uncertain.map(|(name, _)| name.clone()).collect(),
            ratios: ratios
                .into_iter()
                .map(|(name, it)| (name, it.value))
                .collect(),
        }
    }
}
