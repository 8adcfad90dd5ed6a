//! What fnpmu writes never costs the user a file.

use std::fs;
use std::process::Command;

use crate::rig::{Finished, Process, Scratch, compile, fnpmu, run};

/// Runs `script` in `folder`, in a mount namespace of its own. It has the function `report`, which
/// prints a report of more than a page, and a recording of several intervals in `x.rec`.
fn shell(folder: &Scratch, script: &str) -> Finished {
    let target = Process::ready(folder.compile("ops/steady.c", &[]), &[]);
    let mut record = fnpmu(&[
        "record",
        "-I50ms",
        "--duration=0.5s",
        "-fhandle_request",
        "-p",
    ]);
    record.arg(target.pid().to_string());
    run(record.args(["-o", &folder.file("x.rec")])).success();
    let script = format!(r#"report() {{ "$0" report x.rec --json "$@"; }}; {script}"#);
    let mut shell = Command::new("unshare");
    shell.args(["--mount", "sh", "-exc", &script]);
    run(shell
        .arg(fnpmu(&[]).get_program())
        .current_dir(folder.path()))
    .success()
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_full_disk_leaves_the_old_report() {
    let script = "mkdir disk; mount -t tmpfs -o size=16k none disk
        echo old > disk/plain; echo old > disk/linked; ln disk/linked disk/other
        ! cat /dev/zero > disk/filler
        for file in plain linked new; do report -I50ms -o disk/$file && exit 1; done
        cat disk/plain disk/linked; ls -A disk";
    let ran = shell(&Scratch::new(), script).said("No space left");
    assert_eq!(ran.stdout, "old\nold\nfiller\nlinked\nother\nplain\n");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_report_goes_wherever_its_name_leads() {
    let script = "report > expected
        seq 9999 | tee plain linked mounted > target; ln linked other; ln -s target link
        chown 1:2 plain; chmod 640 plain; : > point; mount --bind mounted point
        mkfifo pipe; cat pipe > piped &
        for file in plain linked link point pipe /dev/null; do report -o $file; done; wait
        report -o /dev/fd/3 3> described; report -o /dev/stdout | cat > printed
        report -o - > dashed
        for file in plain other target mounted piped described printed dashed; do cmp expected $file; done
        stat -c '%a %u %g' plain; ls -A | grep -c '^[.]' || true";
    assert_eq!(shell(&Scratch::new(), script).stdout, "640 1 2\n0\n");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_rotated_recording_keeps_its_owner_and_mode() {
    let folder = Scratch::new();
    let target = Process::ready(folder.compile_as("server", "ops/steady.c", &[]), &[]);
    let script = format!(
        r#"chown 1:2 x.rec; chmod 600 x.rec; cp x.rec x.rec.20251230
        "$0" record -p {} -fhandle_request -o x.rec -I20ms --duration 0.5s --max-size 1k --keep 1
        stat -c '%a %u %g' x.rec x.rec.0*; ls x.rec.2*"#,
        target.pid()
    );
    assert_eq!(
        shell(&folder, &script).stdout,
        "600 1 2\n600 1 2\nx.rec.20251230\n"
    );
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_hunt_replaces_its_own_configuration_until_that_is_edited() {
    let program = compile("ops/steady.c", &[]);
    let (target, config) = (Process::ready(&program, &[]), program.scratch.file("a.yml"));
    let mut hunt = fnpmu(&["hunt", "-e", "page-faults", "--emit-config", &config, "-p"]);
    hunt.arg(target.pid().to_string());
    run(&mut hunt).success();
    run(&mut hunt).success();
    let written = fs::read_to_string(&config).unwrap();
    for edited in [written.replace("1%", "2%"), written + "slowest: true\n"] {
        fs::write(&config, &edited).unwrap();
        run(&mut hunt).exited_with(2).said("edited");
        assert_eq!(fs::read_to_string(&config).unwrap(), edited);
    }
}
