//! The rows and columns of a report's tables.

use std::cmp::Reverse;

use super::Named;
use crate::model::{
    Costs, EventState, FunctionReport, Measured, Ratio, Scope, ThreadReport, on_cpu_share,
};
use crate::text::shorten;
use crate::text::units::{self, DASH};
use crate::text::{Align, Table};

/// A server can run through any number of threads. JSON and CSV have them all.
const MOST_THREADS: usize = 128;

const PER_CALL_TIMES: [&str; 5] = ["calls", "time", "p50", "p99", "on CPU"];

pub struct Grid<'a> {
    events: Vec<&'a str>,
    ratios: Vec<Ratio>,
    width: usize,
}

impl<'a> Grid<'a> {
    pub(super) fn new(events: &'a [EventState], width: usize) -> Self {
        let events: Vec<&str> = events.iter().map(|event| event.name.as_str()).collect();
        let ratios = Ratio::among(events.iter().copied());
        Self {
            events,
            ratios,
            width,
        }
    }

    /// The mean cost of a call, as one table or, if that is too wide, several.
    pub(super) fn per_call(&self, functions: &[&Named], with_spread: bool) -> Vec<String> {
        let times = PER_CALL_TIMES;
        let ratios = self.ratios.iter().map(|ratio| ratio.heading.as_str());
        let shows_coverage = functions.iter().any(|f| f.function.is_estimate());
        let mut headers: Vec<&str> = times
            .into_iter()
            .chain(ratios)
            .chain(self.events.clone())
            .collect();
        if shows_coverage {
            headers.insert(1, "probed");
        }
        let mut table = table("Per call", headers.into_iter());
        let lead = |label: &str, calls: String, coverage: String| {
            [label.to_owned(), calls]
                .into_iter()
                .chain(shows_coverage.then_some(coverage))
        };
        let blank = String::new;
        for Named {
            name,
            function,
            seen,
        } in functions
        {
            let quantiles = [seen.p50_ns, seen.p99_ns]
                .map(|ns| or_dash(ns.map(|ns| units::nanoseconds(ns as f64))));
            let means = |costs: &Costs, scope, quantiles| {
                self.means(costs, scope, quantiles, seen.too_short)
            };
            let calls = |calls| marked(function, calls, units::count);
            let first = lead(
                name,
                calls(function.estimated_calls),
                units::percent(function.coverage),
            );
            table.row(first.chain(means(&seen.costs, Scope::Total, quantiles)));
            if with_spread {
                table.row(lead("  std. error", blank(), blank()).chain(self.spread(&seen.costs)));
            }
            if has_probed_callees(&seen.costs) {
                let own = means(&seen.costs, Scope::Own, Default::default());
                table.row(lead("  self", blank(), blank()).chain(own));
            }
            thread_rows(&mut table, function, |label, thread, its_calls| {
                let means = means(&thread.costs, Scope::Total, Default::default());
                lead(label, calls(its_calls), blank())
                    .chain(means)
                    .collect()
            });
        }
        self.folded(
            &table,
            1 + usize::from(shows_coverage) + times.len() + self.ratios.len(),
        )
    }

    fn means(
        &self,
        costs: &Costs,
        scope: Scope,
        quantiles: [String; 2],
        too_short: bool,
    ) -> Vec<String> {
        let [wall, cpu] = [costs.wall, costs.cpu].map(|time| time?.per_call(scope));
        let event = |name: &str| costs.events.get(name)?.per_call(scope);
        let mark = if too_short { "*" } else { "" };
        let mut cells = vec![or_dash(
            wall.map(|ns| format!("{mark}{}", units::nanoseconds(ns))),
        )];
        cells.extend(quantiles);
        cells.push(or_dash(
            on_cpu_share(wall, cpu)
                .filter(|_| !too_short)
                .map(units::percent),
        ));
        for ratio in &self.ratios {
            cells.push(or_dash(
                ratio.value(event).map(|value| ratio_text(ratio, value)),
            ));
        }
        for name in &self.events {
            cells.push(or_dash(
                event(name).map(|mean| units::event_amount(name, mean)),
            ));
        }
        cells
    }

    fn spread(&self, costs: &Costs) -> Vec<String> {
        let relative = |measured: Option<&Measured>| {
            let (stderr, mean) = (measured?.stderr?, measured?.per_call(Scope::Total)?);
            let share = if stderr == 0.0 { 0.0 } else { stderr / mean };
            share
                .is_finite()
                .then(|| format!("±{}", units::percent(share)))
        };
        let time = or_dash(relative(costs.wall.as_ref()));
        let mut cells = vec![time];
        cells.resize(PER_CALL_TIMES.len() - 1 + self.ratios.len(), String::new());
        cells.extend((self.events.iter()).map(|name| or_dash(relative(costs.events.get(*name)))));
        cells
    }

    /// The cost of all calls together.
    pub(super) fn sums(&self, functions: &[&Named], seconds: f64) -> Vec<String> {
        let times = ["calls/s", "time", "CPU time"];
        let mut table = table("All calls", times.into_iter().chain(self.events.clone()));
        for Named { name, function, .. } in functions {
            let sums = |label: &str, calls: u64, costs: &Costs| {
                let rate = marked(function, calls, |calls| {
                    units::amount(calls as f64 / seconds)
                });
                let mut cells = vec![label.to_owned(), rate];
                cells.extend([costs.wall, costs.cpu].map(|time| sum(time.as_ref(), calls, true)));
                let event =
                    |name: &&str| sum(costs.events.get(*name), calls, units::is_clock(name));
                cells.extend(self.events.iter().map(event));
                cells
            };
            table.row(sums(name, function.estimated_calls, &function.costs));
            thread_rows(&mut table, function, |label, thread, calls| {
                sums(label, calls, &thread.costs)
            });
        }
        self.folded(&table, 1 + times.len())
    }

    fn folded(&self, table: &Table, seam: usize) -> Vec<String> {
        (table.fold(self.width, seam).iter())
            .map(Table::to_string)
            .collect()
    }
}

fn table<'a>(title: &'a str, headers: impl Iterator<Item = &'a str>) -> Table {
    let numbers = headers.map(|header| (header, Align::Right));
    Table::new([(title, Align::Left)].into_iter().chain(numbers))
}

fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| DASH.to_owned())
}

/// A number of calls of `function`. An estimate of none says only that none was seen.
fn marked(function: &FunctionReport, calls: u64, show: impl Fn(u64) -> String) -> String {
    match (function.is_estimate(), calls) {
        (false, _) => show(calls),
        (true, 0) => DASH.to_owned(),
        (true, _) => format!("~{}", show(calls)),
    }
}

/// A sum over `calls` calls, scaled up and marked if only some of them were measured.
fn sum(measured: Option<&Measured>, calls: u64, is_time: bool) -> String {
    let Some((measured, mut sum)) = measured.and_then(|m| Some((m, m.best(Scope::Total)?))) else {
        return DASH.to_owned();
    };
    let mut mark = "";
    if measured.calls < calls {
        let scaled = sum as f64 * calls as f64 / measured.calls as f64;
        sum = measured.estimated.unwrap_or(scaled.round() as u64);
        mark = "~";
    }
    let number = if is_time {
        units::nanoseconds(sum as f64)
    } else {
        units::count(sum)
    };
    format!("{mark}{number}")
}

fn has_probed_callees(costs: &Costs) -> bool {
    (costs.wall.iter().chain(costs.events.values())).any(|measured| measured.own != measured.total)
}

fn thread_rows(
    table: &mut Table,
    function: &FunctionReport,
    cells: impl Fn(&str, &ThreadReport, u64) -> Vec<String>,
) {
    let mut threads: Vec<&ThreadReport> = function.threads.iter().collect();
    threads.sort_by_key(|thread| Reverse(thread.calls));
    threads.truncate(MOST_THREADS);
    threads.sort_by_key(|thread| (thread.pid, thread.tid));
    // Each thread has its share of the calls that were not seen.
    let scale = function.estimated_calls as f64 / function.calls.max(1) as f64;
    for thread in &threads {
        table.row(cells(
            &format!("  {} {}", thread.tid, shorten(&thread.name, 20)),
            thread,
            (thread.calls as f64 * scale).round() as u64,
        ));
    }
    let left_out = (function.threads.len() - threads.len()) as u64;
    if left_out > 0 {
        table.row([format!("  and {}", units::counted(left_out, "more thread"))]);
    }
}

/// Formats the value of a ratio such as IPC or a miss rate.
pub fn ratio_text(ratio: &Ratio, value: f64) -> String {
    if ratio.is_share {
        units::percent(value)
    } else {
        format!("{value:.2}")
    }
}
