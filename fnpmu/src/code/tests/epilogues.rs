//! Checks the emulated exits of whole programs on every path, by interpreting objdump's text.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::fixture::{Plans, system_library};
use super::objdump::Listing;
use crate::code::{Conditions, EntrySp, ExitChoice, Return, known};

const FLAG_BITS: [u32; 5] = [0, 2, 6, 7, 11];

struct Code {
    listing: Listing,
    /// The direct jumps to each address.
    jumps_to: BTreeMap<u64, Vec<u64>>,
}

/// An instruction's mnemonic and its operands, without prefixes or comments.
fn parse(text: &str) -> (&str, &str) {
    let is_prefix = |word: &&str| ["repz", "cs", "data16", "notrack", "bnd"].contains(word);
    let mut words = text.split_whitespace().skip_while(is_prefix);
    (words.next().unwrap_or(""), words.next().unwrap_or(""))
}

fn number(text: &str) -> i64 {
    let digits = text.trim_start_matches(['$', '-']).trim_start_matches("0x");
    let size = u64::from_str_radix(digits, 16).unwrap_or(0) as i64;
    if text.starts_with('-') { -size } else { size }
}

/// Whether the conditional jump `mnemonic` is taken, as Intel's manual defines it.
fn is_taken(mnemonic: &str, flags: u64) -> bool {
    let [carry, parity, zero, sign, overflow] = FLAG_BITS.map(|bit| flags >> bit & 1 == 1);
    match mnemonic {
        "jo" => overflow,
        "jb" => carry,
        "jae" => !carry,
        "je" => zero,
        "jbe" => carry || zero,
        "ja" => !carry && !zero,
        "js" => sign,
        "jp" => parity,
        "jl" => sign != overflow,
        "jge" => sign == overflow,
        "jle" => zero || sign != overflow,
        "jg" => !zero && sign == overflow,
        negated => !is_taken(&negated.replacen("jn", "j", 1), flags),
    }
}

impl Code {
    fn of(path: &Path) -> Code {
        let listing = Listing::of("objdump", path);
        let mut jumps_to = BTreeMap::<u64, Vec<u64>>::new();
        for (&address, text) in &listing.0 {
            let (mnemonic, operand) = parse(text);
            if let (true, Ok(to)) = (mnemonic.starts_with('j'), u64::from_str_radix(operand, 16)) {
                jumps_to.entry(to).or_default().push(address);
            }
        }
        Code { listing, jumps_to }
    }

    /// Runs from `start` to the next `ret`. Returns its address, the number of instructions, and
    /// where its stack pointer is. It fails on anything but arithmetic and loads from the stack.
    fn run_to_return(&self, start: u64) -> (u64, u8, EntrySp) {
        let (mut from_frame_pointer, mut offset) = (false, 0);
        for (count, (&address, text)) in (1..).zip(self.listing.0.range(start..)) {
            let (mnemonic, operands) = parse(text);
            let (source, destination) = operands.rsplit_once(',').unwrap_or(("", operands));
            match (mnemonic, destination) {
                ("ret", _) if from_frame_pointer => {
                    return (address, count, EntrySp::AboveFramePointer(offset as u32));
                }
                ("ret", _) => return (address, count, EntrySp::AboveSp(offset as u32)),
                ("pop", _) => offset += 8,
                ("leave", _) => (from_frame_pointer, offset) = (true, 8),
                ("add", "%rsp") => offset += number(source),
                ("sub", "%rsp") => offset -= number(source),
                ("mov" | "lea", "%rsp") => {
                    assert!(source.contains("%rbp"), "{address:#x}: {text}");
                    let displacement = number(source.split('(').next().unwrap());
                    (from_frame_pointer, offset) = (true, displacement);
                }
                _ => {
                    let from_stack = source.ends_with("(%rsp)") || source.ends_with("(%rbp)");
                    let only_address = mnemonic == "lea" || mnemonic.starts_with("nop");
                    let is_load = from_stack && !destination.contains('(');
                    let leaves = mnemonic.starts_with('j') || mnemonic.ends_with("call");
                    let is_plain = !operands.contains(['(', ':']) || only_address || is_load;
                    assert!(
                        is_plain && !leaves && mnemonic != "push",
                        "{address:#x}: {text}"
                    );
                }
            }
        }
        panic!("no return follows {start:#x}");
    }

    /// Checks where an exit leads under each state of the flags, and returns those returns.
    fn check_forwards(&self, exit: &Return) -> Vec<u64> {
        let mut following = self.listing.0.range(exit.site.address.0..);
        let (mnemonic, operand) = parse(following.next().unwrap().1);
        let next = following.next().map_or(0, |(&address, _)| address);
        let reached = (0..1 << FLAG_BITS.len()).filter_map(|state: u64| {
            let bits = FLAG_BITS.iter().enumerate();
            let flags = bits.map(|(index, bit)| (state >> index & 1) << bit).sum();
            let remaining = exit.epilogue().remaining(flags)?;
            let jumps = mnemonic == "jmp" || mnemonic.starts_with('j') && is_taken(mnemonic, flags);
            let start = if jumps { number(operand) as u64 } else { next };
            let (ret, count, entry_sp) = self.run_to_return(start);
            assert_eq!((count, entry_sp), (remaining, exit.entry_sp), "{exit:?}");
            Some(ret)
        });
        reached.collect()
    }

    /// The jumps and calls from which `address` is reached without passing one of `exits`.
    fn unseen_ways_to(&self, address: u64, exits: &[Return], depth: u8) -> Vec<u64> {
        let is_unseen = |from: &u64| {
            let exit = exits.iter().find(|exit| exit.site.address.0 == *from);
            exit.is_none_or(|exit| {
                let sides = [Some(exit.remaining), exit.remaining_otherwise];
                !sides.contains(&Some(depth))
            })
        };
        let jumps = self.jumps_to.get(&address).into_iter().flatten();
        let mut ways: Vec<u64> = jumps.copied().filter(is_unseen).collect();
        let (&before, text) = self.listing.0.range(..address).next_back().unwrap();
        let callee = text.split(['<', '@', '>']).nth(1).unwrap_or("");
        match parse(text).0 {
            _ if !is_unseen(&before) => {}
            "jmp" | "ret" | "ud2" | "hlt" => {}
            "call" if known::never_returns(callee) => {}
            other if other == "call" || other.starts_with('j') || depth > 30 => ways.push(before),
            _ => ways.extend(self.unseen_ways_to(before, exits, depth + 1)),
        }
        ways
    }
}

/// Returns how many returns had their probe moved.
fn check(path: &Path) -> usize {
    let code = Code::of(path);
    let mut plans = Plans::new(&[path], Conditions::default());
    let (mut moved, mut unseen) = (0, Vec::new());
    for symbol in plans.functions() {
        let [Ok(auto), Ok(ret)] = [ExitChoice::Auto, ExitChoice::Ret].map(|choice| {
            plans.choice = choice;
            plans.plan_at(symbol.address, symbol.size)
        }) else {
            continue;
        };
        let (name, exits) = (plans.object.raw_name(&symbol), auto.exit.returns());
        let reach = |exit: &Return| match exit.remaining {
            0 => vec![exit.site.address.0],
            _ => code.check_forwards(exit),
        };
        let mut reached: Vec<u64> = exits.iter().flat_map(reach).collect();
        reached.sort_unstable();
        reached.dedup();
        let returns = ret.exit.returns().iter().map(|exit| exit.site.address.0);
        assert_eq!(reached, Vec::from_iter(returns), "{name}");

        reached.retain(|&ret| exits.iter().all(|exit| exit.site.address.0 != ret));
        moved += reached.len();
        for ret in reached {
            let ways = code.unseen_ways_to(ret, exits, 1).into_iter();
            unseen.extend(ways.map(|from| format!("{name}: {from:#x} to {ret:#x}")));
        }
    }
    assert_eq!(unseen, [""; 0]);
    moved
}

#[test]
#[ignore = "needs g++: run cargo xtask test"]
fn every_path_of_the_c_and_cpp_libraries() {
    for name in ["libc.so.6", "libstdc++.so.6"] {
        let moved = check(&system_library("g++", name));
        assert!(moved > 500, "{moved}");
    }
}

#[test]
#[ignore = "needs memcached: run cargo xtask test"]
fn every_path_of_memcached() {
    let path = std::env::var_os("FNPMU_TEST_MEMCACHED").expect("FNPMU_TEST_MEMCACHED");
    let moved = check(&PathBuf::from(path));
    assert!(moved > 50, "{moved}");
}
