//! Notes the signals that matter to open calls: memory faults, and those that have their own stack.

use aya_ebpf::helpers::bpf_probe_read_kernel;
use aya_ebpf::helpers::generated::{bpf_get_current_task_btf, bpf_task_pt_regs};
use fnpmu_common::Kernel;

use crate::bpf::Bpf;
use crate::registers::Registers;
use crate::switch_hook::may_be_probed;

const SIGBUS: u64 = 7;
const SIGSEGV: u64 = 11;

const SA_ONSTACK: u64 = 0x0800_0000;

/// Notes a handler that may run on an alternate stack. `action` is a `struct k_sigaction`
/// (include/linux/signal_types.h), whose flags follow the handler's address.
#[inline(always)]
pub fn note_if_on_stack(action: u64) {
    if !may_be_probed(Bpf.task()) {
        return;
    }
    // SAFETY: the helper checks the address, and any bytes are a valid value.
    let read = unsafe { bpf_probe_read_kernel(action as *const [u64; 2]) };
    if read.is_ok_and(|[_, flags]| flags & SA_ONSTACK != 0) {
        fnpmu_common::enter_signal_stack(Bpf);
    }
}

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
