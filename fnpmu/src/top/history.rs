//! The recent past: a point for each row and interval to chart, and snapshots to step back to.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::column::rate;
use super::identity::Identity;
use super::rows;
use super::windows::{self, Stretches};
use crate::model::{Function, Interval, Scope, Snapshot};

const MOST_MOMENTS: usize = 600;
/// With very many rows, these bound the memory first.
const MOST_POINTS: usize = 400_000;
const MOST_SNAPSHOT_ROWS: usize = 40_000;
/// A collector's first snapshot can cover so little time that its rates would dwarf a chart.
const SHORTEST_START_NS: u64 = 100_000_000;

/// Calls per second, and the other quantities per call.
#[derive(Clone, Copy, Debug)]
pub enum Quantity<'a> {
    Calls,
    Wall,
    Cpu,
    Event(&'a str),
}

/// Cheap to copy, which is what a pause does.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// Moments so far, which is also the number of the last.
    count: usize,
    points: VecDeque<Arc<Points>>,
    snapshots: VecDeque<(Arc<Snapshot>, Arc<Stretches>)>,
}

#[derive(Debug)]
struct Points {
    events: Vec<String>,
    /// In the order of `Quantity`. NaN was not measured.
    values: HashMap<Identity, Box<[f32]>>,
}

impl History {
    /// Empty, with `moments` gone by.
    pub fn after(moments: usize) -> Self {
        Self {
            count: moments,
            ..Self::default()
        }
    }

    pub fn record(&mut self, snapshot: Arc<Snapshot>, windows: &mut windows::Windows) {
        let old = self.snapshots.back().map(|(old, _)| &**old);
        let mut interval = Interval::between(old, &snapshot);
        let stretches = windows.advance(old, &snapshot, &interval);
        windows::steady(&mut interval, &stretches);
        if old.is_none() && snapshot.elapsed_ns < SHORTEST_START_NS {
            interval.functions.clear();
        }
        let points = Points::of(interval, self.points.back().map(|last| &**last));
        self.points.push_back(Arc::new(points));
        self.snapshots.push_back((snapshot, Arc::new(stretches)));
        self.count += 1;

        trim(&mut self.points, MOST_POINTS, |points| points.values.len());
        trim(&mut self.snapshots, MOST_SNAPSHOT_ROWS, |(snapshot, _)| {
            snapshot.functions.iter().map(|f| 1 + f.threads.len()).sum()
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
        let (new, stretches) = self.snapshots.get(index)?;
        if cumulative {
            return Some((new, Interval::between(None, new)));
        }
        let old = index.checked_sub(1).map(|index| &*self.snapshots[index].0);
        let mut interval = Interval::between(old, new);
        windows::steady(&mut interval, stretches);
        Some((new, interval))
    }

    /// Up to `length` values that end at `moment`, from the row's first call on.
    pub fn series(
        &self,
        row: Identity,
        quantity: Quantity,
        moment: usize,
        length: usize,
    ) -> Vec<Option<f32>> {
        let end = (moment + self.points.len()).saturating_sub(self.count);
        (self.points.range(end.saturating_sub(length)..end))
            .skip_while(|points| !points.values.contains_key(&row))
            .map(|points| points.get(row, quantity))
            .collect()
    }
}

/// Two always stay, since an interval needs them.
fn trim<T>(items: &mut VecDeque<T>, most: usize, weight: impl Fn(&T) -> usize) {
    let mut sum = 0;
    let fitting = items.iter().rev().take_while(|item| {
        sum += weight(item);
        sum <= most
    });
    let keep = fitting.count().clamp(2, MOST_MOMENTS);
    items.drain(..items.len().saturating_sub(keep));
}

impl Points {
    fn of(interval: Interval, last: Option<&Self>) -> Self {
        let seconds = interval.seconds();
        let events: Vec<String> = interval.events.into_iter().map(|e| e.name).collect();
        let mut values = HashMap::new();
        let mut add = |row: Identity, function: &Function| {
            if function.estimated_calls == 0
                && last.is_none_or(|last| !last.values.contains_key(&row))
            {
                return;
            }
            let times = [Some(&function.wall_ns), Some(&function.cpu_ns)];
            let totals =
                (times.into_iter()).chain(events.iter().map(|name| function.events.get(name)));
            let calls = function
                .known_calls()
                .and_then(|calls| rate(calls, seconds));
            let point = [calls]
                .into_iter()
                .chain(totals.map(|totals| totals?.per_call(Scope::Total)));
            values.insert(
                row,
                point
                    .map(|value| value.map_or(f32::NAN, |value| value as f32))
                    .collect(),
            );
        };
        let mut add_all = |functions: &[Function]| {
            for function in functions {
                let row = Identity::of(function);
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
        Self { events, values }
    }

    fn get(&self, row: Identity, quantity: Quantity) -> Option<f32> {
        let index = match quantity {
            Quantity::Calls => 0,
            Quantity::Wall => 1,
            Quantity::Cpu => 2,
            Quantity::Event(name) => 3 + self.events.iter().position(|event| event == name)?,
        };
        Some(self.values.get(&row)?[index]).filter(|value| !value.is_nan())
    }
}
