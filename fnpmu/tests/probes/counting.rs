//! Known answers from real probes.

use crate::rig::{Stat, assert_near, compile};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn nested_calls_have_total_and_self_everywhere() {
    let program = compile("counting/nested.c", &[]);
    let stat = Stat::new(&["-f", "outer", "-f", "inner", "-e", "page-faults"]);
    let report = stat.launch(&program, &["2000"]).report;
    let (outer, inner) = (report.function("outer"), report.function("inner"));
    assert_eq!((outer.calls(), inner.calls()), (2000, 4000));
    assert_near(outer.event("page-faults").per_call(), 13.0, 0.001, outer);
    assert_near(
        outer.event("page-faults").self_per_call(),
        3.0,
        0.001,
        outer,
    );
    assert_near(inner.event("page-faults").per_call(), 5.0, 0.001, inner);
}
