//! A hunt ends in code that the user can change.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::hunt::{hunt_in, leader, report_of};
use crate::rig::{Process, Program, Report, assert_near, compile, fnpmu, run};
use crate::safety::copying::own_node;

fn clearing(flags: &[&str]) -> Program {
    compile(
        "hunt/clearing.c",
        &[&["-fomit-frame-pointer"], flags].concat(),
    )
}

fn going(program: &Program) -> Process {
    let mut target = Process::ready(program, &[]);
    target.go();
    target
}

fn faults_in(target: &Process) -> Report {
    report_of(hunt_in(target, &["-e", "page-faults"]))
}

fn concluded(report: &Report) -> &str {
    let function = report.json["conclusion"]["function"].as_str();
    function.unwrap_or_else(|| panic!("{report}"))
}

/// Runs the command that the hunt ends with, for less long.
fn next(report: &Report) -> Report {
    let line = report.json["next_command"]
        .as_str()
        .unwrap()
        .replace("5s", "1s");
    let (_, arguments) = line.split_once("fnpmu ").unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("exec \"$0\" {arguments} --json")]);
    Report::parse(&run(shell.arg(fnpmu(&[]).get_program())).success().stdout)
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn faults_in_memset_lead_to_its_caller_which_is_counted() {
    let program = clearing(&[]);
    let target = going(&program);
    let report = report_of(hunt_in(
        &target,
        &["-e", "page-faults", "--max-overhead", "off"],
    ));
    let first = leader(&report);
    assert!(first.text("function").contains("memset"), "{report}");
    let callers = first.json["sampled"]["callers"].as_array().unwrap();
    let names = Vec::from_iter(callers.iter().map(|it| it["function"].as_str().unwrap()));
    assert_eq!(names, ["load_table", "reset"], "{report}");
    assert_eq!(concluded(&report), "load_table");
    let faults = report.function("load_table").event("page-faults");
    assert!(
        faults.calls > 0 && faults.total == 300 * faults.calls,
        "{report}"
    );
}

#[test]
#[ignore = "needs root and go: run cargo xtask test"]
fn a_saved_hunt_gives_pictures_that_add_up_and_a_command_that_runs() {
    let program = clearing(&[]);
    let (target, file) = (going(&program), program.scratch.file("hunt.json"));
    let report = faults_in(&target);
    let caller = &leader(&report).json["sampled"]["callers"][0];
    assert_near(caller["share"].as_f64().unwrap(), 0.75, 0.1, &report);
    let stacks = next(&report);
    let stack = &stacks.function("load_table").json["groups"][0]["key"]["stack"];
    assert_eq!(stack.as_array().unwrap().last().unwrap(), "main");

    fs::write(&file, report.json.to_string()).unwrap();
    let printed = |flags: &[&str]| run(fnpmu(&["report", &file]).args(flags)).success().stdout;
    let table = printed(&[]);
    assert!(
        table.starts_with("load_table has ") && table.contains("from load_table"),
        "{table}"
    );
    assert!(
        table.lines().last().unwrap().contains("fnpmu stat -p"),
        "{table}"
    );
    let folded = printed(&["--folded"]);
    let counts = folded
        .lines()
        .map(|it| it.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
    let total = report.json["sampling"]["total"].as_u64().unwrap();
    assert_eq!(counts.sum::<u64>(), total);
    assert!(
        folded
            .lines()
            .any(|it| it.starts_with("_start;") && it.contains(";main;reset;")),
        "{folded}"
    );
    assert!(printed(&["--html"]).contains("Flame graph"));
    let profile = program.scratch.file("hunt.pprof");
    printed(&["--pprof", "-o", &profile]);
    let top = run(Command::new("go").args(["tool", "pprof", "-top", &profile]))
        .success()
        .stdout;
    assert!(top.contains(&format!(" of {total} total")), "{top}");

    let svg = run(&mut hunt_in(
        &target,
        &["-e", "page-faults", "--flamegraph"],
    ))
    .success()
    .stdout;
    assert!(
        svg.contains("<svg") && svg.contains("<title>load_table"),
        "{svg}"
    );
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn stripped_code_gets_an_address_that_stat_counts() {
    let program = clearing(&["-s"]);
    let target = going(&program);
    let report = faults_in(&target);
    assert!(concluded(&report).contains("0x"), "{report}");
    let counted = next(&report);
    assert_near(
        counted.functions()[0].event("page-faults").per_call(),
        300.0,
        0.001,
        &counted,
    );

    let program = compile("hunt/many.c", &["-s"]);
    let report = faults_in(&Process::ready(&program, &["3000000"]));
    assert_near(
        leader(&report).event("page-faults").per_call(),
        300.0,
        0.001,
        &report,
    );
    let notes = report.json["sampling"]["notes"].to_string();
    assert!(
        notes.contains("DEBUGINFOD_URLS=https://debuginfod."),
        "{notes}"
    );
}

#[test]
#[ignore = "needs root and go: run cargo xtask test"]
fn faults_in_the_go_runtime_lead_to_the_program_and_have_lines_without_dwarf() {
    let program = compile("hunt/clearing.go", &["-ldflags=-s -w"]);
    let report = faults_in(&Process::ready(&program, &[]));
    let first = leader(&report);
    assert_eq!(
        first.text("function"),
        "runtime.memclrNoHeapPointers",
        "{report}"
    );
    assert!(
        first.json["sampled"]["lines"][0]["location"]
            .as_str()
            .unwrap()
            .contains(".s:"),
        "{first}"
    );
    assert_eq!(concluded(&report), "main.refill");
    assert_near(
        report
            .function("main.refill")
            .event("page-faults")
            .per_call(),
        300.0,
        0.01,
        &report,
    );
}

const SCRIPT: &str =
    "function crunch(n) { let x = 1; for (let i = 0; i < n; i++) x = (x * 31 + i) | 0; return x }
    function serve() { globalThis.sum = crunch(2e7); setImmediate(serve) }
    serve(); console.log('ready')";

#[test]
#[ignore = "needs root and node: run cargo xtask test"]
fn javascript_is_named_from_the_perf_map_in_its_container() {
    let scratch = crate::rig::Scratch::new();
    let node = own_node(&scratch);
    // It is PID 1 there, and has a /tmp of its own.
    let start = |flags: &str| {
        let script = format!(
            "exec 3<\"$0\"; mount -t tmpfs none /tmp; exec /proc/self/fd/3 {flags} -e \"$1\""
        );
        let mut unshare = Command::new("unshare");
        unshare.args(["-pmf", "--kill-child", "--mount-proc", "sh", "-ec", &script]);
        let mut target = Process::spawn(unshare.arg(&node).arg(SCRIPT).current_dir(scratch.path()));
        target.stdout_line("ready");
        report_of(hunt_in(
            &target,
            &[
                "-e",
                "cpu-clock",
                "-n",
                "50",
                "--sample",
                "1s",
                "--duration",
                "1.2s",
            ],
        ))
    };
    let report = start("--perf-basic-prof --interpreted-frames-native-stack");
    let first = leader(&report);
    assert!(concluded(&report).starts_with("crunch "), "{report}");
    assert!(first.text("not_counted").contains("JIT"), "{first}");
    assert!(
        first.json["sampled"]["callers"]
            .to_string()
            .contains("serve"),
        "{first}"
    );
    let places = report
        .functions()
        .into_iter()
        .flat_map(|it| it.json["sampled"]["lines"].as_array().unwrap());
    let is_mangled = |line: &Value| line["location"].as_str().unwrap().starts_with("_Z");
    assert!(!places.into_iter().any(is_mangled), "{report}");

    let report = start("");
    assert!(
        report.json["sampling"]["notes"]
            .to_string()
            .contains("--perf-basic-prof"),
        "{report}"
    );
}

#[test]
#[ignore = "needs root and node: run cargo xtask test"]
fn the_name_of_a_javascript_function_is_refused_with_the_command_that_ranks_it() {
    let scratch = crate::rig::Scratch::new();
    let mut target = Process::spawn(Command::new(own_node(&scratch)).args(["-e", SCRIPT]));
    target.stdout_line("ready");
    let pid = target.pid().to_string();
    run(&mut fnpmu(&["stat", "-p", &pid, "-f", "crunch"]))
        .exited_with(1)
        .said("cannot be counted: `fnpmu hunt` ranks it");
}

#[test]
#[ignore = "needs root and g++: run cargo xtask test"]
fn a_place_without_a_line_has_a_readable_name() {
    let program = compile("hunt/method.cc", &[]);
    let report = faults_in(&Process::ready(&program, &[]));
    let place = &leader(&report).json["sampled"]["lines"][0]["location"];
    assert!(
        place.as_str().unwrap().starts_with("Cache::fill(char*)+0x"),
        "{place}"
    );
}
