//! `record`, `report` and the daemon's history, on real probes.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc;
use std::{fs, thread};

use rustix::process::Signal;

use crate::rig::{Process, Program, Report, Scratch, compile, fnpmu, get, run, wait_until};

const TOUCH: [&str; 6] = ["-f", "touch", "-e", "page-faults", "--max-overhead", "off"];

fn record(file: &str, args: &[&str]) -> Command {
    let mut command = fnpmu(&["record", "-I", "10ms", "-o", file]);
    command.args(TOUCH).args(args);
    command
}

/// Returns the number of calls in a recording, and asserts that each had its 10 page faults.
fn calls(file: &str) -> u64 {
    let json = run(&mut fnpmu(&["report", file, "--json"]))
        .success()
        .stdout;
    let report = Report::parse(&json);
    let touch = report.function("touch");
    if touch.calls() > 0 {
        let faults = touch.event("page-faults").per_call();
        assert!((faults - 10.0).abs() < 0.1, "{touch}");
    }
    touch.calls()
}

fn files_beside(program: &Program, prefix: &str) -> Vec<String> {
    let names = fs::read_dir(program.scratch.path()).unwrap();
    names
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .filter(|name| name.starts_with(prefix))
        .map(|name| program.scratch.file(&name))
        .collect()
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_recording_survives_a_kill_and_a_cut_and_takes_another_run() {
    let program = compile("diff/costs.c", &[]);
    let file = program.scratch.file("run.rec");
    let target = Process::ready(&program, &["1000"]);
    let mut recorder = Process::spawn(&mut record(&file, &["--exe", program.text()]));
    recorder.stderr_line("measuring");
    let second = run(&mut record(&file, &["--", program.text(), "1"]));
    second.exited_with(1).said("another fnpmu is recording");
    target.finish().success();
    let size = || fs::metadata(&file).unwrap().len();
    wait_until("an interval", || (size() > 0).then_some(()));
    wait_until("all calls", || (calls(&file) == 1000).then_some(()));
    let whole = size();
    wait_until("another interval", || (size() > whole).then_some(()));
    recorder.signal(Signal::KILL);
    recorder.finish();

    let cut = fs::File::options().write(true).open(&file).unwrap();
    cut.set_len(size() - 3).unwrap();
    run(&mut fnpmu(&["report", &file]))
        .success()
        .said("cut off");
    assert_eq!(calls(&file), 1000);
    run(&mut record(&file, &["--", program.text(), "500"])).success();
    assert_eq!(calls(&file), 1500);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn rotated_files_hold_every_call_once() {
    let program = compile("diff/costs.c", &[]);
    let file = program.scratch.file("run.rec");
    let args = ["--max-size", "1k", "--", program.text(), "2000", "100000"];
    run(&mut record(&file, &args)).success();
    let files = files_beside(&program, "run.rec");
    assert!(files.len() > 1);
    assert_eq!(files.iter().map(|file| calls(file)).sum::<u64>(), 2000);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_daemon_saves_its_history_on_sigusr2_and_goes_on() {
    let program = compile("diff/costs.c", &[]);
    let target = Process::ready(&program, &["700"]);
    let mut serve = fnpmu(&["serve", "--web.listen-address", "127.0.0.1:0", "-I", "20ms"]);
    serve
        .args(TOUCH)
        .args(["--exe", program.text(), "--snapshot.dir"]);
    let mut daemon = Process::spawn(serve.arg(program.scratch.path()));
    let rest = daemon.stderr_line("serving http://127.0.0.1:");
    let port = rest.split('/').next().unwrap().parse().unwrap();
    target.finish().success();
    let counted = |line: &str| line.starts_with("fnpmu_calls_total") && line.ends_with(" 700");
    wait_until("all calls", || {
        get(port, "/metrics", &[])?
            .lines()
            .any(counted)
            .then_some(())
    });
    for _ in 0..2 {
        daemon.signal(Signal::USR2);
        daemon.stderr_line("note: saved");
    }
    daemon.interrupt().success();
    let files = files_beside(&program, "fnpmu-");
    assert_eq!(
        files.iter().map(|file| calls(file)).collect::<Vec<_>>(),
        [700, 700]
    );
}

struct PageServer {
    url: String,
    /// The first line of each request.
    requests: mpsc::Receiver<String>,
}

/// Starts a server on loopback that has `page` at every path.
fn serve_page(page: String) -> PageServer {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/page", listener.local_addr().unwrap());
    let (sender, requests) = mpsc::channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            if let Some(request) = head.into_iter().next() {
                let _ = sender.send(request);
                let _ = write!(
                    stream,
                    "HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{page}"
                );
            }
        }
    });
    PageServer { url, requests }
}

#[test]
#[ignore = "needs root and chromium: run cargo xtask test"]
fn the_html_page_shows_charts_in_chromium_and_loads_nothing() {
    let program = Scratch::new().compile_as("\"><img src=x>", "diff/costs.c", &[]);
    let file = program.scratch.file("run.rec");
    run(&mut record(&file, &["--", program.text(), "1234", "20000"])).success();
    let page = run(&mut fnpmu(&["report", &file, "--html"]))
        .success()
        .stdout;
    let PageServer { url, requests } = serve_page(page);

    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--enable-logging=stderr",
        "--dump-dom",
    ]);
    chromium.args(
        rustix::process::geteuid()
            .is_root()
            .then_some("--no-sandbox"),
    );
    chromium.arg(format!(
        "--user-data-dir={}",
        program.scratch.file("profile")
    ));
    let shown = run(chromium.arg(url)).success();

    // The page's own policy blocks any load from elsewhere, and the console then reports it.
    assert!(!shown.stderr.contains("CONSOLE"), "{}", shown.stderr);
    assert_eq!(
        requests.try_iter().collect::<Vec<_>>(),
        ["GET /page HTTP/1.1"]
    );
    let dom = shown.stdout;
    assert!(
        dom.contains("<td>1,234</td>") && dom.contains("&lt;img src=x&gt;"),
        "{dom}"
    );
    assert!(!dom.contains("<img") && !dom.contains("NaN"), "{dom}");
    assert_eq!(dom.matches("<svg").count(), 4);
    assert_eq!(dom.matches(r#"class="line" d="M"#).count(), 3);
}
