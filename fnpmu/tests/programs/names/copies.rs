//! `step` is inlined in ten places, and also called. The program prints its own counts of calls and
//! of faults.

use std::hint::black_box;

include!("pages.rs");

struct State {
    pages: *mut u8,
    calls: usize,
    faults: usize,
}

#[inline(always)]
fn step(state: &mut State, count: usize) {
    fault(state.pages, count);
    state.calls += 1;
    state.faults += count;
}

#[inline(never)]
fn in_a_row(state: &mut State, i: usize) {
    step(state, 1);
    step(state, i % 3);
}

#[inline(never)]
fn in_loops(state: &mut State, i: usize) {
    for _ in 0..i % 5 {
        step(state, 2);
    }
    (0..3).for_each(|_| step(state, i % 2));
}

#[inline(never)]
fn in_branches(state: &mut State, i: usize) {
    match i % 5 {
        0 => step(state, 3),
        1 => step(state, black_box(1)),
        2 => black_box(step(state, i % 4)),
        _ => {}
    }
}

#[inline(never)]
fn in_closures(state: &mut State, i: usize) {
    let list = black_box([i % 2, 2]);
    list.iter().filter(|it| **it > 0).for_each(|it| step(state, *it));
    black_box(Some(i).filter(|it| it % 7 == 0)).inspect(|_| step(state, 4));
}

fn main() {
    let (pages, calls, faults) = (set_up(), 0, 0);
    let state = &mut State { pages, calls, faults };
    let called = black_box(step as fn(&mut State, usize));
    for i in 0..100 {
        for run in [in_a_row, in_loops, in_branches, in_closures] {
            run(state, black_box(i));
        }
        step(state, i % 2);
        called(state, 5);
    }
    println!("{} {}", state.calls, state.faults);
}
