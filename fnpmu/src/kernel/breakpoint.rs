//! What a breakpoint looks like in the memory of a process of this machine.

use std::sync::LazyLock;

pub struct Breakpoint;

impl Breakpoint {
    pub const BYTES: usize = if cfg!(target_arch = "aarch64") { 4 } else { 1 };

    /// Whether an instruction that starts with `bytes` is a breakpoint, of a uprobe or a debugger:
    /// `int3`, or `brk` with any number.
    pub fn is_any(bytes: [u8; Self::BYTES]) -> bool {
        match bytes[..] {
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]) & 0xffe0_001f == 0xd420_0000,
            _ => bytes[0] == 0xcc,
        }
    }
}

/// Whether this is an arm64 kernel that emulates a probed `nop`, as Linux 6.13 and later do
/// (`arm_probe_decode_insn` in arch/arm64/kernel/probes/decode-insn.c). The function's name in
/// the kernel's types also shows a backport.
pub fn emulates_arm64_nop() -> bool {
    static EMULATES: LazyLock<bool> = LazyLock::new(|| {
        let types = std::fs::read("/sys/kernel/btf/vmlinux").unwrap_or_default();
        memchr::memmem::find(&types, b"\0simulate_nop\0").is_some()
    });
    cfg!(target_arch = "aarch64") && *EMULATES
}
