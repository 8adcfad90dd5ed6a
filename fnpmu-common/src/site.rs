//! The table of sites, and the BPF cookie that indexes it.
//!
//! The kernel gives a program 64 bits about its probe, which is too little. So the cookie says only
//! whose probe it is, and the rest is in a table. Sites that are alike share one entry.

use crate::{FunctionId, OperandsIndex, Probe};

/// The 64 bits that the daemon attaches to a uprobe: a [`Probe`], with the index of its [`Site`] in
/// place of its traits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cookie(pub u64);

shared! {
    /// How a program treats the hits of one kind of site.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Site {
        /// The bits of its probe, and an [`OperandsIndex`] in place of the function.
        traits: u64,
        pub epilogue: Epilogue,
    }

    /// What lies between an exit probe and the function's return. The default is nothing.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct Epilogue {
        /// The stack pointer of the function's entry is this many bytes above the present one.
        pub stack_bytes: u32,
        /// Not 0 if it is that far above the frame pointer instead.
        pub from_frame_pointer: u8,
        /// An x86-64 condition code: the low four bits of a conditional jump's opcode.
        pub condition: u8,
        /// How many instructions follow if the condition holds, or [`Epilogue::GOES_ON`].
        pub if_holds: u8,
        /// The same if it does not hold.
        pub otherwise: u8,
    }
}

impl Site {
    /// How many different sites the table holds.
    pub const LIMIT: u32 = 1 << 14;

    pub const fn new(probe: Probe, epilogue: Epilogue) -> Self {
        let traits = probe.0 & Probe::TRAITS;
        Self { traits, epilogue }
    }

    #[must_use]
    pub const fn reading(self, operands: OperandsIndex) -> Self {
        let traits = self.traits | operands.0 as u64;
        Self { traits, ..self }
    }

    #[inline(always)]
    pub const fn operands(&self) -> OperandsIndex {
        OperandsIndex(self.traits as u16)
    }
}

impl Cookie {
    pub const fn new(probe: Probe, site_index: u32) -> Self {
        Self(probe.0 & !Probe::TRAITS | (site_index as u64) << FunctionId::BITS)
    }

    #[inline(always)]
    pub const fn site_index(self) -> u32 {
        ((self.0 & Probe::TRAITS) >> FunctionId::BITS) as u32
    }

    /// The probe that this cookie was made from, given the site at its index.
    #[inline(always)]
    pub const fn probe(self, site: &Site) -> Probe {
        Probe(self.0 & !Probe::TRAITS | site.traits & Probe::TRAITS)
    }
}

impl Epilogue {
    /// The call does not end on this side of the jump.
    pub const GOES_ON: u8 = u8::MAX;

    /// A probe on a coroutine's start has no epilogue, and keeps there where the state is: at
    /// `offset` from the register that has the number `base` in instructions.
    pub const fn state_at(base: u8, offset: i32) -> Self {
        Self {
            stack_bytes: offset as u32,
            from_frame_pointer: 0,
            condition: base,
            if_holds: 1,
            otherwise: 0,
        }
    }

    /// The arguments of [`Self::state_at`], if that made it.
    #[inline(always)]
    pub fn state(&self) -> Option<(u8, i32)> {
        (self.if_holds != 0).then_some((self.condition, self.stack_bytes as i32))
    }

    /// Returns how many instructions the call has left, given x86-64's flags register, or `None` if
    /// it does not end here.
    #[inline(always)]
    pub fn remaining(&self, rflags: u64) -> Option<u8> {
        let code = u64::from(self.condition & 15);
        let (carry, parity, zero) = (rflags & 1, rflags >> 2 & 1, rflags >> 6 & 1);
        let (sign, overflow) = (rflags >> 7 & 1, rflags >> 11 & 1);
        let less = sign ^ overflow;
        // One bit for each of o, b, e, be, s, p, l and le. An odd code is the opposite test.
        let tests = overflow
            | carry << 1
            | zero << 2
            | (carry | zero) << 3
            | sign << 4
            | parity << 5
            | less << 6
            | (less | zero) << 7;
        let holds = (tests >> (code >> 1) ^ code) & 1;
        let remaining = u16::from_le_bytes([self.otherwise, self.if_holds]) >> (8 * holds);
        Some(remaining as u8).filter(|remaining| *remaining != Self::GOES_ON)
    }
}
