//! Works out where a call or jump goes, looking through the linker's stubs.

use super::values::{State, Value};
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

/// Where the code at `address` leads, if it is an entry of a procedure linkage table.
fn stub(image: &Image, address: u64) -> Option<Callee> {
    if image.name(address).is_some() {
        return None;
    }
    let mut state = State::at_entry(image.convention);
    for instruction in image.peek(address).iter().take(6) {
        match instruction.flow {
            Flow::Next if instruction.writes() & !image.convention.stub_scratch == 0 => {
                state.step(instruction).is_none().then_some(())?;
            }
            Flow::Jump(operand) => {
                let Value::Slot(slot) = destination(&state, operand) else {
                    return None;
                };
                return Some(image.through_slot(slot));
            }
            _ => return None,
        }
    }
    None
}
