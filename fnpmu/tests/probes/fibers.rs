//! A call is never charged for another fiber.

use crate::copies::stat;
use crate::rig::{Program, Report, compile};

fn measure(program: &Program, arguments: &[&str]) -> Report {
    stat(&["quiet", "inner", "noisy", "inlined"])
        .launch(program, arguments)
        .report
}

/// The second fiber's last calls never return. A new thread's first switch can fault on its stack.
#[track_caller]
fn assert_followed(report: &Report, names: &[&str]) {
    let all = [
        ("quiet", 100, 2, 0),
        ("inner", 100, 2, 2),
        ("noisy", 99, 50, 50),
        ("inlined", 199, 1, 1),
    ];
    for (name, calls, total, own) in all.into_iter().filter(|it| names.contains(&it.0)) {
        let row = report.function(name);
        let faults = row.event("page-faults");
        assert_eq!((row.calls(), faults.calls), (calls, calls), "{row}");
        assert!(
            (0..=4).contains(&faults.total.wrapping_sub(calls * total)),
            "{row}"
        );
        assert!(
            (0..=4).contains(&faults.own.wrapping_sub(calls * own)),
            "{row}"
        );
        assert!(row.json["notes"].is_null(), "{row}");
    }
}

const ALL: [&str; 4] = ["quiet", "inner", "noisy", "inlined"];

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn swapcontext_is_followed() {
    assert_followed(&measure(&compile("names/switching.cc", &["-g"]), &[]), &ALL);
}

#[test]
#[ignore = "needs root and boost-context: run cargo xtask test"]
fn boost_context_is_followed_also_from_thread_to_thread() {
    for library in ["-lboost_context", "-l:libboost_context.a"] {
        let program = compile("names/switching.cc", &["-g", "-DBOOST", library]);
        assert_followed(&measure(&program, &[]), &ALL);
        assert_followed(&measure(&program, &["threads"]), &ALL[..3]);
    }
}

#[test]
#[ignore = "needs root and g++: run cargo xtask test"]
fn a_switch_that_is_not_followed_leaves_the_events_out() {
    let program = compile("names/switching.cc", &["-DOWN"]);
    let report = stat(&["quiet", "noisy"]).launch(&program, &[]).report;
    for (name, calls) in [("quiet", 100), ("noisy", 99)] {
        let row = report.function(name);
        assert_eq!(
            (row.calls(), row.dropped("other_stack")),
            (calls, calls),
            "{row}"
        );
        assert!(row.json["events"]["page-faults"].is_null(), "{row}");
    }
}
