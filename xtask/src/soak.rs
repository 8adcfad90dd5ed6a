//! Runs the tests' soak of the daemon for as long as it takes a slow leak to show.

use std::fs;

use anyhow::Result;

use crate::builds::Artifacts;
use crate::shell::{Run, Variables, as_root_with, cargo, emptied, say, target_dir};

pub fn run(minutes: u64) -> Result<()> {
    say("building fnpmu and its tests");
    let built = Artifacts::of(cargo().args([
        "test", "--locked", "--no-run", "-p", "fnpmu", "--test", "probes",
    ]))?;
    // The soak runs from copies, so that builds in this clone can go on meanwhile.
    let folder = emptied(target_dir().join("soak"))?;
    let (fnpmu, tests) = (folder.join("fnpmu"), folder.join("probes"));
    fs::copy(built.fnpmu()?, &fnpmu)?;
    fs::copy(&built.probes()?.path, &tests)?;

    say(&format!("soaking for {minutes} min, as root"));
    let seconds = minutes.saturating_mul(60).to_string();
    let variables = Variables::from([
        ("FNPMU_TEST_BINARY", fnpmu.into()),
        ("FNPMU_SOAK_SECONDS", seconds.into()),
    ]);
    let mut soak = as_root_with(tests, &variables);
    soak.args(["--ignored", "--nocapture", "soak::"]).run()
}
