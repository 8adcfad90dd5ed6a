//! The tables by which the programs name a frame and find the one above it.
//!
//! A process has a table of its code's mappings, and each object one of its unwind rules. Both are
//! rows of a start and a word, sorted by the start, and are never changed once they are in use.

use crate::Word;

/// How many rows fit into an allocation of 1 KiB.
pub const ROWS_PER_CHUNK: usize = 56;
/// How many frames the cache of look-ups holds.
pub const CACHED_FRAMES: u32 = 1 << 14;

/// A part of a table. The first row of a table holds only the number of rows, itself included.
pub type Chunk = [[u64; 2]; ROWS_PER_CHUNK];

shared! {
    /// An object's table of rules has the number of the object, and tables of mappings come after.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct TableId(pub u32);

    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct ChunkKey {
        pub table: TableId,
        pub index: u32,
    }

    /// What one address has been found to be. Threads write it without a lock, so `check` mixes the
    /// address with the other two words, and a torn entry matches nothing.
    #[derive(Clone, Debug, Default)]
    pub struct CachedFrame {
        pub check: Word,
        pub frame: Word,
        pub rule: Word,
    }
}

/// An object's number and an address as it was linked. With object 0, the address is one in a
/// process whose mappings were not known. In a table of mappings, the address is the load bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameWord(pub u64);

impl FrameWord {
    /// The bits above these hold an arm64 pointer's signature.
    pub const ADDRESS: u64 = (1 << 48) - 1;
    /// One more than the highest number of an object.
    pub const OBJECTS: u32 = 1 << 16;

    #[inline(always)]
    pub const fn new(object: TableId, address: u64) -> Self {
        Self((object.0 as u64) << 48 | address & Self::ADDRESS)
    }

    #[inline(always)]
    pub const fn object(self) -> TableId {
        TableId((self.0 >> 48) as u32)
    }

    #[inline(always)]
    pub const fn address(self) -> u64 {
        self.0 & Self::ADDRESS
    }

    /// The frame of an address in the mapping that this word describes.
    #[inline(always)]
    pub const fn locate(self, address: u64) -> Self {
        Self::new(self.object(), address.wrapping_sub(self.address()))
    }
}

/// How to get from one frame to its caller's. It has a kind, and three distances in words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rule(pub u64);

impl Rule {
    /// Nothing says where the caller is.
    pub const UNKNOWN: Self = Self(0);
    /// There is no caller.
    pub const OUTERMOST: Self = Self(1);
    /// x86-64's return from a signal handler, with the registers in a `ucontext_t` on the stack.
    pub const SIGNAL: Self = Self(2);
    /// The caller's stack pointer, or CFA, is above the stack pointer, or above the frame pointer.
    pub const ABOVE_SP: Self = Self(3);
    pub const ABOVE_FP: Self = Self(4);
    /// In a realigned stack the CFA is stored below the frame pointer, and the caller's frame
    /// pointer at it.
    pub const BELOW_FP: Self = Self(5);

    /// As the place of a register: it has not been saved, and is still in the register.
    pub const IN_REGISTER: u64 = 0;
    /// As the place of the frame pointer: the caller's cannot be found.
    pub const LOST: u64 = Self::FIELD * 8;

    const FIELD: u64 = (1 << 20) - 1;

    /// Adds the CFA's distance, and how far below the CFA the return address and the frame pointer
    /// are, in bytes. Distances that do not fit give [`Self::UNKNOWN`].
    #[must_use]
    pub fn with(self, cfa: u64, return_address: u64, frame_pointer: u64) -> Self {
        let fields = [cfa, return_address, frame_pointer];
        if (fields.iter()).any(|bytes| !bytes.is_multiple_of(8) || *bytes > Self::LOST) {
            return Self::UNKNOWN;
        }
        Self(self.0 | cfa << 1 | return_address << 21 | frame_pointer << 41)
    }

    #[inline(always)]
    pub const fn kind(self) -> Self {
        Self(self.0 & 15)
    }

    #[inline(always)]
    pub const fn cfa(self) -> u64 {
        (self.0 >> 4 & Self::FIELD) * 8
    }

    #[inline(always)]
    pub const fn return_address(self) -> u64 {
        (self.0 >> 24 & Self::FIELD) * 8
    }

    #[inline(always)]
    pub const fn frame_pointer(self) -> u64 {
        (self.0 >> 44) * 8
    }
}
