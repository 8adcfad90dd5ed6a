//! The ignored tests that run on this machine. They are built as the user and only run as root.

use std::env;
use std::ffi::OsString;
use std::process::Stdio;

use anyhow::Result;

use super::placement::{Place, among};
use super::{Args, Tally, build_tests, harness};
use crate::builds::{Builds, Executable};
use crate::shell::{as_root, say};
use crate::{debian, dist, servers, setup};

/// Debian has only 1.19, and Go's tables have changed since.
const CURRENT_GO: &str = "1.26.3";

pub type Variables = Vec<(&'static str, OsString)>;

pub fn run(builds: &Builds, args: &Args, tally: &mut Tally) -> Result<()> {
    let (mut variables, built) = (provisions()?, build_tests(builds)?);
    for executable in built.0.iter().filter(|each| each.is_test) {
        let ignored = harness::ignored(&executable.path, &args.filters)?;
        let tests = among(&ignored, Place::Host);
        if tests.iter().any(|test| test.contains("the_deb")) {
            let packages = dist::pack(built.fnpmu()?, &builds.folder.join("test-dist"))?;
            variables.push(("FNPMU_TEST_DEB", packages.deb.into()));
            variables.push(("FNPMU_TEST_TARBALL", packages.tarball.into()));
        }
        tally.add(as_superuser(executable, &tests, &[], &variables)?);

        let tests = among(&ignored, Place::HostWithPmu);
        if tests.is_empty() || has_pmu() {
            // They would take each other's counters.
            let alone = ["--test-threads=1"];
            tally.add(as_superuser(executable, &tests, &alone, &variables)?);
        } else {
            let explain = |test| format!("{test} (this machine has no PMU)");
            tally.skipped.extend(tests.iter().map(explain));
        }
    }
    Ok(())
}

pub fn as_superuser(
    executable: &Executable,
    tests: &[&str],
    options: &[&str],
    variables: &Variables,
) -> Result<Tally> {
    if tests.is_empty() {
        return Ok(Tally::default());
    }
    say(&format!("running tests of {} as root", executable.name));
    let variables: Vec<_> = (variables.iter())
        .map(|(name, value)| (*name, value.as_os_str()))
        .collect();
    let mut command = as_root(&executable.path, &variables);
    command.current_dir(&executable.package);
    command.args(["--ignored", "--exact"]);
    harness::run(command.args(options).args(tests), "", Some(tests.len()))
}

/// Fetches and builds what the tests need, and tells them where it is.
fn provisions() -> Result<Variables> {
    // Installing it would start a server on every address.
    let prometheus = debian::unpacked("prometheus", &debian::own_arch()?)?;
    let mut path = vec![setup::sysroot()?.join("bin"), prometheus.join("usr/bin")];
    path.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    path.extend(["/usr/sbin".into(), "/sbin".into()]);
    let go = setup::conda("go", CURRENT_GO)?.join("go/bin/go");
    let mut variables = vec![
        ("PATH", env::join_paths(path)?),
        ("FNPMU_TEST_CURRENT_GO", go.into()),
    ];
    for server in servers::ALL {
        variables.push((server.variable, server.built()?.into()));
    }
    Ok(variables)
}

/// Asks perf, so that a fault in fnpmu cannot excuse its own tests.
fn has_pmu() -> bool {
    let mut perf = as_root("perf", &[]);
    perf.args(["stat", "-x,", "-e", "instructions:u", "true"]);
    perf.stdin(Stdio::inherit()).output().is_ok_and(|output| {
        let text = String::from_utf8_lossy(&output.stderr);
        let mut counts = text.lines().filter_map(|line| line.split(',').next());
        counts.any(|count| count.parse::<u64>().is_ok_and(|count| count > 0))
    })
}
