//! Debian's Redis, with 800 GET, 200 SET, 20 ZADD and 0.5 KEYS a second at random times.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Request, Server, at_random_times, free_port};
use crate::bench::child::Child;

/// Each command's name, its arguments, its rate, and its calls of each function.
const COMMANDS: [(&str, &str, f64, [u64; 5]); 4] = [
    ("get", "none", 800.0, [1, 1, 0, 0, 0]),
    ("set", "key value", 200.0, [1, 0, 1, 0, 0]),
    ("zadd", "scores 1 member", 20.0, [1, 0, 0, 1, 0]),
    ("keys", "none*", 0.5, [1, 0, 0, 0, 1]),
];

struct Redis {
    process: Child,
    port: u16,
}

pub fn start() -> Result<Box<dyn Server>> {
    let port = free_port()?;
    // Debian's redis-server is a link to this file, in a package that would also start a service.
    let mut server = Command::new("redis-check-rdb");
    server
        .arg0("redis-server")
        .args(["--bind", "127.0.0.1", "--save", ""]);
    let process = Child::spawn(server.args(["--port", &port.to_string()]))?;
    sleep(Duration::from_secs(1));
    Ok(Box::new(Redis { process, port }))
}

impl Server for Redis {
    fn name(&self) -> &'static str {
        "Redis"
    }

    fn pid(&self) -> String {
        self.process.pid()
    }

    fn functions(&self) -> &'static [&'static str] {
        &[
            "processCommand",
            "getCommand",
            "setCommand",
            "zaddCommand",
            "keysCommand",
        ]
    }

    fn load(&self, seconds: usize) -> Result<Vec<Request>> {
        let mut server = BufReader::new(TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?);
        let mut ask = |command: &str, lines: usize| -> Result<String> {
            server
                .get_mut()
                .write_all(format!("{command}\r\n").as_bytes())?;
            let mut answer = String::new();
            (0..lines).try_for_each(|_| server.read_line(&mut answer).map(drop))?;
            Ok(answer)
        };
        ask("config resetstat", 1)?;
        let rate: f64 = COMMANDS.iter().map(|(_, _, rate, _)| rate).sum();
        let requests = at_random_times(rate, seconds, || {
            let mut pick = fastrand::f64() * rate;
            let picked = COMMANDS.iter().find(|(_, _, rate, _)| {
                pick -= rate;
                pick <= 0.0
            });
            let (name, arguments, _, calls) = picked.context("no command")?;
            ask(&format!("{name} {arguments}"), 1)?;
            Ok(calls)
        })?;
        // The lines are a length, a heading, and one for each command, `config` included.
        let statistics = ask("info commandstats", 6)?;
        for (index, (name, ..)) in COMMANDS.iter().enumerate() {
            let sent = requests
                .iter()
                .filter(|it| it.calls[index + 1] == 1)
                .count();
            let is_listed = statistics.contains(&format!("cmdstat_{name}:"));
            let agrees = statistics.contains(&format!("cmdstat_{name}:calls={sent},"));
            ensure!(agrees || !is_listed, "sent {sent} of {name}: {statistics}");
        }
        Ok(requests)
    }
}
