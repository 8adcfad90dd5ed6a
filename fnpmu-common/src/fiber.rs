//! User-space fibers, which a probe on each switch lets a thread's state follow.
//!
//! At a switch, the open calls of the fiber that leaves are suspended, and the state of the thread's
//! stack and clock is saved under the stack pointer at which the fiber will go on. The fiber that
//! comes gets its calls back, and the clock goes on from where that fiber left it. If the budget has
//! the probe off at either moment, a call's exit still finds its frame among the suspended ones.

use crate::call::{SAME_STACK_BYTES, suspended_key};
use crate::{
    DropReason, GoroutineKey, Kernel, MAX_DEPTH, MEASURED, Map, Probe, ProbeHitKind, QUANTITIES,
    Quantity, Reading, RegionKey, Stack, Thread, WALL, Word,
};

/// The `sequence` of a suspended frame whose quantities were all valid when its fiber left.
const VALID: u64 = u64::MAX;

shared! {
    /// A fiber that waits with a call or a pass open.
    #[derive(Clone, Debug, Default)]
    pub struct Fiber {
        /// The thread's clock when the fiber left.
        reading: [Word; MEASURED],
        /// The stack pointer and `chain` of its next frame to be resumed. The first is 0 for none.
        next_sp: Word,
        next_chain: Word,
        // The fields of these names in its `Stack`.
        passes: Word,
        pass_owner: Word,
        enclosing_sp: Word,
        enclosing_ns: Word,
        hits: [Word; ProbeHitKind::COUNT],
        self_sum: [Word; QUANTITIES],
    }
}

/// Handles a switch from the fiber that will go on at the stack pointer `from`, to the one at `to`.
#[inline(always)]
pub fn switch_fiber(kernel: impl Kernel, probe: Probe, from: u64, to: u64) {
    let Some(thread) = Thread::probed(kernel, probe) else {
        return;
    };
    let stack = &thread.stack;
    let key = |sp| GoroutineKey {
        g: sp,
        pid: thread.pid.get(),
    };
    let arriving = kernel.fibers().find(key(to));
    // `setcontext` also serves as a `longjmp`, and a second link set repeats a switch.
    let is_longjmp = probe.has(Probe::ONE_WAY) && to.wrapping_sub(from) <= SAME_STACK_BYTES;
    let is_repeat = probe.duplicates(Probe(stack.last_instant.replace(probe.0)));
    // glibc's `swapcontext` for arm64 ends with a jump to `setcontext`.
    let is_rest_of_swap = probe.has(Probe::ONE_WAY) && thread.swapped_from.get() == from;
    (thread.swapped_from).set(from * kernel.opaque(u64::from(probe.has(Probe::SWAPS))));
    if is_rest_of_swap {
        return stack.count_stray_hit(kernel, probe);
    } else if is_repeat && thread.knows_its_fiber(kernel) {
        return stack.last_instant.set(0);
    } else if is_longjmp && arriving.is_none() {
        return;
    }
    stack.count_stray_hit(kernel, probe);
    stack.last_exit.set(0);
    if stack.is_in_use() || arriving.is_some() {
        thread.calls_elsewhere.set(1);
        let mut reading = Reading::new();
        kernel.read_clock(&thread.clock, &mut reading);
        if stack.is_in_use() {
            let Some(leaving) = kernel.fibers().find_or_create(key(from)) else {
                return thread.clock.leave_stack();
            };
            leaving.save(kernel, thread, &reading);
        }
        if let Some(fiber) = arriving {
            let window = kernel.window();
            let was_followed = window.is_some_and(|it| fiber.left_ns() >= it.hooked_ns.get());
            if was_followed {
                fiber.restore(kernel, thread, &reading);
            }
            kernel.fibers().remove(key(to));
        }
    }
    if stack.passes.get() == 0 {
        (stack.pass_owner).set(RegionKey::fiber(thread.pid.get(), to));
    }
    thread.switched_fiber_ns.set(kernel.now_ns());
}

impl Fiber {
    #[inline(always)]
    fn left_ns(&self) -> u64 {
        self.reading[WALL].get()
    }

    #[inline(always)]
    fn save(&self, kernel: impl Kernel, thread: &Thread, reading: &Reading) {
        let stack = &thread.stack;
        for quantity in Quantity::measured() {
            self.reading[quantity].set(reading.values[quantity]);
        }
        self.pair_with(stack, |own, stacks| own.set(stacks.get()));
        self.next_sp.set(0);
        kernel.repeat(MAX_DEPTH, move |_| kernel.suspend_top(thread, self));
        stack.passes.set(0);
        stack.enclosing_sp.set(0);
    }

    #[inline(always)]
    fn restore(&self, kernel: impl Kernel, thread: &Thread, now: &Reading) {
        self.pair_with(&thread.stack, |own, stacks| stacks.set(own.get()));
        thread.clock.set(kernel, now, &self.reading);
        kernel.repeat(MAX_DEPTH, move |_| kernel.resume_next(thread, self));
    }

    /// Visits each saved word together with the one in `stack` that it stands for.
    #[inline(always)]
    fn pair_with(&self, stack: &Stack, visit: impl Fn(&Word, &Word)) {
        visit(&self.passes, &stack.passes);
        visit(&self.pass_owner, &stack.pass_owner);
        visit(&self.enclosing_sp, &stack.enclosing_sp);
        visit(&self.enclosing_ns, &stack.enclosing_ns);
        for kind in 0..ProbeHitKind::COUNT {
            visit(&self.hits[kind], &stack.hits[kind]);
        }
        for quantity in Quantity::all() {
            visit(&self.self_sum[quantity], &stack.self_sum[quantity]);
        }
    }
}

/// Moves the thread's top frame to the suspended ones. Returns false if there is none.
#[inline(always)]
pub fn suspend_top(kernel: impl Kernel, thread: &Thread, fiber: &Fiber) -> bool {
    let Some(top) = thread.stack.top(kernel) else {
        return false;
    };
    let key = suspended_key(thread, top.sp.get(), top.chain.get());
    if let Some(earlier) = kernel.suspended().find(key) {
        kernel.count_drop(thread, earlier.probe().function(), DropReason::Unwound);
    }
    match kernel.suspended().find_or_create(key) {
        Some(frame) => {
            frame.copy_from(kernel, top);
            let is_valid = frame.thread.get() == thread.serial.get()
                && thread.clock.invalid_since(kernel, top.sequence.get()) == 0;
            if is_valid {
                frame.sequence.set(VALID);
            }
            frame.above.set(fiber.next_sp.replace(top.sp.get()));
            fiber.next_chain.set(top.chain.get());
        }
        None => kernel.count_drop(thread, top.probe().function(), DropReason::MapFull),
    }
    thread.stack.pop(top);
    true
}

/// Moves the fiber's outermost suspended frame back to the thread. Returns false if there is none.
#[inline(always)]
pub fn resume_next(kernel: impl Kernel, thread: &Thread, fiber: &Fiber) -> bool {
    let (sp, chain) = (fiber.next_sp.get(), fiber.next_chain.get());
    let key = suspended_key(thread, sp, chain);
    let Some(frame) = kernel.suspended().find(key) else {
        return false;
    };
    let Some(top) = thread.stack.vacant(kernel) else {
        return false;
    };
    top.copy_from(kernel, frame);
    if frame.sequence.get() == VALID {
        top.sequence.set(thread.clock.sequence());
        top.thread.set(thread.serial.get());
    }
    thread.stack.depth.add(1);
    fiber.next_sp.set(frame.above.get());
    // Frames that share a stack pointer are a chain of tail calls.
    let is_chained = kernel.opaque(u64::from(frame.above.get() == sp));
    fiber.next_chain.set((chain + 1) * is_chained);
    kernel.suspended().remove(key);
    true
}
