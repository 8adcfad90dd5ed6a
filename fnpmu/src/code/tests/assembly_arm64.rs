use super::fixture::{ARM64_CC, Built};
use crate::code::ObjectIndex;

#[test]
#[ignore = "needs arm64-gcc: run cargo xtask test"]
fn entries() {
    let mut plans = Built::new(ARM64_CC, "", "arm64.s").plans();
    for (name, expected) in [
        ("main", "0 ret Emulated"),
        ("compare_then_branch", "2 b.cond Emulated"),
        ("move_then_page", "1 adrp Emulated"),
        ("signs_then_branch", "0 paciasp Stepped"),
        ("move_then_return", "0 mov Stepped"),
        ("saves_then_branch", "0 stp Stepped"),
    ] {
        assert_eq!(plans.entry(name), expected, "{name}");
    }
    assert_eq!(plans.skip("starts_with_literal"), "unsafe_entry");
    assert_eq!(plans.skip("starts_with_exclusive"), "unsafe_entry");
}

#[test]
#[ignore = "needs arm64-gcc: run cargo xtask test"]
fn exits() {
    let mut plans = Built::new(ARM64_CC, "", "arm64.s").plans();
    assert_eq!(plans.exits("half_table"), ["half_table ret"; 3]);
    assert_eq!(plans.exits("tail_to_register"), ["tail_to_register br cut"]);
    assert_eq!(
        plans.exits("conditional_known_tail"),
        ["conditional_known_tail ret", "main ret borrowed"]
    );
    assert_eq!(plans.skip("conditional_tail"), "unsafe_exit");
    assert_eq!(plans.skip("authenticates"), "unsafe_exit");
    assert_eq!(plans.skip("switches_stack"), "stack_switch");
}

#[test]
#[ignore = "needs arm64-gcc: run cargo xtask test"]
fn no_region_ends_in_an_exclusive_or_restartable_sequence() {
    let mut plans = Built::new(ARM64_CC, "", "arm64.s").plans();
    for (name, usable) in [
        ("adds_exclusively", [true, false, false, false, true]),
        ("restartable", [true, false, false, true, true]),
    ] {
        let address = plans.address(name);
        let mut site = |offset| plans.planner.site_at(ObjectIndex(0), address, offset);
        assert_eq!(
            [0, 4, 8, 12, 16].map(|at| site(at).is_ok()),
            usable,
            "{name}"
        );
    }
}
