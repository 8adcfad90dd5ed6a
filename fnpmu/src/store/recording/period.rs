//! Selects a time range of a recording, and reads it in stretches or as one report.

use anyhow::{Result, bail};

use super::{FrameTime, Recording};
use crate::model::{Interval, Report, RunTotals, Snapshot, rfc3339};

/// A report's standard errors come from about this many stretches, however long the period is.
const STRETCHES: u64 = 30;

/// One end of a time range, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Unix(u64),
    AfterStart(u64),
    BeforeEnd(u64),
}

/// The intervals whose middle lies in a time range. There is at least one.
pub struct Period {
    recording: Recording,
    from_ns: u64,
    to_ns: u64,
    /// The summed length of the intervals, which leaves out the time between runs.
    pub measured_ns: u64,
}

/// Neighbouring intervals of one run, between two snapshots.
pub struct Stretch<'a> {
    /// The run's first snapshot in the period. Here and in `old`, `None` is the start of the run.
    first: Option<&'a Snapshot>,
    pub old: Option<&'a Snapshot>,
    pub new: &'a Snapshot,
    pub ends_run: bool,
}

/// One interval: the indexes of its two snapshots, and their times.
#[derive(Clone, Copy)]
struct IntervalBounds {
    old: Option<usize>,
    new: usize,
    from_ns: u64,
    to_ns: u64,
}

/// Iterates over the intervals of a recording.
#[derive(Default)]
struct Intervals {
    index: usize,
    last: Option<(usize, FrameTime)>,
}

impl Intervals {
    fn next(&mut self, recording: &mut Recording) -> Result<Option<IntervalBounds>> {
        while self.index < recording.count() {
            let (new, stamp) = (self.index, recording.stamp(self.index)?);
            self.index += 1;
            let old = self.last.filter(|(_, old)| stamp.follows(old));
            // Where rotated files are joined, a baseline repeats the snapshot before it.
            if stamp.baseline && old.is_some_and(|(_, old)| old.elapsed_ns == stamp.elapsed_ns) {
                continue;
            }
            self.last = Some((new, stamp));
            if !stamp.baseline {
                return Ok(Some(IntervalBounds {
                    old: old.map(|(index, _)| index),
                    new,
                    from_ns: old.map_or(stamp.started_unix_ns, |(_, old)| old.unix_ns()),
                    to_ns: stamp.unix_ns(),
                }));
            }
        }
        Ok(None)
    }
}

impl Period {
    pub fn select(
        mut recording: Recording,
        from: Option<Moment>,
        to: Option<Moment>,
    ) -> Result<Self> {
        let (mut start_ns, mut end_ns, mut measured_ns) = (u64::MAX, 0, 0_u64);
        let mut intervals = Intervals::default();
        while let Some(interval) = intervals.next(&mut recording)? {
            (start_ns, end_ns) = (start_ns.min(interval.from_ns), end_ns.max(interval.to_ns));
            measured_ns = measured_ns.saturating_add(interval.to_ns - interval.from_ns);
        }
        if measured_ns == 0 {
            bail!("the recording holds no whole interval");
        }
        let unix_ns = |moment| match moment {
            Moment::Unix(ns) => ns,
            Moment::AfterStart(ns) => start_ns.saturating_add(ns),
            Moment::BeforeEnd(ns) => end_ns.saturating_sub(ns),
        };
        let mut period = Self {
            recording,
            from_ns: from.map_or(0, unix_ns),
            to_ns: to.map_or(u64::MAX, unix_ns),
            measured_ns,
        };
        if from.or(to).is_some() {
            (period.measured_ns, intervals) = Default::default();
            while let Some(interval) = period.next(&mut intervals)? {
                let length_ns = interval.to_ns - interval.from_ns;
                period.measured_ns = period.measured_ns.saturating_add(length_ns);
            }
        }
        if period.measured_ns == 0 {
            let [start, end] = [start_ns, end_ns].map(rfc3339);
            bail!(
                "no interval has its middle in that range: the recording goes from {start} to {end}"
            );
        }
        Ok(period)
    }

    fn next(&mut self, intervals: &mut Intervals) -> Result<Option<IntervalBounds>> {
        while let Some(interval) = intervals.next(&mut self.recording)? {
            if (self.from_ns..self.to_ns).contains(&interval.from_ns.midpoint(interval.to_ns)) {
                return Ok(Some(interval));
            }
        }
        Ok(None)
    }

    /// Visits the period in stretches as near to `length_ns` as whole intervals allow. Only the
    /// snapshots at their ends are decoded.
    pub fn walk(
        &mut self,
        length_ns: u64,
        mut visit: impl FnMut(&Stretch) -> Result<()>,
    ) -> Result<()> {
        let mut intervals = Intervals::default();
        let mut upcoming = self.next(&mut intervals)?;
        while let Some(opening) = upcoming {
            let first = opening.old.map(|index| self.recording.snapshot(index));
            let first = first.transpose()?;
            let (mut old, mut from_ns) = (None, opening.from_ns);
            while let Some(interval) = upcoming {
                upcoming = self.next(&mut intervals)?;
                let next = upcoming.filter(|next| next.old == Some(interval.new));
                if next.is_some_and(|next| next.from_ns.midpoint(next.to_ns) - from_ns < length_ns)
                {
                    continue;
                }
                let new = self.recording.snapshot(interval.new)?;
                visit(&Stretch {
                    first: first.as_ref(),
                    old: old.as_ref().or(first.as_ref()),
                    new: &new,
                    ends_run: next.is_none(),
                })?;
                (old, from_ns) = (Some(new), interval.to_ns);
                if next.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Reports the whole period as `stat` would have. Several runs are summed as under `--repeat`.
    pub fn report(&mut self) -> Result<Report> {
        let mut run_totals = RunTotals::default();
        self.walk(self.measured_ns / STRETCHES, |stretch| {
            stretch.add_to(&mut run_totals);
            Ok(())
        })?;
        Ok(run_totals.report())
    }
}

impl Stretch<'_> {
    pub fn add_to(&self, run_totals: &mut RunTotals) {
        // `RunTotals` expects totals that start at zero, so those before the period are subtracted.
        let rebased = self.first.map(|first| {
            let since = Interval::between(Some(first), self.new);
            Snapshot {
                format: self.new.format,
                started_unix_ns: since.started_unix_ns,
                elapsed_ns: since.duration_ns,
                host: since.host,
                events: since.events,
                targets: since.targets,
                functions: since.functions,
                ..Snapshot::default()
            }
        });
        let totals = rebased.as_ref().unwrap_or(self.new);
        if self.ends_run {
            run_totals.finish_run(totals);
        } else {
            run_totals.observe(totals);
        }
    }
}
