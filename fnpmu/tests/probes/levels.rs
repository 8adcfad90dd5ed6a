//! What the default budget makes of hard loads: each count is exact, or says what it is.

use std::process::Command;
use std::thread;
use std::time::Duration;

use crate::config_rig::Daemon;
use crate::copies::listed;
use crate::memcached::prometheus;
use crate::rig::{
    Process, Report, Row, Scratch, assert_near, compile, fnpmu, free_port, get, scale, wait_until,
};

pub const OFF: &str = "--max-overhead=off";

pub fn measure(target: Process, flags: &[&str], adjust: impl FnOnce(&mut Command)) -> Report {
    let mut stat = fnpmu(&["stat", "--json", "-e", "page-faults", "-p"]);
    adjust(stat.arg(target.pid().to_string()).args(flags));
    let mut stat = Process::spawn(&mut stat);
    stat.stderr_line("measuring");
    target.finish().success();
    Report::parse(&stat.finish().success().stdout)
}

pub fn scene(name: &str, count: u64) -> Process {
    let program = compile("budget/scenes.c", &[]);
    Process::ready(&program, &[name, &count.to_string()])
}

/// The default budget, raised where a call with two single steps costs over 10 µs. It is for tests
/// whose bounds rest on how many calls the budget can see.
pub fn budget_for_these_traps() -> String {
    let listed = listed(&compile("budget/scenes.c", &[]), "rare_10", &[]);
    let call_ns = listed["expected_cost_ns"].as_f64().unwrap();
    format!("{:.2}%", (call_ns / 10e3).max(1.0))
}

pub fn report_of(name: &str, count: u64, flags: &[&str]) -> Report {
    measure(scene(name, count), flags, |_| {})
}

#[track_caller]
fn assert_exact(row: Row, truth: u64) {
    let found = (row.text("calls_quality"), row.number("estimated_calls"));
    assert_eq!(found, ("exact", truth), "{row}");
}

/// Asserts that the count is what its quality says.
#[track_caller]
pub fn assert_honest(row: Row, truth: u64) {
    let bound = |end: usize| row.json["estimated_calls_range"][end].as_u64().unwrap();
    match row.text("calls_quality") {
        "exact" => assert_exact(row, truth),
        "estimate" => assert!((bound(0)..=bound(1)).contains(&truth), "{truth}: {row}"),
        "at_least" => assert!(bound(0) <= truth, "{truth}: {row}"),
        _ => panic!("an unknown quality: {row}"),
    }
}

/// What the target is said to have paid.
pub fn paid_ns(report: &Report) -> u64 {
    let number = |field: &str| report.json[field].as_u64();
    number("overhead_ns").unwrap() - number("attach_ns").unwrap_or(0)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn rare_functions_stay_exact_beside_a_hot_one() {
    let report = report_of("rare", 16, &["-f", "rare_*", "-f", "leaf"]);
    for number in 10..50 {
        assert_exact(report.function(&format!("rare_{number}")), 16);
    }
    assert_honest(report.function("leaf"), 16 * 20_000);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_function_that_loses_its_exit_probes_loses_no_call() {
    // Its entry is emulated and cheap, and the single step at its return is dear.
    let flags = [
        "-f",
        "middle",
        "--exit-probe",
        "ret",
        "--max-host-overhead",
        "off",
    ];
    let program = compile("budget/scenes.c", &["-fno-omit-frame-pointer"]);
    let listed = listed(&program, "middle", &["--exit-probe", "ret"]);
    // A fifth of ten seconds of this budget pays for about 10,000 calls in full.
    let budget = listed["expected_cost_ns"].as_f64().unwrap() * 10_000.0 / 2e9;
    let budget = format!("--max-overhead={}%", budget * 100.0);
    for has_multi in [true, false] {
        let target = Process::ready(&program, &["burst", "40000"]);
        let report = measure(target, &[&flags[..], &[&budget]].concat(), |stat| {
            stat.envs((!has_multi).then_some(("FNPMU_NO_UPROBE_MULTI", "1")));
        });
        let middle = report.function("middle");
        assert!(middle.calls() < 40_000 || !has_multi, "{middle}");
        match has_multi {
            true => assert_exact(middle, 40_000),
            false => assert_honest(middle, 40_000),
        }
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_hot_callee_does_not_count_as_its_callers_self() {
    let budget = budget_for_these_traps();
    let flags = ["-f", "caller", "-f", "leaf", "--max-overhead", &budget];
    let report = report_of("caller", 1500, &flags);
    let caller = report.function("caller");
    assert_honest(caller, 1500);
    assert_honest(report.function("leaf"), 1500 * 200);
    let faults = &caller.json["events"]["page-faults"];
    // `self_calls` is left out if every measured call has a self.
    let with_self = faults.get("self_calls").unwrap_or(&faults["calls"]);
    assert!(with_self.as_u64().unwrap() < 1500, "{caller}");
    // A report has `self_per_call` only where calls are weighed.
    let mean = || faults["self"].as_f64().unwrap() / with_self.as_f64().unwrap();
    let own = faults["self_per_call"].as_f64().unwrap_or_else(mean);
    // The first call also faults on the page of the kernel's single steps.
    assert!(own < 0.5, "{caller}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn bursts_that_the_budget_cannot_pay_for_give_a_lower_bound() {
    let report = report_of("bursts", 4, &["-f", "leaf"]);
    let leaf = report.function("leaf");
    assert_eq!(leaf.text("calls_quality"), "at_least", "{leaf}");
    assert!(leaf.number("estimated_calls") <= 800_000, "{leaf}");
    assert!(report.json["budget_for_exact"].as_f64().unwrap() > 0.01);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_tiny_function_between_sleeps_is_not_overestimated() {
    let report = report_of("tiny", 3000, &["-f", "leaf"]);
    let leaf = report.function("leaf");
    assert_honest(leaf, 600_000);
    assert!(leaf.number("estimated_calls") <= 660_000, "{leaf}");
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn hits_on_a_shared_tail_callee_are_reported_without_a_budget() {
    let rounds = scale(1000).min(30);
    let shared = report_of("tail", rounds, &["-f", "rarely_jumps", OFF]);
    let own = report_of("paced", rounds, &["-f", "middle", OFF]);
    assert_exact(shared.function("rarely_jumps"), rounds);
    assert!(paid_ns(&own) > 0, "{own}");
    // There are fifty times as many hits, though nearly all are warm and the others cold.
    assert!(
        paid_ns(&shared) > 2 * paid_ns(&own),
        "{shared} against {own}"
    );
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_tail_callee_is_left_alone_unless_it_is_really_called() {
    let flags = ["-f", "rarely_jumps", "--max-overhead", "0.3%"];
    let report = report_of("tail", 150, &flags);
    let spared = report.function("rarely_jumps");
    assert_exact(spared, 150);
    assert_eq!(
        (spared.calls(), spared.number("cut_calls")),
        (150, 0),
        "{spared}"
    );

    let report = report_of("jumps", 250, &flags);
    let needed = report.function("rarely_jumps");
    assert_honest(needed, 250);
    assert!(needed.number("cut_calls") < 125, "{needed}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_switch_hook_is_charged_and_comes_off_while_calls_stay_exact() {
    // No machine runs the hook in under 10 ns, and one call costs much less than all those switches.
    let unlimited = report_of("switches", 1, &["-f", "middle", OFF]);
    assert!(paid_ns(&unlimited) > 80_000 * 10, "{unlimited}");

    let report = report_of("switches", 10, &["-f", "middle", "--max-overhead", "0.3%"]);
    let middle = report.function("middle");
    assert_exact(middle, 10);
    let with_events = middle.json["events"]["page-faults"]["calls"].as_u64();
    assert!(with_events < Some(10), "{middle}");
    assert_eq!(middle.dropped("missed_switch"), 0, "{middle}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_switches_of_threads_that_hit_no_probe_are_charged_too() {
    let report = report_of("switches", 2, &["-f", "idle_10", OFF]);
    assert_exact(report.function("idle_10"), 0);
    assert!(paid_ns(&report) > 160_000 * 10, "{report}");
}

#[test]
#[ignore = "needs root and go: run cargo xtask test"]
fn gos_scheduler_is_charged_to_the_target_and_not_to_a_rare_function() {
    let program = compile("budget/messages.go", &["CGO_ENABLED=0"]);
    let run = |flags: &[&str]| measure(Process::ready(&program, &[]), flags, |_| {});
    let unlimited = run(&["-f", "main.seldom", OFF]);
    // Each of the 40,000 messages is a switch, and no machine takes a hit in under 100 ns.
    assert!(paid_ns(&unlimited) > 40_000 * 100, "{unlimited}");
    let limited = run(&["-f", "main.seldom"]);
    assert_exact(limited.function("main.seldom"), 20);
    assert_eq!(limited.function("main.seldom").calls(), 20);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn one_burst_in_a_hundred_workers_is_not_taken_for_a_load() {
    let report = report_of("workers", 200, &["-f", "middle", "-f", "leaf"]);
    for name in ["middle", "leaf"] {
        let row = report.function(name);
        assert_honest(row, 20_000);
        assert!(row.number("estimated_calls") <= 22_000, "{row}");
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_forking_servers_counters_follow_its_requests_and_stop_with_them() {
    let (scratch, mut server) = (Scratch::new(), scene("requests", 1500));
    let config = format!(
        "targets: {{name: a, pid: {}, functions: [reply, 'rare_1?'], max_overhead: {}}}",
        server.pid(),
        budget_for_these_traps()
    );
    let daemon = Daemon::start(&scratch, &config, "250ms");
    server.go();
    server.stdout_line("served");
    let calls = || daemon.fresh().all("calls_total", "");
    // A sampled function's counter stands still between windows, and catches up over some seconds.
    let has_caught_up = |all: &Vec<f64>| all.iter().all(|calls| *calls >= 0.95 * 1500.0);
    let last = wait_until("the counters to catch up and stop", || {
        Some(calls()).filter(|it| has_caught_up(it) && *it == calls())
    });
    assert_eq!(last.len(), 11);
    for calls in last {
        assert_near(calls, 1500.0, 0.05, "the calls of each function");
    }
}

#[test]
#[ignore = "needs root and prometheus: run cargo xtask test"]
fn a_handler_of_prometheus_that_runs_ten_times_a_second_is_exact() {
    let (scratch, port) = (Scratch::new(), free_port());
    let server = prometheus(&scratch, port, port);
    wait_until("Prometheus to be ready", || get(port, "/-/ready", &[]));
    let mut stat = fnpmu(&["stat", "--json", "-f", "*v1.(*API).queryRange", "-p"]);
    let mut stat = Process::spawn(stat.arg(server.pid().to_string()));
    stat.stderr_line("measuring");
    let query = [
        ("query", "up"),
        ("start", "0"),
        ("end", "1000"),
        ("step", "1"),
    ];
    for _ in 0..30 {
        get(port, "/api/v1/query_range", &query).unwrap();
        thread::sleep(Duration::from_millis(100));
    }
    let report = Report::parse(&stat.interrupt().success().stdout);
    assert_exact(report.functions()[0], 30);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_hot_function_among_many_is_found_before_it_has_probes_that_stay() {
    let mut target = scene("many", 1);
    target.go();
    target.stdout_line("busy");
    let mut stat = fnpmu(&[
        "stat", "--json", "-f", "rare_*", "-f", "idle_*", "-f", "leaf",
    ]);
    let mut stat = Process::spawn(stat.args(["-v", "-p", &target.pid().to_string()]));
    stat.stderr_line("measuring");
    target.finish().success();
    let output = stat.finish().success();
    let first = output.stderr.find("the budget has lowered 1 functions");
    assert!(
        first.is_some() && first < output.stderr.find("has new probes"),
        "{output}"
    );
    let report = Report::parse(&output.stdout);
    assert_eq!(report.function("leaf").text("level"), "sampled");
    for number in 10..50 {
        let rare = report.function(&format!("rare_{number}"));
        assert_exact(rare, 1);
        assert_eq!(rare.calls(), 1, "{rare}");
    }
}
