//! Processes that fork, exec, load code, are replaced and end.

use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;
use std::process::Command;

use rustix::process::Signal;

use crate::names::{assert_calls, stat};
use crate::rig::{
    Measuring, Process, Program, Report, Scratch, Stat, compile, fnpmu, require_guest, run, scale,
    wait_until,
};

/// Compiles `following/life.c` with the function `work` linked into it.
pub fn life() -> Program {
    compile("following/life.c", &["@/following/work.c"])
}

pub struct LifeWithLibrary {
    pub program: Program,
    pub library: Program,
}

/// Compiles `following/life.c`, and a shared library that holds `work`.
pub fn life_with_library() -> LifeWithLibrary {
    let scratch = Scratch::new();
    let library = scratch.compile_as("libwork.so", "following/work.c", &["-shared", "-fPIC"]);
    let flags = ["-L.", "-Wl,--no-as-needed,-rpath,$ORIGIN", "-lwork"];
    let program = scratch.compile("following/life.c", &flags);
    LifeWithLibrary { program, library }
}

/// Returns a `stat` that measures `work`, and logs when it attaches probes.
pub fn watch(args: &[&str]) -> Stat {
    stat(&["work"]).args(&["-v"]).args(args)
}

/// Waits until fnpmu has attached probes to this process.
#[track_caller]
pub fn probed(measuring: &mut Measuring, pid: impl std::fmt::Display) {
    let notice = format!("debug: process {pid} has new probes");
    measuring.process.stderr_line(&notice);
}

#[track_caller]
fn late_attaches(report: &Report) -> u64 {
    let count = report.json["late_attaches"].as_u64();
    count.unwrap_or_else(|| panic!("no late_attaches in {report}"))
}

#[track_caller]
pub fn assert_work(report: &Report, calls: u64, is_late: bool) {
    assert_calls(report, &[("work", calls)]);
    assert_eq!(late_attaches(report) > 0, is_late, "{report}");
    let delay = report.json["max_attach_delay_ns"].as_u64();
    assert_eq!(delay.is_some_and(|ns| ns > 0), is_late, "{report}");
}

/// Returns a name for a process or a cgroup that nothing else on the machine has.
pub fn unique_name(scratch: &Scratch) -> String {
    let folder = scratch.path().file_name().unwrap().to_str().unwrap();
    folder.replace("fnpmu-test", "life")
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_pattern_waits_for_a_library_that_is_loaded_later() {
    let program = compile("following/life.c", &[]);
    let flags = ["-shared", "-fPIC"];
    let scratch = &program.scratch;
    let library = scratch.compile_as("libwork.so", "following/work.c", &flags);
    let steps = ["pause", "open", library.text(), "pause", "call", "50"];
    let mut target = Process::ready(&program, &steps);
    let pid = target.pid().to_string();
    let impatient = watch(&["-p", &pid]).spawn().process.finish();
    impatient.exited_with(1).said("--wait");

    let mut measuring = watch(&["--wait"]).attach(&target);
    target.go();
    probed(&mut measuring, pid);
    target.finish().success();
    let outcome = measuring.finish();
    assert_work(&outcome.report, 50, true);
    outcome.output.said("waiting");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_unloaded_library_keeps_its_probes_unless_it_is_overwritten() {
    let program = compile("following/life.c", &[]);
    let scratch = &program.scratch;
    let library =
        |name, shift| scratch.compile_as(name, "following/work.c", &["-shared", "-fPIC", shift]);
    let (first, second) = (library("a.so", "-USHIFT"), library("b.so", "-USHIFT"));
    let rebuilt = fs::read(library("c.so", "-DSHIFT=8")).unwrap();
    let (first, second) = (first.text(), second.text());
    let steps = [
        &[
            "open", first, "pause", "close", "open", second, "pause", "close",
        ][..],
        &[
            "open", first, "call", "50", "close", "open", second, "call", "20", "pause",
        ],
        &["open", first, "pause", "call", "7"],
    ];
    let mut target = Process::ready(&program, &steps.concat());
    let pid = target.pid();
    let mut measuring = watch(&[]).attach(&target);
    target.go();
    target.stdout_line("ready");
    probed(&mut measuring, pid);
    // While fnpmu is stopped it cannot attach, so these calls count only if the old probes stayed.
    measuring.process.signal(Signal::STOP);
    target.go();
    target.stdout_line("ready");
    measuring.process.signal(Signal::CONT);

    fs::write(first, rebuilt).unwrap();
    measuring.process.stderr_line("debug: a rewritten file");
    target.go();
    target.stdout_line("ready");
    probed(&mut measuring, pid);
    target.finish().success();
    let report = measuring.finish().report;
    let calls: Vec<u64> = report.functions().iter().map(|row| row.calls()).collect();
    assert_eq!(calls, [57, 20], "{report}");
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn exe_misses_no_call_of_short_lives_and_returns_to_its_baseline() {
    let program = life();
    let entries = program.scratch.compile("following/entries.c", &[]);
    // The guards' program is loaded for the first process that needs it, and then stays.
    let _first = Process::ready(&program, &["pause"]);
    let measuring = watch(&["--exe", program.text()]).start();
    let pid = measuring.process.pid().to_string();
    let usage = || {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
        let targets = descriptors.filter_map(|it| fs::read_link(it.path()).ok());
        // Descriptors of files are left out, because fnpmu keeps recently probed files open for a
        // while and reads /proc now and then.
        let kept = targets.filter(|target| !target.is_absolute()).count();
        (kept, run(Command::new(&entries).arg(&pid)).success().stdout)
    };
    let baseline = usage();
    let (descriptors_at_start, _) = baseline;
    let (many, some) = (scale(2000), scale(200));
    let counts = [many, some].map(|count| count.to_string());
    let steps = [
        "children", &counts[0], "threads", &counts[0], "spawn", &counts[1],
    ];
    run(Command::new(&program).args(steps).arg(&program)).success();
    wait_until("the baseline", || (usage() == baseline).then_some(()));
    assert!(fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() < descriptors_at_start + 20);
    assert_work(&measuring.interrupt(), 2 * many + some, false);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn probes_of_single_processes_go_with_them() {
    let program = life();
    let steps = [
        "pause",
        "children",
        "1000",
        "spawn",
        "100",
        program.text(),
        "pause",
    ];
    let mut target = Process::ready(&program, &steps);
    let measuring = watch(&[]).attach(&target);
    let folder = format!("/proc/{}/fd", measuring.process.pid());
    let descriptors = || fs::read_dir(&folder).unwrap().count();
    let baseline = descriptors();
    target.go();
    target.stdout_line("ready");
    wait_until("the baseline", || (descriptors() <= baseline).then_some(()));
    target.finish().success();
    let report = measuring.finish().report;
    assert!(report.function("work").calls() <= 1100, "{report}");
    assert!(late_attaches(&report) > 0, "{report}");
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn a_forked_child_is_attached_late_and_counted_once() {
    let program = life();
    let steps = ["pause", "call", "5", "child", "pause", "call", "50"];
    let mut target = Process::ready(&program, &steps);
    let mut measuring = watch(&[]).attach(&target);
    target.go();
    probed(&mut measuring, target.stdout_line("ready"));
    target.finish().success();
    assert_work(&measuring.finish().report, 55, true);

    let alone = watch(&["--no-children"]).until_exit(Process::ready(&program, &steps));
    assert_work(&alone, 5, false);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_daemon_is_followed_through_parents_that_end_at_once() {
    let program = life();
    let mut target = Process::ready(&program, &["pause", "daemon", "pause", "call", "50"]);
    let mut measuring = watch(&[]).attach(&target);
    target.go();
    probed(&mut measuring, target.stdout_line("ready"));
    target.finish().success();
    assert_work(&measuring.finish().report, 50, true);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_shell_wrapper_is_followed_through_its_exec() {
    let program = life();
    let script = format!("exec {} call 50", program.text());
    assert_work(&watch(&[]).launch("sh", &["-c", &script]).report, 50, false);

    let script = format!("exec {} call 1", program.text());
    let exact = watch(&["--exe", program.text()]).launch("sh", &["-c", &script]);
    assert_work(&exact.report, 1, false);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_program_that_ends_before_it_is_seen_is_reported() {
    let (wrapper, program) = (compile("following/life.c", &[]), life());
    let target = Process::ready(&wrapper, &["pause", "exec", program.text(), "call", "1"]);
    let measuring = watch(&["--wait"]).attach(&target);
    measuring.process.signal(Signal::STOP);
    target.finish().success();
    measuring.process.signal(Signal::CONT);
    let outcome = measuring.finish_with(1);
    assert_eq!(outcome.report.json["late_attaches"], 1);
    outcome.output.said("ended before").said("--exe");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_exec_drops_the_calls_that_are_open() {
    let program = life();
    let stat = stat(&["work", "become"]).args(&["--exe", program.text()]);
    let steps = ["call", "2", "exec", program.text(), "call", "3"];
    let report = stat.launch(&program, &steps).report;
    assert_calls(&report, &[("work", 5), ("become", 0)]);
    let open = report.function("become");
    assert_eq!((open.dropped("unwound"), open.number("in_flight")), (1, 0));
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn old_and_new_builds_of_a_replaced_binary_count_into_one_row() {
    let scratch = Scratch::new();
    let build =
        |name, shift| scratch.compile_as(name, "following/life.c", &["@/following/work.c", shift]);
    let program = build("my server", "-DSHIFT=1");
    let builds = [build("second", "-DSHIFT=3"), build("third", "-DSHIFT=5")];
    let deleted = Process::ready(&program, &["pause", "call", "1"]);
    fs::rename(&builds[0], &program).unwrap();
    let replaced = Process::ready(&program, &["pause", "call", "10"]);
    let mut measuring = watch(&["--exe", program.text()]).start();
    fs::rename(&builds[1], &program).unwrap();
    let newest = Process::ready(&program, &["pause", "call", "100"]);
    measuring.process.stderr_line("debug: file");
    for target in [deleted, replaced, newest] {
        target.finish().success();
    }
    assert_calls(&measuring.interrupt(), &[("work", 111)]);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_binary_that_is_overwritten_in_place_loses_its_old_probes() {
    let program = life();
    let flags = ["@/following/work.c", "-DSHIFT=3", "-O0"];
    let scratch = &program.scratch;
    let new = scratch.compile_as("new", "following/life.c", &flags);
    let mut measuring = watch(&["--exe", program.text()]).start();
    run(Command::new(&program).args(["call", "1"])).success();
    run(Command::new("cp").args([&new, &program])).success();
    measuring.process.stderr_line("debug: file");
    run(Command::new(&program).args(["call", "10"])).success();
    let report = measuring.interrupt();
    assert_calls(&report, &[("work", 11)]);
    assert_eq!(report.json["skipped"], serde_json::json!([]), "{report}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_library_that_is_touched_gets_its_file_wide_probes_back() {
    let program = compile("following/life.c", &[]);
    let flags = ["-shared", "-fPIC"];
    let scratch = &program.scratch;
    let library = scratch.compile_as("libwork.so", "following/work.c", &flags);
    let steps = ["open", library.text(), "pause", "call", "50"];
    let target = Process::ready(&program, &steps);
    let file_wide = stat(&["libwork:work"]).args(&["-v", "--file-wide"]);
    let mut measuring = file_wide.attach(&target);
    run(Command::new("touch").args(["-d", "2001-01-01", library.text()])).success();
    probed(&mut measuring, target.pid());
    target.finish().success();
    assert_work(&measuring.finish().report, 50, true);
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn workers_are_measured_after_the_main_thread_has_ended() {
    let program = life();
    let target = Process::ready(&program, &["leave", "pause", "call", "50", "threads", "5"]);
    assert_calls(&watch(&[]).until_exit(target), &[("work", 55)]);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_main_thread_may_also_end_while_it_is_measured() {
    let program = life();
    let steps = [
        "pause", "call", "1", "leave", "call", "50", "threads", "500",
    ];
    let report = watch(&[]).until_exit(Process::ready(&program, &steps));
    assert_calls(&report, &[("work", 551)]);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_exec_from_another_thread_is_followed() {
    let program = life();
    let steps = ["pause", "takeover", program.text(), "pause", "call", "50"];
    let mut target = Process::ready(&program, &steps);
    let mut measuring = watch(&[]).attach(&target);
    // fnpmu is stopped, so that it first inspects the process after the exec.
    measuring.process.signal(Signal::STOP);
    target.go();
    target.stdout_line("ready");
    measuring.process.signal(Signal::CONT);
    probed(&mut measuring, target.pid());
    target.finish().success();
    assert_work(&measuring.finish().report, 50, true);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_process_without_a_main_thread_keeps_its_probes_when_a_sibling_ends() {
    let program = life();
    let steps = ["pause", "leave", "pause", "call", "50"];
    let mut target = Process::ready(&program, &steps);
    let mut measuring = watch(&[]).attach(&target);
    let sibling = Process::ready(&program, &["pause", "call", "5"]);
    target.go();
    probed(&mut measuring, target.pid());
    assert_work(&watch(&[]).until_exit(sibling), 5, false);
    target.finish().success();
    assert_calls(&measuring.finish().report, &[("work", 50)]);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn two_hundred_workers_cost_one_parse() {
    let program = life();
    let target = Process::ready(&program, &["pool", "200"]);
    let measuring = watch(&[]).attach(&target);
    target.finish().success();
    let outcome = measuring.finish();
    assert_work(&outcome.report, 200, false);
    let log = &outcome.output.stderr;
    let mut parsed: Vec<_> = log.lines().filter(|it| it.contains("parsing")).collect();
    let count = parsed.len();
    parsed.sort_unstable();
    parsed.dedup();
    assert_eq!(parsed.len(), count, "{log}");
    assert!(parsed.iter().any(|it| it.contains(program.text())), "{log}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn comm_follows_names_as_they_change() {
    let program = life();
    let name = unique_name(&program.scratch);
    let mut measuring = watch(&["--comm", &name, "--wait"]).start();
    let steps = ["call", "1", "rename", &name, "pause", "call", "50"];
    let target = Process::ready(&program, &steps);
    probed(&mut measuring, target.pid());
    run(Command::new(&program).args(["call", "1000"])).success();
    target.finish().success();
    assert_work(&measuring.interrupt(), 50, true);
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn file_wide_probes_count_every_child_and_no_stranger() {
    let LifeWithLibrary { program, library } = life_with_library();
    let children = scale(200).to_string();
    let target = Process::ready(&program, &["pause", "children", &children]);
    let stranger = Process::ready(&program, &["pause", "call", "77", "children", "9"]);
    let stat = stat(&[&format!("{}:work", library.text())]);
    let measuring = stat.args(&["--file-wide"]).attach(&target);
    stranger.finish().success();
    target.finish().success();
    assert_work(&measuring.finish().report, scale(200), false);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_process_that_execs_another_program_is_no_longer_counted() {
    let program = life_with_library().program;
    let other = program.scratch.file("other");
    run(Command::new("cp").args([program.text(), &other])).success();
    let steps = ["pause", "call", "5", "exec", &other, "call", "1000"];
    let target = Process::ready(&program, &steps);
    let measuring = watch(&["--exe", program.text()]).start();
    // While fnpmu is stopped, its probes in the library stay in place after the exec.
    measuring.process.signal(Signal::STOP);
    target.finish().success();
    measuring.process.signal(Signal::CONT);
    assert_calls(&measuring.interrupt(), &[("work", 5)]);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn overlapping_measurements_each_get_their_own_counts() {
    let program = life();
    let targets = ["5", "50"].map(|calls| Process::ready(&program, &["pause", "call", calls]));
    let both = watch(&["--exe", program.text()]).start();
    let first = watch(&[]).attach(&targets[0]);
    for target in targets {
        target.finish().success();
    }
    assert_work(&first.finish().report, 5, false);
    assert_work(&both.interrupt(), 55, false);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn overlapping_targets_of_one_daemon_each_get_their_own_counts() {
    let program = life();
    let targets = ["5", "50"].map(|calls| Process::ready(&program, &["pause", "call", calls]));
    let (file, pid) = (program.scratch.file("fnpmu.yml"), targets[0].pid());
    let configuration = format!(
        "events: [page-faults]\nmax_overhead: off\ntargets:
  - {{name: both, exe: {}, functions: [work]}}
  - {{name: first, pid: {pid}, functions: [work]}}",
        program.text()
    );
    fs::write(&file, configuration).unwrap();
    let mut serve = fnpmu(&["serve", "-I", "50ms", "--web.listen-address=127.0.0.1:0"]);
    let mut daemon = Process::spawn(serve.args(["--config.file", &file]));
    let url = daemon.stderr_line("serving http://");
    for target in targets {
        target.finish().success();
    }
    wait_until("5 calls and 55", || {
        let mut stream = TcpStream::connect(url.split('/').next()?).ok()?;
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").ok()?;
        let metrics = io::read_to_string(stream).ok()?;
        let calls = |target: &str| {
            let mut lines = metrics
                .lines()
                .filter(|it| it.starts_with("fnpmu_calls_total"));
            lines.find(|line| line.contains(target))?.rsplit(' ').next()
        };
        (calls("\"first\"")? == "5" && calls("\"both\"")? == "55").then_some(())
    });
}

#[test]
#[ignore = "needs root and guest: run cargo xtask test"]
fn all_counts_old_and_new_processes() {
    let LifeWithLibrary { program, library } = life_with_library();
    require_guest();
    let old = Process::ready(&program, &["pause", "call", "5", "children", "3"]);
    let pattern = format!("{}:work", library.text());
    let measuring = stat(&[&pattern]).args(&["--all"]).start();
    old.finish().success();
    run(Command::new(&program).args(["call", "20"])).success();
    assert_calls(&measuring.interrupt(), &[("work", 28)]);
}
