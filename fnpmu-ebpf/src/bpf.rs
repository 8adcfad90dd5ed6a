//! [`Kernel`], on BPF helpers and maps.

use core::arch::asm;
use core::cell::Cell;
use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr;

use aya_ebpf::bindings::{BPF_F_CURRENT_CPU, BPF_NOEXIST, bpf_perf_event_value, bpf_pidns_info};
use aya_ebpf::helpers::generated as bpf;
use aya_ebpf::maps::Array;
use fnpmu_common::{
    Clock, Control, DeepKey, DropReason, EventIndex, ExitHit, Fiber, Frame, FunctionId,
    FunctionState, Goroutine, GoroutineKey, Kernel, Map, OwnedKey, Probe, Reading, RegionKey,
    RegionStack, Row, RowKey, SlowKey, Slowest, Stack, SuspendedKey, Thread, Window, Word,
};

use crate::maps::{self, Pooled, Shared, setting};
use crate::{keys, registers, subprogs};

use crate::waits;

#[derive(Clone, Copy)]
pub struct Bpf;

/// An [`OwnedKey`] that can be written in whole words.
#[repr(C, align(8))]
pub struct Aligned<K>(pub OwnedKey<K>);

#[inline(always)]
pub fn owned<K>(key: K) -> Aligned<K> {
    let owner = setting!(owner) as u32;
    Aligned(OwnedKey { key, owner })
}

impl<K, V: 'static> Map<K, V> for Pooled<K, V> {
    #[inline(always)]
    fn find(&self, key: K) -> Option<&'static V> {
        self.get(&owned(key))
    }

    #[inline(always)]
    fn create(&self, key: K) -> Option<&'static V> {
        const { assert!(size_of::<V>() <= size_of::<Thread>()) };
        // SAFETY: it is big enough, and all zeros is a valid value of every map.
        let zeros = unsafe { &*maps::ZEROS.0.get_ptr(0)?.cast::<V>() };
        let key = owned(key);
        // The insert fails if another thread has been quicker, or if the map is full.
        let _ = self.0.insert(&key.0, zeros, BPF_NOEXIST.into());
        self.get(&key)
    }

    #[inline(always)]
    fn remove(&self, key: K) {
        let _ = self.0.remove(&owned(key).0);
    }
}

impl<K, V: 'static> Pooled<K, V> {
    #[inline(always)]
    fn get(&self, key: &Aligned<K>) -> Option<&'static V> {
        // SAFETY: a value stays allocated while a program runs, and is changed only through cells.
        self.0.get_ptr(&key.0).map(|value| unsafe { &*value })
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

/// Sets or clears `bits` atomically.
#[inline(always)]
pub fn set_bits(word: &Word, bits: u64, is_on: bool) {
    // SAFETY: a word is an aligned cell.
    unsafe {
        match is_on {
            true => {
                asm!("{0} = atomic_fetch_or((u64 *)({1} + 0), {0})", inout(reg) bits => _, in(reg) word)
            }
            false => {
                asm!("{0} = atomic_fetch_and((u64 *)({1} + 0), {0})", inout(reg) !bits => _, in(reg) word)
            }
        }
    }
}

impl Shared<Array<Word>> {
    /// Adds 1 atomically, and returns the value from before.
    #[inline(always)]
    pub fn increment(&self, index: u32) -> Option<u64> {
        Some(fetch_add(self.0.get(index)?, 1))
    }
}

/// Defines methods that call the global functions of the same names in [`subprogs`].
macro_rules! call_subprogs {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)?;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $kind),*) $(-> $result)? {
            let _returned = subprogs::$name($($argument),*);
            $(_returned as $result)?
        }
    )*};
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
    fn function_state(self, function: FunctionId) -> Option<&'static FunctionState> {
        let page = function.0 / FunctionState::PER_PAGE;
        let words: &maps::FunctionWords =
            maps::FUNCTIONS.get_value(page, &(function.0 % FunctionState::PER_PAGE))?;
        // SAFETY: a `FunctionState` is `repr(C)`, and consists of just that many words.
        Some(unsafe { &*core::ptr::from_ref(words).cast() })
    }

    #[inline(always)]
    fn bin_event(self, function: FunctionId, event: EventIndex, count: u64) {
        subprogs::bin_event(function.0, event.0 as u32, count);
    }

    #[inline(always)]
    fn add(self, word: &Word, amount: u64) {
        fetch_add(word, amount);
    }

    #[inline(always)]
    fn tail_calls(self, caller: Probe, callee: Probe) -> bool {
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
    fn counts_switches(self) -> bool {
        setting!(switch_counts) != 0
    }

    #[inline(always)]
    fn switches(self) -> u64 {
        if !self.counts_switches() {
            return 0;
        }
        let offset = setting!(switch_counts) as usize;
        // SAFETY: the verifier checks both reads against the kernel's own type of a task.
        unsafe {
            let counts = bpf::bpf_get_current_task_btf()
                .byte_add(offset)
                .cast::<u64>();
            counts
                .read_volatile()
                .wrapping_add(counts.add(1).read_volatile())
        }
    }

    #[inline(always)]
    fn counter(self, event: EventIndex) -> Option<u64> {
        let map = ptr::from_ref(maps::counters(event.0)?).cast_mut().cast();
        let cpu = BPF_F_CURRENT_CPU;
        if setting!(old_read_helper) != 0 {
            // SAFETY: `map` is a perf-event array.
            let count = unsafe { bpf::bpf_perf_event_read(map, cpu) };
            // An error replaces the count (`bpf_perf_event_read` in kernel/trace/bpf_trace.c).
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
        let inode = setting!(pid_namespace.inode);
        if inode == 0 {
            let ids = aya_ebpf::helpers::bpf_get_current_pid_tgid();
            return ((ids >> 32) as u32, ids as u32);
        }
        let device = setting!(pid_namespace.device);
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
    fn return_address(self, link: u64) -> u64 {
        registers::return_address(link)
    }

    #[inline(always)]
    fn return_address_at(self, sp: u64) -> Option<u64> {
        registers::return_address_at(sp)
    }

    #[inline(always)]
    fn window(self) -> Option<&'static Window> {
        maps::WINDOW.0.get(0)
    }

    #[inline(always)]
    fn thread(self, task: u64) -> Option<&'static Thread> {
        maps::THREADS.find(task)
    }

    #[inline(always)]
    fn create_thread(self, task: u64) -> Option<&'static Thread> {
        let thread = maps::THREADS.create(task)?;
        crate::switch_hook::follow(task);
        Some(thread)
    }

    #[inline(always)]
    fn remove_thread(self, task: u64) {
        maps::THREADS.remove(task);
        if keys::are_used() {
            maps::KEY_STATES.remove(task);
            maps::KEY_STATES.remove(waits::state_key(task));
        }
        crate::switch_hook::forget(task);
    }

    #[inline(always)]
    fn goroutines(self) -> &'static impl Map<GoroutineKey, Goroutine> {
        &maps::GOROUTINES
    }

    #[inline(always)]
    fn fibers(self) -> &'static impl Map<GoroutineKey, Fiber> {
        &maps::FIBERS
    }

    #[inline(always)]
    fn deep_frames(self) -> &'static impl Map<DeepKey, Frame> {
        &maps::DEEP
    }

    #[inline(always)]
    fn suspended(self) -> &'static impl Map<SuspendedKey, Frame> {
        &maps::SUSPENDED
    }

    #[inline(always)]
    fn rows(self) -> &'static impl Map<RowKey, Row> {
        &maps::ROWS
    }

    #[inline(always)]
    fn region_stacks(self) -> &'static impl Map<RegionKey, RegionStack> {
        &maps::REGION_STACKS
    }

    #[inline(always)]
    fn slowest(self) -> &'static impl Map<SlowKey, Slowest> {
        &maps::SLOWEST
    }

    #[inline(always)]
    fn pair(self, key: u32) -> Option<FunctionId> {
        maps::PAIRS.find(key).map(|id| FunctionId(*id))
    }

    #[inline(always)]
    fn count_lost(self, function: FunctionId) {
        subprogs::count_lost(function.0);
    }

    #[inline(always)]
    fn has_keys(self) -> bool {
        keys::are_used()
    }

    #[inline(always)]
    fn end_group(self, thread: &Thread, calls: &Stack, frame: &Frame) {
        if keys::are_used() {
            keys::end_group(thread, calls, frame);
        }
    }

    #[inline(always)]
    fn keep_shown(self, thread: &Thread, frame: &Frame) {
        for key in fnpmu_common::GROUP_KEYS..fnpmu_common::KEYS {
            if ((key - fnpmu_common::GROUP_KEYS) as u64) < setting!(keys.shown) {
                keys::keep_shown(thread, frame, key as u32);
            }
        }
        if waits::are_kept() && thread.last_kept.owns_waits() {
            waits::keep_wait(thread, frame);
        }
    }

    #[inline(always)]
    fn times_waits(self) -> bool {
        setting!(times_waits) != 0
    }

    #[inline(always)]
    fn begin_wait(self, thread: &Thread, task_state: u64) {
        if waits::are_kept() {
            waits::begin_wait(thread, task_state);
        }
    }

    #[inline(always)]
    fn end_wait(self, thread: &Thread, task: u64, now_ns: u64) {
        if waits::are_kept() {
            waits::end_wait(thread, task, now_ns);
        }
    }

    call_subprogs! {
        fn read_clock(clock: &Clock, reading: &mut Reading);
        fn read_goroutine_clock(goroutine: &Goroutine, thread: &Thread, reading: &mut Reading);
        fn complete(thread: &Thread, clock: &Clock, stack: &Stack, frame: &Frame, exit: &ExitHit);
        fn end_frame(thread: &Thread, clock: &Clock, stack: &Stack, exit: &mut ExitHit) -> bool;
        fn abandon(thread: &Thread, stack: &Stack, top: &Frame, sp: u64);
        fn is_enclosed(stack: &Stack, sp: u64) -> bool;
        fn keep_if_slow(thread: &Thread, clock: &Clock, frame: &Frame, exit: &ExitHit) -> bool;
        fn end_pass(thread: &Thread, clock: &Clock, calls: &Stack, region: &RegionStack, exit: &ExitHit);
        fn drop_pass(thread: &Thread, calls: &Stack, stack: &Stack, top: &Frame);
        fn tell_outer_pass(thread: &Thread, calls: &Stack, call: &Frame);
        fn tell_outer_call(thread: &Thread, calls: &Stack, pass: &Frame);
        fn suspend_top(thread: &Thread, fiber: &Fiber) -> bool;
        fn resume_next(thread: &Thread, fiber: &Fiber) -> bool;
    }

    #[inline(always)]
    fn is_in_copy(self, calls: &Stack, function: FunctionId, sp: u64, outer_sp: u64) -> bool {
        subprogs::is_in_copy(calls, function.0, sp, outer_sp)
    }

    #[inline(always)]
    fn prepare_pass(
        self,
        thread: &Thread,
        calls: &Stack,
        region: &RegionStack,
        probe: Probe,
        sp: u64,
    ) -> bool {
        subprogs::prepare_pass(thread, calls, region, probe.0, sp)
    }

    #[inline(always)]
    fn count_unmeasured(self, thread: &Thread, probe: Probe) {
        subprogs::count_unmeasured(thread, probe.0);
    }

    #[inline(always)]
    fn count_drop(self, thread: &Thread, function: FunctionId, reason: DropReason) {
        subprogs::count_drop(thread, function.0, reason as u64);
    }

    #[inline(always)]
    fn repeat(self, limit: u32, mut step: impl FnMut(u32) -> bool) {
        extern "C" fn call<F: FnMut(u32) -> bool>(index: u32, step: &mut F) -> u64 {
            // A callback must provably return 0 or 1 (`prepare_func_exit` in
            // kernel/bpf/verifier.c).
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
        // Empty assembly would get a line record of no length, which the verifier refuses
        // (`check_btf_line` in kernel/bpf/verifier.c).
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
