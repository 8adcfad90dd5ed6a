//! Calls that never return, and code that reads return addresses.

use super::hazard::{Hazard, ROUNDS, assert_calls, assert_faults};
use crate::rig::{Report, compile};

const THROWN: u64 = ROUNDS / 4;
const RETURNED: u64 = ROUNDS - THROWN;

/// `catcher` calls `middle`, which calls `thrower`, which leaves both in one call of four.
#[track_caller]
pub fn assert_unwound(report: &Report, prefix: &str) {
    let row = |name| report.function(&format!("{prefix}{name}"));
    assert_calls(row("catcher"), ROUNDS, 0);
    assert_calls(row("middle"), RETURNED, THROWN);
    assert_calls(row("thrower"), RETURNED, THROWN);
}

/// What an unwound call used stays in the `self` of the call that caught it.
#[track_caller]
fn assert_unwound_faults(report: &Report) {
    assert_faults(report.function("thrower"), 2 * RETURNED, 2 * RETURNED);
    assert_faults(report.function("middle"), 2 * RETURNED, 0);
    assert_faults(report.function("catcher"), 3 * ROUNDS, ROUNDS + 2 * THROWN);
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn cpp_exceptions_are_caught() {
    let hazard = Hazard::new(&compile("safety/exceptions.cc", &[]), &[]);
    let report = hazard.measure("auto", &["catcher", "middle", "thrower", "leaf"]);
    assert_unwound(&report, "");
    assert_unwound_faults(&report);
    assert_calls(report.function("leaf"), RETURNED, 0);
    hazard.assert_uretprobe_kills("thrower");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn unwound_calls_are_found_without_a_probed_caller() {
    let hazard = Hazard::new(&compile("safety/exceptions.cc", &[]), &[]);
    let report = hazard.measure("auto", &["thrower"]);
    assert_calls(report.function("thrower"), RETURNED, THROWN);
    assert_faults(report.function("thrower"), 2 * RETURNED, 2 * RETURNED);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn rust_panics_are_caught() {
    let hazard = Hazard::new(&compile("safety/panics.rs", &[]), &[]);
    assert_unwound(&hazard.measure("auto", &["panics::*"]), "panics::");
    hazard.assert_uretprobe_kills("panics::thrower");
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn longjmp_lands() {
    let hazard = Hazard::new(&compile("safety/longjmp.c", &[]), &[]);
    let report = hazard.measure("auto", &["catcher", "middle", "thrower"]);
    assert_unwound(&report, "");
    assert_unwound_faults(&report);
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn another_call_of_its_tail_callee_does_not_complete_an_unwound_call() {
    let hazard = Hazard::new(&compile("safety/longjmp.c", &[]), &["both"]);
    let report = hazard.measure("auto", &["tail_caller"]);
    assert_calls(report.function("tail_caller"), RETURNED, THROWN);
    assert_faults(report.function("tail_caller"), 2 * RETURNED, 2 * RETURNED);
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn cancelled_threads_clean_up() {
    let hazard = Hazard::new(&compile("safety/cancel.c", &["-fexceptions"]), &[]);
    let report = hazard.measure("auto", &["wait_if"]);
    assert_calls(report.function("wait_if"), ROUNDS, ROUNDS);
    hazard.assert_uretprobe_misleads("wait_if");
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn stack_walkers_see_the_real_stack() {
    let hazard = Hazard::new(&compile("safety/walkers.c", &[]), &[]);
    let functions = ["count_frames", "above_walk", "own_return_address"];
    let report = hazard.measure("auto", &functions);
    for function in functions {
        assert_calls(report.function(function), ROUNDS, 0);
    }
    hazard.assert_uretprobe_misleads("above_walk");
    hazard.assert_uretprobe_misleads("own_return_address");
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn dlsym_setjmp_and_vfork_find_their_caller() {
    let hazard = Hazard::new(&compile("safety/callers.c", &[]), &[]);
    let report = hazard.measure("auto", &["libc:dlsym", "libc:_setjmp", "libc:vfork"]);
    for function in ["dlsym", "_setjmp", "vfork"] {
        assert_calls(report.function(function), ROUNDS, 0);
    }
    hazard.assert_uretprobe_kills("libc:dlsym");
}
