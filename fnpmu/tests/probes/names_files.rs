//! What `list` says of files, good and bad, and where missing names come from.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

use serde_json::Value;

use crate::following::life;
use crate::names::{assert_calls, shapes, shell, stat};
use crate::rig::{Finished, Process, fnpmu, run};

fn list(args: &[&str]) -> Finished {
    run(fnpmu(&["list"]).args(args).env_remove("DEBUGINFOD_URLS"))
}

#[test]
fn list_shows_lines_and_inlined_call_sites() {
    let program = shapes(&["-g"]);
    let args = [program.text(), "-f", "local", "-f", "*_inlined"];
    let json = list(&[&args[..], &["--json"]].concat()).success().stdout;
    let rows: Vec<Value> = serde_json::from_str(&json).unwrap();
    let [always, local, sometimes] = &rows[..] else {
        panic!("{json}")
    };
    let source = local["source"].as_str().unwrap();
    assert!(source.ends_with("/names/shapes.c:10"), "{json}");
    assert_eq!(sometimes["inlined_sites"], 2, "{json}");
    assert_eq!(always["inlined_sites"], 3, "{json}");
    assert_eq!(always["exit_probe"], "inlined", "{json}");

    let table = list(&args).success().stdout;
    assert!(table.contains("shapes.c:10"), "{table}");
    assert!(table.contains("sometimes_inlined (2 inlined"), "{table}");
    list(&[program.text(), "-f", "always_inlined"]).success();
}

#[test]
fn a_typo_gets_near_names_and_a_bad_file_says_what_it_is() {
    let program = shapes(&[]);
    let typo = list(&[program.text(), "-f", "main_tset"]).exited_with(1);
    typo.said("did you mean main_test");
    shell(
        &program.scratch,
        r"printf '#!/bin/sh\n' > wrapper; head -c 3000 shapes > short; mkfifo pipe
          cp shapes big; truncate -s 17G big
          cp shapes narrow; printf '\1' | dd of=narrow bs=1 seek=4 conv=notrunc",
    );
    for (file, reason) in [
        ("wrapper", "script"),
        ("short", "truncated"),
        ("pipe", "FIFO"),
        ("big", "limit of 16 GiB"),
        ("narrow", "32-bit"),
    ] {
        let path = program.scratch.file(file);
        list(&[&path, "-f", "main"]).exited_with(1).said(reason);
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn bad_files_in_a_process_are_skipped_and_only_relevant_ones_are_named() {
    let program = life();
    let scratch = &program.scratch;
    shell(
        scratch,
        "seq 2000 > cache; head -c 5000 life > short; cp life big; truncate -s 17G big
         objcopy --only-keep-debug life life.debug; objcopy --add-gnu-debuglink=life.debug life
         rm life.debug; mkfifo life.debug",
    );
    let files = ["cache", "short", "big"].map(|name| scratch.file(name));
    let mut steps: Vec<&str> = files.iter().flat_map(|file| ["map", file]).collect();
    steps.extend(["pause", "call", "5"]);
    for (pattern, expected) in [
        ("work", &["too_large", "truncated"][..]),
        ("life:work", &[]),
    ] {
        let report = stat(&[pattern]).until_exit(Process::ready(&program, &steps));
        assert_calls(&report, &[("work", 5)]);
        let skipped = report.json["skipped"].as_array().unwrap().iter();
        let kinds: Vec<_> = skipped.map(|it| it["kind"].as_str().unwrap()).collect();
        assert_eq!(kinds, expected, "{report}");
    }
}

struct Debuginfod {
    url: String,
    /// How many requests it has had.
    requests: Arc<AtomicUsize>,
}

/// Starts a server on loopback that answers every request with `body`.
fn debuginfod(body: Vec<u8>) -> Debuginfod {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let requests = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&requests);
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            counted.fetch_add(1, Ordering::SeqCst);
            let mut lines = BufReader::new(&stream).lines();
            lines.find(|line| line.as_ref().is_ok_and(String::is_empty));
            let length = body.len();
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n"
            )
            .unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    Debuginfod { url, requests }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn names_are_downloaded_only_for_a_person_whose_pattern_has_no_match() {
    let program = shapes(&["-g"]);
    let scratch = &program.scratch;
    shell(
        scratch,
        "objcopy --only-keep-debug shapes names; strip shapes",
    );
    let Debuginfod { url, requests } = debuginfod(fs::read(scratch.file("names")).unwrap());
    let with_server = |args: &[&str], cache: &str| {
        let mut command = fnpmu(args);
        command.env("DEBUGINFOD_URLS", &url);
        command.env("DEBUGINFOD_CACHE_PATH", scratch.file(cache));
        command
    };

    let serve = [
        "serve",
        "--web.listen-address=127.0.0.1:0",
        "--max-overhead=off",
    ];
    let mut serve = with_server(&serve, "a");
    let mut daemon = Process::spawn(serve.args(["-f", "local", "--exe", program.text()]));
    daemon.stderr_line("serving");
    daemon.interrupt();
    let exported = ["list", program.text(), "-f", "getpid"];
    run(&mut with_server(&exported, "a")).success();
    assert_eq!(requests.load(Ordering::SeqCst), 0);

    let local = ["list", program.text(), "-f", "local"];
    let signed = format!("ima:enforcing {url} ima:ignore");
    let refused = run(with_server(&local, "a").env("DEBUGINFOD_URLS", signed));
    assert!(
        refused.stderr.contains("debuginfod-find debuginfo"),
        "{refused}"
    );
    assert_eq!(requests.load(Ordering::SeqCst), 0);

    let listed = run(&mut with_server(&local, "a")).success();
    assert!(listed.stdout.contains("shapes.c:10"), "{listed}");
    let stat = stat(&["local"]).env("DEBUGINFOD_URLS", &url);
    let stat = stat.env("DEBUGINFOD_CACHE_PATH", &scratch.file("b"));
    assert_calls(&stat.launch(&program, &["7"]).report, &[("local", 7)]);
    assert_eq!(requests.load(Ordering::SeqCst), 2);
}

#[test]
#[ignore = "needs root and strace: run cargo xtask test"]
fn a_command_that_cannot_be_held_says_why() {
    let program = life();
    let mut traced = Command::new("strace");
    traced.args(["-f", "-o", "/dev/null"]);
    traced.arg(fnpmu(&[]).get_program());
    traced.args(["stat", "--max-overhead=off", "-f", "work", "--"]);
    let refused = run(traced.arg(&program)).exited_with(1);
    refused.said("strace -f").said("--exe");
}
