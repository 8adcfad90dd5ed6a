//! `fnpmu top` in a real terminal.

use std::fs;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::rig::{Process, Program, Screen, compile, fnpmu, free_port, get, run, wait_until};

const MEASURE: [&str; 6] = ["--max-overhead", "off", "-e", "page-faults", "-I", "100ms"];
const BOTH: [&str; 4] = ["-f", "handle_request", "-f", "parse_header"];

/// A workload that makes 500 calls a second, and the file that it runs.
struct Workload {
    program: Program,
    server: Process,
}

fn workload() -> Workload {
    let program = compile("top/paced.c", &["-DPAGES=4"]);
    let server = Process::ready(&program, &["500"]);
    Workload { program, server }
}

/// Runs `top` from a shell that then tells whether the terminal's modes are as before.
fn in_shell(top: &Command, pid_file: &str) -> Screen {
    let script = r#"echo before-top; modes=$(stty -g)
        sh -c 'echo $$ > "$0"; exec "$@"' "$0" "$@"; status=$?
        [ "$modes" = "$(stty -g)" ] && echo "restored after $status"; read line"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, pid_file]).arg(top.get_program());
    Screen::start(shell.args(top.get_args()))
}

#[track_caller]
fn assert_restored(screen: &Screen) {
    screen.line_with(&["restored after 0"]);
    screen.line_with(&["before-top"]);
    assert_eq!(screen.variable("#{alternate_on} #{cursor_flag}"), "0 1");
}

#[track_caller]
fn wait_for_rows(screen: &Screen, expected: &[&str]) {
    screen.wait_for(&format!("the rows {expected:?}"), |text| {
        let rows = text.lines().skip(4).take_while(|line| !line.is_empty());
        let names = rows.filter_map(|row| row.trim_start_matches(['!', ' ']).split(' ').next());
        names.eq(expected.iter().copied()).then_some(())
    });
}

#[test]
#[ignore = "needs root and tmux: run cargo xtask test"]
fn the_keys_work_and_the_terminal_is_restored() {
    let Workload { program, server } = workload();
    let mut top = fnpmu(&["top", "-p", &server.pid().to_string()]);
    let screen = in_shell(top.args(MEASURE), &program.scratch.file("pid"));

    screen.line_with(&["Find a function"]);
    screen.press(&["hreq"]);
    screen.line_with(&["[ ] handle_request", "paced"]);
    screen.press(&["Tab"]);
    screen.line_with(&["[x] handle_request"]);
    screen.press(&["C-u", "parse_h*", "Enter"]);
    screen.line_with(&["handle_request", " 4.00 "]);
    screen.line_with(&["parse_header", " 1.00 "]);
    screen.line_with(&["total per call", "overhead", "coverage 100%", "drop"]);

    screen.press(&[">", ">"]);
    wait_for_rows(&screen, &["handle_request", "parse_header"]);
    screen.press(&["r"]);
    wait_for_rows(&screen, &["parse_header", "handle_request"]);
    screen.press(&["s"]);
    screen.line_with(&["handle_request", " 3.00 "]);
    screen.press(&["s", "c", "p"]);
    screen.line_with(&["cumulative, total per second"]);
    screen.press(&["c", "p", "/", "HANDLE"]);
    wait_for_rows(&screen, &["handle_request"]);
    screen.press(&["Escape"]);
    wait_for_rows(&screen, &["parse_header", "handle_request"]);

    // The selection stays on its function when the order is reversed.
    screen.press(&["Down", "r", "Enter"]);
    screen.line_with(&["page-faults", " 4.00 ", " 3.00 "]);
    screen.line_with(&["Time of", "p99"]);
    screen.line_with(&[r"w\u{1b}[2Jorker", " 4.00"]);
    screen.press(&["End"]);
    screen.line_with(&["How it is probed"]);
    screen.press(&["Enter", "t"]);
    screen.line_with(&["▾"]);
    screen.press(&["t"]);
    screen.line_with(&[r"▾w\u{1b}[2Jorker, thread"]);

    screen.press(&["t", "Space"]);
    let paused = screen.line_with(&["PAUSED"]);
    let uptime = |title: &str| title.rsplit("up ").next().unwrap().to_owned();
    let later = screen.line_with(&["PAUSED", " back"]);
    assert_eq!(uptime(&later), uptime(&paused));
    let wait_for_uptime = |is_same: bool| {
        screen.wait_for("a step in time", |text| {
            ((uptime(text.lines().next()?) == uptime(&paused)) == is_same).then_some(())
        });
    };
    screen.press(&["["]);
    wait_for_uptime(false);
    screen.press(&["]"]);
    wait_for_uptime(true);
    screen.press(&["Space", "?"]);
    screen.line_with(&["Step back an interval"]);

    screen.press(&["?", "a", "parse_h*", "Tab", "Enter"]);
    wait_for_rows(&screen, &["handle_request"]);
    screen.resize(80, 24);
    screen.wait_for("a screen of 80 by 24", |text| {
        let lines: Vec<&str> = text.lines().collect();
        (lines.len() == 24 && lines[4].contains(" 4.00 ") && lines[23].contains("q quit"))
            .then_some(())
    });
    screen.press(&["q"]);
    assert_restored(&screen);
    server.finish().success();
}

#[test]
#[ignore = "needs root and tmux: run cargo xtask test"]
fn a_view_outlives_its_daemon_and_a_signal_restores_the_terminal() {
    let Workload { program, server } = workload();
    let (port, pid_file) = (free_port(), program.scratch.file("pid"));
    let address = format!("127.0.0.1:{port}");
    let serve = |function| {
        let mut serve = fnpmu(&["serve", "--web.listen-address", &address, "-f", function]);
        let serve = Process::spawn(serve.args(MEASURE).args(["-p", &server.pid().to_string()]));
        wait_until("serve to be ready", || get(port, "/-/ready", &[]));
        serve
    };
    let first = serve("handle_request");
    let screen = in_shell(
        &fnpmu(&["top", "-I", "100ms", "--connect", &address]),
        &pid_file,
    );
    screen.line_with(&["handle_request", " 4.00 "]);
    first.interrupt().success();
    screen.line_with(&["OFFLINE"]);
    let _second = serve("parse_header");
    screen.line_with(&["parse_header", " 1.00 "]);

    let pid = fs::read_to_string(pid_file)
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::TERM).unwrap();
    assert_restored(&screen);
}

#[test]
#[ignore = "needs root and tmux: run cargo xtask test"]
fn a_recording_plays_on_a_screen_and_into_a_pipe() {
    let Workload { program, server } = workload();
    let file = program.scratch.file("paced.rec");
    let mut record = fnpmu(&["record", "-o", &file, "--duration", "1s", "-p"]);
    run(record
        .arg(server.pid().to_string())
        .args(MEASURE)
        .args(BOTH))
    .success();

    let tables = run(&mut fnpmu(&["top", "--replay", &file]))
        .success()
        .stdout;
    assert!(
        tables.contains("handle_request") && tables.contains(" 4.00\n"),
        "{tables}"
    );
    let screen = Screen::start(&fnpmu(&["top", "-I", "10ms", "--replay", &file]));
    screen.line_with(&["fnpmu replay", "END"]);
    screen.press(&["c"]);
    screen.line_with(&["handle_request", " 4.00 "]);
    screen.press(&["Space", "0", "]"]);
    screen.line_with(&["PAUSED", " 2 of "]);
    screen.press(&["q"]);
    assert_eq!(screen.exit_status(), 0);
}
