//! Programs in which nothing shows in advance that a return address will be read.

use super::hazard::{Hazard, ROUNDS, assert_calls};
use crate::config_rig::Daemon;
use crate::rig::{Process, Program, Report, Scratch, Stat, fnpmu, run};

const LINK_LIBRARY: [&str; 3] = ["-L.", "-lshared", "-Wl,-rpath,$ORIGIN"];

/// Two programs that use one library. The second throws exceptions through it.
fn two_programs(scratch: &Scratch) -> [Program; 2] {
    let library = ["-shared", "-fPIC", "-fexceptions"];
    scratch.compile_as("libshared.so", "safety/shared_library.c", &library);
    [("calm", "-DCALM"), ("thrower", "-DTHROWS")].map(|(name, variant)| {
        let flags = [&LINK_LIBRARY[..], &[variant]].concat();
        scratch.compile_as(name, "safety/shared_user.cc", &flags)
    })
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn one_programs_probes_do_not_break_another_that_shares_its_library() {
    let processes = two_programs(&Scratch::new()).map(|it| (Process::ready(&it, &[]), it));
    let pids = processes.each_ref().map(|(it, _)| it.pid().to_string());
    let measuring = Stat::new(&["-p", &pids.join(","), "-f", "in_library"]).start();
    for (process, _program) in processes {
        process.finish().success();
    }
    let (report, thrown) = (measuring.finish().report, ROUNDS / 4);
    assert_calls(report.function("in_library"), 2 * ROUNDS - thrown, thrown);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_uretprobe_is_refused_where_another_target_probes_the_same_code() {
    let scratch = Scratch::new();
    let programs = two_programs(&scratch);
    let [calm, thrower] = programs.each_ref().map(|it| Process::ready(it, &[]));
    let targets = [
        ("calm", calm.pid(), "uretprobe"),
        ("thrower", thrower.pid(), "auto"),
    ];
    let [alone, rival] = targets.map(|(name, pid, exit)| {
        format!("- {{name: {name}, pid: {pid}, functions: [in_library], exit_probe: {exit}}}\n")
    });
    let head = "max_overhead: off\ntargets:\n";
    let both = scratch.file("both.yml");
    std::fs::write(&both, format!("{head}{rival}{alone}")).unwrap();
    run(&mut fnpmu(&[
        "serve",
        "--config.check",
        "--config.file",
        &both,
    ]))
    .exited_with(2)
    .said("target calm: the target thrower probes in_library too");
    let mut daemon = Daemon::start(&scratch, &format!("{head}{rival}"), "100ms");
    let refusal = daemon.refuses(&format!("{head}{rival}{alone}"));
    assert!(
        refusal.contains("thrower probes in_library too"),
        "{refusal}"
    );
    daemon.reload(&format!("{head}{alone}"));
    let refusal = daemon.refuses(&format!("{head}{alone}{rival}"));
    assert!(
        refusal.contains("thrower probes in_library too"),
        "{refusal}"
    );

    thrower.finish().success();
    calm.finish().success();
    daemon
        .fresh()
        .expect("calls_total", "target=calm", ROUNDS as f64);
}

/// Probes `work` while a plugin's signal handler acts on its calls. The plugin is loaded before
/// the probes in one run, and after them in another.
fn check_plugin(variant: &str, check: impl Fn(&Hazard, &Report)) {
    let scratch = Scratch::new();
    let flags = ["-shared", "-fPIC", "-fnon-call-exceptions", variant];
    let plugin = scratch.compile_as("plugin.so", "safety/handlers.cc", &flags);
    let host = scratch.compile("safety/plugin_host.c", &[]);
    for moment in ["early", "late"] {
        let hazard = Hazard::new(&host, &[plugin.text(), moment]);
        check(&hazard, &hazard.measure("auto", &["work"]));
    }
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn a_signal_handler_can_throw_through_a_probed_call() {
    check_plugin("-DTHROWS", |hazard, report| {
        assert_calls(report.function("work"), ROUNDS / 2, ROUNDS / 2);
        hazard.assert_uretprobe_kills("work");
    });
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn a_profilers_signal_handler_sees_the_whole_stack() {
    check_plugin("-DWALKS", |hazard, report| {
        assert_calls(report.function("work"), ROUNDS, 0);
        hazard.assert_uretprobe_misleads("work");
    });
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn a_signal_handler_can_preempt_a_fiber_in_a_probed_call() {
    check_plugin("-DFIBERS", |_, report| {
        assert_calls(report.function("work"), ROUNDS, 0);
    });
}
