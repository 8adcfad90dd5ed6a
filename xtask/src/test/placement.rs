//! Decides from a test's needs whether it runs on the host, and in which guests.

use anyhow::{Result, bail, ensure};

use super::needs::Need;
use crate::guest::{Arch, Guest, Machine};

#[derive(Debug, PartialEq)]
pub struct Placement {
    pub on_host: bool,
    pub guests: Vec<Guest>,
    /// The hardware that QEMU emulates for those guests.
    pub machine: Machine,
}

/// Fails if the test would run nowhere, or would not get the guests that it asks for.
/// `is_in_guests` says whether the guests have the executable that holds the test.
pub fn place(needs: &[Need], is_in_guests: bool) -> Result<Placement> {
    let machine = match needs.contains(&Need::EmulatedPmu) {
        true => Machine::Counting,
        false => Machine::Plain,
    };
    let on_host = needs.iter().all(|&need| host_meets(need));
    if !needs.iter().any(|&need| asks_for_guests(need)) {
        ensure!(on_host, "it would run nowhere: only a guest can be arm64");
        let guests = Vec::new();
        return Ok(Placement {
            on_host,
            guests,
            machine,
        });
    }
    ensure!(
        is_in_guests,
        "it asks for guests, which run only the tests in fnpmu/tests/probes"
    );
    let fits = |guest: &Guest| needs.iter().all(|&need| guest_meets(*guest, need));
    let guests: Vec<Guest> = Guest::all().filter(fits).collect();
    if guests.is_empty() {
        let names = Vec::from_iter(needs.iter().map(|need| need.name())).join(", ");
        bail!("it asks for guests, and no guest has all of: {names}");
    }
    Ok(Placement {
        on_host,
        guests,
        machine,
    })
}

fn asks_for_guests(need: Need) -> bool {
    match need {
        Need::AllPlatforms | Need::Guest | Need::EmulatedPmu | Need::Kernel(_) => true,
        Need::Root | Need::Arch(_) | Need::Resource(_) => false,
    }
}

/// Whether the host that the suite is written for meets a need. A particular machine may still
/// lack a resource, and the test is then reported as not run.
fn host_meets(need: Need) -> bool {
    match need {
        Need::Root | Need::AllPlatforms | Need::Resource(_) => true,
        Need::Arch(arch) => arch == Arch::X86_64,
        Need::Guest | Need::EmulatedPmu | Need::Kernel(_) => false,
    }
}

fn guest_meets(guest: Guest, need: Need) -> bool {
    match need {
        Need::Root | Need::AllPlatforms | Need::Guest => true,
        Need::EmulatedPmu => guest.arch == Arch::Arm64,
        Need::Arch(arch) => guest.arch == arch,
        Need::Kernel(kernel) => guest.kernel == kernel,
        Need::Resource(_) => false,
    }
}

impl Placement {
    /// The guests that run the test in a whole run, which must be quick: one for each architecture
    /// that the host does not cover, and at least one. Where there are two, one has Linux 6.1. A hash
    /// of the test's name picks the kernels, so that adding a test moves no other.
    pub fn guests_in_a_whole_run(&self, name: &str) -> Vec<Guest> {
        let hash = crc32fast::hash(name.as_bytes()) as usize;
        let mut by_arch = Vec::from_iter(self.guests.chunk_by(|a, b| a.arch == b.arch));
        if self.on_host && by_arch.len() > 1 {
            by_arch.retain(|guests| guests[0].arch != Arch::X86_64);
        }
        let is_pair = by_arch.len() > 1;
        let pick = |(index, guests): (usize, &[Guest])| match guests {
            [oldest, ..] if is_pair && index == hash % 2 => *oldest,
            [_, newer @ ..] if is_pair && !newer.is_empty() => newer[hash / 2 % newer.len()],
            _ => guests[hash % guests.len()],
        };
        by_arch.into_iter().enumerate().map(pick).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::needs::parse;
    use super::*;

    fn placed(needs: &str) -> Result<Placement> {
        place(&parse(&format!("needs {needs}")).unwrap(), true)
    }

    fn names(guests: &[Guest]) -> String {
        Vec::from_iter(guests.iter().map(|guest| guest.name())).join(" ")
    }

    #[track_caller]
    fn assert_placed(needs: &str, on_host: bool, guests: &str) {
        let placement = placed(needs).unwrap();
        assert_eq!(placement.on_host, on_host);
        assert_eq!(names(&placement.guests), guests);
    }

    const ALL: &str = "arm64-6.1 arm64-6.12 arm64-newest x86-6.1 x86-6.12 x86-newest";

    #[test]
    fn needs_select_the_host_and_the_guests() {
        assert_placed("root", true, "");
        assert_placed("root, x86 and tmux", true, "");
        assert_placed("root and all-platforms", true, ALL);
        assert_placed("all-platforms and x86", true, "x86-6.1 x86-6.12 x86-newest");
        assert_placed(
            "all-platforms and arm64",
            false,
            "arm64-6.1 arm64-6.12 arm64-newest",
        );
        assert_placed("guest", false, ALL);
        assert_placed("linux-6.1", false, "arm64-6.1 x86-6.1");
        assert_placed("linux-6.12 and x86", false, "x86-6.12");
        assert_placed("emulated-pmu", false, "arm64-6.1 arm64-6.12 arm64-newest");
    }

    #[test]
    fn only_the_emulated_pmu_selects_the_counting_machine() {
        assert_eq!(placed("emulated-pmu").unwrap().machine, Machine::Counting);
        assert_eq!(placed("guest and arm64").unwrap().machine, Machine::Plain);
    }

    #[test]
    fn a_test_that_would_run_nowhere_is_an_error() {
        for needs in [
            "root and arm64",
            "guest, x86 and arm64",
            "emulated-pmu and x86",
            "emulated-pmu and real-pmu",
            "linux-6.1 and linux-6.12",
            "guest and tmux",
        ] {
            assert!(placed(needs).is_err(), "{needs}");
        }
    }

    #[test]
    fn a_test_that_would_miss_its_guests_is_an_error() {
        assert!(placed("all-platforms and tmux").is_err());
        for need in [Need::AllPlatforms, Need::Guest, Need::EmulatedPmu] {
            assert!(place(&[need], false).is_err(), "{need:?}");
        }
        assert!(place(&[Need::Root], false).unwrap().on_host);
    }

    #[test]
    fn a_whole_run_covers_each_architecture_once_and_picks_kernels_by_the_name_alone() {
        // The CRC-32 of "abc" is 0x352441c2, and that of "b" is 0x71beeff9.
        for (needs, name, guests) in [
            ("all-platforms", "abc", "arm64-6.1"),
            ("all-platforms", "b", "arm64-newest"),
            ("all-platforms and x86", "abc", "x86-6.1"),
            ("emulated-pmu", "b", "arm64-newest"),
            ("guest", "abc", "arm64-6.1 x86-newest"),
            ("guest", "b", "arm64-6.12 x86-6.1"),
            ("linux-6.12", "b", "arm64-6.12 x86-6.12"),
            ("root", "b", ""),
        ] {
            let dealt = placed(needs).unwrap().guests_in_a_whole_run(name);
            assert_eq!(names(&dealt), guests, "{needs}");
        }
    }
}
