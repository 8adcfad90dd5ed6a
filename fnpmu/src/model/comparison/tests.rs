use serde_json::{Value, json};

use super::estimate::student_95;
use super::*;
use Verdict::{CannotTell, Pass, Regression};

/// 1,000 calls, in each of which `event` read `mean`.
fn row(name: &str, object: &str, event: &str, mean: f64, stderr: Option<f64>) -> Value {
    let reading = json!({"calls": 1000, "total": (mean * 1000.0).round() as u64, "stderr": stderr});
    json!({"function": name, "object": object, "calls": 1000, "events": {event: reading}})
}

fn side(runs: u64, event: &str, rows: &[Value]) -> Side {
    let report = json!({"runs": runs, "events": [{"name": event}], "functions": rows});
    serde_json::from_value(report).unwrap()
}

fn compare(old: &Side, new: &Side) -> Comparison {
    let criteria = Criteria {
        limit: Some(0.05),
        ..Criteria::default()
    };
    Comparison::of(old, new, &criteria).unwrap()
}

fn verdict(event: &str, runs: u64, means: [f64; 2], stderr: Option<f64>) -> Verdict {
    let [old, new] = means.map(|mean| side(runs, event, &[row("f", "a", event, mean, stderr)]));
    compare(&old, &new).verdict().unwrap()
}

#[test]
fn an_event_with_no_spread_is_judged_exactly() {
    for (means, expected) in [
        ([100.0, 100.0], Pass),
        ([100.0, 105.0], Pass),
        ([100.0, 105.1], Regression),
        ([100.0, 0.0], Pass),
        ([0.0, 0.0], Pass),
        ([0.0, 1.0], Regression),
    ] {
        assert_eq!(
            verdict("page-faults", 1, means, Some(0.0)),
            expected,
            "{means:?}"
        );
        assert_eq!(verdict("cs", 3, means, Some(0.0)), expected, "{means:?}");
    }
}

#[test]
fn noise_is_never_a_pass() {
    for means in [[100.0, 100.0], [100.0, 120.0], [0.0, 0.0], [1.0, 0.0]] {
        assert_eq!(
            verdict("cycles:u", 5, means, Some(20.0)),
            CannotTell,
            "{means:?}"
        );
        assert_eq!(verdict("cycles:u", 1, means, None), CannotTell, "{means:?}");
    }
    assert_eq!(verdict("cycles:u", 5, [100.0; 2], Some(1e200)), CannotTell);
}

#[test]
fn a_pass_rules_out_twice_the_limit() {
    let of = |new, stderr| verdict("cycles:u", 10, [100.0, new], Some(stderr));
    assert_eq!(of(103.0, 2.0), Pass);
    assert_eq!(of(103.0, 3.0), CannotTell);
    assert_eq!(of(106.0, 1.0), CannotTell);
}

#[test]
fn few_runs_and_single_runs_get_wider_bounds() {
    assert_eq!(
        verdict("cycles:u", 10, [100.0, 110.0], Some(1.5)),
        Regression
    );
    assert_eq!(
        verdict("cycles:u", 2, [100.0, 110.0], Some(1.5)),
        CannotTell
    );
    assert_eq!(
        verdict("cycles:u", 10, [100.0, 108.0], Some(0.1)),
        Regression
    );
    assert_eq!(
        verdict("cycles:u", 1, [100.0, 108.0], Some(0.1)),
        CannotTell
    );
    assert_eq!(
        verdict("instructions:u", 1, [100.0, 108.0], Some(0.1)),
        Regression
    );
}

#[test]
fn work_with_no_known_spread_is_judged_as_if_by_chance() {
    assert_eq!(verdict("page-faults", 1, [10.0, 11.0], None), Regression);
    assert_eq!(verdict("page-faults", 1, [10.0, 10.0], None), Pass);
    assert_eq!(verdict("page-faults", 1, [0.01, 0.011], None), CannotTell);
}

#[test]
fn a_change_that_is_only_in_the_correction_is_no_regression() {
    let [old, new] = [100_000, 130_000].map(|corrected| {
        let mut row = row("f", "a", "cpu-clock", 1000.0, Some(0.1));
        row["events"]["cpu-clock"]["corrected"] = corrected.into();
        side(5, "cpu-clock", &[row])
    });
    assert_eq!(compare(&old, &new).verdict(), Some(CannotTell));
}

#[test]
fn percentiles_between_the_rows_of_the_table_are_close_and_not_too_low() {
    for (freedom, exact) in [(5.0, 2.015), (8.0, 1.8595), (20.0, 1.7247), (100.0, 1.6602)] {
        assert!(
            (exact..exact + 0.01).contains(&student_95(freedom)),
            "{freedom}"
        );
    }
}

#[test]
fn each_bound_holds_95_times_in_100_with_three_runs() {
    let mut state = 1_u64;
    let mut uniform = || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 11) as f64 / (1_u64 << 53) as f64
    };
    let mut reading = |truth: f64| {
        let runs = [(); 3].map(|()| truth + 3.0 * ((0..12).map(|_| uniform()).sum::<f64>() - 6.0));
        let mean = runs.iter().sum::<f64>() / 3.0;
        let squares: f64 = runs.iter().map(|run| (run - mean).powi(2)).sum();
        Reading {
            calls: 1000,
            total: (mean * 1000.0) as u64,
            corrected: None,
            stderr: Some((squares / 6.0).sqrt()),
            samples: Some(3),
            ..Reading::default()
        }
    };
    let (mut misses, cycles) = ([0; 2], Quantity::Event("cycles".into()));
    for _ in 0..4000 {
        let change = Change::between(&cycles, [&reading(100.0), &reading(120.0)], [3, 3]);
        let [low, high] = change.bounds.unwrap();
        misses[0] += u32::from(low > 0.2);
        misses[1] += u32::from(high < 0.2);
    }
    assert!(
        misses.iter().all(|misses| (100..=210).contains(misses)),
        "{misses:?}"
    );
}

#[test]
fn functions_pair_by_name_and_by_object_where_the_name_is_not_enough() {
    let faults = |name, object, mean| row(name, object, "faults", mean, Some(0.0));
    let old = [
        faults("f", "/old/a", 1.0),
        faults("f", "/old/b", 9.0),
        faults("g", "v1", 2.0),
    ];
    let new = [
        faults("f", "/new/b", 9.0),
        faults("g", "v2", 2.0),
        faults("f", "/new/a", 1.0),
    ];
    let (before, after) = (side(1, "faults", &old), side(1, "faults", &new));
    let same = compare(&before, &after);
    assert_eq!(same.verdict(), Some(Pass));
    let names: Vec<_> =
        itertools::Itertools::dedup(same.lines.iter().map(|line| &line.function)).collect();
    assert_eq!(names, ["f [a]", "f [b]", "g"]);

    let fewer = side(1, "faults", &old[..2]);
    let (grown, shrunk) = (compare(&fewer, &after), compare(&after, &fewer));
    assert_eq!(
        (grown.verdict(), grown.appeared),
        (Some(Pass), vec!["g".into()])
    );
    assert_eq!(
        (shrunk.verdict(), shrunk.vanished),
        (Some(CannotTell), vec!["g".into()])
    );
}

#[test]
fn nothing_to_judge_is_not_a_pass() {
    let one = |event| side(1, event, &[row("f", "a", event, 1.0, Some(0.0))]);
    let unlike = compare(&one("faults"), &one("branches:u"));
    assert_eq!(unlike.verdict(), Some(CannotTell));
    assert!(unlike.warnings[0].starts_with("the events differ"));
    let empty = side(1, "faults", &[]);
    assert_eq!(compare(&empty, &empty).verdict(), Some(CannotTell));
    let uncounted = side(1, "faults", &[row("f", "a", "other", 1.0, Some(0.0))]);
    assert_eq!(
        compare(&one("faults"), &uncounted).verdict(),
        Some(CannotTell)
    );
}

#[test]
fn a_function_that_was_only_counted_has_not_vanished_and_a_weighted_mean_is_used() {
    let old = side(1, "faults", &[row("f", "a", "faults", 1.0, Some(0.0))]);
    let counted = json!({"function": "f", "calls": 0, "estimated_calls": 9000});
    let comparison = compare(&old, &side(1, "faults", &[counted]));
    assert_eq!(
        (comparison.vanished.len(), comparison.verdict()),
        (0, Some(CannotTell))
    );

    let mut weighted = row("f", "a", "faults", 1.0, Some(0.2));
    weighted["events"]["faults"]["per_call"] = 1.25.into();
    weighted["events"]["faults"]["uncertain"] = true.into();
    let comparison = compare(&old, &side(1, "faults", &[weighted]));
    let table = crate::render::comparison::text(&comparison, 100);
    assert!(table.contains(" 1.00  ~1.25 "), "{table}");
}
