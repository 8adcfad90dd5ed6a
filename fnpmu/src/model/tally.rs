//! Sums the runs of one measurement, and keeps the spread of its per-call means.

use std::collections::{BTreeMap, HashMap};

use super::spread::Spread;
use super::{Costs, Function, Interval, Measured, Report, Snapshot, Totals};

type Key = ([String; 3], BTreeMap<String, String>);

/// Feed it each snapshot of a run with `observe`, and the last with `finish_run`.
#[derive(Debug, Default)]
pub struct Tally {
    runs: u64,
    sum: Option<Interval>,
    /// What the current run leaves out.
    baseline: Option<Snapshot>,
    tracks: HashMap<Key, Tracks>,
}

impl Tally {
    /// One whose first run leaves out all that happened before `baseline`.
    pub fn since(baseline: Snapshot) -> Self {
        let mut tally = Self::default();
        tally.observe(&baseline);
        for tracks in tally.tracks.values_mut() {
            let clocks = [&mut tracks.wall, &mut tracks.cpu];
            for track in clocks.into_iter().chain(tracks.events.values_mut()) {
                track.stretches = Spread::default();
            }
        }
        tally.baseline = Some(baseline);
        tally
    }

    /// Ends a stretch of the current run.
    pub fn observe(&mut self, snapshot: &Snapshot) {
        for function in &snapshot.functions {
            let tracks = self.tracks.entry(owned_key(function)).or_default();
            tracks.wall.observe(&function.wall_ns);
            tracks.cpu.observe(&function.cpu_ns);
            for (name, totals) in &function.events {
                let track = tracks.events.entry(name.clone()).or_default();
                track.observe(totals);
            }
        }
    }

    /// Ends the current run. The next snapshot begins another.
    pub fn finish_run(&mut self, last: &Snapshot) {
        self.observe(last);
        for tracks in self.tracks.values_mut() {
            tracks.wall.finish_run();
            tracks.cpu.finish_run();
            tracks.events.values_mut().for_each(Track::finish_run);
        }
        let run = Interval::between(self.baseline.take().as_ref(), last);
        match &mut self.sum {
            Some(sum) => sum.add(run),
            None => self.sum = Some(run),
        }
        self.runs += 1;
    }

    /// The sum of the finished runs.
    pub fn report(&self) -> Report {
        let nothing = Interval::default();
        let sum = self.sum.as_ref().unwrap_or(&nothing);
        let mut report = Report::of(sum);
        report.runs = self.runs;
        for (row, function) in report.functions.iter_mut().zip(&sum.functions) {
            if let Some(tracks) = self.tracks.get(&owned_key(function)) {
                tracks.fill_stderr(&mut row.costs, self.runs);
            }
        }
        report
    }
}

fn owned_key(function: &Function) -> Key {
    let (target, object, name, labels) = function.key();
    ([target, object, name].map(str::to_owned), labels.clone())
}

#[derive(Debug, Default)]
struct Tracks {
    wall: Track,
    cpu: Track,
    events: BTreeMap<String, Track>,
}

impl Tracks {
    fn fill_stderr(&self, costs: &mut Costs, runs: u64) {
        let fill = |measured: Option<&mut Measured>, track: &Track| {
            if let Some(measured) = measured {
                let spread = if runs > 1 {
                    track.runs
                } else {
                    track.stretches
                };
                measured.stderr = spread.stderr();
                measured.samples = measured.stderr.map(|_| spread.batches());
            }
        };
        fill(costs.wall.as_mut(), &self.wall);
        fill(costs.cpu.as_mut(), &self.cpu);
        for (name, track) in &self.events {
            fill(costs.events.get_mut(name), track);
        }
    }
}

/// One quantity of one function. It follows the raw total: the correction only shifts the mean,
/// and a corrected total that is held at zero would hide the spread.
#[derive(Debug, Default)]
struct Track {
    calls: u64,
    total: u64,
    stretches: Spread,
    runs: Spread,
}

impl Track {
    fn observe(&mut self, now: &Totals) {
        if now.calls > self.calls {
            let sum = now.total.saturating_sub(self.total);
            self.stretches.add(now.calls - self.calls, sum);
            (self.calls, self.total) = (now.calls, now.total);
        }
    }

    fn finish_run(&mut self) {
        self.runs.add(self.calls, self.total);
        (self.calls, self.total) = (0, 0);
    }
}
