//! What a breakpoint looks like in the memory of a process of this machine.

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
