//! The main job from end to end: a live memcached, `serve`, a real Prometheus and `top`.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::{fs, thread};

use serde_json::Value;

use crate::rig::{
    Process, Report, Row, Scratch, Screen, Stat, fnpmu, free_port, get, provided, run, wait_until,
};

const WORKERS: usize = 4;
const CLIENTS: u64 = 8;
const KEYS_EACH: u64 = 1000;

pub struct Memcached {
    pub process: Process,
    port: u16,
}

pub struct Client {
    stream: BufReader<TcpStream>,
}

impl Memcached {
    pub fn start() -> Self {
        let port = free_port();
        let mut command = Command::new(provided("FNPMU_TEST_MEMCACHED"));
        command.args(["--user=nobody", "--listen=127.0.0.1", "--udp-port=0"]);
        command.args([format!("--port={port}"), format!("--threads={WORKERS}")]);
        let process = Process::spawn(&mut command);
        let server = Self { process, port };
        // Its workers have started once it answers.
        server.lookups();
        server
    }

    pub fn connect(&self) -> Client {
        let connect = || TcpStream::connect(("127.0.0.1", self.port)).ok();
        let stream = BufReader::new(wait_until("memcached", connect));
        Client { stream }
    }

    /// Loads the server from several clients. Each key is stored, read twice, and missed once.
    fn load(&self) {
        thread::scope(|scope| {
            for number in 0..CLIENTS {
                let mut client = self.connect();
                scope.spawn(move || {
                    for key in (0..KEYS_EACH).map(|key| format!("{number}:{key}")) {
                        client.ask(&format!("set {key} 0 0 5\r\nvalue"), "STORED");
                        let found = client.ask(&format!("get {key} {key} no{key}"), "END");
                        assert_eq!(found.iter().filter(|line| *line == "value").count(), 2);
                    }
                });
            }
        });
    }

    /// Returns the number of hash table lookups, from the server's own statistics. A get looks up
    /// each key, and a set looks for an item to replace.
    fn lookups(&self) -> u64 {
        let lines = self.connect().ask("stats", "END");
        let statistics: HashMap<&str, &str> = lines
            .iter()
            .filter_map(|line| line.strip_prefix("STAT ")?.split_once(' '))
            .collect();
        let count = |name| statistics[name].parse::<u64>().unwrap();
        count("cmd_get") + count("cmd_set")
    }
}

impl Client {
    /// Sends a request, and returns the lines of the answer that come before `last`.
    pub fn ask(&mut self, request: &str, last: &str) -> Vec<String> {
        let request = format!("{request}\r\n");
        self.stream.get_mut().write_all(request.as_bytes()).unwrap();
        let lines = self.stream.by_ref().lines().map(Result::unwrap);
        let lines = lines.inspect(|line| assert!(!line.contains("ERROR"), "{line}"));
        lines.take_while(|line| line != last).collect()
    }
}

pub fn prometheus(scratch: &Scratch, port: u16, scraped: u16) -> Process {
    let config = format!(
        "global: {{scrape_interval: 1s}}\n\
         scrape_configs: [{{job_name: fnpmu, static_configs: [{{targets: ['127.0.0.1:{scraped}']}}]}}]"
    );
    fs::write(scratch.file("prometheus.yml"), config).unwrap();
    let mut command = Command::new("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
    Process::spawn(command.current_dir(scratch.path()))
}

fn promql(port: u16, query: &str) -> Option<f64> {
    let answer = get(port, "/api/v1/query", &[("query", query)])?;
    let answer: Value = serde_json::from_str(&answer).unwrap();
    let value = answer["data"]["result"][0]["value"][1].as_str()?;
    value.parse().ok()
}

#[test]
#[ignore = "needs root and memcached: run cargo xtask test"]
fn stat_agrees_with_the_servers_statistics() {
    let server = Memcached::start();
    let stat = Stat::new(&["-f", "assoc_find", "--per-thread"]);
    let measuring = stat.attach(&server.process);
    server.load();
    let report = measuring.interrupt();

    let row = report.function("assoc_find");
    assert_eq!(server.lookups(), 4 * CLIENTS * KEYS_EACH);
    assert_eq!(row.calls(), server.lookups(), "{row}");
    // Connections go to the workers in turn.
    assert_eq!(row.threads().len(), WORKERS, "{row}");
    for worker in row.threads() {
        assert_eq!(worker.calls(), row.calls() / WORKERS as u64, "{row}");
    }
}

#[test]
#[ignore = "needs root and memcached: run cargo xtask test"]
fn a_hunt_finds_that_the_servers_time_goes_to_its_sockets() {
    let server = Memcached::start();
    let mut hunt = fnpmu(&["hunt", "-e", "cpu-clock", "-n", "30", "--json", "-p"]);
    hunt.arg(server.process.pid().to_string());
    let output = thread::scope(|scope| {
        let hunting = scope.spawn(|| run(&mut hunt));
        while !hunting.is_finished() {
            server.load();
        }
        hunting.join().unwrap()
    });
    let report = Report::parse(&output.success().stdout);

    let first = crate::hunt::leader(&report);
    assert_eq!(first.text("function"), "sendmsg", "{report}");
    assert!(first.calls() > 0, "{first}");
    assert!(
        first.json["sampled"]["in_kernel"].as_f64() > Some(0.5),
        "{first}"
    );
    let own = |row: &Row| row.text("object").ends_with("/memcached") && row.json["calls"].is_u64();
    assert!(
        report.functions().into_iter().filter(own).count() >= 5,
        "{report}"
    );
}

#[test]
#[ignore = "needs root, memcached, prometheus and tmux: run cargo xtask test"]
fn prometheus_and_top_show_the_servers_count() {
    let (server, scratch) = (Memcached::start(), Scratch::new());
    let (port, prometheus_port) = (free_port(), free_port());
    let address = format!("127.0.0.1:{port}");
    let mut serve = fnpmu(&["serve", "--max-overhead", "off", "-f", "assoc_find"]);
    serve.args(["-f", "do_item_*", "--web.listen-address", &address]);
    let serve = Process::spawn(serve.args(["-p", &server.process.pid().to_string()]));
    let _prometheus = prometheus(&scratch, prometheus_port, port);
    wait_until("serve to be ready", || get(port, "/-/ready", &[]));
    assert!(get(port, "/-/healthy", &[]).is_some());
    let top = Screen::start(&fnpmu(&["top", "--connect", &address]));
    top.line_with(&["assoc_find"]);

    server.load();
    let lookups = server.lookups();
    assert_eq!(lookups, 32_000);
    let query = r#"sum(fnpmu_calls_total{function="assoc_find",object="memcached"})"#;
    let scraped = wait_until("Prometheus to catch up", || {
        promql(prometheus_port, query).filter(|&calls| calls >= lookups as f64)
    });
    assert_eq!(scraped, lookups as f64);

    let metrics = scratch.file("metrics");
    fs::write(&metrics, get(port, "/metrics", &[]).unwrap()).unwrap();
    let check = ["-c", r#"promtool check metrics < "$0""#, &metrics];
    let complaints = run(Command::new("sh").args(check)).success();
    assert_eq!(complaints.stdout + &complaints.stderr, "");

    // This key shows the totals since measuring began.
    top.press(&["c"]);
    top.line_with(&["assoc_find", "32,000"]);
    top.press(&["q"]);
    assert_eq!(top.exit_status(), 0);
    serve.interrupt().success();
    assert_eq!(server.lookups(), lookups);
}
