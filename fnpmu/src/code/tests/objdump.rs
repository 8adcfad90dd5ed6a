//! Whole programs and libraries, checked against an independent disassembler.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::fixture::{ARM64_CC, Plans, run, system_library};
use crate::binary::Symbol;
use crate::code::decode::Instruction;
use crate::code::image::Image;
use crate::code::{Conditions, Exit, ExitChoice};

/// objdump's text for each instruction, by address.
pub struct Listing(pub BTreeMap<u64, String>);

impl Listing {
    pub fn of(objdump: &str, path: &Path) -> Listing {
        let text = run(Command::new(objdump)
            .args(["-dz", "--no-show-raw-insn"])
            .arg(path));
        let instructions = text.lines().filter_map(|line| {
            let (address, instruction) = line.split_once(":\t")?;
            Some((
                u64::from_str_radix(address.trim(), 16).ok()?,
                instruction.to_owned(),
            ))
        });
        Listing(instructions.collect())
    }

    pub fn returns(&self, symbol: &Symbol) -> Vec<u64> {
        let inside = self
            .0
            .range(symbol.address.0..symbol.address.0 + symbol.size);
        let returns =
            inside.filter(|(_, text)| text.split_whitespace().take(2).any(|word| word == "ret"));
        returns.map(|(&address, _)| address).collect()
    }

    /// Whether no jump names this instruction or the padding before it, and nothing runs into it.
    fn is_unreachable(&self, symbol: &Symbol, address: u64) -> bool {
        let is_padding = |text: &str| text.contains("nop") || text.ends_with("%ax,%ax");
        let Some((&before, last)) = self.0.range(..address).rfind(|(_, text)| !is_padding(text))
        else {
            return false;
        };
        let labels: Vec<_> = (before + 1..=address)
            .map(|label| format!(" {label:x} <"))
            .collect();
        let mut function = self
            .0
            .range(symbol.address.0..symbol.address.0 + symbol.size);
        (last.starts_with("jmp") || last.ends_with("ret"))
            && !function.any(|(_, text)| text.contains("jmp") && text.contains('*'))
            && !self
                .0
                .values()
                .any(|text| labels.iter().any(|label| text.contains(label)))
    }

    fn assert_probeable(&self, address: u64) {
        let text = self
            .0
            .get(&address)
            .unwrap_or_else(|| panic!("no boundary at {address:#x}"));
        let first = text.split_whitespace().next().unwrap();
        let forbidden = "lock notrack cs ds pause syscall svc ldxr ldaxr stxr stlxr retaa msr";
        let avx = first.starts_with(['v', 'k']);
        assert!(
            !avx && !forbidden.split(' ').any(|word| word == first),
            "{address:#x}: {text}"
        );
    }

    fn assert_agrees(&self, instruction: &Instruction) {
        let Some(text) = self.0.get(&instruction.address) else {
            return;
        };
        let code = text.split(['<', '/']).next().unwrap();
        let words: Vec<&str> = code
            .split([' ', '\t', ','])
            .filter(|word| !word.is_empty())
            .collect();
        if instruction.probe.is_some() {
            self.assert_probeable(instruction.address);
        }
        if let Some(target) = instruction.jump_target() {
            assert_eq!(words.last(), Some(&&*format!("{target:x}")), "{text}");
        }
        if instruction.registers_only && !instruction.padding && !words.contains(&"lea") {
            let memory = code.contains('(') || words.iter().any(|word| word.starts_with('['));
            let stack = words.last() == Some(&"%rsp") || words.get(1) == Some(&"sp");
            let compares = ["cmp", "test"].contains(&words[0]);
            assert!(
                !memory && (!stack || compares) && !words.contains(&"x30"),
                "{text}"
            );
        }
    }
}

fn check_boundaries(plans: &Plans, listing: &Listing) {
    let image = Image::new(plans.object.clone());
    let pieces = listing
        .0
        .keys()
        .filter_map(|&address| image.bounds(address));
    let pieces: BTreeSet<_> = pieces.map(|code| (code.start, code.end)).collect();
    assert!(pieces.len() > 300);
    for (start, end) in pieces {
        // Unwind data for a signal trampoline starts a byte early.
        if image.frames(&(start..end)).unwrap().signal_trampoline {
            continue;
        }
        let swept = image.sweep(&(start..end)).unwrap();
        swept
            .iter()
            .for_each(|instruction| listing.assert_agrees(instruction));
        // objdump shows `wait` and the x87 instruction after it as one.
        let waits = swept.iter().filter(|i| i.mnemonic.to_string() == "wait");
        let merged: Vec<u64> = waits
            .map(|wait| wait.end())
            .filter(|next| !listing.0.contains_key(next))
            .collect();
        let ours: Vec<u64> = swept
            .iter()
            .map(|i| i.address)
            .filter(|at| !merged.contains(at))
            .collect();
        let theirs: Vec<u64> = listing
            .0
            .range(start..end)
            .map(|(&address, _)| address)
            .collect();
        assert_eq!(ours, theirs, "in the function at {start:#x}");
    }
}

/// Returns the share of functions that are skipped.
fn check(objdump: &str, path: &Path) -> f64 {
    let listing = Listing::of(objdump, path);
    let mut plans = Plans::new(&[path], Conditions::default());
    plans.choice = ExitChoice::Ret;
    check_boundaries(&plans, &listing);

    let (object, functions) = (plans.object.clone(), plans.functions());
    let mut skipped = BTreeMap::<_, usize>::new();
    let mut missed = Vec::new();
    for symbol in &functions {
        let probes = match plans.plan_at(symbol.address, symbol.size) {
            Ok(probes) => probes,
            Err(skip) => {
                *skipped.entry(skip.kind).or_default() += 1;
                continue;
            }
        };
        let Exit::Returns(exits) = probes.exit else {
            panic!("{probes:?}");
        };
        listing.assert_probeable(probes.entry.site.address.0);
        exits
            .iter()
            .for_each(|exit| listing.assert_probeable(exit.site.address.0));
        let unprobed = listing
            .returns(symbol)
            .into_iter()
            .filter(|&at| exits.iter().all(|exit| exit.site.address.0 != at))
            .filter(|&at| !listing.is_unreachable(symbol, at));
        missed.extend(unprobed.map(|at| format!("{} {at:#x}", object.raw_name(symbol))));
    }
    assert_eq!(missed, [""; 0]);
    println!(
        "{}: of {} functions, skipped {skipped:?}",
        path.display(),
        functions.len()
    );
    skipped.values().sum::<usize>() as f64 / functions.len() as f64
}

#[test]
#[ignore = "needs g++: run cargo xtask test"]
fn native_libraries() {
    for name in ["libc.so.6", "libstdc++.so.6"] {
        assert!(check("objdump", &system_library("g++", name)) < 0.02);
    }
}

#[test]
#[ignore = "needs g++ and arm64-gcc: run cargo xtask test"]
fn arm64_libraries() {
    for name in ["libc.so.6", "libstdc++.so.6"] {
        assert!(check("aarch64-linux-gnu-objdump", &system_library(ARM64_CC, name)) < 0.02);
    }
}

#[test]
#[ignore = "needs memcached: run cargo xtask test"]
fn memcached() {
    let path =
        PathBuf::from(std::env::var_os("FNPMU_TEST_MEMCACHED").expect("FNPMU_TEST_MEMCACHED"));
    assert!(check("objdump", &path) < 0.02);
}
