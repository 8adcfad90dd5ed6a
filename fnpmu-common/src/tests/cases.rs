//! Short scripts with known answers.

use super::program::perform;
use super::script::Action::{self, *};
use super::script::{ENCLOSING, FUNCTIONS, Room, Script, Site, Step};
use crate::WALL;

const REGION: u32 = FUNCTIONS + 1;
const FROM: Action = Cross {
    site: Site::From(REGION),
    gap: 16,
};
const TO: Action = Cross {
    site: Site::To(REGION),
    gap: 16,
};

fn call(function: u32) -> Action {
    Call { function, gap: 32 }
}

/// The calls of `function`, and its total and `self` wall time in whole microseconds.
fn row(function: u32, inside: bool, actions: &[Action]) -> [u64; 3] {
    let steps = actions.iter().map(|&action| Step {
        cpu: 0,
        action,
        troubles: Vec::new(),
    });
    let machine = perform(&Script {
        events: 0,
        uretprobes: false,
        inside,
        slowest: false,
        room: Room::AMPLE,
        steps: steps.collect(),
    });
    let rows = machine.maps.rows.values.borrow();
    let row = rows.iter().find(|(key, _)| key.function().0 == function);
    row.map_or([0; 3], |(_, row)| {
        [
            row.calls.get(),
            row.total[WALL].get() / 1000,
            row.own[WALL].get() / 1000,
        ]
    })
}

#[test]
fn a_pass_outside_does_not_end_one_that_was_left_inside() {
    let actions = [call(ENCLOSING), FROM, Return, Work(9000), FROM, TO];
    assert_eq!(row(REGION, true, &actions), [0; 3]);
}

#[test]
fn an_unwound_enclosing_call_does_not_hide_the_outer_one() {
    // The last call is deeper than the unwound one was.
    let deeper = Call {
        function: 2,
        gap: 64,
    };
    let actions = [
        call(ENCLOSING),
        call(ENCLOSING),
        Unwind { frames: 1 },
        deeper,
        Work(1000),
        Return,
    ];
    assert_eq!(row(2, true, &actions), [1, 1, 1]);
}

#[test]
fn a_call_unwound_before_a_pass_is_not_one_that_it_outlasts() {
    let actions = [
        call(2),
        Unwind { frames: 1 },
        FROM,
        Work(1000),
        call(2),
        Work(9000),
        Return,
        TO,
    ];
    assert_eq!(row(REGION, false, &actions), [1, 10, 1]);
}

#[test]
fn recursion_through_a_probed_function_is_left_out_of_self_once() {
    let (down, up) = ([call(2), FROM, Work(1000)], [TO, Return]);
    let actions = [down.repeat(3), up.repeat(3)].concat();
    assert_eq!(row(REGION, false, &actions), [3, 3, 3]);
}

#[test]
fn self_is_the_total_of_a_pass_that_outlasts_its_function() {
    let actions = [
        call(2),
        Work(5000),
        FROM,
        Work(1000),
        Return,
        Work(1000),
        TO,
    ];
    assert_eq!(row(REGION, false, &actions), [1, 2, 2]);
}
