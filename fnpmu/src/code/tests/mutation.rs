//! Damaged code and unwind data give a plan or a reason, never a panic or a hang.

use proptest::prelude::Rng;
use proptest::test_runner::{TestRng, TestRunner};

use super::fixture::{ARM64_CC, Built, open};
use crate::binary::Arch;
use crate::code::{Conditions, ExitChoice, ObjectIndex, Planner, decode};

/// A seeded generator, and how many rounds this run makes for `rounds` of a plain run.
fn random(rounds: u32) -> (TestRng, u32) {
    let mut runner = TestRunner::new(crate::seeded::config(rounds));
    (runner.new_rng(), runner.config().cases)
}

fn mutate(built: &Built, rounds: u32) {
    let (original, object) = (std::fs::read(&built.path).unwrap(), open(&built.path));
    let sections = [
        ".text",
        ".text",
        ".text",
        ".plt",
        ".rodata",
        ".eh_frame",
        ".gcc_except_table",
    ];
    let sections: Vec<_> = sections
        .iter()
        .filter_map(|name| object.section(name))
        .collect();
    let path = built.path.with_file_name("mutant");
    let (mut random, rounds) = random(rounds);
    let (mut planned, mut skipped) = (0, 0);
    for _ in 0..rounds {
        let mut bytes = original.clone();
        for _ in 0..random.next_u64() % 200 {
            let section = sections[random.next_u64() as usize % sections.len()];
            let offset =
                object.file_offset(section.address).unwrap().0 + random.next_u64() % section.size;
            bytes[offset as usize] = random.next_u64() as u8;
        }
        std::fs::write(&path, bytes).unwrap();
        let mut planner = Planner::new(vec![open(&path)], Conditions::default());
        for symbol in object.symbols() {
            planner.ifunc_candidates(ObjectIndex(0), symbol.address);
            match planner.probes(
                ObjectIndex(0),
                symbol.address,
                symbol.size,
                ExitChoice::Auto,
            ) {
                Ok(_) => planned += 1,
                Err(_) => skipped += 1,
            }
        }
    }
    assert!(planned > 0 && skipped > 0);
}

#[test]
fn native_code() {
    mutate(&Built::new("cc", "-O2", "shapes.c"), 100);
}

#[test]
#[ignore = "needs g++ and arm64-gcc: run cargo xtask test"]
fn arm64_code_and_exception_tables() {
    mutate(&Built::new(ARM64_CC, "-O2", "shapes.c"), 300);
    mutate(&Built::new("g++", "-O2", "exceptions.cc"), 1000);
}

#[test]
fn any_bytes_decode_at_any_address() {
    let (mut random, rounds) = random(20_000);
    for round in 0..rounds {
        let bytes = [random.next_u64(), random.next_u64()]
            .map(u64::to_le_bytes)
            .concat();
        let address = if round % 2 == 0 { 0 } else { u64::MAX - 7 };
        assert_eq!(decode::sweep(Arch::Aarch64, address, &bytes).len(), 4);
        let swept = decode::sweep(Arch::X86_64, address, &bytes);
        assert!(swept.iter().map(|i| usize::from(i.length)).sum::<usize>() <= bytes.len());
    }
}
