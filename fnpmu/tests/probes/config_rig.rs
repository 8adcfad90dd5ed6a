//! A daemon with a configuration file, and its metrics.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::rig::{Process, Program, Scratch, fnpmu, get, wait_until};

pub struct Daemon {
    pub process: Process,
    pub port: u16,
    file: String,
}

/// By a series as it is written: its name and its labels.
pub struct Metrics(pub BTreeMap<String, f64>);

/// A copy of the worker whose name no other process on the machine has.
pub fn worker(scratch: &Scratch, letter: char) -> (Program, String) {
    let folder = scratch.path().to_str().unwrap();
    let name = format!("{letter}-{}", &folder[folder.len() - 6..]);
    (scratch.compile_as(&name, "config/worker.c", &[]), name)
}

/// Ends a worker's phase, and returns its rounds so far.
pub fn stop(worker: &mut Process) -> f64 {
    worker.go();
    worker.stdout_line("rounds").parse().unwrap()
}

impl Daemon {
    pub fn start(scratch: &Scratch, config: &str, interval: &str) -> Self {
        Self::start_with(scratch, config, interval, &[])
    }

    /// Starts it with these environment variables.
    pub fn start_with(
        scratch: &Scratch,
        config: &str,
        interval: &str,
        variables: &[(&str, &str)],
    ) -> Self {
        Self::start_as(scratch, config, |command| {
            command
                .args(["-I", interval])
                .envs(variables.iter().copied())
        })
    }

    /// Starts it with what `adjust` adds to its command.
    pub fn start_as(
        scratch: &Scratch,
        config: &str,
        adjust: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        let file = scratch.file("fnpmu.yml");
        fs::write(&file, config).unwrap();
        let mut command = fnpmu(&["serve", "--config.file", &file]);
        let command = adjust(&mut command);
        let mut process = Process::spawn(command.args(["--web.listen-address", "127.0.0.1:0"]));
        let rest = process.stderr_line("serving http://127.0.0.1:");
        let port = rest.split('/').next().unwrap().parse().unwrap();
        Self {
            process,
            port,
            file,
        }
    }

    #[track_caller]
    pub fn reload(&mut self, config: &str) {
        self.offer(config);
        self.process.stderr_line("note: reloaded");
    }

    /// Returns the reason that it logs.
    #[track_caller]
    pub fn refuses(&mut self, config: &str) -> String {
        self.offer(config);
        self.process.stderr_line("error: not reloaded")
    }

    fn offer(&self, config: &str) {
        fs::write(&self.file, config).unwrap();
        self.process.signal(Signal::HUP);
    }

    pub fn metrics(&self) -> Metrics {
        Metrics::scrape(self.port)
    }

    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(&Metrics) -> bool) -> Metrics {
        wait_until(what, || Some(self.metrics()).filter(&holds))
    }

    /// Metrics from a drain that began after this call.
    pub fn fresh(&self) -> Metrics {
        let drained = |metrics: &Metrics| metrics.sum("last_drain_timestamp_seconds", "");
        (0..2).fold(self.metrics(), |last, _| {
            self.until("a drain", |metrics| drained(metrics) > drained(&last))
        })
    }
}

impl Metrics {
    pub fn scrape(port: u16) -> Self {
        let text = get(port, "/metrics", &[]).expect("a scrape has failed");
        let series = text
            .lines()
            .filter(|line| !line.starts_with('#'))
            .map(|line| {
                let (series, value) = line.rsplit_once(' ').unwrap();
                (series.to_owned(), value.parse().unwrap())
            });
        Self(series.collect())
    }

    /// The values of `fnpmu_NAME` that have all of `labels`, written as in `target=a function=f`.
    pub fn all(&self, name: &str, labels: &str) -> Vec<f64> {
        let name = format!("fnpmu_{name}");
        // A misspelt name would pass every check that a series is absent.
        let manual = include_str!("../../../docs/metrics.md");
        let family = name.trim_end_matches("_bucket");
        assert!(manual.contains(&format!("`{family}`")), "no metric {name}");
        let wanted = labels
            .split_whitespace()
            .map(|pair| pair.replacen('=', "=\"", 1) + "\"");
        let wanted: Vec<_> = wanted.collect();
        let found = self.0.iter().filter(|(series, _)| {
            let mut parts = series.split(['{', ',', '}']);
            parts.next() == Some(&name)
                && wanted
                    .iter()
                    .all(|pair| parts.clone().any(|part| part == pair))
        });
        found.map(|(_, value)| *value).collect()
    }

    /// `None` if there is no such series.
    pub fn sum(&self, name: &str, labels: &str) -> Option<f64> {
        self.all(name, labels).into_iter().reduce(|a, b| a + b)
    }

    /// The sum of series that must exist.
    #[track_caller]
    pub fn total(&self, name: &str, labels: &str) -> f64 {
        match self.sum(name, labels) {
            Some(sum) => sum,
            None => panic!("no {name} {labels} in\n{self}"),
        }
    }

    #[track_caller]
    pub fn expect(&self, name: &str, labels: &str, value: impl Into<Option<f64>>) {
        assert_eq!(
            self.sum(name, labels),
            value.into(),
            "{name} {labels} in\n{self}"
        );
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|(series, value)| writeln!(f, "{series} {value}"))
    }
}
