//! The maps. The daemon finds them by these names.

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::btf_maps::{self, ArrayOfMaps};
use aya_ebpf::macros::{btf_map, map};
use aya_ebpf::maps::{Array, HashMap, PerfEventArray, ProgramArray, RingBuf};
use fnpmu_common::{
    COUNT_BUCKETS, CachedFrame, Chunk, ChunkKey, Control, CpuMeter, DeepKey, Fiber, Frame,
    FunctionState, Goroutine, GoroutineKey, GroupId, KeySettings, Operands, OverheadMeter,
    OwnedKey, PidNamespace, RegionKey, RegionStack, Row, RowKey, Settings, Site, SlowKey, Slowest,
    SuspendedKey, TableId, Thread, Value, ValueKey, Window, Word,
};

use crate::keys::KeyState;

/// The loader writes these. Read them with [`setting!`], or the compiler assumes the zeros.
#[unsafe(no_mangle)]
pub static SETTINGS: Settings = Settings {
    events: 0,
    arm64: 0,
    old_read_helper: 0,
    filtered: 0,
    times_waits: 0,
    switch_counts: 0,
    owner: 0,
    hook_seat: 0,
    pid_namespace: PidNamespace {
        device: 0,
        inode: 0,
    },
    keys: KeySettings {
        max_groups: 0,
        grouping: 0,
        shown: 0,
        has_sources: 0,
        has_results: 0,
        keeps_waits: 0,
        has_kernel_types: 0,
        seed: 0,
    },
};

macro_rules! setting {
    ($($field:tt)+) => {
        // SAFETY: the pointer is to a field of a static.
        unsafe { core::ptr::read_volatile(&raw const $crate::maps::SETTINGS.$($field)+) }
    };
}
pub(crate) use setting;

/// A map's definition. It is `Sync` whatever the values are, since those live in the kernel.
#[repr(transparent)]
pub struct Shared<M>(pub M);

// SAFETY: the static is only the map's definition. Its values live in the kernel.
unsafe impl<M> Sync for Shared<M> {}

/// A hash map that the daemon may share among several copies of the programs.
pub type Pooled<K, V> = Shared<HashMap<OwnedKey<K>, V>>;

/// A hash map whose elements are allocated as needed. Only its buckets, of 16 bytes for each of
/// `limit`, are allocated at once (`htab_map_alloc` in kernel/bpf/hashtab.c).
const fn hash<K, V>(limit: u32) -> Pooled<K, V> {
    Shared(HashMap::with_max_entries(limit, BPF_F_NO_PREALLOC))
}

const fn array<V>(length: u32) -> Shared<Array<V>> {
    Shared(Array::with_max_entries(length, 0))
}

/// The probed threads by task pointer, which is what the scheduler's tracepoint passes.
#[map]
pub static THREADS: Pooled<u64, Thread> = hash(1 << 16);
/// How many keys of `THREADS` have each hash.
#[map]
pub static THREAD_HASHES: Shared<Array<Word>> = array(1 << HASH_BITS);
pub const HASH_BITS: u32 = 13;
/// For each hash, a bit for each seat that has such a thread. The switch hook skips other tasks with
/// no helper call, since an array look-up is inlined (`array_map_gen_lookup` in
/// kernel/bpf/arraymap.c). All seats of the hook share this map and the next two.
#[map]
pub static HOOK_FILTER: Shared<Array<Word>> = array(1 << HASH_BITS);
/// A bit for each seat that follows switches now.
#[map]
pub static HOOK_FOLLOWERS: Shared<Array<Word>> = array(1);
/// Each seat's `fnpmu_switch`, and after all of those each seat's `fnpmu_passed_switch`.
#[map]
pub static HOOK_PROGRAMS: ProgramArray =
    ProgramArray::with_max_entries(2 * Settings::HOOK_SEATS, 0);
/// The PIDs of the target's processes.
#[map]
pub static PROCESSES: Pooled<u32, u8> = hash(1 << 14);
#[map]
pub static GOROUTINES: Pooled<GoroutineKey, Goroutine> = hash(1 << 16);
#[map]
pub static FIBERS: Pooled<GoroutineKey, Fiber> = hash(1 << 15);
#[map]
pub static DEEP: Pooled<DeepKey, Frame> = hash(1 << 16);
#[map]
pub static SUSPENDED: Pooled<SuspendedKey, Frame> = hash(1 << 16);
#[map]
pub static ROWS: Pooled<RowKey, Row> = hash(1 << 17);
#[map]
pub static REGION_STACKS: Pooled<RegionKey, RegionStack> = hash(1 << 15);
#[map]
pub static SLOWEST: Pooled<SlowKey, Slowest> = hash(1 << 15);
/// The id of each pair of markers, by `Probe::pair_key`.
#[map]
pub static PAIRS: Pooled<u32, u32> = hash(1 << 16);
/// The threads that file-wide probes skip, by serial number. An exec gives a thread a new serial.
#[map]
pub static UNSELECTED: Pooled<u64, u8> = hash(1 << 16);
/// The tail calls that can happen: the `Probe::entry` of the caller and of the callee.
#[map]
pub static TAIL_CALLS: Pooled<[u32; 2], u8> = hash(1 << 16);

// The maps whose names begin with `KEY_` are in no pool. The loader sizes them for a target's keys.
#[map]
pub static KEY_STATES: Pooled<u64, KeyState> = hash(1);
/// A zeroed one to insert.
#[map]
pub static KEY_ZEROS: Shared<Array<KeyState>> = array(1);
#[map]
pub static KEY_VALUES: Pooled<ValueKey, Value> = hash(1);
#[map]
pub static KEY_GROUPS: Pooled<GroupId, Value> = hash(1);
/// The table of mappings of each PID, and of each task that has inherited one.
#[map]
pub static KEY_SPACES: Pooled<u64, TableId> = hash(1);
#[map]
pub static KEY_TABLES: Pooled<ChunkKey, Chunk> = hash(1);
#[map]
pub static KEY_FRAMES: Shared<Array<CachedFrame>> = array(1);
#[map]
pub static KEY_OPERANDS: Shared<Array<Operands>> = array(1);

/// The sites that cookies refer to. An entry is written once, before any probe has its index.
#[map]
pub static SITES: Shared<Array<Site>> = array(Site::LIMIT);
#[map]
pub static CONTROL: Shared<Array<Control>> = array(1);
/// The pages of [`FunctionState`]s. Both look-ups are inlined (`array_of_map_gen_lookup` in
/// kernel/bpf/arraymap.c).
#[btf_map]
pub static FUNCTIONS: ArrayOfMaps<FunctionPage, { FunctionState::PAGES as usize }> =
    ArrayOfMaps::new();
/// A [`FunctionState`] as an array. Linux 6.1 takes a page that the daemon makes without BTF only if
/// this is no struct (`timer_off` in `bpf_map_meta_equal`, kernel/bpf/map_in_map.c).
pub type FunctionWords = [Word; size_of::<FunctionState>() / size_of::<Word>()];
type FunctionPage = btf_maps::Array<
    FunctionWords,
    { FunctionState::PER_PAGE as usize },
    { BPF_F_MMAPABLE as usize },
>;
#[map]
pub static OVERHEAD: Shared<Array<OverheadMeter>> =
    Shared(Array::with_max_entries(1, BPF_F_MMAPABLE));
#[map]
pub static CPU_METERS: Shared<Array<CpuMeter>> =
    Shared(Array::with_max_entries(CpuMeter::CPUS, BPF_F_MMAPABLE));
#[map]
pub static WINDOW: Shared<Array<Window>> = Shared(Array::with_max_entries(1, BPF_F_MMAPABLE));
/// Wakes the daemon when the meter reaches its alarm. The records say nothing.
#[map]
pub static ALARMS: RingBuf = RingBuf::with_byte_size(4096, 0);
/// Histograms of an event's count per call, by function id and event index.
#[map]
pub static HISTOGRAMS: Pooled<[u32; 2], [Word; COUNT_BUCKETS]> = hash(1 << 15);

/// Holds the last serial number that was given out.
#[map]
pub static SERIAL: Shared<Array<Word>> = array(1);
/// A zeroed value to insert, since values are too big for the stack. A thread is the biggest.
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
