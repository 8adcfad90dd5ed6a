mod trust;

use proptest::prelude::*;
use serde_json::json;

use super::sample::{function, server, snapshot};
use super::spread::Spread;
use super::*;

/// One function that has taken `faults` page faults in `calls` calls.
fn faulting(seconds: u64, calls: u64, faults: u64) -> Snapshot {
    let mut function = function("f", calls, 1000, &[("page-faults", 0)]);
    if let Some(totals) = function.events.get_mut("page-faults") {
        totals.total = faults;
    }
    snapshot(seconds, &["page-faults"], vec![function])
}

fn faults(run_totals: &RunTotals) -> Measured {
    run_totals.report().functions[0].costs.events["page-faults"]
}

#[test]
fn an_interval_of_steady_load_equals_a_run_of_its_length() {
    let interval = Interval::between(Some(&server(3)), &server(5));
    assert_eq!(interval.functions[..3], server(2).functions[..3]);
    assert_eq!(interval.seconds(), 2.0);
    assert_eq!(interval.overhead_ns(), Some(12_000_000));
    assert_eq!(interval.targets[0].late_attaches, 0);
}

#[test]
fn a_restart_begins_afresh() {
    let mut restarted = server(5);
    restarted.started_unix_ns += 1;
    assert_eq!(
        Interval::between(Some(&server(3)), &restarted),
        Interval::between(None, &restarted)
    );
    assert_eq!(
        Interval::between(Some(&server(9)), &server(5)).seconds(),
        5.0
    );
}

#[test]
fn an_idle_interval_has_no_values_rather_than_zeros() {
    let report = Report::of_interval(Some(&server(3)), &server(3));
    let row = serde_json::to_value(&report.functions[0]).unwrap();
    assert_eq!((&row["calls"], &row["events"]), (&json!(0), &json!({})));
    for absent in [
        "wall_ns",
        "cpu_ns",
        "corrected_wall_ns",
        "p50_ns",
        "ratios",
        "threads",
    ] {
        assert!(row.get(absent).is_none(), "{absent}");
    }
}

#[test]
fn a_total_that_was_raw_at_one_end_is_not_corrected() {
    let (mut old, new) = (faulting(1, 10, 10), faulting(2, 20, 20));
    old.functions[0].wall_ns.corrected = None;
    let interval = Interval::between(Some(&old), &new);
    assert_eq!(
        interval.functions[0].wall_ns.per_call(Scope::Total),
        Some(1400.0)
    );
}

#[test]
fn ratios_need_both_parts_with_equal_modifiers() {
    let names = |events: &str| -> Vec<String> {
        let ratios = Ratio::among(&states(events));
        ratios.into_iter().map(|ratio| ratio.name).collect()
    };
    assert_eq!(names("cycles:u instructions:u instructions:k"), ["IPC:u"]);
    assert_eq!(
        names("cpu_core/cycles/u cpu_core/instructions/u cpu_atom/instructions/u"),
        ["cpu_core/IPC/u"]
    );
    assert_eq!(
        names(
            "dTLB-loads:u dTLB-load-misses:u LLC-prefetches LLC-prefetch-misses LLC-store-misses"
        ),
        ["dTLB-load-miss-ratio:u", "LLC-prefetch-miss-ratio"]
    );
    assert_eq!(
        names(
            "branch-misses:k branch-instructions:k stalled-cycles-backend:u cycles:u cache-misses:u"
        ),
        ["branch-miss-ratio:k", "backend-stall-ratio:u"]
    );
}

#[test]
fn a_ratio_is_of_the_same_calls_and_marked_where_the_probes_matter() {
    let ratio = &Ratio::among(&states("branches:u branch-misses:u"))[0];
    // The parts are the calls, and the corrected and the raw count of each.
    let value = |misses: [u64; 3], branches: [u64; 3]| {
        let part = |name: &str| {
            let [calls, corrected, raw] = if name == "branches:u" {
                branches
            } else {
                misses
            };
            Some(Measured {
                calls,
                total: calls * raw,
                corrected: Some(calls * corrected),
                ..Measured::default()
            })
        };
        ratio
            .value(part, Scope::Total)
            .map(|it| (it.value, it.is_uncertain))
    };
    assert_eq!(value([100, 50, 51], [100, 200, 202]), Some((0.25, false)));
    assert_eq!(value([100, 0, 1], [100, 2, 4]), Some((0.0, true)));
    assert_eq!(value([100, 300, 300], [100, 200, 200]), Some((1.0, true)));
    assert_eq!(value([1000, 50, 50], [1001, 200, 200]), Some((0.25, true)));
    assert_eq!(value([60, 50, 50], [100, 200, 200]), None);
    assert_eq!(value([100, 50, 50], [100, 0, 2]), None);
}

#[test]
fn misses_are_no_share_of_an_event_that_counts_only_hits() {
    let mut events = states("iTLB-loads:u iTLB-load-misses:u");
    assert_eq!(Ratio::among(&events).len(), 1);
    events[0].only_hits = true;
    assert_eq!(Ratio::among(&events), []);
}

fn states(names: &str) -> Vec<EventState> {
    let state = |name: &str| EventState {
        name: name.into(),
        ..EventState::default()
    };
    names.split(' ').map(state).collect()
}

#[test]
fn quantiles_interpolate_within_a_bucket() {
    let bucket = |from, to, count| Bucket { from, to, count };
    let buckets = [
        bucket(100, 200, 80),
        bucket(400, 800, 16),
        bucket(5000, u64::MAX, 4),
    ];
    let quantiles = [0.5, 0.88, 0.99].map(|share| histogram::quantile(&buckets, share));
    assert_eq!(quantiles, [Some(162.5), Some(600.0), Some(5000.0)]);
    assert_eq!(histogram::quantile(&[], 0.5), None);
}

#[test]
fn quantiles_are_corrected_like_the_mean() {
    assert_eq!(
        function("f", 10, 1200, &[]).wall_quantile_ns(0.5),
        Some(1200.0)
    );
}

#[test]
fn a_function_is_too_short_when_the_probes_dwarf_it() {
    assert!(function("f", 10, 99, &[]).too_short());
    assert!(!function("f", 10, 100, &[]).too_short());
    assert!(!function("f", 0, 0, &[]).too_short());
}

#[test]
fn stderr_needs_two_stretches_with_calls() {
    let mut run_totals = RunTotals::default();
    run_totals.observe(&faulting(1, 0, 0));
    run_totals.observe(&faulting(2, 10, 100));
    run_totals.finish_run(&faulting(3, 10, 100));
    assert_eq!(faults(&run_totals).stderr, None);

    // With stretches of equal size it is the textbook error of their means, 10 and 14.
    let mut run_totals = RunTotals::default();
    run_totals.observe(&faulting(1, 10, 100));
    run_totals.finish_run(&faulting(2, 20, 240));
    assert_eq!(faults(&run_totals).stderr, Some(2.0));
}

#[test]
fn repeated_runs_are_summed_and_their_spread_is_between_runs() {
    let mut run_totals = RunTotals::default();
    for total in [200, 320] {
        run_totals.observe(&faulting(1, 10, 1));
        run_totals.finish_run(&faulting(2, 20, total));
    }
    let (report, faults) = (run_totals.report(), faults(&run_totals));
    assert_eq!((report.runs, report.duration_seconds), (2, 4.0));
    assert_eq!(
        (faults.calls, faults.total, faults.stderr),
        (40, 520, Some(3.0))
    );
}

#[test]
fn an_event_that_some_runs_lack_is_scaled_up_for_their_calls() {
    let mut run_totals = RunTotals::default();
    for (calls, event) in [(100, "cs"), (200, "page-faults"), (300, "cs")] {
        let function = function("f", calls, 1000, &[(event, 10)]);
        run_totals.finish_run(&snapshot(1, &[event], vec![function]));
    }
    let events = &run_totals.report().functions[0].costs.events;
    let sums = ["cs", "page-faults"].map(|name| (events[name].calls, events[name].estimated));
    assert_eq!(sums, [(400, Some(6000)), (200, Some(6000))]);
}

#[test]
fn a_sum_of_runs_keeps_each_fact_once() {
    let mut run_totals = RunTotals::default();
    run_totals.finish_run(&server(1));
    run_totals.finish_run(&server(2));
    let report = run_totals.report();
    assert_eq!((report.functions.len(), report.skipped.len()), (5, 1));
    assert_eq!(report.unmatched_patterns, ["plugin_*"]);
    assert_eq!(report.functions[2].notes.len(), 1);
    assert_eq!(report.functions[1].dropped["unwound"], 3);
    assert_eq!(
        report.functions[0].p99_ns,
        Report::of_interval(None, &server(3)).functions[0].p99_ns
    );
}

#[test]
fn a_report_has_the_documented_fields_and_reads_back() {
    let report = Report::of_interval(None, &server(2));
    let text = serde_json::to_string(&report).unwrap();
    let json: serde_json::Value = serde_json::from_str(&text).unwrap();
    assert_eq!(json["started"], "2026-01-01T00:00:00Z");
    assert_eq!(
        json["events"][0],
        json!({"name": "cycles:u", "status": "counting"})
    );
    let row = &json["functions"][0];
    assert_eq!(row["object"], "/usr/bin/memcached");
    assert_eq!(
        (&row["wall_ns"], &row["corrected_wall_ns"]),
        (&json!(10_496_000), &json!(7_296_000))
    );
    assert_eq!(
        row["events"]["cache-misses:u"],
        json!({"calls": 8000, "total": 96_000, "self": 96_000, "noise_floor": 0.8})
    );
    assert_eq!(row["threads"][1]["events"]["cycles:u"]["calls"], 2000);
    let read: Report = serde_json::from_value(serde_json::to_value(&report).unwrap()).unwrap();
    assert_eq!(read, report);
}

proptest! {
    #![proptest_config(crate::seeded::config(256))]

    #[test]
    fn the_running_stderr_equals_the_two_pass_one_however_large_the_mean(
        batches in prop::collection::vec((1..10_000_u64, 0..100_000_u64), 2..30),
        base in prop::sample::select(vec![0, 1_000_000_000_u64]),
    ) {
        let mut spread = Spread::default();
        for (calls, sum) in &batches {
            spread.add(*calls, sum + base * calls);
        }
        let n = batches.len() as f64;
        let calls: f64 = batches.iter().map(|batch| batch.0 as f64).sum();
        let mean = batches.iter().map(|batch| batch.1 as f64).sum::<f64>() / calls;
        let residuals: f64 = batches.iter().map(|(x, y)| (*y as f64 - mean * *x as f64).powi(2)).sum();
        let expected = (residuals * n / (n - 1.0)).sqrt() / calls;
        prop_assert!((spread.stderr().unwrap() - expected).abs() <= expected * 1e-4 + 1e-6);
    }
}
