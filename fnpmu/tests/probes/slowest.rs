//! `--slowest`: single calls, with what made them slow.

use crate::rig::{Process, Row, Screen, Stat, compile, fnpmu, run};

const HANDLE: [&str; 4] = ["-f", "handle", "-e", "page-faults"];

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn among_100_000_calls_the_one_that_sleeps_and_the_one_that_faults_show_why() {
    let program = compile("slowest/outliers.c", &[]);
    let target = Process::ready(&program, &["100000"]);
    let pid = u64::from(target.pid());
    let report = Stat::new(&HANDLE).args(&["--slowest"]).until_exit(target);
    let handle = report.function("handle");
    assert_eq!(handle.calls(), 100_000);
    let calls = handle.json["slowest"].as_array().unwrap();
    let calls: Vec<_> = calls.iter().map(|json| Row { json }).collect();
    assert_eq!(calls.len(), 5, "{handle}");
    assert!(calls.is_sorted_by(|a, b| a.number("wall_ns") >= b.number("wall_ns")));
    let slowest_of = |thread: &str| {
        let found = calls.iter().find(|call| call.text("thread") == thread);
        *found.unwrap_or_else(|| panic!("no call of {thread} in {handle}"))
    };

    let (sleeper, faulter) = (slowest_of("sleeper"), slowest_of("faulter"));
    assert_eq!((sleeper.number("pid"), faulter.number("pid")), (pid, pid));
    assert!(sleeper.number("wall_ns") >= 399_000_000, "{sleeper}");
    assert!(
        sleeper.text("started")
            >= report.json["started"]
                .as_str()
                .unwrap()
                .trim_end_matches('Z')
    );
    // A switch that the kernel hides leaves a call with its wall time alone.
    let is_measured =
        |call: Row| call.json.get("cpu_ns").is_some() || handle.dropped("missed_switch") == 0;
    if is_measured(sleeper) {
        assert!(
            sleeper.number("cpu_ns") < sleeper.number("wall_ns") / 4,
            "{sleeper}"
        );
        assert!(sleeper.number("context_switches") >= 1, "{sleeper}");
        assert_eq!(sleeper.json["events"]["page-faults"], 1, "{sleeper}");
    }
    if is_measured(faulter) {
        assert_eq!(faulter.json["events"]["page-faults"], 100_000, "{faulter}");
    }
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn the_table_has_them_only_when_asked() {
    let program = compile("counting/rounds.c", &[]);
    for flags in [&["--slowest"][..], &[]] {
        let mut stat = fnpmu(&["stat", "-f", "touch", "-e", "page-faults"]);
        let table = run(stat.args(flags).arg("--").arg(&program).arg("any"))
            .success()
            .stdout;
        let rows = table
            .lines()
            .skip_while(|line| !line.starts_with("Slowest of touch"));
        let rows: Vec<_> = rows.skip(1).take_while(|line| !line.is_empty()).collect();
        assert_eq!(rows.len(), 6 * flags.len(), "{table}");
        assert!(
            rows.iter().take(1).all(|row| row.contains("mean call")),
            "{table}"
        );
    }
}

#[test]
#[ignore = "needs root and tmux: run cargo xtask test"]
fn top_shows_them_when_a_function_is_opened() {
    let program = compile("slowest/outliers.c", &[]);
    let mut target = Process::ready(&program, &["400"]);
    let mut top = fnpmu(&["top", "-I", "100ms", "-p", &target.pid().to_string()]);
    let screen = Screen::start(top.args(HANDLE));
    screen.line_with(&["handle"]);
    screen.press(&["c", "Enter"]);
    target.go();
    screen.line_with(&["Slowest calls", "off CPU", "switches"]);
    screen.line_with(&["mean call"]);
    screen.line_with(&["sleeper", " ms "]);
}
