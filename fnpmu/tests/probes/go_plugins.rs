//! Go's scheduler where it has several copies, as with plugins, and in the newest Go.

use crate::names::{shell, stat};
use crate::rig::{Process, Row, Scratch, assert_near, provided};
use crate::spellings::{column, list};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/names");

fn build(go: &str) -> Scratch {
    let scratch = Scratch::new();
    let build = format!("GOTOOLCHAIN=local CGO_ENABLED=1 CC=cc {go} build -ldflags=-w");
    shell(
        &scratch,
        &format!(
            "{build} -buildmode=plugin -o plugin.so {SOURCES}/plugin.go
             {build} -o host {SOURCES}/plugin_host.go"
        ),
    );
    scratch
}

#[track_caller]
fn assert_faults(row: Row, calls: u64, each: f64) {
    assert_eq!(row.calls(), calls, "{row}");
    let faults = row.event("page-faults");
    // A few calls can span a switch of threads that the kernel hides.
    assert!(faults.calls >= calls - 6, "{row}");
    // The runtime adds a few faults of its own.
    assert_near(faults.per_call() + 1.0, each + 1.0, 0.5, row);
}

fn check_plugin(scratch: &Scratch) {
    let (host, plugin) = (scratch.file("host"), scratch.file("plugin.so"));
    let start = || Process::ready(&host, &[&plugin]);
    let in_plugin = "plugin.so:plugin/*.Ask";
    let name = &column(&list(&plugin, &[in_plugin]), "function")[0];

    let report = stat(&[in_plugin]).until_exit(start());
    assert_faults(report.function(name), 50, 0.0);

    // The plugin's copy of the scheduler also resumes the host's goroutines.
    let report = stat(&["main.answer"]).until_exit(start());
    assert_faults(report.function("main.answer"), 100, 20.0);

    let target = start();
    let both = stat(&[in_plugin, "main.askItself"]).args(&["--exe", &host]);
    let measuring = both.start();
    target.finish().success();
    let report = measuring.interrupt();
    assert_faults(report.function(name), 50, 0.0);
    assert_faults(report.function("main.askItself"), 50, 0.0);
}

#[test]
#[ignore = "needs root and go: run cargo xtask test"]
fn a_plugin_and_its_host_get_only_their_own_events() {
    check_plugin(&build("go"));
}

#[test]
#[ignore = "needs root and current-go: run cargo xtask test"]
fn so_they_do_in_a_current_go_whose_scheduler_is_never_measured() {
    let go = provided("FNPMU_TEST_CURRENT_GO").display().to_string();
    let scratch = build(&go);
    check_plugin(&scratch);

    // `mcall` runs a function on the scheduler's stack, from which it never returns.
    let search = format!(
        "cd $({go} env GOROOT)/src/runtime
         sed -n 's/^\\t*mcall(\\([a-zA-Z0-9_]*\\)).*/runtime.\\1/p' proc.go panic.go preempt.go | sort -u"
    );
    let names = shell(&scratch, &search);
    let names = Vec::from_iter(names.lines());
    assert!(names.len() >= 5, "{names:?}");
    let listed = list(&scratch.file("host"), &names).success();
    for (name, reason) in column(&listed, "function")
        .iter()
        .zip(column(&listed, "reason"))
    {
        assert!(reason.contains("Go's scheduler"), "{name}: {reason}");
    }
}
