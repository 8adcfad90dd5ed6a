//! Estimates between windows, stepping back, and recordings.

use super::*;
use crate::store::recording::Recorder;
use crate::top::state::Origin;

/// In second `n` its function makes `n` calls.
fn rising(second: u64) -> Arc<Snapshot> {
    calling(second, &[("f", second * (second + 1) / 2)])
}

fn calls(state: &State) -> u64 {
    state.row(0).unwrap().function.estimated_calls
}

#[test]
fn a_rate_and_its_per_call_values_hold_between_windows() {
    let mut state = State::default();
    for second in 1..=8 {
        state.receive(Arc::new(sample::budgeted(second)));
        let screen = screen(&mut state, 80, 24);
        let row: Vec<&str> = screen.lines().nth(4).unwrap().split_whitespace().collect();
        assert_eq!(row[..5], ["hot", "~100k", "900", "ns", "2.00"], "{screen}");
    }
    insta::assert_snapshot!("estimates_80x24", screen(&mut state, 80, 24), "");
    press(&mut state, "\n");
    insta::assert_snapshot!(
        "estimates_detail_80x44",
        screen(&mut state, 80, 44),
        "Enter"
    );
}

#[test]
fn a_rate_fades_when_windows_see_no_calls() {
    let mut state = State::default();
    let rates = [1, 2, 4].map(|second| {
        let mut snapshot = sample::budgeted(1);
        snapshot.elapsed_ns *= second;
        snapshot.functions[0].probed_ns *= second;
        snapshot.functions[0].watched_ns *= second;
        state.receive(Arc::new(snapshot));
        calls(&state) as f64 / state.period.as_ref().unwrap().interval.seconds()
    });
    assert_eq!(rates, [100_000.0, 50_000.0, 25_000.0]);
}

#[test]
fn steps_reach_the_oldest_interval_and_those_that_came_during_the_pause() {
    let mut state = State::default();
    (1..=700).for_each(|second| state.receive(rising(second)));
    press(&mut state, "[[");
    (701..=705).for_each(|second| state.receive(rising(second)));
    assert_eq!((calls(&state), state.behind()), (698, 7));
    press(&mut state, &"{".repeat(70));
    assert_eq!(calls(&state), 102);
    press(&mut state, &"}".repeat(70));
    assert_eq!((calls(&state), state.is_paused()), (705, true));
}

#[test]
fn a_replay_goes_anywhere_in_a_recording() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rising.fnpmu");
    let mut recorder = Recorder::open(&path, None, crate::store::Readers::Anyone).unwrap();
    (1..=1000).for_each(|second| recorder.append(&rising(second)).unwrap());
    recorder.finish().unwrap();
    let mut recording = Recording::open(&path).unwrap();
    let mut state = State::new(Origin::Recording { length: 1000 }, true);
    let mut after = |keys: &str, is_due| {
        press(&mut state, keys);
        state.play(&mut recording, is_due);
        (calls(&state), screen(&mut state, 80, 10))
    };
    assert_eq!(
        [after("", true).0, after("", true).0, after("", false).0],
        [1, 2, 2]
    );
    assert_eq!(
        [
            after(" ", true).0,
            after("}]", false).0,
            after("5", false).0
        ],
        [2, 13, 501]
    );
    assert_eq!(
        [
            after("{{{{{{", false).0,
            after("[ ", true).0,
            after("", true).0
        ],
        [441, 440, 441]
    );
    let (last, screen) = after("9}}}}}}}}}}}", true);
    assert_eq!(last, 1000);
    insta::assert_snapshot!("replay_80x10", screen, "");
}

#[test]
fn an_estimate_that_is_summed_over_hosts_keeps_its_rate() {
    let mut reading = sample::budgeted(1);
    reading.functions[0].watched_ns *= 3;
    let mut state = State::new(Origin::Fleet, false);
    state.receive(Arc::new(reading));
    assert_eq!(calls(&state), 100_000);
}

#[test]
fn each_level_has_its_marks() {
    let mut state = State::default();
    (1..=2).for_each(|second| state.receive(Arc::new(sample::levels(second))));
    insta::assert_snapshot!("levels_100x12", screen(&mut state, 100, 12), "");
}

#[test]
fn an_interval_without_a_window_keeps_its_exact_count_and_borrows_the_means() {
    let mut state = State::default();
    let mut function = sample::counted("f", 1);
    for second in 1..=2 {
        state.receive(Arc::new(sample::snapshot(
            second,
            &["page-faults"],
            vec![function.clone()],
        )));
        function.estimated_calls += 777;
        function.watched_ns += 1_000_000_000;
    }
    let screen = screen(&mut state, 80, 24);
    let row = Vec::from_iter(screen.lines().nth(4).unwrap().split_whitespace());
    assert_eq!(row[..5], ["f", "777", "900", "ns", "2.00"], "{screen}");
}

#[test]
fn calls_that_have_waited_for_a_window_make_no_spike() {
    let mut state = State::default();
    let mut waiting = sample::sampled("f", 1);
    waiting.watched_ns *= 2;
    waiting.uncertainty.as_mut().unwrap().is_waiting = true;
    let functions = [sample::sampled("f", 1), waiting, sample::sampled("f", 3)];
    let shown = [0, 1, 2].map(|index| {
        let snapshot = sample::snapshot(index as u64 + 1, &[], vec![functions[index].clone()]);
        state.receive(Arc::new(snapshot));
        let screen = screen(&mut state, 80, 24);
        screen
            .lines()
            .nth(4)
            .unwrap()
            .split_whitespace()
            .nth(1)
            .unwrap()
            .to_owned()
    });
    assert_eq!(shown, ["~10,000", "≥0", "~10,000"]);
}
