//! x86-64, through iced-x86.

use iced_x86::{
    Code, ConditionCode, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory,
    Mnemonic as M, OpAccess, OpKind, Register as R,
};

use super::{
    Access, Convention, Effect, Flow, Instruction, Mnemonic, Operand, Register, Sum, UnsignedTest,
    x86_probing,
};

const RAX: Register = 0;
const RSP: Register = 4;
const RBP: Register = 5;

pub const CONVENTION: Convention = Convention {
    stack: RSP,
    frame: RBP,
    link: None,
    arguments: [7, 6, 2, 1, 8],
    result: RAX,
    goroutine: 14,
    volatile: 0b0000_1111_1100_0111,
    stub_scratch: 1 << 11,
    return_address_size: 8,
};

pub fn sweep(address: u64, bytes: &[u8], most: usize) -> Vec<Instruction> {
    let mut decoder = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE);
    let mut factory = InstructionInfoFactory::new();
    let mut instructions = Vec::with_capacity(most.min(bytes.len() / 4));
    while decoder.can_decode() && instructions.len() < most {
        let start = decoder.position();
        let raw = decoder.decode();
        if raw.is_invalid() {
            break;
        }
        instructions.push(lift(&raw, &bytes[start..decoder.position()], &mut factory));
    }
    instructions
}

pub fn apparent_target(address: u64, bytes: &[u8]) -> Option<u64> {
    let near = |bytes| i64::from(i32::from_le_bytes(bytes));
    let distance = match *bytes {
        [0x70..=0x7f | 0xe0..=0xe3 | 0xeb, short, ..] => 2 + i64::from(short as i8),
        [0xe8 | 0xe9, a, b, c, d, ..] => 5 + near([a, b, c, d]),
        [0x0f, 0x80..=0x8f, a, b, c, d, ..] => 6 + near([a, b, c, d]),
        _ => return None,
    };
    Some(address.wrapping_add_signed(distance))
}

fn lift(
    raw: &iced_x86::Instruction,
    bytes: &[u8],
    factory: &mut InstructionInfoFactory,
) -> Instruction {
    let mut lifted = Instruction::new(raw.ip(), raw.len() as u8, Mnemonic::X86(raw.mnemonic()));
    lifted.flow = flow(raw);
    lifted.padding = matches!(raw.mnemonic(), M::Nop | M::Int3);
    lifted.locked = bytes[0] == 0xf0;
    lifted.local_jump = raw.is_jmp_near_indirect() && raw.segment_prefix() == R::DS;
    lifted.sets_flags = raw.rflags_modified() != 0;
    lifted.probe = x86_probing::execution(raw, bytes);

    let info = factory.info(raw);
    for used in info.used_registers() {
        let Some(register) = number(used.register()) else {
            continue;
        };
        if !matches!(used.access(), OpAccess::Write | OpAccess::CondWrite) {
            lifted.reads |= 1 << register;
        }
        if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
            lifted.clobbers |= 1 << register;
        }
    }
    let uses_memory = !info.used_memory().is_empty();
    let is_read = |access| {
        matches!(
            access,
            OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
        )
    };
    lifted.writes_memory = info.used_memory().iter().any(|it| !is_read(it.access()));
    lifted.registers_only = lifted.flow == Flow::Next
        && !uses_memory
        && lifted.clobbers & 1 << RSP == 0
        && x86_probing::only_computes(raw);

    if describe(raw, &mut lifted).is_none() && uses_memory {
        touch(raw, &mut lifted);
    }
    if matches!(lifted.flow, Flow::Call(_) | Flow::Return) {
        lifted.clobbers = 0;
    }
    lifted.clobbers &= !lifted.described_writes();
    lifted
}

fn number(register: R) -> Option<Register> {
    register
        .is_gpr()
        .then(|| register.full_register().number() as Register)
}

fn flow(raw: &iced_x86::Instruction) -> Flow {
    let indirect = || match raw.op0_kind() {
        OpKind::Register => number(raw.op0_register()).map(Operand::Register),
        _ => address(raw).map(Operand::Memory),
    };
    let to = raw.near_branch_target();
    match raw.code() {
        Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => Flow::Jump(Operand::Direct(to)),
        Code::Jmp_rm64 => Flow::Jump(indirect().unwrap_or(Operand::Opaque)),
        Code::Call_rel32_64 => Flow::Call(Operand::Direct(to)),
        Code::Call_rm64 => Flow::Call(indirect().unwrap_or(Operand::Opaque)),
        Code::Retnq => Flow::Return,
        Code::Syscall => Flow::Syscall,
        Code::Hlt | Code::Int3 => Flow::Stop,
        Code::Int_imm8 if raw.immediate8() == 3 => Flow::Stop,
        Code::Xabort_imm8 | Code::Xend => Flow::Next,
        _ => match raw.flow_control() {
            FlowControl::Next => Flow::Next,
            FlowControl::Exception => Flow::Stop,
            FlowControl::ConditionalBranch | FlowControl::XbeginXabortXend => branch(raw),
            _ => Flow::Exotic,
        },
    }
}

fn branch(raw: &iced_x86::Instruction) -> Flow {
    // iced lists the condition codes in the order of their encoding, after `None`.
    let condition = raw
        .is_jcc_short_or_near()
        .then(|| raw.condition_code() as u8 - 1);
    let test = match raw.condition_code() {
        ConditionCode::a => UnsignedTest::Above,
        ConditionCode::ae => UnsignedTest::AtLeast,
        ConditionCode::b => UnsignedTest::Below,
        ConditionCode::be => UnsignedTest::AtMost,
        _ => UnsignedTest::Other,
    };
    Flow::Branch {
        to: raw.near_branch_target(),
        condition,
        test,
    }
}

/// The memory operand, unless it is thread-local or not a 64-bit address.
fn address(raw: &iced_x86::Instruction) -> Option<Sum> {
    if matches!(raw.segment_prefix(), R::FS | R::GS) {
        return None;
    }
    let wide = |register: R| match register {
        R::None | R::RIP => Some(None),
        _ => register.is_gpr64().then(|| number(register)),
    };
    Some(Sum {
        base: wide(raw.memory_base())?,
        index: wide(raw.memory_index())?,
        shift: raw.memory_index_scale().trailing_zeros() as u8,
        signed: false,
        offset: raw.memory_displacement64() as i64,
    })
}

fn access(raw: &iced_x86::Instruction, signed: bool) -> Option<Access> {
    Some(Access {
        at: address(raw)?,
        size: u8::try_from(raw.memory_size().size()).unwrap_or(u8::MAX),
        signed,
    })
}

fn touch(raw: &iced_x86::Instruction, lifted: &mut Instruction) {
    if raw.op_kinds().any(|kind| kind == OpKind::Memory)
        && let Some(access) = access(raw, false)
    {
        lifted.does(Effect::Touch(access));
    }
}

fn stack_slot(offset: i64) -> Access {
    Access {
        at: Sum::at(RSP, offset),
        size: 8,
        signed: false,
    }
}

fn store(lifted: &mut Instruction, from: Register, access: Access) {
    if access.at.base != Some(from) && access.at.index != Some(from) {
        lifted.reads &= !(1 << from);
    }
    lifted.does(Effect::Store(from, access));
}

/// Describes the instructions that move the stack pointer or compute a jump's destination.
fn describe(raw: &iced_x86::Instruction, lifted: &mut Instruction) -> Option<()> {
    let first = raw.op0_register();
    match raw.mnemonic() {
        M::Push | M::Pushfq => {
            match number(first) {
                Some(from) => store(lifted, from, stack_slot(-8)),
                None => touch(raw, lifted),
            }
            lifted.does(Effect::Assign(
                RSP,
                Sum::at(RSP, raw.stack_pointer_increment().into()),
            ));
        }
        M::Pop | M::Popfq if number(first) != Some(RSP) => {
            lifted.does(match number(first) {
                Some(to) => Effect::Load(to, stack_slot(0)),
                None => Effect::Touch(stack_slot(0)),
            });
            lifted.does(Effect::Assign(
                RSP,
                Sum::at(RSP, raw.stack_pointer_increment().into()),
            ));
        }
        M::Leave => {
            lifted.does(Effect::Assign(RSP, Sum::at(RBP, 8)));
            lifted.does(Effect::Load(RBP, stack_slot(-8)));
        }
        M::Cdqe => lifted.does(Effect::Widen(RAX, RAX)),
        M::Mov if raw.op0_kind() == OpKind::Memory && raw.op1_register().is_gpr64() => {
            store(lifted, number(raw.op1_register())?, access(raw, false)?);
        }
        M::Cmp => lifted.does(Effect::Compare(number(first)?, raw.try_immediate(1).ok()?)),
        _ if first.is_gpr64() || first.is_gpr32() => lifted.does(computation(raw)?),
        _ => return None,
    }
    Some(())
}

fn computation(raw: &iced_x86::Instruction) -> Option<Effect> {
    let to = number(raw.op0_register())?;
    let wide = raw.op0_register().is_gpr64();
    let from = number(raw.op1_register());
    let immediate = (raw.op_count() == 2).then(|| raw.try_immediate(1).ok());
    let immediate = immediate
        .flatten()
        .map(|n| if wide { n } else { n & 0xffff_ffff });
    let loads = raw.op1_kind() == OpKind::Memory;
    Some(match (raw.mnemonic(), from, immediate) {
        (M::Mov | M::Movzx, ..) if loads => Effect::Load(to, access(raw, false)?),
        (M::Movsx | M::Movsxd, ..) if loads => Effect::Load(to, access(raw, true)?),
        (M::Mov, _, Some(value)) => Effect::Assign(to, Sum::constant(value)),
        (M::Mov, Some(from), _) if wide => Effect::Assign(to, Sum::at(from, 0)),
        (M::Mov | M::Movzx, Some(from), _) if !(R::AH..=R::BH).contains(&raw.op1_register()) => {
            Effect::Narrow(to, from)
        }
        (M::Movsxd, Some(from), _) => Effect::Widen(to, from),
        (M::Xor, Some(from), _) if from == to => Effect::Assign(to, Sum::constant(0)),
        (M::And, _, Some(mask)) => Effect::Mask(to, to, mask),
        _ if !wide => return None,
        (M::Lea, ..) => Effect::Assign(to, address(raw)?),
        (M::Add, _, Some(n)) => Effect::Assign(to, Sum::at(to, n as i64)),
        (M::Sub, _, Some(n)) => Effect::Assign(to, Sum::at(to, (n as i64).wrapping_neg())),
        (M::Add, Some(from), _) => Effect::Assign(
            to,
            Sum {
                index: Some(from),
                ..Sum::at(to, 0)
            },
        ),
        (M::Sub, Some(from), _) => Effect::Subtract(to, to, from),
        (_, Some(from), _) if x86_probing::is_conditional_move(raw) => Effect::Select(to, to, from),
        _ => return None,
    })
}
