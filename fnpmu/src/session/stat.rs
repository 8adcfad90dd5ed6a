//! The runs of `fnpmu stat`, and when they take snapshots and write reports.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::{Options, Session, StopReason, announce, signals};
use crate::collect::wait;
use crate::kernel::thread_cpu_ns;
use crate::model::{Report, RunTotals, RunningProcess};
use crate::output::{CANNOT_WRITE, unless_closed};
use crate::render::ReportWriter;

/// The bounds of the stretches between snapshots, from which the spread of a mean is estimated.
/// Stretches start short, so that a short run has several.
const SHORTEST_STRETCH: Duration = Duration::from_millis(10);
const LONGEST_STRETCH: Duration = Duration::from_millis(500);
/// Under a budget, a stretch is this many times as long as the CPU time of a snapshot.
const STRETCH_PER_SNAPSHOT_COST: u32 = 400;

pub struct Stat {
    pub options: Options,
    /// How often a report is written. `None` writes one at the end.
    pub interval: Option<Duration>,
    pub runs: u32,
    pub writer: ReportWriter,
}

impl Stat {
    /// Measures every run, and returns the command's first exit status that is not 0.
    pub fn run(mut self) -> Result<u8> {
        let mut interrupt = None;
        let mut still_running = Vec::new();
        let mut run_totals = RunTotals::default();
        let mut status = 0;
        for run in 1..=self.runs {
            let started = Session::start(&self.options);
            if started.is_err() && run > 1 {
                unless_closed(self.write_sum(&run_totals, &still_running))?;
            }
            let mut session = started?;
            // Until the probes are attached there is nothing to report, so a signal just ends fnpmu.
            let interrupt = match &interrupt {
                Some(interrupt) => interrupt,
                None => &*interrupt.insert(signals::interrupt()?),
            };
            if run == 1 && self.options.command.is_empty() {
                announce(&session.snapshot(false)?, self.options.duration);
            }
            let own_interrupt = (!session.has_command()).then(|| interrupt.as_fd());
            let measured = self.measure(&mut session, own_interrupt, &mut run_totals);
            if self.interval.is_none() && self.writer.has_notes() {
                still_running.extend(session.take_still_running());
            }
            let can_repeat = matches!(measured, Ok(StopReason::TimeUp | StopReason::CommandEnded));
            let checked = session.check_matches();
            let is_last = !can_repeat || run == self.runs || checked.is_err();
            // The report comes first, since detaching is slow on kernels without `uprobe_multi`.
            let written = match self.interval {
                None if is_last && measured.is_ok() => self.write_sum(&run_totals, &still_running),
                _ => Ok(()),
            };
            let run_status = session.finish()?;
            status = if status == 0 { run_status } else { status };
            unless_closed(measured.map(drop))?;
            unless_closed(written)?;
            checked?;
            if is_last {
                break;
            }
            // Detaching takes a while, and Ctrl-C may have come meanwhile.
            if wait(&[interrupt.as_fd()], Instant::now())?[0] {
                unless_closed(self.write_sum(&run_totals, &still_running))?;
                break;
            }
        }
        Ok(status)
    }

    /// Measures one run, into `run_totals` or into a report for each interval.
    fn measure(
        &mut self,
        session: &mut Session,
        interrupt: Option<BorrowedFd>,
        run_totals: &mut RunTotals,
    ) -> Result<StopReason> {
        let start = Instant::now();
        let deadline = self.options.duration.map(|duration| start + duration);
        let mut reported = None;
        let is_silent = self.interval.is_none() && !session.has_command();
        let _busy = is_silent.then(|| crate::logging::Busy::with("measuring"));
        let (mut due, mut affordable) = (start, Duration::ZERO);
        loop {
            let stretch = (start.elapsed() / 16).clamp(SHORTEST_STRETCH, LONGEST_STRETCH);
            due = match self.interval {
                Some(interval) => (due + interval).max(Instant::now()),
                None => Instant::now() + stretch.max(affordable),
            };
            let stop = session.work_until(due, interrupt, deadline)?;
            let is_reported = stop.is_some() || self.interval.is_some();
            if stop.is_some() && self.interval.is_none() {
                session.collector.conclude_estimates();
            }
            let before_ns = thread_cpu_ns();
            let snapshot = session.snapshot(self.options.per_thread && is_reported)?;
            if self.interval.is_some() {
                let mut report = Report::of_interval(reported.as_ref(), &snapshot);
                if self.writer.has_notes() {
                    report.still_running = session.take_still_running();
                }
                self.write(&report)?;
                reported = Some(snapshot);
            } else if stop.is_some() {
                run_totals.finish_run(&snapshot);
            } else {
                run_totals.observe(&snapshot);
                if snapshot.targets.iter().any(|it| it.budget.is_some()) {
                    let cost = Duration::from_nanos(thread_cpu_ns() - before_ns);
                    // The cap leaves a short run enough stretches for a spread.
                    affordable = (cost * STRETCH_PER_SNAPSHOT_COST).min(start.elapsed());
                }
            }
            if let Some(reason) = stop {
                return Ok(reason);
            }
        }
    }

    fn write_sum(&mut self, totals: &RunTotals, still_running: &[RunningProcess]) -> Result<()> {
        self.write(&Report {
            still_running: still_running.to_vec(),
            ..totals.report()
        })
    }

    fn write(&mut self, report: &Report) -> Result<()> {
        self.writer.write(report).context(CANNOT_WRITE)
    }
}
