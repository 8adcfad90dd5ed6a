//! The guard programs, a BPF object of their own that is loaded once for all targets.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(unsafe_code, reason = "BPF helpers and map values are raw pointers")]

mod stack;

use core::arch::asm;
use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_F_MMAPABLE, bpf_pidns_info};
use aya_ebpf::helpers::{bpf_probe_read_kernel, generated as bpf};
use aya_ebpf::macros::{map, raw_tracepoint, uprobe};
use aya_ebpf::maps::{Array, LruHashMap, RingBuf};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext};
use fnpmu_common::PidNamespace;
use fnpmu_common::guard::{
    DISARMED, DeathRecord, GuardCookie, GuardHit, GuardSettings, StopRecord,
};

const SIGILL: u64 = 4;
const SIGTRAP: u64 = 5;
const SIGSTOP: u32 = 19;

/// The loader writes these. Read them with `setting!`, or the compiler assumes the zeros.
#[unsafe(no_mangle)]
static SETTINGS: GuardSettings = GuardSettings {
    arm64: 0,
    pid_namespace: PidNamespace {
        device: 0,
        inode: 0,
    },
    own_pid: 0,
    user: 0,
};

macro_rules! setting {
    ($($field:tt)+) => {
        // SAFETY: the pointer is to a field of a static.
        unsafe { core::ptr::read_volatile(&raw const SETTINGS.$($field)+) }
    };
}

/// The word that [`DISARMED`] describes.
#[map]
static OPEN_STOPS: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// The start and end of the guarded code, for the guards whose cookies lack them.
#[map]
static LEARNED: LruHashMap<GuardHit, [u64; 2]> = LruHashMap::with_max_entries(1024, 0);
/// The hits on guards by PID, which the daemon takes out and charges.
#[map]
static HITS: LruHashMap<u32, u64> = LruHashMap::with_max_entries(4096, 0);
#[map]
static STOPS: RingBuf = RingBuf::with_byte_size(64 << 10, 0);
#[map]
static DEATHS: RingBuf = RingBuf::with_byte_size(64 << 10, 0);

/// Reads a saved register by its positions in `struct pt_regs` on x86-64 and in `struct
/// user_pt_regs` on arm64. Assembly keeps the compiler from merging the two into one load at a
/// variable offset, which is refused (`__check_ptr_off_reg` in kernel/bpf/verifier.c).
#[inline(always)]
fn register<const X86: usize, const ARM64: usize>(registers: *mut c_void) -> u64 {
    let value;
    macro_rules! load {
        ($index:ident) => {
            // SAFETY: the verifier checks the offset against the size of the registers.
            unsafe {
                asm!(
                    "{0} = *(u64 *)({1} + {2})",
                    lateout(reg) value, in(reg) registers, const $index * 8,
                    options(readonly, nostack),
                )
            }
        };
    }
    if setting!(arm64) == 0 {
        load!(X86);
    } else {
        load!(ARM64);
    }
    value
}

#[inline(always)]
fn instruction_pointer(registers: *mut c_void) -> u64 {
    register::<16, 32>(registers)
}

#[inline(always)]
fn arguments(registers: *mut c_void) -> [u64; 5] {
    [
        register::<14, 0>(registers),
        register::<13, 1>(registers),
        register::<12, 2>(registers),
        register::<11, 3>(registers),
        register::<9, 4>(registers),
    ]
}

/// The running thread's PID and TID as the daemon sees them, if it can.
#[inline(always)]
fn ids() -> Option<(u32, u32)> {
    let inode = setting!(pid_namespace.inode);
    if inode == 0 {
        let ids = aya_ebpf::helpers::bpf_get_current_pid_tgid();
        return Some(((ids >> 32) as u32, ids as u32));
    }
    let device = setting!(pid_namespace.device);
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    let size = size_of::<bpf_pidns_info>() as u32;
    // SAFETY: `ids` has that size.
    let result = unsafe { bpf::bpf_get_ns_current_pid_tgid(device, inode, &raw mut ids, size) };
    (result == 0).then_some((ids.tgid, ids.pid))
}

/// Adds atomically, and returns the value from before.
#[inline(always)]
fn fetch_add(word: *mut u64, mut value: u64) -> u64 {
    // SAFETY: the verifier checks that the word is an aligned part of a map's value.
    unsafe {
        asm!("{0} = atomic_fetch_add((u64 *)({1} + 0), {0})", inout(reg) value, in(reg) word);
    }
    value
}

/// Stops a process that is about to put other memory in the place of guarded code.
#[uprobe]
fn fnpmu_guard(context: ProbeContext) -> u32 {
    stack::keep_on_thread(context.as_ptr(), setting!(arm64) > 1);
    count_hit();
    stop_if_copying(context.as_ptr());
    0
}

#[inline(always)]
fn count_hit() {
    let pid = ids().map_or(0, |(pid, _)| pid);
    match HITS.get_ptr_mut(pid) {
        Some(hits) => _ = fetch_add(hits, 1),
        None => _ = HITS.insert(pid, 1, 0),
    }
}

#[inline(always)]
fn stop_if_copying(registers: *mut c_void) -> Option<()> {
    // SAFETY: it is the program's context.
    let cookie = GuardCookie(unsafe { bpf::bpf_get_attach_cookie(registers) });
    let replacement = cookie.call().replacement(arguments(registers))?;
    let (pid, thread) = ids()?;
    let hit = GuardHit {
        pid,
        padding: 0,
        site: instruction_pointer(registers),
        cookie: cookie.0,
    };
    // SAFETY: a value stays allocated while a program runs.
    let learned = || unsafe { LEARNED.get(hit) }.map(|&[start, end]| start..end);
    let user = u64::from(aya_ebpf::helpers::bpf_get_current_uid_gid() as u32);
    let may_continue = setting!(user) == GuardSettings::ANY_USER || setting!(user) == user;
    let is_own = u64::from(pid) == setting!(own_pid);
    if is_own || !may_continue || !cookie.is_hit(hit.site, replacement, learned) {
        return None;
    }

    let open_stops = OPEN_STOPS.get_ptr_mut(0)?;
    // Nobody would continue a process that was stopped without a record.
    let mut record = STOPS.reserve::<StopRecord>(0)?;
    if fetch_add(open_stops, 1) >= DISARMED {
        fetch_add(open_stops, 1u64.wrapping_neg());
        record.discard(0);
        return None;
    }
    record.write(StopRecord {
        hit,
        thread: thread.into(),
        replacement,
    });
    // SAFETY: the helper takes a number.
    unsafe { bpf::bpf_send_signal_thread(SIGSTOP) };
    record.submit(0);
    Some(())
}

/// Does nothing. The daemon tests for `uprobe_multi` with it.
#[uprobe]
fn fnpmu_empty(_context: ProbeContext) -> u32 {
    0
}

/// Reports a process that SIGTRAP or SIGILL is about to kill.
#[raw_tracepoint(tracepoint = "signal_deliver")]
fn fnpmu_death(context: RawTracePointContext) -> i32 {
    report_if_fatal(context.arg(0), context.arg(2));
    0
}

/// `action` is a `struct k_sigaction`, which starts with the handler. `SIG_DFL` is 0.
#[inline(always)]
fn report_if_fatal(signal: u64, action: u64) -> Option<()> {
    // SAFETY: the helper checks the address, and any bytes are a valid value.
    let handler = || unsafe { bpf_probe_read_kernel(action as *const u64) }.ok();
    if signal != SIGTRAP && signal != SIGILL || handler()? != 0 {
        return None;
    }
    let (pid, _) = ids()?;
    // SAFETY: the second helper takes what the first returns.
    let registers = unsafe { bpf::bpf_task_pt_regs(bpf::bpf_get_current_task_btf()) };
    // x86-64 has moved past a breakpoint by the time that it traps.
    let passed = u64::from(signal == SIGTRAP && setting!(arm64) == 0);
    let address = instruction_pointer(registers as _).wrapping_sub(passed);
    let mut record = DEATHS.reserve::<DeathRecord>(0)?;
    let DeathRecord { code, .. } = record.write(DeathRecord {
        pid,
        signal: signal as u32,
        address,
        code: [0; 16],
    });
    // SAFETY: the helper checks the address, and `code` has that size.
    unsafe { bpf::bpf_probe_read_user(code.as_mut_ptr().cast(), 16, address as *const _) };
    record.submit(0);
    Some(())
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier rejects a program that can get here.
#[panic_handler]
fn panic(_info: &core::panic::PanicInfo) -> ! {
    loop {}
}
