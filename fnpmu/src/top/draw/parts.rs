//! The threads or hosts that a function's numbers are the sum of.

use ratatui::style::Style;

use super::Body;
use crate::model::{Function, Interval};
use crate::render::BUILD_ID_DIGITS;
use crate::render::cells::{busiest, number_table, or_dash};
use crate::text::{shorten, units};
use crate::top::column::{Column, Mode};

const MAX_PARTS: usize = 200;

impl Body<'_> {
    pub fn threads(&mut self, function: &Function, interval: &Interval) {
        let mut threads = busiest(&function.threads, MAX_PARTS, |thread| thread.calls);
        threads.sort_by_key(|thread| (thread.pid, thread.tid));
        let parts = threads.into_iter().map(|thread| {
            let name = format!("{} {}", thread.tid, shorten(&thread.name, 20));
            (name, function.part_of(thread))
        });
        let (third, all) = (("CPU time", Column::CpuTime), function.threads.len());
        self.parts("Thread, per call", third, parts, all, interval);
    }

    pub fn hosts(&mut self, interval: &Interval) {
        let (state, width, warning) = (self.state, self.width, self.theme.warning);
        let mut instead = |text: &str, style| {
            self.heading("Hosts");
            self.paragraph(text, style);
        };
        let all = match state.hosts() {
            None => return instead("Asking Prometheus…", Style::new()),
            Some(Err(cause)) => return instead(cause, warning),
            Some(Ok(hosts)) => hosts,
        };
        let mut hosts = busiest(all, MAX_PARTS, |host| host.function.estimated_calls);
        hosts.sort_by_key(|host| (&host.instance, &host.function.build_id));
        let parts = hosts.into_iter().map(|host| {
            let build = host.function.build_id.as_deref().unwrap_or_default();
            let instance = shorten(&host.instance, width / 3);
            let name = format!("{instance} {build:.BUILD_ID_DIGITS$}");
            (name, host.function.clone())
        });
        let third = ("probed", Column::Coverage);
        self.parts("Host, per call", third, parts, all.len(), interval);
    }

    /// Draws a table of `parts`, which are the busiest of `all` threads or hosts. `third` is the
    /// heading and the column that come between the time and the events.
    fn parts(
        &mut self,
        title: &str,
        third: (&str, Column),
        parts: impl Iterator<Item = (String, Function)>,
        all: usize,
        interval: &Interval,
    ) {
        if all == 0 {
            return;
        }
        // Padded headings keep the columns still while the values change.
        let (calls, time) = (("calls/s", Column::Calls), ("    time", Column::Time));
        let mut columns = vec![calls, time, third];
        let first_event = 1 + columns.len();
        let events = interval.events.iter();
        columns.extend(events.map(|event| (&*event.name, Column::Event(event.name.clone()))));
        let mut table = number_table(title, columns.iter().map(|(name, _)| *name));
        for (name, part) in parts {
            let cell = |column: &Column| column.text(&part, Mode::default(), interval.seconds());
            let cells = columns.iter().map(|(_, column)| or_dash(cell(column)));
            table.row([name].into_iter().chain(cells));
        }
        if all > MAX_PARTS {
            let more = units::count((all - MAX_PARTS) as u64);
            table.row([format!("and {more} more")]);
        }
        self.tables(&table.fold(self.width.saturating_sub(1), first_event));
    }
}
