//! The slowest calls that the threads have kept, against a list of all calls.

use super::machine::Machine;
use super::model::{Moment, Span};
use super::script::IDS;
use crate::{FIRST_EVENT, Probe, SLOWEST, SlowCall, WALL};

/// A completed call or pass.
pub struct Candidate {
    pub tid: u32,
    pub function: u32,
    pub entry: Moment,
    pub exit: Moment,
    /// A bit for each quantity that its row left out.
    pub left_out: u64,
}

impl Candidate {
    fn wall_ns(&self) -> u64 {
        self.exit.ns - self.entry.ns
    }

    fn is_kept_as(&self, kept: &SlowCall, events: usize) -> bool {
        let (entry, exit) = (self.entry, self.exit);
        let (span, count) = (Span::between(entry, exit), FIRST_EVENT.0 + events);
        // A preemption in a probe can fall on either side of its reading.
        let least = exit.before.switches - entry.after.switches;
        let most = exit.after.switches - entry.before.switches;
        let switches_are_right = match kept.switches.get() {
            u64::MAX => self.left_out != 0 || Probe(kept.entry.get()).has(Probe::GO),
            switches => (least..=most).contains(&switches),
        };
        kept.start_ns.get() == span.start_ns
            && kept.left_out.get() % (1 << count) == self.left_out
            && (0..count)
                .filter(|quantity| self.left_out >> quantity & 1 == 0)
                .all(|quantity| kept.measured[quantity].get() == span.values[quantity])
            && switches_are_right
    }
}

fn longest(times: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut times = Vec::from_iter(times.filter(|&time| time > 0));
    times.sort();
    times.into_iter().rev().take(SLOWEST).collect()
}

/// Ends an interval, as the daemon does. `calls` are those that were completed in it.
pub fn end_interval(machine: &Machine, mut calls: Vec<Candidate>) {
    let interval = machine.maps.control.slow_interval.get();
    if interval == 0 {
        return assert!(machine.maps.slowest.is_empty(), "kept without being asked");
    }
    machine.maps.control.slow_interval.add(1);
    let slots = machine.maps.slowest.values.borrow();
    for function in 1..IDS {
        let of_function = calls.iter().filter(|call| call.function == function);
        let expected = longest(of_function.map(Candidate::wall_ns));
        let mut times = Vec::new();
        for (key, slot) in slots.iter() {
            if key.function().0 != function || slot.interval.get() != interval {
                continue;
            }
            for kept in slot.calls.iter().filter(|kept| !kept.is_empty()) {
                assert!(kept.is_consistent());
                let real = calls.iter().position(|call| {
                    (call.tid, call.function) == (slot.tid.get(), function)
                        && call.is_kept_as(kept, machine.events)
                });
                calls.swap_remove(real.unwrap_or_else(|| panic!("no call was {kept:?}")));
                times.push(kept.measured[WALL].get());
            }
        }
        assert_eq!(longest(times.into_iter()), expected, "function {function}");
    }
}
