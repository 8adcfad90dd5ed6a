use std::io::Write;
use std::process::{Command, Stdio};

use super::catalogue::CATALOGUE;
use super::{count, render};
use crate::model::{
    Bucket, Export, Group, GroupKey, KeyValue, OptIn, RecentErrors, Snapshot, SplitBy,
    TargetSeries, sample,
};

fn lines_of<'a>(text: &'a str, start: &str) -> Vec<&'a str> {
    text.lines().filter(|it| it.starts_with(start)).collect()
}

#[test]
fn the_manual_has_a_row_for_each_metric_and_no_other() {
    let manual = include_str!("../../../../docs/metrics.md");
    let rows = lines_of(manual, "| `fnpmu_").into_iter();
    let mut documented = Vec::from_iter(rows.filter_map(|row| row.split('`').nth(1)));
    let mut defined = Vec::from_iter(CATALOGUE.iter().map(|metric| metric.name));
    documented.sort();
    defined.sort();
    assert_eq!(documented, defined, "docs/metrics.md and catalogue.rs");

    let [none, one] = [0, 1].map(|events| count::function_series(&Export::default(), events));
    let sentence = format!("has {none} series, and {} more for each event", one - none);
    assert!(
        manual.contains(&sentence),
        "docs/metrics.md lacks: {sentence}"
    );
}

#[test]
fn a_family_of_many_batches_has_one_header_and_every_series() {
    let functions = (0..1000).map(|index| sample::function(&format!("f{index:03}"), 1, 900, &[]));
    let text = render(&sample::snapshot(1, &[], functions.collect())).unwrap();
    for header in ["# HELP fnpmu_calls_total ", "# TYPE fnpmu_calls_total "] {
        assert_eq!(lines_of(&text, header).len(), 1);
    }
    let expected = (0..1000).map(|index| {
        format!(
            r#"fnpmu_calls_total{{target="cache",object="memcached",function="f{index:03}"}} 1"#
        )
    });
    assert_eq!(
        lines_of(&text, "fnpmu_calls_total"),
        Vec::from_iter(expected)
    );
}

#[test]
fn splits_that_are_spelled_alike_merge_and_a_function_over_the_cap_has_no_series() {
    let split = |value: &str, calls, to| Group {
        key: GroupKey([("comm".into(), KeyValue::text(value))].into()).into(),
        calls,
        estimated_calls: calls,
        wall_ns: sample::totals(calls, 250_000_000, 0),
        wall_histogram: vec![Bucket {
            from: 0,
            to,
            count: calls,
        }],
        ..Group::default()
    };
    let splits = vec![
        split("\u{1b}", 2, 512),
        split("b", 1, 256),
        split("\\u{1b}", 4, 256),
    ];
    let series = TargetSeries {
        export: Export {
            split_by: vec![SplitBy::Comm],
            metrics: [OptIn::CallDuration].into(),
            ..Export::default()
        },
        is_grouped: true,
        without_room: [("memcached".into(), "capped".into())].into(),
        ..TargetSeries::default()
    };
    let per_split = count::group_series(&series.export, 0);
    let mut functions = ["f", "capped"].map(|name| sample::function(name, 7, 900, &[]));
    functions[0].groups = splits;
    let mut snapshot = sample::snapshot(1, &[], functions.into());
    snapshot.exposition.targets.insert("cache".into(), series);

    let text = render(&snapshot).unwrap();
    assert!(!text.contains("capped"), "{text}");
    // These splits have neither of the two CPU times.
    assert_eq!(text.matches(r#"comm="b""#).count(), per_split - 2, "{text}");
    let labels = r#"{target="cache",object="memcached",function="f""#;
    for (name, rest) in [
        ("calls_in_flight", "} 0"),
        ("calls_total", r#",comm="b"} 1"#),
        ("calls_total", r#",comm="\\u{1b}"} 6"#),
        (
            "call_duration_seconds_bucket",
            r#",comm="\\u{1b}",le="0.000000256"} 4"#,
        ),
        (
            "call_duration_seconds_bucket",
            r#",comm="\\u{1b}",le="0.000000512"} 6"#,
        ),
        ("call_duration_seconds_sum", r#",comm="\\u{1b}"} 1.5"#),
    ] {
        let line = format!("\nfnpmu_{name}{labels}{rest}\n");
        assert!(text.contains(&line), "no {line} in {text}");
    }
}

#[test]
fn opt_in_series_are_as_many_as_the_cap_reckons_and_buckets_are_cumulative() {
    let bucket = |from, to, count| Bucket { from, to, count };
    let mut function = sample::function("f", 7, 900, &[("page-faults", 2)]);
    function.wall_histogram = vec![bucket(448, 512, 3), bucket(512, 640, 4)];
    let faults = vec![bucket(0, 1, 5), bucket(3, 4, 2)];
    function.event_histograms = [("page-faults".into(), faults)].into();
    function.events.get_mut("page-faults").unwrap().empty_call = Some(0.5);
    let reasons = fnpmu_common::DropReason::ALL;
    function.dropped = reasons.map(|reason| (reason.name().into(), 0)).into();
    let export = Export {
        labels: [("tier".into(), "a\"b".into())].into(),
        metrics: <OptIn as strum::VariantArray>::VARIANTS
            .iter()
            .copied()
            .collect(),
        ..Export::default()
    };
    let expected = count::function_series(&export, 1);
    let mut snapshot = sample::snapshot(1, &["page-faults"], vec![function]);
    let series = TargetSeries {
        export,
        ..TargetSeries::default()
    };
    snapshot.exposition.targets.insert("cache".into(), series);

    let text = render(&snapshot).unwrap();
    let labels = r#"{target="cache",tier="a\"b",object="memcached",function="f""#;
    assert_eq!(text.matches(labels).count(), expected, "{text}");
    for (name, rest) in [
        ("call_duration_seconds_bucket", r#",le="0.000000256"} 0"#),
        ("call_duration_seconds_bucket", r#",le="0.000000512"} 3"#),
        ("call_duration_seconds_bucket", r#",le="0.000001024"} 7"#),
        ("call_duration_seconds_count", "} 7"),
        ("call_events_bucket", r#",event="page-faults",le="1"} 5"#),
        ("call_events_bucket", r#",event="page-faults",le="3"} 7"#),
        ("call_events_bucket", r#",event="page-faults",le="+Inf"} 7"#),
        ("event_bias", r#",event="page-faults"} 0.5"#),
    ] {
        let line = format!("\nfnpmu_{name}{labels}{rest}\n");
        assert!(text.contains(&line), "no {line} in {text}");
    }
}

#[test]
fn metrics_of_a_server() {
    let mut snapshot = sample::server(2);
    snapshot
        .functions
        .retain(|f| ["process_command", "slabs_rebalance"].contains(&f.function.as_str()));
    let text = render(&snapshot).unwrap();
    assert!(text.contains("\nprocess_resident_memory_bytes "));
    let steady = |line: &&str| line.starts_with("fnpmu_") && !line.starts_with("fnpmu_build_info");
    insta::assert_snapshot!(text.lines().filter(steady).collect::<Vec<_>>().join("\n"));
}

#[test]
fn equal_labels_make_one_summed_series() {
    let functions = vec![sample::function("f", 3, 900, &[]); 2];
    let text = render(&sample::snapshot(1, &[], functions)).unwrap();
    let calls: Vec<_> = text
        .lines()
        .filter(|line| line.starts_with("fnpmu_calls_total"))
        .collect();
    assert_eq!(
        calls,
        [r#"fnpmu_calls_total{target="cache",object="memcached",function="f"} 6"#]
    );
}

#[test]
#[ignore = "needs prometheus: run cargo xtask test"]
fn promtool_finds_nothing_wrong() {
    for snapshot in [Snapshot::default(), sample::server(2), sample::hostile(2)] {
        let mut promtool = Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let text = render(&snapshot).unwrap();
        promtool
            .stdin
            .take()
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
        assert!(promtool.wait().unwrap().success());
    }
}

#[test]
fn an_allowance_is_exported_under_a_host_cap_alone() {
    let allowances = |allowance_ns| {
        let mut snapshot = sample::snapshot(1, &[], Vec::new());
        snapshot.targets[0].allowance_ns = allowance_ns;
        let text = render(&snapshot).unwrap();
        lines_of(&text, "fnpmu_overhead_allowance_seconds_total").len()
    };
    assert_eq!([0, 10_000_000].map(allowances), [0, 1]);
}

#[test]
fn errors_are_exported_and_a_self_that_is_unknown_or_stale_is_not() {
    let errors = |calls: f64, is_stale: bool| RecentErrors {
        lacks_self_time: is_stale,
        calls,
        events: [("page-faults".into(), calls * 2.0)].into(),
        without_self: is_stale.then(|| "page-faults".into()).into_iter().collect(),
    };
    let key = |name: &str| ("memcached".into(), name.into());
    let series = TargetSeries {
        errors: [
            (key("sampled"), errors(0.02, false)),
            (key("burst"), errors(f64::INFINITY, true)),
            (key("unseen"), errors(f64::INFINITY, false)),
        ]
        .into(),
        ..TargetSeries::default()
    };
    let mut snapshot = sample::levels(4);
    snapshot.exposition.targets.insert("cache".into(), series);
    let text = render(&snapshot).unwrap();
    let values = |metric| {
        let lines = lines_of(&text, metric).into_iter();
        Vec::from_iter(lines.map(|line| line.rsplit_once(' ').unwrap().1))
    };
    // The functions are in the order burst, caller, counted, sampled, unseen.
    assert_eq!(
        values("fnpmu_calls_relative_error"),
        ["+Inf", "0", "0", "0.02", "+Inf"]
    );
    assert_eq!(
        values("fnpmu_events_relative_error"),
        ["+Inf", "0", "0", "0.04"]
    );
    assert_eq!(values("fnpmu_self_events_total"), ["80000"; 2]);
    assert_eq!(values("fnpmu_self_wall_seconds_total").len(), 2);
    assert_eq!(values("fnpmu_attach_seconds_total"), ["0.004"]);
    let unseen = text.matches(r#"function="unseen""#).count();
    assert_eq!(
        (unseen, count::uncalled_series(&snapshot.functions[4])),
        (3, 3)
    );
}
