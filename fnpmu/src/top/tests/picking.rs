//! The picker, and functions that are split by build.

use super::*;
use crate::top::picker::{Choice, Picker, Reply, Request};
use crate::top::state::Origin;

fn picking(patterns: &[&str]) -> State {
    let mut state = watching();
    let patterns: Vec<String> = patterns.iter().map(|&pattern| pattern.into()).collect();
    state.offer(Picker::new(patterns.clone()));
    if !patterns.is_empty() {
        press(&mut state, "a");
    }
    let names = [
        "assoc_find",
        "assoc_insert",
        "do_item_get",
        "hash",
        "item_get_locked",
        "itemGet",
        "literal_mark_gadget",
        sample::HOSTILE,
    ];
    let candidates = names.map(|name| Candidate {
        function: name.into(),
        object: "memcached".into(),
        started_as: None,
        in_library: name == "itemGet",
    });
    let picker = state.picker.as_mut().unwrap();
    assert_eq!(
        std::mem::take(&mut picker.requests),
        [Request::List, Request::Rank]
    );
    picker.receive(Reply::Listed(candidates.into()));
    picker.receive(Reply::InUse(patterns.clone()));
    picker.receive(Reply::InUse(patterns));
    state
}

fn ranked() -> Reply {
    let shares = [("item_get_locked", 0.62), ("do_item_get", 0.004)];
    let shares = shares.map(|(name, share)| (name.into(), [("memcached".into(), share)].into()));
    Reply::Ranked(Shares {
        event: "page-faults".into(),
        functions: shares.into(),
        with_probes: false,
    })
}

fn picker(state: &mut State) -> &mut Picker {
    state.picker.as_mut().unwrap()
}

#[test]
fn screens_of_the_picker() {
    for (name, keys, width, height) in [
        ("picker_80x18", "", 80, 18),
        ("picker_40x10", "as*", 40, 10),
    ] {
        let mut state = picking(&["assoc_*", "hash"]);
        picker(&mut state).receive(ranked());
        press(&mut state, keys);
        let screen = screen(&mut state, width, height);
        assert!(!has_live_controls(&screen));
        insta::assert_snapshot!(name, screen, keys);
    }
}

#[test]
fn a_ranking_puts_the_leaders_first_and_leaves_a_moved_cursor_on_its_function() {
    let mut state = picking(&[]);
    let picker = picker(&mut state);
    picker.step(1);
    picker.receive(ranked());
    assert_eq!(picker.choices[..4], [4, 2, 0, 1].map(Choice::Function));
    assert_eq!(picker.cursor, 3);
}

#[test]
fn letters_that_are_together_or_start_words_match_best() {
    let mut state = picking(&[]);
    press(&mut state, "itemget");
    assert_eq!(
        picker(&mut state).choices,
        [5, 4, 2, 6].map(Choice::Function)
    );
    picker(&mut state).edit(Key::Ctrl('u'));
    press(&mut state, "item");
    assert_eq!(
        picker(&mut state).choices[..2],
        [4, 5].map(Choice::Function)
    );
}

#[test]
fn tab_adds_and_removes_and_enter_only_adds() {
    let mut state = picking(&["hash"]);
    press(&mut state, "\t\nafind\nafind\naitem*\t\n");
    let selections = [
        &[][..],
        &["memcached:assoc_find"],
        &["memcached:assoc_find", "item*"],
    ];
    let expected =
        selections.map(|all| Request::Select(all.iter().map(|&one| one.into()).collect()));
    picker(&mut state)
        .requests
        .retain(|request| matches!(request, Request::Select(_)));
    assert_eq!(picker(&mut state).requests, expected);
    assert_eq!(state.page, Page::List);
}

#[test]
fn a_refused_pattern_is_taken_back_with_its_reason() {
    let mut state = picking(&["hash"]);
    press(&mut state, "*\n");
    picker(&mut state).receive(Reply::Failed("too many functions".into()));
    picker(&mut state).receive(Reply::InUse(vec!["hash".into()]));
    assert_eq!(picker(&mut state).patterns, ["hash"]);
    assert!(screen(&mut state, 80, 24).contains("too many functions"));
}

#[test]
fn builds_are_summed_before_dividing_and_can_stand_side_by_side() {
    let build = |id: &str, calls, faults| {
        let mut function = sample::function("handle", calls, 9000, &[("page-faults", faults)]);
        function.labels.insert("build_id".into(), id.into());
        function.wall_histogram.clear();
        function
    };
    let builds = vec![
        build("0ld0ld0ld0ld", 54_000, 10),
        build("ca7a2yca7a2y", 6000, 30),
    ];
    let mut state = State::new(Origin::Fleet, false);
    state.receive(Arc::new(sample::snapshot(60, &["page-faults"], builds)));
    let summed = screen(&mut state, 80, 10);
    assert!(
        summed.contains(" 1,000 ") && summed.contains(" 12.0 "),
        "{summed}"
    );
    press(&mut state, "bj");
    insta::assert_snapshot!("fleet_by_build_80x10", screen(&mut state, 80, 10), "bj");

    press(&mut state, "\n");
    let hosts = [("a:10479", 1000), (sample::HOSTILE, 5000)].map(|(instance, calls)| {
        crate::source::fleet::HostPart {
            instance: instance.into(),
            function: build("ca7a2yca7a2y", calls, 30),
        }
    });
    state.receive_hosts(state.host_query().unwrap(), Ok(hosts.into()));
    insta::assert_snapshot!("fleet_hosts_80x24", screen(&mut state, 80, 24), "bj, Enter");
}
