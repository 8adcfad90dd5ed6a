//! What is known about functions and system calls by their name or number.

use crate::binary::{Arch, Object};

/// Whether this is a part of the C library, whose own use of the machinery is understood.
pub fn is_c_library(object: &Object) -> bool {
    let parts = [
        "libc.so",
        "libc.musl",
        "libm.so",
        "libpthread.so",
        "librt.so",
        "ld-",
    ];
    !object.is_executable() && parts.iter().any(|part| object.label().starts_with(part))
}

/// The C library's functions that call no callback, allocate nothing and are no cancellation point.
#[rustfmt::skip]
pub fn is_harmless(name: &str) -> bool {
    ends_process(name) || is_arithmetic(name) || matches!(
        name.strip_prefix("__").and_then(|name| name.strip_suffix("_chk")).unwrap_or(name),
        "memcmp" | "bcmp" | "memcpy" | "mempcpy" | "memmove" | "memset" | "bzero" | "explicit_bzero"
            | "memchr" | "memrchr" | "rawmemchr" | "memmem"
            | "strlen" | "strnlen" | "strcmp" | "strncmp" | "strcasecmp" | "strncasecmp"
            | "strchr" | "strchrnul" | "strrchr" | "strstr" | "strspn" | "strcspn" | "strpbrk"
            | "strcpy" | "strncpy" | "stpcpy" | "stpncpy" | "strcat" | "strncat" | "strtok_r" | "strsep"
            | "wcslen" | "wcscmp" | "wmemchr" | "wmemcmp" | "wmemcpy" | "wmemmove" | "wmemset"
            | "atoi" | "atol" | "atoll" | "strtol" | "strtoll" | "strtoul" | "strtoull"
            | "__isoc23_strtol" | "__isoc23_strtoll" | "__isoc23_strtoul" | "__isoc23_strtoull"
            | "tolower" | "toupper" | "__ctype_b_loc" | "__ctype_tolower_loc" | "__ctype_toupper_loc"
            | "__errno_location" | "abs" | "labs" | "rand" | "rand_r" | "random"
            | "time" | "gettimeofday" | "clock_gettime" | "sched_getcpu" | "sched_yield"
            | "getpid" | "gettid" | "pthread_self" | "pthread_getspecific"
            | "pthread_mutex_lock" | "pthread_mutex_trylock" | "pthread_mutex_unlock"
            | "pthread_spin_lock" | "pthread_spin_trylock" | "pthread_spin_unlock"
            | "pthread_rwlock_rdlock" | "pthread_rwlock_wrlock" | "pthread_rwlock_unlock"
            | "pthread_cond_signal" | "pthread_cond_broadcast"
            | "mmap" | "mmap64" | "munmap" | "madvise" | "mprotect"
    )
}

#[rustfmt::skip]
fn is_arithmetic(name: &str) -> bool {
    matches!(
        name.strip_suffix('f').unwrap_or(name),
        "sqrt" | "cbrt" | "pow" | "exp" | "exp2" | "log" | "log2" | "log10" | "sin" | "cos" | "tan"
            | "sincos" | "atan" | "atan2" | "tanh" | "floor" | "ceil" | "round" | "trunc" | "fmod"
            | "fmin" | "fmax" | "ldexp" | "frexp"
    )
}

/// Whether the function ends the process without running its exit handlers.
#[rustfmt::skip]
fn ends_process(name: &str) -> bool {
    matches!(
        name,
        "abort" | "_exit" | "_Exit" | "__assert_fail" | "__stack_chk_fail" | "__stack_chk_fail_local"
            | "__chk_fail" | "__fortify_fail" | "__libc_fatal"
    )
}

/// Whether the function unwinds, walks or switches the stack, or reads its caller's return address.
#[rustfmt::skip]
pub fn disturbs_stack(name: &str) -> bool {
    switches_fibers(name) || walks_stack(name) || jumps_away(name) || matches!(
        name,
        "_Unwind_RaiseException" | "_Unwind_ForcedUnwind" | "pthread_cancel" | "pthread_testcancel"
            | "vfork" | "clone" | "mcount" | "_mcount" | "__fentry__"
    )
}

#[rustfmt::skip]
fn jumps_away(name: &str) -> bool {
    let throws = name.starts_with("_ZSt") && name.contains("__throw_");
    throws || matches!(
        name,
        "__cxa_throw" | "__cxa_rethrow" | "_Unwind_Resume" | "pthread_exit"
            | "longjmp" | "_longjmp" | "siglongjmp" | "__longjmp_chk"
    )
}

pub fn never_returns(name: &str) -> bool {
    ends_process(name) || jumps_away(name) || matches!(name, "exit" | "_ZSt9terminatev")
}

#[rustfmt::skip]
pub const FIBER_SWITCHES: &[&str] = &[
    "swapcontext", "setcontext", "jump_fcontext", "ontop_fcontext", "libucontext_swapcontext",
    "bthread_jump_fcontext", "coctx_swap", "co_switch", "coro_transfer", "coroutine_transfer",
    "acosw", "_mco_switch", "qemu_coroutine_switch",
];

#[rustfmt::skip]
pub const STACK_WALKS: &[&str] = &[
    "backtrace", "_Unwind_Backtrace", "unw_backtrace", "unw_step",
    "_ULx86_64_step", "_ULaarch64_step",
];

fn switches_fibers(name: &str) -> bool {
    FIBER_SWITCHES.contains(&name)
}

fn walks_stack(name: &str) -> bool {
    STACK_WALKS.contains(&name)
}

/// With Spectre mitigations, a jump to this thunk stands for `ret`.
pub fn is_return_thunk(name: &str) -> bool {
    name == "__x86_return_thunk"
}

/// With Spectre mitigations, a call or jump to this thunk stands for an indirect one.
pub fn is_indirect_thunk(name: &str) -> bool {
    name.starts_with("__x86_indirect_thunk") || name.starts_with("__llvm_retpoline_")
}

/// System calls that neither start a thread nor send or wait for a signal.
pub fn is_quiet_syscall(arch: Arch, number: u64) -> bool {
    const QUIET: [(u64, u64); 17] = [
        (9, 222),   // mmap
        (10, 226),  // mprotect
        (11, 215),  // munmap
        (12, 214),  // brk
        (24, 124),  // sched_yield
        (25, 216),  // mremap
        (28, 233),  // madvise
        (39, 172),  // getpid
        (96, 169),  // gettimeofday
        (98, 165),  // getrusage
        (102, 174), // getuid
        (107, 175), // geteuid
        (110, 173), // getppid
        (186, 178), // gettid
        (202, 98),  // futex
        (228, 113), // clock_gettime
        (309, 168), // getcpu
    ];
    QUIET.iter().any(|&(x86, arm64)| match arch {
        Arch::X86_64 => number == x86,
        Arch::Aarch64 => number == arm64,
    })
}
