//! Simulations of the budget under many kinds of load. They need neither root nor a kernel.

mod loads;
mod machine;
mod run;

use itertools::Itertools;

use self::machine::Costs;
use self::run::{BUDGET, Run, Scenario, Seen};
use super::SECOND_NS;
use crate::model::Level;

/// Runs `scenario` with several seeds, and checks what must hold under any load.
fn runs(scenario: &Scenario, count: u32) -> Vec<Run> {
    let seeds = crate::seeded::seeds(count);
    let runs = seeds.map(|seed| Run::of(scenario, seed)).collect_vec();
    for run in &runs {
        for (old, new) in run
            .drains
            .iter()
            .flatten()
            .zip(run.drains[1..].iter().flatten())
        {
            assert!(new.calls >= old.calls, "a counter fell: {old:?} {new:?}");
        }
        let seconds = run.machine.changes.iter().counts_by(|ns| ns / SECOND_NS);
        assert!(
            seconds.values().all(|changes| *changes <= 16),
            "{seconds:?}"
        );
        for stretch in run.stretches() {
            let has_no_error = stretch.uncertainty == Default::default();
            assert!(
                stretch.is_exact() || !has_no_error,
                "a guess looks exact: {stretch:?}"
            );
        }
    }
    runs
}

fn stretches(runs: &[Run]) -> Vec<Seen> {
    runs.iter().flat_map(Run::stretches).collect()
}

#[track_caller]
fn assert_within_budget(runs: &[Run]) {
    let most = runs
        .iter()
        .flat_map(Run::ten_second_costs)
        .fold(0.0, f64::max);
    assert!(most <= 1.0, "ten seconds have cost {most} budgets");
}

/// Asserts that the truth is within two stated errors, or above a lower bound, 9 times in 10.
#[track_caller]
fn assert_errors_are_honest(runs: &[Run]) {
    let inexact = stretches(runs)
        .into_iter()
        .filter(|it| !it.is_exact())
        .collect_vec();
    let misses = inexact.iter().filter(|it| {
        let margin = 2.0 * it.uncertainty.stderr();
        it.calls - margin > it.truth || !it.is_lower_bound() && it.calls + margin < it.truth
    });
    let misses = misses.collect_vec();
    assert!(
        misses.len() * 10 <= inexact.len(),
        "of {}: {misses:?}",
        inexact.len()
    );
}

/// Asserts that 19 of 20 stretches are within `share` of the truth, and all within twice that.
#[track_caller]
fn assert_accurate(runs: &[Run], share: f64) {
    let all = stretches(runs);
    let wide = all
        .iter()
        .filter(|it| it.error() > share || it.is_lower_bound())
        .collect_vec();
    assert!(wide.len() * 20 <= all.len(), "of {}: {wide:?}", all.len());
    assert!(wide.iter().all(|it| it.error() <= 2.0 * share), "{wide:?}");
}

/// Checks a load that is to be estimated well, and whose calls are all worth measuring.
#[track_caller]
fn assert_good(scenario: &Scenario, share: f64) {
    let runs = runs(scenario, 4);
    assert_within_budget(&runs);
    assert_errors_are_honest(&runs);
    assert_accurate(&runs, share);
    for stretch in stretches(&runs) {
        assert!(stretch.measured >= stretch.truth.min(100.0), "{stretch:?}");
    }
}

#[test]
fn a_steady_load_is_estimated_within_5_percent() {
    assert_good(&loads::STEADY, 0.05);
}

#[test]
fn so_is_a_thread_that_the_probes_slow_down() {
    assert_good(&loads::CPU_BOUND, 0.05);
}

#[test]
fn a_saturated_server_on_a_busy_host_is_within_its_stated_error() {
    assert_errors_are_honest(&runs(&loads::STARVED, 4));
}

#[test]
fn a_short_run_of_such_a_server_mostly_ends_with_an_estimate() {
    let runs = runs(&loads::BRIEFLY_STARVED, 8);
    let wholes = runs.iter().map(|run| run.whole(0));
    let (bounds, estimates): (Vec<_>, Vec<_>) = wholes.partition(Seen::is_lower_bound);
    assert!(bounds.len() * 4 <= runs.len(), "{bounds:?}");
    assert!(estimates.iter().all(|it| it.error() < 0.3), "{estimates:?}");
}

#[test]
fn poisson_arrivals_are_estimated_within_5_percent_by_a_counted_neighbour() {
    assert_good(&loads::DATABASE, 0.05);
    assert_good(&loads::CACHE, 0.05);
}

#[test]
fn so_is_a_mix_that_changes() {
    assert_good(&loads::CHANGING_MIX, 0.05);
}

#[test]
fn so_is_a_database_at_the_costs_of_arm64() {
    let costs = Costs::ARM64;
    assert_good(
        &Scenario {
            costs,
            ..loads::DATABASE
        },
        0.05,
    );
}

#[test]
fn so_is_a_light_load_where_cold_hits_and_single_steps_are_dear() {
    for scenario in [loads::LIGHT_CACHE, loads::DATABASE] {
        let (costs, processes) = (Costs::GUEST, 1);
        assert_good(
            &Scenario {
                costs,
                processes,
                ..scenario
            },
            0.05,
        );
    }
}

#[test]
fn a_minor_command_of_a_busy_server_gets_windows_of_its_own() {
    let runs = runs(
        &Scenario {
            costs: Costs::GUEST,
            ..loads::BUSY_CACHE
        },
        2,
    );
    assert_within_budget(&runs);
    for stretch in stretches(&runs).iter().filter(|it| it.truth >= 1500.0) {
        assert!(stretch.measured >= 100.0, "{stretch:?}");
    }
}

#[test]
fn windows_go_on_through_quick_changes_of_mix_and_see_a_command_stop() {
    let costs = Costs {
        exit: 5300.0,
        ..Costs::X86
    };
    let runs = runs(
        &Scenario {
            costs,
            ..loads::PHASES
        },
        6,
    );
    assert_within_budget(&runs);
    for (run, function) in runs.iter().cartesian_product(0..5) {
        let whole = run.whole(function);
        assert!(whole.error() < 0.2, "{function}: {whole:?}");
        let has_stopped = [2, 3].contains(&function);
        assert!(
            !(has_stopped && whole.is_lower_bound()),
            "{function}: {whole:?}"
        );
    }
}

#[test]
fn counters_stop_with_the_load_even_if_no_window_can_be_paid_for() {
    let costs = Costs {
        exit: 15e3,
        attach: 100e3,
        ..Costs::X86
    };
    for run in runs(
        &Scenario {
            costs,
            ..loads::PHASES
        },
        6,
    ) {
        assert!(run.whole(0).error() < 0.04, "{:?}", run.whole(0));
    }
}

#[test]
fn a_dispatcher_follows_the_sum_of_its_commands_through_each_change_of_mix() {
    assert_good(&loads::LIGHT_CHANGING_MIX, 0.01);
}

#[test]
fn dear_windows_at_the_start_do_not_use_up_what_the_neighbours_need() {
    // Attaching costs this much where each link has to look at ten processes.
    let costs = Costs {
        attach: 40e3,
        ..Costs::X86
    };
    assert_good(
        &Scenario {
            costs,
            ..loads::DATABASE
        },
        0.05,
    );
}

#[test]
fn counters_go_on_when_cpu_time_is_no_longer_known() {
    let scenario = Scenario {
        without_cpu_time: [12, 22],
        ..loads::BUSY_DATABASE
    };
    let runs = runs(&scenario, 8);
    assert_errors_are_honest(&runs);
    for (run, second) in runs.iter().cartesian_product(5..40) {
        let rate = run.between(0, second, second + 1);
        assert!(
            (0.3..2.0).contains(&(rate.calls / rate.truth)),
            "the rate froze or jumped in second {second}: {rate:?}"
        );
    }
}

#[test]
fn a_periodic_load_is_estimated_by_cpu_time() {
    assert_good(&loads::PERIODIC, 0.05);
}

#[test]
fn a_few_of_300_workers_stand_for_the_rest() {
    let runs = runs(&loads::WORKERS, 2);
    assert_errors_are_honest(&runs);
    for run in runs {
        let later = run.between(0, 17, 47);
        assert!(later.error() < 0.05 && !later.is_lower_bound(), "{later:?}");
        assert!(
            run.ten_second_costs()[100..]
                .iter()
                .all(|cost| *cost <= 1.0)
        );
    }
}

#[test]
fn a_crowd_of_300_workers_is_estimated_from_its_first_second() {
    // The nine functions err together, so it takes many runs to judge 19 stretches of 20.
    let runs = runs(&loads::CROWD, 16);
    assert_within_budget(&runs);
    assert_errors_are_honest(&runs);
    assert_accurate(&runs, 0.05);
    assert!(stretches(&runs).iter().all(|it| it.measured >= 100.0));
    assert!(runs.iter().all(|it| it.between(0, 0, 9).measured >= 100.0));
}

#[test]
fn a_burst_that_the_budget_can_pay_for_is_exact() {
    let runs = runs(
        &Scenario {
            seconds: 3,
            ..loads::BURSTS
        },
        1,
    );
    assert!(runs[0].whole(0).is_exact(), "{:?}", runs[0].whole(0));
}

#[test]
fn bursts_stay_within_the_budget_and_are_not_overestimated() {
    for scenario in [loads::BURSTS, loads::HUGE_BURSTS] {
        let runs = runs(&scenario, 6);
        assert_within_budget(&runs);
        assert_errors_are_honest(&runs);
    }
    let whole = Run::of(&loads::HUGE_BURSTS, 1).whole(0);
    assert!(
        whole.is_lower_bound() && whole.calls <= whole.truth,
        "{whole:?}"
    );
}

#[test]
fn a_function_that_turns_hot_is_lowered_and_is_raised_when_it_cools() {
    let runs = runs(&loads::SUDDENLY_HOT, 4);
    assert_within_budget(&runs);
    assert_errors_are_honest(&runs);
    for run in runs {
        assert!(run.whole(1).is_exact() && run.whole(1).level == Level::Full);
        assert!(
            run.between(0, 10, 25).error() < 0.05,
            "{:?}",
            run.between(0, 10, 25)
        );
        for second in 14..24 {
            let rate = run.between(0, second, second + 1);
            assert!(
                rate.error() < 0.3,
                "the rate jumped in second {second}: {rate:?}"
            );
        }
        // The quiet function's CPU time is worth about a call, until windows have shown otherwise.
        let later = run.between(0, 27, 47);
        assert!(later.calls < 2.0, "calls rose after the load: {later:?}");
        assert_eq!(run.whole(0).level, Level::Full);
    }
}

#[test]
fn rare_functions_stay_full_beside_a_hot_one_that_gets_a_lower_bound() {
    let runs = runs(&loads::RARE_BESIDE_HOT, 1);
    assert_within_budget(&runs);
    for rare in (1..=100).map(|function| runs[0].whole(function)) {
        assert!(rare.is_exact() && rare.measured == rare.truth, "{rare:?}");
    }
    let hot = runs[0].between(0, 7, 17);
    assert!(hot.is_lower_bound() && hot.calls <= hot.truth, "{hot:?}");
    assert!(
        hot.calls > 10.0 * hot.measured,
        "the counter froze: {hot:?}"
    );
}

#[test]
fn the_hooks_get_windows_and_the_calls_stay_exact() {
    let runs = runs(&loads::SWITCHING, 2);
    assert_within_budget(&runs);
    assert!(runs.iter().all(|run| run.whole(0).is_exact()));
}

#[test]
fn a_quiet_target_leaves_the_hook_off_for_the_sake_of_one_that_switches_a_lot() {
    let hook_burden = Run::of(&loads::SWITCHING, 1).governor.hook_burden();
    assert!(hook_burden > 10.0, "{hook_burden}");
    let alone = Run::of(&loads::QUIET, 1);
    assert_eq!(alone.governor.hook_burden(), 0.0);
    for run in runs(
        &Scenario {
            hook_burden,
            ..loads::QUIET
        },
        2,
    ) {
        // It is on for the first seconds, until the loads are known.
        let share = run.machine.hooks_ns / alone.machine.hooks_ns;
        assert!(share > 0.05 && share < 0.05 + 1.0 / hook_burden, "{share}");
        assert!(run.whole(0).is_exact());
    }
}

#[test]
fn a_slow_detach_overshoots_and_is_reported_and_repaid() {
    let scenario = Scenario {
        costs: Costs::LINUX_6_1,
        seconds: 77,
        request: loads::RARE_BESIDE_HOT.request,
        ..loads::RARE_BESIDE_HOT
    };
    let run = &runs(&scenario, 1)[0];
    let cost_ns: f64 = run.machine.slots.iter().sum();
    assert!(run.ten_second_costs().iter().any(|cost| *cost > 1.0));
    assert!(
        (0.67..1.5).contains(&(run.reported_ns / cost_ns)),
        "{} {cost_ns}",
        run.reported_ns
    );
    assert!(cost_ns <= BUDGET * 77e9, "{cost_ns}");

    let costs = Costs::LINUX_6_1;
    assert_errors_are_honest(&runs(
        &Scenario {
            costs,
            ..loads::STEADY
        },
        4,
    ));
}

#[test]
fn the_advised_budget_measures_every_call() {
    let steady = [loads::STEADY, loads::DATABASE, loads::CACHE].map(|it| (it, true));
    for (scenario, is_steady) in steady.into_iter().chain([(loads::BURSTS, false)]) {
        let scenario = Scenario {
            seconds: 17,
            ..scenario
        };
        let advised = Run::of(&scenario, 1).budget_for_exact.unwrap();
        let run = Run::with_budget(&scenario, 1, advised);
        assert_eq!(run.budget_for_exact, None, "{advised} is not enough");
        let needed = run.ten_second_costs().into_iter().fold(0.0, f64::max) * BUDGET;
        // Nothing shows how long a burst went on after its probes came off.
        assert!(
            advised < 3.0 * needed || !is_steady,
            "{advised} for {needed}"
        );
    }
}
