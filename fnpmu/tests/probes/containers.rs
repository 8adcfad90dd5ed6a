//! Containers: real mount and PID namespaces on overlays of one image, in cgroups of their own.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::process::Command;

use crate::following::{
    LifeWithLibrary, assert_work, life, life_with_library, probed, unique_name, watch,
};
use crate::hunt::leader;
use crate::hunt_fleeting::hunt_afterwards;
use crate::names::{assert_calls, shell, stat};
use crate::rig::{Process, Program, Report, Scratch, assert_near, fnpmu, run};

/// A cgroup below the one that the test runs in. It is removed when dropped.
pub struct Group {
    path: PathBuf,
}

impl Group {
    pub fn new(scratch: &Scratch) -> Self {
        let mut mounts = procfs::mounts().unwrap().into_iter();
        let root = mounts
            .find(|it| it.fs_vfstype == "cgroup2")
            .unwrap()
            .fs_file;
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = groups.lines().find_map(|it| it.strip_prefix("0::/"));
        let path = PathBuf::from(root).join(own.unwrap());
        Self::at(path.join(unique_name(scratch)))
    }

    fn at(path: PathBuf) -> Self {
        fs::create_dir(&path).unwrap();
        Self { path }
    }

    fn child(&self, name: &str) -> Self {
        Self::at(self.path.join(name))
    }

    pub fn text(&self) -> &str {
        self.path.to_str().unwrap()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.path);
    }
}

/// A container image with `/app/life`, the library `/app/libwork.so`, and its own copy of libc.
struct Image {
    runtime: Program,
    group: Group,
}

struct Container {
    process: Process,
    /// The PID of the container's first process, as the host sees it.
    pid: String,
    id: String,
    group: Group,
}

impl Image {
    fn new() -> Self {
        let program = life_with_library().program;
        let runtime = program.scratch.compile("following/contain.c", &[]);
        // The loader needs /proc to resolve `$ORIGIN`, so the library also gets a symlink in /lib.
        shell(
            &program.scratch,
            "mkdir -p image/app; cp life libwork.so image/app
             cp --parents $(ldd contain | grep -o '/[^ ]*') image
             ln -s /app/libwork.so image/lib/libwork.so",
        );
        let group = Group::new(&program.scratch);
        Self { runtime, group }
    }

    /// Starts `life` in a new container, and returns at its first pause. `upper` is `same` or
    /// `other`: whether the overlay's upper layer is on the same file system as the image.
    fn start(&self, upper: &str, steps: &[&str]) -> Container {
        self.run(upper, "/app/life", steps)
    }

    fn run(&self, upper: &str, program: &str, args: &[&str]) -> Container {
        let scratch = &self.runtime.scratch;
        let id = format!("{:016x}", RandomState::new().hash_one(0)).repeat(4);
        let group = self.group.child(&format!("docker-{id}.scope"));
        let mut command = Command::new(&self.runtime);
        command.arg(group.path.join("cgroup.procs"));
        command.args([&scratch.file("image"), &scratch.file(&id), upper]);
        let mut process = Process::spawn(command.arg(program).args(args));
        let pid = process.stdout_line("pid");
        // `life` prints its PID after the word, and other programs print nothing more.
        assert!(["1", ""].contains(&&*process.stdout_line("ready")));
        Container {
            process,
            pid,
            id,
            group,
        }
    }
}

impl Container {
    fn finish(self) {
        self.process.finish().success();
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn containers_of_one_image_count_each_call_once_and_cost_one_parse() {
    let image = Image::new();
    for scope in [&[][..], &["--file-wide"]] {
        let steps = ["pause", "call", "100"];
        let containers = ["same", "same", "other"].map(|upper| image.start(upper, &steps));
        // The pattern names the library by its path, so that it cannot match in a file of the host.
        let stat = |args: &[&str]| stat(&["/app/libwork.so:work"]).args(args).args(scope);
        let all = stat(&["--cgroup", image.group.text(), "-v"]).start();
        let one = stat(&["--container", &containers[1].id[..12]]).start();
        containers.into_iter().for_each(Container::finish);
        assert_work(&one.interrupt(), 100, false);

        all.process.signal(rustix::process::Signal::INT);
        let outcome = all.finish();
        assert_work(&outcome.report, 300, false);
        let parses = outcome.output.stderr.matches("parsing \"/app/libwork.so\"");
        assert_eq!(parses.count(), 1, "{}", outcome.output);
        let dropped = outcome.report.function("work").json["dropped"].as_object();
        for (reason, count) in dropped.unwrap() {
            assert!(*count == 0 || reason == "missed_switch", "{reason}");
        }
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_path_means_the_containers_file_and_a_pid_is_the_hosts() {
    let image = Image::new();
    let scratch = &image.runtime.scratch;
    // The same path is another library on the host, and a symlink in the container.
    let flags = ["-shared", "-fPIC", "-DSHIFT=2"];
    let decoy = scratch.compile_as("libdecoy.so", "following/work.c", &flags);
    shell(
        scratch,
        "mkdir -p image$PWD; ln -s /lib/libwork.so image$PWD/libdecoy.so",
    );
    for scope in [&[][..], &["--file-wide"]] {
        let container = image.start("same", &["pause", "call", "100"]);
        let stat = stat(&[&format!("{}:work", decoy.text())]).args(scope);
        let stat = stat.args(&["--container", &container.id, "--per-thread"]);
        let (measuring, pid) = (stat.start(), container.pid.clone());
        container.finish();
        let report = measuring.interrupt();
        assert_work(&report, 100, false);
        let row = report.function("work");
        assert_eq!(row.text("object"), "/app/libwork.so");
        assert_eq!(row.threads()[0].number("pid").to_string(), pid);
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn exe_reaches_into_a_container_through_proc() {
    let image = Image::new();
    let containers = [(); 2].map(|()| image.start("same", &["pause", "call", "100"]));
    let path = format!("/proc/{}/root/app/life", containers[0].pid);
    let measuring = watch(&["--exe", &path]).start();
    containers.into_iter().for_each(Container::finish);
    assert_calls(&measuring.interrupt(), &[("work", 200)]);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_container_that_starts_later_is_attached() {
    let image = Image::new();
    let mut measuring = watch(&["--cgroup", image.group.text(), "--wait"]).start();
    let container = image.start("other", &["pause", "call", "100"]);
    probed(&mut measuring, &container.pid);
    container.finish();
    assert_work(&measuring.interrupt(), 100, true);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_running_process_that_is_moved_into_a_unit_is_found() {
    let program = life();
    let (parent, name) = (Group::new(&program.scratch), unique_name(&program.scratch));
    let unit = parent.child(&format!("{name}.service"));
    let target = Process::ready(&program, &["pause", "call", "100"]);
    let mut measuring = watch(&["--unit", &name, "--wait"]).start();
    fs::write(unit.path.join("cgroup.procs"), target.pid().to_string()).unwrap();
    probed(&mut measuring, target.pid());
    target.finish().success();
    assert_work(&measuring.interrupt(), 100, true);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn hunt_ranks_and_counts_in_a_container_by_each_selector() {
    let image = Image::new();
    let scratch = &image.runtime.scratch;
    let comm = format!("{:015x}", RandomState::new().hash_one(0) >> 4);
    scratch.compile_as(&format!("image/app/{comm}"), "hunt/many.c", &["-g"]);
    scratch.compile_as("image/app/awkward", "hunt/awkward.c", &[]);
    let container = image.run("other", &format!("/app/{comm}"), &["1000000"]);
    let mut neighbour = image.run("same", "/app/awkward", &[]);
    neighbour.process.go();
    let unit = format!("docker-{}.scope", container.id);
    let selectors = [
        ["container", &container.id[..12]],
        ["unit", &unit],
        ["cgroup", container.group.text()],
        ["comm", &comm],
    ];
    let hunts = selectors.map(|[key, value]| {
        let mut hunt = fnpmu(&["hunt", "-e", "page-faults", "-n", "1", "--json"]);
        hunt.args([
            "--sample",
            "0.5s",
            "--duration",
            "1.2s",
            "--max-overhead",
            "off",
        ]);
        hunt.args([
            &format!("--{key}"),
            value,
            "--emit-config",
            &scratch.file(key),
        ]);
        (key, Process::spawn(&mut hunt))
    });
    for (key, hunting) in hunts {
        let report = Report::parse(&hunting.finish().success().stdout);
        let first = leader(&report);
        assert_eq!(first.text("function"), "faulter", "{report}");
        assert_eq!(first.text("object"), format!("/app/{comm}"));
        assert_near(first.json["share"].as_f64().unwrap(), 0.75, 0.1, &report);
        assert_near(first.event("page-faults").per_call(), 300.0, 0.01, first);
        let place = &first.json["sampled"]["lines"][0]["location"];
        assert!(place.to_string().contains("many.c:"), "{first}");

        let file = scratch.file(key);
        let config = fs::read_to_string(&file).unwrap();
        assert!(config.contains(&format!("    {key}: ")), "{config}");
        run(&mut fnpmu(&[
            "serve",
            "--config.check",
            "--config.file",
            &file,
        ]))
        .success();
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn hunt_names_the_code_of_a_containers_process_that_has_gone() {
    let image = Image::new();
    shell(&image.runtime.scratch, "cp life image/app/brief");
    let steps = ["pause", "spawn", "1", "/app/brief", "pause"];
    let mut container = image.start("other", &steps);
    let report = hunt_afterwards(&["--container", &container.id, "-n", "1000"], || {
        container.process.go();
        container.process.stdout_line("ready");
    });
    let rows = report.functions();
    let is_named = rows.iter().any(|row| row.text("object") == "/app/brief");
    assert!(is_named, "{report}");
    container.finish();
}

/// Returns a command that runs `fnpmu stat --json` in a new PID namespace.
fn stat_in_namespace(options: &[&str], args: &[&str]) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--pid", "--kill-child"]).args(options);
    command.arg(fnpmu(&[]).get_program());
    command.args(["stat", "--json", "--max-overhead=off", "-e", "page-faults"]);
    command.args(args);
    command
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn in_a_pid_namespace_pids_are_its_own() {
    let program = life();
    let args = [
        "-f",
        "work",
        "--per-thread",
        "--",
        program.text(),
        "pause",
        "call",
        "50",
    ];
    let output = run(&mut stat_in_namespace(&["--mount-proc"], &args)).success();
    let (ready, json) = output.stdout.split_once('\n').unwrap();
    let report = Report::parse(json);
    assert_work(&report, 50, false);
    let pid = report.function("work").threads()[0].number("pid");
    assert_eq!(format!("ready {pid}"), ready);

    let foreign = run(&mut stat_in_namespace(&[], &args)).exited_with(1);
    foreign.said("--mount-proc");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn below_that_namespace_a_count_is_right_or_has_a_reason() {
    let LifeWithLibrary { program, library } = life_with_library();
    let (file, pattern) = (
        program.scratch.file("out"),
        format!("{}:work", library.text()),
    );
    for file_wide in [false, true] {
        let mut args = vec!["-v", "-o", &file, "-f", &pattern];
        args.extend(file_wide.then_some("--file-wide"));
        args.extend(["--", "unshare", "--pid", "--fork", program.text()]);
        args.extend(["pause", "call", "50"]);
        let mut process = Process::spawn(&mut stat_in_namespace(&["--mount-proc"], &args));
        process.stderr_line(if file_wide {
            "debug: skipping \"*\""
        } else {
            "debug: process"
        });
        process.finish().success();
        let report = Report::parse(&fs::read_to_string(&file).unwrap());
        if file_wide {
            assert!(report.skipped("*").contains("PID namespace"), "{report}");
        } else {
            assert_work(&report, 50, false);
        }
    }
}
