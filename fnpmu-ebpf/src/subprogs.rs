//! The global functions (subprograms). The verifier takes each pointer argument to be possibly
//! null, and wants a number in return (`btf_prepare_func_args` in kernel/bpf/btf.c).
//!
//! A chain of calls may use 512 bytes of stack (`check_max_stack_depth_subprog` in
//! kernel/bpf/verifier.c). Linux 6.1 rounds each frame up to 32, and there the chains from the exit
//! and region programs through `complete` use all of them.

use fnpmu_common::{
    Clock, ExitHit, Fiber, Frame, FunctionId, Goroutine, Kernel, Map, Probe, Reading, RegionStack,
    Stack, Thread, count_bucket, subprog,
};

use crate::bpf::{Bpf, fetch_add};
use crate::maps;

/// Defines global functions, each with a typed wrapper that is true if the body returns non-zero.
/// In the first form, each calls the function of its name in a module, and is true for `Some`.
macro_rules! global {
    (if $is_used:expr => $module:ident; $(fn $name:ident($($pointer:ident: &[$kind:ty]),* $(; $($number:ident: $width:ty),*)?);)*) => {
        global! {$(
            fn $name($($pointer: &[$kind]),* $(; $($number: $width),*)?) {
                if $is_used && $module::$name($($pointer,)* $($($number),*)?).is_some() {
                    return 1;
                }
            }
        )*}
    };
    ($(fn $name:ident($($pointer:ident: &$($unique:ident)? [$kind:ty]),* $(; $($number:ident: $width:ty),*)?) $body:block)*) => {$(
        #[inline(always)]
        pub fn $name($($pointer: &$($unique)? $kind,)* $($($number: $width),*)?) -> bool {
            #[unsafe(no_mangle)]
            #[inline(never)]
            extern "C" fn $name($($pointer: *mut $kind,)* $($($number: $width),*)?) -> i32 {
                $(
                    if $pointer.is_null() {
                        return 0;
                    }
                    // SAFETY: the only caller has made it from a reference of this kind.
                    let $pointer = unsafe { &$($unique)? *$pointer };
                )*
                $body
                0
            }
            $name($(core::ptr::NonNull::from($pointer).as_ptr(),)* $($($number),*)?) != 0
        }
    )*};
}

pub(crate) use global;

global! {
    fn read_clock(clock: &[Clock], reading: &mut [Reading]) {
        subprog::read_clock(Bpf, clock, reading);
    }

    fn read_goroutine_clock(goroutine: &[Goroutine], thread: &[Thread], reading: &mut [Reading]) {
        subprog::read_goroutine_clock(Bpf, goroutine, thread, reading);
    }

    fn complete(thread: &[Thread], clock: &[Clock], stack: &[Stack], frame: &[Frame], exit: &[ExitHit]) {
        subprog::complete(Bpf, thread, clock, stack, frame, exit);
    }

    fn end_frame(thread: &[Thread], clock: &[Clock], stack: &[Stack], exit: &mut [ExitHit]) {
        if subprog::end_frame(Bpf, thread, clock, stack, exit) {
            return 1;
        }
    }

    fn abandon(thread: &[Thread], stack: &[Stack], top: &[Frame]; sp: u64) {
        subprog::abandon(Bpf, thread, stack, top, sp);
    }

    fn is_enclosed(stack: &[Stack]; sp: u64) {
        if subprog::is_enclosed(Bpf, stack, sp) {
            return 1;
        }
    }

    fn keep_if_slow(thread: &[Thread], clock: &[Clock], frame: &[Frame], exit: &[ExitHit]) {
        if subprog::keep_if_slow(Bpf, thread, clock, frame, exit) {
            return 1;
        }
    }

    fn prepare_pass(thread: &[Thread], calls: &[Stack], region: &[RegionStack]; probe: u64, sp: u64) {
        if subprog::prepare_pass(Bpf, thread, calls, region, Probe(probe), sp) {
            return 1;
        }
    }

    fn end_pass(thread: &[Thread], clock: &[Clock], calls: &[Stack], region: &[RegionStack], exit: &[ExitHit]) {
        subprog::end_pass(Bpf, thread, clock, calls, region, exit);
    }

    fn drop_pass(thread: &[Thread], calls: &[Stack], stack: &[Stack], top: &[Frame]) {
        subprog::drop_pass(Bpf, thread, calls, stack, top);
    }

    fn is_in_copy(calls: &[Stack]; function: u32, sp: u64, outer_sp: u64) {
        if subprog::is_in_copy(Bpf, calls, FunctionId(function), sp, outer_sp) {
            return 1;
        }
    }

    fn tell_outer_pass(thread: &[Thread], calls: &[Stack], call: &[Frame]) {
        subprog::tell_outer_pass(Bpf, thread, calls, call);
    }

    fn tell_outer_call(thread: &[Thread], calls: &[Stack], pass: &[Frame]) {
        subprog::tell_outer_call(Bpf, thread, calls, pass);
    }

    fn suspend_top(thread: &[Thread], fiber: &[Fiber]) {
        if subprog::suspend_top(Bpf, thread, fiber) {
            return 1;
        }
    }

    fn resume_next(thread: &[Thread], fiber: &[Fiber]) {
        if subprog::resume_next(Bpf, thread, fiber) {
            return 1;
        }
    }

    fn count_drop(thread: &[Thread]; function: u32, reason: u64) {
        subprog::count_drop(Bpf, thread, FunctionId(function), reason);
    }

    fn bin_event(; function: u32, event: u32, count: u64) {
        let histogram = maps::HISTOGRAMS.find_or_create([function, event]);
        let bucket = Bpf.opaque(count_bucket(count) as u64) as usize;
        if let Some(word) = histogram.and_then(|histogram| histogram.get(bucket)) {
            Bpf.add(word, 1);
        }
    }

    fn count_unmeasured(thread: &[Thread]; probe: u64) {
        subprog::count_unmeasured(Bpf, thread, Probe(probe));
    }

    fn count_lost(; function: u32) {
        let count = |function| Some(fetch_add(&Bpf.function_state(function)?.lost, 1));
        count(FunctionId(function));
        if count(FunctionId::NONE) == Some(0) {
            // The message has no arguments, which would take BPF stack that the exit program has not left.
            aya_log_ebpf::warn!(&(), "a BPF map is full: calls are being dropped as map_full");
        }
    }
}
