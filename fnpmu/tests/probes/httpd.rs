//! Apache httpd, prefork: a static function that runs once for each request, in workers that
//! come and go.

use std::collections::HashSet;
use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;

use rustix::process::Signal;

use crate::names::{assert_calls, shell, stat};
use crate::rig::{Process, Scratch, free_port, provided, wait_until};

const WRITER: &str = "ap_buffered_log_writer";

/// Makes a folder with a private copy of httpd, its configuration and a page.
pub fn site(port: u16) -> Scratch {
    let scratch = Scratch::new();
    let (httpd, root) = (provided("FNPMU_TEST_HTTPD"), scratch.path().display());
    shell(&scratch, &format!("cp {httpd:?} httpd; echo hello > page"));
    let configuration = format!(
        "ServerRoot {root}\nDocumentRoot {root}\nDefaultRuntimeDir {root}\nPidFile pid
         ServerName localhost\nListen 127.0.0.1:{port}\nUser #65534\nGroup #65534
         ErrorLog errors\nBufferedLogs On\nCustomLog requests %r
         StartServers 8\nMinSpareServers 8\nMaxSpareServers 16\nMaxConnectionsPerChild 20\n"
    );
    fs::write(scratch.file("httpd.conf"), configuration).unwrap();
    scratch
}

/// Returns a bash script that starts the server, fetches pages and stops it. It runs in the folder
/// that `site` makes.
pub fn start_load_stop(port: u16) -> String {
    format!(
        r#"./httpd -f $PWD/httpd.conf -k start
        trap './httpd -f $PWD/httpd.conf -k stop' EXIT
        for n in 1 2 3 4 5; do
            exec 3<>/dev/tcp/127.0.0.1/{port}
            printf 'GET /page HTTP/1.0\r\n\r\n' >&3
            [[ $(cat <&3) == *hello ]]
        done"#
    )
}

/// Fetches the page. The server closes the connection only after it has logged the request.
fn fetch(port: u16) {
    let connect = || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok();
    let mut stream = wait_until("httpd", connect);
    let limit = std::time::Duration::from_secs(60);
    stream.set_read_timeout(Some(limit)).unwrap();
    stream.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.ends_with("hello\n"), "{answer}");
}

#[test]
#[ignore = "needs root and httpd: run cargo xtask test"]
fn one_call_per_request_across_worker_churn_and_a_graceful_restart() {
    let port = free_port();
    let site = site(port);
    let stat = stat(&[WRITER]).args(&["--exe", &site.file("httpd"), "--per-thread"]);
    let measuring = stat.start();
    let mut command = Command::new(site.file("httpd"));
    // With NO_DETACH, httpd starts a session of its own. Otherwise the signals that it sends to its
    // process group would reach the test.
    let server = Process::spawn(command.args(["-DNO_DETACH", "-f", &site.file("httpd.conf")]));
    (0..200).for_each(|_| fetch(port));
    server.signal(Signal::USR1);
    wait_until("the restart", || {
        let log = fs::read_to_string(site.file("errors")).unwrap();
        (log.matches("resuming normal operations").count() == 2).then_some(())
    });
    (0..100).for_each(|_| fetch(port));
    server.signal(Signal::TERM);
    server.finish().success();

    let report = measuring.interrupt();
    assert_calls(&report, &[(WRITER, 300)]);
    let threads = report.function(WRITER).threads();
    let workers: HashSet<_> = threads.iter().map(|it| it.number("pid")).collect();
    assert!(workers.len() >= 15, "{report}");
}

#[test]
#[ignore = "needs root and httpd: run cargo xtask test"]
fn one_script_starts_the_server_fetches_and_stops_it() {
    let port = free_port();
    let site = site(port);
    let script = format!("cd {:?}\n{}", site.path(), start_load_stop(port));
    let stat = stat(&[WRITER]).args(&["--exe", &site.file("httpd")]);
    let report = stat.launch("bash", &["-ec", &script]).report;
    assert_calls(&report, &[(WRITER, 5)]);
    let stopped = || (!site.path().join("pid").exists()).then_some(());
    wait_until("the end of httpd", stopped);
}
