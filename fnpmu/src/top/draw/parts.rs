//! The threads or hosts that a function's numbers are the sum of.

use ratatui::style::Style;
use ratatui::text::Line;

use super::Theme;
use super::pages::{self, heading, paragraph};
use crate::model::Function;
use crate::render::BUILD_ID_DIGITS;
use crate::render::cells::{busiest, number_table, or_dash};
use crate::text::{shorten, units};
use crate::top::column::{Column, Mode};
use crate::top::state::{ShownPeriod, State};

const MAX_PARTS: usize = 200;

pub fn threads(
    function: &Function,
    period: &ShownPeriod,
    width: usize,
    theme: &Theme,
) -> Vec<Line<'static>> {
    let mut threads = busiest(&function.threads, MAX_PARTS, |thread| thread.calls);
    threads.sort_by_key(|thread| (thread.pid, thread.tid));
    let parts = threads.into_iter().map(|thread| {
        let name = format!("{} {}", thread.tid, shorten(&thread.name, 20));
        (name, function.part_of(thread))
    });
    let table = Parts {
        title: "Thread, per call",
        third: ("CPU time", Column::CpuTime),
        all: function.threads.len(),
    };
    table.lines(parts, period, width, theme)
}

pub fn hosts(
    state: &State,
    period: &ShownPeriod,
    width: usize,
    theme: &Theme,
) -> Vec<Line<'static>> {
    let instead = |text: &str, style| {
        let title = heading("Hosts", width, theme);
        [title, paragraph(text, width, style)].concat()
    };
    let hosts = match state.hosts() {
        None => return instead("Asking Prometheus…", Style::new()),
        Some(Err(cause)) => return instead(cause, theme.warning),
        Some(Ok(hosts)) => hosts,
    };
    let table = Parts {
        title: "Host, per call",
        third: ("probed", Column::Coverage),
        all: hosts.len(),
    };
    let mut hosts = busiest(hosts, MAX_PARTS, |host| host.function.estimated_calls);
    hosts.sort_by_key(|host| (&host.instance, &host.function.build_id));
    let parts = hosts.into_iter().map(|host| {
        let build = host.function.build_id.iter().flat_map(|id| id.chars());
        let build: String = build.take(BUILD_ID_DIGITS).collect();
        let name = format!("{} {build}", shorten(&host.instance, width / 3));
        (name, host.function.clone())
    });
    table.lines(parts, period, width, theme)
}

struct Parts {
    title: &'static str,
    /// The heading and the column that come between the time and the events.
    third: (&'static str, Column),
    /// How many threads or hosts there are, shown or not.
    all: usize,
}

impl Parts {
    fn lines(
        self,
        parts: impl Iterator<Item = (String, Function)>,
        period: &ShownPeriod,
        width: usize,
        theme: &Theme,
    ) -> Vec<Line<'static>> {
        if self.all == 0 {
            return Vec::new();
        }
        // Padded headings keep the columns still while the values change.
        let mut columns = vec![
            ("calls/s", Column::Calls),
            ("    time", Column::Time),
            self.third,
        ];
        let first_event = 1 + columns.len();
        let events = period.interval.events.iter();
        columns.extend(events.map(|event| (&*event.name, Column::Event(event.name.clone()))));
        let mut table = number_table(self.title, columns.iter().map(|(name, _)| *name));
        for (name, part) in parts {
            let cells = columns.iter().map(|(_, column)| {
                or_dash(column.text(&part, Mode::default(), period.interval.seconds()))
            });
            table.row([name].into_iter().chain(cells));
        }
        if self.all > MAX_PARTS {
            let more = units::count((self.all - MAX_PARTS) as u64);
            table.row([format!("and {more} more")]);
        }
        let folded = table.fold(width.saturating_sub(1), first_event);
        pages::tables(&folded, width, theme)
    }
}
