//! The registers of the probed thread. One object serves both architectures.

use core::arch::asm;
use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::{bpf_get_attach_cookie, bpf_probe_read_user};
use aya_ebpf::programs::ProbeContext;
use fnpmu_common::{Cookie, Epilogue, Frame, Hit, Kernel, Probe, Site, Stack, Thread};

use crate::bpf::Bpf;
use crate::keys::{self, KeyState};
use crate::maps::{self, setting};

/// Positions in `struct pt_regs` (arch/x86/include/asm/ptrace.h), in words.
mod x86_64 {
    pub const R14: usize = 1;
    pub const BP: usize = 4;
    pub const SI: usize = 13;
    pub const DI: usize = 14;
    pub const ORIG_AX: usize = 15;
    pub const IP: usize = 16;
    pub const RFLAGS: usize = 18;
    pub const SP: usize = 19;
}

/// Positions in `struct user_pt_regs` (arch/arm64/include/uapi/asm/ptrace.h), in words.
mod arm64 {
    pub const X0: usize = 0;
    pub const X1: usize = 1;
    pub const X28: usize = 28;
    pub const FRAME: usize = 29;
    pub const LINK: usize = 30;
    pub const SP: usize = 31;
    pub const PC: usize = 32;
    /// The 32 bits of `syscallno` in the kernel's own `struct pt_regs` (arch/arm64/include/asm/ptrace.h).
    pub const SYSCALLNO: usize = 35;
}

/// Byte offsets in Go's runtime, unchanged since it has had a g register.
mod go {
    pub const G_STACK_HI: u64 = 8;
    pub const GOBUF_G: u64 = 16;
    pub const FIRST_STACK_ARGUMENT: u64 = 8;
}

/// The byte offset of the stack pointer in `ucontext_t`, which starts as the kernel's `ucontext` does.
mod ucontext {
    pub const X86_64_SP: u64 = 160;
    pub const ARM64_SP: u64 = 432;
}

/// A thread's user-mode registers, as the kernel has saved them.
#[derive(Clone, Copy)]
pub struct Registers(pub *mut c_void);

/// One hit of a probe.
#[derive(Clone, Copy)]
pub struct ProbeHit {
    registers: Registers,
    probe: Probe,
    site: &'static Site,
}

#[inline(always)]
pub fn is_arm64() -> bool {
    setting!(arm64) != 0
}

#[inline(always)]
pub fn read_user(address: u64) -> Option<u64> {
    let mut word = 0u64;
    // SAFETY: the helper checks the address, and `word` has that size.
    let result = unsafe { bpf_probe_read_user((&raw mut word).cast(), 8, address as *const _) };
    (result == 0).then_some(word)
}

#[inline(always)]
pub fn return_address_at(sp: u64) -> Option<u64> {
    if is_arm64() { None } else { read_user(sp) }
}

#[inline(always)]
pub fn return_address(link: u64) -> u64 {
    if is_arm64() {
        link
    } else {
        read_user(link).unwrap_or(0)
    }
}

/// Calls `$with!` with each register's number in instructions, and its position in the registers.
macro_rules! numbered_registers {
    ($with:ident) => {
        if is_arm64() {
            numbered_registers!($with: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
        } else {
            $with!(0 => 10 1 => 11 2 => 12 3 => 5 4 => 19 5 => 4 6 => 13 7 => 14
                8 => 9 9 => 8 10 => 7 11 => 6 12 => 3 13 => 2 14 => 1 15 => 0)
        }
    };
    ($with:ident: $($same:literal)*) => { $with!($($same => $same)*) };
}

impl Registers {
    /// Reads a register, in assembly. The compiler would merge the two architectures' loads into
    /// one at a variable offset, which is refused (`__check_ptr_off_reg` in kernel/bpf/verifier.c).
    #[inline(always)]
    fn word<const INDEX: usize>(self) -> u64 {
        let value;
        // SAFETY: the verifier checks the offset against the size of the registers.
        unsafe {
            asm!(
                "{0} = *(u64 *)({1} + {2})",
                lateout(reg) value, in(reg) self.0, const INDEX * 8,
                options(readonly, nostack),
            );
        }
        value
    }

    #[inline(always)]
    fn sp(self) -> u64 {
        if is_arm64() {
            self.word::<{ arm64::SP }>()
        } else {
            self.word::<{ x86_64::SP }>()
        }
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        if is_arm64() {
            self.word::<{ arm64::PC }>()
        } else {
            self.word::<{ x86_64::IP }>()
        }
    }

    /// The user-mode registers of a thread that is in the kernel.
    #[inline(always)]
    pub fn of_running_thread() -> Option<Self> {
        use aya_ebpf::helpers::generated::{bpf_get_current_task_btf, bpf_task_pt_regs};
        // SAFETY: the helpers need only the kernel's BTF, and the task is the running one.
        let read = || Self(unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as *mut c_void);
        (setting!(keys.has_kernel_types) != 0).then(read)
    }

    /// The number of the system call that those are in. It is huge if they are in none.
    #[inline(always)]
    pub fn system_call(self) -> u64 {
        if !is_arm64() {
            return self.word::<{ x86_64::ORIG_AX }>();
        }
        let value;
        // SAFETY: as in `word`.
        unsafe {
            asm!(
                "{0} = *(u32 *)({1} + {2})",
                lateout(reg) value, in(reg) self.0, const arm64::SYSCALLNO * 8,
                options(readonly, nostack),
            );
        }
        value
    }

    #[inline(always)]
    pub fn save(self, state: &KeyState) {
        state.address.set(self.address());
        macro_rules! save {
            ($($number:literal => $index:literal)*) => {{
                $(state.registers[$number].set(self.word::<$index>()); Bpf.barrier();)*
            }};
        }
        numbered_registers!(save);
    }

    /// The register that has this number in instructions. Each is read at a constant offset.
    #[inline(always)]
    fn numbered(self, number: u8) -> u64 {
        macro_rules! pick {
            ($($number:literal => $index:literal)*) => {{
                let is = |other: u8| Bpf.opaque(u64::from(number == other));
                0 $(| self.word::<$index>().wrapping_mul(is($number)))*
            }};
        }
        numbered_registers!(pick)
    }

    /// A hash of the general-purpose registers, which come first on both architectures.
    #[inline(always)]
    pub fn hash(self) -> u64 {
        let mut hash = self.sp();
        macro_rules! mix {
            ($($index:literal)*) => {
                $(hash = (hash ^ self.word::<$index>()).wrapping_mul(0x9e37_79b9_7f4a_7c15);)*
            };
        }
        mix!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14);
        if is_arm64() {
            mix!(15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30);
        }
        hash
    }
}

impl ProbeHit {
    #[inline(always)]
    pub fn of(context: &ProbeContext) -> Option<Self> {
        let context = context.as_ptr();
        crate::stack::keep_on_thread(context, setting!(arm64) > 1);
        // SAFETY: it is the program's context.
        let cookie = Cookie(unsafe { bpf_get_attach_cookie(context) });
        let site = maps::SITES.0.get(cookie.site_index())?;
        Some(Self {
            registers: Registers(context),
            probe: cookie.probe(site),
            site,
        })
    }

    /// The thread's working memory with this hit's registers, if the probe has any key.
    #[inline(always)]
    fn key_state(self, thread: &Thread) -> Option<&'static KeyState> {
        let operands = Some(self.site.operands().0).filter(|index| *index != 0)?;
        let state = KeyState::of(thread, self)?;
        state.operands.set(operands.into());
        self.registers.save(state);
        Some(state)
    }

    /// The stack pointer as it was at the function's first instruction.
    #[inline(always)]
    fn entry_sp(self) -> u64 {
        let base = match self.site.epilogue.from_frame_pointer {
            0 => self.registers.sp(),
            _ if is_arm64() => self.registers.word::<{ arm64::FRAME }>(),
            _ => self.registers.word::<{ x86_64::BP }>(),
        };
        base.wrapping_add(self.site.epilogue.stack_bytes.into())
    }

    /// Returns the stack pointer if a coroutine is about to run for the first time.
    #[inline(always)]
    pub fn starts_coroutine(self) -> Option<u64> {
        if let Some((base, offset)) = self.site.epilogue.state() {
            let address = self
                .registers
                .numbered(base)
                .wrapping_add_signed(offset.into());
            // The aligned word that holds the byte is in the same page.
            if read_user(address & !7)? >> (8 * (address & 7)) & 0xff != 0 {
                return None;
            }
        }
        Some(self.registers.sp())
    }

    /// At the entry of a function that switches fibers: the stack pointer that it saves for the
    /// fiber that leaves, and the one that it loads. The second is 0 if it cannot be read.
    #[inline(always)]
    pub fn fiber_stacks(self) -> (u64, u64) {
        let (registers, sp) = (self.registers, self.registers.sp());
        let (first, second, returned_sp, offset) = if is_arm64() {
            let first = registers.word::<{ arm64::X0 }>();
            (
                first,
                registers.word::<{ arm64::X1 }>(),
                sp,
                ucontext::ARM64_SP,
            )
        } else {
            let first = registers.word::<{ x86_64::DI }>();
            let second = registers.word::<{ x86_64::SI }>();
            (first, second, sp.wrapping_add(8), ucontext::X86_64_SP)
        };
        if !self.probe.has(Probe::SWAPS | Probe::ONE_WAY) {
            return (
                sp.wrapping_sub(self.site.epilogue.stack_bytes.into()),
                first,
            );
        }
        let context = if self.probe.has(Probe::SWAPS) {
            second
        } else {
            first
        };
        (
            returned_sp,
            read_user(context.wrapping_add(offset)).unwrap_or(0),
        )
    }

    /// At the entry of `runtime.gogo`: the goroutine that it switches to.
    #[inline(always)]
    pub fn next_goroutine(self) -> Option<u64> {
        let buffer = read_user(self.registers.sp().wrapping_add(go::FIRST_STACK_ARGUMENT))?;
        read_user(buffer.wrapping_add(go::GOBUF_G))
    }
}

impl Hit for ProbeHit {
    #[inline(always)]
    fn probe(self) -> Probe {
        self.probe
    }

    #[inline(always)]
    fn epilogue(self) -> &'static Epilogue {
        &self.site.epilogue
    }

    #[inline(always)]
    fn read_sources(self, thread: &Thread) {
        if setting!(keys.has_sources) != 0
            && let Some(state) = self.key_state(thread)
        {
            keys::read_for_later(state, thread, &thread.stack, true);
        }
    }

    #[inline(always)]
    fn begin_group(self, thread: &Thread, calls: &Stack, frame: &Frame) {
        if keys::are_used() {
            frame.group.set(0);
            frame.key_ns.set(calls.key_ns.get());
            if let Some(state) = self.key_state(thread) {
                keys::begin_group(state, thread, calls, frame);
            }
        }
    }

    #[inline(always)]
    fn prepare_ends(self, thread: &Thread) {
        if setting!(keys.has_sources) | setting!(keys.has_results) | setting!(keys.shown) != 0
            || crate::waits::are_kept()
        {
            KeyState::of(thread, self);
        }
    }

    #[inline(always)]
    fn read_result(self, thread: &Thread, calls: &Stack) {
        if setting!(keys.has_results) != 0
            && let Some(state) = self.key_state(thread)
        {
            keys::read_for_later(state, thread, calls, false);
        }
    }

    #[inline(always)]
    fn address(self) -> u64 {
        self.registers.address()
    }

    #[inline(always)]
    fn register_hash(self) -> u64 {
        self.registers.hash()
    }

    #[inline(always)]
    fn sp(self) -> Option<u64> {
        let sp = self.entry_sp();
        if self.probe.has(Probe::GO) {
            // One word is subtracted, so that the topmost frame is not at 0.
            let top = read_user(self.goroutine().wrapping_add(go::G_STACK_HI))?;
            return Some(sp.wrapping_sub(top).wrapping_sub(8));
        }
        // x86-64 has popped the return address by the time that a uretprobe fires.
        let popped = self.probe.has(Probe::RETURNED) && !is_arm64();
        Some(if popped { sp.wrapping_sub(8) } else { sp })
    }

    /// arm64's link register, or the address of x86-64's return address.
    #[inline(always)]
    fn link(self) -> u64 {
        if is_arm64() {
            self.registers.word::<{ arm64::LINK }>()
        } else {
            self.entry_sp()
        }
    }

    #[inline(always)]
    fn goroutine(self) -> u64 {
        if is_arm64() {
            self.registers.word::<{ arm64::X28 }>()
        } else {
            self.registers.word::<{ x86_64::R14 }>()
        }
    }

    #[inline(always)]
    fn rflags(self) -> u64 {
        self.registers.word::<{ x86_64::RFLAGS }>()
    }
}
