//! Probes on every function of a real server or library. `--nocapture` shows what was skipped.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::thread;
use std::time::Duration;

use crate::rig::{Process, Report, Stat, compile, free_port, provided, wait_until};
use crate::safety::hazard::Hazard;

/// Asserts that under 2% of the functions were skipped, and that the workload reached `called`.
#[track_caller]
fn assert_swept(report: &Report, called: usize) {
    let mut skipped = BTreeMap::<&str, usize>::new();
    for function in report.json["skipped"].as_array().unwrap() {
        *skipped
            .entry(function["kind"].as_str().unwrap())
            .or_default() += 1;
    }
    let rows = report.functions();
    let reached = rows.iter().filter(|row| row.calls() > 0).count();
    let fast = rows
        .iter()
        .filter(|row| row.text("exit_probe") == "uretprobe");
    let (probed, fast) = (rows.len(), fast.count());
    println!("{probed} probed, {fast} by uretprobe, {reached} called; skipped: {skipped:?}");
    // These were inlined at every call, so the file has no such function to probe.
    skipped.remove("inlined");
    assert!(skipped.values().sum::<usize>() * 50 < probed, "{skipped:?}");
    assert!(reached >= called, "only {reached} functions were called");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn every_function_of_libc() {
    let program = compile("safety/libc_tour.c", &["-fno-builtin", "-fexceptions"]);
    let hazard = Hazard::new(&program, &[]);
    for exit in ["auto", "ret"] {
        assert_swept(&hazard.measure(exit, &["libc:*"]), 100);
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn every_function_of_the_cpp_library() {
    // The program is not optimised, so that it calls the library's copies of inline functions.
    let hazard = Hazard::new(&compile("safety/libstdcxx_tour.cc", &["-O0"]), &[]);
    assert_swept(&hazard.measure("auto", &["libstdc++:*"]), 100);
}

const CLIENTS: u64 = 4;
const KEYS: u64 = 100;

/// Sends each kind of request, and checks every byte of the replies.
fn converse(port: u16, client: u64) {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    server
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    let mut ask = |request: String, expected: &str| {
        server.write_all(request.as_bytes()).unwrap();
        let mut reply = vec![0; expected.len()];
        server.read_exact(&mut reply).unwrap();
        assert_eq!(String::from_utf8_lossy(&reply), expected, "{request}");
    };
    for number in 0..KEYS {
        let key = format!("key-{client}-{number}");
        let value = key.repeat((number * number / 4 + 1) as usize);
        let (size, longer) = (value.len(), value.len() + 1);
        ask(format!("set {key} 5 0 {size}\r\n{value}\r\n"), "STORED\r\n");
        ask(format!("append {key} 0 0 1\r\n!\r\n"), "STORED\r\n");
        let found = format!("VALUE {key} 5 {longer}\r\n{value}!\r\nEND\r\n");
        ask(format!("get {key}\r\n"), &found);
        ask(format!("mg {key} s\r\n"), &format!("HD s{longer}\r\n"));
        ask(format!("touch {key} 1000\r\n"), "TOUCHED\r\n");
        ask(format!("replace {key} 0 0 2\r\n40\r\n"), "STORED\r\n");
        ask(
            format!("incr {key} {number}\r\n"),
            &format!("{}\r\n", 40 + number),
        );
        ask(format!("delete {key}\r\n"), "DELETED\r\n");
        ask(format!("get {key}\r\n"), "END\r\n");
    }
}

#[test]
#[ignore = "needs root and memcached: run cargo xtask test"]
fn every_function_of_memcached() {
    let (program, port) = (provided("FNPMU_TEST_MEMCACHED"), free_port());
    let mut command = Command::new(&program);
    command.args([
        "-u",
        "root",
        "-l",
        "127.0.0.1",
        "-t",
        "4",
        "-p",
        &port.to_string(),
    ]);
    let server = Process::spawn(&mut command);
    wait_until("memcached to listen", || {
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok()
    });

    let pattern = format!("{}:*", program.display());
    let measuring = Stat::new(&["-f", &pattern, "-e", "page-faults"]).attach(&server);
    thread::scope(|scope| {
        for client in 0..CLIENTS {
            scope.spawn(move || converse(port, client));
        }
    });
    let report = measuring.interrupt();
    assert_swept(&report, 80);
    let increments = report.function("do_add_delta");
    assert_eq!(increments.calls(), CLIENTS * KEYS, "{increments}");
    assert_eq!(
        report.function("assoc_find").text("exit_probe"),
        "uretprobe"
    );

    converse(port, CLIENTS);
    server.interrupt().success();
}
