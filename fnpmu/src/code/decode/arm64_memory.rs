//! arm64 loads and stores.

use super::arm64::Word;
use super::{Access, Effect, Instruction, Register, Sum};
use crate::code::Execution::Stepped;

pub fn describe(word: Word, lifted: &mut Instruction) -> &'static str {
    lifted.reads = word.set(&[5]);
    lifted.probe = Some(Stepped);
    if word.is(0x3a00_0000, 0x2800_0000) {
        pair(word, lifted)
    } else if word.is(0x3b00_0000, 0x3900_0000)
        || word.is(0x3b20_0000, 0x3800_0000)
        || word.is(0x3b20_0c00, 0x3820_0800)
    {
        single(word, lifted)
    } else if word.is(0x3b00_0000, 0x1800_0000) {
        let address = lifted.address.wrapping_add_signed(word.signed(5, 19) * 4);
        let to = word
            .or_zero(0)
            .filter(|_| !word.bit(26) && word.field(30, 2) != 3);
        let size = if word.bit(30) { 8 } else { 4 };
        transfer(lifted, to, true, plain(Sum::constant(address), size));
        lifted.reads = 0;
        lifted.probe = None;
        "ldr (literal)"
    } else if word.is(0x3fa0_0000, 0x0880_0000) {
        let access = plain(Sum::at(word.or_stack(5), 0), 1 << word.field(30, 2));
        transfer(lifted, word.or_zero(0), word.bit(22), access);
        if word.bit(22) { "ldar" } else { "stlr" }
    } else if word.is(0xbe00_0000, 0x0c00_0000) {
        if word.bit(23) {
            lifted.clobbers = 1 << word.or_stack(5);
        }
        if word.bit(22) { "ld1" } else { "st1" }
    } else {
        lifted.clobbers = word.set(&[0, 10, 16]);
        lifted.reads |= lifted.clobbers;
        lifted.sets_flags = true;
        lifted.probe = None;
        "atomic"
    }
}

fn plain(at: Sum, size: u8) -> Access {
    Access {
        at,
        size,
        signed: false,
    }
}

fn transfer(lifted: &mut Instruction, register: Option<Register>, loads: bool, access: Access) {
    lifted.writes_memory |= !loads;
    lifted.does(match register {
        Some(to) if loads => Effect::Load(to, access),
        Some(from) => Effect::Store(from, access),
        None => Effect::Touch(access),
    });
}

fn pair(word: Word, lifted: &mut Instruction) -> &'static str {
    let (vector, loads, width) = (word.bit(26), word.bit(22), word.field(30, 2));
    let size: u8 = if vector { 4 << width } else { 4 << (width / 2) };
    let tags = !vector && !loads && width == 1;
    let offset = word.signed(15, 7) * if tags { 16 } else { i64::from(size) };
    let (base, writes_back, after) = (word.or_stack(5), word.bit(23), word.field(23, 2) == 1);
    let start = if after { 0 } else { offset };
    let mut halves = [(0, start), (10, start + i64::from(size))];
    // Both addresses come from the base as it was.
    if word.or_stack(0) == base {
        halves.reverse();
    }
    for (field, offset) in halves {
        let register = word.or_zero(field).filter(|_| !vector);
        transfer(lifted, register, loads, plain(Sum::at(base, offset), size));
    }
    if writes_back {
        lifted.does(Effect::Assign(base, Sum::at(base, offset)));
    }
    if loads { "ldp" } else { "stp" }
}

fn single(word: Word, lifted: &mut Instruction) -> &'static str {
    let (vector, operation) = (word.bit(26), word.field(22, 2));
    let scale = match vector && operation >= 2 {
        true => 4,
        false => word.field(30, 2),
    };
    let loads = if vector { word.bit(22) } else { operation != 0 };
    let prefetches = !vector && scale == 3 && operation == 2;
    let base = word.or_stack(5);
    let mut at = Sum::at(base, 0);
    let mut step = None;
    if word.bit(24) {
        at.offset = i64::from(word.field(10, 12)) << scale;
    } else if word.bit(21) {
        at.index = word.or_zero(16);
        at.shift = if word.bit(12) { scale as u8 } else { 0 };
        lifted.reads |= word.set(&[16]);
    } else {
        let offset = word.signed(12, 9);
        at.offset = if word.field(10, 2) == 1 { 0 } else { offset };
        step = word.bit(10).then_some(offset);
    }
    let access = Access {
        at,
        size: 1 << scale,
        signed: !vector && operation >= 2,
    };
    let register = word.or_zero(0).filter(|_| !vector && !prefetches);
    transfer(lifted, register, loads, access);
    if let Some(step) = step {
        lifted.does(Effect::Assign(base, Sum::at(base, step)));
    }
    if loads { "ldr" } else { "str" }
}
