//! Runs the black-box tests in guests.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::thread;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::suite::{Suite, Test};
use super::tally::Lack;
use super::{Args, Tally, libtest};
use crate::builds::{Builds, Executable};
use crate::guest::{Arch, Guest, Image, Machine, cross_build};
use crate::shell::{cpus, emptied, say, target_dir};

/// The most guests that run at once. Each keeps about two threads busy.
const MOST_AT_ONCE: usize = 4;

/// One boot of a guest, and the tests that it is to run.
struct Assignment<'a> {
    guest: Guest,
    machine: Machine,
    tests: Vec<&'a str>,
}

struct Boot<'a> {
    assignment: &'a Assignment<'a>,
    qemu: Command,
}

pub fn run(suite: &Suite, args: &Args, tally: &mut Tally) -> Result<()> {
    let mut assignments = assign(suite, args);
    assignments.retain(|assignment| {
        let Err(error) = assignment.guest.install() else {
            return true;
        };
        for test in &assignment.tests {
            tally.skip(&(assignment.label() + test), Lack::software(&error));
        }
        false
    });

    let mut boots = Vec::new();
    for same_arch in assignments.chunk_by(|a, b| a.guest.arch == b.guest.arch) {
        let arch = same_arch[0].guest.arch;
        // `builds` keeps other clones from replacing the cross-built files until they are copied.
        let (builds, cross_built);
        let built = if arch == Arch::HOST {
            &suite.built
        } else {
            builds = Builds::shared("guests")?;
            cross_built = cross_build(arch, &builds)?;
            &cross_built
        };
        for same_image in same_arch.chunk_by(|a, b| a.machine == b.machine) {
            let machine = same_image[0].machine;
            let folder = format!("guests/{}{}", arch.name(), machine.suffix());
            let image = Image::new(arch, built, emptied(target_dir().join(folder))?)?;
            let tests = same_image.iter().flat_map(|it| it.tests.iter().copied());
            prepare(
                suite.built.probes()?,
                tests.collect(),
                arch,
                &image.programs(),
            )?;
            for assignment in same_image {
                let arguments = libtest::arguments(&assignment.tests);
                let name = assignment.guest.name();
                let initramfs = image.pack(&name, &libtest::variables(), &arguments)?;
                let qemu = assignment.guest.qemu(machine, &initramfs)?;
                boots.push(Boot { assignment, qemu });
            }
        }
    }

    let at_once = (cpus() / 2).clamp(2, MOST_AT_ONCE);
    for results in in_parallel(boots, at_once, Boot::run) {
        tally.add(results);
    }
    Ok(())
}

/// The boots that have a test to run, ordered by architecture and then by machine.
fn assign<'a>(suite: &'a Suite, args: &Args) -> Vec<Assignment<'a>> {
    let guests_of = |test: &Test| match args.is_whole() {
        true => test.placement.guests_in_a_whole_run(&test.name),
        false => test.placement.guests.clone(),
    };
    let is_wanted = |guest: &Guest| args.guest.is_empty() || args.guest.contains(&guest.name());
    let mut assignments = Vec::new();
    for guest in Guest::all().filter(is_wanted) {
        for machine in [Machine::Plain, Machine::Counting] {
            let runs_here = |test: &&Test| {
                test.placement.machine == machine && guests_of(test).contains(&guest)
            };
            let tests = suite.tests.iter().filter(runs_here);
            let tests = Vec::from_iter(tests.map(|test| test.name.as_str()));
            if !tests.is_empty() {
                assignments.push(Assignment {
                    guest,
                    machine,
                    tests,
                });
            }
        }
    }
    // arm64 is slower, and goes first so that the last guests end together.
    assignments.sort_by_key(|it| (it.guest.arch != Arch::Arm64, it.machine != Machine::Plain));
    assignments
}

/// Compiles the programs of these tests into `store`, since a guest has no compiler. Each test runs
/// on the host in a process of its own, which exits with 0 where the test would start a process.
fn prepare(probes: &Executable, tests: BTreeSet<&str>, arch: Arch, store: &Path) -> Result<()> {
    say(&format!("compiling test programs for {}", arch.name()));
    // A test that exits in this way leaves its temporary folders behind.
    let scratch = TempDir::with_prefix("fnpmu-prepare-")?;
    let prepare_one = |test: &str| {
        let output = Command::new(&probes.path)
            .args(["--ignored", "--exact", "--nocapture", test])
            .env("FNPMU_TEST_PREPARE", store)
            .env("FNPMU_TEST_ARCH", arch.rust_name())
            .env("TMPDIR", scratch.path())
            .output()?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "cannot prepare {test}:\n{errors}");
        Ok(())
    };
    let results = in_parallel(Vec::from_iter(tests), cpus(), prepare_one);
    results.into_iter().collect()
}

impl Assignment<'_> {
    fn label(&self) -> String {
        format!("[{}{}] ", self.guest.name(), self.machine.suffix())
    }
}

impl Boot<'_> {
    fn run(mut self) -> Tally {
        let label = self.assignment.label();
        libtest::run(&mut self.qemu, &label, &self.assignment.tests).unwrap_or_else(|error| {
            let mut tally = Tally::default();
            tally.fail(format!("{label}{error:#}"));
            tally
        })
    }
}

/// Starts the jobs in order on this many threads, and returns their results as they ended.
fn in_parallel<T: Send, R: Send>(
    jobs: Vec<T>,
    threads: usize,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let (waiting, results) = (Mutex::new(jobs.into_iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while let Some(job) = next() {
                    let result = work(job);
                    results.lock().unwrap().push(result);
                }
            });
        }
    });
    results.into_inner().unwrap()
}
