//! What the guard programs share with the daemon, and the decision to stop a process.
//!
//! A breakpoint that a program copies along with its code is no longer a uprobe, and kills the
//! program. A guard is a probe on the calls that put such a copy in place.

use core::ops::Range;

use crate::PidNamespace;

const PROT_EXEC: u64 = 4;
const MREMAP_FIXED: u64 = 2;

/// A function that can put a copy of code where the original was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MemoryCall {
    /// `mprotect` or `pkey_mprotect`.
    Protect,
    Remap,
}

impl MemoryCall {
    /// The position of the argument that holds the flags.
    pub fn flags_argument(self) -> usize {
        match self {
            Self::Protect => 2,
            Self::Remap => 3,
        }
    }

    /// Whether a call with these flags can put a copy in place.
    #[inline(always)]
    pub fn may_replace_code(self, flags: u64) -> bool {
        match self {
            Self::Protect => flags & PROT_EXEC != 0,
            Self::Remap => flags & MREMAP_FIXED != 0,
        }
    }

    /// The memory that a call with these arguments makes executable or moves, if it does.
    #[inline(always)]
    pub fn replacement(self, arguments: [u64; 5]) -> Option<Replacement> {
        let [from, length, third, fourth, fifth] = arguments;
        let (flags, to, length) = match self {
            Self::Protect => (third, from, length),
            Self::Remap => (fourth, fifth, length.min(third)),
        };
        self.may_replace_code(flags)
            .then_some(Replacement { from, to, length })
    }
}

/// Where the guarded code lies in the process that hits a guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchor {
    /// The first page is counted from the page of the guard.
    Site,
    /// The first page is counted from address 0.
    Zero,
    /// It is not known. The number of the first page only tells one guarded file from another.
    Unknown,
    /// The same for a position-independent program. The kernel loads that far from its libraries
    /// and from the memory of JIT compilers (`ELF_ET_DYN_BASE` in fs/binfmt_elf.c).
    FarFromSite,
}

/// A guard's BPF cookie: the call that it is on, and the pages that it guards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuardCookie(pub u64);

impl GuardCookie {
    /// Every load bias is a multiple of this, whatever the machine's page size.
    pub const PAGE: u64 = 4096;
    const FAR: u64 = 1 << 36;
    const PAGES_SHIFT: u32 = 3;
    const MAX_PAGES: u64 = (1 << 23) - 1;
    const FIRST_SHIFT: u32 = 26;

    /// Returns `None` if the numbers do not fit.
    pub fn new(call: MemoryCall, anchor: Anchor, first_page: i64, pages: u64) -> Option<Self> {
        let first = first_page << Self::FIRST_SHIFT;
        let fits = first >> Self::FIRST_SHIFT == first_page && pages <= Self::MAX_PAGES;
        let kind = (anchor as u64) << 1 | call as u64;
        fits.then_some(Self(first as u64 | pages << Self::PAGES_SHIFT | kind))
    }

    #[inline(always)]
    pub fn call(self) -> MemoryCall {
        match self.0 & 1 {
            0 => MemoryCall::Protect,
            _ => MemoryCall::Remap,
        }
    }

    #[inline(always)]
    pub fn anchor(self) -> Anchor {
        match self.0 >> 1 & 3 {
            0 => Anchor::Site,
            1 => Anchor::Zero,
            2 => Anchor::Unknown,
            _ => Anchor::FarFromSite,
        }
    }

    #[inline(always)]
    pub fn first_page(self) -> i64 {
        self.0 as i64 >> Self::FIRST_SHIFT
    }

    /// Whether `replacement`, seen by the guard at `site`, may land on guarded code. `learned` is
    /// asked for that code's addresses where the cookie does not have them.
    #[inline(always)]
    pub fn is_hit(
        self,
        site: u64,
        replacement: Replacement,
        learned: impl FnOnce() -> Option<Range<u64>>,
    ) -> bool {
        let origin = match self.anchor() {
            Anchor::Site => site & !(Self::PAGE - 1),
            Anchor::Zero => 0,
            Anchor::FarFromSite if replacement.to.abs_diff(site) < Self::FAR => return false,
            Anchor::Unknown | Anchor::FarFromSite => {
                return learned().is_none_or(|code| replacement.lands_on(code));
            }
        };
        let start = origin.wrapping_add((self.first_page() as u64).wrapping_mul(Self::PAGE));
        let length = (self.0 >> Self::PAGES_SHIFT & Self::MAX_PAGES) * Self::PAGE;
        replacement.lands_on(start..start.wrapping_add(length))
    }
}

impl Replacement {
    /// The addresses at which the memory will run. The kernel rounds the length up to whole pages.
    #[inline(always)]
    pub fn destination(self, page: u64) -> Range<u64> {
        self.to..self.to.saturating_add(self.length).saturating_add(page - 1) & !(page - 1)
    }

    #[inline(always)]
    fn lands_on(self, code: Range<u64>) -> bool {
        let destination = self.destination(GuardCookie::PAGE);
        destination.start < code.end && code.start < destination.end
    }
}

shared! {
    /// Memory that is about to become code at `to`. Until then it is at `from`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Replacement {
        pub from: u64,
        pub to: u64,
        pub length: u64,
    }

    /// What the loader tells the guard programs.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct GuardSettings {
        pub arm64: u64,
        pub pid_namespace: PidNamespace,
        /// fnpmu's own PID. It could not continue itself.
        pub own_pid: u64,
        /// The only user whose processes fnpmu may continue, or [`GuardSettings::ANY_USER`].
        pub user: u64,
    }

    /// One guard in one process. An exec moves the site, unless it leaves the layout as it was.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct GuardHit {
        pub pid: u32,
        pub padding: u32,
        pub site: u64,
        pub cookie: u64,
    }

    /// The record of a process that has been sent SIGSTOP.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct StopRecord {
        pub hit: GuardHit,
        pub thread: u64,
        pub replacement: Replacement,
    }

    /// The record of a process that SIGTRAP or SIGILL is about to kill.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct DeathRecord {
        pub pid: u32,
        pub signal: u32,
        /// The address of the instruction that raised the signal.
        pub address: u64,
        /// The bytes there, or zeros if they could not be read.
        pub code: [u8; 16],
    }
}

impl GuardSettings {
    pub const ANY_USER: u64 = u64::MAX;
}

/// One word counts the stops that are not yet undone. While the daemon has added this to it, no
/// further process is stopped. Both sides add atomically, so neither can miss the other.
pub const DISARMED: u64 = 1 << 32;

#[cfg(test)]
mod tests {
    use super::MemoryCall::{Protect, Remap};
    use super::*;

    fn hits(cookie: GuardCookie, site: u64, arguments: [u64; 5]) -> bool {
        let replacement = cookie.call().replacement(arguments);
        replacement.is_some_and(|it| cookie.is_hit(site, it, || None))
    }

    #[test]
    fn only_executable_memory_over_the_guarded_pages_is_a_hit() {
        let cookie = GuardCookie::new(Protect, Anchor::Site, -2, 3).unwrap();
        let hit = |start, length, flags| hits(cookie, 0x5123, [start, length, flags, 0, 0]);
        assert!(hit(0x3000, 1, 5) && hit(0x5000, 4096, 7) && hit(0, u64::MAX, 4));
        assert!(!hit(0x3000, 4096, 3) && !hit(0x2000, 4096, 5) && !hit(0x6000, 4096, 5));
    }

    #[test]
    fn a_move_is_judged_by_where_it_lands() {
        let cookie = GuardCookie::new(Remap, Anchor::Zero, 0xf_ffff_fff0, 1).unwrap();
        let code = 0xffff_ffff_0000;
        assert!(hits(cookie, 1, [0x9000, 4096, 4096, 3, code]));
        assert!(!hits(cookie, 1, [0x9000, 4096, 4096, 1, code]));
        assert!(!hits(cookie, 1, [code, 4096, 4096, 3, 0x9000]));
        assert_eq!(GuardCookie::new(Remap, Anchor::Zero, 1 << 40, 1), None);
    }

    #[test]
    fn code_in_an_unknown_place_is_anywhere_until_it_is_learned() {
        let cookie = GuardCookie::new(Protect, Anchor::FarFromSite, 7, 0).unwrap();
        let (library, program) = (0x7f00_0000_0000, 0x5600_0000_0000);
        assert!(hits(cookie, library, [program, 4096, 5, 0, 0]));
        assert!(!hits(cookie, library, [library - (1 << 30), 4096, 5, 0, 0]));
        let elsewhere = Protect.replacement([0x1000, 4096, 5, 0, 0]).unwrap();
        assert!(cookie.is_hit(library, elsewhere, || None));
        assert!(!cookie.is_hit(library, elsewhere, || Some(program..program + 4096)));
    }
}
