use super::*;
use crate::model::{Function, Measured, Report, Scope, Uncertainty, sample};

/// One quantity of one function, as the collector builds it up. Its probes cost nothing.
#[derive(Default)]
struct Run {
    derived: Derived,
    sums: Sums,
    unprobed: u64,
}

impl Run {
    /// Adds a drain with `calls` measured calls whose total and `self` are `sum`.
    fn drain(&mut self, calls: u64, sum: u64, unprobed: u64) {
        self.drain_with_self(calls, sum, calls, sum, unprobed);
    }

    fn drain_with_self(&mut self, calls: u64, sum: u64, with_self: u64, own: u64, unprobed: u64) {
        let mut delta = Sums {
            calls,
            ..Sums::default()
        };
        (delta.total[WALL], delta.own[WALL]) = (sum, own);
        delta.without_self[WALL] = calls - with_self;
        self.derived.add(&EventLayout::default(), &delta, WALL);
        self.derived.add_unprobed(unprobed as f64);
        self.sums = self.sums.plus(&delta);
        self.unprobed += unprobed;
    }

    fn function(&self) -> Function {
        Function {
            calls: self.sums.calls,
            estimated_calls: self.sums.calls + self.unprobed,
            uncertainty: (self.unprobed > 0).then(Uncertainty::default),
            wall_ns: self.derived.totals(&self.sums, WALL, None),
            ..Function::default()
        }
    }

    /// What a report has for the time since `old`.
    fn since(&self, old: &Function) -> Measured {
        let [old, new] =
            [old.clone(), self.function()].map(|it| sample::snapshot(1, &[], vec![it]));
        let report = Report::of_interval(Some(&old), &new);
        report.functions[0].costs.wall.unwrap()
    }

    fn whole(&self) -> Measured {
        self.since(&Function::default())
    }
}

#[test]
fn first_calls_do_not_stand_for_later_ones() {
    let mut run = Run::default();
    // The budget runs out in the first drain, after 20 calls that each faulted 10 times.
    run.drain(20, 200, 980);
    (0..9).for_each(|_| run.drain(10, 0, 990));
    let whole = run.whole();
    assert_eq!(whole.estimated, Some(200));
    assert_eq!(whole.per_call(Scope::Total), Some(0.02));
    // A reader of the JSON divides the sum by the calls.
    assert_eq!((whole.calls, whole.total), (110, 2));
}

#[test]
fn a_mean_times_the_calls_is_the_sum_before_and_after_the_first_window() {
    let mut run = Run::default();
    run.drain(50, 200, 950);
    let (first, before) = (run.whole(), run.function());
    run.drain(10, 40, 990);
    for measured in [first, run.since(&before)] {
        assert_eq!(measured.per_call(Scope::Total), Some(4.0));
        assert_eq!(measured.estimated, Some(4000));
        assert!(measured.stderr.unwrap() > 0.0);
    }
}

#[test]
fn a_sum_grows_steadily_through_drains_without_a_window() {
    let mut run = Run::default();
    (0..2).for_each(|_| run.drain(10, 40, 990));
    let sums = [(); 3].map(|()| {
        (0..10).for_each(|_| run.drain(0, 0, 100));
        let totals = run.function().wall_ns;
        assert_eq!(totals.estimated_self, totals.estimated);
        totals.estimated
    });
    assert_eq!(sums, [12_000, 16_000, 20_000]);
}

#[test]
fn an_event_that_no_window_has_seen_may_still_have_happened() {
    let mut run = Run::default();
    (0..20).for_each(|_| run.drain(10, 0, 990));
    let whole = run.whole();
    assert!(whole.uncertain);
    assert!(
        (1.0 / 200.0..3.0 / 200.0).contains(&whole.stderr.unwrap()),
        "{whole:?}"
    );
}

#[test]
fn a_function_that_is_always_measured_has_no_error() {
    let mut run = Run::default();
    [10, 500, 30]
        .into_iter()
        .for_each(|sum| run.drain(10, sum, 0));
    let whole = run.whole();
    assert_eq!(
        (whole.stderr, whole.mean, whole.uncertain),
        (None, None, false)
    );
}

#[test]
fn the_truth_is_within_two_stated_errors_nine_times_in_ten() {
    let mut state = 1_u64;
    let mut uniform = || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 11) as f64 / (1_u64 << 53) as f64
    };
    // A call costs `size` with this chance, and otherwise nothing.
    for (chance, size) in [(0.5, 1000), (0.03, 1), (0.05, 40)] {
        let (mut run, mut within, mut errors) = (Run::default(), 0, 0.0);
        for _ in 0..200 {
            let before = run.function();
            for _ in 0..15 {
                let calls = 5 + (uniform() * 30.0) as u64;
                let hits = (0..calls).filter(|_| uniform() < chance).count() as u64;
                run.drain(calls, hits * size, 2000 - calls);
            }
            let stretch = run.since(&before);
            let error = stretch.per_call(Scope::Total).unwrap() - chance * size as f64;
            within += u32::from(error.abs() <= 2.0 * stretch.stderr.unwrap());
            errors += stretch.stderr.unwrap() / 200.0;
        }
        let ideal = size as f64 * f64::sqrt(chance * (1.0 - chance) / 300.0);
        assert!(
            within >= 180 && errors < 2.0 * ideal,
            "{chance}: {within}, {errors}, {ideal}"
        );
    }
}

#[test]
fn self_is_absent_if_no_call_has_one() {
    let mut run = Run::default();
    (0..5).for_each(|_| run.drain_with_self(10, 990, 0, 0, 0));
    let whole = run.whole();
    assert_eq!((whole.own, whole.self_calls), (None, Some(0)));
    assert_eq!(whole.per_call(Scope::Own), None);
    assert_eq!(whole.per_call(Scope::Total), Some(99.0));
    assert_eq!(run.function().wall_ns.estimated_self, 0);
}

#[test]
fn self_is_scaled_from_the_calls_that_have_one() {
    let mut run = Run::default();
    (0..5).for_each(|_| run.drain_with_self(10, 990, 2, 6, 0));
    let whole = run.whole();
    assert_eq!(
        (whole.calls, whole.own, whole.self_calls),
        (50, Some(150), Some(10))
    );
    assert_eq!(whole.per_call(Scope::Own), Some(3.0));
}

#[test]
fn self_stops_growing_once_it_is_stale_and_never_catches_up_in_a_jump() {
    let mut run = Run::default();
    (0..2).for_each(|_| run.drain_with_self(10, 990, 2, 6, 0));
    let mut after = |drains, with_self: u64| {
        (0..drains).for_each(|_| run.drain_with_self(10, 990, with_self, with_self * 3, 0));
        run.function().wall_ns.estimated_self
    };
    let stale = after(20, 0);
    assert_eq!([after(100, 0), after(1, 2)], [stale, stale + 30]);
}
