//! The processes that guards have stopped, until they are continued.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fnpmu_common::guard::StopRecord;
use procfs::process::Status;
use rustix::process::{Pid, Signal, kill_process};

use super::arming::Arming;
use crate::kernel::status;

/// A thread that has not stopped after this long has not run either. SIGCONT cancels its stop.
const STOP_TIME: Duration = Duration::from_secs(1);
const STOP_POLL: Duration = Duration::from_micros(100);

/// Continues the processes when it is dropped, also by a panic.
pub struct Stopped<'a> {
    pub records: Vec<StopRecord>,
    arming: &'a Arming,
}

impl<'a> Stopped<'a> {
    /// Takes records until each of their threads has stopped and there are no more. A stopped
    /// process then has no record left that SIGCONT could overtake.
    pub fn gather(arming: &'a Arming, mut next: impl FnMut() -> Option<StopRecord>) -> Self {
        let records = Vec::new();
        let mut stopped = Self { records, arming };
        let deadline = Instant::now() + STOP_TIME;
        while let Some(record) = next() {
            stopped.records.push(record);
            // The kernel may send the signal a moment after the record (`bpf_send_signal_common`
            // in kernel/trace/bpf_trace.c).
            while status(record.thread).is_some_and(|it| runs(&it)) && Instant::now() < deadline {
                sleep(STOP_POLL);
            }
        }
        stopped
    }
}

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        let mut threads = BTreeMap::<_, Vec<_>>::new();
        for record in &self.records {
            let statuses = threads.entry(record.hit.pid).or_default();
            statuses.extend(status(record.thread));
        }
        for (pid, statuses) in threads {
            let Some(pid) = Pid::from_raw(pid as i32) else {
                continue;
            };
            for signal in signals_to_resume(&statuses) {
                let _ = kill_process(pid, signal);
            }
        }
        self.arming.finish_stops(self.records.len() as u64);
    }
}

fn runs(status: &Status) -> bool {
    !status.state.starts_with(['T', 't', 'Z', 'X'])
}

/// The signals that leave a process as it would be had no guard stopped these threads of it.
///
/// A guard signals a thread, and `kill` the whole process. A signal to a stopped process stays
/// pending, and SIGCONT discards it if it is one that stops (`prepare_signal` in kernel/signal.c).
fn signals_to_resume(threads: &[Status]) -> Vec<Signal> {
    let has = |set: u64, signal: Signal| set >> (signal.as_raw() - 1) & 1 == 1;
    let is_pending = |signal: &Signal| threads.iter().any(|it| has(it.shdpnd, *signal));
    let was_overtaken = |it: &Status| it.state.starts_with('T') && has(it.sigpnd, Signal::STOP);
    if is_pending(&Signal::STOP) || !threads.is_empty() && threads.iter().all(was_overtaken) {
        return Vec::new();
    }
    let from_terminal = [Signal::TSTP, Signal::TTIN, Signal::TTOU].into_iter();
    let again = from_terminal.filter(is_pending);
    [Signal::CONT].into_iter().chain(again).collect()
}
