use std::io::{Read, Seek};

use unicode_width::UnicodeWidthStr;

use super::*;
use crate::model::sample::{self, HOSTILE, has_live_controls};
use crate::model::{EventStatus, Report, RunTotals, Snapshot};

fn written(format: Format, streaming: bool, reports: &[Report]) -> String {
    let mut file = tempfile::tempfile().unwrap();
    let mut writer = ReportWriter::new(Box::new(file.try_clone().unwrap()), format, streaming);
    reports
        .iter()
        .for_each(|report| writer.write(report).unwrap());
    let mut text = String::new();
    file.rewind().unwrap();
    file.read_to_string(&mut text).unwrap();
    text
}

fn whole(format: Format, snapshot: &Snapshot) -> String {
    written(format, false, &[Report::of_interval(None, snapshot)])
}

fn series(format: Format) -> String {
    let (first, second) = (sample::server(1), sample::server(2));
    let reports = [
        Report::of_interval(None, &first),
        Report::of_interval(Some(&first), &second),
    ];
    written(format, true, &reports)
}

fn csv_rows(text: &str) -> Vec<std::collections::HashMap<String, String>> {
    let rows = ::csv::Reader::from_reader(text.as_bytes()).into_deserialize();
    rows.map(Result::unwrap).collect()
}

#[test]
fn table_of_a_server() {
    insta::assert_snapshot!(whole(Format::Table, &sample::server(2)));
}

#[test]
fn table_of_a_series() {
    insta::assert_snapshot!(series(Format::Table));
}

#[test]
fn table_of_repeated_runs_with_a_rotating_event() {
    let mut run_totals = RunTotals::default();
    for wall_ns in [51_000, 49_000, 53_000] {
        let events = [("page-faults", 100), ("cpu-clock", wall_ns / 2)];
        let mut function = sample::function("touch", 500, wall_ns, &events);
        let mut faults = sample::totals(250, 100, 0);
        faults.estimated *= 2;
        function.events.insert("page-faults".into(), faults);
        let mut snapshot = sample::snapshot(1, &["page-faults", "cpu-clock"], vec![function]);
        snapshot.events[0].status = EventStatus::Rotating;
        run_totals.finish_run(&snapshot);
    }
    insta::assert_snapshot!(written(Format::Table, false, &[run_totals.report()]));
}

#[test]
fn hundreds_of_functions_make_few_footnotes() {
    let mut snapshot = sample::server(1);
    snapshot.targets[0].late_attaches = 0;
    let skipped = snapshot.targets[0].skipped[0].clone();
    for index in 0..500 {
        let mut function = sample::function(&format!("f{index}"), u64::from(index < 20), 10, &[]);
        function.notes = vec![format!("Note {index}.")];
        snapshot.functions.push(function);
        let reason = format!("reason {index}");
        snapshot.targets[0].skipped.push(crate::model::Skipped {
            reason,
            ..skipped.clone()
        });
    }
    let table = whole(Format::Table, &snapshot);
    assert!(
        table.contains("Never called: f100, f101, f102, f103 and 477 more."),
        "{table}"
    );
    assert!(
        table.lines().count() < 80 && table.lines().all(|line| line.width() <= 100),
        "{table}"
    );
}

#[test]
fn namesakes_are_told_apart() {
    let mut functions = vec![sample::function("init", 1, 900, &[]); 2];
    functions[1].path = "/lib/libz.so.1".into();
    let table = whole(Format::Table, &sample::snapshot(1, &[], functions));
    assert!(table.contains("init [memcached]") && table.contains("init [libz.so.1]"));
}

#[test]
fn a_series_has_a_line_of_json_for_each_report_and_one_csv_header() {
    let json = series(Format::Json);
    let reports: Vec<Report> = json
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(
        reports
            .iter()
            .map(|r| r.elapsed_seconds)
            .collect::<Vec<_>>(),
        [1.0, 2.0]
    );
    assert_eq!(series(Format::Csv).matches("started,").count(), 1);
}

#[test]
fn csv_leaves_blank_what_was_not_measured() {
    let rows = csv_rows(&whole(Format::Csv, &sample::server(2)));
    let cells = |function: &str, tid: &str, event: &str| {
        let row = rows
            .iter()
            .find(|r| r["function"] == function && r["tid"] == tid && r["event"] == event);
        ["calls", "total", "corrected", "per_call", "noise_floor"]
            .map(|column| &row.unwrap()[column])
    };
    assert_eq!(
        cells("assoc_find", "", "cache-misses:u"),
        ["8000", "96000", "", "12", "0.8"]
    );
    assert_eq!(
        cells("assoc_find", "702", "cycles:u"),
        ["2000", "4202000", "4200000", "2100", ""]
    );
    assert_eq!(
        cells("slabs_rebalance", "", "wall_ns"),
        ["0", "", "", "", ""]
    );
}

#[test]
fn hostile_names_stay_text() {
    let snapshot = sample::hostile(1);
    let [table, json, csv] =
        [Format::Table, Format::Json, Format::Csv].map(|f| whole(f, &snapshot));
    let metrics = metrics::render(&snapshot).unwrap();
    for output in [&table, &json, &csv, &metrics] {
        assert!(!has_live_controls(output), "{output:?}");
    }
    assert!(!table.contains("c\nd"));
    assert_eq!(
        serde_json::from_str::<Report>(&json).unwrap().functions[0].function,
        HOSTILE
    );
    assert!(csv_rows(&csv)[0]["function"].starts_with("'=a\"b\\c\nd\\u{1b}"));
    assert!(metrics.contains(r#"function="=a\"b\\c\nd\\u{1b}"#));
}

#[test]
fn table_of_a_function_that_is_probed_in_windows() {
    let [first, second] = [4, 5].map(sample::budgeted);
    let reports = [
        Report::of_interval(None, &first),
        Report::of_interval(Some(&first), &second),
    ];
    insta::assert_snapshot!(
        whole(Format::Table, &first) + "\n" + &written(Format::Table, true, &reports)
    );
}

#[test]
fn csv_has_an_estimate_only_where_calls_went_unseen() {
    let rows = csv_rows(&whole(Format::Csv, &sample::budgeted(4)));
    let fields = [
        "function",
        "coverage",
        "estimated_calls_low",
        "estimated_calls_high",
        "estimated",
        "per_call",
    ];
    let faults = rows.iter().filter(|row| row["event"] == "page-faults");
    let faults: Vec<_> = faults.map(|row| fields.map(|field| &*row[field])).collect();
    assert_eq!(
        faults,
        [
            ["hot", "0.005", "360000", "480000", "800000", "2"],
            ["quiet", "1", "", "", "", "7"]
        ]
    );
}

#[test]
fn table_of_functions_at_each_level() {
    let table = whole(Format::Table, &sample::levels(4));
    assert!(!table.contains("20,000,000,000"), "{table}");
    insta::assert_snapshot!(table);
}

#[test]
fn csv_has_the_quality_of_each_count_and_no_unmeasured_self() {
    let rows = csv_rows(&whole(Format::Csv, &sample::levels(4)));
    let times = rows
        .iter()
        .filter(|row| row["event"] == "wall_ns" && row["tid"].is_empty());
    let fields = ["calls_quality", "self_per_call", "self_calls"];
    assert_eq!(
        Vec::from_iter(times.map(|row| fields.map(|field| &*row[field]))),
        [
            ["exact", "", "0"],
            ["exact", "900", ""],
            ["estimate", "900", ""],
            ["at_least", "900", ""],
            ["at_least", "", ""]
        ]
    );
}

#[test]
fn no_time_is_shown_as_0_ns() {
    let mut caller = sample::function("caller", 10, 9000, &[]);
    (caller.wall_ns.own, caller.wall_ns.corrected_self) = (4000, Some(0));
    let empty = sample::function("empty", 10, 0, &[("cpu-clock", 0)]);
    let table = whole(
        Format::Table,
        &sample::snapshot(1, &["cpu-clock"], vec![caller, empty]),
    );
    assert!(
        !table.contains(" 0 ns") && !table.contains("*0 ns"),
        "{table}"
    );
    assert!(
        table.contains("* Self time is too short to tell from the probes' own: caller."),
        "{table}"
    );
}

#[test]
fn a_recording_keeps_the_qualities_and_its_page_shows_them() {
    use crate::store::recording::{Period, Recorder, Recording};
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("levels.rec");
    let mut recorder = Recorder::open(&path, None, crate::store::Readers::Anyone).unwrap();
    (1..=4).for_each(|second| recorder.append(&sample::levels(second)).unwrap());
    recorder.finish().unwrap();
    let mut recording = Recording::open(&path).unwrap();
    assert_eq!(recording.snapshot(3).unwrap(), sample::levels(4));
    let page = html::render(&mut Period::select(recording, None, None).unwrap(), None).unwrap();
    for part in [
        "<td>40,000<td>10,000<td>~36.0 ms",
        "<td>~40,000<td>~10,000<td>~36.0 ms",
        "<td>≥37,000<td>≥9,250<td>≥33.3 ms",
        "<td>≥0<td>≥0<td>-",
        "<td>~2.00",
        "use --max-overhead 4%.",
    ] {
        assert!(page.contains(part), "no {part} in {page}");
    }
}
