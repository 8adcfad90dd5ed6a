//! Runs the tests of plain `cargo test`, as the user.

use std::process::Command;

use anyhow::Result;

use super::suite::Suite;
use super::{Tally, libtest};
use crate::builds::Builds;
use crate::shell::{Run, Variables, say};

/// Runs the examples in doc comments. rustdoc builds them, so they are in none of the suite's
/// executables, and only a failure shows in the tally.
pub fn run_doc_tests(builds: &Builds, filters: &[String]) -> Result<()> {
    let mut cargo = builds.cargo();
    cargo.args(["test", "--locked", "--doc", "--quiet", "--"]);
    cargo.args(filters).run()
}

pub fn run(suite: &Suite, variables: &Variables, tally: &mut Tally) -> Result<()> {
    for (index, executable) in suite.built.executables.iter().enumerate() {
        let tests = suite.tests.iter();
        let tests = tests.filter(|test| test.executable == index && test.needs.is_empty());
        let names = Vec::from_iter(tests.map(|test| test.name.as_str()));
        if names.is_empty() {
            continue;
        }
        say(&format!("running tests of {}", executable.name));
        let mut command = Command::new(&executable.path);
        command.current_dir(&executable.package);
        command.envs(libtest::variables()).envs(variables);
        command.args(libtest::arguments(&names));
        tally.add(libtest::run(&mut command, "", &names)?);
    }
    Ok(())
}
