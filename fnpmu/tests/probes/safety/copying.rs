//! Programs that copy their code, breakpoints and all, and programs that check it.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use crate::containers::Group;
use crate::following::unique_name;
use crate::names::{shell, stat};
use crate::rig::{
    Finished, Process, Program, Report, Scratch, compile, provided, require_guest, run,
};

pub const SUM: &str = "sum 290\n";

/// Prints whether Node runs its code from anonymous memory, after calling `uv_uptime` ten times.
pub const NODE_SCRIPT: &str = "for (let i = 0; i < 10; i++) os.uptime();
    const maps = fs.readFileSync('/proc/self/maps', 'utf8').split('\\n');
    const last = maps.findLastIndex(line => line.endsWith(process.execPath));
    console.log(maps.slice(0, last).some(line => /r-xp 0+ 00:00 0 *$/.test(line)));";

/// One way of copying, in a build of `copying.c`.
struct Copier {
    program: Program,
    how: &'static str,
}

impl Copier {
    /// Every way, in programs that share a name which nothing else on the machine has.
    fn all() -> (String, [Self; 4]) {
        let folders = [(); 3].map(|()| Scratch::new());
        let name = unique_name(&folders[0]);
        let library = ["-shared", "-fPIC"];
        folders[2].compile_as("libmove.so", "safety/moving_library.c", &library);
        let build = |index: usize, flags: &[&str]| {
            folders[index].compile_as(&name, "safety/copying.c", flags)
        };
        let plain = build(0, &[]);
        let linked = ["-L.", "-Wl,--no-as-needed,-rpath,$ORIGIN", "-lmove"];
        let copiers = [
            (plain.clone(), "mremap"),
            (plain, "mprotect"),
            (build(1, &["-static"]), "mremap"),
            (build(2, &linked), "constructor"),
        ];
        (name, copiers.map(|(program, how)| Self { program, how }))
    }

    fn paused(&self) -> Process {
        Process::ready(&self.program, &[self.how, "wait"])
    }

    fn run_through(&self) {
        assert_survived(run(Command::new(&self.program).arg(self.how)));
    }
}

#[track_caller]
fn assert_survived(output: Finished) {
    let output = output.success();
    assert!(output.stdout.ends_with(SUM), "{output}");
}

/// Each process calls `work` ten times before the copy, and more often after it.
#[track_caller]
fn assert_measured_until_the_copy(report: &Report, processes: u64) {
    let rows = report.functions();
    let calls: u64 = rows.iter().map(|row| row.calls()).sum();
    assert!(calls >= 10 * processes, "{report}");
    let is_partial = |coverage: Option<f64>| coverage.is_some_and(|it| it < 1.0);
    let mut coverages = rows.iter().map(|row| row.json["coverage"].as_f64());
    assert!(coverages.all(is_partial), "{report}");
}

/// Copies under `selector` in processes that were there first, and then in new ones.
#[track_caller]
fn assert_survive_under(selector: &[&str], copiers: &[Copier], paused: Vec<Process>) {
    let measuring = stat(&["work"]).args(selector).start();
    paused
        .into_iter()
        .for_each(|it| assert_survived(it.finish()));
    copiers.iter().for_each(Copier::run_through);
    assert_measured_until_the_copy(&measuring.interrupt(), copiers.len() as u64);
}

fn pause_all(copiers: &[Copier]) -> Vec<Process> {
    copiers.iter().map(Copier::paused).collect()
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_launched_program_survives() {
    for Copier { program, how } in Copier::all().1 {
        let outcome = stat(&["work"]).launch(&program, &[how]);
        assert_survived(outcome.output);
        assert_measured_until_the_copy(&outcome.report, 1);
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn processes_that_are_selected_by_pid_survive() {
    let paused = pause_all(&Copier::all().1);
    let pids = Vec::from_iter(paused.iter().map(|it| it.pid().to_string()));
    let measuring = stat(&["work"]).args(&["-p", &pids.join(",")]).start();
    paused
        .into_iter()
        .for_each(|it| assert_survived(it.finish()));
    assert_measured_until_the_copy(&measuring.finish().report, 4);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn processes_that_are_selected_by_name_survive() {
    let (name, copiers) = Copier::all();
    for selector in [&["--comm", &name][..], &["--comm", &name, "--file-wide"]] {
        assert_survive_under(selector, &copiers, pause_all(&copiers));
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_process_that_is_found_while_its_libraries_are_loaded_survives() {
    let (name, [.., in_constructor]) = Copier::all();
    let first = in_constructor.paused();
    let measuring = stat(&["work"]).args(&["--comm", &name]).start();
    assert_survived(first.finish());
    // Nothing in the program's file leads to this libc.
    let elsewhere = Scratch::new();
    shell(&elsewhere, "cp $(cc -print-file-name=libc.so.6) .");
    for _ in 0..300 {
        let mut command = Command::new(&in_constructor.program);
        command.env("LD_LIBRARY_PATH", elsewhere.path());
        assert_survived(run(command.arg(in_constructor.how)));
    }
    let report = measuring.interrupt();
    let calls: u64 = report.functions().iter().map(|row| row.calls()).sum();
    assert!(calls >= 10, "{report}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_process_survives_a_plugin_whose_constructor_copies_at_once() {
    let program = compile("safety/copying.c", &["-DPLUGIN", "-rdynamic"]);
    let (source, flags) = ("safety/moving_library.c", ["-shared", "-fPIC"]);
    let plugin = program.scratch.compile_as("libmove.so", source, &flags);
    let target = Process::ready(&program, &[plugin.text()]);
    let measuring = stat(&["work"]).attach(&target);
    assert_survived(target.finish());
    assert_measured_until_the_copy(&measuring.finish().report, 1);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn processes_in_a_cgroup_survive() {
    let (_, copiers) = Copier::all();
    let group = Group::new(&copiers[0].program.scratch);
    let paused = pause_all(&copiers);
    for process in &paused {
        let members = Path::new(group.text()).join("cgroup.procs");
        fs::write(members, process.pid().to_string()).unwrap();
    }
    assert_survive_under(&["--cgroup", group.text()], &copiers, paused);
}

fn both_ways() -> [Copier; 2] {
    let program = compile("safety/copying.c", &[]);
    ["mremap", "mprotect"].map(|how| Copier {
        program: program.clone(),
        how,
    })
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn every_process_of_a_path_survives() {
    let copiers = both_ways();
    let selector = ["--exe", copiers[0].program.text()];
    assert_survive_under(&selector, &copiers, pause_all(&copiers));
}

#[test]
#[ignore = "needs root, guest, x86 and linux-6.12: run cargo xtask test"]
fn a_program_survives_when_all_processes_are_selected() {
    let copiers = both_ways();
    require_guest();
    let paused = pause_all(&copiers);
    let pattern = format!("{}:work", copiers[0].program.text());
    let measuring = stat(&[&pattern]).args(&["--all"]).start();
    paused
        .into_iter()
        .for_each(|it| assert_survived(it.finish()));
    copiers.iter().for_each(Copier::run_through);
    assert_measured_until_the_copy(&measuring.interrupt(), 2);
}

/// Copies Node into `scratch`, so that probes reach no other process, and returns its path.
pub fn own_node(scratch: &Scratch) -> String {
    let node = scratch.file("node");
    run(Command::new("cp")
        .arg(provided("FNPMU_TEST_NODE"))
        .arg(&node))
    .success();
    node
}

#[test]
#[ignore = "needs root and node: run cargo xtask test"]
fn node_survives_large_pages_and_is_measured_without_them() {
    let scratch = Scratch::new();
    let node = own_node(&scratch);
    let moving = stat(&["uv_uptime"]).env("NODE_OPTIONS", "--use-largepages=on");
    let output = moving.launch(&node, &["-e", NODE_SCRIPT]).output;
    assert_eq!(output.stdout, "true\n", "{output}");
    assert!(!output.stderr.contains("Never called"), "{output}");

    let script = "for (let i = 0; i < 10; i++) os.getPriority()";
    let outcome = stat(&["libc:getpriority"]).launch(&node, &["--use-largepages=on", "-e", script]);
    assert_eq!(outcome.report.function("getpriority").calls(), 10);

    let outcome = stat(&["uv_uptime"]).launch(&node, &["-e", NODE_SCRIPT]);
    assert_eq!(outcome.output.stdout, "false\n", "{}", outcome.output);
    assert_eq!(outcome.report.function("uv_uptime").calls(), 10);
}

#[test]
#[ignore = "needs root, x86 and bolt: run cargo xtask test"]
fn a_program_that_bolt_has_hugified_survives() {
    let original = compile("safety/two_builds.c", &["-no-pie", "-Wl,--emit-relocs"]);
    let (scratch, bolt) = (&original.scratch, provided("FNPMU_TEST_BOLT"));
    let script = format!("{} two_builds -o hugified -hugify", bolt.display());
    shell(scratch, &script);
    let (program, expected) = (scratch.file("hugified"), shell(scratch, "./two_builds"));

    let outcome = stat(&["step*"]).launch(&program, &[]);
    assert_eq!(outcome.output.stdout, expected, "{}", outcome.output);
    let selector = ["--exe", &program, "--wait", "--file-wide"];
    let measuring = stat(&["step*"]).args(&selector).start();
    for _ in 0..5 {
        assert_eq!(run(&mut Command::new(&program)).success().stdout, expected);
    }
    measuring.process.interrupt();
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_program_that_is_known_to_check_its_code_is_refused() {
    let program = compile("safety/self_checking.c", &[]);
    let target = Process::ready(&program, &[]);
    let selector = ["-p", &target.pid().to_string(), "--duration", "10ms"];
    let output = stat(&["work"]).args(&selector).spawn().process.finish();
    output.exited_with(1).said("checks its own code");
    target.finish().success();
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_death_by_a_copy_that_no_guard_sees_is_explained() {
    let program = compile("safety/copying.c", &[]);
    let target = Process::ready(&program, &["unseen", "wait"]);
    let measuring = stat(&["work"]).attach(&target);
    assert_eq!(target.finish().status.signal(), Some(libc::SIGTRAP));
    let output = measuring.finish().output;
    output.said("SIGTRAP").said("a probe is the likely cause");
}
