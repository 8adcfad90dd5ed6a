//! The rows and columns of a report's tables.

use super::NamedFunction;
use crate::model::{
    Costs, EventState, FunctionReport, Measured, Quality, Ratio, Requests, Scope, on_cpu_share,
};
use crate::render::cells::{
    RowSums, busiest, calls_cell, mean_event, mean_ratio, mean_time, number_table, or_dash,
    per_call, sum_quality,
};
use crate::text::units;
use crate::text::{Table, shorten};

/// The most threads shown for a function. JSON and CSV have them all.
const MAX_THREADS: usize = 128;

const PER_CALL_TIMES: [&str; 5] = ["calls", "time", "p50", "p99", "on CPU"];

pub struct Grid<'a> {
    events: Vec<&'a str>,
    ratios: Vec<Ratio>,
    width: usize,
}

impl<'a> Grid<'a> {
    pub(super) fn new(events: &'a [EventState], width: usize) -> Self {
        Self {
            events: events.iter().map(|event| event.name.as_str()).collect(),
            ratios: Ratio::among(events),
            width,
        }
    }

    /// Draws the mean cost of a call, as one table or, if that is too wide, several.
    pub(super) fn per_call(&self, functions: &[&NamedFunction], with_spread: bool) -> Vec<Table> {
        let times = PER_CALL_TIMES;
        let ratios = self.ratios.iter().map(|ratio| ratio.heading.as_str());
        let shows_coverage = functions.iter().any(|f| f.function.is_partly_probed());
        let mut headers = Vec::from_iter(times.into_iter().chain(ratios));
        headers.extend(&self.events);
        if shows_coverage {
            headers.insert(1, "probed");
        }
        let mut table = number_table("Per call", headers);
        let lead = |label: &str, calls: String, coverage: String| {
            let cells = [label.to_owned(), calls].into_iter();
            cells.chain(shows_coverage.then_some(coverage))
        };
        let blank = String::new;
        for named in functions {
            let (function, seen) = (named.function, named.seen);
            let quantiles = [seen.p50_ns, seen.p99_ns]
                .map(|ns| or_dash(ns.map(|ns| units::nanoseconds(ns as f64))));
            let means = |costs: &Costs, scope, quantiles| {
                self.means(costs, scope, quantiles, seen.too_short)
            };
            let calls = calls_cell(
                function.calls_quality(),
                function.estimated_calls,
                units::count,
            );
            let coverage = units::percent(function.coverage);
            let first = lead(&named.label(), calls, coverage);
            table.row(first.chain(means(&seen.costs, Scope::Total, quantiles)));
            if with_spread {
                table.row(lead("  std. error", blank(), blank()).chain(self.spread(&seen.costs)));
            }
            if has_probed_callees(&seen.costs) {
                let own = means(&seen.costs, Scope::Own, Default::default());
                table.row(lead("  self", blank(), blank()).chain(own));
            }
            if let (Some(runs), Some(costs)) = (function.runs, per_run(seen)) {
                let is_scaled = function.calls < function.estimated_calls;
                let quality = sum_quality(function.calls_quality(), is_scaled);
                let first = lead(
                    "  per run",
                    calls_cell(quality, runs, units::count),
                    blank(),
                );
                table.row(first.chain(means(&costs, Scope::Total, Default::default())));
            }
            thread_rows(&mut table, function, |label, quality, calls, costs| {
                let calls = calls_cell(quality, calls, units::count);
                let means = means(costs, Scope::Total, Default::default());
                Vec::from_iter(lead(label, calls, blank()).chain(means))
            });
        }
        let first_event = 1 + usize::from(shows_coverage) + times.len() + self.ratios.len();
        table.fold(self.width, first_event)
    }

    fn means(
        &self,
        costs: &Costs,
        scope: Scope,
        quantiles: [String; 2],
        too_short: bool,
    ) -> Vec<String> {
        let [wall, cpu] = [costs.wall, costs.cpu].map(|time| time?.per_call(scope));
        let on_cpu = on_cpu_share(wall, cpu).filter(|_| !too_short);
        let mut cells = vec![or_dash(mean_time(costs.wall.as_ref(), scope, too_short))];
        cells.extend(quantiles);
        cells.push(or_dash(on_cpu.map(units::percent)));
        let ratio = |ratio| mean_ratio(ratio, |name| costs.events.get(name).copied(), scope);
        cells.extend(self.ratios.iter().map(ratio).map(or_dash));
        let mean = |name: &&str| mean_event(name, costs.events.get(*name), scope);
        cells.extend(self.events.iter().map(mean).map(or_dash));
        cells
    }

    fn spread(&self, costs: &Costs) -> Vec<String> {
        let relative = |measured: Option<&Measured>| {
            let (stderr, mean) = (measured?.stderr?, per_call(measured)?);
            let share = if stderr == 0.0 { 0.0 } else { stderr / mean };
            share
                .is_finite()
                .then(|| format!("±{}", units::percent(share)))
        };
        let mut cells = vec![or_dash(relative(costs.wall.as_ref()))];
        cells.resize(PER_CALL_TIMES.len() - 1 + self.ratios.len(), String::new());
        let events = self.events.iter().map(|name| costs.events.get(*name));
        cells.extend(events.map(relative).map(or_dash));
        cells
    }

    /// Draws the cost of all calls together, or with `requests` the part of it for each of those.
    pub(super) fn sums(
        &self,
        functions: &[&NamedFunction],
        seconds: f64,
        requests: Option<&Requests>,
    ) -> Vec<Table> {
        let title = requests.map_or("All calls".into(), |it| {
            format!("Per {}", shorten(&it.function, self.width / 3))
        });
        let times = [requests.map_or("calls/s", |_| "calls"), "time", "CPU time"];
        let mut table = number_table(&title, times.into_iter().chain(self.events.clone()));
        for NamedFunction { name, function, .. } in functions {
            let sums = |label: &str, quality, calls: u64, costs: &Costs| {
                let row = RowSums {
                    calls,
                    quality,
                    requests,
                };
                let mut cells = vec![
                    label.to_owned(),
                    row.calls_cell(|calls| units::amount(calls as f64 / seconds)),
                ];
                cells.extend(
                    [costs.wall, costs.cpu].map(|time| or_dash(row.cell(time.as_ref(), None))),
                );
                cells.extend(
                    self.events
                        .iter()
                        .map(|it| or_dash(row.cell(costs.events.get(*it), Some(it)))),
                );
                cells
            };
            let quality = function.calls_quality();
            table.row(sums(
                name,
                quality,
                function.estimated_calls,
                &function.costs,
            ));
            thread_rows(&mut table, function, sums);
        }
        table.fold(self.width, 1 + times.len())
    }
}

/// The costs of a coroutine, with the means of a whole run in place of those of a call.
fn per_run(function: &FunctionReport) -> Option<Costs> {
    let calls_per_run = function.estimated_calls as f64 / function.runs? as f64;
    let mut costs = function.costs.clone();
    let times = costs.wall.iter_mut().chain(&mut costs.cpu);
    for measured in times.chain(costs.events.values_mut()) {
        measured.mean = measured.per_call(Scope::Total).map(|it| it * calls_per_run);
    }
    Some(costs)
}

fn has_probed_callees(costs: &Costs) -> bool {
    let mut quantities = costs.wall.iter().chain(costs.events.values());
    quantities.any(|measured| measured.own != Some(measured.total))
}

fn thread_rows(
    table: &mut Table,
    function: &FunctionReport,
    cells: impl Fn(&str, Quality, u64, &Costs) -> Vec<String>,
) {
    let mut threads = busiest(&function.threads, MAX_THREADS, |thread| thread.calls);
    threads.sort_by_key(|thread| (thread.pid, thread.tid));
    // Each thread has its share of the calls that were not seen.
    let scale = function.estimated_calls as f64 / function.calls.max(1) as f64;
    let quality = sum_quality(function.calls_quality(), scale > 1.0);
    for thread in &threads {
        let label = format!("  {} {}", thread.tid, shorten(&thread.name, 20));
        let calls = (thread.calls as f64 * scale).round() as u64;
        table.row(cells(&label, quality, calls, &thread.costs));
    }
    let left_out = (function.threads.len() - threads.len()) as u64;
    if left_out > 0 {
        table.row([format!("  and {}", units::counted(left_out, "more thread"))]);
    }
}
