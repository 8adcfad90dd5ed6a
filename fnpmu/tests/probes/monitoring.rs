//! The fleet view, the dashboard and the manual's queries, on Prometheus and on VictoriaMetrics.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::thread;

use serde_json::Value;

use crate::config_rig::Daemon;
use crate::packaging::PACKAGING;
use crate::rig::{
    Finished, Process, Scratch, compile, fnpmu, free_port, get, provided, run, wait_until,
};

struct Server {
    port: u16,
    _process: Process,
    _folder: Scratch,
}

impl Server {
    /// Starts `program`, which scrapes `daemons` at this `interval`.
    fn start(program: &str, interval: &str, daemons: &[&Daemon]) -> Self {
        let (folder, port) = (Scratch::new(), free_port());
        let targets = Vec::from_iter(daemons.iter().map(|it| format!("127.0.0.1:{}", it.port)));
        let config = format!(
            "global: {{scrape_interval: {interval}}}\n\
             scrape_configs: [{{job_name: fnpmu, static_configs: [{{targets: {targets:?}}}]}}]"
        );
        fs::write(folder.file("prometheus.yml"), config).unwrap();
        let flags = match program.ends_with("prometheus") {
            true => "--config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address",
            false => {
                "-promscrape.config=prometheus.yml -storageDataPath=data -search.latencyOffset=1s -httpListenAddr"
            }
        };
        let mut command = Command::new(program);
        command
            .args(flags.split(' '))
            .arg(format!("127.0.0.1:{port}"));
        let server = Self {
            _process: Process::spawn(command.current_dir(folder.path())),
            _folder: folder,
            port,
        };
        server.value(&format!("count(fnpmu_build_info) == {}", daemons.len()));
        server
    }

    /// Waits until `query` has a finite value, and returns that.
    fn value(&self, query: &str) -> f64 {
        wait_until(query, || {
            let answer = get(self.port, "/api/v1/query", &[("query", query)])?;
            let answer: Value = serde_json::from_str(&answer).ok()?;
            let value = answer["data"]["result"][0]["value"][1].as_str()?;
            value.parse().ok().filter(|value: &f64| value.is_finite())
        })
    }

    fn top(&self, flags: &[&str]) -> Finished {
        top(&format!("127.0.0.1:{}", self.port), flags)
    }

    /// Waits for a table of the view that has all of `words`.
    fn table(&self, flags: &[&str], words: &[&str]) -> String {
        wait_until(&format!("{words:?} under {flags:?}"), || {
            let table = self.top(flags).success().stdout;
            eprintln!("{table}");
            words.iter().all(|it| table.contains(it)).then_some(table)
        })
    }
}

fn top(url: &str, flags: &[&str]) -> Finished {
    run(fnpmu(&["top", "--duration=1ms", "--prometheus", url]).args(flags))
}

fn config(target: &Process, settings: &str) -> String {
    let pid = target.pid();
    format!(
        "max_overhead: off\ntargets: [{{name: web, pid: {pid}, functions: handle_request, {settings}}}]"
    )
}

/// Only the first of two hosts counts page faults, of which each call has 2.
fn serves_a_mixed_fleet(program: &str) {
    let steady = compile("ops/steady.c", &[]);
    let targets = [(); 2].map(|()| Process::ready(&steady, &[]));
    let folders = [(); 2].map(|()| Scratch::new());
    let counting = config(&targets[0], "events: page-faults, labels: {tier: cache}");
    let other = config(
        &targets[1],
        "events: major-faults, split_by: comm, labels: {tier: db}",
    );
    let mut first = Daemon::start(&folders[0], &counting, "100ms");
    let second = Daemon::start(&folders[1], &other, "100ms");
    let server = Server::start(program, "500ms", &[&first, &second]);
    server.value("count(count_over_time(fnpmu_events_total[1m]) > 2) == 2");

    let row = |table: &str| {
        let row = table
            .lines()
            .find(|it| it.contains("handle_request"))
            .unwrap();
        assert!(
            row.split_whitespace().any(|it| it == "2" || it == "2.00"),
            "{table}"
        );
    };
    row(&server.table(&[], &["handle_request", "page-faults", "major-faults"]));
    let too_long = server.top(&["--window=1h"]).success();
    too_long.said("2 hosts came after the window began");
    let cache = server.table(
        &["--label=tier=\"cache\""],
        &["handle_request", "page-faults"],
    );
    assert!(!cache.contains("major-faults"), "{cache}");
    server.table(
        &["--label=comm=steady"],
        &["handle_request", "major-faults"],
    );
    server
        .top(&["--label=tier=cahce"])
        .exited_with(1)
        .said(r#"values are "cache", "db""#);
    server
        .top(&["--label=teir=cache"])
        .exited_with(1)
        .said("has the label teir");
    assert_queries_work(&server);

    first.reload(&counting.replace("cache}", "front}, split_by: [build_id, thread_name]"));
    server.value("increase(fnpmu_calls_total{tier='front'}[5s]) > 0");
    row(&server.table(&["--by-build"], &["handle_request", "page-faults"]));
    row(&server.table(&["--label=tier=front"], &["handle_request", "page-faults"]));
    assert_queries_work(&server);
}

/// Evaluates each query of the dashboard, and those of the manual that have a value.
fn assert_queries_work(server: &Server) {
    let dashboard = fs::read_to_string(format!("{PACKAGING}/grafana/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let of_panels = panels.flat_map(|panel| {
        let queries = panel["targets"].as_array().unwrap().iter();
        queries.map(|it| format!("# {}\n{}", panel["title"], it["expr"].as_str().unwrap()))
    });
    let manual = include_str!("../../../docs/metrics.md").split("```promql\n");
    let (manual, _) = manual.skip(1).find_map(|it| it.split_once("```")).unwrap();
    let chosen = [
        ("$instance", ".*"),
        ("$target", ".*"),
        ("$function", ".*"),
        ("$event", "page-faults"),
        ("$__rate_interval", "5m"),
        ("dTLB-load-misses:u", "page-faults"),
        ("instructions:u", "page-faults"),
        ("cycles:u", "page-faults"),
    ];
    for query in of_panels.chain(manual.split("\n\n").map(String::from)) {
        let query = (chosen.iter()).fold(query, |text, (name, value)| text.replace(name, value));
        let (title, query) = query.split_once('\n').unwrap();
        let value = server.value(query);
        if title.contains("page-faults per call") || title.contains("misses per call") {
            assert!((1.9..2.1).contains(&value), "{value} from {query}");
        }
    }
}

#[test]
#[ignore = "needs root and prometheus: run cargo xtask test"]
fn prometheus_serves_a_mixed_fleet() {
    serves_a_mixed_fleet("prometheus");
}

#[test]
#[ignore = "needs root and prometheus-3: run cargo xtask test"]
fn prometheus_3_serves_a_mixed_fleet() {
    serves_a_mixed_fleet(provided("FNPMU_TEST_PROMETHEUS_3").to_str().unwrap());
}

#[test]
#[ignore = "needs root and victoria-metrics: run cargo xtask test"]
fn victoria_metrics_serves_a_mixed_fleet() {
    serves_a_mixed_fleet("victoria-metrics");
}

#[test]
#[ignore = "needs prometheus: run cargo xtask test"]
fn the_default_window_suits_a_scrape_each_minute() {
    let (folder, port) = (Scratch::new(), free_port());
    // Ten minutes of such scrapes are filled in, since waiting for them would take that long.
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let mut history = String::new();
    for (metric, step) in [
        ("last_drain_timestamp_seconds", 60),
        ("target_processes", 0),
        ("calls_total", 600),
    ] {
        for minute in 0..10 {
            let (value, time) = (1 + minute * step, now - 570 + minute * 60);
            history +=
                &format!("fnpmu_{metric}{{target=\"web\",function=\"parse\"}} {value} {time}\n");
        }
    }
    fs::write(folder.file("history"), history + "# EOF\n").unwrap();
    let mut fill = Command::new("promtool");
    fill.args("tsdb create-blocks-from openmetrics history data".split(' '));
    run(fill.current_dir(folder.path())).success();
    let mut command = Command::new("prometheus");
    command.args(["--config.file=/dev/null", "--storage.tsdb.path=data"]);
    command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
    let server = Server {
        _process: Process::spawn(command.current_dir(folder.path())),
        _folder: folder,
        port,
    };
    server.value("fnpmu_calls_total");
    let shown = server.top(&[]).success();
    assert!(
        shown.stdout.contains("parse") && shown.stderr.is_empty(),
        "{shown}"
    );
    server
        .top(&["--window=30s"])
        .success()
        .said("leave out 1 host");
}

/// Stands for a gateway such as Thanos, which neither Debian nor conda-forge has. It wants a token
/// and a tenant, answers every query with a warning, and never answers the tenant `slow`.
fn gateway() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        let mut unanswered = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = Vec::from_iter(lines.take_while(|it| !it.is_empty())).join("\n");
            let has = |text| request.contains(text);
            if has("x-scope-orgid: slow") {
                unanswered.push(stream);
                continue;
            }
            let is_known = has("authorization: Bearer secret-1") && has("x-scope-orgid: shop");
            let status = if is_known { 200 } else { 401 };
            let result = if has("vector") {
                r#"{"metric":{},"value":[1,"1e9"]}"#
            } else {
                ""
            };
            let body = format!(
                r#"{{"status":"success","data":{{"result":[{result}]}},"warnings":["store 7 refused secret-1"]}}"#
            );
            let _ = write!(stream, "HTTP/1.0 {status} X\r\n\r\n{body}");
        }
    });
    address
}

#[test]
fn a_gateway_gets_its_token_and_its_warnings_are_shown_without_any_secret() {
    let (folder, url) = (Scratch::new(), gateway());
    let token = folder.file("token");
    fs::write(&token, "\u{feff}secret-1\r\n").unwrap();
    let with = |header| {
        top(
            &url,
            &[
                "--bearer-token-file",
                &token,
                "--timeout=2s",
                "--header",
                header,
            ],
        )
    };
    let all = [
        top(&url, &[]).exited_with(1).said("--bearer-token-file"),
        with("X-Scope-OrgID: shop")
            .success()
            .said("store 7 refused"),
        with("X-Scope-OrgID: other")
            .exited_with(1)
            .said("refused the token"),
        with("X-Scope-OrgID: slow")
            .exited_with(1)
            .said("within 2s: --timeout"),
        with("secret-2").exited_with(2).said("NAME: VALUE"),
        top(&format!("http://{url}/?token=secret-3"), &[]).exited_with(2),
        top(&format!("ftp://{url}/secret-4"), &[]).exited_with(2),
    ];
    assert!(all.iter().all(|it| !it.stderr.contains("secret")));
}
