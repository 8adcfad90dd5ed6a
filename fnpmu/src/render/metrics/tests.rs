use super::render;
use crate::model::{Bucket, Export, OptIn, TargetSeries, sample};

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
        metrics: OptIn::ALL.into(),
        ..Export::default()
    };
    let expected = export.function_series(1);
    let mut snapshot = sample::snapshot(1, &["page-faults"], vec![function]);
    let series = TargetSeries {
        export,
        ..TargetSeries::default()
    };
    snapshot.exposition.targets.insert("cache".into(), series);

    let text = render(Some(&snapshot)).unwrap();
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
