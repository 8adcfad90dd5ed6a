//! `cargo xtask test`: lints, then every test, each where it can run.

mod harness;
mod install;
mod lint;
mod placement;
mod root;
mod tally;
mod vm;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::ValueEnum;

use crate::builds::{Artifacts, Builds};
use crate::shell::say;
use crate::{guest, setup};
use tally::Tally;

/// The Debian packages that tests on this machine need.
const PACKAGES: &[&str] = &[
    "binutils",
    "chromium",
    "clang-22",
    "curl",
    "dwz",
    "g++",
    "g++-aarch64-linux-gnu",
    "gcc",
    "git",
    "golang-go",
    "libc6-dbg",
    "libpfm4",
    "linux-perf",
    "lld-22",
    "openssl",
    "strace",
    "systemd",
    "tmux",
    "util-linux",
    "xz-utils",
];

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain one of these, and no lints
    filters: Vec<String>,
    /// Run only these parts
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    only: Vec<Part>,
    /// Run only these guests, and unless --only says otherwise, no other part
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = guest::NAMES)]
    guest: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// rustfmt, clippy, and the committed BPF object against its source
    Lint,
    /// What plain `cargo test` runs
    Unit,
    /// The ignored tests, as root
    Root,
    /// `cargo install` from git and from the package
    Install,
    /// Other kernels and arm64, under QEMU
    Vm,
}

impl Args {
    fn wants(&self, part: Part) -> bool {
        if !self.only.is_empty() {
            self.only.contains(&part)
        } else if !self.guest.is_empty() {
            part == Part::Vm
        } else {
            part != Part::Lint || self.filters.is_empty()
        }
    }

    fn is_whole(&self) -> bool {
        self.filters.is_empty() && self.only.is_empty() && self.guest.is_empty()
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    setup::packages(PACKAGES)?;
    // A whole run is often a fresh clone's first. A part is for someone at work in this clone.
    let builds = if args.is_whole() {
        Builds::shared("host")?
    } else {
        Builds::own()
    };

    let mut tally = Tally::default();
    for &part in Part::value_variants().iter().filter(|&&it| args.wants(it)) {
        let started = Instant::now();
        let result = match part {
            Part::Lint => lint::run(&builds, &mut tally),
            Part::Unit => unit(&builds, args, &mut tally),
            Part::Root => root::run(&builds, args, &mut tally),
            Part::Install => install::run(&builds, args, &mut tally),
            Part::Vm => vm::run(&builds, args, &mut tally),
        };
        let name = part.to_possible_value().unwrap_or_else(|| "".into());
        if let Err(error) = result {
            tally.fail(format!("{}: {error:#}", name.get_name()));
        }
        let seconds = started.elapsed().as_secs();
        say(&format!("{} took {seconds} s", name.get_name()));
    }
    if tally.is_empty() {
        tally.fail("no test matches".to_owned());
    }
    println!("{tally}");
    Ok(ExitCode::from(u8::from(tally.has_failures())))
}

fn build_tests(builds: &Builds) -> Result<Artifacts> {
    Artifacts::of(builds.cargo().args(["test", "--locked", "--no-run"]))
}

fn unit(builds: &Builds, args: &Args, tally: &mut Tally) -> Result<()> {
    say("running the tests that need no privileges");
    let mut command = builds.cargo();
    command.args(["test", "--locked", "--no-fail-fast", "--", "--format=terse"]);
    tally.add(harness::run(command.args(&args.filters), "", None)?);
    Ok(())
}
