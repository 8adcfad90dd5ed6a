//! The fewest capabilities with which each kernel lets fnpmu measure.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::thread::CapabilitySet as Set;

use crate::doctor::Findings;
use crate::rig::{Process, Program, Report, compile, fnpmu, in_guest, require_guest, run};

const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";
const BASE: Set = Set::BPF.union(Set::PERFMON);

/// The program `ops/confine.c`, which runs others as nobody with chosen capabilities.
pub struct Confine {
    program: Program,
}

impl Confine {
    pub fn new() -> Self {
        let program = compile("ops/confine.c", &[]);
        Self { program }
    }

    /// Returns a command that runs `program` with only the capabilities in `held`. `calls` is
    /// `all`, or the numbers of the system calls to allow.
    pub fn command(&self, held: Set, calls: &str, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(&self.program);
        command.args([&held.bits().to_string(), calls]).arg(program);
        command
    }

    fn fnpmu(&self, held: Set) -> Command {
        self.command(held, "all", fnpmu(&[]).get_program())
    }

    fn stat(&self, held: Set, target: &Process) -> Command {
        let mut stat = self.fnpmu(held);
        stat.args([
            "stat",
            "--json",
            "--max-overhead",
            "off",
            "-f",
            "nested:inner",
        ]);
        stat.args(["-e", "page-faults", "-p", &target.pid().to_string()]);
        stat
    }

    /// Asserts that fnpmu can measure `target` with only the capabilities in `held`. The target
    /// must be `counting/nested.c`, paused before 10 rounds.
    fn assert_measures(&self, held: Set, target: Process) {
        let mut stat = Process::spawn(&mut self.stat(held, &target));
        stat.stderr_line("measuring");
        target.finish().success();
        let report = Report::parse(&stat.finish().success().stdout);
        let inner = report.function("inner");
        assert_eq!(inner.calls(), 20, "{inner}");
        assert!(inner.event("page-faults").per_call() >= 5.0, "{inner}");
    }

    fn start_as_nobody(&self, program: &Program) -> Process {
        let mut target = Process::spawn(self.command(Set::empty(), "all", program).arg("10"));
        target.stdout_line("ready");
        target
    }
}

/// Returns the capabilities that the manual asks for on this kernel, with its present settings.
fn documented() -> Set {
    let findings = Findings::of(&mut fnpmu(&[]));
    let paranoid: i32 = findings
        .field("perf_event_paranoid", "value")
        .parse()
        .unwrap();
    match findings.field("uprobe_multi", "value") {
        "available" if paranoid <= 2 => BASE,
        _ => BASE | Set::SYS_ADMIN,
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn doctor_names_the_capability_that_is_missing() {
    let confine = Confine::new();
    for (held, missing) in [
        (Set::empty(), "CAP_BPF and CAP_PERFMON"),
        (Set::BPF, "CAP_PERFMON"),
        (Set::PERFMON, "CAP_BPF"),
    ] {
        let findings = Findings::of(&mut confine.fnpmu(held));
        assert_eq!(
            findings.remedies(),
            format!("run it with sudo, or grant it {missing}")
        );
        assert_eq!(findings.field("probe", "status"), "untested");
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn another_users_process_needs_ptrace_and_its_private_file_read_search() {
    let (confine, program) = (Confine::new(), compile("counting/nested.c", &[]));
    let least = documented();
    let target = Process::ready(&program, &["10"]);
    run(&mut confine.stat(least, &target))
        .exited_with(1)
        .said("CAP_SYS_PTRACE");
    confine.assert_measures(least | Set::SYS_PTRACE, target);

    fs::set_permissions(program.text(), Permissions::from_mode(0o700)).unwrap();
    let target = Process::ready(&program, &["10"]);
    run(&mut confine.stat(least | Set::SYS_PTRACE, &target)).exited_with(1);
    confine.assert_measures(least | Set::SYS_PTRACE | Set::DAC_READ_SEARCH, target);
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn the_documented_set_is_enough() {
    let (confine, program) = (Confine::new(), compile("counting/nested.c", &[]));
    let least = documented();
    confine.assert_measures(least, confine.start_as_nobody(&program));
    if in_guest() && least != BASE {
        let findings = Findings::of(&mut confine.fnpmu(BASE));
        assert!(
            findings.remedies().contains("CAP_SYS_ADMIN"),
            "{findings:?}"
        );
    }
}

#[test]
#[ignore = "needs root and guest: run cargo xtask test"]
fn below_paranoid_3_only_perf_event_uprobes_need_sys_admin() {
    let (confine, program) = (Confine::new(), compile("counting/nested.c", &[]));
    require_guest();
    let before = fs::read(PARANOID).unwrap();
    fs::write(PARANOID, "2").unwrap();
    let findings = Findings::of(&mut confine.fnpmu(BASE));
    if findings.can_measure() {
        confine.assert_measures(BASE, confine.start_as_nobody(&program));
    }
    fs::write(PARANOID, before).unwrap();
    let expected = match findings.field("uprobe_multi", "value") {
        "available" => "",
        _ => "grant CAP_SYS_ADMIN, which perf-event uprobes need",
    };
    assert_eq!(findings.remedies(), expected);
}
