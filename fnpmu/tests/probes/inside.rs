//! `--inside`: only the calls under another function.

use crate::rig::{Process, Report, Stat, assert_near, compile, fnpmu, run, scale};

const THREADS: u64 = 4;

fn paths(rounds: u64, escaping: &[&str], flags: &[&str]) -> Report {
    let program = compile("inside/paths.c", &[]);
    let target = Process::ready(&program, &[&[&*rounds.to_string()], escaping].concat());
    Stat::new(&["-f", "fill", "-f", "nothing", "--inside", "get"])
        .args(&["-e", "page-faults", "--per-thread"])
        .args(flags)
        .until_exit(target)
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn only_calls_under_the_function_count() {
    let rounds = scale(2000);
    for exit in ["auto", "ret"] {
        let report = paths(rounds, &[], &["--exit-probe", exit]);
        let fill = report.function("fill");
        assert_eq!(report.function("get").calls(), THREADS * rounds);
        assert_eq!(report.function("nothing").calls(), THREADS * rounds);
        assert_eq!(fill.dropped("no_entry"), 0, "{fill}");
        assert_eq!(fill.threads().len() as u64, THREADS, "{fill}");
        for thread in fill.threads() {
            assert_eq!(thread.calls(), 2 * rounds, "{fill}");
            assert_near(thread.event("page-faults").per_call(), 3.0, 0.01, fill);
        }
    }
}

#[test]
#[ignore = "needs root and x86: run cargo xtask test"]
fn a_function_that_was_left_by_longjmp_encloses_nothing() {
    let report = paths(500, &["escape"], &[]);
    let (get, fill) = (report.function("get"), report.function("fill"));
    assert_eq!((get.calls(), get.dropped("unwound")), (0, THREADS * 500));
    assert_eq!(fill.calls(), THREADS * 500, "{fill}");
    assert_near(fill.event("page-faults").per_call(), 3.0, 0.01, fill);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn so_it_is_for_regions_even_at_the_functions_first_instruction() {
    let regions = [
        "--region=top=get+0..fill+0",
        "--region=walk=between+0..nothing+0",
    ];
    let report = paths(100, &[], &regions);
    assert_eq!(report.function("top").calls(), THREADS * 100);
    let walk = report.function("walk");
    assert_eq!(walk.calls(), THREADS * 100, "{walk}");
    assert_near(walk.event("page-faults").per_call(), 3.0, 0.01, walk);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_function_that_cannot_be_probed_is_refused() {
    let program = compile("inside/paths.c", &[]);
    let target = Process::ready(&program, &["1"]);
    let mut stat = fnpmu(&["stat", "-f", "fill", "--inside", "libc:setcontext", "-p"]);
    let refused = run(stat.arg(target.pid().to_string())).exited_with(1);
    refused.said("it counts only inside libc:setcontext");
}

/// Returns how much of the time `outer` was probed.
fn estimate_under_the_budget(spins: &str) -> f64 {
    let program = compile("inside/busy.c", &[]);
    let mut target = Process::ready(&program, &["12", spins]);
    let pid = target.pid().to_string();
    let mut command = fnpmu(&[
        "stat", "--json", "-p", &pid, "-f", "spin", "--inside", "outer",
    ]);
    let budget = crate::levels::budget_for_these_traps();
    let mut stat = Process::spawn(command.args(["-e", "page-faults", "--max-overhead", &budget]));
    stat.stderr_line("measuring");
    target.go();
    let line = target.stdout_line("inside");
    let truth: f64 = line.trim_start_matches("inside").trim().parse().unwrap();
    target.finish().success();
    let report = Report::parse(&stat.finish().success().stdout);
    let spin = report.function("spin");
    assert!((spin.calls() as f64) < truth * 0.7, "{truth}: {spin}");
    // Counting the calls outside would double it, and losing sight of `outer` would leave little.
    assert_near(spin.number("estimated_calls") as f64, truth, 0.5, spin);
    report.function("outer").json["coverage"].as_f64().unwrap()
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_hot_function_inside_a_quiet_one_is_estimated() {
    assert_eq!(estimate_under_the_budget("200"), 1.0);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn so_it_is_when_both_are_hot() {
    assert!(estimate_under_the_budget("1") < 0.9);
}
