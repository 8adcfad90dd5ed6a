//! Programs behind `env`, `sudo` and scripts, which fnpmu follows with ptrace.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::fs::{XattrFlags, setxattr};
use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::CapabilitySet;

use super::{stat, state_of};
use crate::following::assert_work;
use crate::rig::{Process, Program, Report, compile, fnpmu, run, wait_until};

const UNTRACED: &str = "user 0 tracer 0\n";

fn brief() -> Program {
    compile("launch/brief.c", &[])
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn each_run_of_a_scripts_program_is_measured_from_its_first_call() {
    let program = brief();
    let script = r#""$0"; echo | cat > /dev/null; env A=1 "$0"; exec "$0""#;
    let outcome = stat("work").launch("sh", &["-c", script, program.text()]);
    assert_work(&outcome.report, 300, false);
    assert_eq!(outcome.output.stdout, UNTRACED.repeat(3));
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_program_is_measured_from_its_first_call_behind_other_programs() {
    let (program, wrapper) = (brief(), compile("launch/wrapper.c", &[]));
    let fixed = compile("launch/brief.c", &["-static"]);
    let threaded = ["-c", "0", wrapper.text(), "thread", fixed.text()];
    let outcome = stat("work").launch("taskset", &threaded);
    assert_work(&outcome.report, 100, false);
    assert_eq!(outcome.output.stdout, UNTRACED);

    // This pattern matches in the shell too.
    let script = ["-c", r#""$0"; "$0"; true"#, program.text()];
    let report = stat("libc:fopen").launch("sh", &script).report;
    assert_eq!(report.function("fopen").calls(), 2, "{report}");
    assert_eq!(report.json["late_attaches"], 0, "{report}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_misspelt_name_is_said_before_the_program_runs() {
    let program = brief();
    let stat = fnpmu(&["stat", "-f", "wrok", "-e", "page-faults", "--"]);
    for wrapper in [
        &[][..],
        &["env"],
        &["sh", "-c", r#"cat < /dev/null; "$0"; true"#],
    ] {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"exec "$@" 2>&1"#, "sh"]);
        shell.arg(stat.get_program()).args(stat.get_args());
        let output = run(shell.args(wrapper).arg(&program)).exited_with(1);
        let (before, _) = output.stdout.split_once("user 0").unwrap();
        let warning =
            "warning: waiting, since so far no function matches \"wrok\": did you mean work";
        assert!(before.contains(warning), "{output}");
        assert!(!output.stdout.contains("is stripped"), "{output}");
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn debuggers_and_sanitizers_can_use_ptrace() {
    let (program, wrapper) = (brief(), compile("launch/wrapper.c", &[]));
    let sanitized = compile("launch/brief.c", &["-fsanitize=leak", "-Dwork=other"]);
    let script = r#""$1" && "$0" && "$2" debugger "$1""#;
    let args = [
        "-c",
        script,
        program.text(),
        sanitized.text(),
        wrapper.text(),
    ];
    let outcome = stat("work").launch("sh", &args);
    assert_eq!(outcome.report.function("work").calls(), 100);
    assert_eq!(outcome.output.stdout, UNTRACED.repeat(3));

    // Here the debugger starts while a pattern has no match yet.
    let mut stat = fnpmu(&["stat", "-f", "absent", "-e", "page-faults", "--"]);
    let output = run(stat.args([wrapper.text(), "debugger", sanitized.text()]));
    assert!(output.stdout.starts_with(UNTRACED), "{output}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_setuid_program_keeps_its_privileges() {
    let (program, wrapper) = (brief(), compile("launch/wrapper.c", &[]));
    let sudo = compile("launch/wrapper.c", &[]);
    fs::set_permissions(sudo.text(), Permissions::from_mode(0o4755)).unwrap();
    let through_sudo = ["nobody", sudo.text(), "plain", program.text()];
    let outcome = stat("work").launch(&wrapper, &through_sudo);
    assert_work(&outcome.report, 100, false);
    assert_eq!(outcome.output.stdout, UNTRACED);

    // With file capabilities and no CAP_SYS_PTRACE, fnpmu must let go before such an exec.
    let copy = program.scratch.file("fnpmu");
    run(Command::new("cp").arg(fnpmu(&[]).get_program()).arg(&copy)).success();
    let held = (CapabilitySet::BPF | CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN).bits();
    // This is `struct vfs_cap_data`, in revision 2 and with the capabilities made effective.
    let words = [0x0200_0001, held as u32, 0, (held >> 32) as u32, 0];
    let value = words.map(u32::to_le_bytes).concat();
    setxattr(&copy, "security.capability", &value, XattrFlags::empty()).unwrap();
    let mut command = Command::new(&wrapper);
    command.args(["nobody", &copy, "stat", "-f", "work", "-e", "page-faults"]);
    let script = r#""$1" plain id -u; "$0""#;
    command.args([
        "--json",
        "--",
        "sh",
        "-c",
        script,
        program.text(),
        sudo.text(),
    ]);
    let output = run(&mut command).success();
    let json = output.stdout.strip_prefix("0\nuser 65534 tracer 0\n");
    let report = Report::parse(json.unwrap_or_else(|| panic!("{output}")));
    assert_eq!(report.function("work").calls(), 100);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_followed_script_can_be_stopped_and_outlives_a_killed_fnpmu() {
    let program = brief();
    let script = r#"echo "script $$"; read line; "$0""#;
    let mut stat = fnpmu(&["stat", "-f", "work", "-e", "page-faults"]);
    let mut stat = Process::spawn(stat.args(["--", "sh", "-c", script, program.text()]));
    let script = stat.stdout_line("script");
    let await_state = |pid: &str, wanted: char| {
        wait_until("a state", || state_of(pid).filter(|it| *it == wanted));
    };
    let signal = |signal| kill_process(Pid::from_raw(script.parse().unwrap()).unwrap(), signal);
    signal(Signal::STOP).unwrap();
    await_state(&script, 't');
    signal(Signal::CONT).unwrap();
    await_state(&script, 'S');

    // With fnpmu stopped, the script gets no further than its fork.
    stat.signal(Signal::STOP);
    await_state(&stat.pid().to_string(), 'T');
    stat.go();
    await_state(&script, 't');
    stat.signal(Signal::KILL);
    assert!(stat.finish().stdout.ends_with(UNTRACED));
}
