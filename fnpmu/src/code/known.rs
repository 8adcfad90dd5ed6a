//! What is known about functions by their names.

use crate::binary::Object;

/// Whether the function ends the process without running its exit handlers.
#[rustfmt::skip]
pub fn ends_process(name: &str) -> bool {
    matches!(
        name,
        "abort" | "_exit" | "_Exit" | "__assert_fail" | "__stack_chk_fail" | "__stack_chk_fail_local"
            | "__chk_fail" | "__fortify_fail" | "__libc_fatal"
    )
}

#[rustfmt::skip]
pub fn never_returns(name: &str) -> bool {
    let throws = name.starts_with("_ZSt") && name.contains("__throw_");
    throws || ends_process(name) || matches!(
        name,
        "exit" | "_ZSt9terminatev" | "__cxa_throw" | "__cxa_rethrow" | "_Unwind_Resume"
            | "pthread_exit" | "longjmp" | "_longjmp" | "siglongjmp" | "__longjmp_chk"
    )
}

/// Whether the object imports or defines a function that switches between user-space fibers. The
/// C library defines `swapcontext` in every process, so it does not count. Neither does OpenSSL's
/// `setcontext`, which serves only engines that offload work. A switch that is seen is still noted.
pub fn switches_fibers(object: &Object) -> bool {
    #[rustfmt::skip]
    const SWITCHES: &[&str] = &[
        "swapcontext", "setcontext", "jump_fcontext", "ontop_fcontext", "libucontext_swapcontext",
        "bthread_jump_fcontext", "coctx_swap", "co_switch", "coro_transfer", "coroutine_transfer",
        "acosw", "_mco_switch", "qemu_coroutine_switch",
    ];
    let is_openssl = !object.symbols_named("ASYNC_start_job").is_empty();
    let mut imports = (object.imports().iter()).filter(|name| !is_openssl || *name != "setcontext");
    !object.label().starts_with("libc.")
        && (imports.any(|name| SWITCHES.contains(&name.as_str()))
            || SWITCHES
                .iter()
                .any(|name| !object.symbols_named(name).is_empty()))
}

/// With Spectre mitigations, a jump to this thunk stands for `ret`.
pub fn is_return_thunk(name: &str) -> bool {
    name == "__x86_return_thunk"
}

/// With Spectre mitigations, a call or jump to this thunk stands for an indirect one.
pub fn is_indirect_thunk(name: &str) -> bool {
    name.starts_with("__x86_indirect_thunk") || name.starts_with("__llvm_retpoline_")
}
