//! Groups in tables, recordings, comparisons and profiles.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use super::{ROUNDS, groups, keyed};
use crate::rig::{Process, Program, Report, Screen, compile, fnpmu, run};

fn record(program: &Program, name: &str, flags: &[&str]) -> String {
    let file = program.scratch.file(name);
    let mut record = fnpmu(&[
        "record",
        "--max-overhead",
        "off",
        "-e",
        "page-faults",
        "-o",
        &file,
    ]);
    run(record.args(flags).args(["--", program.text(), "1"])).success();
    file
}

fn report(file: &str, flags: &[&str]) -> String {
    run(fnpmu(&["report", file]).args(flags)).success().stdout
}

/// The sum of one sample type, as `go tool pprof` finds it in a file or at a URL.
pub fn pprof_total(source: &str, sample_type: &str, scratch: &str) -> u64 {
    let mut pprof = Command::new("go");
    pprof.args([
        "tool",
        "pprof",
        "-top",
        "-symbolize=none",
        "-sample_index",
        sample_type,
        source,
    ]);
    let shown = run(pprof
        .env("PPROF_TMPDIR", scratch)
        .env("NO_PROXY", "127.0.0.1"))
    .success()
    .stdout;
    let (before, _) = shown
        .split_once(" total\n")
        .unwrap_or_else(|| panic!("{shown}"));
    before.rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs root and go: run cargo xtask test"]
fn every_form_of_a_recording_has_the_same_sums() {
    let program = keyed(&["-g"]);
    let file = record(&program, "run.rec", &["-f", "touch", "--by", "stack"]);
    let json = Report::parse(&report(&file, &["--json"]));
    let touch = json.function("touch");
    let faults = touch.event("page-faults").total;
    assert_eq!((groups(touch).len(), touch.calls()), (5, 10 * ROUNDS));

    let folded = report(&file, &["--folded"]);
    let counts = folded.lines().map(|line| {
        line.rsplit_once(";touch ")
            .unwrap()
            .1
            .parse::<u64>()
            .unwrap()
    });
    assert_eq!(counts.sum::<u64>(), faults, "{folded}");
    let profile = program.scratch.file("run.pprof");
    report(&file, &["--pprof", "-o", &profile]);
    let total = |sample_type| pprof_total(&profile, sample_type, &program.scratch.file(""));
    assert_eq!(
        [total("page-faults"), total("calls")],
        [faults, touch.calls()]
    );
    assert!(report(&file, &["--flamegraph"]).contains("<title>through_libc (500 page-faults"));
    assert!(report(&file, &["--html"]).contains("&lt;title&gt;through_libc (500 page-faults"));
    assert_eq!(
        report(&file, &["--csv"])
            .matches("\"{\"\"stack\"\"")
            .count(),
        5 * 3
    );
    let table = report(&file, &[]);
    let first = table
        .split_once("Groups of touch\n")
        .unwrap()
        .1
        .lines()
        .nth(1)
        .unwrap();
    assert!(
        first.contains("33.") && first.contains("compare ← "),
        "{table}"
    );
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn strings_stay_text_and_their_files_are_the_owners_alone() {
    let hostile = r#"-DFIRST_WORD="<b>&\033[2J\n;\"=1 2""#;
    let program = keyed(&[hostile]);
    let file = record(&program, "run.rec", &["-f", "touch", "--by", "str(arg1)"]);
    let mode = |file: &str| fs::metadata(file).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&file), 0o600);
    let copy = program.scratch.file("copy");
    for form in [
        &[][..],
        &["--csv"],
        &["--json"],
        &["--folded"],
        &["--flamegraph"],
        &["--html"],
    ] {
        fs::write(&copy, "old").unwrap();
        fs::set_permissions(&copy, fs::Permissions::from_mode(0o644)).unwrap();
        report(&file, &[form, &["-o", &copy]].concat());
        let text = fs::read_to_string(&copy).unwrap();
        let is_markup = matches!(form, ["--flamegraph" | "--html"]);
        assert!(
            text.contains("[2J") && !text.contains('\x1b'),
            "{form:?}: {text}"
        );
        assert_eq!(
            (text.contains("<b>"), mode(&copy)),
            (!is_markup, 0o600),
            "{form:?}"
        );
    }
    assert!(
        report(&file, &["--folded"])
            .lines()
            .all(|line| line.matches(';').count() == 1)
    );
    assert_ne!(
        mode(&record(
            &program,
            "plain.rec",
            &["-f", "touch", "--by", "arg0"]
        )),
        0o600
    );
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn diff_names_the_caller_that_got_worse() {
    let [old, new] = [keyed(&[]), keyed(&["-DRECURSIVE_PAGES=8"])];
    let [old, new] =
        [&old, &new].map(|it| record(it, "run.rec", &["-f", "touch", "--by", "caller"]));
    let table = run(&mut fnpmu(&["diff", &old, &new])).success().stdout;
    let moved = table
        .split_once("What moved page-faults per call in touch\n")
        .unwrap()
        .1;
    assert!(
        moved.lines().nth(1).unwrap().ends_with("recurse"),
        "{table}"
    );
    let json: Value = serde_json::from_str(
        &run(&mut fnpmu(&["diff", "--json", &old, &new]))
            .success()
            .stdout,
    )
    .unwrap();
    let worst = &json["groups"][0];
    assert_eq!([&worst["old"], &worst["new"]], [3.0, 8.0], "{json}");
}

#[test]
#[ignore = "needs root and tmux: run cargo xtask test"]
fn one_key_of_top_opens_the_callers() {
    let program = compile("top/paced.c", &["-DPAGES=4"]);
    let server = Process::ready(&program, &["500"]);
    let mut top = fnpmu(&[
        "top",
        "-f",
        "handle_request",
        "-I",
        "100ms",
        "-e",
        "page-faults",
        "-p",
    ]);
    let screen = Screen::start(top.arg(server.pid().to_string()));
    screen.line_with(&["handle_request"]);
    screen.press(&["u"]);
    screen.line_with(&["share", "page-faults", "caller"]);
    screen.line_with(&["100%", "serve"]);
}
