//! Regions: code between two probes that need not be in one function, or at one stack pointer.
//!
//! Regions can overlap calls and each other, so each thread or goroutine keeps a stack for each of
//! them, beside the host stack that has its calls. A pass is a frame on it, and is settled as a call
//! is. It takes nothing from any function's `self`.

use super::enter::{begin, goroutine_of};
use super::exit::release_if_idle;
use super::settle::Ending;
use super::{Hit, is_inside, is_stale, outer};
use crate::{
    Clock, Cookie, DropReason, Frame, Gate, Kernel, LANES, MAX_DEPTH, Mark, RowKey, Stack, Thread,
    WALL, Word,
};

shared! {
    /// One context's passes through one region. More than one is open only in recursion.
    #[derive(Clone, Debug, Default)]
    pub struct Passage {
        /// The host's `settled`, as far as it has been taken over.
        seen: [Word; LANES],
        pub stack: Stack,
    }
}

/// A probe that ends a pass, begins one, or does both.
#[inline(always)]
pub fn pass(kernel: impl Kernel, hit: impl Hit) {
    let cookie = hit.cookie();
    let Some(thread) = Thread::probed(kernel, cookie) else {
        return;
    };
    if let Err(reason) = cross(kernel, hit, thread) {
        kernel.count_drop(thread, cookie.function(), reason);
    }
}

#[inline(always)]
fn cross(kernel: impl Kernel, hit: impl Hit, thread: &Thread) -> Result<(), DropReason> {
    let cookie = hit.cookie();
    let mut ending = Ending::at(cookie);
    if cookie.has(Cookie::ENDS) {
        kernel.read_clock(&thread.clock, &mut ending.reading);
    }
    ending.sp = hit.sp().ok_or(DropReason::NoEntry)?;
    let goroutine = goroutine_of(kernel, hit, thread)?;
    let (clock, host, owner) = match goroutine {
        Some(goroutine) => {
            if cookie.has(Cookie::ENDS) {
                kernel.follow(goroutine, thread, &mut ending.reading);
            }
            (
                &goroutine.clock,
                &goroutine.stack,
                goroutine.stack.serial(kernel),
            )
        }
        None => (&thread.clock, &thread.stack, thread.serial.get()),
    };
    let key = RowKey::new(owner, cookie.function());
    let passage = kernel.passage(key).ok_or(DropReason::MapFull)?;
    if cookie.duplicates(Cookie(passage.stack.last_instant.get())) {
        passage.stack.last_instant.set(0);
    } else {
        passage.stack.last_instant.set(cookie.0);
        if cookie.has(Cookie::ENDS) {
            kernel.end_pass(thread, clock, host, passage, &ending);
        }
        host.stray(kernel, cookie);
        if cookie.has(Cookie::BEGINS)
            && kernel.prepare_pass(thread, host, passage, cookie, ending.sp)
            && let Some(frame) = passage.stack.frame(kernel, passage.stack.depth.get())
        {
            // Before the reading, from which on the thread's switches matter.
            host.passes.add(1);
            // The BPF stack has no room for a second one.
            let reading = &mut ending.reading;
            if !begin(
                kernel,
                thread,
                goroutine,
                &passage.stack,
                frame,
                cookie,
                reading,
            ) {
                passage.stack.pop(frame);
                host.passes.sub(1);
            }
        }
    }
    // Nothing tells when a goroutine ends, so it keeps only what is in use.
    if goroutine.is_some() && passage.stack.depth.get() == 0 {
        passage.stack.release(kernel);
        kernel.remove_passage(key);
        release_if_idle(kernel, thread.goroutine_key(hit.goroutine()), host);
    }
    Ok(())
}

/// Sets up the frame above the top for a pass that begins at `sp`. False if there is no room,
/// or if it is outside the enclosing function.
#[inline(always)]
pub fn prepare_pass(
    kernel: impl Kernel,
    thread: &Thread,
    host: &Stack,
    passage: &Passage,
    cookie: Cookie,
    sp: u64,
) -> bool {
    let stack = &passage.stack;
    // An unwound call would be taken for the one in which the pass begins.
    if host.top(kernel).is_some_and(|top| top.sp.get() < sp) {
        kernel.repeat(MAX_DEPTH, move |_| {
            let top = host.top(kernel).filter(|top| top.sp.get() < sp);
            top.map(|top| kernel.abandon(thread, host, top, sp))
                .is_some()
        });
    }
    // Outside, every open pass is over: the next TO is not its end.
    let sp = match is_inside(kernel, cookie, host, sp) {
        true => sp,
        false => u64::MAX,
    };
    if stack.depth.get() != 0 {
        kernel.repeat(MAX_DEPTH, move |_| {
            let is_over = |top: &&Frame| top.sp.get() <= sp || is_stale(kernel, top);
            let top = stack.top(kernel).filter(is_over);
            top.map(|top| kernel.drop_pass(thread, host, stack, top))
                .is_some()
        });
    }
    if sp == u64::MAX {
        return false;
    }
    let depth = stack.depth.get();
    if depth >= u64::from(MAX_DEPTH) {
        kernel.count_drop(thread, cookie.function(), DropReason::TooDeep);
        return false;
    }
    let Some(frame) = stack.vacant(kernel) else {
        kernel.count_drop(thread, cookie.function(), DropReason::MapFull);
        return false;
    };
    frame.sp.set(sp);
    frame.outer.set(depth);
    frame.chain.set(host.depth.get());
    passage.catch_up(host, u64::MAX);
    true
}

#[inline(always)]
pub fn end_pass(
    kernel: impl Kernel,
    thread: &Thread,
    clock: &Clock,
    host: &Stack,
    passage: &Passage,
    ending: &Ending,
) {
    let (stack, cookie) = (&passage.stack, ending.cookie);
    if stack.depth.get() > 1 {
        leave_inner_passes(kernel, thread, host, stack, ending.sp);
    }
    let Some(frame) = stack.top(kernel) else {
        let in_window = kernel.gate(cookie.function()).is_some_and(Gate::is_window);
        if !in_window && !cookie.has(Cookie::MARKER | Cookie::INSIDE) {
            kernel.count_drop(thread, cookie.function(), DropReason::NoEntry);
        }
        return;
    };
    if is_stale(kernel, frame) {
        return kernel.drop_pass(thread, host, stack, frame);
    }
    if cookie.has(Cookie::MARKER) {
        let Some(pair) = kernel.pair(frame.cookie().pair_key(cookie)) else {
            return kernel.drop_pass(thread, host, stack, frame);
        };
        super::leave_gate(kernel, frame);
        frame.cookie.set(frame.cookie().as_pair(pair).0);
    }
    // A call that was open when the pass began, and has ended since, is no callee of it.
    let is_nested = frame.chain.get().checked_sub(1).is_none_or(|depth| {
        let call = host.frame(kernel, depth);
        depth < host.depth.get() && call.is_some_and(|it| it.start_ns() <= frame.start_ns())
    });
    passage.catch_up(host, kernel.opaque(u64::from(is_nested)).wrapping_neg());
    if frame.spans[WALL].absorbed.get() != 0 {
        passage.leave_out_inner_passes(kernel, frame);
    }
    // The outer pass will leave out the whole of that call, so not this pass as well.
    let is_in_callee =
        || outer(kernel, stack, frame).is_some_and(|it| it.chain.get() < frame.chain.get());
    if is_in_callee() {
        for_lanes(kernel, move |lane| {
            passage.seen[lane].sub(stack.settled[lane].get())
        });
    }
    kernel.settle(thread, clock, stack, frame, ending);
    if is_in_callee() {
        for_lanes(kernel, move |lane| {
            passage.seen[lane].add(stack.settled[lane].get())
        });
    }
    super::rank(kernel, thread, clock, frame, ending);
    stack.pop(frame);
    host.passes.sub(1);
}

/// For rare work: an unrolled loop would take more of the BPF stack than is left.
#[inline(always)]
fn for_lanes(kernel: impl Kernel, work: impl Fn(usize)) {
    kernel.repeat(LANES as u32, move |lane| {
        let lane = kernel.opaque(lane.into()) as usize;
        (lane < LANES).then(|| work(lane)).is_some()
    });
}

/// Where a pass began at this very stack pointer, those above it were left by early returns.
#[inline(always)]
fn leave_inner_passes(kernel: impl Kernel, thread: &Thread, host: &Stack, stack: &Stack, sp: u64) {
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
        top.map(|top| kernel.drop_pass(thread, host, stack, top))
            .is_some()
    });
}

/// Drops the top pass, which will not reach its end.
#[inline(always)]
pub fn drop_pass(kernel: impl Kernel, thread: &Thread, host: &Stack, stack: &Stack, top: &Frame) {
    if let Some(outer) = outer(kernel, stack, top) {
        super::absorb(outer, top);
    }
    // A window's estimate is of the passes that end.
    if let Some(gate) = super::gate_left(kernel, top) {
        kernel.add(&gate.begun, 1u64.wrapping_neg());
    }
    super::count_unwound(kernel, thread, top);
    stack.pop(top);
    host.passes.sub(1);
}

impl Passage {
    /// Keeps `self` within the total where the callee around an inner pass has not returned.
    #[inline(always)]
    fn leave_out_inner_passes(&self, kernel: impl Kernel, frame: &Frame) {
        for_lanes(kernel, move |lane| {
            let (span, settled) = (&frame.spans[lane], &self.stack.settled[lane]);
            let callees = settled.get().wrapping_sub(span.settled.get());
            let lack = span.absorbed.get().wrapping_sub(callees);
            settled.add(lack & !((kernel.opaque(lack) as i64 >> 63) as u64));
        });
    }

    /// Takes over the host's marks and, unless `callees` is 0, what its calls have used.
    #[inline(always)]
    fn catch_up(&self, host: &Stack, callees: u64) {
        for mark in 0..Mark::COUNT {
            self.stack.marks[mark].set(host.marks[mark].get());
        }
        for lane in 0..LANES {
            let settled = host.settled[lane].get();
            self.stack.settled[lane].add(settled.wrapping_sub(self.seen[lane].get()) & callees);
            self.seen[lane].set(settled);
        }
    }
}
