//! A daemon over time: what reloads leave behind, and its health.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::config_rig::{Daemon, stop, worker};
use crate::rig::{Process, Scratch, get, run, wait_until};

const QUICKLY: &str = "50ms";

/// Returns the calls of `function` in the daemon's latest snapshot, and those of its threads.
fn calls_by_thread(daemon: &Daemon, function: &str) -> (u64, Vec<u64>) {
    let text = get(daemon.port, "/api/v1/snapshot", &[]).unwrap();
    let snapshot: Value = serde_json::from_str(&text).unwrap();
    let mut rows = snapshot["functions"].as_array().unwrap().iter();
    let row = rows.find(|row| row["function"] == function).unwrap();
    let calls = |of: &Value| of["calls"].as_u64().unwrap();
    let threads = row["threads"].as_array().unwrap();
    (calls(row), threads.iter().map(calls).collect())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn threads_sum_to_a_function_that_was_removed_and_added_back() {
    let scratch = Scratch::new();
    let (program, _) = worker(&scratch, 'a');
    let mut worker = Process::ready(&program, &["2"]);
    let pid = worker.pid();
    let config = |functions: &str| {
        format!("max_overhead: off\ntargets: {{name: a, pid: {pid}, functions: [{functions}]}}")
    };
    let mut daemon = Daemon::start_as(&scratch, &config("second, third"), |command| {
        command.args(["-I", QUICKLY, "--per-thread"])
    });
    worker.go();
    for _ in 0..2 {
        daemon.until("calls", |it| {
            it.sum("calls_total", "function=third") > Some(40.0)
        });
        let (calls, threads) = calls_by_thread(&daemon, "third");
        assert_eq!(threads.iter().sum::<u64>(), calls, "{threads:?}");
        daemon.reload(&config("second"));
        daemon.reload(&config("second, third"));
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_split_that_a_reload_adds_knows_the_builds_that_already_run() {
    let builds = ["aaaa", "bbbb"];
    let programs = builds.map(|build| {
        let flag = format!("-Wl,--build-id=0x{build}");
        Scratch::new().compile("config/worker.c", &[&flag])
    });
    let mut workers = programs.each_ref().map(|it| Process::ready(it, &["1"]));
    let pids = workers.each_ref().map(Process::pid);
    let config =
        format!("max_overhead: off\ntargets: {{name: a, pid: {pids:?}, functions: third}}");
    let mut daemon = Daemon::start(&programs[0].scratch, &config, QUICKLY);
    daemon.reload(&(config + "\nsplit_by: [build_id]"));
    workers.iter_mut().for_each(Process::go);
    let rounds = workers.each_mut().map(stop);
    let metrics = daemon.fresh();
    for (build, rounds) in builds.into_iter().zip(rounds) {
        metrics.expect("calls_total", &format!("build_id={build}"), rounds);
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn processes_that_end_while_they_are_inspected_leave_no_skip() {
    let scratch = Scratch::new();
    let program = scratch.compile("config/fleeting.c", &[]);
    let config = "max_overhead: off\nsplit_by: cgroup\ntargets: {exe: fleeting, functions: work}";
    let daemon = Daemon::start(&scratch, config, QUICKLY);
    run(Command::new(&program).arg("300")).success();
    let metrics = daemon.fresh();
    metrics.expect("calls_total", "", 300.0);
    let log = daemon.process.interrupt().success().stderr;
    assert!(!log.contains("not measured"), "{log}");
    assert_eq!(metrics.sum("skipped_functions", "").unwrap_or(0.0), 0.0);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_daemon_is_unhealthy_while_its_collector_hangs() {
    let scratch = Scratch::new();
    let stall = scratch.compile("config/stall.c", &[]);
    let (_program, name) = worker(&scratch, 'a');
    let config = format!("targets: {{exe: {name}, functions: third}}");
    let daemon = Daemon::start(&scratch, &config, QUICKLY);
    let answers = |path| get(daemon.port, path, &[]).is_some();
    assert!(answers("/-/healthy"));

    let stall = Process::spawn(Command::new(&stall).arg(daemon.process.pid().to_string()));
    wait_until("bad health", || (!answers("/-/healthy")).then_some(()));
    assert!(!answers("/-/ready"));
    assert!(answers("/metrics"), "the server must be alive");
    stall.finish().success();
    wait_until("good health", || answers("/-/healthy").then_some(()));
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn nine_full_sets_of_markers_are_measured_from_the_start_and_after_a_reload() {
    let scratch = Scratch::new();
    let program = scratch.compile("config/many_markers.c", &[]);
    let mut process = Process::ready(&program, &[]);
    let sets: Vec<_> = (1..=9).map(|set| format!("usdt:set{set}:*")).collect();
    let target = |name: &str, count: usize| {
        let (pid, regions) = (process.pid(), &sets[..count]);
        format!("- {{name: {name}, pid: {pid}, regions: {regions:?}}}\n")
    };
    let config = |late| {
        format!(
            "max_overhead: off\ntargets:\n{}{}",
            target("early", 9),
            target("late", late)
        )
    };
    let mut daemon = Daemon::start(&scratch, &config(1), "200ms");
    daemon.reload(&config(9));
    process.go();
    process.stdout_line("done");
    let metrics = daemon.fresh();
    for name in ["early", "late"] {
        let passes = metrics.all("calls_total", &format!("target={name}"));
        assert_eq!(passes, [1.0; 9 * 31], "{name}");
    }
}

/// Returns the bytes that each of the daemon's BPF hash maps takes, by its id.
fn hash_maps(daemon: &Daemon) -> BTreeMap<u64, u64> {
    let infos = fs::read_dir(format!("/proc/{}/fdinfo", daemon.process.pid())).unwrap();
    let infos = infos.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
    let hash_map = |info: String| {
        let field = |name| -> Option<u64> {
            let (_, rest) = info.split_once(name)?;
            rest.split_whitespace().next()?.parse().ok()
        };
        // A target without keys has only stand-ins of one entry for the maps of its keys.
        (field("map_type:")? == 1 && field("max_entries:")? > 1)
            .then_some((field("map_id:")?, field("memlock:")?))
    };
    infos.filter_map(hash_map).collect()
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn targets_that_share_maps_keep_their_own_counts_and_leave_nothing_behind() {
    let scratch = Scratch::new();
    let (program, _) = worker(&scratch, 'a');
    let mut worker = Process::ready(&program, &["2"]);
    let pid = worker.pid();
    // Each target gives the same id to its first function, and has the same threads.
    let config = |count| {
        let target = |index: usize| {
            let function = ["held", "second"][index % 2];
            format!("- {{name: t{index}, pid: {pid}, functions: {function}}}\n")
        };
        "max_overhead: off\ntargets:\n".to_owned() + &(0..count).map(target).collect::<String>()
    };
    let mut daemon = Daemon::start(&scratch, &config(3), QUICKLY);
    let own_maps = hash_maps(&daemon);
    daemon.reload(&config(5));
    assert!(hash_maps(&daemon).keys().eq(own_maps.keys()));
    worker.go();
    daemon.until("calls", |it| it.sum("calls_total", "target=t3") > Some(9.0));
    let rounds = stop(&mut worker);
    let metrics = daemon.fresh();
    for index in 0..5 {
        let calls = [2.0, rounds][index % 2];
        metrics.expect("calls_total", &format!("target=t{index}"), calls);
    }

    worker.go();
    daemon.until("open calls", |it| {
        it.sum("calls_in_flight", "function=held") == Some(6.0)
    });
    daemon.reload(&config(3));
    let rounds = stop(&mut worker);
    daemon.fresh().expect("calls_total", "target=t1", rounds);
    wait_until("empty maps", || {
        (hash_maps(&daemon) == own_maps).then_some(())
    });
}
