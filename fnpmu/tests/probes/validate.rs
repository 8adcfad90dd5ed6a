//! `fnpmu validate`, and how fnpmu shares a PMU with other tools.

use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::rig::{Process, Stat, assert_near, compile, fnpmu, require_guest, run};

fn validate() -> Vec<Value> {
    let output = run(&mut fnpmu(&["validate", "--json"])).success();
    let mut json: Value = serde_json::from_str(&output.stdout).unwrap();
    serde_json::from_value(json["checks"].take()).unwrap()
}

fn statuses<'a>(checks: &'a [Value], event: &str) -> Vec<&'a str> {
    let of_event = checks.iter().filter(|it| it["event"] == event);
    of_event.map(|it| it["status"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn validate_passes_what_counts_here_and_runs_nothing_else() {
    let checks = validate();
    for event in [
        "page-faults",
        "context-switches",
        "instructions",
        "dTLB-load-misses",
    ] {
        let state = run(&mut fnpmu(&["events", "--json", "-e", event])).success();
        let counts = state.stdout.contains("\"counting\"");
        let found = statuses(&checks, event);
        assert_eq!(
            found[0],
            if counts { "passed" } else { "not_run" },
            "{checks:#?}"
        );
        assert!(counts || !found.contains(&"passed"), "{checks:#?}");
    }
}

#[test]
#[ignore = "needs root, emulated-pmu and linux-newest: run cargo xtask test"]
fn validate_passes_its_instruction_checks() {
    let checks = validate();
    assert_eq!(
        statuses(&checks, "instructions"),
        ["passed"; 8],
        "{checks:#?}"
    );
    assert_eq!(statuses(&checks, "dTLB-load-misses"), ["not_run"]);
    assert_eq!(statuses(&checks, "cpu-migrations"), ["not_run"]);
}

#[test]
#[ignore = "needs root and emulated-pmu: run cargo xtask test"]
fn a_code_that_never_moves_is_unverified_and_a_missing_event_has_a_substitute() {
    let program = compile("pmu/caller.c", &["@/pmu/lengths.S"]);
    let events = ["events", "-e", "r7fe,r8,cache-misses", "--preset", "memory"];
    let output = run(&mut fnpmu(&events)).success();
    for text in [
        "r7fe:u  unverified",
        "r8:u  counting",
        "dram-loads:u  unsupported",
        "The nearest event that works here is cycles:u",
    ] {
        assert!(output.stdout.contains(text), "{output}");
    }
    let target = Process::ready(&program, &["1", "5", "1"]);
    let mut hunt = fnpmu(&[
        "hunt",
        "--preset",
        "memory,software",
        "--duration",
        "1ms",
        "-p",
    ]);
    run(hunt.arg(target.pid().to_string())).said("cannot sample dram-loads:u");
    let report = Stat::new(&["-f", "nesting", "-e", "r7fe,r8"]).until_exit(target);
    let marks = [0, 1].map(|index| report.json["events"][index]["unverified"] == true);
    assert_eq!(marks, [true, false], "{report}");
}

#[test]
#[ignore = "needs root and emulated-pmu: run cargo xtask test"]
fn finding_out_what_fits_evicts_no_other_tool() {
    let program = compile("pmu/caller.c", &["@/pmu/lengths.S"]);
    let [rival, bystander] = ["pmu/rival.c", "pmu/bystander.c"].map(|it| compile(it, &[]));
    require_guest();
    // Each set of four leaves two of the six counters free, and both together do not fit.
    let set = |name| {
        let event = |copy| format!("armv8_pmuv3/inst_retired,name={name}{copy}/u");
        format!("{{{}}}", [1, 2, 3, 4].map(event).join(","))
    };
    let target = Process::ready(&program, &["1", "5", "1"]);
    let [mut rival, mut bystander] = [&rival, &bystander].map(|it| Process::ready(it, &[]));
    let measuring = Stat::new(&["-f", "nesting", "-e", &set("a"), "-e", &set("b")]).attach(&target);
    // Once it has lost its counters, fnpmu tries what fits at short intervals.
    rival.go();
    rival.stdout_line("taken");
    thread::sleep(Duration::from_millis(1500));
    rival.finish().success();
    bystander.go();
    bystander.stdout_line("counting");
    thread::sleep(Duration::from_secs(4));
    let report = measuring.interrupt();
    assert_eq!(report.json["events"][0]["status"], "rotating", "{report}");
    bystander.finish().success();
}

#[test]
#[ignore = "needs root and emulated-pmu: run cargo xtask test"]
fn fnpmu_says_when_it_holds_every_counter_and_when_another_tool_does() {
    let program = compile("pmu/caller.c", &["@/pmu/lengths.S"]);
    let rival = compile("pmu/rival.c", &[]);
    require_guest();
    let log = |events: &[&str]| {
        let mut stat = fnpmu(&["stat", "-f", "nesting"]);
        run(stat
            .args(events)
            .arg("--")
            .arg(&program)
            .args(["1", "1", "0"]))
        .success()
        .stderr
    };
    let copies = (1..=6).map(|copy| format!("armv8_pmuv3/inst_retired,name=a{copy}/u"));
    let full = log(&["-e", &Vec::from_iter(copies).join(",")]);
    assert!(full.contains("holds the last counters"), "{full}");

    let mut rival = Process::ready(&rival, &[]);
    rival.go();
    rival.stdout_line("taken");
    let held = log(&["--preset", "basic"]);
    assert!(held.contains("held by another tool"), "{held}");
}

/// The guest's clock counts instructions, and single-stepping takes thousands.
#[test]
#[ignore = "needs root and emulated-pmu: run cargo xtask test"]
fn a_marker_is_priced_as_this_kernel_runs_its_nop() {
    let program = compile("pmu/markers.c", &["@/pmu/lengths.S"]);
    let stat = Stat::new(&[
        "--region=pass=usdt:app:begin..usdt:app:done",
        "-e",
        "instructions:uk",
    ]);
    let report = stat.until_exit(Process::ready(&program, &[]));
    let count = report.function("pass").event("instructions:uk");
    let per_pass = count.corrected.unwrap() as f64 / count.calls as f64;
    assert_near(per_pass, 2000.0, 0.15, &report);
}
