//! The same C, built in many ways, must get the same answers.

use std::process::Command;

use super::fixture::{ARM64_CC, Built, Plans, run};
use crate::binary::LinkAddress;
use crate::code::{Conditions, Exit, ExitChoice, ObjectIndex};

const OPTIMISED: &[&str] = &[
    "-O2",
    "-O2 -fno-pie -no-pie -fno-omit-frame-pointer",
    "-O3 -fstack-clash-protection -fstack-protector-strong -fno-plt",
    "-Os",
];

fn check_proofs(plans: &mut Plans) {
    plans.assert_uretprobe(&[
        "leaf",
        "calls_leaf",
        "compares",
        "aborts",
        "tail_twice",
        "checked_switch",
        "unchecked_switch",
        "calls_own_caller",
        "shallow",
        "tail_to_chosen",
    ]);
    for (name, why) in [
        ("calls_hook", "calls a function pointer"),
        ("tail_to_hook", "calls a function pointer"),
        ("switch_to_hook", "calls a function pointer"),
        ("has_cold_part", "calls a function pointer through rare"),
        ("reads", "calls read"),
        ("walks", "calls backtrace"),
        ("recurses", "may recurse"),
        ("calls_recursion", "may recurse"),
        ("deep", "nests calls more than 32 deep"),
        ("own_caller", "reads its return address"),
        ("stores_caller", "reads its return address"),
        ("calls_own_frame", "looks at stack frames through own_frame"),
        ("ends_in_call", "never returns"),
        ("_start", "has no caller"),
    ] {
        assert_eq!(plans.objection(name), why, "{name}");
    }
    assert!(
        plans
            .objection("calls_jumper")
            .ends_with("through jumps_away")
    );
}

fn check_tail_calls(built: &Built) {
    let mut plans = built.plans();
    assert_eq!(
        plans.objection("tail_calls_own_caller"),
        "reads its return address through own_caller"
    );
    let callees = ["tail", "leaf"].map(|name| (ObjectIndex(0), plans.address(name)));
    assert_eq!(plans.probes("tail_twice").tail_callees, callees);
    assert!(plans.probes("ping").entry.loops);
    assert_eq!(plans.objection("ping"), "jumps back to its start");
    assert_eq!(plans.skip("tick"), "loops_and_unwinds");

    let mut plans = built.plans_with(ExitChoice::Ret);
    assert_eq!(plans.exits("tail_twice"), ["leaf ret borrowed"]);
    assert_eq!(plans.exits("pong"), ["ping ret borrowed"]);
    assert_eq!(
        plans.exits("tail_to_chosen"),
        ["first_choice ret borrowed", "second_choice ret borrowed"]
    );
    let cut = plans.returns("tail_to_hook");
    assert!(cut.len() == 1 && cut[0].cut && !cut[0].borrowed, "{cut:?}");
}

fn check_returns(built: &Built, objdump: &str) {
    let mut plans = built.plans_with(ExitChoice::Ret);
    assert_eq!(plans.returns("ends_in_call"), []);
    let listing = super::objdump::Listing::of(objdump, &built.path);
    for name in [
        "checked_switch",
        "unchecked_switch",
        "switch_to_hook",
        "computed_goto",
        "has_cold_part",
        "variable_frame",
        "huge_frame",
        "aligned_frame",
    ] {
        let parts = [name.to_owned(), format!("{name}.cold")];
        let parts = parts
            .iter()
            .flat_map(|part| plans.object.symbols_named(part));
        let mut expected: Vec<_> = parts
            .flat_map(|part| listing.returns(part))
            .map(LinkAddress)
            .collect();
        expected.sort();
        let returns = plans.returns(name);
        let own = returns.iter().filter(|exit| !exit.borrowed);
        assert_eq!(
            own.map(|exit| exit.site.address).collect::<Vec<_>>(),
            expected,
            "{name}"
        );
    }
    let mut choices = ["first_choice", "second_choice"].map(|name| plans.address(name));
    choices.sort();
    assert_eq!(
        plans
            .planner
            .ifunc_candidates(ObjectIndex(0), plans.address("chosen")),
        choices
    );
}

/// Without symbols, unwind data must lead to the same sites and to no bolder choice.
fn check_stripped(built: &Built, strip: &str) {
    let path = built.path.with_file_name("stripped");
    run(Command::new(strip).arg("-o").arg(&path).arg(&built.path));
    let sites = |exit| match exit {
        Exit::Returns(returns) => Some(Vec::from_iter(returns.into_iter().map(|exit| exit.site))),
        Exit::Uretprobe => None,
    };
    for choice in [ExitChoice::Auto, ExitChoice::Ret] {
        let mut named = built.plans_with(choice);
        let mut stripped = Plans::new(
            &[&path],
            Conditions {
                choice,
                ..Conditions::default()
            },
        );
        for name in [
            "has_cold_part",
            "switch_to_hook",
            "checked_switch",
            "tail_twice",
            "calls_jumper",
            "aborts",
            "ends_in_call",
        ] {
            let probes = stripped
                .planner
                .probes(ObjectIndex(0), named.address(name), 0)
                .unwrap();
            let expected = named.probes(name).exit;
            if expected != Exit::Uretprobe {
                assert_eq!(sites(probes.exit), sites(expected), "{name}");
            }
        }
    }
}

fn check(compiler: &str, tools: &str, extra: &str) {
    for flags in OPTIMISED.iter().chain(&["-O0"]) {
        println!("{compiler} {flags} {extra}");
        let built = Built::new(compiler, &format!("{flags} {extra}"), "shapes.c");
        check_proofs(&mut built.plans());
        check_returns(&built, &format!("{tools}objdump"));
        check_stripped(&built, &format!("{tools}strip"));
        if OPTIMISED.contains(flags) {
            check_tail_calls(&built);
        }
    }
}

#[test]
fn native_compiler() {
    check("cc", "", "");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn native_compiler_with_control_flow_protection() {
    check("cc", "", "-fcf-protection -Wl,-z,ibtplt");
}

#[test]
#[ignore = "needs clang and lld: run cargo xtask test"]
fn clang() {
    check("clang-22", "", "-fuse-ld=lld");
}

#[test]
#[ignore = "needs arm64-gcc: run cargo xtask test"]
fn gcc_for_arm64() {
    check(ARM64_CC, "aarch64-linux-gnu-", "");
    check(
        ARM64_CC,
        "aarch64-linux-gnu-",
        "-mbranch-protection=standard",
    );
}

#[test]
#[ignore = "needs clang and arm64-gcc: run cargo xtask test"]
fn clang_for_arm64() {
    check(
        "clang-22",
        "aarch64-linux-gnu-",
        "--target=aarch64-linux-gnu -fuse-ld=lld",
    );
}
