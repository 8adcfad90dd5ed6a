//! fnpmu's BPF programs. The accounting is in `fnpmu-common`; this crate gives it the kernel.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(unsafe_code, reason = "BPF helpers and map values are raw pointers")]

mod bpf;
mod keys;
mod maps;
mod meter;
mod registers;
mod signal;
mod stack;
mod subprogs;
mod switch_hook;
mod unwind;
mod values;
mod waits;

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{raw_tracepoint, uprobe, uretprobe};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext, RetProbeContext};
use fnpmu_common::{Hit, Kernel, Map, Probe};

use bpf::Bpf;
use meter::Charged;
use registers::ProbeHit;

#[uprobe]
fn fnpmu_enter(context: ProbeContext) -> u32 {
    let Some(hit) = ProbeHit::of(&context) else {
        return 0;
    };
    meter::charge(hit.probe(), Charged::Entry);
    fnpmu_common::enter(Bpf, hit);
    meter::note_activity();
    0
}

/// The site tells a uretprobe from a plain probe.
#[inline(always)]
fn exit(context: ProbeContext) {
    let Some(hit) = ProbeHit::of(&context) else {
        return;
    };
    fnpmu_common::exit(Bpf, hit);
    meter::note_activity();
    meter::note_tail_exit(hit);
    meter::charge(hit.probe(), Charged::Other);
}

#[uprobe]
fn fnpmu_exit(context: ProbeContext) -> u32 {
    exit(context);
    0
}

#[uretprobe]
fn fnpmu_return(context: RetProbeContext) -> u32 {
    exit(ProbeContext::new(context.as_ptr()));
    0
}

#[uprobe]
fn fnpmu_pass(context: ProbeContext) -> u32 {
    let Some(hit) = ProbeHit::of(&context) else {
        return 0;
    };
    let is_entry = hit.probe().has(Probe::COPY) && hit.probe().has(Probe::BEGINS);
    meter::charge(
        hit.probe(),
        if is_entry {
            Charged::Entry
        } else {
            Charged::Other
        },
    );
    fnpmu_common::pass(Bpf, hit);
    meter::note_activity();
    0
}

#[uprobe]
fn fnpmu_go_pause(context: ProbeContext) -> u32 {
    let Some(hit) = ProbeHit::of(&context) else {
        return 0;
    };
    fnpmu_common::pause_goroutine(Bpf, hit.probe(), hit.goroutine());
    meter::charge(hit.probe(), Charged::Other);
    0
}

#[uprobe]
fn fnpmu_go_resume(context: ProbeContext) -> u32 {
    let Some(hit) = ProbeHit::of(&context) else {
        return 0;
    };
    meter::charge(hit.probe(), Charged::Other);
    // If `g` cannot be read, the goroutine's next probe finds that a switch was missed.
    if let Some(g) = hit.next_goroutine() {
        fnpmu_common::resume_goroutine(Bpf, hit.probe(), g);
    }
    0
}

/// Runs when a goroutine ends, in a program where a key comes from another function.
#[uprobe]
fn fnpmu_go_exit(context: ProbeContext) -> u32 {
    let Some(hit) = ProbeHit::of(&context) else {
        return 0;
    };
    meter::charge(hit.probe(), Charged::Other);
    let pid = match Bpf.ids().0 {
        0 => hit.probe().pid() as u32,
        pid => pid,
    };
    keys::forget_goroutine(hit.goroutine(), pid);
    0
}

#[uprobe]
fn fnpmu_start(context: ProbeContext) -> u32 {
    let Some(hit) = ProbeHit::of(&context) else {
        return 0;
    };
    meter::charge(hit.probe(), Charged::Other);
    fnpmu_common::count_stray(Bpf, hit.probe());
    if let Some(sp) = hit.starts_coroutine() {
        fnpmu_common::count_start(Bpf, hit.probe(), sp);
        meter::note_activity();
    }
    0
}

#[uprobe]
fn fnpmu_fiber(context: ProbeContext) -> u32 {
    let Some(hit) = ProbeHit::of(&context) else {
        return 0;
    };
    meter::charge(hit.probe(), Charged::Other);
    let (from, to) = hit.fiber_stacks();
    fnpmu_common::switch_fiber(Bpf, hit.probe(), from, to);
    0
}

/// Only charges a hit, and so shows the budget which functions are hot.
#[uprobe]
fn fnpmu_survey(context: ProbeContext) -> u32 {
    if let Some(hit) = ProbeHit::of(&context) {
        meter::charge(hit.probe(), Charged::Entry);
    }
    0
}

/// Does nothing, and so shows what the kernel's side of a probe costs.
#[uprobe]
fn fnpmu_empty(_context: ProbeContext) -> u32 {
    0
}

#[uretprobe]
fn fnpmu_empty_return(_context: RetProbeContext) -> u32 {
    0
}

/// The switch hook. A raw tracepoint needs no tracefs. A plain one is skipped while a map system
/// call runs on the CPU (`trace_call_bpf` in kernel/trace/bpf_trace.c).
#[raw_tracepoint(tracepoint = "sched_switch")]
fn fnpmu_hook(context: RawTracePointContext) -> i32 {
    switch_hook::pass_on(&context, 0);
    0
}

/// One target's part in a context switch. The hook jumps here.
#[raw_tracepoint(tracepoint = "sched_switch")]
fn fnpmu_switch(context: RawTracePointContext) -> i32 {
    let is_preempted = context.arg::<u64>(0) & 1;
    let state = context.arg::<u64>(3) & u64::from(u32::MAX) & is_preempted.wrapping_sub(1);
    meter::charge_switch(fnpmu_common::switch(
        Bpf,
        context.arg(1),
        context.arg(2),
        state,
    ));
    switch_hook::pass_on(&context, maps::setting!(hook_seat) + 1);
    0
}

/// Ends the blocked part of a wait. Like the scheduler's own statistics, it goes by the moment at
/// which the thread is put on a run queue (`ttwu_do_activate` in kernel/sched/core.c).
#[raw_tracepoint(tracepoint = "sched_wakeup")]
fn fnpmu_wake(context: RawTracePointContext) -> i32 {
    let task = context.arg(0);
    if switch_hook::may_be_probed(task) && fnpmu_common::wake(Bpf, task) {
        meter::charge_switch(fnpmu_common::SwitchWork::Noted);
    }
    0
}

/// Charges for a sample of the switches that the hook passes over, if the target has made it.
#[raw_tracepoint(tracepoint = "sched_switch")]
fn fnpmu_passed_switch(_context: RawTracePointContext) -> i32 {
    if maps::PROCESSES.find(Bpf.ids().0).is_some() {
        meter::charge_passed_switches();
    }
    0
}

/// Ends a thread's state. It is attached to `sched_process_exit` and `sched_process_exec`.
#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn fnpmu_end(_context: RawTracePointContext) -> i32 {
    if keys::are_used() {
        maps::KEY_SPACES.remove(Bpf.task());
    }
    if fnpmu_common::end_thread(Bpf) {
        meter::note_activity();
    }
    0
}

/// This and the next keep each process's mappings known, for keys that name frames.
#[raw_tracepoint(tracepoint = "sched_process_fork")]
fn fnpmu_fork(context: RawTracePointContext) -> i32 {
    unwind::inherit(context.arg(1));
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn fnpmu_exec(_context: RawTracePointContext) -> i32 {
    maps::KEY_SPACES.remove(Bpf.ids().0.into());
    0
}

/// Notes a handler that may restart a probed instruction, or run on another stack.
#[raw_tracepoint(tracepoint = "signal_deliver")]
fn fnpmu_signal(context: RawTracePointContext) -> i32 {
    signal::note_if_on_stack(context.arg(2));
    signal::note_if_fault(context.arg(0), context.arg(1));
    0
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier rejects a program that can get here.
#[panic_handler]
fn panic(_info: &core::panic::PanicInfo) -> ! {
    loop {}
}
