//! Commands that go into the background.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::stat;
use crate::following::probed;
use crate::rig::{Process, Report, compile, fnpmu, wait_until};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_duration_covers_a_command_that_goes_into_the_background() {
    let program = compile("launch/brief.c", &[]);
    let stat = stat("work").args(&["-v", "--duration", "2m", "--", program.text(), "daemon"]);
    let mut measuring = stat.spawn();
    let daemon = measuring.process.stdout_line("background");
    probed(&mut measuring, daemon);
    let report = measuring.finish().report;
    assert_eq!(report.function("work").calls(), 110);
    assert!(report.json["still_running"].is_null(), "{report}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn without_a_duration_the_descendants_that_run_on_are_named() {
    let program = compile("launch/brief.c", &[]);
    let launch = |args: &[&str]| {
        let mut command = fnpmu(args);
        command.args(["-e", "page-faults", "--", program.text(), "daemon"]);
        let mut process = Process::spawn(&mut command);
        let pid = process.pid().to_string();
        wait_until("fnpmu to end", || {
            super::state_of(&pid).filter(|it| *it == 'Z')
        });
        process.go();
        let output = process.finish().success();
        let (_, rest) = output.stdout.split_once("background ").unwrap();
        let daemon: u32 = rest.lines().next().unwrap().parse().unwrap();
        let words = format!("{} {}", output.stdout, output.stderr);
        (daemon, Vec::from_iter(words.split_whitespace()).join(" "))
    };
    let file = program.scratch.file("output");
    for args in [
        &["stat", "-f", "work"][..],
        &["hunt"],
        &["record", "-f", "work", "-o", &file],
    ] {
        let (daemon, text) = launch(args);
        let named = format!("later calls are not counted: brief (PID {daemon}).");
        assert!(text.contains(&named), "{text}");
    }
    let file = program.scratch.file("json");
    let (daemon, _) = launch(&["stat", "-f", "work", "--json", "-o", &file]);
    let report = Report::parse(&std::fs::read_to_string(file).unwrap());
    let expected = json!([{"pid": daemon, "name": "brief"}]);
    assert_eq!(report.json["still_running"], expected);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_program_that_outlives_its_script_at_the_end_of_the_duration_is_named() {
    let program = compile("launch/shutdown.c", &[]);
    let script = ["sh", "-c", r#""$0"; true"#, program.text()];
    let stat = stat("save").args(&["--duration", "2s", "--"]);
    let mut measuring = stat.args(&script).spawn();
    let process = &mut measuring.process;
    let pid = process.stdout_line("ready");
    let note = process.stderr_line("warning: The command has left");
    let server = Pid::from_raw(pid.parse().unwrap()).unwrap();
    kill_process(server, Signal::KILL).unwrap();
    assert!(note.contains(&format!("shutdown (PID {pid})")), "{note}");
    measuring.finish();
}
