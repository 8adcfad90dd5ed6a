//! Runs the tests' soaks for as long as it takes a slow leak or a rare race to show.

use std::fs;

use anyhow::Result;

use crate::builds::Artifacts;
use crate::setup;
use crate::shell::{Run, Variables, as_root_with, cargo, emptied, say, target_dir};

pub fn run(minutes: u64, filter: &str) -> Result<()> {
    let node = setup::node_with_large_pages();
    say("building fnpmu and its tests");
    let built = Artifacts::of(cargo().args([
        "test", "--locked", "--no-run", "-p", "fnpmu", "--test", "probes",
    ]))?;
    // The soak runs from copies, so that builds in this clone can go on meanwhile.
    let folder = emptied(target_dir().join("soak"))?;
    let (fnpmu, tests) = (folder.join("fnpmu"), folder.join("probes"));
    fs::copy(built.fnpmu()?, &fnpmu)?;
    fs::copy(&built.probes()?.path, &tests)?;

    say(&format!("soaking as root, with {minutes} min for leaks"));
    let seconds = minutes.saturating_mul(60).to_string();
    let mut variables = Variables::from([
        ("FNPMU_TEST_BINARY", fnpmu.into()),
        ("FNPMU_SOAK_SECONDS", seconds.into()),
    ]);
    let mut arguments = vec!["--ignored", "--nocapture", "--test-threads=1", filter];
    match node {
        Ok(node) => drop(variables.insert("FNPMU_TEST_NODE", node.into())),
        Err(error) => {
            say(&format!("not soaking Node.js: {error:#}"));
            arguments.extend(["--skip", "::node_"]);
        }
    }
    as_root_with(tests, &variables).args(arguments).run()
}
