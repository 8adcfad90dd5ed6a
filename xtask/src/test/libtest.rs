//! Lists and runs the tests of an executable, through the JSON output of Rust's test harness.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::Tally;
use crate::shell::{Run, Variables};

const JSON: [&str; 2] = ["-Zunstable-options", "--format=json"];

/// The environment that allows `JSON` on stable Rust. libtest accepts any value. rustc reads it as
/// the name of a crate, so the programs that tests compile still get a stable compiler.
pub fn variables() -> Variables {
    Variables::from([("RUSTC_BOOTSTRAP", "libtest".into())])
}

#[derive(Deserialize)]
pub struct Listed {
    pub name: String,
    pub ignore: bool,
    pub ignore_message: String,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Message {
    Suite,
    Test(Event),
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum Event {
    Discovered(Listed),
    Started,
    /// The test has run for a minute, and goes on.
    Timeout {
        name: String,
    },
    Ok {
        name: String,
        exec_time: f64,
    },
    Failed {
        name: String,
        /// What the test printed to either stream, with the message of its panic.
        stdout: Option<String>,
        message: Option<String>,
    },
}

/// The tests whose names contain one of the filters, or all of them if there is no filter.
pub fn list(executable: &Path, filters: &[String]) -> Result<Vec<Listed>> {
    let mut command = Command::new(executable);
    command.envs(variables()).args(JSON);
    let mut tests = Vec::new();
    for line in command.arg("--list").args(filters).read()?.lines() {
        let message = serde_json::from_str(line);
        let message = message.with_context(|| format!("{executable:?} listed {line:?}"))?;
        if let Message::Test(Event::Discovered(test)) = message {
            tests.push(test);
        }
    }
    Ok(tests)
}

/// The arguments that make an executable run these tests. With no test, it would run them all.
pub fn arguments<'a>(tests: &[&'a str]) -> Vec<&'a str> {
    assert!(!tests.is_empty());
    let options = ["--report-time", "--include-ignored", "--exact"];
    [&JSON[..], &options, tests].concat()
}

/// Runs a command that passes `arguments(tests)` to a test executable, and shows each result as it
/// comes, after `label`. A test that gives no result fails.
pub fn run(command: &mut Command, label: &str, tests: &[&str]) -> Result<Tally> {
    let child = command.stdout(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("cannot start {:?}", command.get_program()))?;
    let output = BufReader::new(child.stdout.take().context("no pipe")?);
    let mut tally = read_results(output, label, tests)?;
    let status = child.wait()?;
    if !status.success() && !tally.has_failures() {
        tally.fail(format!("{label}the tests passed, but ended with {status}"));
    }
    Ok(tally)
}

fn read_results(output: impl BufRead, label: &str, tests: &[&str]) -> Result<Tally> {
    let mut tally = Tally::default();
    let mut waiting = BTreeSet::from_iter(tests.iter().copied());
    for line in output.split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        // A guest's kernel or a test's child may have left an unfinished line before the message.
        let (other, message) = line.split_at(line.find(r#"{ "type": "#).unwrap_or(0));
        let Ok(message) = serde_json::from_str(message) else {
            println!("{label}{line}");
            continue;
        };
        if !other.is_empty() {
            println!("{label}{other}");
        }
        match message {
            Message::Suite | Message::Test(Event::Discovered(_) | Event::Started) => {}
            Message::Test(Event::Timeout { name }) => println!("{label}still running: {name}"),
            Message::Test(Event::Ok { name, exec_time }) => {
                println!("{label}ok {name} ({exec_time:.1} s)");
                tally.passed += usize::from(waiting.remove(name.as_str()));
            }
            Message::Test(Event::Failed {
                name,
                stdout,
                message,
            }) => {
                let texts = stdout.iter().chain(&message);
                let lines = texts.flat_map(|text| text.lines());
                let details: String = lines.map(|line| format!("{label}    {line}\n")).collect();
                // One write, so that no other guest's lines come between these.
                print!("{label}FAILED {name}\n{details}");
                waiting.remove(name.as_str());
                tally.fail(format!("{label}{name}"));
            }
        }
    }
    for name in waiting {
        tally.fail(format!("{label}{name} (it gave no result)"));
    }
    Ok(tally)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_test_that_reports_success_passes() {
        let console = r#"Linux 6.1
{ "type": "suite", "event": "started", "test_count": 3 }
noise{ "type": "test", "name": "good", "event": "ok", "exec_time": 0.5 }
{ "type": "test", "name": "stranger", "event": "ok", "exec_time": 0.5 }
{ "type": "test", "name": "bad", "event": "failed", "exec_time": 0.1, "stdout": "no\n" }
{ "type": "test", "event": "started", "name": "lost" }
Kernel panic
"#;
        let tally = read_results(console.as_bytes(), "", &["good", "bad", "lost"]).unwrap();
        assert_eq!(tally.passed, 1);
        assert_eq!(tally.failed, ["bad", "lost (it gave no result)"]);
    }

    #[test]
    fn this_compilers_harness_lists_and_runs_tests_as_expected() {
        let this = std::env::current_exe().unwrap();
        let listed = list(&this, &["only_a_test_that_reports".into()]).unwrap();
        let tests = Vec::from_iter(listed.iter().map(|test| test.name.as_str()));
        let mut command = Command::new(this);
        command.envs(variables()).args(arguments(&tests));
        let tally = run(&mut command, "", &tests).unwrap();
        assert_eq!(tally.to_string(), "1 passed, 0 failed, 0 skipped");
    }
}
