//! Callers, arguments, results and requests.

use std::process::Command;

use super::{ROUNDS, assert_calls, assert_faults, by, groups, keyed, measure, odd};
use crate::rig::{Process, Stat, compile, fnpmu, provided, run};

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn each_key_splits_the_faults_of_several_threads_exactly() {
    let program = keyed(&["-g"]);
    let calls = 3 * ROUNDS;
    let report = measure(
        &program,
        "3",
        by(&["touch"], &["caller", "ret"]).args(&["--per-thread"]),
    );
    // A tail call leaves the return address of its own caller.
    let callers = [
        "direct 10",
        "inlined 20",
        "recurse 30",
        "round_of_calls 40",
        "compare 50",
    ];
    let each = |names: [&'static str; 5]| {
        Vec::from_iter(
            names
                .into_iter()
                .zip(1..)
                .map(|(it, pages)| (it, calls, pages)),
        )
    };
    assert_faults(report.function("touch"), &each(callers));
    let threads = report.function("touch").threads();
    assert_eq!(
        Vec::from_iter(threads.iter().map(|it| it.calls())),
        [5 * ROUNDS; 3]
    );

    let report = measure(&program, "3", by(&["touch"], &["str(arg1,3)", "int(arg2)"]));
    let strings = ["-1 one", "1 two", "1 (unreadable)", "1 (ot", "1 fiv"];
    assert_faults(report.function("touch"), &each(strings));
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn buckets_sites_and_special_strings() {
    let program = keyed(&["-g"]);
    let report = measure(&program, "1", by(&["touch"], &["log2(arg0)"]));
    assert_calls(
        report.function("touch"),
        &[("1", ROUNDS), ("2", 2 * ROUNDS), ("4", 2 * ROUNDS)],
    );

    let report = measure(&program, "1", by(&["touch"], &["site", "str(arg1)"]));
    let source = include_str!("../../programs/groups/keyed.c");
    let line = 1 + source
        .lines()
        .position(|it| it.contains("first site"))
        .unwrap();
    let names = Vec::from_iter(groups(report.function("touch")).into_keys());
    for end in [format!("/keyed.c:{line} one"), " \\(other)".into()] {
        assert!(
            names.iter().any(|it| it.ends_with(&end)),
            "{end}: {names:?}"
        );
    }
    let report = measure(&keyed(&[]), "1", by(&["touch"], &["site"]));
    let sites = groups(report.function("touch"));
    assert_eq!(
        sites.keys().filter(|it| it.starts_with("direct+")).count(),
        2,
        "{report}"
    );
}

#[test]
#[ignore = "needs root and emulated-pmu: run cargo xtask test"]
fn each_key_splits_instructions_exactly() {
    let program = compile("groups/lengths.c", &["-fomit-frame-pointer"]);
    for keys in [["caller", "arg0"], ["stack", "ret"]] {
        let functions = ["-f", "count_down", "-f", "long_way", "-e", "instructions:u"];
        let stat = Stat::new(&functions).args(&["--by", keys[0], "--by", keys[1]]);
        let report = stat.until_exit(Process::ready(&program, &[]));
        let groups = groups(report.function("count_down"));
        let found = groups
            .values()
            .map(|it| (it.calls(), it.event("instructions:u").corrected));
        assert_eq!(
            Vec::from_iter(found),
            [(40, Some(40 * 23)), (20, Some(20 * 203))],
            "{report}"
        );
    }
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn a_request_names_the_calls_below_it_and_its_own_handler() {
    let program = keyed(&[]);
    let keys = ["str(parse.arg0,6)", "usdt:keyed:stage.arg0"];
    let report = measure(
        &program,
        "2",
        by(&["touch", "handle", "batch"], &keys).args(&["--show", "str(usdt:keyed:stage.arg1)"]),
    );
    // No thread has passed the marker in its first round.
    let calls = 2 * ROUNDS;
    let handled = [("SELECT (unknown)", 2), ("SELECT 7", calls - 2)];
    assert_calls(report.function("handle"), &handled);
    assert_calls(
        report.function("touch"),
        &[
            (handled[0].0, 4),
            (handled[1].0, 2 * calls - 4),
            ("UPDATE 7", 3 * calls),
        ],
    );
    // The cost of two requests belongs to neither.
    assert_calls(report.function("batch"), &[("(unknown) 7", calls)]);
    let shown = &report.function("batch").json["slowest"][0]["keys"];
    assert_eq!(shown["str(usdt:keyed:stage.arg1)"], "late", "{report}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn keys_go_with_inside_regions_copies_and_the_slowest_calls() {
    let program = keyed(&["-g"]);
    let flags = ["--inside", "handle", "--show", "arg0", "--show", "stack"];
    let report = measure(&program, "1", by(&["touch"], &["caller"]).args(&flags));
    assert_faults(
        report.function("touch"),
        &[("direct", ROUNDS, 1), ("inlined", ROUNDS, 2)],
    );
    for call in report.function("touch").json["slowest"].as_array().unwrap() {
        let caller = call["keys"]["stack"].as_array().unwrap().last().unwrap();
        assert_eq!(
            call["keys"]["arg0"],
            if caller == "direct" { 1 } else { 2 },
            "{call}"
        );
    }

    let region = ["--region", "rest=usdt:keyed:stage..batch+0"];
    let report = measure(
        &program,
        "1",
        by(&["keyed:inlined"], &["caller"]).args(&region),
    );
    assert_faults(report.function("inlined"), &[("direct", ROUNDS, 2)]);
    assert_faults(report.function("rest"), &[("work", ROUNDS, 12)]);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_callers_time_leaves_out_the_keys_of_its_callees() {
    let report = measure(&keyed(&[]), "1", by(&["touch", "recurse"], &["stack"]));
    let recurse = report.function("recurse");
    assert_eq!(recurse.calls(), 3 * ROUNDS);
    let wall = |row: crate::rig::Row, field: &str| row.json["wall"][field].as_u64().unwrap();
    let touches = groups(report.function("touch"));
    let (_, touch) = touches
        .iter()
        .find(|(stack, _)| stack.ends_with("recurse"))
        .unwrap();
    assert_eq!(
        wall(recurse, "total"),
        wall(recurse, "self") + wall(*touch, "total"),
        "{report}"
    );
}

#[test]
#[ignore = "needs root and x86: run cargo xtask test"]
fn an_argument_is_read_before_it_is_overwritten_and_refused_in_a_clone() {
    let program = odd();
    let report = by(&["overwrites", "instant", "cloned"], &["arg0"])
        .launch(&program, &["arguments"])
        .report;
    assert_calls(report.function("overwrites"), &[("41", 3)]);
    assert_calls(report.function("instant"), &[("42", 3)]);
    assert!(
        report
            .skipped("cloned")
            .contains("is a clone with other parameters"),
        "{report}"
    );

    let refused = |flags: &[&str]| {
        run(fnpmu(&["stat", "-f", "leaf"])
            .args(flags)
            .args(["--", program.text(), "arguments"]))
    };
    refused(&["--by", "cloned.arg1"])
        .exited_with(2)
        .said("cloned.arg1 cannot be read in cloned");
    refused(&["--by", "callers"])
        .exited_with(2)
        .said("a key is caller, site or stack");
    refused(&["--by", "stack", "--exit-probe", "uretprobe"])
        .exited_with(2)
        .said("replaces the return addresses");
}

#[test]
#[ignore = "needs root and clang: run cargo xtask test"]
fn a_function_that_llvm_has_given_other_parameters_is_refused() {
    let program = compile("groups/odd.c", &["CC=clang-22", "-g", "-w"]);
    let report = by(&["leaf", "cloned"], &["arg1"])
        .launch(&program, &["arguments"])
        .report;
    assert!(report.skipped("cloned").contains("parameters"), "{report}");
}

#[test]
#[ignore = "needs root, go and current-go: run cargo xtask test"]
fn go_has_its_own_registers_and_a_request_ends_with_its_goroutine() {
    let old = compile("groups/keyed.go", &["-ldflags=-s -w"]);
    let current = old.scratch.file("current");
    let source = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/programs/groups/keyed.go"
    );
    run(Command::new(provided("FNPMU_TEST_CURRENT_GO")).args(["build", "-o", &current, source]))
        .success();
    for program in [old.text(), &current] {
        let launch = |keys| by(&["main.lookup"], keys).launch(program, &[]).report;
        let report = launch(&["str(arg1)", "str(main.parse.arg0)"]);
        assert_calls(
            report.function("main.lookup"),
            &[("named GET /index", 100), ("nameless (unknown)", 100)],
        );
        let report = launch(&["stack", "str(ret)"]);
        let groups = groups(report.function("main.lookup"));
        for (name, end) in groups.keys().zip([";main.handle n", ";main.handle na"]) {
            assert!(
                name.starts_with("runtime.goexit;") && name.ends_with(end),
                "{report}"
            );
        }
        assert_eq!(groups.len(), 2, "{report}");
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_rust_string_has_its_length() {
    let program = compile("groups/keyed.rs", &[]);
    let report = by(&["keyed::lookup"], &["str(arg1)", "stack"])
        .launch(&program, &[])
        .report;
    let groups = groups(report.function("keyed::lookup"));
    for name in groups.keys() {
        assert!(
            name.starts_with("_start;") && name.ends_with(";keyed::handle named"),
            "{name}"
        );
    }
    assert_eq!(report.function("keyed::lookup").calls(), 10);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn keys_beyond_the_cap_go_to_other_and_the_totals_stay_exact() {
    let stat = by(&["leaf"], &["arg0"]).args(&["--max-groups", "100"]);
    let program = odd();
    let report = stat.until_exit(Process::ready(&program, &["flood", "200000", "1"]));
    let groups = groups(report.function("leaf"));
    assert_eq!(report.function("leaf").calls(), 200_000);
    assert_eq!((groups.len(), groups["(other)"].calls()), (101, 199_900));
}
