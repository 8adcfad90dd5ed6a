//! Unusual ways into and out of a function.

use super::hazard::{Hazard, ROUNDS, assert_calls, assert_faults};
use crate::rig::{Program, Report, Scratch, compile, fnpmu, run};

const CALLERS: [&str; 5] = ["direct", "twice", "conditional", "indirect", "through_plt"];

fn tail_calling_program() -> Program {
    let scratch = Scratch::new();
    let library = ["-shared", "-fPIC"];
    scratch.compile_as("libtails.so", "safety/tails_library.c", &library);
    let flags = ["@/safety/tails.S", "-L.", "-ltails", "-Wl,-rpath,$ORIGIN"];
    scratch.compile("safety/tails.c", &flags)
}

fn tail_calls() -> Hazard {
    Hazard::new(&tail_calling_program(), &[])
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn a_call_includes_its_tail_callee_with_either_exit() {
    let hazard = tail_calls();
    for exit in ["auto", "ret", "uretprobe"] {
        let report = hazard.measure(exit, &CALLERS);
        // The callee of a tail call through a pointer is unknown, so only a uretprobe sees it
        // return.
        let cut = exit != "uretprobe";
        for (name, calls, total, own) in [
            ("direct", 2, 6, 6),
            ("twice", 1, 4, 1),
            ("conditional", 1, 1, 1),
            ("through_plt", 1, 3, 3),
            (
                "indirect",
                1,
                if cut { 1 } else { 3 },
                if cut { 1 } else { 3 },
            ),
        ] {
            let row = report.function(name);
            assert_calls(row, calls * ROUNDS, 0);
            assert_faults(row, total * ROUNDS, own * ROUNDS);
            let cut_calls = if cut && name == "indirect" { ROUNDS } else { 0 };
            assert_eq!(row.number("cut_calls"), cut_calls, "{row}");
        }
    }
}

#[test]
fn list_names_the_file_of_a_tail_callees_exit_and_explains_a_cut() {
    let program = tail_calling_program();
    let file = program.text();
    let listed = run(&mut fnpmu(&[
        "list",
        file,
        "-f",
        "through_plt",
        "-f",
        "indirect",
    ]));
    let listed = listed
        .success()
        .said("(cut) is a tail call to unknown code");
    assert!(
        listed.stdout.contains(" libtails.so:0x"),
        "{}",
        listed.stdout
    );
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn a_probed_tail_callee_counts_once_and_is_not_self() {
    let hazard = tail_calls();
    for exit in ["auto", "ret", "uretprobe"] {
        let report = hazard.measure(exit, &[&CALLERS[..], &["callee", "in_library"]].concat());
        let of_callee = 4 * ROUNDS + ROUNDS / 2;
        assert_calls(report.function("callee"), of_callee, 0);
        assert_faults(report.function("callee"), 2 * of_callee, 2 * of_callee);
        assert_calls(report.function("indirect"), ROUNDS, 0);
        for (name, calls, total, own) in [
            ("direct", 2, 6, 2),
            ("twice", 1, 4, 1),
            ("conditional", 1, 1, 0),
            ("through_plt", 1, 3, 1),
            ("in_library", 2, 4, 4),
        ] {
            assert_calls(report.function(name), calls * ROUNDS, 0);
            assert_faults(report.function(name), total * ROUNDS, own * ROUNDS);
        }
    }
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn odd_entries_and_exits_count_once() {
    let flags = ["@/safety/shapes.S", "-freorder-blocks-and-partition"];
    let program = compile("safety/shapes.c", &flags);
    let hazard = Hazard::new(&program, &[]);
    let functions = ["loops", "only_ret", "moved", "has_cold_part", "has_table"];
    for exit in ["auto", "ret"] {
        let report = hazard.measure(exit, &functions);
        for name in functions {
            let faults = if name.starts_with("has_") { ROUNDS } else { 0 };
            assert_calls(report.function(name), ROUNDS, 0);
            assert_faults(report.function(name), faults, faults);
        }
    }
    let listing = run(&mut fnpmu(&[
        "list",
        "--json",
        "--exe",
        program.text(),
        "-f",
        "moved",
    ]));
    let moved = &Report::parse(&listing.success().stdout).json[0];
    assert_eq!(moved["entry"]["emulated"], true, "{moved}");
    assert_ne!(moved["entry"]["address"], moved["address"], "{moved}");
}

#[test]
#[ignore = "needs root, all-platforms and x86: run cargo xtask test"]
fn vector_instructions_keep_their_results() {
    let hazard = Hazard::new(&compile("safety/vector.c", &["@/safety/vector.S"]), &[]);
    let report = hazard.measure("auto", &["spread_*"]);
    assert_calls(report.function("spread_register"), ROUNDS, 0);
    assert!(report.skipped("spread_memory").contains("vpbroadcastb"));
}
