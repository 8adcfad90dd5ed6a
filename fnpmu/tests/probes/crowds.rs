//! Many selected processes of one program, which share their links while nobody else runs it.

use std::fs;

use crate::following::{life, watch};
use crate::rig::{Measuring, Process, Program, compile, wait_until};

/// How many BPF links fnpmu has that hold uprobes.
fn links(measuring: &Measuring) -> usize {
    let infos = fs::read_dir(format!("/proc/{}/fdinfo", measuring.process.pid()));
    let infos = infos.unwrap().flatten();
    let infos = infos.filter_map(|it| fs::read_to_string(it.path()).ok());
    let is_uprobe = |it: &String| it.contains("uprobe_multi") || it.contains("link_type:\tperf");
    infos.filter(is_uprobe).count()
}

fn workers() -> Program {
    compile("following/workers.c", &[])
}

/// Lets the server end, and asserts that each of its calls was counted once.
#[track_caller]
fn assert_exact(server: Process, measuring: Measuring) {
    let output = server.finish().success();
    let (_, calls) = output.stdout.trim().rsplit_once(' ').unwrap();
    let outcome = measuring.finish();
    let row = outcome.report.function("work");
    let found = (row.text("calls_quality"), row.number("estimated_calls"));
    assert_eq!(found, ("exact", calls.parse().unwrap()), "{row}");
    assert_eq!(row.dropped("unwound"), 0, "{row}");
    assert_eq!(outcome.report.json["late_attaches"], 0, "{row}");
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn workers_share_their_links_and_a_new_one_is_counted_from_its_first_call() {
    let program = workers();
    let server = Process::ready(&program, &["10", "20"]);
    let measuring = watch(&[]).attach(&server);
    assert!(links(&measuring) < 10);
    assert_exact(server, measuring);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn no_link_is_shared_while_a_stranger_runs_the_program() {
    let program = workers();
    let stranger = Process::ready(&program, &["1", "50"]);
    let server = Process::ready(&program, &["10", "0"]);
    let measuring = watch(&[]).attach(&server);
    assert!(links(&measuring) >= 10);
    stranger.finish().success();
    assert_exact(server, measuring);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn no_call_is_lost_or_added_while_strangers_come_and_go() {
    let program = workers();
    let mut server = Process::ready(&program, &["10", "0"]);
    let mut measuring = watch(&[]).attach(&server);
    server.go();
    for _ in 0..3 {
        let mut stranger = Process::ready(&program, &["1", "0"]);
        stranger.go();
        measuring
            .process
            .stderr_line("debug: each process has links of its own");
        assert!(links(&measuring) >= 10);
        stranger.finish().success();
        measuring
            .process
            .stderr_line("debug: processes share their links");
        wait_until("few links", || (links(&measuring) < 10).then_some(()));
    }
    assert_exact(server, measuring);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_stranger_that_becomes_a_daemon_at_once_is_noticed() {
    let program = life();
    let server = Process::ready(&program, &["pool", "10"]);
    let mut measuring = watch(&[]).attach(&server);
    let stranger = Process::ready(&program, &["daemon", "pause", "call", "50"]);
    let notice = "debug: each process has links of its own";
    measuring.process.stderr_line(notice);
    stranger.finish().success();
    server.finish().success();
    assert_eq!(measuring.finish().report.function("work").calls(), 10);
}
