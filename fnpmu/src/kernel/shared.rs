//! The state that the budget shares with the BPF programs, in memory that both have mapped.

use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use fnpmu_common::{BusyTime, FunctionId, FunctionState, OverheadMeter};

use super::aya_gaps::MappedArray;
use super::function_states::FunctionStates;
use super::maps::{map_data, take};
use super::monotonic_ns;
use crate::model::HitCosts;

/// Each function's [`FunctionState`], the [`OverheadMeter`], and each CPU's [`BusyTime`].
pub struct SharedState {
    pub(super) functions: FunctionStates,
    meter: MappedArray,
    busy: MappedArray,
}

/// The calls that began in a function's last window.
pub struct WindowCalls {
    pub begun: u64,
    pub still_open: u64,
}

impl SharedState {
    pub(super) fn open(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            functions: FunctionStates::new(take(ebpf, "FUNCTIONS")?)?,
            meter: MappedArray::new::<OverheadMeter>(map_data(ebpf, "OVERHEAD")?)?,
            busy: MappedArray::new::<BusyTime>(map_data(ebpf, "BUSY")?)?,
        })
    }

    fn load(&self, id: FunctionId, field: usize) -> u64 {
        let word = self.functions.word(id, field);
        word.map_or(0, |word| word.load(SeqCst))
    }

    fn store(&self, id: FunctionId, field: usize, value: u64) {
        // A function that gets no room gets no probes either: attaching them reports the error.
        let _ = self.functions.make_room(id);
        if let Some(word) = self.functions.word(id, field) {
            word.store(value, SeqCst);
        }
    }

    /// Measures every call that begins from `from_ns` on, and discards older ones.
    pub fn measure_from(&self, id: FunctionId, from_ns: u64) {
        self.measure_between(id, from_ns, 0);
    }

    /// Measures only the calls that begin between these times, and discards older ones.
    pub fn measure_between(&self, id: FunctionId, from_ns: u64, until_ns: u64) {
        self.store(id, offset_of!(FunctionState, from_ns), from_ns);
        self.store(id, offset_of!(FunctionState, begun), 0);
        self.store(id, offset_of!(FunctionState, ended), 0);
        self.measure_until(id, until_ns);
    }

    /// Ends the window at `until_ns`. Calls that have begun by then are measured to their end.
    pub fn measure_until(&self, id: FunctionId, until_ns: u64) {
        self.store(id, offset_of!(FunctionState, until_ns), until_ns);
    }

    /// Whether a call that began at `start_ns` would be discarded.
    pub fn is_stale(&self, id: FunctionId, start_ns: u64) -> bool {
        start_ns < self.load(id, offset_of!(FunctionState, from_ns))
    }

    pub fn window_calls(&self, id: FunctionId) -> WindowCalls {
        let ended = self.load(id, offset_of!(FunctionState, ended));
        let begun = self.load(id, offset_of!(FunctionState, begun));
        let still_open = begun.saturating_sub(ended);
        WindowCalls { begun, still_open }
    }

    /// What the hits on one function's probes have cost so far, in nanoseconds.
    pub fn spent_on(&self, id: FunctionId) -> u64 {
        self.load(id, offset_of!(FunctionState, spent_ns))
    }

    /// How many calls of a function had no row. For [`FunctionId::NONE`], those of all functions.
    pub fn lost_calls(&self, id: FunctionId) -> u64 {
        self.load(id, offset_of!(FunctionState, lost))
    }

    /// What the hits on all probes have cost so far.
    pub fn spent_ns(&self) -> u64 {
        let word = self.meter.word(0, offset_of!(OverheadMeter, spent_ns));
        word.load(SeqCst)
    }

    /// Whether a probe has been hit, or a probed thread has ended, since the last call.
    pub fn take_activity(&self) -> bool {
        let word = self.meter.word(0, offset_of!(OverheadMeter, was_active));
        word.swap(0, SeqCst) != 0
    }

    /// The CPU time of the threads that have hit a probe, up to this very moment.
    /// [`super::process_cpu_ns`] lags by up to a tick, which is longer than most windows.
    pub fn busy_ns(&self) -> u64 {
        let states = (0..self.busy.length()).map(|cpu| self.busy.word(cpu, 0).load(SeqCst));
        let used = states.filter(|state| *state != 0);
        used.map(|state| BusyTime::read(state, monotonic_ns()))
            .fold(0, u64::wrapping_add)
    }

    /// Sets what the meter charges for a hit. With zeros, nothing is metered.
    pub fn set_hit_costs(&self, costs: HitCosts) {
        // The weight of an emulated hit switches the meter on, so it is written last.
        for (field, cost_ns) in [
            (offset_of!(OverheadMeter, uretprobe_ns), costs.uretprobe),
            (offset_of!(OverheadMeter, stepped_ns), costs.stepped),
            (offset_of!(OverheadMeter, emulated_ns), costs.emulated),
        ] {
            let weight_ns = cost_ns * u64::from(OverheadMeter::SAMPLING);
            self.meter.word(0, field).store(weight_ns, SeqCst);
        }
    }

    /// Makes the [`Alarm`] readable when [`Self::spent_ns`] reaches `spent_ns`.
    pub fn set_alarm(&self, spent_ns: u64) {
        let word = self.meter.word(0, offset_of!(OverheadMeter, alarm_ns));
        word.store(spent_ns, SeqCst);
    }
}

/// A descriptor by which the BPF programs wake the budget's thread.
pub struct Alarm(pub(super) RingBuf<MapData>);

impl Alarm {
    pub fn clear(&mut self) {
        while self.0.next().is_some() {}
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
