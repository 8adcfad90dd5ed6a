//! Picks the cheapest instruction that every call runs once, with the stack as its caller left it.
//!
//! The kernel emulates `push`, `nop` and relative jumps and calls on x86-64. On arm64 it emulates
//! branches, `adr`, `adrp` and, since Linux 6.13, `nop`. The instructions that the probe is moved past
//! must use only registers, and leave the stack pointer and the return address alone. Nothing may jump
//! among them, and the new site is never an exit. The same move gets past a first instruction that is
//! unsafe to probe.

use std::ops::{Range, RangeInclusive};

use super::decode::{self, Flow, Instruction, Operand};
use super::flow::Body;
use super::image::Image;
use super::program::{Function, Program};
use super::returns::TailCallTree;
use super::{Entry, Execution, Skip};
use crate::binary::Arch;
use crate::model::SkipKind;

const MAX_MOVE: usize = 15;

/// How far around a function others are searched for jumps into its first instructions.
const NEIGHBOURHOOD: u64 = 4096;

/// The first instructions of a function.
pub fn prologue(image: &Image, address: u64) -> Vec<Instruction> {
    // The longest instruction has 15 bytes.
    let bytes = image.read_some(address, 15 * (MAX_MOVE + 1));
    let mut instructions = decode::sweep_some(image.object.arch(), address, &bytes, MAX_MOVE + 1);
    if let Some(code) = image.bounds(address) {
        instructions.retain(|instruction| instruction.end() <= code.end);
    }
    instructions
}

/// Chooses the entry probe, at `prologue[earliest]` or later. It is moved forward to an emulated
/// instruction if only register arithmetic lies before that, which leaves the `kept` registers alone.
pub fn choose(
    program: &Program,
    function: Function,
    body: &Body,
    tree: &TailCallTree,
    prologue: &[Instruction],
    earliest: usize,
    kept: decode::Registers,
) -> Result<Entry, Skip> {
    let image = program.image(function.object);
    let Some(first) = prologue.get(earliest) else {
        return Err(SkipKind::UnsafeEntry.because("no instruction near its start can be probed"));
    };
    let loops = tree.jumps_to(first.address);
    let is_exit = |i: &Instruction| {
        body.exits
            .iter()
            .any(|exit| exit.point.address == i.address)
    };
    let is_entered = |i: &Instruction| tree.jumps_to(i.address) || image.name(i.address).is_some();
    let reachable: Vec<usize> = (earliest + 1..prologue.len())
        .take_while(|&n| {
            let is_harmless =
                prologue[n - 1].registers_only && prologue[n - 1].writes() & kept == 0;
            !body.has_unknown_jump && is_harmless && !is_entered(&prologue[n])
        })
        .collect();
    let site = |n: usize| program.site(function.object, (&prologue[n]).into());
    let usable = |n: &usize| site(*n).is_some() && !is_exit(&prologue[*n]);
    let emulated = |n: &usize| prologue[*n].probe == Some(Execution::Emulated);
    let cheap = reachable.iter().copied().filter(usable).find(emulated);
    let moved = match site(earliest).map(|first| first.execution) {
        Some(Execution::Emulated) => None,
        Some(Execution::Stepped) => cheap.filter(|_| !loops),
        None => cheap.or(reachable.iter().copied().find(usable)),
    };
    let moved =
        moved.filter(|&n| !is_entered_from_outside(image, first.end()..=prologue[n].address));
    let index = moved.unwrap_or(earliest);
    let site = site(index).ok_or_else(|| {
        let reason = format!("it starts with {}", unsafe_instruction(first));
        SkipKind::UnsafeEntry.because(reason)
    })?;
    Ok(Entry {
        site,
        moved_past: index as u8,
        loops,
    })
}

/// Names an instruction that has been refused, and says why, in words that follow "it is".
pub fn unsafe_instruction(instruction: &Instruction) -> String {
    let lock = if instruction.locked { "lock " } else { "" };
    let proviso = match (instruction.flow, instruction.probe) {
        (Flow::Call(_), Some(_)) => " where a thread may have a shadow stack",
        _ => "",
    };
    format!(
        "`{lock}{}`, which is not safe to probe{proviso}",
        instruction.mnemonic
    )
}

/// Whether a neighbouring function jumps to one of the `passed` addresses. Assembly shares code in
/// this way: glibc's `mempcpy` jumps to the second instruction of `memmove`.
fn is_entered_from_outside(image: &Image, passed: RangeInclusive<u64>) -> bool {
    let start = *passed.start();
    let mut reach = (0..8).map(|halvings| NEIGHBOURHOOD >> halvings);
    let from = reach.find_map(|reach| {
        let from = start.checked_sub(reach)?;
        (image.read_some(from, reach as usize).len() as u64 == reach).then_some(from)
    });
    let from = from.unwrap_or(start);
    let bytes = image.read_some(from, 2 * NEIGHBOURHOOD as usize);
    let jumps_in = |i: &Instruction| match i.flow {
        Flow::Call(Operand::Direct(to)) => passed.contains(&to),
        _ => i.jump_target().is_some_and(|to| passed.contains(&to)),
    };
    let arch = image.object.arch();
    let step = if arch == Arch::Aarch64 { 4 } else { 1 };
    let mut suspects: Vec<_> = (0..bytes.len())
        .step_by(step)
        .filter_map(|at| {
            let address = from.wrapping_add(at as u64);
            let target = decode::apparent_target(arch, address, &bytes[at..])?;
            passed.contains(&target).then(|| image.bounds(address))
        })
        .collect();
    suspects.dedup();
    // Bytes that merely look like such a jump are told apart by decoding their function.
    let is_clear = |code: &Range<u64>| {
        image
            .sweep(code)
            .is_ok_and(|swept| !swept.iter().any(jumps_in))
    };
    suspects.len() > 4
        || !suspects
            .iter()
            .all(|code| code.as_ref().is_some_and(is_clear))
}
