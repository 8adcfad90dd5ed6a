//! Sums the runs of one measurement, and keeps the spread of its per-call means.

use std::collections::{BTreeMap, HashMap};
use std::iter::chain;

use super::spread::Spread;
use super::{Costs, Interval, Measured, OwnedKey, Report, Snapshot, Totals};

/// The sum of one or more runs. Pass each snapshot of a run to `observe`, and the last to
/// `finish_run`.
#[derive(Debug, Default)]
pub struct RunTotals {
    runs: u64,
    sum: Option<Interval>,
    /// The totals that are subtracted from the current run.
    baseline: Option<Snapshot>,
    spreads: HashMap<OwnedKey, FunctionSpreads>,
}

impl RunTotals {
    /// Starts a sum whose first run leaves out all that happened before `baseline`.
    pub fn since(baseline: Snapshot) -> Self {
        let mut run_totals = Self::default();
        run_totals.observe(&baseline);
        for quantity in run_totals.quantities() {
            quantity.stretches = Spread::default();
        }
        run_totals.baseline = Some(baseline);
        run_totals
    }

    fn quantities(&mut self) -> impl Iterator<Item = &mut QuantitySpread> {
        let functions = self.spreads.values_mut();
        functions.flat_map(|it| chain([&mut it.wall, &mut it.cpu], it.events.values_mut()))
    }

    /// Takes the stretch since the last snapshot as one sample of each per-call mean.
    pub fn observe(&mut self, snapshot: &Snapshot) {
        for function in &snapshot.functions {
            let spreads = self.spreads.entry(function.key().owned()).or_default();
            spreads.wall.observe(&function.wall_ns);
            spreads.cpu.observe(&function.cpu_ns);
            for (name, totals) in &function.events {
                let quantity = spreads.events.entry(name.clone()).or_default();
                quantity.observe(totals);
            }
        }
    }

    /// Ends the current run. The next snapshot begins another.
    pub fn finish_run(&mut self, last: &Snapshot) {
        self.observe(last);
        for quantity in self.quantities() {
            quantity.runs.add(quantity.calls, quantity.total);
            (quantity.calls, quantity.total) = (0, 0);
        }
        let run = Interval::between(self.baseline.take().as_ref(), last);
        match &mut self.sum {
            Some(sum) => sum.add(run),
            None => self.sum = Some(run),
        }
        self.runs += 1;
    }

    /// Reports the sum of the finished runs.
    pub fn report(&self) -> Report {
        let nothing = Interval::default();
        let sum = self.sum.as_ref().unwrap_or(&nothing);
        let mut report = Report::of(sum);
        report.runs = self.runs;
        for (row, function) in report.functions.iter_mut().zip(&sum.functions) {
            if let Some(spreads) = self.spreads.get(&function.key().owned()) {
                spreads.fill_stderr(&mut row.costs, self.runs);
            }
        }
        report
    }
}

#[derive(Debug, Default)]
struct FunctionSpreads {
    wall: QuantitySpread,
    cpu: QuantitySpread,
    events: BTreeMap<String, QuantitySpread>,
}

impl FunctionSpreads {
    fn fill_stderr(&self, costs: &mut Costs, runs: u64) {
        let fill = |measured: Option<&mut Measured>, quantity: &QuantitySpread| {
            if let Some(measured) = measured {
                let spread = match runs {
                    0 | 1 => quantity.stretches,
                    _ => quantity.runs,
                };
                // The spread includes the error from unmeasured calls, but few samples can miss it.
                if spread.stderr() >= measured.stderr {
                    measured.stderr = spread.stderr();
                    measured.samples = measured.stderr.map(|_| spread.batches);
                }
            }
        };
        fill(costs.wall.as_mut(), &self.wall);
        fill(costs.cpu.as_mut(), &self.cpu);
        for (name, quantity) in &self.events {
            fill(costs.events.get_mut(name), quantity);
        }
    }
}

/// The spread of one quantity of one function. It is that of the raw total: the correction only
/// shifts the mean, and a corrected total that is held at zero would hide the spread.
#[derive(Debug, Default)]
struct QuantitySpread {
    calls: u64,
    total: u64,
    stretches: Spread,
    runs: Spread,
}

impl QuantitySpread {
    fn observe(&mut self, now: &Totals) {
        if now.calls > self.calls {
            let sum = now.total.saturating_sub(self.total);
            self.stretches.add(now.calls - self.calls, sum);
            (self.calls, self.total) = (now.calls, now.total);
        }
    }
}
