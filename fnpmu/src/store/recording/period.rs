//! A time range of a recording, as stretches and as one report.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, bail};

use super::{Recording, Stamp};
use crate::model::{Interval, Report, Snapshot, Tally};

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
    /// Their length together, which leaves out the time between runs.
    pub measured_ns: u64,
}

/// Neighbouring intervals of one run, between two snapshots.
pub struct Stretch<'a> {
    /// Where the run enters the period. `None` is the start of measuring, here and in `old`.
    first: Option<&'a Snapshot>,
    pub old: Option<&'a Snapshot>,
    pub new: &'a Snapshot,
    pub ends_run: bool,
}

/// An interval, by its snapshots' numbers.
#[derive(Clone, Copy)]
struct Step {
    old: Option<usize>,
    new: usize,
    from_ns: u64,
    to_ns: u64,
}

/// Goes through the intervals of a recording.
#[derive(Default)]
struct Steps {
    index: usize,
    last: Option<(usize, Stamp)>,
}

impl Steps {
    fn next(&mut self, recording: &mut Recording) -> Result<Option<Step>> {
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
                return Ok(Some(Step {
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
        let mut steps = Steps::default();
        while let Some(step) = steps.next(&mut recording)? {
            (start_ns, end_ns) = (start_ns.min(step.from_ns), end_ns.max(step.to_ns));
            measured_ns = measured_ns.saturating_add(step.to_ns - step.from_ns);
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
            (period.measured_ns, steps) = Default::default();
            while let Some(step) = period.next(&mut steps)? {
                period.measured_ns = period.measured_ns.saturating_add(step.to_ns - step.from_ns);
            }
        }
        if period.measured_ns == 0 {
            let [start, end] = [start_ns, end_ns]
                .map(|ns| humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(ns)));
            bail!(
                "no interval has its middle in that range: the recording goes from {start} to {end}"
            );
        }
        Ok(period)
    }

    fn next(&mut self, steps: &mut Steps) -> Result<Option<Step>> {
        while let Some(step) = steps.next(&mut self.recording)? {
            if (self.from_ns..self.to_ns).contains(&step.from_ns.midpoint(step.to_ns)) {
                return Ok(Some(step));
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
        let mut steps = Steps::default();
        let mut coming = self.next(&mut steps)?;
        while let Some(opening) = coming {
            let first = opening.old.map(|index| self.recording.snapshot(index));
            let first = first.transpose()?;
            let (mut old, mut from_ns) = (None, opening.from_ns);
            while let Some(step) = coming {
                coming = self.next(&mut steps)?;
                let next = coming.filter(|next| next.old == Some(step.new));
                if next.is_some_and(|next| next.from_ns.midpoint(next.to_ns) - from_ns < length_ns)
                {
                    continue;
                }
                let new = self.recording.snapshot(step.new)?;
                visit(&Stretch {
                    first: first.as_ref(),
                    old: old.as_ref().or(first.as_ref()),
                    new: &new,
                    ends_run: next.is_none(),
                })?;
                (old, from_ns) = (Some(new), step.to_ns);
                if next.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The whole period, as `stat` would have reported it, with several runs as under `--repeat`.
    pub fn report(&mut self) -> Result<Report> {
        let mut tally = Tally::default();
        self.walk(self.measured_ns / STRETCHES, |stretch| {
            stretch.add_to(&mut tally);
            Ok(())
        })?;
        Ok(tally.report())
    }
}

impl Stretch<'_> {
    pub fn add_to(&self, tally: &mut Tally) {
        // A tally takes totals that start from nothing.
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
            tally.finish_run(totals);
        } else {
            tally.observe(totals);
        }
    }
}
