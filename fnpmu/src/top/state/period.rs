//! The stretch of time that is on show, prepared once for each snapshot and not for each frame.

use std::collections::HashMap;
use std::sync::Arc;

use unicode_width::UnicodeWidthStr;

use crate::export::{printable, run_notes};
use crate::model::{Function, Interval, Report, Snapshot};
use crate::top::column::Column;
use crate::top::history::History;

/// A collector's first snapshot can cover so little time that its rates would dwarf a sparkline.
const SHORTEST_START_NS: u64 = 100_000_000;

/// All that is known at one moment. A pause keeps a copy.
#[derive(Clone, Debug, Default)]
pub struct Moment {
    old: Option<Arc<Snapshot>>,
    new: Option<Arc<Snapshot>>,
    pub history: History,
}

impl Moment {
    pub fn advance(&mut self, snapshot: Arc<Snapshot>) {
        if self.new.is_some() || snapshot.elapsed_ns >= SHORTEST_START_NS {
            self.history
                .record(&Interval::between(self.new.as_deref(), &snapshot));
        }
        self.old = self.new.replace(snapshot);
    }

    pub fn period(&self, cumulative: bool) -> Option<Period> {
        let new = self.new.as_deref()?;
        let interval = Interval::between(self.old.as_deref().filter(|_| !cumulative), new);
        let labels = labels(&interval.functions);
        let outline = Snapshot {
            host: new.host.clone(),
            events: new.events.clone(),
            targets: new.targets.clone(),
            functions: Vec::new(),
            exposition: Default::default(),
            ..*new
        };
        Some(Period {
            columns: Column::all(&interval.events),
            longest_label: labels.iter().map(|label| label.width()).max().unwrap_or(0),
            labels,
            notes: run_notes(&Report::of_interval(None, &outline)),
            interval,
        })
    }
}

#[derive(Debug)]
pub struct Period {
    pub interval: Interval,
    pub columns: Vec<Column>,
    /// A printable name for each function.
    pub labels: Vec<String>,
    pub longest_label: usize,
    /// What has not been measured since the start.
    pub notes: Vec<String>,
}

/// Functions of one name are told apart by target and object.
fn labels(functions: &[Function]) -> Vec<String> {
    let mut namesakes = HashMap::<&str, Vec<&Function>>::new();
    for function in functions {
        namesakes
            .entry(&function.function)
            .or_default()
            .push(function);
    }
    let label = |function: &Function| {
        let (target, object, name) = function.key();
        let others = &namesakes[name];
        let place: Vec<&str> = [
            others
                .iter()
                .any(|other| other.target != target)
                .then_some(target),
            others
                .iter()
                .any(|other| other.object != object)
                .then_some(object),
        ]
        .into_iter()
        .flatten()
        .collect();
        match place[..] {
            [] => printable(name).into_owned(),
            _ => printable(&format!("{name} [{}]", place.join(" "))).into_owned(),
        }
    };
    functions.iter().map(label).collect()
}
