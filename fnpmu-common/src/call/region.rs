//! Regions: code between two probes that need not be in one function, or at one stack pointer.
//!
//! Regions can overlap calls and each other, so each thread keeps a stack for each of them. A pass
//! is a frame on it, and is settled as a call is. It takes nothing from any function's `self`.

use super::enter::begin;
use super::settle::Ending;
use super::{Hit, is_inside, is_stale, outer};
use crate::{
    Cookie, DropReason, Frame, Gate, Kernel, LANES, MAX_DEPTH, Mark, RowKey, Stack, Thread, Word,
};

shared! {
    /// One thread's passes through one region. More than one is open only in recursion.
    #[derive(Clone, Debug, Default)]
    pub struct Passage {
        /// The cookie of the last hit, by which a second link set is seen.
        last: Word,
        /// The thread's `settled`, as far as it has been taken over.
        seen: [Word; LANES],
        pub stack: Stack,
    }
}

/// A probe that ends a pass, begins one, or does both.
#[inline(always)]
pub fn pass(kernel: impl Kernel, hit: impl Hit) {
    let cookie = hit.cookie();
    let (Some(thread), Some(sp)) = (Thread::probed(kernel, cookie), hit.sp()) else {
        return;
    };
    let mut ending = Ending::at(cookie);
    if cookie.has(Cookie::ENDS) {
        kernel.read_clock(&thread.clock, &mut ending.reading);
    }
    let key = RowKey::new(thread.serial.get(), cookie.function());
    let Some(passage) = kernel.passage(key) else {
        thread.stack.stray(kernel, cookie);
        return kernel.count_drop(thread, cookie.function(), DropReason::MapFull);
    };
    if cookie.duplicates(Cookie(passage.last.get())) {
        return passage.last.set(0);
    }
    passage.last.set(cookie.0);
    if cookie.has(Cookie::ENDS) {
        ending.sp = sp;
        kernel.end_pass(thread, passage, &ending);
    }
    thread.stack.stray(kernel, cookie);
    if cookie.has(Cookie::BEGINS) && is_inside(kernel, cookie, &thread.stack, sp) {
        kernel.begin_pass(thread, passage, cookie, sp);
    }
}

#[inline(always)]
pub fn begin_pass(
    kernel: impl Kernel,
    thread: &Thread,
    passage: &Passage,
    cookie: Cookie,
    sp: u64,
) {
    let stack = &passage.stack;
    if stack.depth.get() != 0 {
        kernel.repeat(MAX_DEPTH, move |_| {
            let is_over = |top: &&Frame| top.sp.get() <= sp || is_stale(kernel, top);
            let top = stack.top(kernel).filter(is_over);
            top.map(|top| kernel.drop_pass(thread, stack, top))
                .is_some()
        });
    }
    let depth = stack.depth.get();
    if depth >= u64::from(MAX_DEPTH) {
        return kernel.count_drop(thread, cookie.function(), DropReason::TooDeep);
    }
    let Some(frame) = stack.vacant(kernel) else {
        return kernel.count_drop(thread, cookie.function(), DropReason::MapFull);
    };
    frame.sp.set(sp);
    frame.outer.set(depth);
    frame.chain.set(thread.stack.depth.get());
    passage.catch_up(thread, u64::MAX);
    // Before the reading, from which on the thread's switches matter.
    thread.passes.add(1);
    if !begin(kernel, thread, None, stack, frame, cookie) {
        stack.pop(frame);
        thread.passes.sub(1);
    }
}

#[inline(always)]
pub fn end_pass(kernel: impl Kernel, thread: &Thread, passage: &Passage, ending: &Ending) {
    let (stack, cookie) = (&passage.stack, ending.cookie);
    if stack.depth.get() > 1 {
        leave_inner_passes(kernel, thread, stack, ending.sp);
    }
    let Some(frame) = stack.top(kernel) else {
        let in_window = kernel.gate(cookie.function()).is_some_and(Gate::is_window);
        if !in_window && !cookie.has(Cookie::MARKER | Cookie::INSIDE) {
            kernel.count_drop(thread, cookie.function(), DropReason::NoEntry);
        }
        return;
    };
    if is_stale(kernel, frame) {
        return kernel.drop_pass(thread, stack, frame);
    }
    if cookie.has(Cookie::MARKER) {
        let Some(pair) = kernel.pair(frame.cookie().pair_key(cookie)) else {
            return kernel.drop_pass(thread, stack, frame);
        };
        super::leave_gate(kernel, frame);
        frame.cookie.set(frame.cookie().as_pair(pair).0);
    }
    // A call that was open when the pass began, and has ended since, is no callee of it.
    let is_nested = frame.chain.get().checked_sub(1).is_none_or(|host| {
        let call = thread.stack.frame(kernel, host);
        host < thread.stack.depth.get() && call.is_some_and(|it| it.start_ns() <= frame.start_ns())
    });
    passage.catch_up(thread, kernel.opaque(u64::from(is_nested)).wrapping_neg());
    kernel.settle(thread, &thread.clock, stack, frame, ending);
    super::rank(kernel, thread, &thread.clock, frame, ending);
    stack.pop(frame);
    thread.passes.sub(1);
}

/// Where a pass began at this very stack pointer, those above it were left by early returns.
#[inline(always)]
fn leave_inner_passes(kernel: impl Kernel, thread: &Thread, stack: &Stack, sp: u64) {
    kernel.repeat(stack.depth.get() as u32, move |depth| {
        let found = (stack.frame(kernel, depth.into())).is_some_and(|frame| frame.sp.get() == sp);
        stack.last_exit.set(if found {
            u64::from(depth) + 1
        } else {
            u64::MAX
        });
        !found
    });
    kernel.repeat(MAX_DEPTH, move |_| {
        let top = (stack.top(kernel)).filter(|_| stack.depth.get() > stack.last_exit.get());
        top.map(|top| kernel.drop_pass(thread, stack, top))
            .is_some()
    });
}

/// Drops the top pass, which will not reach its end.
#[inline(always)]
pub fn drop_pass(kernel: impl Kernel, thread: &Thread, stack: &Stack, top: &Frame) {
    if let Some(outer) = outer(kernel, stack, top) {
        super::absorb(outer, top);
    }
    // A window's estimate is of the passes that end.
    if let Some(gate) = super::gate_left(kernel, top) {
        kernel.add(&gate.begun, 1u64.wrapping_neg());
    }
    super::count_unwound(kernel, thread, top);
    stack.pop(top);
    thread.passes.sub(1);
}

impl Passage {
    /// Takes over the thread's marks and, unless `callees` is 0, what its calls have used.
    #[inline(always)]
    fn catch_up(&self, thread: &Thread, callees: u64) {
        for mark in 0..Mark::COUNT {
            self.stack.marks[mark].set(thread.stack.marks[mark].get());
        }
        for lane in 0..LANES {
            let settled = thread.stack.settled[lane].get();
            self.stack.settled[lane].add(settled.wrapping_sub(self.seen[lane].get()) & callees);
            self.seen[lane].set(settled);
        }
    }
}
