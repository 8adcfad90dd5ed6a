//! Runs ignored tests on this machine. They are built as the user, and only run as root.

use anyhow::Result;

use super::needs::Resource;
use super::provisions::Provisions;
use super::suite::{Suite, Test};
use super::{Tally, libtest};
use crate::builds::{Builds, Executable};
use crate::shell::{Variables, as_root_with, say};

/// Runs the ignored tests that are placed on the host and that `is_wanted` accepts.
pub fn run(
    builds: &Builds,
    suite: &Suite,
    more_variables: &Variables,
    is_wanted: impl Fn(&Test) -> bool,
    tally: &mut Tally,
) -> Result<()> {
    let mut provisions = Provisions::new(builds, &suite.built);
    let mut runnable = Vec::new();
    for test in &suite.tests {
        if test.needs.is_empty() || !test.placement.on_host || !is_wanted(test) {
            continue;
        }
        match provisions.provide(&test.needs) {
            Ok(None) => runnable.push(test),
            Ok(Some(lack)) => tally.skip(&test.name, lack),
            Err(error) => tally.fail(format!("{}: {error:#}", test.name)),
        }
    }

    let mut variables = provisions.variables()?;
    variables.extend(more_variables.clone());
    for (index, executable) in suite.built.executables.iter().enumerate() {
        let own = runnable
            .iter()
            .copied()
            .filter(|test| test.executable == index);
        let (serial, parallel): (Vec<_>, Vec<_>) =
            own.partition(|test| test.uses(Resource::RealPmu));
        tally.add(run_as_root(executable, &parallel, &[], &variables)?);
        // In parallel, these would take each other's hardware counters.
        let one_at_a_time = ["--test-threads=1"];
        tally.add(run_as_root(
            executable,
            &serial,
            &one_at_a_time,
            &variables,
        )?);
    }
    Ok(())
}

fn run_as_root(
    executable: &Executable,
    tests: &[&Test],
    options: &[&str],
    variables: &Variables,
) -> Result<Tally> {
    if tests.is_empty() {
        return Ok(Tally::default());
    }
    say(&format!("running tests of {} as root", executable.name));
    let names = Vec::from_iter(tests.iter().map(|test| test.name.as_str()));
    let mut command = as_root_with(&executable.path, variables);
    command.current_dir(&executable.package);
    command.args(options).args(libtest::arguments(&names));
    libtest::run(&mut command, "", &names)
}
