//! The second half of a hunt: probes on the leaders, once sampling is over.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use fnpmu_common::DropReason;

use super::progress::Progress;
use super::{Args, Endings};
use crate::collect::{Collector, Job, TargetSpec, Threads, Wake, describe_host};
use crate::command::flags::FunctionArgs;
use crate::command::stat::announce;
use crate::config::Budget;
use crate::event::Selection;
use crate::hunt::Ranked;
use crate::model::hunt::Row;
use crate::model::{Export, FunctionReport, Interval, Report, Tally};
use crate::plan::Name;
use crate::process::Selector;
use crate::text::units::counted;

/// The spread of the per-call means comes from stretches of this length.
const STRETCH: Duration = Duration::from_millis(100);
/// The longest wait for a first call, and how often one is looked for.
const WARM_UP: Duration = Duration::from_millis(500);
const GLANCE: Duration = Duration::from_millis(2);

pub struct Counts {
    pub report: Report,
    /// The path under which the report has each function.
    paths: HashMap<Name, String>,
    /// One was running when the probes were in place.
    had_process: bool,
    /// Why a function is not in the report.
    absence: String,
}

pub fn job(
    args: &Args,
    events: Selection,
    name: &str,
    selector: Selector,
    functions: Vec<String>,
) -> Result<Job> {
    let probes = &args.probes;
    let functions = FunctionArgs {
        functions,
        exit_probe: probes.exit_probe,
        ..FunctionArgs::default()
    };
    // Even for a launched command: the user has not chosen these functions, and they are often hot.
    let budget = probes.max_overhead.unwrap_or(Budget::DEFAULT).0;
    let host_budget = Budget::for_host([budget].into_iter());
    let target = TargetSpec {
        name: name.to_owned(),
        selector,
        request: functions.request()?,
        file_wide: probes.file_wide,
        events: None,
        budget,
        event_histograms: false,
        slowest: false,
        export: Export::default(),
        expire_after: None,
    };
    Ok(Job {
        events,
        unknown_events: Vec::new(),
        default_events: args.events.is_default(),
        strict_events: true,
        spare_lanes: false,
        targets: vec![target],
        host_budget: probes.max_host_overhead.unwrap_or(host_budget).0,
        ends_with_targets: args.command.is_empty(),
        threads: Threads::None,
        debug_dirs: probes.debug_dirs.clone(),
        download: false,
    })
}

/// `time` is what was left, and when. Reading files and placing probes may use up half of it.
pub fn count(job: &Job, time: Option<(Instant, Duration)>, endings: &Endings) -> Result<Counts> {
    let mut collector = Collector::start(job)?;
    let time = time.map(|(since, left)| left.saturating_sub(since.elapsed()).max(left / 2));
    let first = collector.snapshot(false)?;
    let had_process = first.targets.iter().any(|target| target.processes > 0);
    if had_process {
        announce(&first, time.map(rounded));
    }
    let mut progress = Progress::new(endings);
    let (start, watched) = (Instant::now(), endings.descriptors());
    let end = time.map(|time| start + time);
    let warm = start + WARM_UP.min(time.unwrap_or(Duration::MAX) / 4);
    let mut tally = warm_up(&mut collector, warm, &watched)?;
    let last = loop {
        let due = Instant::now() + STRETCH.max(start.elapsed() / 100);
        let wake = collector.work_until(end.map_or(due, |end| end.min(due)), &watched)?;
        let snapshot = collector.snapshot(false)?;
        if wake != Wake::Deadline || end.is_some_and(|end| Instant::now() >= end) {
            break snapshot;
        }
        tally.observe(&snapshot);
        let calls = snapshot.functions.iter().map(|it| it.calls).sum();
        let whole = time.unwrap_or(Duration::MAX);
        progress.show(start.elapsed(), whole, || counted(calls, "call"));
    };
    tally.finish_run(&last);
    let mut report = tally.report();
    // A function whose only calls came first keeps them.
    for whole in Report::of_interval(None, &last).functions {
        let mut rows = report.functions.iter_mut().filter(|row| row.calls == 0);
        if let Some(row) =
            rows.find(|it| it.function == whole.function && it.object == whole.object)
        {
            *row = whole;
        }
    }
    let paths = last.functions.into_iter().map(|it| {
        let (function, object) = (it.function, it.object);
        (Name { function, object }, it.path)
    });
    Ok(Counts {
        report,
        paths: paths.collect(),
        had_process,
        absence: "no process had it loaded for long enough to be probed. `fnpmu stat --exe PATH` \
                  counts short processes from their first call"
            .into(),
    })
}

/// A process's first probed call faults in the page on which the kernel keeps its trampoline.
/// Over a second's calls that fault would show, so the tally begins after it.
fn warm_up(collector: &mut Collector, end: Instant, watched: &[BorrowedFd]) -> Result<Tally> {
    while Instant::now() < end
        && collector.work_until(Instant::now() + GLANCE, watched)? == Wake::Deadline
    {
        let snapshot = collector.snapshot(false)?;
        if snapshot.functions.iter().any(|function| function.calls > 0) {
            return Ok(Tally::since(snapshot));
        }
    }
    Ok(Tally::default())
}

fn rounded(time: Duration) -> Duration {
    Duration::from_millis(((time.as_secs_f64() * 10.0).round() as u64 * 100).max(1))
}

impl Counts {
    pub fn none(started: SystemTime, because: String) -> Self {
        let since_epoch = started.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            report: Report::of(&Interval {
                started_unix_ns: since_epoch.as_nanos() as u64,
                host: describe_host(),
                ..Interval::default()
            }),
            paths: HashMap::new(),
            had_process: false,
            absence: because,
        }
    }

    pub fn has_refused(&self, leader: &Ranked) -> bool {
        self.refusal(leader).is_some() && self.probed(leader).is_none()
    }

    pub fn row(&self, leader: &Ranked, has_pattern: bool) -> Row {
        let not_counted = match (self.probed(leader), self.refusal(leader)) {
            (Some(row), _) if row.calls > 0 => return Row::Counted(Box::new(row.clone())),
            (_, Some(reason)) => format!("it cannot be probed: {reason}"),
            (Some(row), None) if self.had_process => why_no_call(row).into(),
            (_, None) if has_pattern => self.absence.clone(),
            (_, None) => "its symbol marks no entry that a pattern can select".into(),
        };
        Row::Uncounted {
            function: leader.name.function.clone(),
            object: leader.object.path().to_string_lossy().into_owned(),
            build_id: leader.object.build_id().map(str::to_owned),
            not_counted,
        }
    }

    fn probed(&self, leader: &Ranked) -> Option<&FunctionReport> {
        let path = self.paths.get(&leader.name)?;
        let mut rows = self.report.functions.iter();
        rows.find(|row| row.function == leader.name.function && row.object == *path)
    }

    fn refusal(&self, leader: &Ranked) -> Option<&str> {
        let path = leader.object.path().to_string_lossy();
        let found = self
            .report
            .skipped
            .iter()
            .find(|skipped| skipped.object == path && skipped.covers(&leader.name.function));
        Some(&found?.reason)
    }
}

fn why_no_call(row: &FunctionReport) -> &'static str {
    if row.in_flight > 0 {
        "its call had not returned when the hunt ended"
    } else if row.is_estimate() {
        "no call was seen while the budget allowed its probes. Give a longer --duration"
    } else if row
        .dropped
        .iter()
        .any(|(why, calls)| why != DropReason::NoEntry.name() && *calls > 0)
    {
        "each of its calls was dropped. `fnpmu stat` shows why"
    } else {
        "no call began and ended while it was probed. It may be in one long call, as a main loop \
         is, or may have run only earlier"
    }
}
