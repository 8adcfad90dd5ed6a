//! Go: stacks that move, and goroutines that share threads.

use crate::rig::{Process, assert_near, compile, fnpmu, run};
use crate::safety::hazard::{Hazard, assert_calls};
use crate::safety::unwinding::assert_unwound;

fn scene(name: &str) -> Hazard {
    let program = compile("safety/goroutines.go", &["CGO_ENABLED=0"]);
    Hazard::new(&program, &[name])
}

/// Other goroutines cause 50 faults at each turn. The runtime adds a few of its own to a call.
#[track_caller]
fn assert_own_faults_only(name: &str, calls: u64) {
    let report = scene(name).measure("auto", &["main.waits"]);
    let row = report.function("main.waits");
    assert_calls(row, calls, 0);
    let faults = row.event("page-faults");
    // A few can span a switch of threads that the kernel hides.
    assert!(faults.calls >= calls - calls / 100 - 6, "{row}");
    assert_near(faults.per_call(), 40.0, 0.02, row);
}

#[test]
#[ignore = "needs root and go: run cargo xtask test"]
fn a_call_counts_once_though_its_stack_grows() {
    let report = scene("grow").measure("auto", &["main.descend"]);
    let row = report.function("main.descend");
    assert_calls(row, 20 * 100, 0);
    assert_eq!(row.text("exit_probe"), "ret");
}

#[test]
#[ignore = "needs root and go: run cargo xtask test"]
fn a_goroutine_that_blocks_and_migrates_gets_only_its_own_events() {
    assert_own_faults_only("block", 800);
}

#[test]
#[ignore = "needs root and go: run cargo xtask test"]
fn a_preempted_goroutine_gets_only_its_own_events() {
    assert_own_faults_only("preempt", 30);
}

#[test]
#[ignore = "needs root and go: run cargo xtask test"]
fn panics_are_recovered() {
    let functions = ["main.catcher", "main.middle", "main.thrower"];
    assert_unwound(&scene("panic").measure("auto", &functions), "main.");
}

#[test]
#[ignore = "needs root and go: run cargo xtask test"]
fn the_whole_runtime_can_be_probed() {
    let report = scene("panic").measure("auto", &["main.*", "runtime.*"]);
    assert_unwound(&report, "main.");
    assert_calls(report.function("runtime.gopanic"), 0, 50);
    assert!(report.skipped("runtime.schedule").contains("scheduler"));
}

#[test]
#[ignore = "needs root and go: run cargo xtask test"]
fn both_sides_of_cgo_are_counted() {
    let hazard = Hazard::new(&compile("safety/cgo.go", &["CGO_ENABLED=1"]), &[]);
    let report = hazard.measure("auto", &["main.callsC", "in_c"]);
    for name in ["main.callsC", "in_c"] {
        assert_calls(report.function(name), 200, 0);
        assert_eq!(report.function(name).text("exit_probe"), "ret");
    }
}

#[test]
#[ignore = "needs root and go: run cargo xtask test"]
fn a_forced_uretprobe_is_refused() {
    let program = compile("safety/goroutines.go", &["CGO_ENABLED=0"]);
    let target = Process::ready(&program, &["grow"]);
    let mut stat = fnpmu(&["stat", "--max-overhead", "off", "--exit-probe", "uretprobe"]);
    stat.args(["-f", "main.descend", "-p", &target.pid().to_string()]);
    let refusal = run(&mut stat).said("Go");
    assert!(!refusal.status.success(), "{refusal}");
    target.finish().success();
}
