//! Whether a thread has a hardware shadow stack: x86-64's CET, or arm64's guarded control stack.

use std::fs;
use std::sync::LazyLock;

/// Whether the CPU and the kernel offer shadow stacks to programs.
pub fn is_supported() -> bool {
    static SUPPORTED: LazyLock<bool> = LazyLock::new(|| {
        let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let mut flags = cpus.split_ascii_whitespace();
        flags.any(|flag| matches!(flag, "user_shstk" | "gcs"))
    });
    *SUPPORTED
}

/// Whether thread `tid` has a shadow stack, or its C library is about to give it one.
pub fn may_be_in(tid: u32) -> bool {
    let read = |file| fs::read(format!("/proc/{tid}/{file}")).unwrap_or_default();
    // arm64 does not show a thread's state.
    is_supported() && (cfg!(target_arch = "aarch64") || shows(&read("status"), &read("environ")))
}

/// `arch_proc_pid_thread_features` in arch/x86/kernel/cpu/proc.c writes the line of `status`. glibc
/// turns shadow stacks on, after loading the libraries, only where a tunable asks for them.
fn shows(status: &[u8], environment: &[u8]) -> bool {
    let has = |text: &[u8], separator: u8, key: &[u8], word: &[u8]| {
        let mut entries = text.split(|byte| *byte == separator);
        entries.any(|it| it.starts_with(key) && memchr::memmem::find(it, word).is_some())
    };
    has(status, b'\n', b"x86_Thread_features:", b"shstk")
        || has(environment, 0, b"GLIBC_TUNABLES=", b"SHSTK")
}

#[cfg(test)]
mod tests {
    use super::shows;

    #[test]
    fn a_shadow_stack_shows_in_the_status_or_in_the_tunables() {
        let off = b"Name:\tshstk\nx86_Thread_features:\t\nx86_Thread_features_locked:\tshstk\n";
        assert!(!shows(
            off,
            b"A=SHSTK\0GLIBC_TUNABLES=glibc.malloc.perturb=1\0"
        ));
        assert!(shows(b"x86_Thread_features:\tshstk wrss\n", b""));
        assert!(shows(off, b"A=1\0GLIBC_TUNABLES=glibc.cpu.hwcaps=SHSTK\0"));
    }
}
