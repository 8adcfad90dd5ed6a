//! `cargo xtask bench`: the figures in `docs/performance.md`. Each is a ratio within one run.

mod budget;
mod child;
mod cost;
mod daemon;
mod keys;
mod paying;
mod scale;
pub mod stock;
mod waits;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::builds::{Artifacts, Builds};
use crate::shell::{Run, Variables, as_root_with, say, target_dir, workspace};
use crate::{servers, setup};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// A probed call, against empty programs and bpftrace
    Cost,
    /// What the keys of --by add to a probed call
    Keys,
    /// What --off-cpu adds to a context switch
    Waits,
    /// What a hot function loses under the budget
    Loss,
    /// memcached under load, with every function selected
    Memcached,
    /// Estimates under the budget, against the workloads' own counts
    Accuracy,
    /// What a target really pays under the budget, against what is reported
    Paying,
    /// Redis, PostgreSQL and 300 workers with default flags, against their own counts
    Stock,
    /// The daemon's own CPU time and memory, and the time of a scrape
    Daemon,
    /// Many patterns, many targets, and a reload that adds many functions
    Scale,
}

#[derive(clap::Args)]
pub struct Args {
    /// Run these parts instead of all
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// Measure this binary instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Runs of each workload, for accuracy, paying and memcached
    #[arg(long, default_value_t = 10)]
    runs: usize,
    /// The length of each run for accuracy
    #[arg(long, default_value_t = 10)]
    seconds: u32,
    /// The length of each run of the daemon on Redis and PostgreSQL
    #[arg(long, default_value_t = 120)]
    serve_seconds: usize,
    /// The path of memcached. xtask passes this when it runs itself again as root, with everything
    /// built
    #[arg(long, hide = true)]
    with_memcached: Option<PathBuf>,
}

/// The programs that the parts run.
struct Programs {
    fnpmu: PathBuf,
    calls: PathBuf,
    load: PathBuf,
    workers: PathBuf,
    messages: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(
        cfg!(target_arch = "x86_64"),
        "the benchmark's functions are written for x86-64"
    );
    let folder = target_dir().join("bench");
    let [calls, load, workers, messages] =
        ["calls", "load", "workers", "messages"].map(|name| folder.join(name));
    let (Some(fnpmu), Some(memcached)) = (&args.binary, &args.with_memcached) else {
        setup::packages(&["gcc", "bpftrace", "golang-go"])?;
        stock::install()?;
        fs::create_dir_all(&folder)?;
        compile("xtask/src/bench/calls.c", &calls)?;
        compile("fnpmu/tests/programs/budget/load.c", &load)?;
        compile("xtask/src/bench/workers.c", &workers)?;
        let source = workspace().join("fnpmu/tests/programs/budget/messages.go");
        let mut go = Command::new("go");
        go.env("CGO_ENABLED", "0").args(["build", "-o"]);
        go.args([&messages, &source]).run()?;
        let variables = Variables::from([("CARGO_TARGET_DIR", target_dir().into())]);
        let mut again = as_root_with(env::current_exe()?, &variables);
        again
            .args(env::args_os().skip(1))
            .arg("--with-memcached")
            .arg(servers::MEMCACHED.built()?);
        if args.binary.is_none() {
            say("building fnpmu");
            let built = Artifacts::of(Builds::own().cargo().args([
                "build",
                "--release",
                "--locked",
                "-p",
                "fnpmu",
            ]))?;
            again.arg("--binary").arg(built.fnpmu()?);
        }
        return again.run();
    };
    let programs = Programs {
        fnpmu: fnpmu.clone(),
        calls,
        load,
        workers,
        messages,
    };
    let wanted = |part| args.only.is_empty() || args.only.contains(&part);
    if wanted(Part::Cost) {
        cost::run(&programs)?;
    }
    if wanted(Part::Keys) {
        keys::run(&programs)?;
    }
    if wanted(Part::Waits) {
        waits::run(&programs)?;
    }
    if wanted(Part::Loss) {
        budget::loss(&programs)?;
    }
    if wanted(Part::Memcached) {
        paying::memcached(&programs, memcached, args.runs)?;
    }
    if wanted(Part::Accuracy) {
        budget::accuracy(&programs, args.runs, args.seconds)?;
    }
    if wanted(Part::Paying) {
        paying::run(&programs, args.runs)?;
    }
    if wanted(Part::Stock) {
        stock::run(&programs, args.serve_seconds)?;
    }
    if wanted(Part::Daemon) {
        daemon::run(fnpmu)?;
    }
    if wanted(Part::Scale) {
        scale::run(fnpmu)?;
    }
    Ok(())
}

fn compile(source: &str, program: &Path) -> Result<()> {
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-pthread", "-rdynamic", "-o"])
        .arg(program)
        .arg(workspace().join(source))
        .run()
}

/// Prints a figure beside the most that it should be.
fn verdict(what: &str, figure: f64, unit: &str, at_most: f64) {
    let met = if figure <= at_most { "met" } else { "MISSED" };
    println!("  {what:<58} {figure:>7.2}{unit:<3} at most {at_most}{unit}: {met}");
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
