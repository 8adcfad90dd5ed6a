//! The global functions. The verifier takes any pointer that is passed to one to be possibly
//! null, and wants a number in return.

use core::ptr::NonNull;

use fnpmu_common::{
    Clock, Cookie, Ending, Frame, FunctionId, Goroutine, Kernel, Passage, Reading, Stack, Thread,
    count_bucket, routine,
};

use crate::bpf::Bpf;
use crate::maps;

/// The functions give false, unless their body returns another number than 0.
macro_rules! global {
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
            $name($(NonNull::from($pointer).as_ptr(),)* $($($number),*)?) != 0
        }
    )*};
}

global! {
    fn read_clock(clock: &[Clock], reading: &mut [Reading]) {
        routine::read_clock(Bpf, clock, reading);
    }

    fn follow(goroutine: &[Goroutine], thread: &[Thread], reading: &mut [Reading]) {
        routine::follow(Bpf, goroutine, thread, reading);
    }

    fn settle(thread: &[Thread], clock: &[Clock], stack: &[Stack], frame: &[Frame], ending: &[Ending]) {
        routine::settle(Bpf, thread, clock, stack, frame, ending);
    }

    fn unstack(thread: &[Thread], clock: &[Clock], stack: &[Stack], ending: &mut [Ending]) {
        if routine::unstack(Bpf, thread, clock, stack, ending) {
            return 1;
        }
    }

    fn abandon(thread: &[Thread], stack: &[Stack], top: &[Frame]; sp: u64) {
        routine::abandon(Bpf, thread, stack, top, sp);
    }

    fn is_enclosed(stack: &[Stack]; sp: u64) {
        if routine::is_enclosed(Bpf, stack, sp) {
            return 1;
        }
    }

    fn keep_if_slow(thread: &[Thread], clock: &[Clock], frame: &[Frame], ending: &[Ending]) {
        routine::keep_if_slow(Bpf, thread, clock, frame, ending);
    }

    fn prepare_pass(thread: &[Thread], host: &[Stack], passage: &[Passage]; cookie: u64, sp: u64) {
        if routine::prepare_pass(Bpf, thread, host, passage, Cookie(cookie), sp) {
            return 1;
        }
    }

    fn end_pass(thread: &[Thread], clock: &[Clock], host: &[Stack], passage: &[Passage], ending: &[Ending]) {
        routine::end_pass(Bpf, thread, clock, host, passage, ending);
    }

    fn drop_pass(thread: &[Thread], host: &[Stack], stack: &[Stack], top: &[Frame]) {
        routine::drop_pass(Bpf, thread, host, stack, top);
    }

    fn count_drop(thread: &[Thread]; function: u32, reason: u64) {
        routine::count_drop(Bpf, thread, FunctionId(function), reason);
    }

    fn bin_event(; function: u32, event: u32, count: u64) {
        let histogram = maps::HISTOGRAMS.find_or_create([function, event]);
        let bucket = Bpf.opaque(count_bucket(count) as u64) as usize;
        if let Some(word) = histogram.and_then(|histogram| histogram.get(bucket)) {
            Bpf.add(word, 1);
        }
    }

    fn set_busy(; is_busy: u32) {
        let is_metered = (maps::METER.0.get(0)).is_some_and(|meter| meter.weights_ns[0].get() != 0);
        if let Some(time) = maps::BUSY.0.get(Bpf.cpu() as u32) {
            time.set(is_busy != 0 && is_metered, || Bpf.now_ns());
        }
    }

    fn count_lost(; function: u32) {
        maps::LOST.increment(function);
        if maps::LOST.increment(0) == Some(0) {
            aya_log_ebpf::warn!(&(), "a BPF map is full: calls are being dropped as map_full");
        }
    }
}
