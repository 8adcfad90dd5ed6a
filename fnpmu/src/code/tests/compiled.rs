//! The same C, built in many ways, must get the same answers.

use std::process::Command;

use super::fixture::{ARM64_CC, Built, Plans, run};
use crate::binary::LinkAddress;
use crate::code::{Conditions, ExitChoice, ObjectIndex, Probes};

const OPTIMISED: &[&str] = &[
    "-O2",
    "-O2 -fno-pie -no-pie -fno-omit-frame-pointer",
    "-O3 -fstack-clash-protection -fstack-protector-strong -fno-plt",
    "-Os",
];

fn check_tail_calls(built: &Built) {
    let mut plans = built.plans();
    let callees = ["tail", "leaf"].map(|name| (ObjectIndex(0), plans.address(name)));
    assert_eq!(plans.probes("tail_twice").tail_callees, callees);
    assert!(plans.probes("ping").entry.loops);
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

/// Without symbols, unwind data must lead to the same exits.
fn check_stripped(built: &Built, strip: &str) {
    let path = built.path.with_file_name("stripped");
    run(Command::new(strip).arg("-o").arg(&path).arg(&built.path));
    let sites = |probes: Probes| Vec::from_iter(probes.sites().skip(1).cloned());
    let mut named = built.plans_with(ExitChoice::Ret);
    let mut stripped = Plans::new(&[&path], Conditions::default());
    stripped.choice = ExitChoice::Ret;
    for name in [
        "has_cold_part",
        "switch_to_hook",
        "checked_switch",
        "tail_twice",
        "jumps_away",
        "aborts",
        "ends_in_call",
    ] {
        let probes = stripped.plan_at(named.address(name), 0).unwrap();
        assert_eq!(sites(probes), sites(named.probes(name)), "{name}");
    }
}

fn check(compiler: &str, tools: &str, extra: &str) {
    for flags in OPTIMISED.iter().chain(&["-O0"]) {
        println!("{compiler} {flags} {extra}");
        let built = Built::new(compiler, &format!("{flags} {extra}"), "shapes.c");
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
