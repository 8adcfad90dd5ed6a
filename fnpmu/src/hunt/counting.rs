//! The second half of a hunt: probes on the leaders, once sampling is over.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use fnpmu_common::DropReason;

use super::progress::Progress;
use crate::collect::{Collector, Job, describe_host};
use crate::model::hunt::Row;
use crate::model::{FunctionReport, Interval, Report, RunTotals};
use crate::plan::Name;
use crate::render::COUNTED_ALONE;
use crate::sampling::Function;
use crate::session::{self, StopConditions, StopReason};
use crate::text::units::{self, counted};

/// The spread of the per-call means comes from stretches of at least this length.
const STRETCH: Duration = Duration::from_millis(100);
/// The longest that the function of the conclusion is counted before the others join it.
const MAX_TIME_ALONE: Duration = Duration::from_millis(500);
/// The longest wait for a first call, and how often one is looked for.
const MAX_WARM_UP: Duration = Duration::from_millis(500);
const WARM_UP_POLL: Duration = Duration::from_millis(2);

pub struct Counts {
    pub report: Report,
    /// The path under which the report has each function.
    paths: HashMap<Name, String>,
    /// Whether a selected process was running when the probes had been attached.
    had_process: bool,
    /// The reason to give for a leader that is not in the report.
    why_absent: String,
}

/// Counts the functions of `patterns` in the one target of `job`, for the `time` that was left
/// when sampling ended. The function of `favourite` first has the budget to itself for a while.
pub fn count(
    mut job: Job,
    (patterns, favourite): (&[String], Option<&String>),
    time: Option<Duration>,
    sampled_at: Instant,
    stop: &mut StopConditions,
) -> Result<Counts> {
    let favourite = favourite.filter(|_| patterns.len() > 1 && job.targets[0].budget.is_some());
    job.targets[0].request.patterns =
        session::request(favourite.map_or(patterns, std::slice::from_ref))?.patterns;
    let mut collector = Collector::start(&job)?;
    // Reading files and attaching probes may use up half of the time, but no more.
    let time = time.map(|left| left.saturating_sub(sampled_at.elapsed()).max(left / 2));
    let (mut time, mut alone) = (time, Vec::new());
    if favourite.is_some() {
        let (began, length) = (
            Instant::now(),
            time.map_or(MAX_TIME_ALONE, |it| MAX_TIME_ALONE.min(it / 3)),
        );
        let mut totals = warm_up(&mut collector, began + length / 2, stop)?;
        let reason = stop.work_until(&mut collector, began + length)?;
        collector.conclude_estimates();
        totals.finish_run(&collector.snapshot(false)?);
        let report = totals.report();
        let note = format!(
            "{COUNTED_ALONE}, for {}, so its calls do not compare with the others'.",
            units::nanoseconds(report.duration_seconds * 1e9)
        );
        alone = report.functions;
        alone
            .iter_mut()
            .for_each(|row| row.notes.push(note.clone()));
        time = reason.map_or(time.map(|it| it - length), |_| Some(Duration::ZERO));
        job.targets[0].request.patterns = session::request(patterns)?.patterns;
        collector.reconfigure(&job)?;
    }
    let first = collector.snapshot(false)?;
    let had_process = first.targets.iter().any(|target| target.processes > 0);
    if had_process {
        session::announce(&first, time.map(to_tenths));
    }
    let mut progress = Progress::new(stop.command.is_some());
    let (start, whole) = (Instant::now(), time.unwrap_or(Duration::MAX));
    stop.deadline = time.map(|time| start + time);
    let mut run_totals = match favourite {
        Some(_) => RunTotals::since(first),
        None => warm_up(&mut collector, start + MAX_WARM_UP.min(whole / 4), stop)?,
    };
    let last = loop {
        let due = Instant::now() + STRETCH.max(start.elapsed() / 100);
        let reason = stop.work_until(&mut collector, due)?;
        if reason.is_some() {
            collector.conclude_estimates();
            break collector.snapshot(false)?;
        }
        let snapshot = collector.snapshot(false)?;
        run_totals.observe(&snapshot);
        let calls = snapshot.functions.iter().map(|it| it.calls).sum();
        progress.show(start.elapsed(), whole, || counted(calls, "call"));
    };
    run_totals.finish_run(&last);
    let mut report = run_totals.report();
    // A function that was called only during the warm-up keeps those calls.
    for whole in Report::of_interval(None, &last).functions {
        let mut rows = report
            .functions
            .iter_mut()
            .filter(|row| row.calls == 0 && whole.calls > 0);
        if let Some(row) =
            rows.find(|it| it.function == whole.function && it.object == whole.object)
        {
            *row = whole;
        }
    }
    for alone in alone.into_iter().filter(|it| it.calls > 0) {
        let mut rows = report
            .functions
            .iter_mut()
            .filter(|row| row.is_partly_probed());
        if let Some(row) = rows.find(|it| it.key() == alone.key()) {
            *row = alone;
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
        why_absent:
            "no process had it loaded for long enough to be probed. `fnpmu stat --exe PATH` \
                  counts short processes from their first call"
                .into(),
    })
}

/// Waits for the first call, and returns totals that begin after it. A process's first probed call
/// faults in the page for out-of-line instructions and the uretprobe trampoline (`xol_fault` in
/// kernel/events/uprobes.c), and that one fault would show in the mean of a second's calls.
fn warm_up(
    collector: &mut Collector,
    end: Instant,
    stop: &mut StopConditions,
) -> Result<RunTotals> {
    while Instant::now() < end {
        let due = Instant::now() + WARM_UP_POLL;
        if stop.work_until(collector, due)?.is_some() {
            break;
        }
        let snapshot = collector.snapshot(false)?;
        if snapshot.functions.iter().any(|function| function.calls > 0) {
            return Ok(RunTotals::since(snapshot));
        }
    }
    Ok(RunTotals::default())
}

/// Rounds to tenths of a second, but not to zero.
fn to_tenths(time: Duration) -> Duration {
    Duration::from_millis(((time.as_secs_f64() * 10.0).round() as u64 * 100).max(1))
}

impl Counts {
    /// Returns the counts of a hunt that attached no probe.
    pub fn none(started: SystemTime, why_absent: String) -> Self {
        let since_epoch = started.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            report: Report::of(&Interval {
                started_unix_ns: since_epoch.as_nanos() as u64,
                host: describe_host(),
                ..Interval::default()
            }),
            paths: HashMap::new(),
            had_process: false,
            why_absent,
        }
    }

    /// Whether the planner refused to probe `leader`.
    pub fn has_refused(&self, leader: &Function) -> bool {
        self.refusal(leader).is_some() && self.probed(leader).is_none()
    }

    pub fn row(&self, leader: &Function, has_pattern: bool) -> Row {
        let not_counted = match (self.probed(leader), self.refusal(leader)) {
            _ if leader.object.is_none() => "JIT code is in no file, so it cannot be probed".into(),
            (Some(row), _) if row.estimated_calls > 0 => {
                return Row::Counted(Box::new(row.clone()));
            }
            (_, Some(reason)) => format!("it cannot be probed: {reason}"),
            (Some(row), None) if self.had_process => why_no_call(row).into(),
            (_, None) if has_pattern => self.why_absent.clone(),
            (_, None) => "its symbol marks no entry that a pattern can select".into(),
        };
        Row::Uncounted {
            function: leader.name.function.clone(),
            object: leader.path(),
            build_id: leader
                .object
                .as_ref()
                .and_then(|it| it.build_id())
                .map(str::to_owned),
            not_counted,
        }
    }

    fn probed(&self, leader: &Function) -> Option<&FunctionReport> {
        let path = self.paths.get(&leader.name)?;
        let mut rows = self.report.functions.iter();
        rows.find(|row| row.function == leader.name.function && row.object == *path)
    }

    fn refusal(&self, leader: &Function) -> Option<&str> {
        let path = leader.path();
        let mut skipped = self.report.skipped.iter();
        let found = skipped.find(|it| it.object == path && it.covers(&leader.name.function));
        Some(&found?.reason)
    }
}

/// Explains a hunt that stopped while it was still sampling.
pub fn why_not_counted(reason: StopReason) -> &'static str {
    match reason {
        StopReason::Interrupted | StopReason::CommandInterrupted => {
            "the hunt was interrupted before any probe was placed"
        }
        StopReason::TargetEnded => "the processes ended before any probe was placed",
        StopReason::TimeUp => "sampling took all of --duration",
        StopReason::CommandEnded => {
            "the command ended before any probe was placed. Give a shorter --sample, or run it \
             under `fnpmu stat` with these functions"
        }
    }
}

fn why_no_call(row: &FunctionReport) -> &'static str {
    let mut dropped = row.dropped.iter();
    if row.in_flight > 0 {
        "its call had not returned when the hunt ended"
    } else if row.is_partly_probed() {
        "no call was measured while the budget allowed its probes. Give a longer --duration"
    } else if dropped.any(|(why, calls)| why != DropReason::NoEntry.name() && *calls > 0) {
        "each of its calls was dropped. `fnpmu stat` shows why"
    } else {
        "no call began and ended while it was probed. It may be in one long call, as a main loop \
         is, or may have run only earlier"
    }
}
