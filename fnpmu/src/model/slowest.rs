//! Single calls that took long, and choosing the slowest of any stretch of time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fnpmu_common::SLOWEST;
use serde::{Deserialize, Serialize};

use super::GroupKey;

/// A function keeps no more calls than this, whatever their times.
const MAX_KEPT: usize = 8 * SLOWEST;

/// One call. Its values are corrected as the means are, and absent if they were not measured.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlowCall {
    /// Which read of the BPF maps found the call. It rises through a run.
    pub interval: u64,
    /// When the call began, as RFC 3339 in UTC and microseconds.
    pub started: String,
    pub pid: u32,
    pub tid: u32,
    /// The thread's name.
    pub thread: String,
    pub wall_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_switches: Option<u64>,
    pub events: BTreeMap<String, u64>,
    /// The values of `--show`.
    #[serde(default, skip_serializing_if = "GroupKey::is_empty")]
    pub keys: GroupKey,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub longest_wait: Option<LongestWait>,
}

/// The longest stretch for which a call's thread was off the CPU for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LongestWait {
    pub ns: u64,
    pub state: WaitState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub syscall: Option<String>,
    #[serde(default, skip_serializing_if = "super::snapshot::is_default")]
    pub page_fault: bool,
    /// From the outermost frame to the one that was running.
    pub stack: Vec<std::sync::Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitState {
    Blocked,
    /// It was waiting for a CPU.
    Runnable,
}

impl SlowCall {
    /// Keeps the calls that are among the slowest from their own interval until now, so that any
    /// two snapshots give the slowest calls between them. There are few such calls unless times
    /// fall steadily, and then only the latest and the slowest of all are kept.
    pub fn prune(calls: &mut Vec<Self>) {
        calls.sort_by_key(|call| Reverse((call.interval, call.wall_ns)));
        let mut later = Vec::new();
        calls.retain(|call| {
            let slower = later.iter().filter(|ns| **ns >= call.wall_ns).count();
            later.extend((slower < SLOWEST).then_some(call.wall_ns));
            slower < SLOWEST
        });
        later.sort_by_key(|ns| Reverse(*ns));
        let mut rank = 0;
        calls.retain(|call| {
            rank += 1;
            rank <= MAX_KEPT - SLOWEST || call.wall_ns >= later[SLOWEST - 1]
        });
    }

    /// The slowest of the calls in `new` that came after all those in `old`, slowest first.
    pub fn since(new: &[Self], old: &[Self]) -> Vec<Self> {
        let last = old.iter().map(|call| call.interval).max();
        let calls = new.iter().filter(|call| Some(call.interval) > last);
        Self::slowest(calls.cloned().collect())
    }

    pub fn slowest(mut calls: Vec<Self>) -> Vec<Self> {
        calls.sort_by_key(|call| Reverse(call.wall_ns));
        calls.truncate(SLOWEST);
        calls
    }

    /// The time of day at which the call began.
    pub fn clock_time(&self) -> &str {
        let time = self.started.split_once('T').map(|(_, time)| time);
        time.unwrap_or(&self.started).trim_end_matches('Z')
    }
}

#[cfg(test)]
mod tests {
    use super::{MAX_KEPT, SlowCall};

    fn run(wall_ns: impl Fn(u64) -> u64) -> (Vec<SlowCall>, Vec<Vec<SlowCall>>) {
        let (mut all, mut snapshots) = (Vec::new(), vec![Vec::new()]);
        for interval in 1..=40 {
            let calls = (0..3).map(|step| SlowCall {
                interval,
                wall_ns: wall_ns(interval * 3 + step),
                ..SlowCall::default()
            });
            let mut kept = snapshots[snapshots.len() - 1].clone();
            kept.extend(calls.clone());
            SlowCall::prune(&mut kept);
            assert!(kept.len() <= MAX_KEPT);
            all.extend(calls);
            snapshots.push(kept);
        }
        (all, snapshots)
    }

    #[test]
    fn any_two_snapshots_give_the_slowest_calls_between_them() {
        let (all, snapshots) = run(|number| number * 7919 % 1009);
        for new in 1..snapshots.len() {
            for old in 0..new {
                let truth = SlowCall::slowest(all[old * 3..new * 3].to_vec());
                assert_eq!(SlowCall::since(&snapshots[new], &snapshots[old]), truth);
            }
        }
    }

    #[test]
    fn when_times_only_fall_the_whole_run_and_the_last_interval_are_still_right() {
        let (all, snapshots) = run(|number| 1000 - number);
        assert_eq!(SlowCall::since(&snapshots[40], &[]), all[..5]);
        assert_eq!(SlowCall::since(&snapshots[40], &snapshots[39]), all[117..]);
    }
}
