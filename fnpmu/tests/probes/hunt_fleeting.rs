//! `fnpmu hunt`, on work that is over before its samples are read.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::hunt::leader;
use crate::rig::{Process, Report, assert_near, compile, fnpmu, run, wait_until};

/// Returns a `hunt` command that samples until it is interrupted.
fn hunt(selector: &[&str]) -> Command {
    let mut command = fnpmu(&["hunt", "--json", "--sample", "1h"]);
    command.args(selector);
    command
}

/// Samples the page faults of `work`. fnpmu is stopped meanwhile, so it reads the samples only
/// after the work is over.
pub fn hunt_afterwards(selector: &[&str], work: impl FnOnce()) -> Report {
    let mut hunting = Process::spawn(hunt(selector).args(["-e", "page-faults"]));
    hunting.stderr_line("sampling");
    hunting.signal(Signal::STOP);
    let process = procfs::process::Process::new(hunting.pid() as i32).unwrap();
    let is_stopped = || (process.stat().unwrap().state == 'T').then_some(());
    wait_until("the hunt to stop", is_stopped);
    work();
    hunting.signal(Signal::INT);
    hunting.signal(Signal::CONT);
    Report::parse(&hunting.finish().success().stdout)
}

fn faults_of(mut target: Process) -> Report {
    hunt_afterwards(&["-p", &target.pid().to_string(), "-n", "2"], || {
        target.go();
        target.stdout_line("done");
    })
}

fn share(part: &Value) -> f64 {
    part["share"].as_f64().unwrap()
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_library_keeps_its_names_and_lines_when_another_takes_its_place() {
    let program = compile("hunt/fleeting.c", &[]);
    let [first, second] = ["first", "second"].map(|name| {
        let flags = ["-g", "-shared", "-fPIC", &format!("-DLIBRARY={name}")];
        let scratch = &program.scratch;
        scratch.compile_as(&format!("lib{name}.so"), "hunt/fleeting.c", &flags)
    });
    let steps = ["load", first.text(), second.text()];
    let report = faults_of(Process::ready(&program, &steps));

    let line_of = |source: &str, text| 1 + source.lines().position(|it| it.contains(text)).unwrap();
    let store = line_of(include_str!("../programs/rig.h"), "pages[page * PAGE] = 1");
    let call = line_of(include_str!("../programs/hunt/fleeting.c"), "calling line");
    for (name, library) in [("first", first), ("second", second)] {
        let row = report.function(name);
        assert_eq!(row.text("object"), library.text());
        let place = &row.json["sampled"]["lines"][0];
        let is_at = |field: &str, end: String| place[field].as_str().unwrap().ends_with(&end);
        assert!(is_at("location", format!("/rig.h:{store}")), "{row}");
        assert!(
            is_at("inlined_from", format!("/fleeting.c:{call}")),
            "{row}"
        );
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn samples_that_overflow_the_buffer_are_reported_as_lost() {
    let program = compile("hunt/fleeting.c", &[]);
    let report = faults_of(Process::ready(&program, &["flood"]));
    let sampling = &report.json["sampling"];
    let (total, lost) = (&sampling["total"], &sampling["remainder"][0]);
    assert_near(total.as_f64().unwrap(), 100_000.0, 0.001, &report);
    assert_eq!(lost["kind"], "lost", "{report}");
    assert_near(
        share(leader(&report).json) + share(lost),
        1.0,
        0.001,
        &report,
    );
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_clock_sees_short_threads_and_the_one_that_starts_them() {
    let report = hunt_short_threads("cpu-clock");
    assert_eq!(leader(&report).text("function"), "brief", "{report}");
    // The true shares are 0.7 and 0.3, less the time that it takes to start the threads.
    let shares = ["brief", "steady"].map(|name| share(report.function(name).json));
    assert!((0.3..0.72).contains(&shares[0]), "{report}");
    assert!((0.17..0.35).contains(&shares[1]), "{report}");
}

/// Before Linux 6.2, hardware events have a context of their own. QEMU's samples come too late to
/// show a function. But a short thread ends before its first sample, so only the starter's 30% of
/// the events may have any.
#[test]
#[ignore = "needs root, emulated-pmu and linux-6.1: run cargo xtask test"]
fn short_threads_do_not_take_over_their_starters_hardware_event() {
    let report = hunt_short_threads("instructions");
    let sampling = &report.json["sampling"];
    assert_eq!(sampling["event"], "instructions:u", "{report}");
    let remainder = sampling["remainder"].as_array().unwrap().iter();
    let unsampled = remainder.filter(|part| part["kind"] == "unsampled");
    assert_near(unsampled.map(share).sum(), 0.7, 0.1, &report);
}

fn hunt_short_threads(event: &str) -> Report {
    let program = compile("hunt/fleeting.c", &[]);
    let mut target = Process::ready(&program, &["threads"]);
    let pid = target.pid();
    let mut hunting =
        Process::spawn(hunt(&["-p", &pid.to_string()]).args(["-e", event, "-n", "2"]));
    hunting.stderr_line("sampling");
    target.go();
    let process = procfs::process::Process::new(pid as i32).unwrap();
    let has_worked =
        || (process.stat().unwrap().utime >= procfs::ticks_per_second() / 2).then_some(());
    wait_until("half a second of work", has_worked);
    Report::parse(&hunting.interrupt().success().stdout)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_hunt_that_finds_nothing_leaves_every_configuration_as_it_was() {
    let program = compile("hunt/fleeting.c", &[]);
    let idle = Process::ready(&program, &["load"]);
    let file = program.scratch.file("fnpmu.yml");
    let hunt = |flags: &[&str]| {
        let mut command = hunt(&["-p", &idle.pid().to_string(), "--emit-config", &file]);
        run(command
            .args(["--duration", "1ms", "-e", "major-faults"])
            .args(flags))
    };
    hunt(&[])
        .exited_with(1)
        .said("no configuration was written");
    assert!(!fs::exists(&file).unwrap());
    hunt(&["-o", &file])
        .exited_with(2)
        .said("also the file of -o");
    for text in ["targets: []\n", "# Written by `fnpmu hunt`.\n"] {
        fs::write(&file, text).unwrap();
        hunt(&[]).exited_with(2);
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
    }
}
