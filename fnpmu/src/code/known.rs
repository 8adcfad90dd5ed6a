//! What is known about functions by their names.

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

/// With Spectre mitigations, a jump to this thunk stands for `ret`.
pub fn is_return_thunk(name: &str) -> bool {
    name == "__x86_return_thunk"
}

/// With Spectre mitigations, a call or jump to this thunk stands for an indirect one.
pub fn is_indirect_thunk(name: &str) -> bool {
    name.starts_with("__x86_indirect_thunk") || name.starts_with("__llvm_retpoline_")
}
