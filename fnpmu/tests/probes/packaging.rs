//! What `cargo xtask dist` packs, and the files for Prometheus and Kubernetes.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use rustix::process::Signal;
use rustix::thread::CapabilitySet;
use serde::Deserialize;
use serde_json::Value;

use crate::capabilities::Confine;
use crate::doctor::Findings;
use crate::rig::{Process, Scratch, compile, fnpmu, free_port, get, provided, run, wait_until};

pub const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging");

fn read(name: &str) -> String {
    fs::read_to_string(format!("{PACKAGING}/{name}")).unwrap()
}

/// Returns the words of one setting in the systemd unit.
fn unit_setting(name: &str) -> Vec<String> {
    let unit = read("systemd/fnpmu.service");
    let value = unit
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    value.unwrap().split(' ').map(String::from).collect()
}

#[test]
#[ignore = "needs root, deb and systemd-analyze: run cargo xtask test"]
fn the_deb_installs_runs_and_goes_away() {
    let root = Scratch::new();
    for folder in ["updates", "info"] {
        fs::create_dir_all(root.file(&format!("var/lib/dpkg/{folder}"))).unwrap();
    }
    let dpkg = || {
        let mut dpkg = Command::new("dpkg");
        dpkg.arg(format!("--root={}", root.path().display()));
        dpkg.arg(format!("--log={}", root.file("dpkg.log")));
        // The private root has neither libc nor a shell of its own.
        dpkg.args([
            "--force-depends",
            "--force-script-chrootless",
            "--path-include=*",
        ]);
        dpkg
    };
    run(dpkg().arg("--install").arg(provided("FNPMU_TEST_DEB"))).success();
    let (binary, config) = (root.file("usr/bin/fnpmu"), root.file("etc/fnpmu/fnpmu.yml"));
    assert!(Findings::of(&mut Command::new(&binary)).can_measure());
    run(Command::new(&binary).args(["serve", "--config.check", "--config.file", &config]))
        .success();
    let page = run(Command::new("zcat").arg(root.file("usr/share/man/man1/fnpmu-serve.1.gz")));
    assert!(page.stdout.contains("web.config.file"), "{page}");
    let script = root.file("usr/share/bash-completion/completions/fnpmu");
    run(Command::new("bash").args(["-ec", "source $0; complete -p fnpmu", &script])).success();

    // systemd-analyze looks for the unit's program and manual on this machine, and not under the
    // private root. So a copy of the unit names the installed program, and the manual is not
    // checked.
    let (unit, moved) = (
        root.file("usr/lib/systemd/system/fnpmu.service"),
        root.file("fnpmu.service"),
    );
    let text = fs::read_to_string(unit).unwrap();
    fs::write(&moved, text.replace("/usr/bin/fnpmu", &binary)).unwrap();
    fs::create_dir(format!("{moved}.d")).unwrap();
    fs::copy(
        root.file("usr/share/fnpmu/systemd/without-sys-admin.conf"),
        format!("{moved}.d/less.conf"),
    )
    .unwrap();
    let verdict =
        run(Command::new("systemd-analyze").args(["verify", "--man=no", &moved])).success();
    assert!(!verdict.stderr.contains("fnpmu"), "{verdict}");

    let listing = run(Command::new("tar")
        .arg("-tf")
        .arg(provided("FNPMU_TEST_TARBALL")))
    .success();
    let packed = Vec::from_iter(
        listing
            .stdout
            .lines()
            .filter_map(|line| line.split_once('/')),
    );
    assert!(
        packed.iter().any(|(_, path)| *path == "usr/bin/fnpmu"),
        "{listing}"
    );
    for (_, path) in packed {
        assert!(root.path().join(path).exists(), "the .deb lacks {path}");
    }

    run(dpkg().args(["--remove", "fnpmu"])).success();
    assert!(!fs::exists(&binary).unwrap() && fs::exists(&config).unwrap());
    run(dpkg().args(["--purge", "fnpmu"])).success();
    assert!(!fs::exists(&config).unwrap());
}

/// Returns the numbers of the system calls that the unit allows, joined by commas.
fn allowed_calls() -> String {
    let groups = run(Command::new("systemd-analyze").arg("syscall-filter"))
        .success()
        .stdout;
    let (mut waiting, mut names) = (unit_setting("SystemCallFilter"), BTreeSet::new());
    while let Some(name) = waiting.pop() {
        let members = groups.lines().skip_while(|line| *line != name).skip(1);
        waiting.extend(
            members
                .map_while(|line| line.strip_prefix("    "))
                .map(String::from),
        );
        names.insert(name);
    }
    let macros =
        run(Command::new("cc").args(["-E", "-dM", "-include", "sys/syscall.h", "-"])).success();
    let calls = macros
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("#define __NR_")?.split_once(' '));
    let allowed = calls.filter(|(name, _)| names.contains(*name));
    // Some of the numbers are defined as another macro.
    let numbers = allowed.map(|(_, number)| {
        let alias = format!("#define {number} ");
        let mut lines = macros.stdout.lines();
        lines
            .find_map(|line| line.strip_prefix(&alias))
            .unwrap_or(number)
    });
    Vec::from_iter(numbers).join(",")
}

#[test]
#[ignore = "needs root and systemd-analyze: run cargo xtask test"]
fn serve_measures_within_the_units_capabilities_and_system_calls() {
    let (confine, program) = (Confine::new(), compile("ops/steady.c", &[]));
    let names = unit_setting("AmbientCapabilities");
    assert_eq!(names, unit_setting("CapabilityBoundingSet"));
    let held = names
        .iter()
        .map(|name| CapabilitySet::from_name(&name["CAP_".len()..]).unwrap());
    let target = Process::ready(&program, &[]);
    let config = program.scratch.file("fnpmu.yml");
    let sample = read("fnpmu.yml").replace("comm: my-server", &format!("pid: {}", target.pid()));
    fs::write(&config, sample).unwrap();

    let (held, calls) = (held.collect(), allowed_calls());
    let start = || {
        let (port, mut command) = (free_port(), Command::new("prlimit"));
        let confined = confine.command(held, &calls, fnpmu(&[]).get_program());
        command.arg("--memlock=65536").arg(confined.get_program());
        command.args(confined.get_args());
        for word in &unit_setting("ExecStart")[1..] {
            let word = word.replace("$ARGS", &format!("--web.listen-address=127.0.0.1:{port}"));
            command.arg(word.replace("/etc/fnpmu/fnpmu.yml", &config));
        }
        let mut serve = Process::spawn(&mut command);
        while !serve
            .stderr_line("time=")
            .contains("level=info msg=\"serving")
        {}
        wait_until("a counted call", || {
            let metrics = get(port, "/metrics", &[])?;
            metrics.contains("\nfnpmu_events_total{").then_some(())
        });
        serve
    };
    // Two of them use up the locked memory that perf grants to one user.
    for serve in [start(), start(), start()] {
        serve.signal(Signal::TERM);
        serve.finish().success();
    }
}

#[test]
#[ignore = "needs prometheus: run cargo xtask test"]
fn the_rules_pass_their_tests_and_each_has_one() {
    let (rules, tests) = (
        read("prometheus/rules.yml"),
        read("prometheus/rules_test.yml"),
    );
    // `split_by` adds its labels to only some of a function's series.
    let split = [
        "calls",
        "probed_calls",
        "wall_seconds",
        "cpu_seconds",
        "events",
    ];
    let with_splits = split.iter().fold(tests.clone(), |text, name| {
        let series = format!("fnpmu_{name}_total{{");
        text.replace(&series, &format!("{series}thread_name=\"t\", "))
    });
    let folder = Scratch::new();
    fs::write(folder.file("rules.yml"), &rules).unwrap();
    for tests in [&tests, &with_splits] {
        fs::write(folder.file("tests.yml"), tests).unwrap();
        run(Command::new("promtool").args(["test", "rules", &folder.file("tests.yml")])).success();
    }
    for line in rules.lines() {
        if let Some(("- alert" | "- record", name)) = line.trim().split_once(": ") {
            assert!(tests.contains(name), "{name} has no test");
        }
    }
}

#[test]
fn the_daemon_set_has_the_units_capabilities_and_a_valid_command() {
    let manifest = read("kubernetes/daemonset.yml");
    let documents: Vec<Value> = serde_saphyr::from_multiple(&manifest).unwrap();
    let [config_map, daemon_set] = &documents[..] else {
        panic!("expected a ConfigMap and a DaemonSet: {documents:?}");
    };
    let container = &daemon_set["spec"]["template"]["spec"]["containers"][0];
    let words = |list: &Value| Vec::<String>::deserialize(list).unwrap();
    let added = words(&container["securityContext"]["capabilities"]["add"]);
    let added = Vec::from_iter(added.iter().map(|name| format!("CAP_{name}")));
    assert_eq!(added, unit_setting("AmbientCapabilities"));
    let tolerations = &daemon_set["spec"]["template"]["spec"]["tolerations"];
    assert_eq!(tolerations[0]["operator"], "Exists");
    assert!(words(&container["args"]).contains(&"--config.auto-reload".into()));

    let folder = Scratch::new();
    let config = config_map["data"]["fnpmu.yml"].as_str().unwrap();
    fs::write(folder.file("fnpmu.yml"), config).unwrap();
    let args = words(&container["args"]).into_iter();
    let args = args.map(|arg| arg.replace("/etc/fnpmu/", &folder.file("")));
    run(fnpmu(&[]).args(args).arg("--config.check")).success();
}
