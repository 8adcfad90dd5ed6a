//! Instructions of both architectures, reduced to what the analysis needs.

mod arm64;
mod arm64_memory;
mod x86;
mod x86_probing;

use std::fmt;

use super::Execution;
use crate::binary::Arch;

/// A general register by its number in the encoding. On arm64, 31 is the stack pointer.
pub type Register = u8;

/// A set of registers, one bit each.
pub type Registers = u32;

/// The roles that an architecture's calling convention gives to registers.
pub struct Convention {
    pub stack: Register,
    pub frame: Register,
    /// Holds the return address, unless the stack does.
    pub link: Option<Register>,
    /// The first five integer arguments of a C function.
    pub arguments: [Register; 5],
    pub result: Register,
    /// Where Go keeps the current goroutine.
    pub goroutine: Register,
    /// What a callee may overwrite.
    pub volatile: Registers,
    /// What a linker's stub may overwrite.
    pub stub_scratch: Registers,
    /// How far the caller's stack pointer lies above the one at a function's entry.
    pub return_address_size: i64,
}

pub fn convention(arch: Arch) -> &'static Convention {
    match arch {
        Arch::X86_64 => &x86::CONVENTION,
        Arch::Aarch64 => &arm64::CONVENTION,
    }
}

/// A linear sweep: decodes from the first byte to the last, or to the first that starts no
/// instruction.
pub fn sweep(arch: Arch, address: u64, bytes: &[u8]) -> Vec<Instruction> {
    sweep_some(arch, address, bytes, usize::MAX)
}

pub fn sweep_some(arch: Arch, address: u64, bytes: &[u8], most: usize) -> Vec<Instruction> {
    match arch {
        Arch::X86_64 => x86::sweep(address, bytes, most),
        Arch::Aarch64 => arm64::sweep(address, &bytes[..bytes.len().min(most.saturating_mul(4))]),
    }
}

/// Where these bytes lead, if they start an instruction and it is a direct jump or call.
pub fn apparent_target(arch: Arch, address: u64, bytes: &[u8]) -> Option<u64> {
    match arch {
        Arch::X86_64 => x86::apparent_target(address, bytes),
        Arch::Aarch64 => arm64::apparent_target(address, bytes),
    }
}

/// Where a call or jump finds its destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Direct(u64),
    Register(Register),
    Memory(Sum),
    Opaque,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Jump(Operand),
    Branch {
        to: u64,
        /// The x86-64 condition code.
        condition: Option<u8>,
        test: UnsignedTest,
    },
    Call(Operand),
    Return,
    Syscall,
    /// Traps, and does not go on.
    Stop,
    /// Leaves in a way that no compiler uses, such as a far jump.
    Exotic,
}

/// The unsigned comparison that makes a branch be taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnsignedTest {
    Above,
    AtLeast,
    Below,
    AtMost,
    Other,
}

/// `base + (index << shift) + offset`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sum {
    pub base: Option<Register>,
    pub index: Option<Register>,
    pub shift: u8,
    /// The index is sign-extended first.
    pub signed: bool,
    pub offset: i64,
}

impl Sum {
    pub fn constant(value: u64) -> Sum {
        Sum {
            offset: value as i64,
            ..Sum::default()
        }
    }

    pub fn at(base: Register, offset: i64) -> Sum {
        Sum {
            base: Some(base),
            offset,
            ..Sum::default()
        }
    }
}

/// A piece of memory that an instruction touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub at: Sum,
    pub size: u8,
    /// A load of it is sign-extended.
    pub signed: bool,
}

/// One step of what an instruction does to registers and memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Assign(Register, Sum),
    /// The second register less the third.
    Subtract(Register, Register, Register),
    /// Zero-extends the low part of the second register.
    Narrow(Register, Register),
    /// Sign-extends the low part of the second register.
    Widen(Register, Register),
    /// Bounds the second register by a mask, or aligns it.
    Mask(Register, Register, u64),
    /// Replaces 16 bits, at a shift.
    Insert(Register, u16, u8),
    /// Either the second register or the third.
    Select(Register, Register, Register),
    Load(Register, Access),
    Store(Register, Access),
    /// Any other use of memory.
    Touch(Access),
    Compare(Register, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mnemonic {
    X86(iced_x86::Mnemonic),
    Arm64(&'static str),
}

impl fmt::Display for Mnemonic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Mnemonic::X86(mnemonic) => f.write_str(&format!("{mnemonic:?}").to_lowercase()),
            Mnemonic::Arm64(name) => f.write_str(name),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    pub length: u8,
    pub mnemonic: Mnemonic,
    pub flow: Flow,
    /// How the kernel would run it under a probe. `None` unless that is known to be safe.
    pub probe: Option<Execution>,
    /// Works on registers alone, cannot fault, and leaves the stack pointer and return address be.
    pub registers_only: bool,
    /// Of the kind that fills the gaps between functions and blocks.
    pub padding: bool,
    /// Starts with a `lock` prefix, which glibc jumps over in a single-threaded process.
    pub locked: bool,
    /// An x86-64 `notrack` jump, which compilers use only within a function.
    pub local_jump: bool,
    pub sets_flags: bool,
    pub writes_memory: bool,
    /// Registers whose value it uses, other than by storing it.
    pub reads: Registers,
    /// Registers that it changes in a way that `effects` does not describe.
    pub clobbers: Registers,
    effects: [Option<Effect>; 3],
}

impl Instruction {
    fn new(address: u64, length: u8, mnemonic: Mnemonic) -> Instruction {
        Instruction {
            address,
            length,
            mnemonic,
            flow: Flow::Next,
            probe: None,
            registers_only: false,
            padding: false,
            locked: false,
            local_jump: false,
            sets_flags: false,
            writes_memory: false,
            reads: 0,
            clobbers: 0,
            effects: [None; 3],
        }
    }

    fn does(&mut self, effect: Effect) {
        if let Some(free) = self.effects.iter_mut().find(|slot| slot.is_none()) {
            *free = Some(effect);
        }
    }

    pub fn effects(&self) -> impl Iterator<Item = Effect> + '_ {
        self.effects.iter().map_while(|effect| *effect)
    }

    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.length.into())
    }

    /// Whether it computes only the page of an address, for a later instruction to complete.
    pub fn finds_page(&self) -> bool {
        self.mnemonic == Mnemonic::Arm64("adrp")
    }

    /// Every register that it changes.
    pub fn writes(&self) -> Registers {
        self.clobbers | self.described_writes()
    }

    fn described_writes(&self) -> Registers {
        self.effects().fold(0, |set, effect| match effect {
            Effect::Assign(to, _)
            | Effect::Subtract(to, ..)
            | Effect::Narrow(to, _)
            | Effect::Widen(to, _)
            | Effect::Mask(to, ..)
            | Effect::Insert(to, ..)
            | Effect::Select(to, ..)
            | Effect::Load(to, _) => set | 1 << to,
            Effect::Store(..) | Effect::Touch(_) | Effect::Compare(..) => set,
        })
    }

    /// Where a direct jump or branch goes.
    pub fn jump_target(&self) -> Option<u64> {
        match self.flow {
            Flow::Jump(Operand::Direct(to)) | Flow::Branch { to, .. } => Some(to),
            _ => None,
        }
    }
}
