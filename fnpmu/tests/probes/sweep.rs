//! Probes on every function of a real server or library. `--nocapture` shows what was skipped.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::thread;
use std::time::Duration;

use crate::rig::{Process, Program, Report, Row, Stat, compile, free_port, provided, wait_until};
use crate::safety::hazard::Hazard;

fn copies(report: &Report) -> u64 {
    let of = |row: Row| row.json["code"]["inlined_copies"].as_u64();
    report.functions().into_iter().filter_map(of).sum()
}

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
    let probed = rows.len();
    println!("{probed} probed, {reached} called; skipped: {skipped:?}");
    // The compiler has left no instruction of these that is only theirs.
    skipped.remove("inlined");
    println!("{} inlined copies", copies(report));
    assert!(skipped.values().sum::<usize>() * 50 < probed, "{skipped:?}");
    assert!(reached >= called, "only {reached} functions were called");
}

/// Probes every function that `pattern` selects, which must leave the program's output alone. In
/// the part of it that repeats exactly, both kinds of plain exit must also count the same.
fn sweep(program: &Program, pattern: &str) {
    assert_swept(&Hazard::new(program, &[]).measure("auto", &[pattern]), 100);
    let repeatable = Hazard::with_fixed_addresses(program, &["repeatable"]);
    let reports = ["auto", "ret"].map(|exit| repeatable.measure(exit, &[pattern, "first_step"]));
    assert_same_counts(&reports, 1);
}

/// Compares the calls and page faults of the functions that were called at least `calls` times.
#[track_caller]
fn assert_same_counts(reports: &[Report; 2], calls: u64) {
    let [auto, ret] = reports.each_ref().map(|report| {
        let mut rows = report.functions();
        rows.retain(|row| row.calls() >= calls && row.text("function") != "first_step");
        BTreeMap::from_iter(rows.into_iter().map(|row| (row.text("function"), row)))
    });
    assert!(
        auto.len() >= 50,
        "only {} functions were called",
        auto.len()
    );
    assert_eq!(Vec::from_iter(auto.keys()), Vec::from_iter(ret.keys()));
    for (auto, ret) in auto.into_values().zip(ret.into_values()) {
        assert_eq!(auto.calls(), ret.calls(), "{auto}\n{ret}");
        // A call that spans a context switch which fnpmu did not see has no events.
        if auto.dropped("missed_switch") + ret.dropped("missed_switch") == 0 {
            let [by_auto, by_ret] = [auto, ret].map(|row| row.event("page-faults").total);
            assert_eq!(by_auto, by_ret, "{auto}\n{ret}");
        }
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn every_function_of_libc() {
    let program = compile("safety/libc_tour.c", &["-fno-builtin", "-fexceptions"]);
    sweep(&program, "libc:*");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn every_function_of_the_cpp_library() {
    // The program is not optimised, so that it calls the library's copies of inline functions.
    let program = compile("safety/libstdcxx_tour.cc", &["-O0"]);
    sweep(&program, "libstdc++:*");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn every_function_of_a_rust_program() {
    let program = compile("safety/rust_tour.rs", &["-Copt-level=3", "-g"]);
    sweep(&program, "rust_tour:*");
}

const KEYS: u64 = 100;

/// Sends each kind of request, and checks every byte of the replies.
fn converse(mut server: &TcpStream, client: u64) {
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

/// Starts memcached, and probes every function while `clients` converse with it.
fn sweep_memcached(options: &str, exit_probe: &str, clients: u64) -> Report {
    let (program, port) = (provided("FNPMU_TEST_MEMCACHED"), free_port());
    let args = format!("-u root -l 127.0.0.1 -p {port} {options}");
    let mut command = Command::new("setarch");
    let server = Process::spawn(command.arg("-R").arg(&program).args(args.split(' ')));
    let connect = || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok();
    // The connections outlast the measurement, which therefore races with no open or close.
    let connections = Vec::from_iter((0..clients).map(|_| wait_until("memcached", connect)));
    for mut connection in &connections {
        connection.write_all(b"mn\r\n").unwrap();
        connection.read_exact(&mut [0; b"MN\r\n".len()]).unwrap();
    }
    server.wait_until_asleep();

    let pattern = format!("{}:*", program.display());
    let stat = Stat::new(&["-f", &pattern, "-e", "page-faults"]);
    let measuring = stat.args(&["--exit-probe", exit_probe]).attach(&server);
    thread::scope(|scope| {
        for (client, connection) in (0..).zip(&connections) {
            scope.spawn(move || converse(connection, client));
        }
    });
    server.wait_until_asleep();
    let report = measuring.interrupt();
    let increments = report.function("do_add_delta");
    assert_eq!(increments.calls(), clients * KEYS, "{increments}");

    converse(&connections[0], clients);
    server.interrupt().success();
    report
}

#[test]
#[ignore = "needs root and memcached: run cargo xtask test"]
fn every_function_of_memcached() {
    let report = sweep_memcached("-t 4", "auto", 4);
    assert_swept(&report, 80);
    assert!(copies(&report) > 300, "{} copies", copies(&report));
    // No connection has closed. GCC marks one of these calls at a block that every request passes.
    assert_eq!(report.function("conn_cleanup").calls(), 0);
}

#[test]
#[ignore = "needs root and memcached: run cargo xtask test"]
fn memcached_counts_the_same_with_either_exit() {
    // With one worker and no timed upkeep, the requests alone decide what is called often.
    let options = "-t 1 -o no_lru_maintainer,no_lru_crawler,no_slab_reassign,no_slab_automove";
    let reports = ["auto", "ret"].map(|exit| sweep_memcached(options, exit, 1));
    assert_same_counts(&reports, KEYS);
}
