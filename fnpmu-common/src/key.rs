//! The keys of `--by` and `--show`: where a probe finds their values, and how those are kept.
//!
//! A call's group is a hash of its values. The values themselves are stored once for each group,
//! as a chain with one link for each key, and the daemon turns them into text.

use core::cell::Cell;

use crate::{FunctionId, SlowKey, Word};

/// A target has up to this many keys. The first [`GROUP_KEYS`] make groups, and the rest are shown
/// with the slowest calls.
pub const KEYS: usize = 4;
pub const GROUP_KEYS: usize = 2;
/// The key under which one of the slowest calls has its longest wait, since no shown key has it.
pub const WAIT_KEY: usize = 0;
/// The deepest stack, which keeps a value within an allocation of 1 KiB.
pub const MAX_FRAMES: usize = 110;
pub const MAX_TEXT_BYTES: usize = 256;
/// The most rows that groups may take, which leaves the other half of the map to whole functions.
pub const MAX_GROUP_ROWS: u64 = 1 << 16;

/// Where one probe finds each key.
pub type Operands = [Operand; KEYS];

shared! {
    /// Where one probe finds one key's value. All zeros is a probe that has nothing to do with it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Operand {
        /// A constant, or the distance from `base` to a value in memory.
        pub offset: i32,
        /// The most bytes of a string, or frames of a stack.
        pub limit: u16,
        pub place: Place,
        pub form: Form,
        /// A register, by its number in instructions.
        pub base: u8,
        /// The size of the value, which is negative for a signed one.
        pub bytes: i8,
        /// The register that has a string's length, plus one. At 0 the string ends in a NUL.
        pub length: u8,
        /// Not 0 if the value stays for the thread's later calls.
        pub is_source: u8,
    }

    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Place(u8);

    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Form(u8);

    /// The index of a probe's [`Operands`] in their table. The first entry has no keys.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct OperandsIndex(pub u16);

    /// Some of a function's calls. The low bits are not part of the hash.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct GroupId(pub u64);

    /// What a probe has read for one key.
    #[derive(Clone, Debug)]
    pub struct Value {
        pub hash: Word,
        /// In a group: the group that its earlier keys make. Under [`WAIT_KEY`]: a [`crate::Wait`].
        pub parent: Word,
        pub taken_ns: Word,
        /// When the thread's latest value last changed, and when it changed before that.
        pub changed_ns: Word,
        pub changed_before_ns: Word,
        /// The stack pointer of the call that it belongs to, or for a slowest call its start.
        pub call: Word,
        pub pid: Cell<u32>,
        /// The function that it was read in, or whose group it is.
        pub function: Cell<u32>,
        /// The bytes of a string, or the frames of a stack.
        pub length: Cell<u32>,
        pub key: Cell<u8>,
        pub outcome: Cell<Outcome>,
        pub is_source: Cell<u8>,
        /// Where it was found.
        pub place: Cell<Place>,
        /// A number, a string's bytes, or [`crate::FrameWord`]s from the innermost on.
        pub words: [Word; MAX_FRAMES],
    }

    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Outcome(u8);

    /// Finds a value that has to outlast the probe that has read it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct ValueKey {
        /// A thread's serial number, a goroutine's `g`, or a [`SlowKey`].
        pub owner: u64,
        /// The process of a goroutine, and else 0.
        pub pid: u32,
        place: u32,
    }

    /// The limits that the programs are loaded with.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct KeySettings {
        /// The most links of chains for one function. It is 0 if the target has no keys at all.
        pub max_groups: u64,
        /// How many keys make groups, and how many are shown with the slowest calls.
        pub grouping: u64,
        pub shown: u64,
        /// Not 0 if a key comes from another function or a marker, and if one is a call's result.
        pub has_sources: u64,
        pub has_results: u64,
        /// Not 0 if each of the slowest calls gets its longest wait, and if that can have a cause and
        /// a stack, which takes the kernel's BTF.
        pub keeps_waits: u64,
        pub has_kernel_types: u64,
        /// Keeps a target's users from choosing strings that have the same hash.
        pub seed: u64,
    }
}

impl Place {
    pub const NONE: Self = Self(0);
    /// The value comes from another probe, and is taken when the call ends.
    pub const LATER: Self = Self(1);
    /// The code is known not to have the value.
    pub const MISSING: Self = Self(2);
    pub const REGISTER: Self = Self(3);
    pub const MEMORY: Self = Self(4);
    pub const CONSTANT: Self = Self(5);
    /// The frames from the return address on, at a function's entry.
    pub const CALLERS: Self = Self(6);
    /// The frames from the probed instruction on.
    pub const FRAMES: Self = Self(7);
}

impl Form {
    pub const NUMBER: Self = Self(0);
    /// The lower end of the number's power-of-two bucket.
    pub const BUCKET: Self = Self(1);
    pub const TEXT: Self = Self(2);
}

impl Outcome {
    pub const UNKNOWN: Self = Self(0);
    pub const KNOWN: Self = Self(1);
    /// A bad pointer, or a page that is not in memory.
    pub const UNREADABLE: Self = Self(2);
    /// A stack that lacks its outer frames.
    pub const CUT: Self = Self(3);

    #[inline(always)]
    pub const fn code(self) -> u64 {
        self.0 as u64
    }
}

impl Operand {
    #[inline(always)]
    pub fn is_read(&self) -> bool {
        self.place.0 > Place::LATER.0
    }

    /// Cuts `word` down to the operand's size, and extends its sign.
    #[inline(always)]
    pub fn narrowed(&self, word: u64) -> u64 {
        let unused = (64 - 8 * u32::from(self.bytes.unsigned_abs() & 15) as i32) as u32 & 63;
        match self.bytes < 0 {
            true => ((word << unused) as i64 >> unused) as u64,
            false => word << unused >> unused,
        }
    }
}

impl OperandsIndex {
    pub const LIMIT: u32 = 1024;
}

impl GroupId {
    /// The calls of a function without keys, and those for which no group had room.
    pub const NONE: Self = Self(0);
    /// In a frame these bits are the keys that are still to be taken. In the key of a row they are
    /// its generation, by which the daemon retires rows that a live thread could still write.
    pub const LOW_BITS: u64 = (1 << KEYS) - 1;

    /// The group of those of this one's calls that have a value with this `hash`.
    #[inline(always)]
    pub const fn narrowed(self, function: FunctionId, hash: u64) -> Self {
        Self(mix(mix(self.0, function.0 as u64), hash) & !Self::LOW_BITS | 1 << 63)
    }

    /// The group that a frame or the key of a row has, without the low bits.
    #[inline(always)]
    pub const fn of(word: u64) -> Self {
        Self(word & !Self::LOW_BITS)
    }
}

impl ValueKey {
    const SLOWEST: u32 = 1 << 15;
    const WAIT: u32 = 1 << 14;

    /// The latest value of `key` in a thread or goroutine.
    #[inline(always)]
    pub const fn latest(owner: u64, pid: u32, key: usize) -> Self {
        let place = key as u32;
        Self { owner, pid, place }
    }

    /// The same key's value in an open call. `outer` tells recursive calls apart.
    #[inline(always)]
    pub const fn in_call(self, function: FunctionId, outer: u64) -> Self {
        let place = self.place | (outer as u32 & 0x7ff) << 2 | function.0 << 16;
        Self { place, ..self }
    }

    /// The value of `key` in the call that has `slot` among a thread's slowest.
    #[inline(always)]
    pub const fn of_slow_call(list: SlowKey, slot: usize, key: usize) -> Self {
        Self {
            owner: list.0,
            pid: 0,
            place: key as u32 | (slot as u32) << 2 | Self::SLOWEST,
        }
    }

    /// The stack of the wait that has `slot` among a thread's longest.
    #[inline(always)]
    pub const fn of_wait(thread: u64, slot: usize) -> Self {
        Self::latest(thread, 0, slot | Self::WAIT as usize)
    }

    pub const fn is_slow_calls(self) -> bool {
        self.place & Self::SLOWEST != 0
    }
}

/// Adds a word to a hash.
#[inline(always)]
pub const fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ product >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) ^ product >> 29
}

/// The greatest power of two that is not above `number`, or 0.
#[inline(always)]
pub const fn bucket_of(mut number: u64) -> u64 {
    number |= number >> 1;
    number |= number >> 2;
    number |= number >> 4;
    number |= number >> 8;
    number |= number >> 16;
    number |= number >> 32;
    number ^ number >> 1
}
