//! Calls that end out of order, on another stack, or very deep.

use super::hazard::{Hazard, ROUNDS, assert_calls, assert_faults};
use crate::rig::compile;

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn fibers_that_end_out_of_order_are_counted() {
    let hazard = Hazard::new(&compile("safety/fibers.c", &[]), &[]);
    let report = hazard.measure("auto", &["work", "leaf"]);
    let (work, leaf) = (report.function("work"), report.function("leaf"));
    assert_calls(work, 3 * ROUNDS, 0);
    assert_calls(leaf, 3 * ROUNDS, 0);
    assert_eq!(work.dropped("other_stack"), 0, "{work}");
    assert!(work.json["notes"].is_null(), "{work}");
    hazard.assert_uretprobe_misleads("work");
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn a_signal_handler_is_a_callee_on_any_stack() {
    let program = compile("safety/signals.c", &[]);
    for stack in ["same", "above", "below"] {
        let hazard = Hazard::new(&program, &[stack]);
        let report = hazard.measure("auto", &["outer", "interrupted", "in_handler"]);
        for (name, total, own) in [("outer", 5, 0), ("interrupted", 5, 3), ("in_handler", 2, 2)] {
            assert_calls(report.function(name), ROUNDS, 0);
            assert_faults(report.function(name), total * ROUNDS, own * ROUNDS);
        }
    }
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn more_than_64_nested_calls_all_count() {
    let hazard = Hazard::new(&compile("safety/depth.c", &[]), &["200"]);
    let report = hazard.measure("auto", &["descend", "link_???"]);
    assert_calls(report.function("descend"), 400, 0);
    assert_faults(report.function("descend"), 400, 400);
    assert_eq!(report.functions().len(), 82, "{report}");
    for row in report.functions() {
        if row.text("function") != "descend" {
            assert_calls(row, 2, 0);
        }
    }
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn calls_past_the_depth_limit_are_counted_as_drops() {
    let hazard = Hazard::new(&compile("safety/depth.c", &[]), &["1100"]);
    let report = hazard.measure("auto", &["descend"]);
    let row = report.function("descend");
    assert_eq!(row.calls(), 2 * 1024, "{row}");
    assert_eq!(row.dropped("too_deep"), 2 * (1100 - 1024), "{row}");
    assert_eq!(row.dropped("no_entry") + row.dropped("unwound"), 0, "{row}");
    assert_faults(row, 2200, 2200);
}
