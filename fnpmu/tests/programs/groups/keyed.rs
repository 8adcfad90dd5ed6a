//! A string is a pointer and a length, and the bytes after it are no part of it.

use std::hint::black_box;

#[inline(never)]
fn lookup(table: u64, key: &str) -> u64 {
    black_box(key).len() as u64 + black_box(table)
}

#[inline(never)]
fn handle() {
    let text = black_box(String::from("named and more"));
    black_box(lookup(black_box(3), black_box(&text[..5])));
}

fn main() {
    (0..10).for_each(|_| handle());
}
