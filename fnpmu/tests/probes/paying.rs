//! What processes pay for probes is reported, and those that need not pay are spared.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::time::Instant;

use procfs::process::{MMPermissions, MMapPath};

use crate::config_rig::Daemon;
use crate::following::{life, watch};
use crate::levels::{OFF, paid_ns, report_of, scene};
use crate::names::assert_calls;
use crate::rig::{Process, Scratch, compile, fnpmu, run, wait_until};

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn the_reported_overhead_is_the_calls_at_this_machines_price() {
    let program = compile("budget/scenes.c", &[]);
    let report = report_of("burst", 2000, &["-f", "middle", OFF]);
    let listed = run(fnpmu(&["list", "--json", "-f", "middle"]).arg(&program)).success();
    let listed: serde_json::Value = serde_json::from_str(&listed.stdout).unwrap();
    assert_eq!(listed[0]["cost_source"], "calibrated");
    let expected_ns = 2000.0 * listed[0]["expected_cost_ns"].as_f64().unwrap();
    // Each command calibrates for itself, and the machine's speed can change in between.
    let factor = paid_ns(&report) as f64 / expected_ns;
    assert!((0.2..5.0).contains(&factor), "{factor}: {report}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn hits_on_guards_are_charged() {
    let report = report_of("protects", 20_000, &["-f", "middle", OFF]);
    assert_eq!(report.function("middle").calls(), 0);
    // No machine takes a hit in under 100 ns.
    assert!(paid_ns(&report) > 20_000 * 100, "{report}");
}

/// Whether the code of a process's program is as it is in the file.
fn has_plain_code(pid: &str) -> bool {
    let process = procfs::process::Process::new(pid.parse().unwrap()).unwrap();
    let (program, memory) = (process.exe().unwrap(), process.mem().unwrap());
    let (file, mut maps) = (
        fs::read(&program).unwrap(),
        process.maps().unwrap().into_iter(),
    );
    let path = MMapPath::Path(program);
    let code = maps.find(|it| it.pathname == path && it.perms.contains(MMPermissions::EXECUTE));
    let code = code.unwrap();
    let mut bytes = vec![0; (code.address.1 - code.address.0) as usize];
    memory.read_exact_at(&mut bytes, code.address.0).unwrap();
    bytes
        .iter()
        .zip(&file[code.offset as usize..])
        .all(|(a, b)| a == b)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_child_that_is_not_selected_loses_the_breakpoints_that_it_was_born_with() {
    let program = life();
    let steps = ["pause", "call", "5", "child", "pause", "call", "50"];
    let mut target = Process::ready(&program, &steps);
    let measuring = watch(&["--no-children"]).attach(&target);
    target.go();
    let child = target.stdout_line("ready ");
    wait_until("plain code", || has_plain_code(&child).then_some(()));
    assert!(!has_plain_code(&target.pid().to_string()));
    target.finish().success();
    assert_calls(&measuring.finish().report, &[("work", 5)]);
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn targets_share_one_switch_hook_and_each_sees_its_own_switches() {
    let (scratch, program) = (Scratch::new(), compile("following/workers.c", &[]));
    let mut servers = [(); 2].map(|()| Process::ready(&program, &["1", "0"]));
    let [first, second] = servers.each_ref().map(Process::pid);
    // The third target shares its process, and so its switches, with the first.
    let targets = [("a", first), ("b", second), ("c", first)];
    let targets =
        targets.map(|(name, pid)| format!("{{name: {name}, pid: {pid}, functions: work}}"));
    let targets = targets.join(", ");
    let config = format!("max_overhead: off\nevents: context-switches\ntargets: [{targets}]");
    let daemon = Daemon::start(&scratch, &config, "100ms");
    let infos = fs::read_dir(format!("/proc/{}/fdinfo", daemon.process.pid()));
    let infos = infos.unwrap().flatten();
    let infos = infos.filter_map(|it| fs::read_to_string(it.path()).ok());
    assert_eq!(infos.filter(|it| it.contains("sched_switch")).count(), 1);

    servers.iter_mut().for_each(Process::go);
    for name in ["a", "b", "c"] {
        let target = format!("target={name}");
        let metrics = daemon.until("calls", |it| it.sum("calls_total", &target) > Some(50.0));
        // Each call sleeps once, and few are preempted too.
        let switches = metrics.total("events_total", &target);
        let per_call = switches / metrics.total("calls_total", &target);
        assert!((0.8..2.5).contains(&per_call), "{name}: {per_call}");
    }
}

#[test]
#[ignore = "needs root, guest and x86: run cargo xtask test"]
fn windows_are_few_and_the_wait_of_an_unrelated_fork_is_shown() {
    let forker = compile("budget/forks.c", &[]);
    let mut target = scene("tiny", 1_000_000);
    let mut forker = Process::ready(&forker, &[]);
    target.go();
    forker.go();
    let without = forker.stdout_line("forks: ");

    let pid = target.pid().to_string();
    let mut stat = Process::spawn(&mut fnpmu(&["stat", "-v", "-f", "leaf", "-p", &pid]));
    let began = Instant::now();
    // The forks begin before the probes go in, or just after.
    stat.stderr_line("debug: calibrated");
    forker.go();
    let with = forker.stdout_line("forks: ");
    stat.stderr_line("measuring");
    let log = stat.interrupt().success().stderr;
    assert!(log.contains("the budget has lowered"), "{log}");
    let windows = log.matches("debug: a window").count() as f64;
    assert!(windows <= 8.0 * began.elapsed().as_secs_f64(), "{log}");
    // This goes past the harness, which would keep the output of a test that passes.
    writeln!(io::stdout(), "forks without fnpmu: {without}; with: {with}").unwrap();
}
