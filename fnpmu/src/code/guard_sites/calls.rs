//! Decodes the calls of one function, and picks an instruction to probe for each.

use std::collections::HashSet;

use fnpmu_common::guard::MemoryCall;

use super::references;
use crate::binary::Arch;
use crate::code::decode::{Effect, Flow, Instruction, Operand, Register, Registers, Sum};
use crate::code::entry::prologue;
use crate::code::image::Image;

/// The most references to one slot that are decoded. A hostile file could have millions.
const MAX_REFERENCES: usize = 256;

pub struct Calls<'a> {
    pub image: &'a Image,
    pub call: MemoryCall,
    pub shadow_stack: bool,
}

impl Calls<'_> {
    /// The first instruction of a definition that can be probed while the arguments are untouched.
    pub fn entry(&self, address: u64) -> Option<u64> {
        for instruction in prologue(self.image, address) {
            if self.is_safe(&instruction) {
                return Some(instruction.address);
            }
            if !self.keeps_arguments(&instruction) {
                break;
            }
        }
        None
    }

    /// The site of each call through `slot` that needs a guard, or `None` for a use that has none.
    pub fn through(&self, slot: u64) -> Vec<Option<u64>> {
        // Any other slot is a pointer in the program's own data.
        let candidates = Some(slot)
            .filter(|slot| self.image.is_loader_slot(*slot))
            .and_then(|slot| references::candidates(self.image, slot))
            .filter(|found| found.len() <= MAX_REFERENCES);
        let Some(candidates) = candidates else {
            return vec![None];
        };
        let sites = candidates.into_iter().map(|at| self.sites_for(slot, at));
        sites.flat_map(|it| it.unwrap_or(vec![None])).collect()
    }

    /// The sites of the calls that follow from the reference to `slot` at `address`.
    fn sites_for(&self, slot: u64, address: u64) -> Option<Vec<Option<u64>>> {
        let code = self.code_around(address)?;
        let index = code.iter().position(|it| address < it.end())?;
        let is_slot = |at: Sum| match self.image.object.arch() {
            Arch::X86_64 => at == Sum::constant(slot),
            Arch::Aarch64 => true,
        };
        let calls = match (code[index].flow, code[index].effects().next()) {
            (Flow::Call(Operand::Memory(at)) | Flow::Jump(Operand::Memory(at)), _)
                if is_slot(at) =>
            {
                vec![index]
            }
            (_, Some(Effect::Load(register, access))) if is_slot(access.at) => {
                self.calls_by_register(&code, index, register)?
            }
            (_, Some(Effect::Touch(access))) if is_slot(access.at) => return None,
            (_, Some(Effect::Assign(_, value))) if is_slot(value) => return None,
            // The bytes only looked like a reference.
            _ => Vec::new(),
        };
        let calls = calls.into_iter().filter(|at| !self.is_harmless(&code, *at));
        Some(calls.map(|at| self.site_before(&code, at)).collect())
    }

    /// The instructions of the stub or function that holds `address`.
    fn code_around(&self, address: u64) -> Option<Vec<Instruction>> {
        let mut stubs = references::stub_sections(self.image).into_iter();
        let code = match stubs.find(|section| section.contains(&address)) {
            Some(section) => {
                // On x86-64, a stub starts at each multiple of 16 bytes.
                let start = address - (address - section.start) % 16;
                start..section.end.min(start.saturating_add(32))
            }
            None => self.image.bounds(address)?,
        };
        self.image.sweep(&code).ok()
    }

    /// The calls and jumps through the register that `code[load]` sets. Returns `None` if the
    /// pointer may be used in any other way.
    fn calls_by_register(
        &self,
        code: &[Instruction],
        load: usize,
        register: Register,
    ) -> Option<Vec<usize>> {
        let convention = self.image.convention;
        let is_volatile = convention.volatile & 1 << register != 0;
        let index_of = |address| code.binary_search_by_key(&address, |it| it.address).ok();
        let (mut calls, mut seen, mut open) = (Vec::new(), HashSet::new(), vec![load + 1]);
        while let Some(index) = open.pop() {
            let Some(instruction) = code.get(index).filter(|_| seen.insert(index)) else {
                continue;
            };
            let stores = |effect| matches!(effect, Effect::Store(from, _) if from == register);
            match instruction.flow {
                Flow::Call(Operand::Register(it)) | Flow::Jump(Operand::Register(it))
                    if it == register =>
                {
                    calls.push(index);
                    if !is_volatile && matches!(instruction.flow, Flow::Call(_)) {
                        open.push(index + 1);
                    }
                }
                _ if instruction.reads & 1 << register != 0 => return None,
                _ if instruction.effects().any(stores) => return None,
                _ if instruction.writes() & 1 << register != 0 => {}
                // It may be an argument or the result.
                Flow::Call(_) | Flow::Return if is_volatile && calls.is_empty() => return None,
                Flow::Call(_) if is_volatile => {}
                Flow::Return | Flow::Stop => {}
                Flow::Next | Flow::Call(_) | Flow::Syscall => open.push(index + 1),
                Flow::Branch { to, .. } => open.extend([index + 1, index_of(to)?]),
                Flow::Jump(Operand::Direct(to)) => open.push(index_of(to)?),
                Flow::Jump(_) | Flow::Exotic => return None,
            }
        }
        Some(calls)
    }

    /// Whether the flags of the call at `index` are a constant with which it replaces no code.
    fn is_harmless(&self, code: &[Instruction], index: usize) -> bool {
        let flags = self.image.convention.arguments[self.call.flags_argument()];
        let setter = run_before(code, index).find(|it| it.writes() & 1 << flags != 0);
        setter.is_some_and(|setter| {
            setter.effects().any(|effect| match effect {
                Effect::Assign(to, value) if to == flags => {
                    let number = value.offset as u64;
                    value == Sum::constant(number) && !self.call.may_replace_code(number)
                }
                _ => false,
            })
        })
    }

    /// The call at `index`, or else an instruction before it at which the arguments are ready.
    fn site_before(&self, code: &[Instruction], index: usize) -> Option<u64> {
        let earlier = run_before(code, index).take_while(|it| self.keeps_arguments(it));
        let mut choices = [&code[index]].into_iter().chain(earlier);
        Some(choices.find(|it| self.is_safe(it))?.address)
    }

    fn keeps_arguments(&self, instruction: &Instruction) -> bool {
        let count = match self.call {
            MemoryCall::Protect => 3,
            MemoryCall::Remap => 5,
        };
        let arguments = self.image.convention.arguments[..count].iter();
        let arguments: Registers = arguments.map(|register| 1 << register).sum();
        instruction.flow == Flow::Next && instruction.writes() & arguments == 0
    }

    fn is_safe(&self, instruction: &Instruction) -> bool {
        instruction.probe.is_some()
            && !(self.shadow_stack && matches!(instruction.flow, Flow::Call(_)))
            && !self.image.is_relocated(instruction.address)
    }
}

/// The instructions that run just before `code[index]` on every path to it, the latest first.
fn run_before(code: &[Instruction], index: usize) -> impl Iterator<Item = &Instruction> {
    // A table of jumps leads only to the start of a block, and no such block is entered in the
    // middle of setting up a call's arguments.
    let targets: HashSet<u64> = code.iter().filter_map(Instruction::jump_target).collect();
    let earlier = code[..index].iter().rev();
    earlier.take_while(move |it| it.flow == Flow::Next && !targets.contains(&it.end()))
}
