//! Works out where a call or jump goes, looking through the linker's stubs.

use std::ops::Range;

use super::values::{State, Value};
use crate::binary::Arch;
use crate::code::decode::{Access, Flow, Operand};
use crate::code::image::{Callee, Image};

pub fn destination(state: &State, operand: Operand) -> Value {
    match operand {
        Operand::Direct(address) => Value::Constant(address),
        Operand::Register(register) => state.get(register),
        Operand::Memory(at) => state.load(Access {
            at,
            size: 8,
            signed: false,
        }),
        Operand::Opaque => Value::Unknown,
    }
}

pub fn callee(image: &Image, destination: Value) -> Callee {
    match destination {
        Value::Constant(address) => stub(image, address).unwrap_or(Callee::Local(address)),
        Value::Slot(slot) => image.through_slot(slot),
        _ => Callee::Unknown,
    }
}

/// Where the code at `address` leads, if it is a PLT entry or a linker's long branch.
fn stub(image: &Image, address: u64) -> Option<Callee> {
    if image.name(address).is_some() {
        return None;
    }
    let mut state = State::at_entry(image.convention);
    for instruction in image.peek(address).iter().take(6) {
        match instruction.flow {
            Flow::Next if instruction.writes() & !image.convention.stub_scratch == 0 => {
                state.step(instruction);
            }
            Flow::Jump(operand) => {
                return match (operand, destination(&state, operand)) {
                    (_, Value::Slot(slot)) => Some(image.through_slot(slot)),
                    (Operand::Register(_), Value::Constant(far)) => Some(Callee::Local(far)),
                    _ => None,
                };
            }
            _ => return None,
        }
    }
    None
}

/// The code at `address`, if it is a veneer. To avoid a Cortex-A53 bug, linkers move one
/// instruction out of line and branch back after it.
pub fn erratum_veneer(image: &Image, address: u64) -> Option<Range<u64>> {
    if image.object.arch() != Arch::Aarch64 || image.bounds(address).is_some() {
        return None;
    }
    let code = image.peek(address);
    let [moved, back] = code.first_chunk()?;
    (moved.flow == Flow::Next && matches!(back.flow, Flow::Jump(Operand::Direct(_))))
        .then(|| address..back.end())
}
