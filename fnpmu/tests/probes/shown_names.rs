//! Reports name threads and programs as their users know them.

use crate::names::stat;
use crate::rig::{Process, Report, compile};

#[track_caller]
fn assert_present_names(report: &Report) {
    let threads = report.function("work").threads().into_iter();
    let mut found = Vec::from_iter(threads.map(|it| (it.calls(), it.text("name"))));
    found.sort_unstable();
    assert_eq!(found, [(1, "ended"), (2, "named-by-main"), (3, "leader")]);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_thread_has_its_present_name_or_else_its_last() {
    let program = compile("names/renames.c", &[]);
    let per_thread = || stat(&["work"]).args(&["--per-thread"]);
    assert_present_names(&per_thread().launch(&program, &[]).report);

    let mut target = Process::ready(&program, &[]);
    let measuring = per_thread().attach(&target);
    for stage in ["worked", "renamed"] {
        target.go();
        target.stdout_line(stage);
    }
    assert_present_names(&measuring.interrupt());
}
