//! The budget on real probes. What it costs in time is measured by `cargo xtask bench`.

use crate::levels::assert_honest;
use crate::rig::{Process, Report, Row, assert_near, compile, fnpmu, run};

/// Runs the load at the default budget, and returns its own counts beside fnpmu's.
fn under_budget(load: &[&str], flags: &[&str], multi: bool) -> (Vec<f64>, Report) {
    let program = compile("budget/load.c", &[]);
    let mut target = Process::ready(&program, load);
    let mut command = fnpmu(&[
        "stat",
        "--json",
        "-e",
        "page-faults",
        "-p",
        &target.pid().to_string(),
    ]);
    if !multi {
        command.env("FNPMU_NO_UPROBE_MULTI", "1");
    }
    let mut stat = Process::spawn(command.args(flags));
    stat.stderr_line("measuring");
    target.go();
    let line = target.stdout_line("calls");
    let truth = line
        .split(' ')
        .filter_map(|word| word.trim().parse().ok())
        .collect();
    target.finish().success();
    (truth, Report::parse(&stat.finish().success().stdout))
}

fn coverage(row: Row) -> f64 {
    row.json["coverage"].as_f64().unwrap()
}

fn turning_hot(multi: bool) {
    let (truth, report) = under_budget(
        &["turning", "5", "0"],
        &["-f", "work", "-f", "quiet"],
        multi,
    );
    let (work, quiet) = (report.function("work"), report.function("quiet"));
    assert_eq!(
        (quiet.calls(), quiet.number("estimated_calls")),
        (truth[3] as u64, truth[3] as u64),
        "{quiet}"
    );
    assert_eq!(coverage(quiet), 1.0, "{quiet}");
    assert!(quiet.json.get("estimated_calls_range").is_none(), "{quiet}");
    // Fully probed while it was quiet, and hardly at all afterwards.
    assert!((0.4..0.8).contains(&coverage(work)), "{work}");
    assert!((work.calls() as f64) < truth[0] / 10.0, "{work}");
    assert_honest(work, truth[0] as u64);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_function_that_turns_hot_gets_windows_and_its_quiet_neighbour_stays_exact() {
    turning_hot(true);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn so_it_does_on_perf_event_uprobes() {
    turning_hot(false);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn windows_do_not_leave_out_long_calls() {
    let (truth, report) = under_budget(
        &["mixed", "6", "0"],
        &[
            "-f",
            "mixed",
            "--max-overhead",
            "2%",
            "--max-host-overhead",
            "off",
        ],
        true,
    );
    let mixed = report.function("mixed");
    assert!(coverage(mixed) < 0.9, "{mixed}");
    // Without its long calls it would read 1.0, and not 1.38.
    assert_near(
        mixed.event("page-faults").per_call(),
        truth[1] / truth[0],
        0.12,
        mixed,
    );
    assert!(mixed.number("estimated_calls") > mixed.calls(), "{mixed}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_hosts_cap_holds_a_target_whose_own_budget_is_large() {
    let flags = [
        "-f",
        "work",
        "--max-overhead",
        "90%",
        "--max-host-overhead",
        "0.1%",
    ];
    let (_, report) = under_budget(&["busy", "2", "20000"], &flags, true);
    assert!(
        coverage(report.function("work")) < 0.8,
        "{}",
        report.function("work")
    );
    let (truth, report) = under_budget(
        &["busy", "1", "20000"],
        &["-f", "work", "--max-overhead", "off"],
        true,
    );
    assert_eq!(report.function("work").calls(), truth[0] as u64);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_watchpoint_that_is_hit_too_often_is_on_only_in_turns() {
    let (truth, report) = under_budget(
        &["mixed", "2", "0"],
        &["-f", "work", "-e", "mem:calls:w", "--max-overhead", "0.2%"],
        true,
    );
    assert!(truth[0] > 0.0);
    assert_eq!(
        report.json["events"][1]["status"], "rotating",
        "{}",
        report.json["events"]
    );
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn overhead_gives_a_cost_for_every_kind_of_site() {
    let output = run(&mut fnpmu(&[
        "overhead",
        "--json",
        "--rounds",
        "9",
        "-e",
        "page-faults",
    ]))
    .success();
    let answer: serde_json::Value = serde_json::from_str(&output.stdout).unwrap();
    let costs = answer["costs"].as_array().unwrap();
    // Empty programs, no event and one event, with two kinds of entry and three of exit.
    assert_eq!(costs.len(), 18, "{answer}");
    for cost in costs {
        let [low, median, high] =
            ["p10_ns", "median_ns", "p90_ns"].map(|field| cost[field].as_f64().unwrap());
        assert!(median > 0.0 && low <= median && median <= high, "{cost}");
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn hits_on_a_borrowed_return_are_not_estimated_as_calls() {
    let flags = ["-f", "forwards", "--exit-probe", "ret"];
    let (_, report) = under_budget(&["busy", "2", "0"], &flags, true);
    let forwards = report.function("forwards");
    assert_eq!(forwards.number("estimated_calls"), 0, "{forwards}");
    assert_eq!(forwards.text("calls_quality"), "exact", "{forwards}");
}
