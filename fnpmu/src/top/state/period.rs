//! The period that is on the screen, prepared once for each snapshot and not for each frame.

use unicode_width::UnicodeWidthStr;

use super::{Origin, State};
use crate::model::{Function, Interval, Quality, Report, Requests, Snapshot};
use crate::render::{budget_note, run_notes};
use crate::top::column::{Column, Mode};
use crate::top::rows::{self, Grouping, Row};

#[derive(Debug)]
pub struct ShownPeriod {
    /// The interval without its functions, which are in `rows`.
    pub interval: Interval,
    pub rows: Vec<Row>,
    pub columns: Vec<Column>,
    pub longest_label: usize,
    pub functions: usize,
    /// Whether labels, such as the build-id, split any function.
    pub can_split: bool,
    pub drops: u64,
    /// The coverage of the least probed function.
    pub coverage: Option<f64>,
    /// Notes on what has not been measured since the start.
    pub notes: Vec<String>,
    requests: Option<Requests>,
}

impl ShownPeriod {
    /// Prepares `interval`, which ends at `snapshot`.
    pub fn new(snapshot: &Snapshot, mut interval: Interval, state: &State) -> Self {
        let (origin, grouping) = (state.origin, state.grouping);
        let mut functions = std::mem::take(&mut interval.functions);
        let can_split = rows::are_split(&functions);
        if can_split && !state.split {
            functions = rows::merged(functions);
        }
        let drops = functions.iter().flat_map(|f| f.dropped.values().copied());
        let drops = drops.fold(0, u64::saturating_add);
        let coverage = functions.iter().map(Function::coverage).reduce(f64::min);
        let count = functions.len();
        let since_start = Report::of(&Interval {
            events: snapshot.events.clone(),
            targets: snapshot.targets.clone(),
            ..Interval::default()
        });
        let mut notes = snapshot.warnings.clone();
        notes.extend(run_notes(&since_start));
        notes.extend(budget_note(
            functions.iter().map(Function::lowest_level),
            &since_start,
        ));
        let calls = || {
            functions
                .iter()
                .map(|it| (&*it.function, it.estimated_calls, it.shown_quality()))
        };
        let requests = state.per.as_ref().map(|per| Requests::among(per, calls()));
        let requests = requests.and_then(|found| found.map_err(|why| notes.push(why)).ok());
        let rows = rows::rows(functions, grouping);

        let mut columns = Column::all(&interval.events);
        if origin == Origin::Fleet || grouping == Grouping::Thread {
            columns.retain(|column| !matches!(column, Column::Median | Column::Tail));
        }
        if origin == Origin::Fleet || snapshot.functions.iter().any(Function::is_partly_probed) {
            columns.push(Column::Coverage);
        }
        Self {
            longest_label: rows.iter().map(|row| row.label.width()).max().unwrap_or(0),
            notes,
            requests,
            functions: count,
            interval,
            rows,
            columns,
            can_split,
            drops,
            coverage,
        }
    }

    /// The text of one cell of a list.
    pub fn cell(&self, column: &Column, function: &Function, mode: Mode) -> Option<String> {
        let is_sum = matches!(
            column,
            Column::Calls | Column::Time | Column::CpuTime | Column::Event(_)
        );
        if !(is_sum && mode.is_per_request()) {
            return column.text(function, mode, self.interval.seconds());
        }
        let requests = self.requests.as_ref().filter(|it| it.are_known())?;
        let text = column.text(function, mode, requests.calls as f64)?;
        Some(match requests.calls_quality {
            Quality::Exact => text,
            _ if text.starts_with(['~', '≥']) => text,
            _ => format!("~{text}"),
        })
    }
}
