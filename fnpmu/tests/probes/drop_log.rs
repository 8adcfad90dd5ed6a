//! The first drop of each kind is logged, for those who ask for debug output.

use crate::rig::{Process, Stat, compile};

/// Measures a recursion that goes 76 calls past the depth limit, twice. Returns fnpmu's log.
fn log_of_too_deep_calls(flags: &[&str]) -> String {
    let program = compile("counting/recursion.c", &[]);
    let target = Process::ready(&program, &["1100", "2"]);
    let stat = Stat::new(&["-f", "descend", "-e", "page-faults"]).args(flags);
    let measuring = stat.attach(&target);
    target.finish().success();
    let outcome = measuring.finish();
    let row = outcome.report.function("descend");
    assert_eq!(row.dropped("too_deep"), 2 * 76, "{row}");
    outcome.output.stderr
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn only_the_first_drop_of_a_kind_is_logged() {
    let log = log_of_too_deep_calls(&["--verbose"]);
    assert_eq!(log.matches("first too_deep drop").count(), 1, "{log}");
    assert!(!log.contains("first unwound drop"), "{log}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn ordinary_drops_are_not_logged_by_default() {
    let log = log_of_too_deep_calls(&[]);
    assert!(!log.contains("too_deep drop"), "{log}");
}
