//! A function's inlined copies count in its row.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::levels::measure;
use crate::rig::{Outcome, Process, Program, Report, Row, Stat, compile, fnpmu, run};

const CLANG: &str = "CC=clang-22";

pub fn stat(patterns: &[&str]) -> Stat {
    let flags = Vec::from_iter(patterns.iter().flat_map(|pattern| ["-f", pattern]));
    Stat::new(&["-e", "page-faults"]).args(&flags)
}

/// Asserts the calls, and the faults of them all. The first probe that a process steps over faults
/// on the kernel's page for that, and the first use of some code or data can fault too.
#[track_caller]
pub fn assert_counts(row: Row, calls: u64, faults: u64) {
    let count = row.event("page-faults");
    assert_eq!((row.calls(), count.calls), (calls, calls), "{row}");
    assert!(
        (faults..=faults + 4).contains(&count.total),
        "{faults}: {row}"
    );
    assert_eq!(row.dropped("unwound") + row.dropped("no_entry"), 0, "{row}");
}

/// Holds the row of `name` against the counts that the program has printed.
#[track_caller]
fn assert_own_counts(Outcome { report, output }: &Outcome, name: &str) {
    let mut counts = output
        .stdout
        .split_whitespace()
        .map(|it| it.parse().unwrap());
    let row = report.function(name);
    assert_counts(row, counts.next().unwrap(), counts.next().unwrap());
    assert_eq!(row.json["code"]["inlined_copies"], 10, "{row}");
    assert!(row.json["code"]["lacks_calls"].is_null(), "{row}");
}

fn check_c(program: &Program) -> Report {
    let pattern = |name| format!("copies:{name}");
    let [step, wrapper, descend] = ["step", "wrapper", "descend"].map(pattern);
    let outcome = stat(&[&step, &wrapper, &descend]).launch(program, &[]);
    assert_own_counts(&outcome, "step");
    let report = outcome.report;
    assert_counts(report.function("wrapper"), 100, 200);
    assert_eq!(
        report.function("wrapper").number("cut_calls"),
        0,
        "{report}"
    );
    let descend = report.function("descend");
    assert_counts(descend, 600, 600);
    let faults = descend.event("page-faults");
    assert_eq!(faults.own, faults.total, "{descend}");
    report
}

fn shell(program: &Program, script: &str) {
    let mut command = Command::new("sh");
    run(command
        .args(["-ec", script])
        .current_dir(program.scratch.path()))
    .success();
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn calls_and_copies_add_up_with_tail_calls_and_recursion() {
    let report = check_c(&compile("names/copies.c", &["-g"]));
    assert_eq!(report.function("step").text("calls_quality"), "exact");
}

#[test]
#[ignore = "needs root and clang: run cargo xtask test"]
fn copies_are_found_in_the_plain_and_split_dwarf_of_gcc_and_clang() {
    check_c(&compile("names/copies.c", &["-g", CLANG]));
    check_c(&compile("names/copies.c", &["-g", "-gsplit-dwarf"]));
    check_c(&compile("names/copies.c", &["-g", "-gsplit-dwarf", CLANG]));
    let packed = compile("names/copies.c", &["-gdwarf-4", "-gsplit-dwarf"]);
    shell(&packed, "dwp -e copies; rm *.dwo");
    check_c(&packed);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn copies_are_found_in_the_plain_and_split_dwarf_of_rustc() {
    for split in ["off", "unpacked", "packed"] {
        let program = compile(
            "names/copies.rs",
            &["-g", &format!("-Csplit-debuginfo={split}")],
        );
        let outcome = stat(&["copies::step"]).launch(&program, &[]);
        assert_own_counts(&outcome, "copies::step");
    }
}

pub fn listed(program: &Program, name: &str, flags: &[&str]) -> Value {
    let mut list = fnpmu(&["list", program.text(), "--json", "-f", name]);
    let rows: Value = serde_json::from_str(&run(list.args(flags)).success().stdout).unwrap();
    rows[0].clone()
}

#[test]
#[ignore = "needs dwz: run cargo xtask test"]
fn what_dwz_shares_is_found_in_an_unpacked_debug_package() {
    for flags in ["", "-5"] {
        let program = compile("names/copies.c", &["-g"]);
        let script = format!(
            "mkdir -p debug/.dwz; cp copies twin
            dwz {flags} -m debug/.dwz/shared.debug -M /usr/lib/debug/.dwz/shared.debug copies twin"
        );
        shell(&program, &script);
        let found = listed(
            &program,
            "step",
            &["--debug-dir", &program.scratch.file("debug")],
        );
        assert_eq!(found["code"]["inlined_copies"], 10, "{found}");
        let missed = listed(&program, "step", &[]);
        assert!(
            missed["notes"].to_string().contains("shared.debug"),
            "{missed}"
        );
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn missing_or_damaged_dwarf_leaves_a_lower_bound_and_says_why() {
    let split = compile("names/copies.c", &["-g", "-gsplit-dwarf"]);
    shell(&split, "rm *.dwo");
    let damaged = compile("names/copies.c", &["-g"]);
    fs::write(damaged.scratch.file("junk"), [0x7f; 400]).unwrap();
    shell(&damaged, "objcopy --update-section .debug_info=junk copies");
    let nameless = compile("names/copies.c", &["-g"]);
    shell(
        &nameless,
        "objcopy --dump-section .debug_str=names copies && tr '\\0' x < names > junk && \
         objcopy --update-section .debug_str=junk copies",
    );
    for (program, why) in [
        (nameless, "damaged names"),
        (split, ".dwo, which is missing"),
        (damaged, "DWARF that cannot be used"),
    ] {
        let report = stat(&["copies:step"]).launch(&program, &[]).report;
        let row = report.function("step");
        assert_counts(row, 100, 500);
        assert_eq!(row.text("calls_quality"), "at_least", "{row}");
        assert!(row.json["notes"].to_string().contains(why), "{row}");
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn without_dwarf_a_name_that_is_not_found_may_be_inlined() {
    let program = compile("names/copies.c", &[]);
    let listed = run(&mut fnpmu(&["list", program.text(), "-f", "wrapper"]));
    listed.exited_with(1).said("build with -g");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn no_inlined_leaves_only_the_functions_own_code() {
    let program = compile("names/copies.c", &["-g"]);
    let outcome = stat(&["copies:step"])
        .args(&["--no-inlined"])
        .launch(&program, &[]);
    assert_counts(outcome.report.function("step"), 100, 500);
    let mut list = fnpmu(&["list", program.text(), "--no-inlined", "-f", "wrapper"]);
    run(&mut list)
        .exited_with(1)
        .said("inlined everywhere: remove --no-inlined");
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn a_copy_can_enclose_other_functions() {
    let program = compile("names/copies.c", &["-g"]);
    let inside = stat(&["leaf", "copies:step"]).args(&["--inside", "copies:nested"]);
    let report = inside.launch(&program, &[]).report;
    assert_counts(report.function("leaf"), 100, 0);
    assert_counts(report.function("step"), 100, 150);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_copy_that_is_mixed_with_its_caller_is_marked() {
    let program = compile("names/mixed.c", &["-g"]);
    let mut stat = fnpmu(&["stat", "-v", "-e", "page-faults", "-f", "mixed:blend", "--"]);
    let table = run(stat.arg(&program)).success().stdout;
    assert!(table.contains("blend (1 inlined, approx.)"), "{table}");
    assert!(
        table.contains("mixed a copy with its caller's code"),
        "{table}"
    );
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_budget_counts_every_call_of_hot_copies() {
    let program = compile("names/mixed.c", &["-g", "-fno-omit-frame-pointer"]);
    let listed = listed(&program, "tick", &["--exit-probe", "ret"]);
    let in_full = listed["expected_cost_ns"].as_f64().unwrap() * 15_000.0 / 1e9;
    // Which budget pays for the entries alone depends on what single steps cost at this moment.
    let (mut too_low, mut too_high) = (0.0, 1.4 * in_full);
    let report = (0..6).find_map(|_| {
        let budget = f64::midpoint(too_low, too_high);
        let limit = format!("--max-overhead={}%", 100.0 * budget);
        let flags = [
            "-fmixed:tick",
            "--exit-probe=ret",
            "--max-host-overhead=off",
            &limit,
        ];
        let report = measure(Process::ready(&program, &["hot"]), &flags, |_| {});
        match report.function("tick").text("level") {
            "sampled" => too_low = budget,
            "full" => too_high = budget,
            _ => return Some(report),
        }
        None
    });
    let report = report.expect("no budget has it counted");
    let row = report.function("tick");
    assert_eq!(row.text("level"), "counted", "{row}");
    assert_eq!(row.number("estimated_calls"), 3 * 20_000, "{row}");
}
