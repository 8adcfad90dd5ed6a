//! Takes each interval's slowest calls out of the kernel.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use fnpmu_common::{CLOCKS, CPU, Cookie, FunctionId, Mark, SlowKey, Slowest, WALL};

use super::drain::{Judge, REREADS, thread_name};
use super::ledger::Ledger;
use super::legend::Legend;
use super::sums::Sums;
use crate::kernel::{Maps, monotonic_ns};
use crate::model::SlowCall;

/// What the threads have kept in an interval that is over.
#[derive(Default)]
pub struct Catch {
    interval: u64,
    kept: Vec<(FunctionId, Slowest)>,
    /// Places that no thread was filling.
    idle: Vec<SlowKey>,
}

impl Catch {
    /// Ends the interval. Threads fill their other place from now on.
    pub fn take(maps: &mut Maps) -> Result<Self> {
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
                if slowest.calls.iter().all(|call| call.is_whole()) {
                    break;
                }
                slowest = maps.slowest.get(*key)?.unwrap_or(slowest);
            }
            kept.push((key.row().function(), slowest));
            Ok(())
        })?;
        Ok(Self {
            interval,
            kept,
            idle,
        })
    }

    /// Deletes the places of threads that had ended by a time after [`Self::take`].
    pub fn sweep(&self, maps: &Maps, is_live: impl Fn(u64) -> bool) -> Result<()> {
        for key in self.idle.iter().filter(|key| !is_live(key.row().thread())) {
            // Its thread may have begun to fill it in between.
            let now = maps.slowest.get(*key)?;
            if now.is_some_and(|now| now.interval.get() <= self.interval) {
                maps.slowest.remove(*key)?;
            }
        }
        Ok(())
    }

    pub fn post(self, ledger: &mut Ledger, legend: &Legend, judge: Judge) {
        let boot = SystemTime::now() - Duration::from_nanos(monotonic_ns());
        for (function, kept) in &self.kept {
            let selected = judge(kept.pid.get(), kept.born_ns.get());
            let Some(account) = ledger.account(*function).filter(|_| selected) else {
                continue;
            };
            let calls = kept.calls.iter();
            for call in calls.filter(|call| !call.is_empty() && call.is_whole()) {
                let sums = alone(call, account.is_region);
                let value = |lane: usize| {
                    let corrected = legend.correct(&sums, lane)[0];
                    (sums.counted(lane) > 0).then_some(corrected.round() as u64)
                };
                let events = legend.events.iter();
                let started = boot + Duration::from_nanos(call.start_ns.get());
                account.slowest.push(SlowCall {
                    interval: self.interval,
                    started: humantime::format_rfc3339_micros(started).to_string(),
                    pid: kept.pid.get(),
                    tid: kept.tid.get(),
                    thread: thread_name(kept.name.get()),
                    wall_ns: value(WALL).unwrap_or_default(),
                    cpu_ns: value(CPU),
                    context_switches: Some(call.switches.get()).filter(|count| *count != u64::MAX),
                    events: events
                        .filter_map(|(lane, name)| Some((name.clone(), value(*lane)?)))
                        .collect(),
                });
            }
            SlowCall::prune(&mut account.slowest);
        }
    }
}

/// The sums of a row that holds only this call.
fn alone(call: &fnpmu_common::SlowCall, is_region: bool) -> Sums {
    let (entry, exit) = (Cookie(call.entry.get()), Cookie(call.exit.get()));
    let mut sums = Sums {
        calls: 1,
        passes: is_region.into(),
        ..Sums::default()
    };
    let kind = match exit.has(Cookie::RETURNED) {
        true => Mark::Uretprobe,
        false => Mark::Ret,
    };
    sums.marks[kind as usize] = 1;
    sums.marks[Mark::Stepped as usize] = entry.has(Cookie::STEPPED).into();
    sums.marks[Mark::Moved as usize] = entry.moved();
    for (total, word) in (sums.total.iter_mut()).zip(call.clocks.iter().chain(&call.marks)) {
        *total = word.get();
    }
    for lane in 0..CLOCKS {
        sums.left_out[lane] = call.left_out.get() >> lane & 1;
    }
    sums
}
