//! What people type is taken, or gets a message that says why not.

use std::fs;
use std::process::Command;

use crate::rig::{Finished, Process, Scratch, compile, fnpmu, run};

fn check(flags: &[&str]) -> Finished {
    run(fnpmu(&["serve", "--config.check", "-f", "main"]).args(flags))
}

fn check_file(folder: &Scratch, top: &str, flags: &[&str]) -> Finished {
    let (file, pid) = (folder.file("fnpmu.yml"), std::process::id());
    let targets = format!("targets: [{{name: a, pid: {pid} {pid}, functions: main}}]");
    fs::write(&file, format!("{top}\n{targets}")).unwrap();
    run(fnpmu(&["serve", "--config.check", "--config.file", &file]).args(flags))
}

#[test]
fn pids_are_taken_as_pidof_and_pgrep_print_them() {
    let program = compile("ops/steady.c", &[]);
    let targets = [(); 2].map(|()| Process::ready(&program, &[]));
    let [a, b] = targets.each_ref().map(|it| it.pid().to_string());
    for list in [
        &[format!("{a} {b}")][..],
        &[format!("{a}\n{b}")],
        &[a.clone(), b],
    ] {
        let listed = run(fnpmu(&["list", "-f", "handle_request", "-p"]).args(list)).success();
        assert!(listed.stdout.contains("handle_request"), "{listed}");
    }
    check(&["-p", &format!("{a} 4194303")])
        .exited_with(1)
        .said("4194303");
    check(&["-p", ""]).exited_with(2).said("pgrep");
}

#[test]
fn flags_and_files_share_their_spellings() {
    let folder = Scratch::new();
    check(&["--all", "-I", ".5s", "--max-overhead", "2"]).success();
    check_file(&folder, "max_overhead: 2\nexpire_after: 90", &[]).success();
    check(&["--all", "-I", "5M"])
        .exited_with(2)
        .said("ambiguous");
    check(&["--all", "--max-overhead", "0.01"])
        .exited_with(2)
        .said("1% or 0.01%");
    check_file(&folder, "max_overhead: 0.01", &[])
        .exited_with(2)
        .said("1% or 0.01%");
    // Release 0.1.0 took this file.
    check_file(&folder, "expire_after: 1M", &[])
        .success()
        .said("read as months");
}

#[test]
fn an_event_has_one_name_in_any_letter_case() {
    let events = "llc-load-misses,Page-Faults,DTLB-LOADS";
    let listed = run(&mut fnpmu(&["events", "--json", "-e", events]));
    for name in ["LLC-load-misses", "page-faults", "dTLB-loads"] {
        assert!(listed.stdout.contains(&format!("\"{name}")), "{listed}");
    }
}

#[test]
fn a_check_finds_what_would_keep_the_daemon_from_its_work() {
    let folder = Scratch::new();
    let absent = folder.file("absent");
    for (flag, value) in [
        ("--web.listen-address", "127.0.0.1"),
        ("--web.listen-address", ":99999"),
        ("--snapshot.dir", &absent),
    ] {
        check_file(&folder, "", &[flag, value])
            .exited_with(2)
            .said(flag);
    }
    // Release 0.1.0 took such a file, so it gets only a warning.
    check_file(&folder, "debug_dirs: absent", &[])
        .success()
        .said(&absent);
    check(&["--all", "--debug-dir", &absent])
        .exited_with(2)
        .said(&absent);
    // A running daemon has the port.
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    check_file(&folder, "", &["--web.listen-address", &address]).success();
}

#[test]
fn a_suggested_name_stays_on_its_line() {
    let program = compile("ops/steady.c", &[]);
    let mut rename = Command::new("objcopy");
    run(rename
        .args(["--redefine-sym", "handle_request=handle\nrequest"])
        .arg(&program))
    .success();
    let listed = run(fnpmu(&["list", "-f", "handle_request"]).arg(&program));
    listed.exited_with(1).said(r"did you mean handle\nrequest");
}
