//! Which x86-64 instructions the kernel runs correctly under a probe.
//!
//! `branch_setup_xol_ops` in arch/x86/kernel/uprobes.c looks only at the first opcode byte,
//! whatever the encoding. It takes VEX and EVEX opcodes 0x70 to 0x7f for jumps, and anything with
//! opcode 0x90 for a `nop`. So the kernel accepts probes that it then runs wrongly, and fnpmu keeps
//! its own list of what is allowed.

use iced_x86::{Code, CpuidFeature, EncodingKind, Instruction, Mnemonic as M, OpKind, Register};

use crate::code::Execution;

pub fn execution(raw: &Instruction, bytes: &[u8]) -> Option<Execution> {
    let is_prefix = |byte: u8| matches!(byte, 0x40..=0x4f | 0x64..=0x66 | 0xf2 | 0xf3);
    let (prefixes, opcode) = bytes.split_at(bytes.iter().position(|&byte| !is_prefix(byte))?);
    if raw.encoding() != EncodingKind::Legacy {
        return None;
    }
    // Branches with an operand-size prefix differ between Intel and AMD.
    let branch = |execution| (!prefixes.contains(&0x66)).then_some(execution);
    match opcode {
        // A linker leaves the 32-bit address prefix where it has made a call through the GOT direct.
        [0xe8, ..] | [0x67, 0xe8, ..] => branch(Execution::Emulated),
        // The prefixes that the kernel refuses (`is_prefix_bad`), a 32-bit address, and three-byte
        // opcodes.
        [0x26 | 0x2e | 0x36 | 0x3e | 0xf0 | 0x67, ..] | [0x0f, 0x38 | 0x3a, ..] => None,
        // With other prefixes it is `xchg r8, rax` or `pause`.
        [0x90] => matches!(prefixes, [] | [0x66]).then_some(Execution::Emulated),
        [0x50..=0x57] if matches!(prefixes, [] | [0x41]) => Some(Execution::Emulated),
        [0x70..=0x7f | 0xe9 | 0xeb, ..] | [0x0f, 0x80..=0x8f, ..] => branch(Execution::Emulated),
        _ if matches!(raw.code(), Code::Retnq | Code::Jmp_rm64 | Code::Call_rm64) => {
            branch(Execution::Stepped)
        }
        // Newer kernels rewrite a five-byte nop into a call, and live patchers rewrite it too.
        _ if raw.mnemonic() == M::Nop => None,
        _ if names_special_register(raw) => None,
        _ => {
            let stack = matches!(raw.mnemonic(), M::Push | M::Pop);
            let x87 = matches!(raw.mnemonic(), M::Fld | M::Fld1 | M::Fldz | M::Fnstcw);
            let prefetch = matches!(
                raw.mnemonic(),
                M::Prefetcht0 | M::Prefetcht1 | M::Prefetcht2 | M::Prefetchnta
            );
            (is_integer(raw) || is_sse(raw) || stack || x87 || prefetch)
                .then_some(Execution::Stepped)
        }
    }
}

/// Whether it is plain arithmetic, which cannot fault unless it uses memory.
pub fn only_computes(raw: &Instruction) -> bool {
    let vector = matches!(raw.encoding(), EncodingKind::VEX | EncodingKind::EVEX);
    (vector || raw.mnemonic() == M::Nop || is_integer(raw) || uses_xmm(raw))
        && !names_special_register(raw)
}

pub fn is_conditional_move(raw: &Instruction) -> bool {
    raw.cpuid_features() == [CpuidFeature::CMOV]
}

fn registers(raw: &Instruction) -> impl Iterator<Item = Register> + '_ {
    (0..raw.op_count())
        .filter(|&operand| raw.op_kind(operand) == OpKind::Register)
        .map(|operand| raw.op_register(operand))
}

fn names_special_register(raw: &Instruction) -> bool {
    registers(raw).any(|r| r.is_segment_register() || r.is_cr() || r.is_dr())
}

fn uses_xmm(raw: &Instruction) -> bool {
    registers(raw).any(Register::is_xmm)
}

fn is_sse(raw: &Instruction) -> bool {
    uses_xmm(raw)
        && matches!(
            raw.cpuid_features(),
            [CpuidFeature::SSE | CpuidFeature::SSE2 | CpuidFeature::SSE3]
        )
        && raw.mnemonic() != M::Maskmovdqu
}

#[rustfmt::skip]
fn is_integer(raw: &Instruction) -> bool {
    is_conditional_move(raw) || matches!(
        raw.mnemonic(),
        M::Endbr64 | M::Mov | M::Movzx | M::Movsx | M::Movsxd | M::Lea | M::Cmp | M::Test
            | M::Add | M::Adc | M::Sub | M::Sbb | M::Inc | M::Dec | M::Neg | M::Imul | M::Mul
            | M::And | M::Or | M::Xor | M::Not | M::Shl | M::Shr | M::Sar | M::Rol | M::Ror
            | M::Bt | M::Bts | M::Btr | M::Btc | M::Bsf | M::Bsr | M::Bswap | M::Xchg
            | M::Tzcnt | M::Lzcnt | M::Popcnt | M::Cdq | M::Cdqe | M::Cqo | M::Cwde
            | M::Sete | M::Setne | M::Seta | M::Setae | M::Setb | M::Setbe
            | M::Setg | M::Setge | M::Setl | M::Setle | M::Sets | M::Setns
    )
}
