//! Ctrl-C, Ctrl-Z, and the signal settings that a command inherits.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process_group};

use super::{stat, state_of};
use crate::rig::{Process, Report, Screen, compile, fnpmu, run, wait_until};

const WAITING: &str = "waiting for the command";
const SAVE: [&str; 6] = ["-f", "save", "-e", "page-faults", "--max-overhead", "off"];

#[test]
#[ignore = "needs root and tmux: run cargo xtask test"]
fn ctrl_c_reaches_the_command_once_and_its_shutdown_is_measured() {
    let program = compile("launch/shutdown.c", &[]);
    let [json, recording] = ["json", "rec"].map(|name| program.scratch.file(name));
    let interrupt = |mut command: Command| {
        let screen = Screen::start(command.arg("--").arg(&program));
        screen.line_with(&["ready"]);
        screen.press(&["C-c"]);
        screen.line_with(&[WAITING]);
        screen.press(&["Enter"]);
        screen.line_with(&["saved after 1 signals"]);
        assert_eq!(screen.exit_status(), 7);
    };
    let written = || Report::parse(&fs::read_to_string(&json).unwrap());

    interrupt(fnpmu(
        &[&["stat", "--json", "-o", &json], &SAVE[..]].concat(),
    ));
    assert_eq!(written().function("save").calls(), 100);

    interrupt(fnpmu(&[&["record", "-o", &recording], &SAVE[..]].concat()));
    run(&mut fnpmu(&["report", "--json", "-o", &json, &recording])).success();
    assert_eq!(written().function("save").calls(), 100);

    let hunt = [
        "hunt",
        "-e",
        "page-faults",
        "--sample",
        "1m",
        "--json",
        "-o",
        &json,
    ];
    interrupt(fnpmu(&hunt));
    assert_eq!(written().functions()[0].text("function"), "save");

    let serve = ["serve", "--web.listen-address", "127.0.0.1:0"];
    interrupt(fnpmu(&[&serve, &SAVE[..]].concat()));
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_signal_is_passed_on_only_if_the_command_has_not_had_it() {
    let program = compile("launch/shutdown.c", &[]);
    // SIGTERM ends this script at once, and leaves its program to shut down.
    let script = ["sh", "-c", r#""$0"; true"#];
    let cases: [(&[&str], Signal, bool, i32); 5] = [
        (&[], Signal::INT, false, 7),
        (&[], Signal::TERM, false, 7),
        (&[], Signal::INT, true, 7),
        (&["setsid"], Signal::INT, true, 7),
        (&script, Signal::TERM, true, 128 + 15),
    ];
    for (wrapper, signal, to_group, status) in cases {
        let mut command = fnpmu(&["stat", "--json"]);
        command.args(SAVE).arg("--").args(wrapper).arg(&program);
        let mut stat = Process::spawn(command.process_group(0));
        stat.stdout_line("ready");
        match to_group {
            true => kill_process_group(Pid::from_raw(stat.pid() as i32).unwrap(), signal).unwrap(),
            false => stat.signal(signal),
        }
        stat.stdout_line("stopping");
        if status == 7 {
            stat.stderr_line(WAITING);
        }
        let output = stat.finish().exited_with(status);
        let (_, json) = (output.stdout.split_once("saved after 1 signals\n"))
            .unwrap_or_else(|| panic!("{output}"));
        assert_eq!(Report::parse(json).function("save").calls(), 100);
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_second_interrupt_ends_the_wait() {
    let program = compile("launch/shutdown.c", &[]);
    let mut measuring = stat("save").args(&["--", program.text()]).spawn();
    let pid = measuring.process.stdout_line("ready");
    measuring.process.signal(Signal::INT);
    measuring.process.stderr_line(WAITING);
    measuring.process.stdout_line("stopping");
    measuring.process.signal(Signal::INT);
    let runs_on = format!("warning: the command has not ended, and runs on as process {pid}");
    measuring.process.stderr_line(&runs_on);
    let outcome = measuring.finish_with(128 + 2);
    assert_eq!(outcome.report.function("save").calls(), 0);
    assert!(outcome.output.stdout.ends_with("saved after 2 signals\n"));
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_command_inherits_ignored_and_blocked_signals() {
    let wrapper = compile("launch/wrapper.c", &[]);
    let show = ["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"];
    let report = wrapper.scratch.file("report");
    let stat = fnpmu(&[
        "stat",
        "-f",
        "libc:exit",
        "-e",
        "page-faults",
        "-o",
        &report,
    ]);
    for how in ["signals", "plain"] {
        let alone = run(Command::new(&wrapper).arg(how).args(show)).success();
        let mut measured = Command::new(&wrapper);
        measured.arg(how).arg(stat.get_program());
        // By its second run, fnpmu has handlers of its own.
        measured.args(stat.get_args()).args(["--repeat", "2", "--"]);
        let measured = run(measured.args(show)).success();
        assert_eq!(measured.stdout, alone.stdout.repeat(2));
    }
}

#[test]
#[ignore = "needs root and tmux: run cargo xtask test"]
fn ctrl_z_and_fg_work_while_a_script_is_followed() {
    let program = compile("launch/brief.c", &[]);
    let script = r#"echo "script $$ "; read line; "$0""#;
    let stat = fnpmu(&["stat", "-f", "work", "-e", "page-faults"]);
    let mut shell = Command::new("bash");
    let job = r#"set -m; "$@"; echo "suspended $?"; read line; fg; echo "ended $?"; read line"#;
    shell.args(["-c", job, "bash"]).arg(stat.get_program());
    shell.args(stat.get_args()).args(["--", "sh", "-c", script]);
    let screen = Screen::start(shell.arg(&program));
    let pid = screen.line_with(&["script "]).replace("script", "");
    screen.press(&["C-z"]);
    screen.line_with(&["suspended 14"]);
    let is_stopped = |state: &char| matches!(state, 'T' | 't');
    wait_until("a stop", || state_of(pid.trim()).filter(is_stopped));
    screen.press(&["Enter"]);
    wait_until("fg", || state_of(pid.trim()).filter(|it| !is_stopped(it)));
    screen.press(&["Enter"]);
    screen.line_with(&["work ", " 100 "]);
    screen.line_with(&["ended 0"]);
}
