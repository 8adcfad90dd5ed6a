//! What the rows should hold, worked out from a tree of calls and the machine's truth.

use std::array;
use std::collections::BTreeMap;

use super::machine::{Lanes, Machine, Truth};
use crate::{CPU, FIRST_EVENT, Row, WALL};

/// A context's truth on either side of a probe, and the time that the probe saw.
#[derive(Clone, Copy)]
pub struct Moment {
    pub before: Truth,
    pub after: Truth,
    pub ns: u64,
}

/// A call that has returned and been counted.
pub struct Completed {
    function: u32,
    span: Lanes,
    callees: Vec<Completed>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Sums {
    calls: u64,
    left_out: Lanes,
    total: Lanes,
    own: Lanes,
}

/// By TID and function.
#[derive(Default)]
pub struct Model(BTreeMap<(u32, u32), Sums>);

impl Sums {
    fn of(row: &Row) -> Self {
        Self {
            calls: row.calls.get(),
            left_out: array::from_fn(|lane| row.left_out[lane].get()),
            total: array::from_fn(|lane| row.total[lane].get()),
            own: array::from_fn(|lane| row.own[lane].get()),
        }
    }
}

/// The part of these calls that was spent in `function`.
fn inside(calls: &[Completed], function: u32, lane: usize) -> u64 {
    let part = |call: &Completed| {
        if call.function == function {
            call.span[lane]
        } else {
            inside(&call.callees, function, lane)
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
    ///
    /// The accounting may leave a lane out if something went wrong, and must if a switch was lost.
    pub fn complete(
        &mut self,
        machine: &Machine,
        (tid, function): (u32, u32),
        (entry, exit): (Moment, Moment),
        callees: Vec<Completed>,
    ) -> Vec<Completed> {
        let Some(row) = find_row(machine, tid, function) else {
            assert!(
                machine.maps.lost[function as usize].get() > 0,
                "a call has vanished"
            );
            return callees;
        };
        let mut span: Lanes = array::from_fn(|lane| exit.after.used[lane] - entry.after.used[lane]);
        span[WALL] = exit.ns - entry.ns;
        let lost_switch = exit.before.lost_switches > entry.after.lost_switches;

        let sums = self.0.entry((tid, function)).or_default();
        sums.calls += 1;
        #[expect(clippy::needless_range_loop, reason = "it indexes several arrays")]
        for lane in 0..FIRST_EVENT + machine.events {
            if row.left_out[lane].get() > sums.left_out[lane] {
                let excused = exit.after.faults[lane] > entry.before.faults[lane];
                assert!(excused, "lane {lane} was left out for no reason");
                sums.left_out[lane] += 1;
                continue;
            }
            assert!(
                lane < CPU || !lost_switch,
                "lane {lane} was counted over a lost switch"
            );
            sums.total[lane] += span[lane] - inside(&callees, function, lane);
            sums.own[lane] += span[lane] - callees.iter().map(|call| call.span[lane]).sum::<u64>();
        }
        assert_eq!(Sums::of(row), *sums, "function {function} in thread {tid}");
        vec![Completed {
            function,
            span,
            callees,
        }]
    }

    pub fn check(&self, machine: &Machine) {
        assert_eq!(reported(machine), self.0);
        assert!(
            machine
                .maps
                .rows
                .values
                .borrow()
                .values()
                .all(|row| row.is_whole())
        );
    }
}
