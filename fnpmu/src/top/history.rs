//! The recent past: a point for each row and interval to chart, and snapshots to step back to.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::column::{Column, Mode};
use super::row_id::RowId;
use super::rows;
use super::smoothing::{self, Stretches};
use crate::model::{Function, Interval, Snapshot};

const MAX_MOMENTS: usize = 600;
/// With very many rows, this limit and the next bound the memory before `MAX_MOMENTS` does.
const MAX_POINTS: usize = 400_000;
const MAX_SNAPSHOT_ROWS: usize = 40_000;
/// A first snapshot that covers less time than this is not charted: its rates would dwarf the rest.
const SHORTEST_START_NS: u64 = 100_000_000;

/// A value for each moment, or `None` where it was not measured.
pub type Series = Vec<Option<f32>>;

/// The recent moments, each the end of an interval, counted from 1. A pause copies this, cheaply.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// How many moments there have been, which is also the number of the last.
    count: usize,
    points: VecDeque<Arc<Points>>,
    snapshots: VecDeque<Moment>,
}

/// The end of one interval.
#[derive(Clone, Debug)]
struct Moment {
    snapshot: Arc<Snapshot>,
    stretches: Arc<Stretches>,
}

#[derive(Debug)]
struct Points {
    /// What can be charted: calls per second, and times and events per call.
    columns: Vec<Column>,
    /// Each row's values, in the order of `columns`. NaN stands for a value that was not measured.
    values: HashMap<RowId, Box<[f32]>>,
}

impl History {
    /// Makes an empty history whose next moment is number `moments + 1`.
    pub fn after(moments: usize) -> Self {
        Self {
            count: moments,
            ..Self::default()
        }
    }

    pub fn record(&mut self, snapshot: Arc<Snapshot>, smoother: &mut smoothing::Smoother) {
        let old = self.snapshots.back().map(|old| &*old.snapshot);
        let mut interval = Interval::between(old, &snapshot);
        let stretches = smoother.advance(old, &snapshot, &interval);
        smoothing::smooth(&mut interval, &stretches);
        if old.is_none() && snapshot.elapsed_ns < SHORTEST_START_NS {
            interval.functions.clear();
        }
        let points = Points::of(interval, self.points.back().map(|last| &**last));
        self.points.push_back(Arc::new(points));
        let stretches = Arc::new(stretches);
        self.snapshots.push_back(Moment {
            snapshot,
            stretches,
        });
        self.count += 1;

        trim(&mut self.points, MAX_POINTS, |points| points.values.len());
        trim(&mut self.snapshots, MAX_SNAPSHOT_ROWS, |moment| {
            let functions = moment.snapshot.functions.iter();
            functions
                .map(|function| 1 + function.threads.len() + function.groups.len())
                .sum()
        });
    }

    /// The number of the newest moment, or 0 before the first.
    pub fn last(&self) -> usize {
        self.count
    }

    /// The oldest moment that can be shown. It needs the snapshot before it, if there was one.
    pub fn first(&self) -> usize {
        match self.count - self.snapshots.len() {
            0 => self.count.min(1),
            forgotten => forgotten + 2,
        }
    }

    /// The snapshot of a moment, and what happened in its interval or since measuring began.
    pub fn at(&self, moment: usize, cumulative: bool) -> Option<(&Snapshot, Interval)> {
        let index = (moment + self.snapshots.len()).checked_sub(self.count + 1)?;
        let moment = self.snapshots.get(index)?;
        let new = &*moment.snapshot;
        if cumulative {
            return Some((new, Interval::between(None, new)));
        }
        let old = index.checked_sub(1).map(|index| &self.snapshots[index]);
        let mut interval = Interval::between(old.map(|old| &*old.snapshot), new);
        smoothing::smooth(&mut interval, &moment.stretches);
        Some((new, interval))
    }

    /// Up to `length` values that end at `moment`, from the row's first call on.
    pub fn series(&self, row: RowId, of: &Column, moment: usize, length: usize) -> Series {
        let end = (moment + self.points.len()).saturating_sub(self.count);
        self.points
            .range(end.saturating_sub(length)..end)
            .skip_while(|points| !points.values.contains_key(&row))
            .map(|points| points.get(row, of))
            .collect()
    }
}

/// Drops the oldest items until their weight is within `most`. Two stay, since an interval needs
/// them.
fn trim<T>(items: &mut VecDeque<T>, most: usize, weight: impl Fn(&T) -> usize) {
    let mut sum = 0;
    let fitting = items.iter().rev().take_while(|item| {
        sum += weight(item);
        sum <= most
    });
    let keep = fitting.count().clamp(2, MAX_MOMENTS);
    items.drain(..items.len().saturating_sub(keep));
}

impl Points {
    fn of(interval: Interval, last: Option<&Self>) -> Self {
        let seconds = interval.seconds();
        let mut columns = vec![Column::Calls, Column::Time, Column::CpuTime];
        columns.extend(interval.events.into_iter().map(|it| Column::Event(it.name)));
        let mut values = HashMap::new();
        let mut add = |row: RowId, function: &Function| {
            let is_charted = || last.is_some_and(|last| last.values.contains_key(&row));
            if function.estimated_calls > 0 || is_charted() {
                let value = |column: &Column| column.value(function, Mode::default(), seconds);
                let compact = |value: Option<f64>| value.map_or(f32::NAN, |value| value as f32);
                values.insert(row, columns.iter().map(value).map(compact).collect());
            }
        };
        let mut add_all = |functions: &[Function]| {
            for function in functions {
                let row = RowId::of(function);
                add(row, function);
                for thread in &function.threads {
                    add(row.in_thread(thread), &function.part_of(thread));
                }
            }
        };
        add_all(&interval.functions);
        if rows::are_split(&interval.functions) {
            add_all(&rows::merged(interval.functions));
        }
        Self { columns, values }
    }

    fn get(&self, row: RowId, column: &Column) -> Option<f32> {
        let index = self.columns.iter().position(|it| it == column)?;
        Some(self.values.get(&row)?[index]).filter(|value| !value.is_nan())
    }
}
