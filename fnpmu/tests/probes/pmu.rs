//! Hardware events: exactly on QEMU's Arm PMU, and against perf on a real one.

use std::process::Command;
use std::thread;
use std::time::Duration;

use crate::rig::{Process, Program, Report, Row, Stat, assert_near, compile, require_guest, run};

const INSTRUCTIONS: &str = "instructions:u";

/// A function of `lengths.S`, whose instructions have been counted from its source.
struct Length {
    name: &'static str,
    /// Its calls for each call of `nesting`.
    calls: u64,
    /// Its instructions in one call, with its callees.
    total: u64,
    /// Its instructions in one call, without its callees.
    own: u64,
}

const LENGTHS: [Length; 4] = [
    Length {
        name: "framed",
        calls: 2,
        total: 20,
        own: 20,
    },
    Length {
        name: "branching",
        calls: 1,
        total: 22,
        own: 22,
    },
    Length {
        name: "looping",
        calls: 1,
        total: 2000,
        own: 2000,
    },
    Length {
        name: "nesting",
        calls: 1,
        total: 2070,
        own: 8,
    },
];

fn caller() -> Program {
    compile("pmu/caller.c", &["@/pmu/lengths.S"])
}

fn stat_of_all(args: &[&str]) -> Stat {
    let functions = LENGTHS.map(|function| ["-f", function.name]);
    Stat::new(args).args(functions.as_flattened())
}

#[track_caller]
fn assert_exact(row: Row, event: &str, total: u64, own: u64) {
    let count = row.event(event);
    let expected = [total, own].map(|length| Some(length * count.calls));
    assert!(count.calls > 0, "{row}");
    assert_eq!([count.corrected, count.corrected_self], expected, "{row}");
}

#[track_caller]
fn assert_all_exact(report: &Report, event: &str, rounds: u64) {
    for Length {
        name,
        calls,
        total,
        own,
    } in LENGTHS
    {
        let row = report.function(name);
        assert_eq!(row.calls(), calls * rounds, "{row}");
        assert_exact(row, event, total, own);
    }
}

#[test]
#[ignore = "needs root and emulated-pmu: run cargo xtask test"]
fn lone_functions_are_exact() {
    let program = caller();
    for (exit_probe, reported) in [("auto", "ret"), ("ret", "ret"), ("uretprobe", "uretprobe")] {
        let stat = |names: &[&str]| {
            let target = Process::ready(&program, &["1", "200", "1"]);
            let stat = Stat::new(&["-e", INSTRUCTIONS, "--exit-probe", exit_probe]);
            stat.args(names).until_exit(target)
        };
        let leaves = stat(&["-f", "framed", "-f", "branching", "-f", "looping"]);
        let root = stat(&["-f", "nesting"]);
        for Length {
            name, calls, total, ..
        } in LENGTHS
        {
            let row = if name == "nesting" { &root } else { &leaves }.function(name);
            assert_eq!(row.text("exit_probe"), reported);
            assert_eq!(row.event(INSTRUCTIONS).calls, 200 * calls, "{row}");
            assert_exact(row, INSTRUCTIONS, total, total);
        }
    }
}

#[test]
#[ignore = "needs root and emulated-pmu: run cargo xtask test"]
fn nested_functions_are_exact() {
    let program = caller();
    for exit_probe in ["auto", "ret", "uretprobe"] {
        let target = Process::ready(&program, &["1", "200", "1"]);
        let stat = stat_of_all(&["-e", INSTRUCTIONS, "--exit-probe", exit_probe]);
        assert_all_exact(&stat.until_exit(target), INSTRUCTIONS, 200);
    }
}

#[test]
#[ignore = "needs root and emulated-pmu: run cargo xtask test"]
fn threads_that_preempt_one_another_are_exact() {
    let program = caller();
    for exit_probe in ["auto", "ret", "uretprobe"] {
        let target = Process::ready(&program, &["4", "300", "1"]);
        let stat = stat_of_all(&["-e", "instructions:u,cs", "--per-thread"]);
        let report = stat.args(&["--exit-probe", exit_probe]).until_exit(target);
        assert_all_exact(&report, INSTRUCTIONS, 1200);
        for Length {
            name,
            calls,
            total,
            own,
        } in LENGTHS
        {
            let row = report.function(name);
            assert!(row.event("context-switches").total >= 10, "{row}");
            assert_eq!(row.threads().len(), 4, "{row}");
            for thread in row.threads() {
                assert_eq!(thread.event(INSTRUCTIONS).calls, 300 * calls, "{thread}");
                assert_exact(thread, INSTRUCTIONS, total, own);
            }
        }
    }
}

#[test]
#[ignore = "needs root and emulated-pmu: run cargo xtask test"]
fn eight_events_on_six_counters_are_exact() {
    let names: Vec<_> = (1..=8).map(|number| format!("retired{number}")).collect();
    let events = names
        .iter()
        .map(|name| format!("armv8_pmuv3/inst_retired,name={name}/u"));
    let events = events.collect::<Vec<_>>().join(",");
    let program = caller();
    let mut target = Process::ready(&program, &["2", "20", "40"]);
    let measuring = stat_of_all(&["-e", &events]).attach(&target);
    // The sleeps spread the rounds over many rotations of the counters. They cost no real time,
    // because QEMU advances a sleeping guest's clock.
    for _ in 0..40 {
        target.go();
        target.stdout_line("done");
        thread::sleep(Duration::from_millis(23));
    }
    let report = measuring.interrupt();

    let mut counted = Vec::new();
    for name in &names {
        assert_all_exact(&report, name, 1600);
        counted.push(report.function("nesting").event(name).calls);
    }
    assert!(counted.iter().sum::<u64>() <= 6 * 1600, "{counted:?}");
    assert!(counted.iter().all(|&calls| calls > 200), "{counted:?}");
    let states = report.json["events"].as_array().unwrap();
    assert!(states.iter().any(|event| event["status"] == "rotating"));
}

#[test]
#[ignore = "needs root and emulated-pmu: run cargo xtask test"]
fn a_counter_taken_by_another_tool_is_recovered() {
    let (program, rival) = (caller(), compile("pmu/rival.c", &[]));
    require_guest();
    let mut rival = Process::ready(&rival, &[]);
    let mut target = Process::ready(&program, &["1", "100", "4"]);
    let measuring = stat_of_all(&["-e", INSTRUCTIONS]).attach(&target);
    let mut round = || {
        target.go();
        target.stdout_line("done");
    };
    round();
    rival.go();
    rival.stdout_line("taken");
    // One round runs before fnpmu has noticed that the counter is gone, and one after.
    round();
    thread::sleep(Duration::from_millis(1500));
    round();
    rival.finish().success();
    thread::sleep(Duration::from_secs(5));
    round();

    let report = measuring.interrupt();
    assert_all_exact(&report, INSTRUCTIONS, 400);
    let row = report.function("nesting");
    assert_eq!(row.event(INSTRUCTIONS).calls, 200, "{row}");
    assert_eq!(report.json["events"][0]["status"], "counting");
}

/// Compares with `perf stat`, which counts the whole process. One function does nearly all of its
/// work.
fn assert_agrees_with_perf(event: &str) {
    let program = compile("pmu/pages.c", &[]);
    let mut perf = Command::new("perf");
    let perf = run(perf.args(["stat", "-x,", "-e", event]).arg(&program)).success();
    let mut fields = perf.stderr.lines().flat_map(|line| line.split(',').next());
    let expected = fields.find_map(|count| count.parse().ok());
    let expected = expected.unwrap_or_else(|| panic!("no count from {perf}"));

    let stat = Stat::new(&["-f", "everything", "-e", event]);
    let report = stat.launch(&program, &[]).report;
    let row = report.function("everything");
    assert_near(8.0 * row.event(event).per_call(), expected, 0.01, row);
}

#[test]
#[ignore = "needs root and perf: run cargo xtask test"]
fn page_faults_agree_with_perf() {
    assert_agrees_with_perf("page-faults");
}

#[test]
#[ignore = "needs root, perf and real-pmu: run cargo xtask test"]
fn instructions_and_branches_agree_with_perf() {
    assert_agrees_with_perf(INSTRUCTIONS);
    assert_agrees_with_perf("branches:u");
}

#[test]
#[ignore = "needs root and real-pmu: run cargo xtask test"]
fn scattered_loads_miss_the_tlb_far_more() {
    const MISSES: &str = "dTLB-load-misses:u";
    let program = compile("pmu/pages.c", &[]);
    let stat = Stat::new(&["-f", "friendly", "-f", "hostile", "-e", MISSES]);
    let report = stat.launch(&program, &[]).report;
    let misses = |name| report.function(name).event(MISSES).per_call();
    // A call makes about a million loads.
    assert!(misses("hostile") > 100_000.0, "{report}");
    assert!(misses("hostile") > 20.0 * misses("friendly"), "{report}");
}
