//! [`Kernel`], on BPF helpers and maps.

use core::arch::asm;
use core::cell::Cell;
use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr;

use aya_ebpf::bindings::{BPF_F_CURRENT_CPU, BPF_NOEXIST, bpf_perf_event_value, bpf_pidns_info};
use aya_ebpf::helpers::generated as bpf;
use aya_ebpf::maps::{Array, HashMap};
use fnpmu_common::{
    Clock, Control, Cookie, DeepKey, DropReason, Ending, Frame, FunctionId, Gate, Goroutine,
    GoroutineKey, Kernel, ParkKey, Passage, Reading, Row, RowKey, SlowKey, Slowest, Stack, Thread,
    Word,
};

use crate::maps::{self, Shared, setting};
use crate::{registers, routines};

#[derive(Clone, Copy)]
pub struct Bpf;

impl<K, V> Shared<HashMap<K, V>> {
    #[inline(always)]
    pub fn find(&self, key: K) -> Option<&'static V> {
        // SAFETY: a value stays allocated while a program runs, and is changed only through cells.
        self.0.get_ptr(key).map(|value| unsafe { &*value })
    }

    #[inline(always)]
    pub fn create(&self, key: K) -> Option<&'static V> {
        const { assert!(size_of::<V>() <= size_of::<Thread>()) };
        // SAFETY: it is big enough, and all zeros is a valid value of every map.
        let zeros = unsafe { &*maps::ZEROS.0.get_ptr(0)?.cast::<V>() };
        // It fails if another thread has been quicker, or if the map is full.
        let _ = self.0.insert(&key, zeros, BPF_NOEXIST.into());
        self.find(key)
    }

    #[inline(always)]
    pub fn find_or_create(&self, key: K) -> Option<&'static V>
    where
        K: Copy,
    {
        self.find(key).or_else(|| self.create(key))
    }

    /// It is no failure if the daemon has removed the value already.
    #[inline(always)]
    fn delete(&self, key: K) {
        let _ = self.0.remove(key);
    }
}

/// Adds atomically, and returns the value from before.
#[inline(always)]
pub fn fetch_add(word: &Word, mut value: u64) -> u64 {
    // SAFETY: a word is an aligned cell.
    unsafe {
        asm!("{0} = atomic_fetch_add((u64 *)({1} + 0), {0})", inout(reg) value, in(reg) word);
    }
    value
}

impl Shared<Array<Word>> {
    /// Returns the value from before.
    #[inline(always)]
    pub fn increment(&self, index: u32) -> Option<u64> {
        Some(fetch_add(self.0.get(index)?, 1))
    }
}

#[inline(always)]
fn sieve(task: u64) -> Option<&'static Word> {
    let hash = task.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - maps::SIEVE_BITS);
    maps::SIEVE.0.get(hash as u32)
}

/// False if the task has never hit a probe.
#[inline(always)]
pub fn may_be_probed(task: u64) -> bool {
    sieve(task).is_none_or(|count| count.get() != 0)
}

impl Kernel for Bpf {
    #[inline(always)]
    fn events(self) -> usize {
        setting!(events) as usize
    }

    #[inline(always)]
    fn control(self) -> Option<&'static Control> {
        maps::CONTROL.0.get(0)
    }

    #[inline(always)]
    fn gate(self, function: FunctionId) -> Option<&'static Gate> {
        maps::GATES.0.get(function.0)
    }

    #[inline(always)]
    fn bin_event(self, function: FunctionId, event: usize, count: u64) {
        routines::bin_event(function.0, event as u32, count);
    }

    #[inline(always)]
    fn add(self, word: &Word, amount: u64) {
        fetch_add(word, amount);
    }

    #[inline(always)]
    fn tail_calls(self, caller: Cookie, callee: Cookie) -> bool {
        maps::TAIL_CALLS
            .find([caller.entry(), callee.entry()])
            .is_some()
    }

    #[inline(always)]
    fn is_unselected(self, thread: u64) -> bool {
        setting!(filtered) != 0 && maps::UNSELECTED.find(thread).is_some()
    }

    #[inline(always)]
    fn now_ns(self) -> u64 {
        // SAFETY: the helper takes no arguments.
        unsafe { bpf::bpf_ktime_get_ns() }
    }

    #[inline(always)]
    fn cpu(self) -> u64 {
        // SAFETY: the helper takes no arguments.
        u64::from(unsafe { bpf::bpf_get_smp_processor_id() })
    }

    #[inline(always)]
    fn counter(self, event: usize) -> Option<u64> {
        let map = ptr::from_ref(maps::counters(event)?).cast_mut().cast();
        let cpu = BPF_F_CURRENT_CPU;
        if setting!(old_read_helper) != 0 {
            // SAFETY: `map` is a perf-event array.
            let count = unsafe { bpf::bpf_perf_event_read(map, cpu) };
            // This helper returns its error number in place of the count.
            return (count < -4095i64 as u64).then_some(count);
        }
        let mut value = MaybeUninit::<bpf_perf_event_value>::uninit();
        let size = size_of::<bpf_perf_event_value>() as u32;
        // SAFETY: `map` is a perf-event array, and the helper fills all of `value`.
        unsafe {
            let result = bpf::bpf_perf_event_read_value(map, cpu, value.as_mut_ptr(), size);
            (result == 0).then(|| value.assume_init_ref().counter)
        }
    }

    #[inline(always)]
    fn serial(self) -> u64 {
        maps::SERIAL.increment(0).unwrap_or(0) + 1
    }

    #[inline(always)]
    fn task(self) -> u64 {
        // SAFETY: the helper takes no arguments.
        unsafe { bpf::bpf_get_current_task() }
    }

    #[inline(always)]
    fn ids(self) -> (u32, u32) {
        let inode = setting!(pid_namespace[1]);
        if inode == 0 {
            let ids = aya_ebpf::helpers::bpf_get_current_pid_tgid();
            return ((ids >> 32) as u32, ids as u32);
        }
        let device = setting!(pid_namespace[0]);
        let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
        let size = size_of::<bpf_pidns_info>() as u32;
        // SAFETY: `ids` has that size. On failure the helper zeroes it.
        unsafe { bpf::bpf_get_ns_current_pid_tgid(device, inode, &raw mut ids, size) };
        (ids.tgid, ids.pid)
    }

    #[inline(always)]
    fn name(self, name: &Cell<[u8; 16]>) {
        // SAFETY: the buffer has that size.
        unsafe { bpf::bpf_get_current_comm(name.as_ptr().cast(), size_of_val(name) as u32) };
    }

    #[inline(always)]
    fn return_address_at(self, sp: u64) -> Option<u64> {
        registers::return_address_at(sp)
    }

    #[inline(always)]
    fn set_busy(self, is_busy: bool) {
        routines::set_busy(is_busy.into());
    }

    #[inline(always)]
    fn thread(self, task: u64) -> Option<&'static Thread> {
        maps::THREADS.find(task)
    }

    #[inline(always)]
    fn create_thread(self, task: u64) -> Option<&'static Thread> {
        let thread = maps::THREADS.create(task)?;
        fetch_add(sieve(task)?, 1);
        self.set_busy(true);
        Some(thread)
    }

    #[inline(always)]
    fn remove_thread(self, task: u64) {
        maps::THREADS.delete(task);
        self.set_busy(false);
        if let Some(count) = sieve(task) {
            fetch_add(count, 1u64.wrapping_neg());
        }
    }

    #[inline(always)]
    fn goroutine(self, key: GoroutineKey) -> Option<&'static Goroutine> {
        maps::GOROUTINES.find(key)
    }

    #[inline(always)]
    fn create_goroutine(self, key: GoroutineKey) -> Option<&'static Goroutine> {
        maps::GOROUTINES.create(key)
    }

    #[inline(always)]
    fn remove_goroutine(self, key: GoroutineKey) {
        maps::GOROUTINES.delete(key);
    }

    #[inline(always)]
    fn deep_frame(self, key: DeepKey) -> Option<&'static Frame> {
        maps::DEEP.find(key)
    }

    #[inline(always)]
    fn create_deep_frame(self, key: DeepKey) -> Option<&'static Frame> {
        maps::DEEP.create(key)
    }

    #[inline(always)]
    fn remove_deep_frame(self, key: DeepKey) {
        maps::DEEP.delete(key);
    }

    #[inline(always)]
    fn parked(self, key: ParkKey) -> Option<&'static Frame> {
        maps::PARKED.find(key)
    }

    #[inline(always)]
    fn park(self, key: ParkKey, frame: &Frame) -> bool {
        // Linux 6.1 does not let a global function hand its argument to a map as a value.
        let Some(parked) = maps::PARKED.create(key) else {
            return false;
        };
        let from = ptr::from_ref(frame).cast::<u64>();
        let to = ptr::from_ref(parked).cast::<u64>().cast_mut();
        for word in 0..size_of::<Frame>() / size_of::<u64>() {
            // SAFETY: a frame is nothing but words in cells.
            unsafe { to.add(word).write_volatile(from.add(word).read_volatile()) };
        }
        true
    }

    #[inline(always)]
    fn remove_parked(self, key: ParkKey) {
        maps::PARKED.delete(key);
    }

    #[inline(always)]
    fn row(self, key: RowKey) -> Option<&'static Row> {
        maps::ROWS.find(key)
    }

    #[inline(always)]
    fn create_row(self, key: RowKey) -> Option<&'static Row> {
        maps::ROWS.create(key)
    }

    #[inline(always)]
    fn passage(self, key: RowKey) -> Option<&'static Passage> {
        maps::PASSAGES.find_or_create(key)
    }

    #[inline(always)]
    fn remove_passage(self, key: RowKey) {
        maps::PASSAGES.delete(key);
    }

    #[inline(always)]
    fn slowest(self, key: SlowKey) -> Option<&'static Slowest> {
        maps::SLOWEST.find_or_create(key)
    }

    #[inline(always)]
    fn pair(self, key: u32) -> Option<FunctionId> {
        maps::PAIRS.find(key).map(|id| FunctionId(*id))
    }

    #[inline(always)]
    fn count_lost(self, function: FunctionId) {
        routines::count_lost(function.0);
    }

    #[inline(always)]
    fn read_clock(self, clock: &Clock, reading: &mut Reading) {
        routines::read_clock(clock, reading);
    }

    #[inline(always)]
    fn follow(self, goroutine: &Goroutine, thread: &Thread, reading: &mut Reading) {
        routines::follow(goroutine, thread, reading);
    }

    #[inline(always)]
    fn settle(self, thread: &Thread, clock: &Clock, stack: &Stack, frame: &Frame, ending: &Ending) {
        routines::settle(thread, clock, stack, frame, ending);
    }

    #[inline(always)]
    fn unstack(self, thread: &Thread, clock: &Clock, stack: &Stack, ending: &mut Ending) -> bool {
        routines::unstack(thread, clock, stack, ending)
    }

    #[inline(always)]
    fn abandon(self, thread: &Thread, stack: &Stack, top: &Frame, sp: u64) {
        routines::abandon(thread, stack, top, sp);
    }

    #[inline(always)]
    fn is_enclosed(self, stack: &Stack, sp: u64) -> bool {
        routines::is_enclosed(stack, sp)
    }

    #[inline(always)]
    fn keep_if_slow(self, thread: &Thread, clock: &Clock, frame: &Frame, ending: &Ending) {
        routines::keep_if_slow(thread, clock, frame, ending);
    }

    #[inline(always)]
    fn prepare_pass(
        self,
        thread: &Thread,
        host: &Stack,
        passage: &Passage,
        cookie: Cookie,
        sp: u64,
    ) -> bool {
        routines::prepare_pass(thread, host, passage, cookie.0, sp)
    }

    #[inline(always)]
    fn end_pass(
        self,
        thread: &Thread,
        clock: &Clock,
        host: &Stack,
        passage: &Passage,
        ending: &Ending,
    ) {
        routines::end_pass(thread, clock, host, passage, ending);
    }

    #[inline(always)]
    fn drop_pass(self, thread: &Thread, host: &Stack, stack: &Stack, top: &Frame) {
        routines::drop_pass(thread, host, stack, top);
    }

    #[inline(always)]
    fn count_drop(self, thread: &Thread, function: FunctionId, reason: DropReason) {
        routines::count_drop(thread, function.0, reason as u64);
    }

    #[inline(always)]
    fn repeat(self, limit: u32, mut step: impl FnMut(u32) -> bool) {
        extern "C" fn call<F: FnMut(u32) -> bool>(index: u32, step: &mut F) -> u64 {
            // The verifier wants 0 or 1, and knows nothing of what a global function returns.
            Bpf.opaque(u64::from(!step(index))) & 1
        }
        fn address_of<F: FnMut(u32) -> bool>(_: &F) -> *mut c_void {
            call::<F> as *mut c_void
        }
        // SAFETY: the callback takes the very type that is passed as its context.
        unsafe { bpf::bpf_loop(limit, address_of(&step), (&raw mut step).cast(), 0) };
    }

    #[inline(always)]
    fn barrier(self) {
        // Empty assembly would get a line record of no length, which the kernel rejects.
        // SAFETY: it only writes its own register.
        unsafe { asm!("{0} = 0", out(reg) _, options(nostack, preserves_flags)) };
    }

    #[inline(always)]
    fn fence(self) {
        self.barrier();
    }

    #[inline(always)]
    fn opaque(self, mut value: u64) -> u64 {
        // SAFETY: it does nothing, and the JIT compiler emits nothing for it.
        unsafe { asm!("{0} = {0}", inout(reg) value, options(nomem, nostack, preserves_flags)) };
        value
    }
}
