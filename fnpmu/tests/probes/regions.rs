//! Regions between lines, markers and offsets, in optimised programs with several threads.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::config_rig::Daemon;
use crate::rig::{Finished, Process, Program, Report, Stat, assert_near, compile, fnpmu, run};

const LINES: &str = include_str!("../programs/regions/lines.c");
/// Calls of `work`, over all threads.
const ROUNDS: u64 = 600;

fn line_in(source: &str, word: &str) -> usize {
    let tag = format!("[{word}]");
    1 + source.lines().position(|line| line.contains(&tag)).unwrap()
}

fn lines(name: &str, from: &str, to: &str) -> String {
    let (from, to) = (line_in(LINES, from), line_in(LINES, to));
    format!("--region={name}=lines.c:{from}..lines.c:{to}")
}

fn stat(regions: &[impl AsRef<str>]) -> Stat {
    let regions: Vec<&str> = regions.iter().map(AsRef::as_ref).collect();
    Stat::new(&["-e", "page-faults"]).args(&regions)
}

fn list(program: &Program, args: &[&str]) -> Finished {
    run(fnpmu(&["list", program.text()]).args(args))
}

fn listed(program: &Program, args: &[&str]) -> Value {
    let output = list(program, &[args, &["--json"]].concat()).success();
    serde_json::from_str(&output.stdout).unwrap()
}

/// `faults` are those of all passes together.
#[track_caller]
fn assert_passes(report: &Report, name: &str, passes: u64, faults: u64) {
    let row = report.function(name);
    let count = row.event("page-faults");
    assert_eq!(row.calls(), passes, "{row}");
    // A pass in which a context switch went unseen has no events. None has more than 10 faults.
    let unseen = passes - count.calls;
    assert!(unseen <= passes / 50, "{row}");
    // Each thread can fault on the page that the kernel maps for the first step in a process.
    assert!(
        (count.total.saturating_sub(3)..=count.total + 10 * unseen).contains(&faults),
        "{faults}: {row}"
    );
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn lines_count_once_in_loops_copies_and_inlined_code() {
    for flags in [
        &["-g"][..],
        &["-g", "-O0"],
        &["-gdwarf-4", "-Os", "-no-pie"],
    ] {
        let program = compile("regions/lines.c", flags);
        let regions = [
            lines("one", "straight", "around"),
            lines("around", "around", "after"),
            lines("rest", "straight", "brace"),
            lines("loop", "for", "looped"),
            lines("body", "body", "second"),
            lines("copies", "copied", "copied too"),
            format!("--region=lookup=lines.c:{}..end", line_in(LINES, "lookup")),
        ];
        let report = stat(&regions)
            .args(&["--per-thread", "-f", "straight"])
            .until_exit(Process::ready(&program, &[]));
        for (name, passes, faults) in [
            ("one", 1, 2),
            ("around", 1, 3),
            ("rest", 1, 9),
            ("straight", 1, 10),
            ("loop", 1, 10),
            ("body", 5, 5),
            ("copies", 4, 4),
            ("lookup", 2, 5),
        ] {
            assert_passes(&report, name, passes * ROUNDS, faults * ROUNDS);
            let row = report.function(name);
            assert_eq!(
                row.dropped("unwound") + row.dropped("no_entry"),
                0,
                "{flags:?} {row}"
            );
            let threads: Vec<_> = row.threads().iter().map(|it| it.calls()).collect();
            assert_eq!(threads, [passes * ROUNDS / 3; 3], "{row}");
        }
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_pass_that_never_ends_is_a_drop_with_a_note() {
    let program = compile("regions/lines.c", &["-g"]);
    let regions = [
        lines("try", "try", "succeed"),
        lines("last", "body", "looped"),
    ];
    let report = stat(&regions).launch(&program, &[]).report;
    for (name, passes, faults, drops, note) in [
        ("try", 450, 900, 150, "can return before it reaches"),
        (
            "last",
            ROUNDS,
            2 * ROUNDS,
            4 * ROUNDS,
            "can be reached again",
        ),
    ] {
        assert_passes(&report, name, passes, faults);
        let row = report.function(name);
        assert_eq!(row.dropped("unwound"), drops, "{row}");
        assert!(row.json["notes"].to_string().contains(note), "{row}");
    }
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn markers_semaphores_and_lines() {
    let program = compile("regions/markers.c", &["-g", "-DMOVED=\"4096\""]);
    let parse = line_in(include_str!("../programs/regions/markers.c"), "parse");
    let regions = [
        "--region=request=usdt:app:begin..usdt:app:done",
        "--region=send=usdt:guarded:send..usdt:guarded:sent",
        "--region=usdt:app:*",
        &format!("--region=parse=markers.c:{parse}..usdt:app:parsed"),
    ];
    for stat in [
        stat(&regions),
        stat(&regions).env("FNPMU_NO_UPROBE_MULTI", "1"),
    ] {
        let mut target = Process::ready(&program, &[]);
        let measuring = stat.attach(&target);
        target.go();
        target.stdout_line("done");
        let report = measuring.interrupt();
        // Raised by each of its two markers while they were probed, and lowered again.
        assert!(target.finish().success().stdout.contains("semaphore 2 0"));
        for (name, passes, faults) in [
            ("request", ROUNDS, 3 * ROUNDS + 5 * 150),
            ("send", ROUNDS, ROUNDS),
            ("parse", ROUNDS, 2 * ROUNDS),
            ("begin..parsed", ROUNDS, 2 * ROUNDS),
            ("parsed..loaded", 150, 5 * 150),
            ("loaded..done", 150, 150),
            ("parsed..done", 450, 450),
        ] {
            assert_passes(&report, name, passes, faults);
        }
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn offsets_that_list_shows_measure_the_same_without_dwarf() {
    let program = compile("regions/lines.c", &["-g"]);
    let rows = listed(&program, &[&lines("r", "around", "after")]);
    let [from, to] = [0, 1].map(|end| rows[0]["sites"][end]["place"].as_str().unwrap());
    run(Command::new("strip").args(["-g", program.text()])).success();
    let report = stat(&[format!("--region=r={from}..{to}")])
        .launch(&program, &[])
        .report;
    assert_passes(&report, "r", ROUNDS, 3 * ROUNDS);
}

#[test]
#[ignore = "needs root and go: run cargo xtask test"]
fn lines_of_go_follow_the_goroutine() {
    let source = include_str!("../programs/regions/routines.go");
    let [work, from, to] = ["work", "from", "to"].map(|word| line_in(source, word));
    let regions = [
        format!("--region=line=routines.go:{from}..{to}"),
        format!("--region=head=routines.go:{work}..{from}"),
    ];
    let report = stat(&regions)
        .launch(compile("regions/routines.go", &[]), &[])
        .report;
    for (name, faults) in [("line", 3.0), ("head", 1.0)] {
        let row = report.function(name);
        assert_eq!((row.calls(), row.dropped("unwound")), (400, 0), "{row}");
        assert_near(row.event("page-faults").per_call(), faults, 0.05, row);
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_inlined_rust_function_is_measured() {
    let program = compile("regions/inlined.rs", &["-g"]);
    let report = stat(&["--function=inlined::lookup"])
        .launch(&program, &[])
        .report;
    assert_passes(&report, "inlined::lookup", 200, 400);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_region_that_matches_nothing_is_like_such_a_pattern() {
    let program = compile("regions/lines.c", &["-g"]);
    let regions = [
        lines("gone", "comment", "after"),
        lines("one", "straight", "around"),
    ];
    let target = Process::ready(&program, &[]);
    let mut at_once = fnpmu(&["stat", "-p", &target.pid().to_string(), &regions[0]]);
    run(&mut at_once).exited_with(1).said("has no code");
    let outcome = stat(&regions)
        .args(&["--", program.text()])
        .spawn()
        .finish_with(1);
    assert_passes(&outcome.report, "one", ROUNDS, 2 * ROUNDS);
    outcome.output.said("has no code");
}

/// lld lets the semaphores share a page of the file with data that is made read-only.
#[test]
#[ignore = "needs root and lld: run cargo xtask test"]
fn a_semaphore_is_raised_only_where_the_program_reads_it() {
    let program = compile(
        "regions/markers.c",
        &["-B/usr/lib/llvm-22/bin", "-fuse-ld=lld"],
    );
    let region = "--region=send=usdt:guarded:send..usdt:guarded:sent";
    assert_passes(
        &stat(&[region]).launch(&program, &[]).report,
        "send",
        ROUNDS,
        ROUNDS,
    );
}

#[test]
#[ignore = "needs root and lld: run cargo xtask test"]
fn the_right_semaphore_is_raised_after_exec_and_dlopen_and_lowered_at_the_end() {
    let flags = ["-B/usr/lib/llvm-22/bin", "-fuse-ld=lld"];
    let program = compile("regions/semaphores.c", &flags);
    let flags = [&flags[..], &["-shared", "-fPIC"]].concat();
    let library = (program.scratch).compile_as("again.so", "regions/semaphores.c", &flags);
    let region = "--region=send=usdt:guarded:send..usdt:guarded:sent";
    for (argument, loads) in [("exec", 1), (library.text(), 2)] {
        let mut target = Process::ready(&program, &[argument]);
        let pid = target.pid().to_string();
        let selector = match loads {
            1 => ["--exe", program.text()],
            _ => ["-p", &pid],
        };
        let mut measuring = stat(&[region, "-v"]).args(&selector).start();
        for _ in 0..loads {
            target.go();
            target.stdout_line("ready");
            // A process that is inspected while it still loads gets its semaphores only later.
            let notice = format!("debug: process {pid} has had a marker's semaphore raised");
            measuring.process.stderr_line(&notice);
        }
        target.go();
        target.stdout_line("done");
        let report = measuring.interrupt();
        let passes: u64 = report.functions().iter().map(|row| row.calls()).sum();
        assert_eq!(passes, 100 * (1 + loads), "{report}");
        let output = target.finish().success().stdout;
        assert!(output.ends_with("semaphore 0\n"), "{output}");
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_daemon_exports_regions_and_takes_new_ones_at_a_reload() {
    let program = compile("regions/markers.c", &[]);
    let config = |regions: &str| {
        let target = format!("- exe: {}\n  regions: [{regions}]", program.text());
        format!("events: page-faults\nmax_overhead: off\ntargets:\n{target}\n")
    };
    let first = config("'gone=usdt:app:gone..usdt:app:done'");
    let mut daemon = Daemon::start(&program.scratch, &first, "50ms");
    daemon.fresh().expect("pattern_matches", "", 0.0);
    daemon.reload(&config("'send=usdt:guarded:send..usdt:guarded:sent'"));
    Process::ready(&program, &[]).finish().success();
    let metrics = daemon.fresh();
    metrics.expect("pattern_matches", "", 1.0);
    metrics.expect("calls_total", "function=send", ROUNDS as f64);
}

#[test]
fn a_region_that_cannot_be_measured_says_what_would() {
    let program = compile("regions/lines.c", &["-g"]);
    let [comment, before] = ["comment", "before atomics"].map(|word| line_in(LINES, word));
    for (region, words) in [
        (
            lines("r", "comment", "after"),
            &*format!("are {} and {}", comment - 1, comment + 1),
        ),
        (lines("r", "after", "straight"), "swap them"),
        (
            lines("r", "atomic", "after atomics"),
            &format!("not safe to probe: use line {before}"),
        ),
        ("--region=r=line.c:1..2".into(), "did you mean lines.c"),
        (
            "--region=r=fault+0..fault+9000".into(),
            "the function has only",
        ),
        ("--region=r=fault+0..falt+0".into(), "did you mean fault"),
        ("--region=usdt:nobody:*".into(), "there is no usdt:nobody:*"),
    ] {
        list(&program, &[&region]).exited_with(1).said(words);
    }
    let clash = lines("fault", "straight", "around");
    list(&program, &["-f", "fault", &clash])
        .exited_with(1)
        .said("give it another");
    list(&program, &[&clash, "--region=fault=f+0..f+1"])
        .exited_with(2)
        .said("two regions");
}

#[test]
fn lines_come_from_a_separate_debug_file_and_markers_need_none() {
    let program = compile("regions/markers.c", &["-g"]);
    let (path, folder) = (program.text(), program.scratch.file("debug"));
    fs::create_dir(&folder).unwrap();
    let region = "--region=r=workers.h:14..15";
    let before = listed(&program, &[region])[0]["sites"].take();
    run(Command::new("objcopy").args([
        "--only-keep-debug",
        path,
        &format!("{folder}/markers.debug"),
    ]))
    .success();
    run(Command::new("strip").arg(path)).success();
    list(&program, &[region])
        .exited_with(1)
        .said("build it with -g");
    let after = listed(&program, &[region, "--debug-dir", &folder]);
    assert_eq!(after[0]["sites"], before);

    let markers = listed(&program, &["--markers"]);
    let own = (markers.as_array().unwrap().iter())
        .filter(|row| row["object"] == path && row["reason"].is_null());
    let guarded: Vec<_> = own
        .clone()
        .filter(|row| row["semaphore"] == true)
        .map(|row| &row["marker"])
        .collect();
    assert_eq!(guarded, ["usdt:guarded:send", "usdt:guarded:sent"]);
    assert!(own.count() >= 6, "{markers}");
}

#[test]
fn a_marker_whose_note_lies_is_refused() {
    for (lie, words) in [
        ("-DLIE=1", "no plain nop"),
        ("-DLIE=2", "not in the file's writable data"),
    ] {
        let program = compile("regions/markers.c", &[lie]);
        list(&program, &["--region=r=usdt:app:begin..usdt:false:note"])
            .exited_with(1)
            .said(words);
    }
}

#[test]
fn the_configuration_takes_regions_without_functions() {
    let program = compile("regions/markers.c", &[]);
    let config = program.scratch.file("fnpmu.yml");
    let check = |regions: &str| {
        let text = format!(
            "events: [page-faults]\ntargets:\n  - exe: {}\n    regions: {regions}\n",
            program.text()
        );
        fs::write(&config, text).unwrap();
        run(&mut fnpmu(&[
            "serve",
            "--config.check",
            "--config.file",
            &config,
        ]))
    };
    let said = check("['r=usdt:app:begin..usdt:app:done', 'gone=f+0..f+1']")
        .success()
        .stdout;
    assert!(
        said.contains("2 functions") && said.contains("each: gone="),
        "{said}"
    );
    check("[r=a.c:1]")
        .exited_with(2)
        .said("fnpmu.yml:4:15: the region");
    check("{r: 'a.c:1..2'}")
        .exited_with(2)
        .said("NAME=FROM..TO");
}
