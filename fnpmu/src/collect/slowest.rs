//! Takes each interval's slowest calls out of the kernel.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use fnpmu_common::{
    CPU, FunctionId, Probe, ProbeHitKind, Quantity, SlowKey, Slowest, Value, ValueKey, WALL,
};
use itertools::Itertools;

use super::bias::TOTAL;
use super::drain::{IsSelected, REREADS, thread_name};
use super::event_layout::EventLayout;
use super::keys::KeyReader;
use super::sums::Sums;
use super::totals::TargetTotals;
use crate::kernel::{KeyMaps, Maps, monotonic_ns};
use crate::model::SlowCall;
use crate::text::time::format_timestamp;

/// What the threads have kept in an interval that is over.
#[derive(Default)]
pub struct SlowCallBatch {
    interval: u64,
    /// Each list, with the values of the shown keys in any of its calls.
    kept: Vec<(FunctionId, Slowest, Vec<Value>)>,
    /// The keys of the lists that no thread was filling.
    idle: Vec<SlowKey>,
}

impl SlowCallBatch {
    /// Ends the interval and reads its lists. Threads fill their other list from now on.
    pub fn take(maps: &mut Maps, keys: &KeyReader) -> Result<Self> {
        let Some(interval) = maps.next_slow_interval()? else {
            return Ok(Self::default());
        };
        let (mut kept, mut idle) = (Vec::new(), Vec::new());
        maps.slowest.for_each(|key, slowest| {
            idle.extend((slowest.interval.get() <= interval).then_some(*key));
            if slowest.interval.get() != interval {
                return Ok(());
            }
            let mut slowest = slowest.clone();
            for _ in 0..REREADS {
                if slowest.calls.iter().all(|call| call.is_consistent()) {
                    break;
                }
                slowest = maps.slowest.get(*key)?.unwrap_or(slowest);
            }
            let mut values = Vec::new();
            for (slot, shown) in (0..slowest.calls.len()).cartesian_product(keys.shown_keys()) {
                values.extend(
                    maps.keys
                        .values
                        .take(ValueKey::of_slow_call(*key, slot, shown))?,
                );
            }
            kept.push((key.function(), slowest, values));
            Ok(())
        })?;
        Ok(Self {
            interval,
            kept,
            idle,
        })
    }

    /// Deletes the lists of ended threads. `is_live` must date from after [`Self::take`].
    pub fn delete_ended(&self, maps: &Maps, is_live: impl Fn(u64) -> bool) -> Result<()> {
        for key in self.idle.iter().filter(|key| !is_live(key.thread())) {
            // The thread may have begun to fill the list since it was read.
            let now = maps.slowest.get(*key)?;
            if now.is_some_and(|now| now.interval.get() <= self.interval) {
                maps.slowest.remove(*key)?;
            }
        }
        Ok(())
    }

    pub fn accumulate(
        self,
        totals: &mut TargetTotals,
        layout: &EventLayout,
        is_selected: IsSelected,
        (keys, maps): (&mut KeyReader, &KeyMaps),
    ) -> Result<()> {
        let boot = SystemTime::now() - Duration::from_nanos(monotonic_ns());
        for (function, kept, values) in &self.kept {
            let selected = is_selected(kept.pid.get(), kept.born_ns.get());
            let Some(entry) = totals.get_mut(*function).filter(|_| selected) else {
                continue;
            };
            let calls = kept.calls.iter();
            for call in calls.filter(|call| !call.is_empty() && call.is_consistent()) {
                let sums = sums_of(call);
                let value = |quantity: Quantity| {
                    let corrected = layout.correct(&sums, quantity)[TOTAL];
                    (sums.counted(quantity) > 0).then_some(corrected.round() as u64)
                };
                let events = layout.events.iter();
                let started = boot + Duration::from_nanos(call.start_ns.get());
                let own = values.iter().filter(|it| it.call == call.start_ns);
                entry.slowest.push(SlowCall {
                    longest_wait: keys.wait(own.clone(), maps)?,
                    keys: keys.shown(own, &entry.name.function, maps)?,
                    interval: self.interval,
                    started: format_timestamp(started, 6),
                    pid: kept.pid.get(),
                    tid: kept.tid.get(),
                    thread: thread_name(kept.name.get()),
                    wall_ns: value(WALL).unwrap_or_default(),
                    cpu_ns: value(CPU),
                    context_switches: Some(call.switches.get()).filter(|count| *count != u64::MAX),
                    events: events
                        .filter_map(|(event, name)| Some((name.clone(), value(event.quantity())?)))
                        .collect(),
                });
            }
            SlowCall::prune(&mut entry.slowest);
        }
        Ok(())
    }
}

/// The sums of a row that holds only this call.
fn sums_of(call: &fnpmu_common::SlowCall) -> Sums {
    let (entry, exit) = (Probe(call.entry.get()), Probe(call.exit.get()));
    let mut sums = Sums {
        calls: 1,
        passes: exit.has(Probe::ENDS).into(),
        ..Sums::default()
    };
    let kind = match exit.has(Probe::RETURNED) {
        true => ProbeHitKind::Uretprobe,
        false => ProbeHitKind::Plain,
    };
    sums.hits[kind as usize] = 1;
    sums.hits[ProbeHitKind::SteppedEntry as usize] = entry.has(Probe::STEPPED).into();
    sums.hits[ProbeHitKind::Moved as usize] = entry.moved() + exit.moved();
    let words = call.measured.iter().chain(&call.hits);
    for (total, word) in sums.total.iter_mut().zip(words) {
        *total = word.get();
    }
    for quantity in Quantity::measured() {
        sums.left_out[quantity] = call.left_out.get() >> quantity.0 & 1;
    }
    sums
}
