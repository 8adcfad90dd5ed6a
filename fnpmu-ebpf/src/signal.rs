//! Tells a memory fault from other signals.

use aya_ebpf::helpers::bpf_probe_read_kernel;
use aya_ebpf::helpers::generated::{bpf_get_current_task_btf, bpf_task_pt_regs};
use fnpmu_common::Kernel;

use crate::bpf::Bpf;
use crate::registers::Registers;
use crate::switch_hook::may_be_probed;

const SIGBUS: u64 = 7;
const SIGSEGV: u64 = 11;

/// The start of `kernel_siginfo_t` (include/linux/signal_types.h), for a fault.
#[repr(C)]
struct FaultInfo {
    number_and_error: [i32; 2],
    /// It is positive if the kernel has raised the signal.
    code: i32,
    address: u64,
}

/// Handles the delivery of a signal to the running thread. After a fault in a single step, the
/// kernel has put the thread back on the probed instruction (`arch_uprobe_abort_xol`).
#[inline(always)]
pub fn note_if_fault(signal: u64, info: u64) {
    if signal != SIGSEGV && signal != SIGBUS || !may_be_probed(Bpf.task()) {
        return;
    }
    // SAFETY: the helper checks the address, and any bytes are a valid value.
    let Ok(info) = (unsafe { bpf_probe_read_kernel(info as *const FaultInfo) }) else {
        return;
    };
    // SAFETY: the second helper takes what the first returns.
    let registers = Registers(unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as _);
    // An instruction that could not be fetched has not reached its breakpoint yet.
    if info.code > 0 && info.address != registers.address() {
        fnpmu_common::fault(Bpf, registers.address(), registers.hash());
    }
}
