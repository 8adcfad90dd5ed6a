//! The maps. The daemon finds them by these names.

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerfEventArray, RingBuf};
use fnpmu_common::{
    BUCKETS, BusyTime, Control, DeepKey, Frame, FunctionId, Gate, Goroutine, GoroutineKey, Meter,
    ParkKey, Passage, Row, RowKey, Settings, SlowKey, Slowest, Thread, Word,
};

/// Written by the loader. Read it with [`setting!`], or the compiler assumes these values.
#[unsafe(no_mangle)]
pub static SETTINGS: Settings = Settings {
    events: 0,
    arm64: 0,
    old_read_helper: 0,
    filtered: 0,
    pid_namespace: [0; 2],
};

macro_rules! setting {
    ($($field:tt)+) => {
        // SAFETY: the pointer is to a field of a static.
        unsafe { core::ptr::read_volatile(&raw const $crate::maps::SETTINGS.$($field)+) }
    };
}
pub(crate) use setting;

/// A map that only programs and system calls touch, and so may be a static whatever it holds.
#[repr(transparent)]
pub struct Shared<M>(pub M);

// SAFETY: the static is only the map's definition. Its values live in the kernel.
unsafe impl<M> Sync for Shared<M> {}

/// Allocated as needed, so a limit costs only its bucket of 16 bytes.
const fn hash<K, V>(limit: u32) -> Shared<HashMap<K, V>> {
    Shared(HashMap::with_max_entries(limit, BPF_F_NO_PREALLOC))
}

const fn array<V>(length: u32) -> Shared<Array<V>> {
    Shared(Array::with_max_entries(length, 0))
}

/// By task pointer, which is what the scheduler's tracepoint passes.
#[map]
pub static THREADS: Shared<HashMap<u64, Thread>> = hash(1 << 16);
/// How many keys of `THREADS` have each hash. It lets the switch hook pass over other tasks with
/// no call, since look-ups in an array are compiled inline.
#[map]
pub static SIEVE: Shared<Array<Word>> = array(1 << SIEVE_BITS);
pub const SIEVE_BITS: u32 = 13;
#[map]
pub static GOROUTINES: Shared<HashMap<GoroutineKey, Goroutine>> = hash(1 << 16);
#[map]
pub static DEEP: Shared<HashMap<DeepKey, Frame>> = hash(1 << 16);
#[map]
pub static PARKED: Shared<HashMap<ParkKey, Frame>> = hash(1 << 16);
#[map]
pub static ROWS: Shared<HashMap<RowKey, Row>> = hash(1 << 17);
#[map]
pub static PASSAGES: Shared<HashMap<RowKey, Passage>> = hash(1 << 15);
#[map]
pub static SLOWEST: Shared<HashMap<SlowKey, Slowest>> = hash(1 << 15);
/// The function number of each pair of markers.
#[map]
pub static PAIRS: Shared<HashMap<u32, u32>> = hash(1 << 13);
/// By thread serial number, so that an exec, which renews it, ends the verdict at once.
#[map]
pub static UNSELECTED: Shared<HashMap<u64, u8>> = hash(1 << 16);
/// Pairs of entries: caller and callee.
#[map]
pub static TAIL_CALLS: Shared<HashMap<[u32; 2], u8>> = hash(1 << 16);

#[map]
pub static CONTROL: Shared<Array<Control>> = array(1);
#[map]
pub static GATES: Shared<Array<Gate>> =
    Shared(Array::with_max_entries(FunctionId::LIMIT, BPF_F_MMAPABLE));
#[map]
pub static METER: Shared<Array<Meter>> = Shared(Array::with_max_entries(1, BPF_F_MMAPABLE));
#[map]
pub static BUSY: Shared<Array<BusyTime>> =
    Shared(Array::with_max_entries(BusyTime::CPUS, BPF_F_MMAPABLE));
/// Only wakes the daemon. Its records say nothing.
#[map]
pub static ALARMS: RingBuf = RingBuf::with_byte_size(4096, 0);
/// By function and event.
#[map]
pub static HISTOGRAMS: Shared<HashMap<[u32; 2], [Word; BUCKETS]>> = hash(1 << 15);
/// Calls for which there was no room even to count a drop: by function, and at 0 their sum.
#[map]
pub static LOST: Shared<Array<Word>> = array(FunctionId::LIMIT);
#[map]
pub static SERIAL: Shared<Array<Word>> = array(1);
/// The source of new values, which are too big for the stack. A thread is the biggest.
#[map]
pub static ZEROS: Shared<Array<Thread>> = array(1);

/// One array for each event, indexed by CPU.
macro_rules! counters {
    ($($name:ident = $event:literal)*) => {
        $(#[map] static $name: PerfEventArray<u32> = PerfEventArray::new(0);)*

        #[inline(always)]
        pub fn counters(event: usize) -> Option<&'static PerfEventArray<u32>> {
            match event {
                $($event => Some(&$name),)*
                _ => None,
            }
        }
    };
}
counters!(COUNTERS0 = 0 COUNTERS1 = 1 COUNTERS2 = 2 COUNTERS3 = 3 COUNTERS4 = 4 COUNTERS5 = 5 COUNTERS6 = 6 COUNTERS7 = 7);
