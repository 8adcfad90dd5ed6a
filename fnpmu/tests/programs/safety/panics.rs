//! Every fourth call of `thrower` panics, through `middle`, to `catcher`.

use std::hint::black_box;
use std::panic;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static DROPPED: AtomicU64 = AtomicU64::new(0);

struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        DROPPED.fetch_add(1, Relaxed);
    }
}

#[inline(never)]
fn thrower(i: u64) -> u64 {
    assert!(i % 4 != 0);
    i * i
}

#[inline(never)]
fn middle(i: u64) -> u64 {
    let _guard = Guard;
    thrower(i) + 1
}

#[inline(never)]
fn catcher(i: u64) -> u64 {
    panic::catch_unwind(|| middle(i)).unwrap_or(7) + DROPPED.load(Relaxed)
}

fn main() {
    panic::set_hook(Box::new(|_| {}));
    println!("ready");
    std::io::stdin().read_line(&mut String::new()).unwrap();
    let sum: u64 = (0..200).map(|i| catcher(black_box(i))).sum();
    println!("digest {sum}");
}
