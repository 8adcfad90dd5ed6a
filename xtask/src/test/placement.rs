//! Where an ignored test runs, from the words in its name. `fnpmu/tests/probes/main.rs` lists them.

use crate::guest::{Arch, Machine};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Host,
    HostWithPmu,
    /// On the host, once fnpmu has been installed.
    Installed,
    Guest(Arch, Machine),
}

pub fn runs_in(test: &str, place: Place) -> bool {
    let has = |word| test.contains(word);
    let arch = match place {
        Place::Guest(arch, _) => arch,
        _ => Arch::HOST,
    };
    if has("x86_only") && arch != Arch::X86_64 || has("arm_only") && arch != Arch::Arm64 {
        false
    } else if test.starts_with("install::") {
        place == Place::Installed
    } else if has("real_pmu") {
        place == Place::HostWithPmu
    } else if has("emulated_pmu") {
        place == Place::Guest(Arch::Arm64, Machine::Counting)
    } else if place == Place::Host {
        !has("vm_only")
    } else {
        place == Place::Guest(arch, Machine::Plain) && (has("vm_only") || has("everywhere"))
    }
}

pub fn among(tests: &[String], place: Place) -> Vec<&str> {
    let tests = tests.iter().map(String::as_str);
    tests.filter(|test| runs_in(test, place)).collect()
}

/// What one of an architecture's two guests runs in a whole run, which must be quick. Of the tests
/// for every guest it takes every other, and `turn` says which. So each of those still meets both
/// architectures and both kernels.
pub fn share<'a>(tests: &[&'a str], turn: usize) -> Vec<&'a str> {
    let is_shared = |test: &&str| {
        test.contains("everywhere") && !test.contains("x86_only") && !test.contains("arm_only")
    };
    let (shared, own): (Vec<_>, Vec<_>) = tests.iter().copied().partition(is_shared);
    (shared.into_iter().skip(turn % 2).step_by(2).chain(own)).collect()
}
