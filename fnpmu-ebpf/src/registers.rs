//! The registers of the probed thread. One object serves both architectures.

use core::arch::asm;
use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::{bpf_get_attach_cookie, bpf_probe_read_user};
use aya_ebpf::programs::ProbeContext;
use fnpmu_common::{Cookie, Hit};

use crate::maps::setting;

/// Positions in `struct pt_regs` (arch/x86/include/asm/ptrace.h), in words.
mod x86_64 {
    pub const R14: usize = 1;
    pub const RFLAGS: usize = 18;
    pub const SP: usize = 19;
}

/// Positions in `struct user_pt_regs` (arch/arm64/include/uapi/asm/ptrace.h), in words.
mod arm64 {
    pub const X28: usize = 28;
    pub const LINK: usize = 30;
    pub const SP: usize = 31;
}

/// Byte offsets in Go's runtime, unchanged since it has had a g register.
mod go {
    pub const G_STACK_HI: u64 = 8;
    pub const GOBUF_G: u64 = 16;
    pub const FIRST_STACK_ARGUMENT: u64 = 8;
}

#[derive(Clone, Copy)]
pub struct Registers {
    context: *mut c_void,
    cookie: Cookie,
}

#[inline(always)]
fn is_arm64() -> bool {
    setting!(arm64) != 0
}

#[inline(always)]
fn read_user(address: u64) -> Option<u64> {
    let mut word = 0u64;
    // SAFETY: the helper checks the address, and `word` has that size.
    let result = unsafe { bpf_probe_read_user((&raw mut word).cast(), 8, address as *const _) };
    (result == 0).then_some(word)
}

#[inline(always)]
pub fn return_address_at(sp: u64) -> Option<u64> {
    if is_arm64() { None } else { read_user(sp) }
}

impl Registers {
    #[inline(always)]
    pub fn of(context: &ProbeContext) -> Self {
        let context = context.as_ptr();
        // SAFETY: it is the program's context.
        let cookie = Cookie(unsafe { bpf_get_attach_cookie(context) });
        Self { context, cookie }
    }

    /// Reads a register, in assembly. The compiler would merge the two architectures' loads into
    /// one at a variable offset, which is refused (`__check_ptr_off_reg` in kernel/bpf/verifier.c).
    #[inline(always)]
    fn word<const INDEX: usize>(self) -> u64 {
        let value;
        // SAFETY: the verifier checks the offset against the size of the registers.
        unsafe {
            asm!(
                "{0} = *(u64 *)({1} + {2})",
                lateout(reg) value, in(reg) self.context, const INDEX * 8,
                options(readonly, nostack),
            );
        }
        value
    }

    #[inline(always)]
    fn raw_sp(self) -> u64 {
        if is_arm64() {
            self.word::<{ arm64::SP }>()
        } else {
            self.word::<{ x86_64::SP }>()
        }
    }

    /// At the entry of `runtime.gogo`: the goroutine that it switches to.
    #[inline(always)]
    pub fn next_goroutine(self) -> Option<u64> {
        let buffer = read_user(self.raw_sp().wrapping_add(go::FIRST_STACK_ARGUMENT))?;
        read_user(buffer.wrapping_add(go::GOBUF_G))
    }
}

impl Hit for Registers {
    #[inline(always)]
    fn cookie(self) -> Cookie {
        self.cookie
    }

    #[inline(always)]
    fn sp(self) -> Option<u64> {
        let sp = self.raw_sp();
        if self.cookie.has(Cookie::GO) {
            // One word is subtracted, so that the topmost frame is not at 0.
            let top = read_user(self.goroutine().wrapping_add(go::G_STACK_HI))?;
            return Some(sp.wrapping_sub(top).wrapping_sub(8));
        }
        // x86-64 has popped the return address by the time that a uretprobe fires.
        let popped = self.cookie.has(Cookie::RETURNED) && !is_arm64();
        Some(if popped { sp.wrapping_sub(8) } else { sp })
    }

    #[inline(always)]
    fn return_address(self) -> u64 {
        if is_arm64() {
            self.word::<{ arm64::LINK }>()
        } else {
            read_user(self.raw_sp()).unwrap_or(0)
        }
    }

    #[inline(always)]
    fn goroutine(self) -> u64 {
        if is_arm64() {
            self.word::<{ arm64::X28 }>()
        } else {
            self.word::<{ x86_64::R14 }>()
        }
    }

    #[inline(always)]
    fn rflags(self) -> u64 {
        self.word::<{ x86_64::RFLAGS }>()
    }
}
