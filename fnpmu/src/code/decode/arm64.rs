//! arm64: branches and address arithmetic in full, the rest by class.
//!
//! `arm_probe_decode_insn` in arch/arm64/kernel/probes/decode-insn.c says what the kernel steps,
//! emulates and refuses.

use super::{
    Convention, Effect, Flow, Instruction, Mnemonic, Operand, Register, Sum, UnsignedTest,
    arm64_memory,
};
use crate::code::Execution::{Emulated, Stepped};

const LINK: Register = 30;
const SP: Register = 31;

pub const CONVENTION: Convention = Convention {
    stack: SP,
    frame: 29,
    link: Some(LINK),
    arguments: [0, 1, 2, 3, 4],
    result: 0,
    goroutine: 28,
    volatile: 0x7_ffff | 1 << LINK,
    stub_scratch: 1 << 16 | 1 << 17,
    return_address_size: 0,
};

/// One instruction's bits.
#[derive(Clone, Copy)]
pub struct Word(pub u32);

impl Word {
    pub fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    pub fn bit(self, position: u32) -> bool {
        self.field(position, 1) == 1
    }

    pub fn field(self, low: u32, width: u32) -> u32 {
        self.0 >> low & ((1 << width) - 1)
    }

    pub fn signed(self, low: u32, width: u32) -> i64 {
        i64::from((self.0 << (32 - low - width)) as i32 >> (32 - width))
    }

    /// A register field in which 31 is the stack pointer.
    pub fn or_stack(self, low: u32) -> Register {
        self.field(low, 5) as Register
    }

    /// A register field in which 31 is the zero register.
    pub fn or_zero(self, low: u32) -> Option<Register> {
        Some(self.or_stack(low)).filter(|&register| register != 31)
    }

    /// The general registers that these fields name, as a set.
    pub fn set(self, fields: &[u32]) -> u32 {
        fields
            .iter()
            .filter_map(|&low| self.or_zero(low))
            .fold(0, |set, r| set | 1 << r)
    }
}

pub fn sweep(address: u64, bytes: &[u8]) -> Vec<Instruction> {
    if !address.is_multiple_of(4) {
        return Vec::new();
    }
    bytes
        .as_chunks()
        .0
        .iter()
        .zip(0u64..)
        .map(|(word, n)| lift(address.wrapping_add(4 * n), Word(u32::from_le_bytes(*word))))
        .collect()
}

pub fn apparent_target(address: u64, bytes: &[u8]) -> Option<u64> {
    let word = Word(u32::from_le_bytes(*bytes.first_chunk()?));
    match word
        .is(0x1c00_0000, 0x1400_0000)
        .then(|| lift(address, word).flow)?
    {
        Flow::Jump(Operand::Direct(to))
        | Flow::Call(Operand::Direct(to))
        | Flow::Branch { to, .. } => Some(to),
        _ => None,
    }
}

fn lift(address: u64, word: Word) -> Instruction {
    let mut lifted = Instruction::new(address, 4, Mnemonic::Arm64(""));
    let name = match word.field(25, 4) {
        0b1010 | 0b1011 => branch_or_system(word, &mut lifted),
        0b0100 | 0b0110 | 0b1100 | 0b1110 => arm64_memory::describe(word, &mut lifted),
        class @ (0b1000 | 0b1001 | 0b0101 | 0b1101 | 0b0111 | 0b1111) => {
            lifted.probe = Some(Stepped);
            lifted.registers_only = true;
            match class {
                0b1000 | 0b1001 => with_immediate(word, &mut lifted),
                0b0101 | 0b1101 => with_registers(word, &mut lifted),
                _ => vector(word, &mut lifted),
            }
        }
        _ if word.field(16, 16) == 0 => {
            lifted.flow = Flow::Stop;
            lifted.padding = true;
            "udf"
        }
        _ => scalable(word, &mut lifted),
    };
    lifted.mnemonic = Mnemonic::Arm64(name);
    lifted.clobbers &= !lifted.described_writes();
    lifted.registers_only &=
        (lifted.writes() & 1 << SP) | ((lifted.writes() | lifted.reads) & 1 << LINK) == 0;
    lifted
}

fn branch_or_system(word: Word, lifted: &mut Instruction) -> &'static str {
    let target = |low, width| {
        lifted
            .address
            .wrapping_add_signed(word.signed(low, width) * 4)
    };
    let branch = |to, test| Flow::Branch {
        to,
        condition: None,
        test,
    };
    let through = word.or_zero(5).map_or(Operand::Opaque, Operand::Register);
    let (name, flow, probe) = if word.is(0xfc00_0000, 0x1400_0000) {
        ("b", Flow::Jump(Operand::Direct(target(0, 26))), true)
    } else if word.is(0xfc00_0000, 0x9400_0000) {
        ("bl", Flow::Call(Operand::Direct(target(0, 26))), true)
    } else if word.is(0xff00_0000, 0x5400_0000) {
        let test = match word.field(0, 4) {
            2 => UnsignedTest::AtLeast,
            3 => UnsignedTest::Below,
            8 => UnsignedTest::Above,
            9 => UnsignedTest::AtMost,
            _ => UnsignedTest::Other,
        };
        ("b.cond", branch(target(5, 19), test), !word.bit(4))
    } else if word.is(0x7c00_0000, 0x3400_0000) {
        lifted.reads = word.set(&[0]);
        let name = ["cbz", "cbnz", "tbz", "tbnz"][word.field(24, 2) as usize];
        let width = if word.bit(25) { 14 } else { 19 };
        (name, branch(target(5, width), UnsignedTest::Other), true)
    } else if word.0 == 0xd65f_03c0 {
        ("ret", Flow::Return, true)
    } else if word.is(0xffff_fbff, 0xd65f_0bff) {
        let name = if word.bit(10) { "retab" } else { "retaa" };
        (name, Flow::Return, false)
    } else if word.is(0xffbf_fc1f, 0xd61f_0000) {
        let name = if word.bit(22) { "ret" } else { "br" };
        (name, Flow::Jump(through), true)
    } else if word.is(0xffff_fc1f, 0xd63f_0000) {
        ("blr", Flow::Call(through), false)
    } else if word.is(0xfeff_f800, 0xd61f_0800) {
        ("braa", Flow::Jump(through), false)
    } else if word.is(0xfeff_f800, 0xd63f_0800) {
        ("blraa", Flow::Call(through), false)
    } else if word.is(0xffe0_001f, 0xd400_0001) {
        ("svc", Flow::Syscall, false)
    } else if word.is(0xff00_0000, 0xd400_0000) {
        ("brk", Flow::Stop, false)
    } else if word.is(0xffc0_0000, 0xd500_0000) {
        return system(word, lifted);
    } else {
        ("unknown", Flow::Exotic, false)
    };
    lifted.flow = flow;
    lifted.probe = probe.then_some(Emulated);
    name
}

fn system(word: Word, lifted: &mut Instruction) -> &'static str {
    let (name, probe, registers_only) = match word.0 {
        0xd503_201f => ("nop", true, true),
        0xd503_233f => ("paciasp", true, false),
        0xd503_237f => ("pacibsp", true, false),
        _ if word.is(0xffff_ff3f, 0xd503_241f) => ("bti", true, true),
        // The thread pointer, which reads the same while stepping.
        _ if word.is(0xffff_ffe0, 0xd53b_d040) => ("mrs", true, true),
        _ if word.is(0xffff_f01f, 0xd503_201f) => ("hint", false, false),
        // The floating-point control and status registers, and others that only report.
        _ if word.is(0xfff0_0000, 0xd530_0000) && word.field(16, 3) == 3 => ("mrs", false, true),
        _ => ("system", false, false),
    };
    if word.bit(21) {
        lifted.clobbers = word.set(&[0]);
    } else {
        lifted.reads = word.set(&[0]);
    }
    lifted.padding = name == "nop";
    lifted.sets_flags = name == "system";
    lifted.probe = probe.then_some(Stepped);
    lifted.registers_only = registers_only;
    name
}

fn with_immediate(word: Word, lifted: &mut Instruction) -> &'static str {
    let wide = word.bit(31);
    let (to, from) = (word.or_stack(0), word.or_stack(5));
    lifted.clobbers = word.set(&[0]);
    lifted.reads = word.set(&[5]);
    match word.field(23, 3) {
        0b000 | 0b001 => {
            let distance = word.signed(5, 19) << 2 | i64::from(word.field(29, 2));
            let value = match wide {
                true => (lifted.address & !0xfff).wrapping_add_signed(distance << 12),
                false => lifted.address.wrapping_add_signed(distance),
            };
            if to != 31 {
                lifted.does(Effect::Assign(to, Sum::constant(value)));
            }
            lifted.reads = 0;
            lifted.probe = Some(Emulated);
            if wide { "adrp" } else { "adr" }
        }
        0b010 => {
            let amount = i64::from(word.field(10, 12)) << (12 * word.field(22, 1));
            let subtracts = word.bit(30);
            lifted.sets_flags = word.bit(29);
            if lifted.sets_flags && to == 31 {
                if subtracts {
                    lifted.does(Effect::Compare(from, amount as u64));
                }
                return if subtracts { "cmp" } else { "cmn" };
            }
            lifted.clobbers = 1 << to;
            if wide {
                let offset = if subtracts { -amount } else { amount };
                lifted.does(Effect::Assign(to, Sum::at(from, offset)));
            }
            if subtracts { "sub" } else { "add" }
        }
        0b100 => {
            let operation = word.field(29, 2);
            lifted.sets_flags = operation == 3;
            if !lifted.sets_flags {
                lifted.clobbers = 1 << to;
            }
            match (operation, bitmask(word), word.or_zero(5)) {
                (0, Some(mask), Some(from)) => lifted.does(Effect::Mask(to, from, mask)),
                (1, Some(mask), None) => lifted.does(Effect::Assign(to, Sum::constant(mask))),
                _ => {}
            }
            ["and", "orr", "eor", "ands"][operation as usize]
        }
        0b101 => {
            let (bits, shift) = (word.field(5, 16) as u16, word.field(21, 2) as u8 * 16);
            let value = u64::from(bits) << shift;
            let width = if wide { u64::MAX } else { 0xffff_ffff };
            lifted.reads = 0;
            match word.field(29, 2) {
                _ if to == 31 => {}
                0 => lifted.does(Effect::Assign(to, Sum::constant(!value & width))),
                2 => lifted.does(Effect::Assign(to, Sum::constant(value))),
                _ => lifted.does(Effect::Insert(to, bits, shift)),
            }
            "mov"
        }
        0b110 => "bitfield",
        0b111 => {
            lifted.reads |= word.set(&[16]);
            "extr"
        }
        _ => {
            lifted.clobbers = 1 << to;
            lifted.probe = None;
            "addg"
        }
    }
}

/// A logical immediate: a rotated run of ones, repeated to fill the register.
fn bitmask(word: Word) -> Option<u64> {
    let size = 1u32 << (word.field(22, 1) << 6 | !word.field(10, 6) & 0x3f).checked_ilog2()?;
    let ones = (word.field(10, 6) & (size - 1)) + 1;
    let element = u64::MAX >> (64 - ones);
    let repeated = (0..64 / size).fold(0, |all, n| all | element << (n * size));
    let mask = repeated.rotate_right(word.field(16, 6));
    Some(if word.bit(31) {
        mask
    } else {
        mask & 0xffff_ffff
    })
}

fn with_registers(word: Word, lifted: &mut Instruction) -> &'static str {
    lifted.clobbers = word.set(&[0]);
    lifted.reads = word.set(&[5, 16]);
    lifted.sets_flags = word.bit(29);
    if word.is(0x7fe0_ffe0, 0x2a00_03e0) {
        lifted.sets_flags = false;
        if let Some(to) = word.or_zero(0) {
            lifted.does(match word.or_zero(16) {
                None => Effect::Assign(to, Sum::constant(0)),
                Some(from) if word.bit(31) => Effect::Assign(to, Sum::at(from, 0)),
                Some(from) => Effect::Narrow(to, from),
            });
        }
        "mov"
    } else if word.is(0x1f00_0000, 0x0a00_0000) {
        ["and", "orr", "eor", "ands"][word.field(29, 2) as usize]
    } else if word.is(0x1f00_0000, 0x0b00_0000) {
        if word.bit(21) && !word.bit(29) {
            lifted.clobbers = 1 << word.or_stack(0);
        }
        if let Some(effect) = sum_of_registers(word) {
            lifted.does(effect);
        }
        ["add", "adds", "sub", "subs"][word.field(29, 2) as usize]
    } else if word.is(0x1fe0_0000, 0x1a40_0000) {
        lifted.clobbers = 0;
        lifted.reads = word.set(if word.bit(11) { &[5] } else { &[5, 16] });
        "ccmp"
    } else if word.is(0x1fe0_0000, 0x1a80_0000) {
        if word.is(0xe000_0c00, 0x8000_0000)
            && let [Some(to), Some(a), Some(b)] = [0, 5, 16].map(|low| word.or_zero(low))
        {
            lifted.does(Effect::Select(to, a, b));
        }
        "csel"
    } else if word.is(0x1f00_0000, 0x1b00_0000) {
        lifted.reads |= word.set(&[10]);
        "madd"
    } else {
        // Pointer authentication is in this class, and it can fault.
        if word.is(0x5fff_0000, 0x5ac1_0000) {
            lifted.probe = None;
            lifted.registers_only = false;
        }
        "arithmetic"
    }
}

fn sum_of_registers(word: Word) -> Option<Effect> {
    let extended = word.bit(21);
    if !word.bit(31) || word.bit(29) || (!extended && word.field(22, 2) != 0) {
        return None;
    }
    let (to, base, shift) = match extended {
        true => (word.or_stack(0), word.or_stack(5), word.field(10, 3)),
        false => (word.or_zero(0)?, word.or_zero(5)?, word.field(10, 6)),
    };
    let index = word.or_zero(16)?;
    if word.bit(30) {
        return (shift == 0).then_some(Effect::Subtract(to, base, index));
    }
    let sum = Sum {
        index: Some(index),
        shift: shift as u8,
        signed: extended && word.bit(15),
        ..Sum::at(base, 0)
    };
    Some(Effect::Assign(to, sum))
}

/// Floating point and SIMD, which meet general registers only in conversions and copies.
fn vector(word: Word, lifted: &mut Instruction) -> &'static str {
    let to_general = if word.is(0x5f20_fc00, 0x1e20_0000) || word.is(0x5f20_0000, 0x1e00_0000) {
        Some(!matches!(word.field(16, 3), 2 | 3 | 7))
    } else if word.is(0x9fe0_8400, 0x0e00_0400) && !word.bit(29) && word.bit(11) {
        Some(word.bit(13))
    } else {
        None
    };
    match to_general {
        Some(true) => lifted.clobbers = word.set(&[0]),
        Some(false) => lifted.reads = word.set(&[5]),
        None => {}
    }
    lifted.sets_flags = true;
    "simd"
}

/// SVE and SME, of which only the stack adjustments matter.
fn scalable(word: Word, lifted: &mut Instruction) -> &'static str {
    lifted.sets_flags = true;
    if word.is(0xffa0_f000, 0x0420_5000) {
        lifted.does(Effect::Mask(word.or_stack(0), word.or_stack(16), u64::MAX));
    } else {
        lifted.clobbers = word.set(&[0]) & !(1 << CONVENTION.frame | 1 << LINK);
    }
    "sve"
}
