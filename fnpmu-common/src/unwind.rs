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

/// Byte offsets in x86-64's `ucontext_t` (`struct sigcontext` in arch/x86/include/uapi/asm/sigcontext.h).
mod signal {
    pub const BP: u64 = 120;
    pub const SP: u64 = 160;
    pub const IP: u64 = 168;
}

/// The frame that a walk up a stack has come to.
#[repr(C)]
#[derive(Default)]
pub struct Cursor {
    /// An address within the instruction that the frame is running.
    pub address: Word,
    pub sp: Word,
    /// The frame pointer. It is read only when a rule needs it, so this may be where it was saved.
    fp: Word,
    fp_is_saved: Word,
    /// arm64's link register in the innermost frame, and else 0.
    link: Word,
}

impl Cursor {
    #[inline(always)]
    pub fn start(&self, address: u64, sp: u64, fp: u64, link: u64) {
        self.address.set(address);
        self.sp.set(sp);
        self.fp.set(fp);
        self.fp_is_saved.set(0);
        self.link.set(link);
    }

    #[inline(always)]
    pub fn frame_pointer(&self, read: &impl Fn(u64) -> Option<u64>) -> Option<u64> {
        if self.fp_is_saved.replace(0) != 0 {
            self.fp.set(read(self.fp.get()).unwrap_or(0));
        }
        Some(self.fp.get()).filter(|fp| *fp != 0)
    }

    #[inline(always)]
    fn note_saved_fp(&self, address: u64) {
        self.fp.set(address);
        self.fp_is_saved.set(1);
    }

    #[inline(always)]
    pub fn return_to(&self, return_address: u64, sp: u64) -> Option<()> {
        let address = (return_address & FrameWord::ADDRESS).checked_sub(1)?;
        self.address.set(address);
        self.sp.set(sp);
        self.link.set(0);
        Some(())
    }

    /// Goes to the caller's frame. `read` gives a word of the stack.
    #[inline(always)]
    pub fn step(&self, rule: Rule, read: &impl Fn(u64) -> Option<u64>) -> Option<()> {
        let sp = self.sp.get();
        let cfa = match rule.kind() {
            Rule::ABOVE_SP => sp.wrapping_add(rule.cfa()),
            Rule::ABOVE_FP => self.frame_pointer(read)?.wrapping_add(rule.cfa()),
            Rule::BELOW_FP => {
                let fp = self.frame_pointer(read)?;
                self.note_saved_fp(fp);
                read(fp.wrapping_sub(rule.cfa()))?
            }
            Rule::SIGNAL => {
                self.note_saved_fp(sp.wrapping_add(signal::BP));
                let interrupted = read(sp.wrapping_add(signal::IP))?;
                let sp = read(sp.wrapping_add(signal::SP))?;
                return self.return_to(interrupted.wrapping_add(1), sp);
            }
            _ => return None,
        };
        match rule.frame_pointer() {
            Rule::IN_REGISTER => {}
            Rule::LOST => self.note_saved_fp(0),
            below => self.note_saved_fp(cfa.wrapping_sub(below)),
        }
        let return_address = match rule.return_address() {
            Rule::IN_REGISTER => self.link.get(),
            below => read(cfa.wrapping_sub(below))?,
        };
        self.return_to(return_address, cfa)
    }
}
