//! `cargo xtask test`: lints, then every test, each where it can run.

mod explore;
mod host;
mod install;
mod libtest;
mod lint;
mod needs;
mod placement;
mod provisions;
mod suite;
mod tally;
mod unit;
mod vm;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::ValueEnum;

use crate::builds::Builds;
use crate::shell::say;
use crate::{guest, setup};
use needs::Resource;
use suite::{Suite, Test};
use tally::Tally;

/// The Debian packages that an ignored test may use without declaring them.
const BASE_PACKAGES: &[&str] = &["binutils", "curl", "g++", "gcc", "git", "util-linux"];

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
    /// Fail if a test cannot run for lack of a tool, a download or a setting
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    explore: explore::Args,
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
        } else if self.explore.is_wanted() {
            part == Part::Unit
        } else {
            part != Part::Lint || self.filters.is_empty()
        }
    }

    /// Whether everything is to run, as in CI.
    fn is_whole(&self) -> bool {
        let is_unfiltered =
            self.filters.is_empty() && self.only.is_empty() && self.guest.is_empty();
        is_unfiltered && !self.explore.is_wanted()
    }
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let repeat = args.explore.pick_seed();
    // This is said at the start too, in case a test hangs.
    let say_how_to_repeat = || {
        if let Some(command) = &repeat {
            say(&format!("to repeat this run: {command}"));
        }
    };
    say_how_to_repeat();
    setup::packages(BASE_PACKAGES)?;
    // A whole run is often the first in a fresh clone, so it builds in the cache, where the
    // dependencies are compiled already. A partial run reuses what the developer has built.
    let builds = if args.is_whole() {
        Builds::shared("host")?
    } else {
        Builds::own()
    };

    let mut tally = Tally::default();
    if args.wants(Part::Lint) {
        timed(Part::Lint, &mut tally, |tally| {
            lint::run(&builds, tally);
            Ok(())
        });
    }
    let wants_tests =
        [Part::Unit, Part::Root, Part::Install, Part::Vm].map(|part| args.wants(part));
    if wants_tests.contains(&true) {
        match Suite::build(&builds, &args.filters, &mut tally) {
            Ok(suite) => run_suite(&builds, &suite, &args, &mut tally),
            Err(error) => tally.fail(format!("building the tests: {error:#}")),
        }
    }

    if tally.is_empty() {
        tally.fail("no test matches".to_owned());
    }
    if args.strict {
        tally.forbid_lack_of_software();
    }
    say_how_to_repeat();
    println!("{tally}");
    Ok(ExitCode::from(u8::from(tally.has_failures())))
}

fn run_suite(builds: &Builds, suite: &Suite, args: &Args, tally: &mut Tally) {
    let mut part = |part, run: &dyn Fn(&mut Tally) -> Result<()>| {
        if args.wants(part) {
            timed(part, tally, run);
        }
    };
    let seeds = args.explore.variables();
    let installs = |test: &Test| test.uses(Resource::InstalledCopy);
    part(Part::Unit, &|tally| {
        unit::run(suite, &seeds, tally)?;
        unit::run_doc_tests(builds, &args.filters)
    });
    part(Part::Root, &|tally| {
        host::run(builds, suite, &seeds, |test| !installs(test), tally)
    });
    part(Part::Vm, &|tally| vm::run(suite, args, tally));
    // This comes last, since it replaces the binary with one whose dependencies are not optimised.
    part(Part::Install, &|tally| {
        host::run(builds, suite, &seeds, installs, tally)
    });
}

/// Runs one part and says how long it took. An error fails the part, and later parts still run.
fn timed(part: Part, tally: &mut Tally, run: impl FnOnce(&mut Tally) -> Result<()>) {
    let (name, started) = (name_of(&part), Instant::now());
    if let Err(error) = run(tally) {
        tally.fail(format!("{name}: {error:#}"));
    }
    say(&format!("{name} took {} s", started.elapsed().as_secs()));
}

fn name_of(value: &impl ValueEnum) -> String {
    let value = value.to_possible_value().expect("no variant is skipped");
    value.get_name().to_owned()
}
