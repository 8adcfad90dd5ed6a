//! `--off-cpu` says why a call waited.

use std::sync::Mutex;

use serde_json::Value;

use crate::rig::{Outcome, Process, Report, Row, Stat, compile, fnpmu, in_guest, run};

/// Held while `waits.c` runs, whose real-time neighbour would take the CPU from another copy of it.
static ALONE: Mutex<()> = Mutex::new(());

fn stat(functions: &[&str]) -> Stat {
    crate::copies::stat(functions).args(&["--off-cpu", "--slowest"])
}

/// The slowest calls in the order in which they were made, each with its number. Some kernels hide
/// some switches from BPF, and a call with one of those has no times but its wall time.
fn measured_calls(row: Row<'_>) -> Vec<(usize, &Value)> {
    let mut calls = Vec::from_iter(row.json["slowest"].as_array().unwrap());
    calls.sort_by_key(|call| call["started"].as_str());
    let calls = calls.into_iter().enumerate();
    let measured = Vec::from_iter(calls.filter(|(_, call)| !call["cpu_ns"].is_null()));
    assert!(!measured.is_empty(), "{row}");
    measured
}

fn frames(wait: &Value) -> Vec<&str> {
    let frames = wait["stack"].as_array().unwrap().iter();
    frames.map(|it| it.as_str().unwrap()).collect()
}

/// Whether `call` fits the blocked, runnable and running times that the program has `printed`.
fn kernel_agrees(call: &Value, printed: &str, is_for_disk: bool) -> bool {
    let own = Vec::from_iter(
        printed
            .split_whitespace()
            .map(|it| it.parse::<f64>().unwrap()),
    );
    let [wall, cpu] = ["wall_ns", "cpu_ns"].map(|it| call[it].as_f64().unwrap());
    // The scheduler reads its clock before a wake-up, and not again for a switch that this causes
    // (`rq_clock_skip_update` in `wakeup_preempt`). So it has the end of such a wait as running.
    // While a hypervisor serves the disk, our CPU time is no measure of the rest.
    let unseen = (own[2] - if is_for_disk { 0.0 } else { cpu }).max(0.0);
    // The program has what a hypervisor has taken from its CPU time as blocked.
    let (blocked, runnable) = ((own[0] - cpu, own[0] + unseen), (own[1], own[1] + unseen));
    let is_near = |field: &str, (least, most): (f64, f64)| {
        let (ours, slack) = (call["events"][field].as_f64().unwrap(), 0.05 * wall);
        (least - slack..=most + slack).contains(&ours)
    };
    is_near("blocked_ns", blocked) && is_near("runnable_ns", runnable)
}

/// The scheduler and the hooks read the clock a moment apart. If a hypervisor stops the CPU in that
/// moment, they put the pause into different states. That hits single calls, so most must agree.
fn assert_kernel_agrees(report: &Report, name: &str, printed: &str) {
    let lines = Vec::from_iter(printed.lines().filter_map(|it| it.strip_prefix(name)));
    let calls = measured_calls(report.function(name));
    let differs =
        |(number, call): &&(usize, &Value)| !kernel_agrees(call, lines[*number], is_for_disk(name));
    let differing = Vec::from_iter(calls.iter().filter(differs));
    assert!(
        2 * differing.len() < calls.len(),
        "{name}: {differing:?} against {lines:?}"
    );
}

fn is_for_disk(name: &str) -> bool {
    matches!(name, "syncs" | "faults")
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn each_kind_of_wait_gets_its_cause_and_the_kernels_own_times() {
    let _alone = ALONE.lock();
    let program = compile("waits/waits.c", &["-fomit-frame-pointer"]);
    let mut causes = vec![
        ("sleeps", "blocked", Some("clock_nanosleep")),
        ("locks", "blocked", Some("futex")),
        ("spins", "runnable", None),
    ];
    // A guest has no disk, and elsewhere the folder for temporary files may be in memory.
    let folder = (!in_guest()).then(|| tempfile::tempdir_in("/var/tmp").unwrap());
    let file = folder.as_ref().map(|it| it.path().join("data"));
    if file.is_some() {
        causes.extend([
            ("syncs", "blocked", Some("fsync")),
            ("faults", "blocked", None),
        ]);
    }
    let mut target = Process::ready(
        &program,
        &Vec::from_iter(file.iter().flat_map(|it| it.to_str())),
    );
    let names = Vec::from_iter(causes.iter().map(|it| it.0).chain(["doze", "naps"]));
    let measuring = stat(&names).attach(&target);
    target.go();
    let printed = target.finish().success().stdout;
    let Outcome { report, .. } = measuring.finish();

    for (name, state, syscall) in causes {
        let row = report.function(name);
        let [wall, cpu, blocked, runnable] = ["wall_ns", "cpu_ns", "blocked_ns", "runnable_ns"];
        if row.dropped("missed_switch") == 0 {
            let parts = [cpu, blocked, runnable].map(|it| row.number(it));
            assert_eq!(parts.iter().sum::<u64>(), row.number(wall), "{row}");
        }
        assert_kernel_agrees(&report, name, &printed);
        let calls = measured_calls(row);
        // A virtual disk can answer before the thread sleeps, or sooner than it gets its CPU back.
        let mut states = calls
            .iter()
            .map(|it| it.1["longest_wait"]["state"] == state);
        let is_right = match is_for_disk(name) {
            true => states.any(|it| it),
            false => states.all(|it| it),
        };
        assert!(is_right, "{row}");
        for (_, call) in calls {
            let wait = &call["longest_wait"];
            if call["context_switches"] == 0 {
                assert!(wait.is_null(), "{call}");
                continue;
            }
            let cause = (wait["syscall"].as_str(), wait["page_fault"] == true);
            let is_faulting = name == "faults";
            // Between two faults it may be preempted in its own code.
            let is_preempted = is_faulting && wait["state"] == "runnable";
            assert!(cause == (syscall, is_faulting) || is_preempted, "{call}");
            let frames = frames(wait);
            assert_eq!(frames[0], "_start", "{call}");
            assert!(
                frames.contains(&name) && !frames.contains(&"doze"),
                "{call}"
            );
        }
    }
    assert_kernel_agrees(&report, "naps", &printed);
    for (_, call) in measured_calls(report.function("doze")) {
        assert!(frames(&call["longest_wait"]).contains(&"doze"), "{call}");
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn waits_reach_the_table_recordings_and_diff() {
    let _alone = ALONE.lock();
    let program = compile("waits/waits.c", &[]);
    let recording = program.scratch.file("waits.rec");
    let flags = [
        "-f",
        "locks",
        "-f",
        "spins",
        "--off-cpu",
        "--slowest",
        "-e",
        "page-faults",
    ];
    run(fnpmu(&["record", "-o", &recording])
        .args(flags)
        .args(["--", program.text()]))
    .success();
    let table = run(&mut fnpmu(&["report", &recording])).success().stdout;
    for text in [
        "blocked  runnable",
        "blocked in futex",
        "← locks",
        "runnable, waiting for a CPU",
    ] {
        assert!(table.contains(text), "{text}: {table}");
    }
    let diff = run(&mut fnpmu(&["diff", &recording, &recording]))
        .success()
        .stdout;
    assert!(
        diff.contains("blocked_ns") && diff.contains("runnable_ns"),
        "{diff}"
    );
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_two_times_need_room_among_the_events() {
    let events = "page-faults,minor-faults,major-faults,cpu-clock,task-clock,cs,migrations";
    let mut stat = fnpmu(&[
        "stat",
        "-f",
        "libc:malloc",
        "--off-cpu",
        "-e",
        events,
        "--",
        "true",
    ]);
    run(&mut stat).exited_with(2).said("there is room for 6");
}

#[test]
#[ignore = "needs root, x86 and linux-6.1: run cargo xtask test"]
fn the_oldest_kernel_tells_the_causes_too() {
    each_kind_of_wait_gets_its_cause_and_the_kernels_own_times();
}
