//! Known answers from real probes, with events that need no PMU.

use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use crate::rig::{Process, Row, Stat, assert_near, compile, in_guest, require_guest, scale};

const FAULTS: &str = "page-faults";
const TOLERANCE: f64 = 0.001;
/// A process's first probed call also faults in the kernel's page for stepping.
const FIRST_FAULTS: f64 = 2.0;

#[track_caller]
fn assert_sum(found: u64, expected: u64, row: Row) {
    let share = TOLERANCE.max(FIRST_FAULTS / expected as f64);
    assert_near(found as f64, expected as f64, share, row);
}

/// Asserts that every call is counted, and that those with their events have the known answer.
#[track_caller]
fn assert_faults(row: Row, calls: u64, per_call: u64) {
    let faults = row.event(FAULTS);
    assert_eq!(row.calls(), calls, "{row}");
    assert_sum(faults.total, faults.calls * per_call, row);
}

/// Asserts that at most `allowed` calls lost their events, each with a reason. The guests' kernels
/// show BPF every context switch, so there none may be missed.
#[track_caller]
fn assert_without_events(row: Row, allowed: u64) {
    let lost = row.calls() - row.event(FAULTS).calls;
    let missed = row.dropped("missed_switch");
    assert_eq!(lost, missed + row.dropped("counter_read"), "{row}");
    assert!(lost <= allowed, "{row}");
    assert!(missed == 0 || !in_guest(), "{row}");
}

/// Asserts that all but 0.1% of the calls have their events.
#[track_caller]
fn assert_events_kept(row: Row) {
    assert_without_events(row, (row.calls() as f64 * TOLERANCE) as u64);
}

fn eight_threads(stat: Stat, born: &str, calls_each: u64) {
    let program = compile("counting/threads.c", &[]);
    let target = Process::ready(&program, &[born, &calls_each.to_string()]);
    let pid = u64::from(target.pid());
    let events = "page-faults,context-switches,cpu-migrations";
    let stat = stat.args(&["-f", "work", "-e", events, "--per-thread"]);
    let report = stat.until_exit(target);

    let work = report.function("work");
    assert_eq!(work.calls(), 8 * calls_each, "{work}");
    assert_eq!(work.threads().len(), 8, "{work}");
    for thread in work.threads() {
        let number: u64 = thread.text("name")["worker-".len()..].parse().unwrap();
        assert_eq!(thread.number("pid"), pid);
        assert_faults(thread, calls_each, 2 + number % 4);
        // The workload did what makes this hard. A sleep can be over before it begins.
        assert!(thread.event("context-switches").total >= calls_each / 32);
        if thread::available_parallelism().unwrap().get() > 1 {
            assert!(thread.event("cpu-migrations").total >= calls_each / 40);
        }
    }
    assert_events_kept(work);
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn threads_that_sleep_and_migrate_keep_their_own_counts() {
    eight_threads(Stat::new(&[]), "early", scale(500_000) / 8);
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn threads_born_after_attaching_count() {
    eight_threads(Stat::new(&["--exit-probe", "ret"]), "late", 2000);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn perf_event_uprobes_give_the_same_counts() {
    let stat = Stat::new(&[]).env("FNPMU_NO_UPROBE_MULTI", "1");
    eight_threads(stat, "early", 10_000);
}

fn nested(stat: Stat, exit_probe: &str) {
    let program = compile("counting/nested.c", &[]);
    let stat = stat.args(&["-f", "outer", "-f", "inner", "-e", FAULTS]);
    let stat = stat.args(&["--exit-probe", exit_probe]);
    let report = stat.launch(&program, &["2000"]).report;
    for (name, calls, total, own) in [("outer", 2000, 13, 3), ("inner", 4000, 5, 5)] {
        let row = report.function(name);
        assert_eq!(row.text("exit_probe"), exit_probe.replace("auto", "ret"));
        assert_faults(row, calls, total);
        assert_events_kept(row);
        assert_sum(row.event(FAULTS).own, row.event(FAULTS).calls * own, row);
    }
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn nested_calls_have_total_and_self() {
    for exit_probe in ["auto", "ret", "uretprobe"] {
        nested(Stat::new(&[]), exit_probe);
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn nested_calls_have_total_and_self_with_perf_event_uprobes() {
    for exit_probe in ["auto", "uretprobe"] {
        nested(Stat::new(&[]).env("FNPMU_NO_UPROBE_MULTI", "1"), exit_probe);
    }
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn recursion_is_added_once() {
    let program = compile("counting/recursion.c", &[]);
    // The kernel keeps at most 64 pending uretprobes.
    for (depth, exit_probe) in [(10, "uretprobe"), (200, "auto")] {
        let calls = scale(200_000);
        let args = [depth, calls / depth].map(|number| number.to_string());
        let target = Process::ready(&program, &[&args[0], &args[1]]);
        let stat = Stat::new(&["-f", "descend", "-e", FAULTS, "--exit-probe", exit_probe]);
        let report = stat.until_exit(target);
        let row = report.function("descend");
        let faults = row.event(FAULTS);
        assert_eq!((row.calls(), row.number("in_flight")), (calls, 0), "{row}");
        // One missed switch takes the events of a whole descent.
        assert_without_events(row, 2 * depth);
        assert_sum(faults.total, faults.calls, row);
        assert_sum(faults.own, faults.calls, row);
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn calls_past_the_greatest_depth_are_counted_as_drops() {
    let program = compile("counting/recursion.c", &[]);
    let target = Process::ready(&program, &["1100", "5"]);
    let report = Stat::new(&["-f", "descend", "-e", FAULTS]).until_exit(target);
    let row = report.function("descend");
    assert_eq!(row.calls(), 5 * 1024, "{row}");
    assert_eq!(row.dropped("too_deep"), 5 * 76, "{row}");
    assert_sum(row.event(FAULTS).total, 5 * 1100, row);
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn calls_open_at_either_end_are_not_calls() {
    let program = compile("counting/midcall.c", &[]);
    // A uretprobe never sees the return of a call that it did not see begin.
    for (exit_probe, lone_exits) in [("ret", 1), ("uretprobe", 0)] {
        let mut target = Process::ready(&program, &[]);
        let stat = Stat::new(&["-f", "pausing", "-e", FAULTS, "--exit-probe", exit_probe]);
        let measuring = stat.attach(&target);
        target.go();
        target.stdout_line("inside");
        let report = measuring.interrupt();
        target.finish().success();
        let row = report.function("pausing");
        assert_faults(row, 10, 3);
        assert_events_kept(row);
        assert_eq!(row.number("in_flight"), 1, "{row}");
        assert_eq!(row.dropped("no_entry"), lone_exits, "{row}");
    }
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn short_lived_threads_all_count() {
    let (program, threads) = (compile("counting/churn.c", &[]), scale(100_000));
    let target = Process::ready(&program, &[&threads.to_string()]);
    let report = Stat::new(&["-f", "visit", "-e", FAULTS]).until_exit(target);
    assert_faults(report.function("visit"), threads, 1);
    assert_events_kept(report.function("visit"));
}

/// Both kinds are in a PIE, whose address no other process shares.
#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn watchpoints_count_the_stores_inside_a_function() {
    stores_are_counted("-fno-omit-frame-pointer");
}

/// Not in the guests: under QEMU's x86 emulation, a single step repeats the last watchpoint hit.
#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_stepped_entry_adds_no_watchpoint_hit() {
    stores_are_counted("-fomit-frame-pointer");
}

fn stores_are_counted(frame: &str) {
    let program = compile("counting/stores.c", &["-fPIE", "-pie", frame]);
    let calls = "250";
    let stat = Stat::new(&["-f", "update", "-e", "mem:hits:w"]);
    let by_symbol = stat.launch(&program, &[calls]).report;

    let mut target = Process::spawn(Command::new(&program).arg(calls));
    let event = format!("mem:{}/8:w", target.stdout_line("address"));
    let by_address = Stat::new(&["-f", "update", "-e", &event]).until_exit(target);

    for report in [by_symbol, by_address] {
        let row = report.function("update");
        let stores = row.event(report.json["events"][0]["name"].as_str().unwrap());
        assert_eq!(row.calls(), 1000, "{row}");
        assert_eq!(stores.calls + row.dropped("missed_switch"), 1000, "{row}");
        assert!(stores.calls >= 990, "{row}");
        assert_eq!(stores.total, 7 * stores.calls, "{row}");
    }
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn cpu_time_leaves_out_sleep_and_preemption() {
    let program = compile("counting/clocks.c", &[]);
    let stat = Stat::new(&["-f", "naps", "-f", "spins", "-e", "cs,cpu-clock"]);
    let report = stat.launch(&program, &[]).report;
    let milliseconds = |row: Row, clock: &str| {
        let sum = |field: &str| row.json[clock][field].as_f64().unwrap();
        sum("total") / sum("calls") / 1e6
    };

    let naps = report.function("naps");
    assert_eq!(naps.calls(), 10);
    assert!(naps.event("context-switches").per_call() >= 3.0, "{naps}");
    assert!(milliseconds(naps, "wall") >= 30.0, "{naps}");
    let on_cpu = milliseconds(naps, "cpu") / milliseconds(naps, "wall");
    assert!(on_cpu > 0.0 && on_cpu < 0.5, "{naps}");

    // The thread's own clock leaves out what a hypervisor takes, so it is only a lower bound.
    let spins = report.function("spins");
    let cpu = milliseconds(spins, "cpu");
    assert!(cpu >= 19.0, "{spins}");
    assert!(milliseconds(spins, "wall") >= 2.0 * cpu, "{spins}");
    assert_near(spins.event("cpu-clock").per_call() / 1e6, cpu, 0.02, spins);
}

#[test]
#[ignore = "needs root and guest: run cargo xtask test"]
fn a_cpu_that_goes_offline_and_returns_counts_again() {
    let program = compile("counting/rounds.c", &[]);
    require_guest();
    let set_online = |state| fs::write("/sys/devices/system/cpu/cpu1/online", state).unwrap();
    let mut target = Process::ready(&program, &["1", "0", "1", "1"]);
    let measuring = Stat::new(&["-f", "touch", "-e", FAULTS]).attach(&target);
    let mut round = || {
        target.go();
        target.stdout_line("done");
    };
    round();
    set_online("0");
    round();
    set_online("1");
    // Its counter may still be missing in this round, but not after a few checks.
    round();
    thread::sleep(Duration::from_secs(4));
    round();

    let report = measuring.interrupt();
    let row = report.function("touch");
    let faults = row.event(FAULTS);
    assert_eq!(row.calls(), 4000, "{row}");
    assert!(faults.calls >= 3000, "{row}");
    assert_sum(faults.total, 4 * faults.calls, row);
}
