//! Random scripts. Each property adds one kind of mishap, and the last has them all.

use proptest::test_runner::TestRunner;

use super::program::perform;
use super::script::Mix;
use super::seeded;

fn holds(adjust: impl FnOnce(&mut Mix)) {
    let mut mix = Mix::default();
    adjust(&mut mix);
    let outcome = TestRunner::new(seeded::config(64)).run(&mix.scripts(), |script| {
        perform(&script);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn nested_recursive_and_tail_calls_are_exact_across_switches() {
    holds(|_| {});
}

#[test]
fn a_lost_exit_changes_no_other_call() {
    holds(|mix| mix.lost_exits = true);
}

#[test]
fn a_call_with_a_lost_switch_is_left_out() {
    holds(|mix| mix.lost_switches = true);
}

#[test]
fn a_preempted_probe_reads_again() {
    holds(|mix| mix.preemption = true);
}

#[test]
fn a_counter_that_fails_or_pauses_invalidates_only_its_own_event() {
    holds(|mix| mix.counter_faults = true);
}

#[test]
fn calls_from_before_a_detach_are_forgotten() {
    holds(|mix| mix.detaching = true);
}

#[test]
fn a_window_measures_the_calls_that_begin_in_it() {
    holds(|mix| mix.windows = true);
}

#[test]
fn events_follow_goroutines() {
    holds(|mix| mix.goroutines = true);
}

#[test]
fn full_maps_lose_calls_but_falsify_none() {
    holds(|mix| mix.full_maps = true);
}

#[test]
fn all_mishaps_together_falsify_nothing() {
    for (goroutines, full_maps) in [(false, false), (false, true), (true, false), (true, true)] {
        holds(|mix| {
            *mix = Mix {
                lost_exits: true,
                lost_switches: true,
                preemption: true,
                counter_faults: true,
                detaching: true,
                windows: true,
                goroutines,
                full_maps,
                ..Mix::default()
            }
        });
    }
}

/// The mishaps that need no help from the daemon.
fn add_mishaps(mix: &mut Mix) {
    mix.lost_exits = true;
    mix.lost_switches = true;
    mix.preemption = true;
    mix.counter_faults = true;
}

#[test]
fn passes_are_exact_however_they_overlap_calls_and_each_other() {
    holds(|mix| mix.regions = true);
}

#[test]
fn mishaps_falsify_no_pass() {
    for goroutines in [false, true] {
        holds(|mix| {
            add_mishaps(mix);
            (mix.regions, mix.goroutines) = (true, goroutines);
        });
    }
}

#[test]
fn only_what_begins_inside_the_enclosing_function_counts() {
    for goroutines in [false, true] {
        holds(|mix| {
            add_mishaps(mix);
            (mix.inside, mix.regions, mix.goroutines) = (true, true, goroutines);
        });
    }
}

#[test]
fn the_slowest_calls_and_passes_of_each_interval_are_kept() {
    holds(|mix| (mix.slowest, mix.regions) = (true, true));
}

#[test]
fn mishaps_falsify_no_slow_call() {
    holds(|mix| {
        add_mishaps(mix);
        (mix.slowest, mix.goroutines) = (true, true);
        (mix.detaching, mix.windows) = (true, true);
    });
}
