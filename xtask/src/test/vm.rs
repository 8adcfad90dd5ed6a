//! Runs the black-box tests in guests.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::thread;

use anyhow::{Result, ensure};

use super::placement::{Place, among, share};
use super::{Args, Tally, build_tests, harness};
use crate::builds::{Builds, Executable};
use crate::guest::{Arch, Guest, Image, Machine, cross_build};
use crate::shell::{emptied, say, target_dir};

/// A guest keeps about two threads busy.
const MOST_AT_ONCE: usize = 4;

struct Boot {
    label: String,
    qemu: Command,
    tests: usize,
}

pub fn run(builds: &Builds, args: &Args, tally: &mut Tally) -> Result<()> {
    let built = build_tests(builds)?;
    let probes = built.probes()?;
    let ignored = harness::ignored(&probes.path, &args.filters)?;
    let mut boots = Vec::new();
    // The slower architecture first, so that the last guests end together.
    for arch in [Arch::Arm64, Arch::X86_64] {
        let mut guests = Guest::all(arch).to_vec();
        guests.retain(|guest| args.guest.is_empty() || args.guest.contains(&guest.name()));
        let mut crossed = None;
        for machine in [Machine::Plain, Machine::Counting] {
            let tests = among(&ignored, Place::Guest(arch, machine));
            if tests.is_empty() || guests.is_empty() {
                continue;
            }
            let folder = format!("guests/{}{}", arch.name(), machine.suffix());
            if arch != Arch::HOST && crossed.is_none() {
                let builds = Builds::shared("guests")?;
                crossed = Some((cross_build(arch, &builds)?, builds));
            }
            let programs = crossed.as_ref().map_or(&built, |(built, _)| built);
            let image = Image::new(arch, programs, emptied(target_dir().join(folder))?)?;
            prepare(probes, &tests, arch, &image.programs())?;
            for (kernel, guest) in guests.iter().enumerate() {
                let tests = match args.is_whole() {
                    true => share(&tests, kernel + arch as usize),
                    false => tests.clone(),
                };
                let initramfs = image.pack(&guest.name(), &tests)?;
                boots.push(Boot {
                    label: format!("[{}{}] ", guest.name(), machine.suffix()),
                    qemu: guest.qemu(machine, &initramfs)?,
                    tests: tests.len(),
                });
            }
        }
    }
    tally.add(boot(boots));
    Ok(())
}

/// Runs each test until it would start a process, which leaves its programs in `store`.
fn prepare(probes: &Executable, tests: &[&str], arch: Arch, store: &Path) -> Result<()> {
    say(&format!("compiling test programs for {}", arch.name()));
    let output = Command::new(&probes.path)
        .args(["--ignored", "--exact", "--nocapture"])
        .args(tests)
        .env("FNPMU_TEST_PREPARE", store)
        .env("FNPMU_TEST_ARCH", arch.rust_name())
        .output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(!errors.contains("panicked"), "cannot prepare:\n{errors}");
    Ok(())
}

fn boot(boots: Vec<Boot>) -> Tally {
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    let (waiting, tally) = (Mutex::new(boots.into_iter()), Mutex::new(Tally::default()));
    let next = || waiting.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..(cpus / 2).clamp(2, MOST_AT_ONCE) {
            scope.spawn(|| {
                while let Some(mut boot) = next() {
                    match harness::run(&mut boot.qemu, &boot.label, Some(boot.tests)) {
                        Ok(results) => tally.lock().unwrap().add(results),
                        Err(error) => tally.lock().unwrap().check(&boot.label, Err(error)),
                    }
                }
            });
        }
    });
    tally.into_inner().unwrap()
}
