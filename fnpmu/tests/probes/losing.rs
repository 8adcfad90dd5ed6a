//! Probes that the kernel does not place, or loses, without a word: none may pass for a zero.

use std::fs;
use std::process::Command;

use procfs::process::{FDTarget, Process as Proc};
use rustix::process::Signal;

use crate::config_rig::{Daemon, stop, worker};
use crate::following::{assert_work, life, probed, unique_name, watch};
use crate::rig::{Process, Program, Report, Scratch, compile, fnpmu, get, run, wait_until};

fn spoil() -> Program {
    compile("following/spoil.c", &[])
}

/// Counts the BPF links that a process holds.
pub fn links(process: &Process) -> usize {
    let descriptors = Proc::new(process.pid() as i32).unwrap().fd().unwrap();
    let is_link =
        |target: &FDTarget| matches!(target, FDTarget::AnonInode(it) if it.contains("link"));
    descriptors
        .flatten()
        .filter(|it| is_link(&it.target))
        .count()
}

fn state(process: &Process) -> char {
    Proc::new(process.pid() as i32)
        .unwrap()
        .stat()
        .unwrap()
        .state
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn code_that_can_take_no_probe_is_refused_with_the_reason() {
    let program = spoil();
    for (step, reason) in [("copy", "runs a copy"), ("unprotect", "writable")] {
        let target = Process::ready(&program, &[step, "pause", "call"]);
        let stat = watch(&["-p", &target.pid().to_string(), "--duration", "10ms"]);
        stat.spawn().process.finish().exited_with(1).said(reason);
        target.finish().success();
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn code_that_stops_taking_probes_lowers_the_coverage() {
    let program = spoil();
    for (step, reason) in [("copy", "runs a copy"), ("unprotect", "writable")] {
        let mut target = Process::ready(&program, &["pause", "call", step, "pause", "call"]);
        let mut measuring = watch(&[]).attach(&target);
        target.go();
        measuring.process.stderr_line("debug: skipping \"work\"");
        target.finish().success();
        let report = measuring.finish().report;
        let work = report.function("work");
        assert!(
            work.calls() >= 1000 && work.json["coverage"].as_f64() < Some(1.0),
            "{work}"
        );
        assert!(report.skipped("work").contains(reason), "{report}");
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_breakpoint_that_is_dropped_with_its_page_is_placed_again() {
    let program = spoil();
    for selector in ["pid", "exe"] {
        let mut target = Process::ready(&program, &["pause", "drop", "pause", "call", "pause"]);
        let value = match selector {
            "pid" => target.pid().to_string(),
            _ => program.text().into(),
        };
        let config = format!(
            "events: page-faults\nmax_overhead: off\ntargets: [{{name: t, {selector}: {value}, functions: [work]}}]"
        );
        let mut daemon = Daemon::start(&program.scratch, &config, "50ms");
        daemon.fresh().expect("lost_probes_total", "", 0.0);
        target.go();
        target.stdout_line("ready");
        daemon.until("the loss", |it| it.total("lost_probes_total", "") == 1.0);
        let logged = daemon.process.stderr_line("warning: target");
        assert!(logged.contains("has lost the probes"), "{logged}");
        target.go();
        target.stdout_line("ready");
        let metrics = daemon.fresh();
        metrics.expect("calls_total", "", 1000.0);
        let snapshot = get(daemon.port, "/api/v1/snapshot", &[]).unwrap();
        let work = Report::parse(&snapshot);
        let work = work.function("work");
        assert!(
            work.number("probed_ns") < work.number("watched_ns"),
            "{work}"
        );
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn never_called_is_not_said_of_probes_that_came_late() {
    let program = life();
    let table = |steps: &[&str]| {
        let target = Process::ready(&program, steps);
        let pid = target.pid().to_string();
        let mut stat = Process::spawn(&mut fnpmu(&["stat", "-p", &pid, "-f", "work"]));
        stat.stderr_line("measuring");
        stat.signal(Signal::STOP);
        target.finish().success();
        stat.signal(Signal::CONT);
        let output = stat.finish().success();
        output.stdout + &output.stderr
    };
    let idle = table(&["pause"]);
    assert!(idle.contains("Never called: work."), "{idle}");
    let missed = table(&["pause", "children", "1"]);
    assert!(
        !missed.contains("Never called") && missed.contains("No call was seen"),
        "{missed}"
    );
}

#[test]
#[ignore = "needs root and gdb: run cargo xtask test"]
fn an_instruction_with_a_debuggers_breakpoint_gets_no_probe() {
    let program = spoil();
    let target = Process::ready(&program, &["pause", "call"]);
    let pid = target.pid().to_string();
    let mut gdb = Command::new("gdb");
    gdb.args([
        "-q",
        "-nx",
        "-p",
        &pid,
        "-ex",
        "set breakpoint always-inserted on",
    ]);
    let mut gdb = Process::spawn(gdb.args(["-ex", "break *work", "-ex", "echo inserted\\n"]));
    gdb.stdout_line("inserted");
    for selector in [["-p", &pid], ["--exe", program.text()]] {
        let stat = watch(&selector).args(&["--exit-probe", "ret", "--duration", "10ms"]);
        stat.spawn()
            .process
            .finish()
            .exited_with(1)
            .said("debugger");
    }
    gdb.finish().success();
    target.finish().success();
}

#[test]
#[ignore = "needs root and squashfuse: run cargo xtask test"]
fn a_program_on_a_users_fuse_mount_is_skipped_and_its_libraries_are_probed() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.file("image")).unwrap();
    scratch.compile_as("image/app", "following/life.c", &["@/following/work.c"]);
    // The mount is in a namespace of its own, and ends with the program.
    let script = "chmod 755 . && mkdir mount && mksquashfs image image.sq -quiet -no-progress
        exec 9<>/dev/fuse
        mount -i -t fuse -o fd=9,rootmode=40000,user_id=65534,group_id=65534 image mount || exit
        user='setpriv --reuid 65534 --regid 65534 --clear-groups'
        $user squashfuse -f image.sq /dev/fd/9 >/dev/null 2>&1 &
        exec 9>&-
        $user mount/app pause rename a rename b
        kill $!";
    let mut shell = Command::new("unshare");
    shell.args(["--mount", "bash", "-c", script]);
    let mut target = Process::spawn(shell.current_dir(scratch.path()));
    let pid = target.stdout_line("ready");
    let measuring = watch(&["-f", "libc:prctl", "-p", &pid, "--wait"]).start();
    target.finish().success();
    let report = measuring.finish_with(1).report;
    assert_eq!(report.function("prctl").calls(), 2, "{report}");
    assert!(report.skipped("*").contains("FUSE"), "{report}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_call_that_spans_a_stay_outside_the_selection_is_not_counted() {
    let program = compile("following/long_call.c", &[]);
    let name = unique_name(&program.scratch);
    let mut target = Process::ready(&program, &[&name]);
    let mut measuring = watch(&["--comm", &name]).start();
    let attached = links(&measuring.process);
    target.go();
    target.stdout_line("ready");
    wait_until("the probes to go", || {
        (links(&measuring.process) + 2 <= attached).then_some(())
    });
    target.go();
    probed(&mut measuring, target.pid());
    target.finish().success();
    assert_work(&measuring.interrupt(), 1, true);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn ctrl_z_takes_the_probes_off_until_fnpmu_is_continued() {
    let program = life();
    let steps = [
        "pause", "call", "5", "pause", "call", "100", "pause", "call", "50",
    ];
    let mut target = Process::ready(&program, &steps);
    let measuring = watch(&[]).attach(&target);
    let attached = links(&measuring.process);
    target.go();
    target.stdout_line("ready");
    measuring.process.signal(Signal::TSTP);
    wait_until("the stop", || {
        (state(&measuring.process) == 'T').then_some(())
    });
    assert!(links(&measuring.process) < attached);
    target.go();
    target.stdout_line("ready");
    measuring.process.signal(Signal::CONT);
    wait_until("the probes", || {
        (links(&measuring.process) >= attached).then_some(())
    });
    target.finish().success();
    let report = measuring.finish().report;
    let work = report.function("work");
    assert!(
        work.calls() == 55 && work.json["coverage"].as_f64() < Some(1.0),
        "{work}"
    );
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn a_writer_waits_until_the_probes_have_left_its_file() {
    let program = life();
    let flags = ["@/following/work.c", "-DSHIFT=3", "-O0"];
    let new = program
        .scratch
        .compile_as("new", "following/life.c", &flags);
    let old = fs::read(&program).unwrap();
    let stat = watch(&["--exe", program.text(), "-f", "become", "-f", "main"]);
    let mut measuring = stat.env("FNPMU_NO_UPROBE_MULTI", "1").start();
    measuring.process.signal(Signal::STOP);
    // Unlike `cp`, this never replaces the file.
    let script = format!("cat '{}' > '{}'", new.text(), program.text());
    let writer = Process::spawn(Command::new("sh").args(["-c", &script]));
    let waiting = format!(" {} ", writer.pid());
    wait_until("the writer to wait", || {
        assert!(
            fs::read(&program).is_ok_and(|it| it == old),
            "it was overwritten under its probes"
        );
        let locks = fs::read_to_string("/proc/locks").unwrap();
        locks
            .lines()
            .any(|it| it.contains("BREAKER") && it.contains(&waiting))
            .then_some(())
    });
    measuring.process.signal(Signal::CONT);
    writer.finish().success();
    measuring
        .process
        .stderr_line("debug: a rewritten file has lost its probes");
    measuring.process.stderr_line("debug: file");
    run(Command::new(&program).args(["call", "10"])).success();
    assert_eq!(measuring.interrupt().function("work").calls(), 10);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_budget_that_comes_by_reload_gets_small_link_sets_and_a_new_build_is_logged() {
    let scratch = Scratch::new();
    let (program, _) = worker(&scratch, 'b');
    let config = |budget| {
        let target = format!(
            "{{exe: {}, functions: [first, second, third, fourth]}}",
            program.text()
        );
        format!(
            "events: page-faults\nmax_overhead: {budget}\nmax_host_overhead: off\ntargets: [{target}]"
        )
    };
    let mut daemon = Daemon::start(&scratch, &config("off"), "50ms");
    let mut target = Process::ready(&program, &["1"]);
    target.go();
    let whole = links(&daemon.process);
    daemon.reload(&config("50%"));
    wait_until("a set for each function", || {
        (links(&daemon.process) > whole + 2).then_some(())
    });
    let rounds = stop(&mut target);
    daemon
        .fresh()
        .expect("calls_total", "function=second", rounds);

    let rebuilt = scratch.compile_as("rebuilt", "config/worker.c", &["-O1"]);
    fs::rename(&rebuilt, &program).unwrap();
    run(Command::new(&program).args(["1", "1"])).success();
    let logged = daemon.process.stderr_line("note: target");
    assert!(logged.contains("new build"), "{logged}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_function_that_another_library_stands_in_for_names_that_library() {
    let program = life();
    let (scratch, library) = (&program.scratch, ["-shared", "-fPIC"]);
    let allocator = scratch.compile_as("liballoc.so", "following/allocator.c", &library);
    let notes = |patterns: &[&str]| {
        let mut command = Command::new(&program);
        let mut target = Process::spawn(command.arg("pause").env("LD_PRELOAD", allocator.text()));
        target.stdout_line("ready");
        let report = watch(patterns).until_exit(target);
        let rows = report.functions();
        let libc = rows
            .iter()
            .find(|it| it.text("object").ends_with("libc.so.6"));
        libc.unwrap().json["notes"].to_string()
    };
    let alone = notes(&["-f", "libc:malloc"]);
    assert!(alone.contains("select liballoc.so:malloc"), "{alone}");
    let both = notes(&["-f", "malloc"]);
    assert!(!both.contains("liballoc"), "{both}");
}
