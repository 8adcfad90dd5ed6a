//! Runs rustfmt and clippy, and compares the committed BPF object with a rebuild. Each check counts
//! as one test.

use anyhow::Result;

use super::Tally;
use super::tally::Lack;
use crate::builds::Builds;
use crate::shell::{Run, say};
use crate::{ebpf, setup};

const DENY_WARNINGS: [&str; 3] = ["--", "-D", "warnings"];

pub fn run(builds: &Builds, tally: &mut Tally) {
    say("checking format and lints");
    let mut check = |name, tools: Result<()>, run: &dyn Fn() -> Result<()>| match tools {
        Ok(()) => tally.check(name, run()),
        Err(error) => tally.skip(name, Lack::software(&error)),
    };
    check("rustfmt", setup::cargo_subcommand("fmt"), &|| {
        builds.cargo().args(["fmt", "--all", "--check"]).run()
    });
    check("clippy", setup::cargo_subcommand("clippy"), &|| {
        let mut clippy = builds.cargo();
        clippy.args(["clippy", "--locked", "--all-targets"]);
        clippy.args(DENY_WARNINGS).run()
    });
    let tools = setup::cargo_subcommand("clippy").and_then(|()| ebpf::install_toolchain());
    check("clippy on the BPF side", tools, &|| {
        ebpf::cargo(builds, "clippy")?.args(DENY_WARNINGS).run()
    });
    let tools = ebpf::require_same_compiler().and_then(|()| ebpf::install_toolchain());
    check("BPF object", tools, &|| ebpf::build(builds, true));
}
