//! Each check counts as one test.

use anyhow::Result;

use super::Tally;
use crate::builds::Builds;
use crate::ebpf;
use crate::shell::{Run, say};

pub fn run(builds: &Builds, tally: &mut Tally) -> Result<()> {
    const STRICT: [&str; 3] = ["--", "-D", "warnings"];
    say("checking format and lints");
    let mut format = builds.cargo();
    tally.check("rustfmt", format.args(["fmt", "--all", "--check"]).run());
    let mut clippy = builds.cargo();
    clippy.args(["clippy", "--locked", "--all-targets"]);
    tally.check("clippy", clippy.args(STRICT).run());
    let mut clippy = ebpf::cargo(builds, "clippy")?;
    tally.check("clippy on the BPF side", clippy.args(STRICT).run());
    tally.check("BPF object", ebpf::build(builds, true));
    Ok(())
}
