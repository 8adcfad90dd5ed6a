//! Calls `work` 100 times. It has two inlined calls of `lookup`, which cause 2 page faults each.

use std::hint::black_box;

#[inline(never)]
fn fault(pages: &mut [u8], page: usize) {
    pages[black_box(page) * 4096] = 1;
}

#[inline(always)]
fn lookup(pages: &mut [u8], page: usize) {
    fault(pages, page);
    fault(pages, page + 1);
}

#[inline(never)]
fn work(pages: &mut [u8], first: usize) {
    fault(pages, first);
    lookup(pages, first + 1);
    fault(pages, first + 3);
    lookup(pages, first + 4);
    fault(pages, first + 6);
}

unsafe extern "C" {
    fn prctl(option: i32, a: usize, b: usize, c: usize, d: usize) -> i32;
}

fn main() {
    const PR_SET_THP_DISABLE: i32 = 41;
    // SAFETY: it takes no pointer.
    unsafe { prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) };
    let mut pages = vec![0; 701 * 4096];
    for round in 0..100 {
        work(black_box(&mut pages), black_box(1 + 7 * round));
    }
}
