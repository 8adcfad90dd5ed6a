//! What the rows should hold, worked out from a tree of calls and the machine's truth.

use std::array;
use std::collections::BTreeMap;

use super::machine::{Machine, Truth, Values};
use super::slowest::{self, Candidate};
use crate::{CPU, DropReason, FIRST_EVENT, Row, WALL};

/// A context's truth on either side of a probe, and the time that the probe saw.
#[derive(Clone, Copy)]
pub struct Moment {
    pub before: Truth,
    pub after: Truth,
    pub ns: u64,
}

/// When a call or a pass began, and what it used.
#[derive(Clone, Copy)]
pub struct Span {
    pub start_ns: u64,
    pub values: Values,
}

/// A call that has returned and been counted.
pub struct Completed {
    function: u32,
    span: Values,
    callees: Vec<Completed>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Sums {
    calls: u64,
    left_out: Values,
    without_self: Values,
    total: Values,
    own: Values,
}

#[derive(Default)]
pub struct Model {
    /// By TID and function.
    rows: BTreeMap<(u32, u32), Sums>,
    /// By TID and region, then by reason.
    drops: BTreeMap<(u32, u32), [u64; DropReason::ALL.len()]>,
    /// What has been completed since the slowest calls were last taken.
    interval: Vec<Candidate>,
}

impl Span {
    pub fn between(entry: Moment, exit: Moment) -> Self {
        let mut values: Values =
            array::from_fn(|quantity| exit.after.used[quantity] - entry.after.used[quantity]);
        values[WALL] = exit.ns - entry.ns;
        Self {
            start_ns: entry.ns,
            values,
        }
    }
}

/// The calls in which a quantity was left out, and those that lack only its `self`.
fn exclusions(row: &Row, quantity: usize) -> [u64; 2] {
    crate::unpair(&row.left_out_and_without_self[quantity], [0; 2])
}

impl Sums {
    fn of(row: &Row) -> Self {
        Self {
            calls: row.calls.get(),
            left_out: array::from_fn(|quantity| exclusions(row, quantity)[0]),
            without_self: array::from_fn(|quantity| exclusions(row, quantity)[1]),
            total: array::from_fn(|quantity| row.total[quantity].get()),
            own: array::from_fn(|quantity| row.own[quantity].get()),
        }
    }
}

/// The part of these calls that was spent in `function`.
fn inside(calls: &[Completed], function: u32, quantity: usize) -> u64 {
    let part = |call: &Completed| {
        if call.function == function {
            call.span[quantity]
        } else {
            inside(&call.callees, function, quantity)
        }
    };
    calls.iter().map(part).sum()
}

/// The rows with a completed call.
fn reported(machine: &Machine) -> BTreeMap<(u32, u32), Sums> {
    let rows = machine.maps.rows.values.borrow();
    let rows = rows.iter().filter(|(_, row)| row.calls.get() > 0);
    rows.map(|(key, row)| ((row.tid.get(), key.function().0), Sums::of(row)))
        .collect()
}

fn find_row(machine: &Machine, tid: u32, function: u32) -> Option<&'static Row> {
    let rows = machine.maps.rows.values.borrow();
    let mut rows = rows.iter();
    rows.find_map(|(key, &row)| {
        (row.tid.get() == tid && key.function().0 == function).then_some(row)
    })
}

impl Model {
    /// Adds a call whose exit probe has run, and returns what its caller has to leave out of `self`.
    pub fn complete(
        &mut self,
        machine: &Machine,
        (tid, function): (u32, u32),
        (entry, exit): (Moment, Moment),
        callees: Vec<Completed>,
    ) -> Vec<Completed> {
        if find_row(machine, tid, function).is_none() {
            assert!(
                machine.maps.lost[function as usize].get() > 0,
                "a call has vanished"
            );
            return callees;
        }
        let recursion = array::from_fn(|quantity| inside(&callees, function, quantity));
        let below = array::from_fn(|quantity| callees.iter().map(|call| call.span[quantity]).sum());
        self.count(
            machine,
            (tid, function),
            (entry, exit),
            (recursion, Some(below)),
        );
        vec![Completed {
            function,
            span: Span::between(entry, exit).values,
            callees,
        }]
    }

    /// Adds a call or a pass, less `recursion` in its total and `callees` in its `self`.
    ///
    /// The accounting may leave a quantity out if something went wrong, and must if a switch was
    /// lost.
    pub fn count(
        &mut self,
        machine: &Machine,
        (tid, function): (u32, u32),
        (entry, exit): (Moment, Moment),
        (recursion, callees): (Values, Option<Values>),
    ) {
        let row = find_row(machine, tid, function).expect("a pass has vanished");
        let span = Span::between(entry, exit).values;
        let lost_switch = exit.before.lost_switches > entry.after.lost_switches;
        let window = &machine.maps.window;
        let is_in_window = window.remainder.get() == 0 && entry.ns >= window.opened_ns.get();

        let sums = self.rows.entry((tid, function)).or_default();
        sums.calls += 1;
        let mut left_out = 0;
        for quantity in 0..FIRST_EVENT.0 + machine.events {
            if exclusions(row, quantity)[0] > sums.left_out[quantity] {
                let excused = exit.after.faults[quantity] > entry.before.faults[quantity];
                assert!(excused, "quantity {quantity} was left out for no reason");
                sums.left_out[quantity] += 1;
                left_out |= 1 << quantity;
                continue;
            }
            assert!(
                quantity < CPU.0 || !lost_switch,
                "quantity {quantity} was counted over a lost switch"
            );
            let total = span[quantity] - recursion[quantity];
            sums.total[quantity] += total;
            if !is_in_window {
                sums.without_self[quantity] += 1;
                continue;
            }
            sums.own[quantity] += match callees {
                Some(callees) => span[quantity] - callees[quantity],
                None => total.min(row.own[quantity].get() - sums.own[quantity]),
            };
        }
        assert_eq!(Sums::of(row), *sums, "function {function} in thread {tid}");
        self.interval.push(Candidate {
            tid,
            function,
            entry,
            exit,
            left_out,
        });
    }

    pub fn drop_passes(&mut self, (tid, region): (u32, u32), reason: DropReason, count: usize) {
        self.drops.entry((tid, region)).or_default()[reason as usize] += count as u64;
    }

    pub fn end_interval(&mut self, machine: &Machine) {
        slowest::end_interval(machine, std::mem::take(&mut self.interval));
    }

    pub fn check(&self, machine: &Machine) {
        assert_eq!(reported(machine), self.rows);
        assert!(
            machine
                .maps
                .rows
                .values
                .borrow()
                .values()
                .all(|row| row.is_consistent())
        );
        for (&(tid, region), drops) in &self.drops {
            let row = find_row(machine, tid, region);
            for reason in [DropReason::NoEntry, DropReason::Unwound] {
                let dropped = row.map_or(0, |row| row.dropped(Default::default())[reason as usize]);
                assert_eq!(dropped, drops[reason as usize], "{reason:?} in {region}");
            }
        }
    }
}
