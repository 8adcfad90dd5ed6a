//! Replays a single-stepped run against the planned probes: each call must pass exactly one exit,
//! which must know the call's stack pointer and the instructions that it has left.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use super::fixture::{Built, Plans, source};
use crate::code::{EntrySp, Probes, Return};

/// The registers before one instruction runs, as `stepper.c` writes them.
#[derive(Clone, Copy)]
struct Step {
    address: u64,
    sp: u64,
    frame_pointer: u64,
    flags: u64,
}

fn stepper() -> Built {
    let flags = format!(
        "-O2 -static -fno-builtin {}",
        source("epilogues.s").display()
    );
    Built::new("cc", &flags, "stepper.c")
}

fn trace(built: &Built) -> Vec<Step> {
    let output = Command::new(&built.path).output().unwrap();
    assert!(output.status.success(), "{}", output.status);
    let words = output.stdout.as_chunks().0.iter();
    let words: Vec<u64> = words.map(|&word| u64::from_ne_bytes(word)).collect();
    let step = |&[address, sp, frame_pointer, flags]: &[u64; 4]| Step {
        address,
        sp,
        frame_pointer,
        flags,
    };
    words.as_chunks().0.iter().map(step).collect()
}

/// If a call ends at this hit, its entry's stack pointer and the instructions that it has left.
fn ending(exit: &Return, step: Step) -> Option<(u64, usize)> {
    let remaining = exit.epilogue().remaining(step.flags)?;
    let sp = match exit.entry_sp {
        EntrySp::AboveSp(bytes) => step.sp + u64::from(bytes),
        EntrySp::AboveFramePointer(bytes) => step.frame_pointer + u64::from(bytes),
    };
    Some((sp, remaining.into()))
}

/// Checks the calls of one function, and returns the addresses of the exits that ended them.
fn replay(name: &str, probes: &Probes, trace: &[Step], hits: &[usize]) -> Vec<u64> {
    // The index of each open call's `ret`, by the call's stack pointer.
    let mut open = BTreeMap::new();
    let mut fired = Vec::new();
    for &index in hits {
        let step = trace[index];
        if step.address == probes.entry.site.address.0 {
            let length = trace[index + 1..].iter().position(|it| it.sp > step.sp);
            let last = index + length.unwrap();
            let earlier = open.insert(step.sp, last);
            let is_loop = probes.entry.loops && earlier == Some(last);
            assert!(earlier.is_none() || is_loop, "{name} missed a return");
        }
        let mut exits = probes.exit.returns().iter();
        let exit = exits.find(|exit| exit.site.address.0 == step.address);
        let Some((exit, (sp, remaining))) = exit.and_then(|it| Some((it, ending(it, step)?)))
        else {
            continue;
        };
        match open.remove(&sp) {
            Some(last) => assert!(exit.cut || index + remaining == last, "{name}: {exit:?}"),
            None => assert!(
                exit.borrowed || is_shared(name),
                "{name} ended twice: {exit:?}"
            ),
        }
        fired.push(step.address);
    }
    assert!(open.is_empty(), "{name} missed a return");
    fired
}

/// glibc's string functions are assembly that jumps into its neighbours, and returns from there.
fn is_shared(name: &str) -> bool {
    name.starts_with("__mem") || name.starts_with("__str")
}

#[test]
fn each_return_passes_exactly_one_exit() {
    let built = stepper();
    let (trace, mut plans) = (trace(&built), built.plans());
    let mut visits = BTreeMap::<u64, Vec<usize>>::new();
    for (index, step) in trace.iter().enumerate() {
        visits.entry(step.address).or_default().push(index);
    }
    let shapes = plans.address("stack_protector")..=plans.address("if_g");
    let mut early_exits = BTreeSet::new();
    for symbol in plans.functions() {
        if !visits.contains_key(&symbol.address.0) {
            continue;
        }
        let Ok(probes) = plans.plan_at(symbol.address, symbol.size) else {
            assert!(!shapes.contains(&symbol.address));
            continue;
        };
        let hits = probes.sites().filter_map(|it| visits.get(&it.address.0));
        let hits = Vec::from_iter(BTreeSet::from_iter(hits.flatten().copied()));
        let name = plans.object.raw_name(&symbol);
        let fired = replay(name, &probes, &trace, &hits);
        for exit in probes.exit.returns() {
            let has_fired = fired.contains(&exit.site.address.0);
            assert!(has_fired || !shapes.contains(&symbol.address), "{name}");
            early_exits.extend((has_fired && exit.remaining > 0).then_some(exit.site.address));
        }
    }
    assert!(early_exits.len() > 60, "{}", early_exits.len());
}

fn exits(plans: &mut Plans, name: &str) -> String {
    let returns = plans.returns(name);
    let describe = |it: &Return| format!("{}+{}", it.site.instruction, it.remaining);
    Vec::from_iter(returns.iter().map(describe)).join(" ")
}

#[test]
fn an_exit_moves_only_past_instructions_that_compute_or_restore_registers() {
    let mut plans = stepper().plans();
    for (name, expected) in [
        ("stack_protector", "jne+3"),
        ("falls_through", "je+2"),
        ("after_nop", "nop+2"),
        ("shared_epilogue", "jb+2 jmp+3"),
        ("both_sides", "jne+2"),
        ("variable_frame", "nop+2"),
        ("restores_from_frame", "nop+4"),
        ("one_of_two", "jg+2 ret+0"),
        ("after_loop", "jmp+2"),
        ("tail_call", "jne+2"),
        ("stores_last", "ret+0"),
        ("loads_last", "ret+0"),
        ("calls_last", "ret+0"),
        ("divides_last", "ret+0"),
        ("ends_with_loop", "ret+0"),
        ("one_path_stores", "ret+0"),
        ("many_conditions", "ret+0"),
        ("long_epilogue", "ret+0"),
        ("entry_is_last", "ret+0"),
    ] {
        assert_eq!(exits(&mut plans, name), expected, "{name}");
    }
}
