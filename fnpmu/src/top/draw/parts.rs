//! The threads or hosts that a function's numbers are the sum of.

use std::cmp::Reverse;

use ratatui::style::Style;
use ratatui::text::Line;

use super::Theme;
use super::pages::{self, heading, paragraph};
use crate::model::Function;
use crate::text::units::{self, DASH};
use crate::text::{Align, Table, shorten};
use crate::top::column::{Column, Mode};
use crate::top::state::{Period, State};

const MOST_PARTS: usize = 200;
const BUILD_ID_DIGITS: usize = 8;

pub fn threads(
    function: &Function,
    period: &Period,
    width: usize,
    theme: &Theme,
) -> Vec<Line<'static>> {
    let mut threads: Vec<_> = function.threads.iter().collect();
    threads.sort_by_key(|thread| Reverse(thread.calls));
    threads.truncate(MOST_PARTS);
    threads.sort_by_key(|thread| (thread.pid, thread.tid));
    let parts = threads.into_iter().map(|thread| {
        (
            format!("{} {}", thread.tid, shorten(&thread.name, 20)),
            function.part_of(thread),
        )
    });
    let table = Parts {
        title: "Thread, per call",
        third: ("CPU time", Column::CpuTime),
        all: function.threads.len(),
    };
    table.lines(parts, period, width, theme)
}

pub fn hosts(state: &State, period: &Period, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let instead = |text: &str, style| {
        [
            heading("Hosts", width, theme),
            paragraph(text, width, style),
        ]
        .concat()
    };
    let mut hosts: Vec<_> = match state.hosts() {
        None => return instead("Asking Prometheus…", Style::new()),
        Some(Err(cause)) => return instead(cause, theme.warning),
        Some(Ok(hosts)) => hosts.iter().collect(),
    };
    let table = Parts {
        title: "Host, per call",
        third: ("probed", Column::Coverage),
        all: hosts.len(),
    };
    hosts.sort_by_key(|host| Reverse(host.function.estimated_calls));
    hosts.truncate(MOST_PARTS);
    hosts.sort_by_key(|host| (&host.instance, &host.function.build_id));
    let parts = hosts.into_iter().map(|host| {
        let build = host.function.build_id.iter().flat_map(|id| id.chars());
        let build: String = build.take(BUILD_ID_DIGITS).collect();
        (
            format!("{} {build}", shorten(&host.instance, width / 3)),
            host.function.clone(),
        )
    });
    table.lines(parts, period, width, theme)
}

struct Parts {
    title: &'static str,
    /// Before the events.
    third: (&'static str, Column),
    /// How many there are, shown or not.
    all: usize,
}

impl Parts {
    fn lines(
        self,
        parts: impl Iterator<Item = (String, Function)>,
        period: &Period,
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
        let seam = 1 + columns.len();
        let events = period.interval.events.iter();
        columns.extend(events.map(|event| (&*event.name, Column::Event(event.name.clone()))));
        let numbers = columns.iter().map(|(name, _)| (*name, Align::Right));
        let mut table = Table::new([(self.title, Align::Left)].into_iter().chain(numbers));
        for (name, part) in parts {
            let cells = columns.iter().map(|(_, column)| {
                (column.text(&part, Mode::default(), period.interval.seconds()))
                    .unwrap_or_else(|| DASH.into())
            });
            table.row([name].into_iter().chain(cells));
        }
        if self.all > MOST_PARTS {
            table.row([format!(
                "and {} more",
                units::count((self.all - MOST_PARTS) as u64)
            )]);
        }
        let folded = table.fold(width.saturating_sub(1), seam);
        folded
            .iter()
            .flat_map(|part| pages::table(part, width, theme))
            .collect()
    }
}
