//! Lists and runs the tests of a libtest executable, and reads what it prints.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::Tally;
use crate::shell::Run;

/// The names of the `#[ignore]` tests that match any of the filters.
pub fn ignored(executable: &Path, filters: &[String]) -> Result<Vec<String>> {
    let mut command = Command::new(executable);
    let list = command.args(["--list", "--ignored"]).args(filters).read()?;
    let names = list.lines().filter_map(|line| line.strip_suffix(": test"));
    Ok(names.map(str::to_owned).collect())
}

/// Shows the output as it comes, with `label` before each line. Unless a test is to blame, a bad
/// exit status is a failure too, as is a number of results other than `expected`.
pub fn run(command: &mut Command, label: &str, expected: Option<usize>) -> Result<Tally> {
    let program = command.get_program().to_owned();
    let child = command.stdout(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("cannot start {program:?}"))?;
    let mut results = Results::default();
    for line in BufReader::new(child.stdout.take().context("no pipe")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        println!("{label}{line}");
        results.read(&line);
    }
    let (status, mut tally) = (child.wait()?, results.tally);
    let ran = tally.passed + tally.failed.len();
    if let Some(expected) = expected.filter(|&expected| expected != ran) {
        tally.fail(format!("{expected} tests were started, and {ran} reported"));
    } else if !status.success() && !tally.has_failures() {
        tally.fail(format!("{program:?} failed: {status}"));
    }
    for name in &mut tally.failed {
        name.insert_str(0, label);
    }
    Ok(tally)
}

#[derive(Default)]
struct Results {
    tally: Tally,
    /// The names under the latest `failures:` heading.
    listed: Vec<String>,
}

impl Results {
    fn read(&mut self, line: &str) {
        if line == "failures:" {
            self.listed.clear();
        } else if let Some(name) = line.strip_prefix("    ") {
            self.listed.push(name.to_owned());
        } else if let Some(summary) = line.strip_prefix("test result: ") {
            let words: Vec<&str> = summary.split(' ').collect();
            let count = |word| {
                let pair = words.windows(2).find(|pair| pair[1] == word);
                pair.and_then(|pair| pair[0].parse().ok()).unwrap_or(0)
            };
            self.tally.passed += count("passed;");
            self.listed.resize(count("failed;"), "a test".to_owned());
            self.tally.failed.append(&mut self.listed);
        }
    }
}
