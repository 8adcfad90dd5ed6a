//! The cost of a request, and what `report`, `diff` and the daemon's log say.

use std::fs;
use std::process::Command;

use crate::rig::{
    Process, Program, Report, Scratch, Screen, assert_near, compile, fnpmu, free_port, run,
};

fn requests() -> Program {
    compile("diff/requests.c", &[])
}

/// Saves a report of `program`, and returns its path.
fn saved(program: &Program, flags: &[&str], arguments: &[&str]) -> String {
    let file = program
        .scratch
        .file(&format!("{}.json", arguments.join("-")));
    let mut stat = fnpmu(&[
        "stat",
        "-f",
        "look_up",
        "-e",
        "page-faults",
        "--json",
        "-o",
        &file,
    ]);
    run(stat
        .args(flags)
        .args(["--", program.text()])
        .args(arguments))
    .success();
    file
}

fn printed(arguments: &[&str]) -> String {
    run(&mut fnpmu(arguments)).success().stdout
}

#[track_caller]
fn assert_line(text: &str, words: &[&str]) {
    let has_all = |line: &str| words.iter().all(|word| line.contains(word));
    assert!(text.lines().any(has_all), "{words:?} in {text}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn tripled_calls_are_shown_and_are_judged_per_request() {
    let program = requests();
    let [old, new, longer] = [["200", "2"], ["200", "6"], ["600", "2"]]
        .map(|it| saved(&program, &["-f", "handle"], &it));
    let diff = |new: &str, flags: &[&str], status| {
        let mut diff = fnpmu(&["diff", &old, new, "--fail-above", "5%", "-f", "look_up"]);
        run(diff.args(flags)).exited_with(status).stdout
    };
    let per_call = diff(&new, &[], 0);
    assert_line(&per_call, &["calls", " 400 ", " 1,200 ", "+200.0%"]);
    assert!(
        per_call.contains("Judged per call: page-faults.") && per_call.contains("--per run"),
        "{per_call}"
    );
    let per_request = diff(&new, &["--per", "handle"], 1);
    assert_line(
        &per_request,
        &["page-faults", " 4.00 ", " 12.0 ", "REGRESSION"],
    );
    diff(&longer, &["--per", "handle"], 0);
    diff(&longer, &["--per", "run"], 1);
    let markdown = diff(&new, &["--per", "handle", "--markdown"], 1);
    assert_line(
        &markdown,
        &[
            "| `look_up` | `page-faults` | 4.00 | 12.0 |",
            "| REGRESSION |",
        ],
    );
    run(&mut fnpmu(&["diff", &old, &new, "--per", "handel"]))
        .exited_with(125)
        .said("such as handle");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn report_reads_the_json_of_each_command() {
    let program = requests();
    let file = saved(
        &program,
        &["--per", "handle", "--by", "caller"],
        &["100", "3"],
    );
    let report = Report::parse(&fs::read_to_string(&file).unwrap());
    let per = &report.function("look_up").json["per"];
    assert_eq!(per["calls"], 3.0, "{report}");
    assert_near(
        per["events"]["page-faults"].as_f64().unwrap(),
        6.0,
        0.01,
        &report,
    );
    let table = printed(&["report", &file]);
    assert_line(&table, &["Per handle", "calls"]);
    assert_line(
        &printed(&["report", &file, "--per", "look_up"]),
        &["handle", " 0.333 "],
    );
    assert_line(
        &printed(&["report", &file, "--html"]),
        &["look_up", "<td>3.00<td>"],
    );
    assert_line(
        &printed(&["report", &file, "--csv"]),
        &["look_up", "page-faults"],
    );
    assert_eq!(
        Report::parse(&printed(&["report", &file, "--json"])).json,
        report.json
    );
    run(&mut fnpmu(&["report", &file, "--per", "nothing"]))
        .exited_with(2)
        .said("has no row");

    let series = saved(&program, &["-I", "20ms"], &["10", "1", "10000"]);
    assert!(printed(&["report", &series]).matches("From ").count() > 1);
    let other = program.scratch.file("other.json");
    for (command, word) in [
        (&["diff", &file, &file][..], "look_up"),
        (&["list", program.text()], "look_up"),
        (&["events"], "page-faults"),
        (&["doctor"], "name"),
        (&["overhead", "--rounds", "3"], "emulated"),
    ] {
        fs::write(&other, run(fnpmu(command).arg("--json")).stdout).unwrap();
        assert_line(&printed(&["report", &other]), &[word]);
    }
    fs::write(&other, r#"{"name": "left-pad"}"#).unwrap();
    run(&mut fnpmu(&["report", &other]))
        .exited_with(1)
        .said("neither a recording nor JSON");
}

#[test]
#[ignore = "needs root and tmux: run cargo xtask test"]
fn top_shows_the_cost_of_a_request_and_stat_that_it_is_measuring() {
    let program = requests();
    let target = Process::spawn(Command::new(&program).args(["100000", "3", "20000"]));
    let flags = [
        "-f",
        "look_up",
        "-e",
        "page-faults",
        "--per",
        "handle",
        "-p",
        &target.pid().to_string(),
    ];
    let screen = Screen::start(fnpmu(&["top", "-I", "200ms"]).args(flags));
    screen.line_with(&["total per handle"]);
    screen.line_with(&["look_up", " 3.00 ", " 6.00 "]);
    let screen = Screen::start(fnpmu(&["stat"]).args(flags));
    screen.line_with(&["measuring: ", " s"]);
    screen.press(&["C-c"]);
    screen.wait_for("the report alone", |text| {
        (text.contains("Per handle") && !text.contains("measuring: ")).then_some(())
    });
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn no_quantile_is_above_the_longest_call() {
    let program = requests();
    for arguments in [["1", "1", "138000"], ["20", "1", "8500"]] {
        let file = saved(&program, &["-f", "handle", "--slowest"], &arguments);
        let report = Report::parse(&fs::read_to_string(file).unwrap());
        let row = report.function("handle");
        let longest = row.json["slowest"][0]["wall_ns"].as_u64().unwrap();
        assert!(row.number("p99_ns") <= longest + 1, "{row}");
        assert!(
            row.calls() > 1 || row.number("p50_ns").abs_diff(longest) <= 1,
            "{row}"
        );
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_log_tells_of_a_new_build_a_late_attach_and_functions_that_turn_hot() {
    let (name, address) = (
        format!("nine{}", std::process::id()),
        format!("127.0.0.1:{}", free_port()),
    );
    let folders = [Scratch::new(), Scratch::new()];
    let [old, new] =
        [0, 1].map(|it| folders[it].compile_as(&name, "diff/nine.c", &[&format!("-DBUILD={it}")]));
    let _old = Process::ready(&old, &[]);
    let mut serve = fnpmu(&["serve", "--comm", &name, "-f", "hot_?", "-I", "100ms"]);
    let mut daemon = Process::spawn(serve.args(["--web.listen-address", &address]));
    let mut wait_for = |text: &str| while !daemon.stderr_line("").contains(text) {};
    wait_for(&address);
    let mut new = Process::ready(&new, &[]);
    wait_for("measuring a new build");
    wait_for("attached late");
    new.go();
    wait_for("the overhead budget is now");
}
