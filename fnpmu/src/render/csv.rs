//! A report as CSV: a row for each quantity of each function, thread and group, so that the
//! columns are the same whatever is measured.

use std::io;
use std::iter::chain;

use crate::model::{FunctionReport, GroupReport, Measured, Report, Scope, ThreadReport};
use crate::text::printable_lines;

/// One quantity of a whole function, or of one of its threads or groups.
struct Row<'a> {
    report: &'a Report,
    function: &'a FunctionReport,
    thread: Option<&'a ThreadReport>,
    group: Option<&'a GroupReport>,
    costs: &'a crate::model::Costs,
    event: &'a str,
    measured: Option<Measured>,
}

impl Row<'_> {
    /// The function, unless this is a thread's or a group's row.
    fn whole(&self) -> Option<&FunctionReport> {
        (self.thread.is_none() && self.group.is_none()).then_some(self.function)
    }

    fn per_call(&self, scope: Scope) -> Option<String> {
        plain(self.measured?.per_call(scope)?)
    }

    fn calls_bound(&self, end: usize) -> Option<String> {
        let of_group = self.group.map(|it| it.estimated_calls_range);
        plain(of_group.or_else(|| Some(self.whole()?.estimated_calls_range))??[end])
    }
}

/// Reads a row's field, which is empty for `None`.
type Field = fn(&Row) -> Option<String>;

const COLUMNS: [(&str, Field); 39] = [
    ("started", |row| text(&row.report.started)),
    ("elapsed_seconds", |row| plain(row.report.elapsed_seconds)),
    ("duration_seconds", |row| plain(row.report.duration_seconds)),
    ("target", |row| text(&row.function.target)),
    ("object", |row| text(&row.function.object)),
    ("function", |row| text(&row.function.function)),
    ("pid", |row| plain(row.thread?.pid)),
    ("tid", |row| plain(row.thread?.tid)),
    ("thread", |row| text(&row.thread?.name)),
    ("calls", |row| {
        let of_part = row
            .thread
            .map(|it| it.calls)
            .or(row.group.map(|it| it.calls));
        plain(of_part.unwrap_or(row.function.calls))
    }),
    ("estimated_calls", |row| {
        let of_group = row.group.map(|it| it.estimated_calls);
        plain(of_group.or_else(|| Some(row.whole()?.estimated_calls))?)
    }),
    ("dropped_calls", |row| {
        let dropped = row.whole()?.dropped.values().copied();
        plain(dropped.fold(0, u64::saturating_add))
    }),
    ("cut_calls", |row| plain(row.whole()?.cut_calls)),
    ("too_short", |row| plain(row.whole()?.too_short)),
    ("event", |row| text(row.event)),
    ("event_calls", |row| {
        plain(row.measured.unwrap_or_default().calls)
    }),
    ("total", |row| plain(row.measured?.total)),
    ("self", |row| plain(row.measured?.own?)),
    ("corrected", |row| plain(row.measured?.corrected?)),
    ("corrected_self", |row| plain(row.measured?.corrected_self?)),
    ("per_call", |row| row.per_call(Scope::Total)),
    ("self_per_call", |row| row.per_call(Scope::Own)),
    ("stderr", |row| plain(row.measured?.stderr?)),
    ("noise_floor", |row| plain(row.measured?.noise_floor?)),
    ("estimated", |row| plain(row.measured?.estimated?)),
    ("coverage", |row| plain(row.function.coverage)),
    ("estimated_calls_low", |row| row.calls_bound(0)),
    ("estimated_calls_high", |row| row.calls_bound(1)),
    ("calls_quality", |row| {
        let of_group = row.group.map(|it| it.calls_quality);
        plain(of_group.or_else(|| Some(row.whole()?.calls_quality()))?)
    }),
    ("self_calls", |row| plain(row.measured?.self_calls?)),
    ("calls_are", |row| {
        plain(<&str>::from(row.function.code.calls_are))
    }),
    ("runs", |row| plain(row.whole()?.runs?)),
    ("inlined_copies", |row| {
        plain(row.function.code.inlined_copies)
    }),
    ("unprobed_copies", |row| {
        plain(row.function.code.unprobed_copies)
    }),
    ("approximate", |row| {
        plain(row.function.code.is_approximate())
    }),
    ("shared_with", |row| {
        text(&row.function.code.shared_with.join("; "))
    }),
    ("part_of", |row| text(row.function.code.part_of.as_ref()?)),
    ("group", |row| {
        text(&serde_json::to_string(&row.group?.key).ok()?)
    }),
    ("per", |row| {
        let per = row.costs.per.as_ref()?;
        plain(match row.event {
            "wall_ns" => per.wall_ns?,
            "cpu_ns" => per.cpu_ns?,
            event => *per.events.get(event)?,
        })
    }),
];

pub fn render(report: &Report, with_header: bool) -> io::Result<Vec<u8>> {
    let mut out = csv::Writer::from_writer(Vec::new());
    if with_header {
        out.write_record(COLUMNS.map(|(name, _)| name))?;
    }
    for function in &report.functions {
        let threads = function
            .threads
            .iter()
            .map(|it| (Some(it), None, &it.costs));
        let groups = function.groups.iter().map(|it| (None, Some(it), &it.costs));
        for (thread, group, costs) in chain([(None, None, &function.costs)], threads).chain(groups)
        {
            let times = [("wall_ns", costs.wall), ("cpu_ns", costs.cpu)];
            let events = report.events.iter().map(|event| event.name.as_str());
            let events = events.map(|name| (name, costs.events.get(name).copied()));
            for (event, measured) in chain(times, events) {
                let row = Row {
                    report,
                    function,
                    thread,
                    group,
                    costs,
                    event,
                    measured,
                };
                out.write_record(COLUMNS.map(|(_, field)| field(&row).unwrap_or_default()))?;
            }
        }
    }
    out.into_inner().map_err(|error| error.into_error())
}

fn plain(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

/// Escapes a name. A spreadsheet would run one that starts like a formula, unless it has an
/// apostrophe.
fn text(name: &str) -> Option<String> {
    let is_formula = name.starts_with(['=', '+', '-', '@']);
    let guard = if is_formula { "'" } else { "" };
    Some(format!("{guard}{}", printable_lines(name)))
}
