//! Qualities, ranges and errors, through intervals, sums and parts.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::model::sample::{budgeted, counted, function, levels, sampled, snapshot};
use crate::model::*;

fn row(report: &Report, name: &str) -> Value {
    let row = report.functions.iter().find(|it| it.function == name);
    serde_json::to_value(row.unwrap()).unwrap()
}

#[test]
fn json_has_the_quality_of_each_count_and_what_exact_ones_would_take() {
    let report = Report::of_interval(Some(&levels(1)), &levels(5));
    let names = ["caller", "counted", "sampled", "burst", "unseen"];
    let field = |field: &str| names.map(|name| row(&report, name)[field].clone());
    assert_eq!(
        field("calls_quality"),
        ["exact", "exact", "estimate", "at_least", "at_least"]
    );
    assert_eq!(
        field("level"),
        ["full", "counted", "sampled", "sampled", "sampled"]
    );
    let json = serde_json::to_value(&report).unwrap();
    assert_eq!(json["budget_for_exact"], 0.04);
    assert_eq!(json["attach_ns"], 4_000_000);

    let counted = row(&report, "counted");
    assert!(counted.get("estimated_calls_range").is_none());
    assert_eq!(counted["events"]["page-faults"]["stderr"], 0.05);
    let faults = &row(&report, "caller")["events"]["page-faults"];
    assert!(
        faults.get("self").is_none() && faults.get("corrected_self").is_none(),
        "{faults}"
    );
}

#[test]
fn a_reported_lower_bound_leaves_out_what_its_estimates_may_have_added() {
    let mut function = sampled("f", 5);
    function.uncertainty.as_mut().unwrap().unknown_ns = 7;
    let whole = function.since(&Function::default());
    let report = FunctionReport::of(&whole, &[]);
    assert_eq!(report.calls_quality(), Quality::AtLeast);
    assert!(report.estimated_calls < whole.estimated_calls);
    assert_eq!(report.estimated_calls, whole.calls_range[0]);
}

#[test]
fn an_interval_has_its_own_range_and_quality() {
    let mut old = sampled("f", 1);
    let mut new = sampled("f", 5);
    // A lower bound before the interval does not concern it.
    for function in [&mut old, &mut new] {
        function.uncertainty.as_mut().unwrap().unknown_ns = 7;
    }
    let interval = new.since(&old);
    assert_eq!(interval.calls_quality(), Quality::Estimate);
    assert_eq!(interval.calls_range, [37_000, 43_000]);
    let whole = new.since(&Function::default());
    assert_eq!(whole.calls_quality(), Quality::AtLeast);
    assert_eq!(whole.calls_range[1], 20_000_000_000);

    new.uncertainty.as_mut().unwrap().bias = 1e6;
    assert_eq!(new.since(&old).calls_range[0], 400);
}

#[test]
fn a_sum_has_the_worst_quality_of_its_parts_and_their_variances() {
    let sum = |mut a: Function, b| {
        a.add(b);
        a
    };
    let both = sum(sampled("f", 1), sampled("f", 3));
    assert_eq!(both.calls_range, [37_000, 43_000]);
    assert_eq!(
        both.events["page-faults"].measured().unwrap().stderr,
        Some(0.05)
    );
    let exact = function("f", 10, 900, &[]);
    assert_eq!(
        sum(exact.clone(), counted("f", 1)).calls_quality(),
        Quality::Exact
    );
    assert_eq!(
        sum(exact, sampled("f", 1)).calls_quality(),
        Quality::Estimate
    );

    let of_two_releases = sum(budgeted(1).functions.remove(0), counted("hot", 1));
    assert_eq!(of_two_releases.calls_quality(), Quality::Estimate);
    assert_eq!(of_two_releases.wall_ns.per_call(Scope::Total), Some(900.0));
}

#[test]
fn prorating_keeps_the_means_and_the_relative_errors() {
    let mut function = sampled("f", 4).since(&Function::default());
    function.prorate(1_000_000_000);
    assert_eq!(function.estimated_calls, 10_000);
    assert_eq!(function.uncertainty.unwrap().stderr(), 250.0);
    let faults = function.events["page-faults"].measured().unwrap();
    assert_eq!((faults.mean, faults.stderr), (Some(2.0), Some(0.05)));
}

#[test]
fn a_threads_part_of_an_exact_count_is_an_estimate() {
    let function = &levels(1).functions[1];
    let part = function.part_of(&function.threads[0]);
    assert_eq!(
        (part.estimated_calls, part.calls_quality()),
        (2500, Quality::Estimate)
    );
    assert_eq!(part.wall_ns.estimated, 2500 * 900);
}

#[test]
fn files_of_the_first_release_have_qualities_too() {
    let mut snapshot = budgeted(4);
    let mut gap = function("gap", 10, 900, &[]);
    (gap.watched_ns, gap.notes) = (1, vec![GAP_NOTE.into()]);
    snapshot.functions.push(gap);
    let expected = [Quality::Estimate, Quality::Exact, Quality::AtLeast];
    let mut json = serde_json::to_value(Report::of_interval(None, &snapshot)).unwrap();
    for (row, quality) in json["functions"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .zip(expected)
    {
        let row = row.as_object_mut().unwrap();
        assert_eq!(row.remove("calls_quality"), Some(json!(quality)));
        row.remove("level");
    }
    let old: Report = serde_json::from_value(json).unwrap();
    let qualities = old.functions.iter().map(FunctionReport::calls_quality);
    assert_eq!(Vec::from_iter(qualities), expected);
}

#[test]
fn a_shown_self_is_never_above_the_total() {
    let mut totals = sample::totals(10, 100, 0);
    // The one call that has a `self` was the dearest.
    (totals.without_self, totals.own, totals.corrected_self) = (9, 500, Some(500));
    let measured = totals.measured().unwrap();
    assert_eq!(
        (measured.own, measured.corrected_self),
        (Some(1000), Some(1000))
    );

    let noisy = Totals {
        corrected_self: Some(1010),
        ..sample::totals(10, 100, 5)
    };
    assert_eq!(noisy.per_call(Scope::Own), Some(100.0));
}

#[test]
fn a_median_that_the_probes_of_callees_swallow_is_absent() {
    // A few calls have many probed callees, whose probes add 30 µs to the mean call.
    let mut function = function("f", 100, 20_000, &[]);
    function.wall_ns.total += 100 * 30_000;
    let bucket = |from, to, count| Bucket { from, to, count };
    function.wall_histogram = vec![bucket(10_000, 12_000, 80), bucket(200_000, 220_000, 20)];
    let row = FunctionReport::of(&function, &[]);
    assert_eq!((row.p50_ns, row.too_short), (None, false));
    assert_eq!(row.p99_ns, Some(173_600));
}

#[test]
fn a_short_function_stays_too_short_when_preemption_raises_its_mean() {
    let mut function = function("f", 100, 1180, &[]);
    function.wall_ns = sample::totals(100, 1180, 3000);
    function.cpu_ns = sample::totals(100, 220, 3000);
    let bucket = |from, to, count| Bucket { from, to, count };
    function.wall_histogram = vec![bucket(2560, 3072, 99), bucket(98_304, 114_688, 1)];
    let row = FunctionReport::of(&function, &[]);
    assert_eq!((row.p50_ns, row.too_short), (None, true));
}

#[test]
fn recent_errors_lapse_while_no_probe_is_hit() {
    let mut series = TargetSeries::default();
    series
        .errors
        .insert(Default::default(), RecentErrors::default());
    let mut last = snapshot(1, &[], Vec::new());
    last.exposition.targets.insert("cache".into(), series);
    let mut last = Arc::new(last);
    let left = [(); 2].map(|()| {
        let idle = NextSnapshot::Idle {
            passed_ns: RECENT_NS / 2,
            events: Vec::new(),
            targets: Vec::new(),
        };
        idle.replace(&mut last);
        last.exposition.targets["cache"].errors.len()
    });
    assert_eq!(left, [1, 0]);
}
