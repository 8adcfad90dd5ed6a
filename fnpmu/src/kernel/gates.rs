//! The gates and the meter, in memory that the daemon shares with the programs.

#![expect(unsafe_code, reason = "the maps are mapped into this process")]

use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, ensure};
use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use fnpmu_common::{BusyTime, FunctionId, Gate, Meter};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::monotonic_ns;
use super::table::map_data;

/// An array map as words.
struct Words(&'static [AtomicU64]);

impl Words {
    fn map<V>(ebpf: &Ebpf, name: &str) -> Result<Self> {
        let map = map_data(ebpf, name)?;
        let info = map.info()?;
        ensure!(
            info.value_size() as usize == size_of::<V>(),
            "the BPF object is out of date: run `cargo xtask ebpf`"
        );
        let bytes = info.max_entries() as usize * size_of::<V>();
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping is new, aligned and `bytes` long. It lasts until `drop`, and no
        // reference outlives `self`.
        Ok(Self(unsafe {
            let start = mmap(
                ptr::null_mut(),
                bytes,
                access,
                MapFlags::SHARED,
                map.fd(),
                0,
            )?;
            std::slice::from_raw_parts(start.cast(), bytes / size_of::<u64>())
        }))
    }

    fn at(&self, byte: usize) -> &AtomicU64 {
        &self.0[byte / size_of::<u64>()]
    }
}

impl Drop for Words {
    fn drop(&mut self) {
        // SAFETY: it is this value's own mapping, and nothing borrows from it.
        let _ = unsafe { munmap(self.0.as_ptr().cast_mut().cast(), size_of_val(self.0)) };
    }
}

pub struct Gates {
    gates: Words,
    meter: Words,
    busy: Words,
}

impl Gates {
    pub(super) fn open(ebpf: &Ebpf) -> Result<Self> {
        Ok(Self {
            gates: Words::map::<Gate>(ebpf, "GATES")?,
            meter: Words::map::<Meter>(ebpf, "METER")?,
            busy: Words::map::<BusyTime>(ebpf, "BUSY")?,
        })
    }

    fn word(&self, function: FunctionId, field: usize) -> &AtomicU64 {
        self.gates
            .at(function.0 as usize * size_of::<Gate>() + field)
    }

    /// Measures every call that begins from `from_ns` on, and discards older ones.
    pub fn open_for_good(&self, function: FunctionId, from_ns: u64) {
        self.open_between(function, from_ns, 0);
    }

    /// Measures only the calls that begin between these times, and discards older ones.
    pub fn open_between(&self, function: FunctionId, from_ns: u64, until_ns: u64) {
        self.word(function, offset_of!(Gate, from_ns))
            .store(from_ns, SeqCst);
        self.word(function, offset_of!(Gate, begun))
            .store(0, SeqCst);
        self.word(function, offset_of!(Gate, over)).store(0, SeqCst);
        self.shut_at(function, until_ns);
    }

    /// Calls that have begun by then are still measured to their end.
    pub fn shut_at(&self, function: FunctionId, until_ns: u64) {
        self.word(function, offset_of!(Gate, until_ns))
            .store(until_ns, SeqCst);
    }

    /// Whether a call that began at `start_ns` would be discarded.
    pub fn is_stale(&self, function: FunctionId, start_ns: u64) -> bool {
        start_ns < self.word(function, offset_of!(Gate, from_ns)).load(SeqCst)
    }

    /// Of the calls in the last window: how many have begun, and how many are still open.
    pub fn calls(&self, function: FunctionId) -> (u64, u64) {
        let over = self.word(function, offset_of!(Gate, over)).load(SeqCst);
        let begun = self.word(function, offset_of!(Gate, begun)).load(SeqCst);
        (begun, begun.saturating_sub(over))
    }

    pub fn spent_on(&self, function: FunctionId) -> u64 {
        self.word(function, offset_of!(Gate, spent_ns)).load(SeqCst)
    }

    pub fn spent_ns(&self) -> u64 {
        self.meter.at(offset_of!(Meter, spent_ns)).load(SeqCst)
    }

    /// The CPU time of the threads that have hit a probe, up to this very moment. A process's
    /// own clock lags by up to a scheduler tick, which is longer than most windows.
    pub fn busy_ns(&self) -> u64 {
        let states = self
            .busy
            .0
            .iter()
            .step_by(size_of::<BusyTime>() / size_of::<u64>());
        let used = states
            .map(|state| state.load(SeqCst))
            .filter(|state| *state != 0);
        used.map(|state| BusyTime::read(state, monotonic_ns()))
            .fold(0, u64::wrapping_add)
    }

    /// The prices of a hit: emulated, stepped, and a uretprobe. With zeros, nothing is metered.
    pub fn set_prices(&self, prices_ns: [u64; 3]) {
        for (index, price) in prices_ns.into_iter().enumerate().rev() {
            let field = offset_of!(Meter, weights_ns) + index * size_of::<u64>();
            self.meter
                .at(field)
                .store(price * u64::from(Meter::SAMPLING), SeqCst);
        }
    }

    pub fn set_alarm(&self, spent_ns: u64) {
        self.meter
            .at(offset_of!(Meter, alarm_ns))
            .store(spent_ns, SeqCst);
    }
}

/// Readable once the meter has reached its alarm.
pub struct Alarm(RingBuf<MapData>);

impl Alarm {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let map = ebpf
            .take_map("ALARMS")
            .context("the BPF object has no map ALARMS")?;
        Ok(Self(map.try_into()?))
    }

    pub fn clear(&mut self) {
        while self.0.next().is_some() {}
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
