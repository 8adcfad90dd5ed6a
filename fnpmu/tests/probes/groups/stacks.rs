//! Whole stacks.

use std::collections::BTreeSet;
use std::process::Command;

use super::{ROUNDS, by, groups, keyed, measure, odd};
use crate::rig::{Process, Row, Stat, compile, run, wait_until};

/// The calls of the one group whose stack ends in `end`, and that stack.
#[track_caller]
fn ending_in(row: Row, end: &str) -> (u64, String) {
    let found = Vec::from_iter(
        groups(row)
            .into_iter()
            .filter(|(name, _)| name.ends_with(end)),
    );
    assert_eq!(found.len(), 1, "{end}: {row}");
    (found[0].1.calls(), found[0].0.clone())
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn stacks_lead_through_recursion_libraries_and_probed_callers_to_their_start() {
    let report = measure(&keyed(&["-g"]), "2", by(&["touch", "recurse"], &["stack"]));
    let groups = groups(report.function("touch"));
    assert_eq!(groups.len(), 10, "{report}");
    for (stack, group) in &groups {
        let (_, below) = stack
            .split_once(";work;round_of_calls")
            .unwrap_or_else(|| panic!("{stack}"));
        let pages = match below {
            ";handle;direct" => 1,
            ";handle;direct;inlined" => 2,
            ";recurse;recurse;recurse" => 3,
            "" => 4,
            _ if below.starts_with(";through_libc;") && below.ends_with(";compare") => 5,
            _ => panic!("{stack}"),
        };
        let faults = group.event("page-faults");
        assert_eq!(
            (group.calls(), faults.total / faults.calls),
            (ROUNDS, pages),
            "{group}"
        );
        assert!(!stack.contains("(cut)"), "{stack}");
    }
    assert_eq!(
        groups.keys().filter(|it| it.starts_with("_start;")).count(),
        5
    );
}

#[test]
#[ignore = "needs root, gdb and libc6-dbg: run cargo xtask test"]
fn they_agree_with_gdbs() {
    let program = keyed(&["-g", "-fno-optimize-sibling-calls"]);
    let report = by(&["touch"], &["stack"]).launch(&program, &["1"]).report;
    // gdb names a function of libc as its source does, and adds the frames of tail calls.
    let own = |stack: &str| {
        let source = include_str!("../../programs/groups/keyed.c");
        Vec::from_iter(stack.split(';').filter(|it| {
            source.contains(&format!(" {it}(")) && *it != "qsort" || it.starts_with("msort")
        }))
        .join(";")
    };
    let mut gdb = Command::new("gdb");
    gdb.args([
        "-nx",
        "-batch",
        "-ex",
        "set debuginfod enabled off",
        "-ex",
        "break touch",
        "-ex",
        "run 1 < /dev/null",
    ]);
    (0..5).for_each(|_| _ = gdb.args(["-ex", "echo STACK\\n", "-ex", "bt", "-ex", "continue"]));
    let shown = run(gdb.arg(&program)).stdout;
    let of_gdb = shown.split("STACK\n").skip(1).map(|lines| {
        let frames = lines.lines().filter(|it| it.starts_with('#')).skip(1);
        let names = frames.map(|line| line.split(" (").next().unwrap().rsplit(' ').next().unwrap());
        own(&Vec::from_iter(Vec::from_iter(names).into_iter().rev()).join(";"))
    });
    let ours = BTreeSet::from_iter(groups(report.function("touch")).keys().map(|it| own(it)));
    assert_eq!((ours.len(), &ours), (5, &of_gdb.collect()), "{shown}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_library_that_is_loaded_late_is_unwound() {
    let (program, plugin) = (
        keyed(&[]),
        compile("groups/plugin.c", &["-shared", "-fPIC"]),
    );
    let mut target = Process::ready(&program, &["1", plugin.text()]);
    let measuring = by(&["direct", "call_back"], &["stack"])
        .args(&["--wait"])
        .attach(&target);
    target.go();
    target.stdout_line("loaded");
    // The kernel maps a page for stepping only later, so the breakpoint shows that fnpmu is ready.
    let is_probed = || {
        let maps = std::fs::read_to_string(format!("/proc/{}/smaps", target.pid())).unwrap();
        let code = maps
            .split_inclusive("VmFlags")
            .find(|it| it.contains("r-xp") && it.contains(plugin.text()))?;
        let copied = code.lines().find(|it| it.starts_with("Anonymous:"))?;
        (!copied.contains(" 0 kB")).then_some(())
    };
    wait_until("the library's probes", is_probed);
    target.finish().success();
    let report = measuring.finish().report;
    let (calls, stack) = ending_in(report.function("direct"), ";main;call_back");
    assert!(calls == 7 && stack.starts_with("_start;"), "{report}");
}

#[test]
#[ignore = "needs root and x86: run cargo xtask test"]
fn a_stack_that_cannot_be_finished_is_cut_and_odd_frames_are_followed() {
    let report = by(&["leaf"], &["stack"]).launch(odd(), &["stacks"]).report;
    let stack = |end| ending_in(report.function("leaf"), end).1;
    assert_eq!(stack(";deep"), format!("(cut){}", ";deep".repeat(110)));
    assert_eq!(stack(";undescribed"), "(cut);undescribed");
    for end in [";handler", ";main;realigned"] {
        assert!(
            stack(end).starts_with("_start;") && stack(end).contains(";main;"),
            "{report}"
        );
    }
}

#[test]
#[ignore = "needs root and x86: run cargo xtask test"]
fn a_child_has_its_parents_mappings_from_its_first_call() {
    let program = odd();
    let mut parent = Process::ready(&program, &["forks"]);
    let measuring = Stat::new(&[
        "--exe",
        program.text(),
        "-f",
        "leaf",
        "--by",
        "stack",
        "-e",
        "page-faults",
    ])
    .start();
    parent.go();
    parent.finish().success();
    let report = measuring.interrupt();
    assert_eq!(ending_in(report.function("leaf"), ";main;deep;deep").0, 20);
}

/// Each architecture takes its own branches of the unwinder past the strictest verifier.
#[test]
#[ignore = "needs root and linux-6.1: run cargo xtask test"]
fn the_oldest_kernel_walks_stacks_too() {
    stacks_lead_through_recursion_libraries_and_probed_callers_to_their_start();
}
