//! `fnpmu hunt`, on programs whose page faults and CPU time are known.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::rig::{
    Process, Program, Report, Row, Screen, assert_near, compile, fnpmu, free_port, get,
    require_guest, run, wait_until,
};

const SPINS: u64 = 3_000_000;
const HOSTILE: &str = "#a: [b]*'c' {d}, &e";

fn many() -> Program {
    compile("hunt/many.c", &["-g"])
}

fn working(program: &Program) -> Process {
    Process::ready(program, &[&SPINS.to_string()])
}

pub fn hunt_in(target: &Process, args: &[&str]) -> Command {
    let mut command = fnpmu(&["hunt", "-p", &target.pid().to_string()]);
    command.args(args);
    command
}

#[track_caller]
pub fn report_of(mut command: Command) -> Report {
    Report::parse(&run(command.arg("--json")).success().stdout)
}

fn share(part: &Value) -> f64 {
    part["share"].as_f64().unwrap()
}

fn remainder(report: &Report, kind: &str) -> f64 {
    let parts = report.json["sampling"]["remainder"].as_array().unwrap();
    let of_kind = parts.iter().filter(|part| part["kind"] == kind);
    let sum = of_kind.map(share).reduce(|a, b| a + b);
    sum.unwrap_or_else(|| panic!("no remainder of kind {kind} in {report}"))
}

/// Returns the function with the largest share, after checking that the rows are sorted and that
/// all shares add up to 1.
#[track_caller]
pub fn leader(report: &Report) -> Row<'_> {
    let shares: Vec<f64> = report.functions().iter().map(|it| share(it.json)).collect();
    assert!(shares.is_sorted_by(|a, b| a >= b), "{report}");
    let rest = report.json["sampling"]["remainder"].as_array().unwrap();
    let all = shares.iter().copied().chain(rest.iter().map(share)).sum();
    assert_near(all, 1.0, 1e-9, report);
    report.functions()[0]
}

#[track_caller]
fn assert_faulter_leads(report: &Report) {
    let first = leader(report);
    assert_eq!(first.text("function"), "faulter", "{report}");
    assert_near(share(first.json), 0.75, 0.05, report);
    let faults = first.event("page-faults");
    assert!(faults.calls > 0, "{first}");
    assert_eq!(faults.total, 300 * faults.calls, "{first}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn of_200_functions_the_one_that_faults_most_leads_and_is_counted_exactly() {
    let program = many();
    let (target, file) = (working(&program), program.scratch.file("hunt.json"));
    run(&mut hunt_in(
        &target,
        &["-e", "page-faults", "--json", "-o", &file],
    ))
    .success();
    target.finish().success();
    let report = Report::parse(&fs::read_to_string(&file).unwrap());
    assert_faulter_leads(&report);
    assert_eq!(report.functions().len(), 10);
    assert_near(remainder(&report, "other_functions"), 0.22, 0.2, &report);

    let source = include_str!("../programs/hunt/many.c").lines();
    let line = 1 + source
        .take_while(|it| !it.contains("faulting line"))
        .count();
    let place = &leader(&report).json["sampled"]["lines"][0];
    let location = place["location"].as_str().unwrap();
    assert!(location.ends_with(&format!("/many.c:{line}")), "{place}");

    let same = run(&mut fnpmu(&["diff", &file, &file, "-e", "page-faults"])).success();
    assert!(same.stdout.contains("faulter"), "{same}");
    let table = run(&mut fnpmu(&["report", &file])).success().stdout;
    // The mark of an estimate depends on how many calls the budget could pay for.
    let table = table.replace('~', " ");
    for words in [
        ["sampled", "counted"],
        ["faulter ", " 300 "],
        ["other functions)", "%"],
    ] {
        let has_all = |line: &str| words.iter().all(|word| line.contains(word));
        assert!(table.lines().any(has_all), "{words:?} in {table}");
    }
}

#[test]
#[ignore = "needs root and x86: run cargo xtask test"]
fn the_clock_finds_the_other_one_and_stands_in_for_an_event_that_only_counts() {
    let program = many();
    // The function spins long enough to outweigh the page faults, even where those are slow.
    let target = Process::ready(&program, &[&(10 * SPINS).to_string()]);
    let mut hunt = hunt_in(&target, &["-e", "msr/tsc/", "--duration", "1.5s", "--json"]);
    let output = run(&mut hunt).success().said("counted but not sampled");
    let report = Report::parse(&output.stdout);
    assert_eq!(report.json["sampling"]["event"], "cpu-clock");
    assert_eq!(leader(&report).text("function"), "burner", "{report}");
    assert!(leader(&report).event("msr/tsc/").total > 0, "{report}");
}

#[test]
#[ignore = "needs root and emulated-pmu: run cargo xtask test"]
fn of_200_functions_the_one_with_most_instructions_leads() {
    let program = many();
    require_guest();
    let target = working(&program);
    let flags = ["-e", "instructions", "-n", "2", "--max-overhead", "off"];
    let mut hunt = hunt_in(&target, &flags);
    hunt.args(["--duration", "0.8s"]);
    let report = report_of(hunt);
    // QEMU raises a counter overflow only when the thread next enters the kernel, which would blame
    // `madvise`. So hunt samples the clock, which in this guest counts instructions.
    let sampling = &report.json["sampling"];
    assert_eq!(sampling["event"], "cpu-clock:u", "{report}");
    assert!(sampling["fallback"].to_string().contains("instructions:u"));
    let first = leader(&report);
    assert_eq!(first.text("function"), "burner", "{report}");
    // A spin takes two instructions. All the other functions together take about 10,000 a round.
    assert_near(share(first.json), 0.998, 0.05, &report);
    let count = first.event("instructions:u");
    let per_call = count.corrected.unwrap() as f64 / count.calls as f64;
    assert_near(per_call, 2.0 * SPINS as f64, 0.0001, first);

    // Sampling the whole guest finds the same function, with no time left to count it.
    let mut hunt = fnpmu(&["hunt", "--all", "-e", "instructions"]);
    hunt.args(["--sample", "1s", "--duration", "0.3s"]);
    let report = report_of(hunt);
    assert_eq!(leader(&report).text("function"), "burner", "{report}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_command_runs_once_and_is_counted_if_it_lasts() {
    let program = many();
    let hunt = |flags: &[&str], script: &str| {
        let mut command = fnpmu(&["hunt", "-e", "page-faults", "--json"]);
        run(command
            .args(flags)
            .args(["--", "sh", "-c", script, program.text()]))
    };
    let long = hunt(&["--duration", "1.5s"], r#"exec "$0" 1000000 -1"#).success();
    assert_faulter_leads(&Report::parse(&long.stdout));

    // Only an inherited perf event sees children that are this short. Their page faults are so few
    // that each one is sampled.
    let script = r#"echo >> "$0.runs"; for _ in 1 2 3; do "$0" 1 1; done"#;
    let short = hunt(&["--sample", "1m"], script);
    let short = short.exited_with(7);
    assert!(
        short.stdout.contains("-e page-faults -f many:faulter --"),
        "{short}"
    );
    let runs = fs::read_to_string(program.scratch.file("many.runs"));
    assert_eq!(runs.unwrap(), "\n");
    let report = Report::parse(&short.stdout);
    let first = leader(&report);
    assert_eq!(first.text("function"), "faulter", "{report}");
    let faults = share(first.json) * report.json["sampling"]["total"].as_f64().unwrap();
    assert_near(faults, 3.0 * 300.0, 1e-6, &report);
    assert!(first.text("not_counted").contains("ended") && first.json["calls"].is_null());
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_selector_waits_for_its_program_and_leaves_out_other_processes() {
    let (program, other) = (many(), compile("hunt/awkward.c", &[]));
    let mut bystander = Process::ready(&other, &[]);
    bystander.go();
    let hunt = || {
        fnpmu(&[
            "hunt",
            "-e",
            "page-faults",
            "--json",
            "--exe",
            program.text(),
        ])
    };
    run(&mut hunt()).exited_with(1).said("--wait");
    let mut hunting = Process::spawn(hunt().args(["--wait", "--sample", "0.5s"]));
    hunting.stderr_line("sampling");
    let _target = working(&program);
    assert_faulter_leads(&Report::parse(&hunting.finish().success().stdout));
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn awkward_code_in_a_new_child_is_accounted_for_and_the_daemon_takes_the_configuration() {
    let program = compile("hunt/awkward.c", &[]);
    let (mut target, config) = (
        Process::ready(&program, &[]),
        program.scratch.file("fnpmu.yml"),
    );
    let mut hunt = hunt_in(
        &target,
        &["-e", "page-faults", "--wait", "--json", "-n", "4"],
    );
    let mut hunting = Process::spawn(hunt.args(["--emit-config", &config]));
    hunting.stderr_line("sampling");
    target.go();
    let report = Report::parse(&hunting.finish().success().stdout);

    leader(&report);
    for name in ["main_loop", HOSTILE, "split", "getrandom"] {
        assert_near(share(report.function(name).json), 0.2, 0.15, &report);
    }
    assert_near(remainder(&report, "no_file"), 0.2, 0.15, &report);
    for name in [HOSTILE, "split"] {
        assert_near(
            report.function(name).event("page-faults").per_call(),
            200.0,
            0.001,
            &report,
        );
    }
    let in_kernel = |name| {
        report.function(name).json["sampled"]["in_kernel"]
            .as_f64()
            .unwrap()
    };
    assert!(
        in_kernel("getrandom") > 0.95 && in_kernel("split") < 0.05,
        "{report}"
    );
    let endless = report.function("main_loop");
    assert!(endless.json["calls"].is_null(), "{endless}");
    assert!(
        endless.text("not_counted").contains("main loop"),
        "{endless}"
    );

    let serve = || fnpmu(&["serve", "--config.file", &config]);
    run(serve().arg("--config.check")).success();
    let port = free_port();
    let address = format!("127.0.0.1:{port}");
    let _daemon = Process::spawn(serve().args(["-I", "100ms", "--web.listen-address", &address]));
    wait_until("the daemon to count the oddly named function", || {
        let page = get(port, "/metrics", &[])?;
        let is_it = |line: &str| line.starts_with("fnpmu_events_total") && line.contains(HOSTILE);
        page.lines().any(is_it).then_some(())
    });
}

#[test]
#[ignore = "needs root and tmux: run cargo xtask test"]
fn the_picker_of_top_offers_the_leader_first() {
    let program = many();
    let target = working(&program);
    let mut top = fnpmu(&["top", "-e", "page-faults", "-I", "100ms", "-p"]);
    let screen = Screen::start(top.arg(target.pid().to_string()));
    screen.line_with(&["Ranked by sampled share of page-faults."]);
    let line = screen.line_with(&["% [ ] faulter"]);
    let percent = line.split('%').next().unwrap().rsplit(' ').next().unwrap();
    assert_near(percent.parse().unwrap(), 75.0, 0.05, &line);
    screen.press(&["Enter"]);
    screen.line_with(&["faulter", " 300 "]);
    screen.press(&["q"]);
    assert_eq!(screen.exit_status(), 0);
}
