//! The commands as a user meets them: their outputs, exit statuses and errors.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use procfs::process::MMPermissions;
use rustix::process::Signal;
use serde_json::Value;

use crate::rig::{
    Finished, Process, Program, Report, Scratch, Screen, Stat, assert_near, compile, fnpmu, run,
    wait_until,
};

const TOUCH: [&str; 4] = ["-f", "touch", "-e", "page-faults"];
const NOBODY: u32 = 65534;

fn rounds() -> Program {
    compile("counting/rounds.c", &[])
}

/// Returns a `stat` command that measures the page faults of `touch` with no budget.
fn stat(args: &[&str]) -> Command {
    let mut command = fnpmu(&["stat", "--max-overhead", "off"]);
    command.args(TOUCH).args(args);
    command
}

/// Runs fnpmu with no privileges, whoever runs the test.
fn unprivileged(scratch: &Scratch, args: &[&str]) -> Finished {
    let copy = scratch.file("fnpmu");
    run(Command::new("cp").arg(fnpmu(&[]).get_program()).arg(&copy)).success();
    let mut command = Command::new(copy);
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    run(command.args(args).current_dir(scratch.path()))
}

/// Reads the target's code from its memory, where a uprobe shows as a breakpoint instruction.
fn code_of(target: &Process) -> Vec<u8> {
    let process = procfs::process::Process::new(target.pid() as i32).unwrap();
    let mut maps = process.maps().unwrap().into_iter();
    let text = maps.find(|map| map.perms.contains(MMPermissions::EXECUTE));
    let (start, end) = text.unwrap().address;
    let mut code = vec![0; (end - start) as usize];
    let memory = File::open(format!("/proc/{}/mem", target.pid())).unwrap();
    memory.read_exact_at(&mut code, start).unwrap();
    code
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_table_and_the_commands_output_share_standard_output() {
    let output = run(&mut stat(&["--", rounds().text(), "any"])).success();
    assert!(output.stdout.starts_with("ready\ndone\n"), "{output}");
    let row = output.stdout.lines().find(|line| line.starts_with("touch"));
    let cells: Vec<_> = row.unwrap_or_default().split_whitespace().collect();
    assert!(cells.starts_with(&["touch", "1,000"]), "{output}");
    assert!(cells.ends_with(&["4.00"]), "{output}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn json_says_what_was_measured_and_where() {
    let program = compile("counting/rounds.c", &["-Wl,--build-id=0xc0ffee0123456789"]);
    let report = Stat::new(&TOUCH).launch(&program, &["any"]).report;
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    assert_eq!(report.json["format"], 1);
    assert_eq!(report.json["host"]["kernel"], kernel.trim());
    assert_eq!(report.json["events"][0]["status"], "counting");
    let row = report.function("touch");
    assert_eq!(row.text("object"), program.text());
    assert_eq!(row.text("build_id"), "c0ffee0123456789");
    assert_eq!((row.calls(), row.number("estimated_calls")), (1000, 1000));
    assert_eq!(row.json["coverage"], 1.0);
    assert!(row.number("corrected_wall_ns") < row.number("wall_ns"));
    assert!(row.json.get("threads").is_none());
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn csv_replaces_an_earlier_file() {
    let program = rounds();
    let path = program.scratch.file("report.csv");
    fs::write(&path, "earlier\n".repeat(10_000)).unwrap();
    let mut command = stat(&["--csv", "-o", &path, "--", program.text(), "any"]);
    assert_eq!(run(&mut command).success().stdout, "ready\ndone\n");

    let mut reader = csv::Reader::from_path(path).unwrap();
    let rows: Vec<HashMap<String, String>> = reader.deserialize().map(Result::unwrap).collect();
    let events: Vec<_> = rows.iter().map(|row| row["event"].as_str()).collect();
    assert_eq!(events, ["wall_ns", "cpu_ns", "page-faults"]);
    assert_eq!([&rows[2]["function"], &rows[2]["calls"]], ["touch", "1000"]);
    assert_near(rows[2]["per_call"].parse().unwrap(), 4.0, 0.001, "per_call");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn intervals_come_as_they_pass_and_add_up() {
    let program = rounds();
    let mut target = Process::ready(&program, &["any", "any", "any"]);
    let pid = target.pid().to_string();
    let mut measuring = Process::spawn(&mut stat(&["--json", "-I", "50ms", "-p", &pid]));
    measuring.stderr_line("measuring");
    let mut calls = 0;
    for round in 1..=3 {
        target.go();
        while calls < 1000 * round {
            let report = Report::parse(&measuring.stdout_line(""));
            calls += report.function("touch").calls();
        }
    }
    target.finish().success();
    let output = measuring.finish().success();
    let reports = output.stdout.lines().map(Report::parse);
    let all: u64 = reports.map(|it| it.function("touch").calls()).sum();
    assert_eq!(all, 3000, "{output}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn repeated_runs_are_summed_with_their_spread() {
    let stat = Stat::new(&TOUCH).args(&["--repeat", "3"]);
    let outcome = stat.launch(rounds(), &["any"]);
    assert_eq!(outcome.output.stdout, "ready\ndone\n".repeat(3));
    let row = outcome.report.function("touch");
    assert_eq!(outcome.report.json["runs"], 3);
    assert_eq!(row.calls(), 3000);
    let spread = row.json["events"]["page-faults"]["stderr"].as_f64();
    assert!(spread.is_some_and(|spread| spread < 0.01), "{row}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_duration_ends_stat_and_leaves_the_target_running() {
    let program = rounds();
    let target = Process::ready(&program, &["any"]);
    let stat = Stat::new(&TOUCH).args(&["--duration", "300ms"]);
    let report = stat.attach(&target).finish().report;
    assert!(report.json["duration_seconds"].as_f64() >= Some(0.3));
    let row = report.function("touch");
    assert_eq!(row.calls(), 0);
    assert!(row.json["events"]["page-faults"].is_null(), "{row}");
    assert_eq!(target.finish().success().stdout, "ready\ndone\n");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_commands_exit_status_is_passed_on() {
    let program = rounds();
    let stat = Stat::new(&TOUCH).env("STATUS", "42");
    let measuring = stat.args(&["--", program.text(), "any"]).spawn();
    let report = measuring.finish_with(42).report;
    assert_eq!(report.function("touch").calls(), 1000);

    let script = ["--", "sh", "-c", "kill -TERM $$"];
    let stat = Stat::new(&["-f", "libc:kill"]).args(&script);
    stat.spawn().finish_with(128 + 15);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_reader_that_has_gone_does_not_hide_the_commands_failure() {
    let (closed, _peer) = std::os::unix::net::UnixStream::pair().unwrap();
    closed.shutdown(std::net::Shutdown::Write).unwrap();
    let mut stat = fnpmu(&["stat", "-f", "libc:kill", "-e", "page-faults"]);
    stat.args(["--", "sh", "-c", "exit 42"]);
    let status = stat.stdout(std::os::fd::OwnedFd::from(closed)).status();
    assert_eq!(status.unwrap().code(), Some(42));
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_command_that_cannot_be_measured_is_status_1() {
    let program = rounds();
    let missing = program.scratch.file("missing");
    let report = program.scratch.file("report");
    let output = run(&mut stat(&["-o", &report, "--", &missing]));
    output.exited_with(1).said(&missing);
    assert!(!fs::exists(report).unwrap());
    let output = run(&mut stat(&["-f", "tuoch", "--", program.text()]));
    output.exited_with(1).said("tuoch");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_commands_path_need_not_be_utf_8() {
    let program = rounds();
    let odd = program.scratch.path().join(OsStr::from_bytes(b"v\xffw"));
    fs::hard_link(program.text(), &odd).unwrap();
    let report = Stat::new(&TOUCH).launch(odd, &["any"]).report;
    assert_eq!(report.function("touch").calls(), 1000);
}

#[test]
fn bad_usage_is_status_2_and_names_the_fix() {
    let cases: [(&[&str], &str); 6] = [
        (&["stat", "-f", "touch"], "-p PID"),
        (&["stat", "--", "true"], "-f"),
        (&["stat", "-f", "f", "-e", "cycels", "--", "true"], "cycles"),
        (&["stat", "-f", "f", "-I", "soon", "--", "true"], "10s"),
        (&["stat", "--json", "--csv", "--", "true"], "--csv"),
        (&["list", "-f", "touch"], "FILE"),
    ];
    for (args, fix) in cases {
        let output = run(&mut fnpmu(args)).exited_with(2).said(fix);
        assert_eq!(output.stdout, "");
    }
}

#[test]
fn a_missing_process_is_status_1() {
    // This is above the greatest PID that Linux allows.
    let output = run(&mut stat(&["-p", "4194305"]));
    output.exited_with(1).said("4194305");
}

#[test]
fn without_privileges_the_fix_is_named_and_the_command_does_not_run() {
    let program = rounds();
    let args = ["stat", "-f", "touch", "--", program.text()];
    let output = unprivileged(&program.scratch, &args);
    let output = output.exited_with(1).said("sudo");
    assert_eq!(output.stdout, "");
    assert_eq!(output.stderr.lines().count(), 1, "{output}");
}

#[test]
fn list_needs_no_privileges_for_a_file() {
    let program = compile("counting/nested.c", &[]);
    let list = |args: &[&str]| {
        let args = [&["list", program.text()], args].concat();
        unprivileged(&program.scratch, &args)
    };
    let patterns = ["-f", "nested:*ner", "-f", "outer", "--json"];
    let rows: Vec<Value> = serde_json::from_str(&list(&patterns).success().stdout).unwrap();
    let names: Vec<_> = rows.iter().map(|row| &row["function"]).collect();
    assert_eq!(names, ["inner", "outer"]);
    assert!(rows.iter().all(|row| row["exit_probe"] == "ret"));
    list(&["-f", "outre"]).exited_with(1).said("outer");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_refusal_leaves_no_probe_behind() {
    let program = rounds();
    let target = Process::ready(&program, &["any"]);
    let (pid, before) = (target.pid().to_string(), code_of(&target));
    // Each case is added to a command whose function and event are valid.
    let cases = [
        (["-f", "tuoch"], 1, "touch"),
        (["-e", "page-fualts"], 2, "page-faults"),
        (["-e", "mem:absent:w"], 1, "absent"),
        (["-o", "/proc/none/report"], 1, "/proc/none/report"),
    ];
    for (args, status, word) in cases {
        let output = run(stat(&["-p", &pid]).args(args));
        assert_eq!(output.exited_with(status).said(word).stdout, "");
        assert!(code_of(&target) == before, "{args:?} left a probe");
    }
    target.finish().success();
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn no_signal_leaves_a_probe_behind() {
    let program = rounds();
    let target = Process::ready(&program, &["any"]);
    let before = code_of(&target);
    for signal in [Signal::TERM, Signal::KILL] {
        let measuring = Stat::new(&TOUCH).attach(&target);
        assert!(code_of(&target) != before);
        measuring.process.signal(signal);
        let output = measuring.process.finish();
        assert_eq!(output.status.success(), signal == Signal::TERM, "{output}");
        wait_until("the probes to go", || {
            (code_of(&target) == before).then_some(())
        });
    }
    target.finish().success();
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn default_events_suit_the_machine() {
    let outcome = Stat::new(&["-f", "touch"]).launch(rounds(), &["any"]);
    let row = outcome.report.function("touch");
    if row.json["events"]["cycles:u"].is_null() {
        assert_near(row.event("page-faults").per_call(), 4.0, 0.001, row);
        outcome.output.said("PMU");
    } else {
        assert!(row.event("cycles:u").total > 0, "{row}");
    }
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn the_demo_prints_a_table_without_a_terminal() {
    let output = run(&mut fnpmu(&["demo"])).success();
    let mut lines = output.stdout.lines();
    let answer = lines.find(|line| line.contains("page faults per call"));
    let cells: Vec<_> = answer.unwrap_or_default().split_whitespace().collect();
    let [.., known, measured] = cells[..] else {
        panic!("no answers from {output}");
    };
    assert_eq!(known, "21");
    assert_near(measured.parse().unwrap(), 21.0, 0.01, &output);
}

#[test]
#[ignore = "needs root and tmux: run cargo xtask test"]
fn the_demo_shows_top_on_a_terminal() {
    let screen = Screen::start(&fnpmu(&["demo"]));
    screen.line_with(&["demo_touch_16_pages", "16.0"]);
    screen.press(&["q"]);
    screen.line_with(&["They agree."]);
    assert_eq!(screen.exit_status(), 0);
}

#[test]
#[ignore = "needs root and tmux: run cargo xtask test"]
fn top_measures_a_target_until_it_ends() {
    let program = rounds();
    let mut target = Process::ready(&program, &["any"]);
    let mut top = fnpmu(&["top", "--max-overhead", "off", "-I", "100ms", "-p"]);
    let screen = Screen::start(top.arg(target.pid().to_string()).args(TOUCH));
    screen.line_with(&["touch"]);
    target.go();
    screen.press(&["c"]);
    screen.line_with(&["touch", "1,000", "4.00"]);
    target.finish().success();
    assert_eq!(screen.exit_status(), 0);
}

/// The guests test fnpmu's fallbacks only as long as their kernels force it to use them.
#[test]
#[ignore = "needs root and guest: run cargo xtask test"]
fn each_kernel_makes_fnpmu_use_a_fallback() {
    let output = run(&mut fnpmu(&["doctor", "--json"])).success();
    let findings: Value = serde_json::from_str(&output.stdout).unwrap();
    let checks = findings["checks"].as_array().unwrap();
    let found = ["uprobe_multi", "counter_helper"].map(|name| {
        let check = checks.iter().find(|check| check["name"] == name);
        check.and_then(|check| check["value"].as_str()).unwrap()
    });
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let expected = match kernel.split('.').collect::<Vec<_>>()[..2] {
        ["6", "1"] => ["absent", "bpf_perf_event_read_value"],
        ["6", "12"] => ["available", "bpf_perf_event_read"],
        _ => ["available", "bpf_perf_event_read_value"],
    };
    assert_eq!(found, expected, "{output}");
}
