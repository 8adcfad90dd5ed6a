//! A Rust program whose functions are analysed, never run.

use std::hint::black_box;

#[unsafe(no_mangle)]
#[inline(never)]
pub fn leaf(x: u64) -> u64 {
    x.wrapping_mul(x) ^ 7
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn may_panic(values: &[u64], index: usize) -> u64 {
    values[index]
}

#[cfg(handler)]
unsafe extern "C" {
    fn sigaction(signal: i32, new: *const u8, old: *mut u8) -> i32;
}

fn main() {
    black_box(leaf(black_box(1)) + may_panic(black_box(&[1]), black_box(0)));
    // SAFETY: with two null pointers the call only checks the signal's number.
    #[cfg(handler)]
    unsafe {
        sigaction(10, std::ptr::null(), std::ptr::null_mut())
    };
}
