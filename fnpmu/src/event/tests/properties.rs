//! What holds for any input.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use super::event;
use super::fixtures::{Fixture, GUEST, INTEL_HYBRID};
use crate::event::describe;

const PIECES: &[&str] = &[
    "cycles",
    "cs",
    "LLC",
    "-load",
    "-misses",
    "r",
    "r1a8",
    "cpu",
    "cpu_core",
    "msr",
    "tsc",
    "slots",
    "mem:",
    "mem",
    "event",
    "umask",
    "config",
    "name",
    "=",
    "0x",
    "0",
    "8",
    "ffffffffffffffff",
    "/",
    "//",
    ",",
    ":",
    "::",
    "{",
    "}",
    "'",
    "+",
    "-",
    " ",
    "u",
    "k",
    "p",
    "w",
    "é",
    "\0",
    "..",
    "*",
];

fn runner(cases: u32) -> TestRunner {
    TestRunner::new(crate::seeded::config(cases))
}

fn machine() -> Fixture {
    Fixture::new(&format!("{INTEL_HYBRID}{GUEST}")).with_tracepoints("sched/switch id=1")
}

#[test]
fn any_text_is_accepted_or_refused_in_one_clean_line() {
    let machine = machine();
    let near_misses =
        prop::collection::vec(select(PIECES), 0..9).prop_map(|pieces| pieces.concat());
    let accepted = Cell::new(0);
    let check = |list: String| {
        match describe(&[list], &[], &machine) {
            Ok(events) => {
                accepted.set(accepted.get() + 1);
                prop_assert!(
                    events
                        .iter()
                        .all(|e| !e.name.is_empty() && !e.encodings.is_empty())
                );
            }
            Err(error) => prop_assert!(!error.0.contains(char::is_control), "{:?}", error.0),
        }
        Ok(())
    };
    runner(5_000)
        .run(&prop_oneof![4 => near_misses, 1 => any::<String>()], check)
        .unwrap();
    assert!(accepted.get() > 20);
}

#[test]
fn a_canonical_name_means_the_same_event() {
    let machine = machine();
    let plain = prop_oneof![
        "cpu-cycles|faults|slots|SLOTS|(l1d|L2|d-tlb)(-read|-write)?(-miss|-refs)?|r[0-9a-fA-F]{1,16}",
        "mem:(0x[0-9a-f]{1,16}|[a-z]{1,3}(::[a-z])?(\\+[0-9]{1,3})?)(/[1248])?(:(r|w|wr|x))?",
    ];
    let spelling = prop_oneof![
        (plain, "(:[ukhIGHD]{1,3})?").prop_map(|(name, letters)| name + &letters),
        "cpu(_core|_atom)?/event=[0-9]{1,2}(,umask=0x[0-9a-f]{1,2})?(,pc)?/[uk]{0,2}",
    ];
    let check = |spelling: String| {
        let first = event(&spelling, &machine);
        prop_assert_eq!(&event(&first.name, &machine), &first);
        Ok(())
    };
    runner(500).run(&spelling, check).unwrap();
}
