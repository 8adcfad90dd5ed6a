//! Files that users have stored, which every release must open. None of this needs privileges.
//!
//! `fixtures/format-1` was written by the first release, and is never made again: a test that
//! fails on it has found a change that breaks users' files. Both of its files measure
//! `programs/diff/costs.c`, whose `touch` causes 10 page faults a call, and one more a run.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
/// Two runs, of 2,000 and 1,000 calls, with `--per-thread`.
const RECORDING: &str = "format-1/recording.rec";
/// Three runs of 1,000 calls.
const REPORT: &str = "format-1/report.json";

struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

fn fnpmu(args: &[&str]) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fnpmu"));
    let output = command.current_dir(FIXTURES).args(args).output().unwrap();
    Outcome {
        status: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

#[track_caller]
fn printed(args: &[&str]) -> String {
    let outcome = fnpmu(args);
    assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""));
    outcome.stdout
}

fn fixture(name: &str) -> String {
    fs::read_to_string(format!("{FIXTURES}/{name}")).unwrap()
}

fn save(folder: &TempDir, name: &str, content: impl AsRef<[u8]>) -> String {
    let path = folder.path().join(name);
    fs::write(&path, content).unwrap();
    path.to_str().unwrap().to_owned()
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn touch(rows: &Value) -> &Value {
    let mut rows = rows.as_array().unwrap().iter();
    rows.find(|row| row["function"] == "touch").unwrap()
}

#[test]
fn a_recording_in_format_1_opens_whole() {
    let report = json(&printed(&["report", RECORDING, "--json"]));
    let stored = json(&fixture(REPORT));
    assert_eq!(report["runs"], 2);
    assert_eq!(report["host"]["name"], "example");
    assert_eq!(report["host"], stored["host"]);
    let row = touch(&report["functions"]);
    assert_eq!(
        row["build_id"].as_str(),
        touch(&stored["functions"])["build_id"].as_str()
    );
    assert_eq!(
        (&row["calls"], &row["coverage"]),
        (&3000.into(), &1.0.into())
    );
    assert_eq!(row["events"]["page-faults"]["total"], 30_002);
    assert_eq!(row["threads"][1]["calls"], 1000);
    assert!(row["p50_ns"].as_u64().unwrap() > 0);

    assert!(printed(&["report", RECORDING]).contains("3,000"));
    assert!(printed(&["report", RECORDING, "--csv"]).contains(",page-faults,3000,30002,"));
    assert!(printed(&["report", RECORDING, "--html"]).contains("<td>3,000"));
}

#[test]
fn time_ranges_and_stretches_add_up_to_the_whole() {
    let calls = |args: &[&str]| -> Vec<u64> {
        let text = printed(&[&["report", RECORDING, "--json", "-I", "50ms"], args].concat());
        let calls = |line| touch(&json(line)["functions"])["calls"].as_u64().unwrap();
        text.lines().map(calls).collect()
    };
    assert!(calls(&[]).len() > 4);
    for cut in ["150ms", "-100ms"] {
        let parts = ["--to", "--from"].map(|end| calls(&[end, cut]).iter().sum::<u64>());
        assert!(
            !parts.contains(&0) && parts[0] + parts[1] == 3000,
            "{parts:?}"
        );
    }
    let outside = fnpmu(&["report", RECORDING, "--to", "2001-01-01"]);
    assert_eq!(outside.status, 1);
    assert!(outside.stderr.contains("the recording goes from"));
}

#[test]
fn a_report_is_never_written_over_a_recording() {
    let folder = TempDir::new().unwrap();
    let bytes = fs::read(format!("{FIXTURES}/{RECORDING}")).unwrap();
    let copy = save(&folder, "copy", &bytes);
    assert_eq!(fnpmu(&["report", &copy, "--html", "-o", &copy]).status, 2);
    let stat = fnpmu(&["stat", "-o", &copy]);
    assert!(stat.stderr.contains("would overwrite the recording"));
    assert_eq!(fs::read(copy).unwrap(), bytes);
}

#[test]
fn a_report_to_standard_error_keeps_the_log_that_it_leads_to() {
    let folder = TempDir::new().unwrap();
    let log = save(&folder, "log", "earlier\n");
    let mut command = Command::new(env!("CARGO_BIN_EXE_fnpmu"));
    command.args(["report", RECORDING, "-o", "/dev/stderr"]);
    command.stderr(fs::File::options().append(true).open(&log).unwrap());
    assert!(command.current_dir(FIXTURES).status().unwrap().success());
    let text = fs::read_to_string(log).unwrap();
    assert!(text.starts_with("earlier\nRecorded from"), "{text}");
}

#[test]
fn a_replay_into_a_pipe_has_every_interval() {
    let intervals = |args: &[&str]| {
        let text = printed(args);
        let headings = text.lines().filter(|line| line.starts_with("From "));
        headings.map(String::from).collect::<Vec<_>>()
    };
    let replayed = intervals(&["top", "--replay", RECORDING]);
    assert!(replayed[0].starts_with("From 0.000 s"), "{replayed:?}");
    assert_eq!(replayed, intervals(&["report", RECORDING, "-I", "1ms"]));
    let measuring = fnpmu(&["top", "--replay", RECORDING, "--inside", "touch"]);
    assert_eq!(measuring.status, 2);
}

#[test]
fn a_report_in_format_1_compares_with_a_recording() {
    let asked = ["-e", "page-faults", "--fail-above", "1%", "--json"];
    let compared = json(&printed(
        &[&["diff", REPORT, RECORDING], &asked[..]].concat(),
    ));
    let row = touch(&compared["changes"]);
    let total = |side: &str| (row[side].as_f64().unwrap() * 3000.0).round();
    assert_eq!([total("old"), total("new")], [30_003.0, 30_002.0]);
    assert_eq!(compared["verdict"], "pass");
}

#[test]
fn a_report_is_read_as_shells_and_later_releases_save_it() {
    let (folder, text) = (TempDir::new().unwrap(), fixture(REPORT));
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |order: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(order).collect();
    let later = text.replace("\"calls\":", "\"later\": [{}], \"calls\":");
    let forms: [Vec<u8>; 4] = [
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        windows.clone().into(),
        later.into(),
    ];
    let expected = printed(&["diff", REPORT, REPORT]);
    for form in forms {
        assert_eq!(
            printed(&["diff", REPORT, &save(&folder, "form", form)]),
            expected
        );
    }
}

#[test]
fn whatever_diff_cannot_judge_is_125() {
    let (folder, text) = (TempDir::new().unwrap(), fixture(REPORT));
    let check = |args: &[&str], why: &str| {
        let outcome = fnpmu(&[&["diff", "--fail-above", "5%", REPORT], args].concat());
        let said = outcome.stdout + &outcome.stderr;
        assert!(outcome.status == 125 && said.contains(why), "{why}: {said}");
    };
    for (content, why) in [
        (String::new(), "empty"),
        (text[..text.len() / 2].to_owned(), "whole report"),
        (text.repeat(2), "several reports"),
        (text.replace("\"format\": 1", "\"format\": 2"), "upgrade"),
        ("fnpmu recording 2\n".to_owned(), "upgrade"),
        ("fnpmu recording 1\n".to_owned(), "no whole interval"),
        (text.replace("\"touch\"", "\"other\""), "Vanished: touch"),
    ] {
        check(&[&save(&folder, "new", content)], why);
    }
    check(&["missing.json"], "cannot read");
    check(&[], "Usage");
    check(&[REPORT, "--fail-abvoe"], "unexpected argument");
    check(&[REPORT, "-e", "cycles"], "not in both");
    check(&[REPORT, "-f", "tuoch"], "no call of");
}

#[test]
fn diff_warns_of_another_cpu_and_keeps_names_as_text() {
    let mut report = json(&fixture(REPORT));
    report["host"]["cpu_model"] = "\u{1b}[31mOther".into();
    report["functions"][0]["function"] = "\u{1b}[2J".into();
    let folder = TempDir::new().unwrap();
    let outcome = fnpmu(&["diff", REPORT, &save(&folder, "new", report.to_string())]);
    assert_eq!(outcome.status, 0);
    assert!(outcome.stderr.starts_with("warning: the CPUs differ"));
    assert!(outcome.stdout.contains("Appeared: \\u{1b}[2J"));
    assert!(!(outcome.stdout + &outcome.stderr).contains('\u{1b}'));
}

/// Each line of the two files is a real `stat -e cpu-clock --repeat 5` of `compute` on a busy
/// machine, cut down to what `diff` reads. In `slower.jsonl` the function makes 20% more rounds.
#[test]
fn noise_in_real_runs_is_seldom_a_regression_and_a_fifth_more_always_is() {
    let folder = TempDir::new().unwrap();
    let [same, slower] = ["unchanged", "slower"].map(|name| {
        let text = fixture(&format!("cpu-clock/{name}.jsonl"));
        text.lines()
            .enumerate()
            .map(|(index, line)| save(&folder, &format!("{name}{index}"), line))
            .collect::<Vec<_>>()
    });
    let status = |old: &str, new: &str| fnpmu(&["diff", old, new, "--fail-above", "5%"]).status;
    let pairs = same
        .iter()
        .flat_map(|old| same.iter().map(move |new| (old, new)));
    let statuses: Vec<_> = pairs
        .filter(|(old, new)| old != new)
        .take(100)
        .map(|(old, new)| status(old, new))
        .collect();
    let count = |status| statuses.iter().filter(|it| **it == status).count();
    assert_eq!(count(0) + count(1) + count(125), 100);
    assert!(count(1) <= 5 && count(125) <= 10, "{statuses:?}");
    for (old, new) in same.iter().zip(slower.iter().cycle()) {
        assert_eq!(status(old, new), 1, "{old} {new}");
    }
}
