//! Follows one function's control flow and sums up how it is entered and left.
//!
//! An instruction counts only if two independent methods find it: a sweep from the start of its
//! function, and a walk along the jumps from the entry.

mod callee;
mod epilogue;
mod graph;
mod hidden;
mod parts;
mod summary;
mod tables;
mod values;
mod walk;

use std::ops::Range;

use super::decode::{Flow, Instruction, Mnemonic};
use super::image::{Callee, Image};
use super::{Execution, Skip};
pub use epilogue::{EarlyExit, Epilogue};
pub use graph::{Graph, Node};

/// An instruction, as far as a probe on it is concerned.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub address: u64,
    pub mnemonic: Mnemonic,
    pub probe: Option<Execution>,
    pub is_call: bool,
}

impl From<&Instruction> for Point {
    fn from(instruction: &Instruction) -> Point {
        Point {
            address: instruction.address,
            mnemonic: instruction.mnemonic,
            probe: instruction.probe,
            is_call: matches!(instruction.flow, Flow::Call(_)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Always,
    /// Only when a conditional branch is taken. It holds the condition code on x86-64.
    Taken(Option<u8>),
}

/// An instruction that leaves the function, with the stack pointer as it was at the entry.
#[derive(Clone, Debug)]
pub struct ExitPoint {
    pub point: Point,
    pub when: When,
    /// The callee of a tail call. `None` for a return.
    pub tail_callee: Option<Callee>,
    /// The instruction lies in code that belongs to another function.
    pub borrowed: bool,
    /// For a return that the kernel would single-step: emulated instructions that can stand for it.
    pub epilogue: Option<Epilogue>,
}

/// The summary of one function.
#[derive(Debug)]
pub struct Body {
    pub exits: Vec<ExitPoint>,
    /// What it calls other than by tail calls, sorted and without repeats.
    pub callees: Vec<Callee>,
    /// The addresses that its jumps lead to, sorted.
    pub jump_targets: Vec<u64>,
    /// Functions that it runs into without a jump.
    pub runs_into: Vec<u64>,
    /// Some jump within it has targets that are not known.
    pub has_unknown_jump: bool,
    /// Nothing calls it, so there is no return address.
    pub outermost: bool,
    /// The functions whose address it takes, sorted.
    pub addresses_taken: Vec<u64>,
    /// Each value that it returns is a constant in its code, as in an IFUNC resolver.
    pub returns_constants: bool,
}

impl Body {
    pub fn analyse(image: &Image, code: Range<u64>, work_left: &mut usize) -> Result<Body, Skip> {
        walk::Walk::run(image, code, work_left)?.summary()
    }

    pub fn tail_callees(&self) -> impl Iterator<Item = &Callee> {
        self.exits
            .iter()
            .filter_map(|exit| exit.tail_callee.as_ref())
    }
}
