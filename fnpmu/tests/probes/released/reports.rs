//! Recordings and reports that the release wrote open whole, and give the values that it gave.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use super::{path, read};
use crate::rig::{Report, Scratch, fnpmu, run};

/// Runs fnpmu among the released reports. It must succeed without a warning.
#[track_caller]
fn printed(args: &[&str]) -> String {
    let output = run(fnpmu(args).current_dir(path("reports"))).success();
    assert_eq!(output.stderr, "", "{output}");
    output.stdout
}

/// Asserts that `current` has every value of `released`. Its objects may have more fields, and its
/// fractions may differ in their last digits. `at` is the path to these values, for the message.
#[track_caller]
fn assert_holds(current: &Value, released: &Value, at: &str) {
    match (current, released) {
        (Value::Object(current), Value::Object(released)) => {
            for (key, value) in released {
                let found = current.get(key);
                let found = found.unwrap_or_else(|| panic!("{at}.{key} is missing"));
                assert_holds(found, value, &format!("{at}.{key}"));
            }
        }
        (Value::Array(current), Value::Array(released)) => {
            assert_eq!(current.len(), released.len(), "the length of {at}");
            for (index, (found, value)) in current.iter().zip(released).enumerate() {
                assert_holds(found, value, &format!("{at}[{index}]"));
            }
        }
        _ if current.is_f64() && released.is_f64() => {
            let [found, value] = [current, released].map(|number| number.as_f64().unwrap());
            let is_near = (found - value).abs() <= value.abs() * 1e-12;
            assert!(is_near, "{at} is {found}, and was {value}");
        }
        // A quantile is not stored. It comes from a bucket of the histogram, and that release let it
        // pass the longest call.
        _ if at.ends_with("p50_ns") || at.ends_with("p99_ns") => {
            let [found, value] = [current, released].map(|number| number.as_f64().unwrap());
            assert!(
                (0.8 * value..=value).contains(&found),
                "{at} is {found}, and was {value}"
            );
        }
        _ => assert_eq!(current, released, "{at}"),
    }
}

#[track_caller]
fn assert_prints(args: &[&str], fixture: &str) {
    let released = Report::parse(&read(&format!("reports/{fixture}")));
    assert_holds(&Report::parse(&printed(args)).json, &released.json, fixture);
}

#[test]
fn a_recording_gives_the_same_functions_regions_threads_and_slowest_calls() {
    assert_prints(&["report", "recording.rec", "--json"], "recording.json");
}

#[test]
fn a_recording_gives_the_same_csv() {
    let rows = |text: &str| -> Vec<BTreeMap<String, String>> {
        let mut reader = csv::Reader::from_reader(text.as_bytes());
        reader.deserialize().map(Result::unwrap).collect()
    };
    let current = rows(&printed(&["report", "recording.rec", "--csv"]));
    let released = rows(&read("reports/recording.csv"));
    let [current, released] = [current, released].map(|it| serde_json::to_value(it).unwrap());
    assert_holds(&current, &released, "recording.csv");
}

#[test]
fn a_report_of_hunt_opens_whole() {
    assert_prints(&["report", "hunt.json", "--json"], "hunt.json");
    assert!(printed(&["report", "hunt.json"]).contains("touch+0x10"));
}

#[test]
fn a_report_of_repeated_runs_compares_with_a_recording_as_it_did() {
    let args = [
        "diff",
        "stat.json",
        "recording.rec",
        "-e",
        "page-faults,wall_ns",
        "--json",
    ];
    assert_prints(&args, "diff.json");
}

#[test]
fn each_line_of_an_interval_report_opens_as_a_report() {
    let scratch = Scratch::new();
    let file = scratch.file("interval.json");
    let lines = read("reports/intervals.jsonl");
    assert_eq!(lines.lines().count(), 2);
    for line in lines.lines() {
        fs::write(&file, line).unwrap();
        let compared = Report::parse(&printed(&["diff", &file, &file, "--json"]));
        let stored = Report::parse(line).function("touch").event("page-faults");
        let per_call = stored.corrected.unwrap() as f64 / stored.calls as f64;
        assert_holds(&compared.json["changes"][0]["old"], &per_call.into(), "old");
    }
}
