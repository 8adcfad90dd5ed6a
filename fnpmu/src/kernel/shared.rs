//! The state that the budget shares with the BPF programs, in memory that both have mapped.

use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use fnpmu_common::{CpuMeter, FunctionId, FunctionState, OverheadMeter, Window};

use super::aya_gaps::MappedArray;
use super::function_states::FunctionStates;
use super::maps::{map_data, take};
use super::monotonic_ns;
use crate::budget::{FunctionMeter, PidClass};
use crate::model::{HitCosts, Level};

/// Each function's [`FunctionState`], the [`Window`], the [`OverheadMeter`] and each [`CpuMeter`].
pub struct SharedState {
    pub(super) functions: FunctionStates,
    window: MappedArray,
    meter: MappedArray,
    cpu_meters: MappedArray,
}

/// What a target pays on this machine, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Prices {
    pub hit: HitCosts,
    /// What a hit costs more when the CPU has had none for a while.
    pub cold: u64,
    pub switch: SwitchPrices,
}

/// What the switch hook adds to one context switch, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SwitchPrices {
    /// Neither thread has hit a probe.
    pub stranger: u64,
    pub between_calls: u64,
    pub in_call: u64,
}

impl SharedState {
    pub(super) fn open(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            functions: FunctionStates::new(take(ebpf, "FUNCTIONS")?)?,
            meter: MappedArray::new::<OverheadMeter>(map_data(ebpf, "OVERHEAD")?)?,
            window: MappedArray::new::<Window>(map_data(ebpf, "WINDOW")?)?,
            cpu_meters: MappedArray::new::<CpuMeter>(map_data(ebpf, "CPU_METERS")?)?,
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

    /// Discards the calls of a function that have begun by now.
    pub fn discard_open_calls(&self, id: FunctionId) {
        self.store(id, offset_of!(FunctionState, from_ns), monotonic_ns());
    }

    /// Sets which calls of a function are measured or counted. Only a budget needs them tallied.
    pub fn set_level(&self, id: FunctionId, level: Level, is_budgeted: bool) {
        let field = offset_of!(FunctionState, flags);
        let windowed = FunctionState::WINDOWED | FunctionState::WAS_WINDOWED;
        let flags = match level {
            Level::Full => self.load(id, field) & FunctionState::WAS_WINDOWED,
            Level::Counted => windowed | FunctionState::COUNTED,
            Level::Sampled => windowed,
        };
        let tallied = if is_budgeted {
            FunctionState::TALLIED
        } else {
            0
        };
        self.store(id, field, flags | tallied);
    }

    /// Makes the state of a retired id fit for another function.
    pub fn reset(&self, id: FunctionId) {
        self.store(id, offset_of!(FunctionState, flags), 0);
    }

    /// Opens the window in these processes, or closes it.
    pub fn admit(&self, processes: Option<PidClass>) {
        let store = |field, value| self.window.word(0, field).store(value, SeqCst);
        store(offset_of!(Window, remainder), Window::CLOSED);
        if let Some(PidClass { divisor, remainder }) = processes {
            store(offset_of!(Window, divisor), divisor.into());
            store(offset_of!(Window, opened_ns), monotonic_ns());
            store(offset_of!(Window, remainder), remainder.into());
        }
    }

    /// Says whether the hooks follow all switches from now on.
    pub fn set_hooked(&self, is_hooked: bool) {
        let since_ns = if is_hooked {
            monotonic_ns()
        } else {
            Window::CLOSED
        };
        let word = self.window.word(0, offset_of!(Window, hooked_ns));
        word.store(since_ns, SeqCst);
    }

    /// Whether a call that began at `start_ns` would be discarded.
    pub fn is_stale(&self, id: FunctionId, start_ns: u64) -> bool {
        start_ns < self.load(id, offset_of!(FunctionState, from_ns))
    }

    pub fn meter(&self, id: FunctionId) -> FunctionMeter {
        FunctionMeter {
            // This is read first, so that no call seems to have ended before it began.
            ended: self.load(id, offset_of!(FunctionState, ended)),
            begun: self.load(id, offset_of!(FunctionState, begun)),
            counted: self.load(id, offset_of!(FunctionState, counted)),
            entries_ns: self.load(id, offset_of!(FunctionState, entries_ns)),
            others_ns: self.load(id, offset_of!(FunctionState, others_ns)),
            shared_hits: self.load(id, offset_of!(FunctionState, shared_hits)),
            cut: self.load(id, offset_of!(FunctionState, cut)),
        }
    }

    /// How many calls of a function had no row. For [`FunctionId::NONE`], those of all functions.
    pub fn lost_calls(&self, id: FunctionId) -> u64 {
        self.load(id, offset_of!(FunctionState, lost))
    }

    /// See [`FunctionState::groups`].
    pub fn groups(&self, id: FunctionId) -> u64 {
        self.load(id, offset_of!(FunctionState, groups))
    }

    /// Gives back the room of values or rows of groups that have been deleted.
    pub fn release_groups(&self, id: FunctionId, count: u64) {
        if let Some(word) = self.functions.word(id, offset_of!(FunctionState, groups)) {
            word.fetch_sub(count, SeqCst);
        }
    }

    /// What the target has paid for hits and context switches, with or without a budget.
    pub fn paid_ns(&self) -> u64 {
        let spent = |cpu| self.cpu_meters.word(cpu, offset_of!(CpuMeter, spent_ns));
        let cpus = 0..self.cpu_meters.length();
        cpus.map(|cpu| spent(cpu).load(SeqCst)).sum()
    }

    /// The part of [`Self::paid_ns`] that was paid under a budget.
    pub fn metered_ns(&self) -> u64 {
        let word = self.meter.word(0, offset_of!(OverheadMeter, spent_ns));
        word.load(SeqCst)
    }

    /// Whether a probe has been hit, or a probed thread has ended, since the last call.
    pub fn take_activity(&self) -> bool {
        let word = self.meter.word(0, offset_of!(OverheadMeter, was_active));
        word.swap(0, SeqCst) != 0
    }

    /// Sets what the meters charge. Each hit is `crowding` times as dear as in `prices`.
    pub fn set_prices(&self, prices: Prices, crowding: f64) {
        let more = (prices.hit.emulated as f64 * (crowding - 1.0)) as u64;
        for (field, price_ns) in [
            (
                offset_of!(OverheadMeter, uretprobe_ns),
                prices.hit.uretprobe + more,
            ),
            (
                offset_of!(OverheadMeter, stepped_ns),
                prices.hit.stepped + more,
            ),
            (
                offset_of!(OverheadMeter, emulated_ns),
                prices.hit.emulated + more,
            ),
            (offset_of!(OverheadMeter, cold_ns), prices.cold),
            (
                offset_of!(OverheadMeter, passed_switch_ns),
                prices.switch.stranger,
            ),
            (
                offset_of!(OverheadMeter, switch_ns),
                prices.switch.between_calls,
            ),
            (
                offset_of!(OverheadMeter, switch_in_call_ns),
                prices.switch.in_call,
            ),
        ] {
            self.meter.word(0, field).store(price_ns, SeqCst);
        }
    }

    pub fn set_budgeted(&self, is_budgeted: bool) {
        let word = self.meter.word(0, offset_of!(OverheadMeter, is_budgeted));
        word.store(is_budgeted.into(), SeqCst);
    }

    /// Makes the [`Alarm`] readable when [`Self::metered_ns`] reaches `spent_ns`.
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
