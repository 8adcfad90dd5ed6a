//! An instruction that runs again because a signal handler has mended its memory fault, as garbage
//! collectors and lazy heaps do. Its probes fire again too, though no new call or pass begins.

use super::Hit;
use crate::{Kernel, Thread, Word};

shared! {
    /// The last memory fault that a thread was sent a signal for.
    #[derive(Clone, Debug, Default)]
    pub struct Fault {
        /// The instruction's address, or 0 once it has been restarted and hit again.
        address: Word,
        /// The [`Hit::register_hash`] at the fault. Returning from the handler restores it, and
        /// leaving the handler by `siglongjmp` and calling again hardly ever does.
        registers: Word,
        /// The first probe that has seen the restart, or 0. Others may share its trap.
        seen_by: Word,
    }
}

/// Notes that the running thread is about to handle a fault of the instruction at `address`.
#[inline(always)]
pub fn fault(kernel: impl Kernel, address: u64, register_hash: u64) {
    if let Some(Thread { fault, .. }) = kernel.thread(kernel.task()) {
        fault.address.set(address);
        fault.registers.set(register_hash);
        fault.seen_by.set(0);
    }
}

/// Whether this hit repeats one that came before a fault. It is then counted as a stray.
#[inline(always)]
pub(super) fn is_restart(kernel: impl Kernel, hit: impl Hit, thread: &Thread) -> bool {
    let (fault, probe) = (&thread.fault, hit.probe());
    if fault.address.get() != hit.address() || fault.registers.get() != hit.register_hash() {
        return false;
    }
    if fault.seen_by.get() == probe.0 {
        fault.address.set(0);
        return false;
    }
    if fault.seen_by.get() == 0 {
        fault.seen_by.set(probe.0);
    }
    thread.stack.count_stray_hit(kernel, probe);
    true
}
