//! The sums of one function in one thread. That thread is their only writer.

use core::cell::Cell;

use crate::{BUCKETS, FunctionId, GroupId, MEASURED, ProbeHitKind, QUANTITIES, Word};

/// Why a call, or its events, were left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropReason {
    /// The call began before its probes were attached.
    NoEntry,
    /// The call never returned: an exception, a longjmp, the thread's end or an exec. Or a pass
    /// through a region did not reach its end.
    Unwound,
    /// More than [`crate::MAX_DEPTH`] calls were open.
    TooDeep,
    /// The call's probes were detached while it was open.
    Detached,
    /// A BPF map had no room.
    MapFull,
    /// The call counts, but without events: a switch of its thread was not seen.
    MissedSwitch,
    /// The call counts, but without some events: a counter could not be read.
    CounterRead,
    /// The call counts, but without events: its fiber ended on another thread.
    Migrated,
    /// The call counts, but without events: its thread ran on another stack meanwhile.
    OtherStack,
}

impl DropReason {
    pub const ALL: [Self; 9] = [
        Self::NoEntry,
        Self::Unwound,
        Self::TooDeep,
        Self::Detached,
        Self::MapFull,
        Self::MissedSwitch,
        Self::CounterRead,
        Self::Migrated,
        Self::OtherStack,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::NoEntry => "no_entry",
            Self::Unwound => "unwound",
            Self::TooDeep => "too_deep",
            Self::Detached => "detached",
            Self::MapFull => "map_full",
            Self::MissedSwitch => "missed_switch",
            Self::CounterRead => "counter_read",
            Self::Migrated => "migrated",
            Self::OtherStack => "other_stack",
        }
    }
}

shared! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct RowKey {
        /// The thread's serial number, and the function in the low bits.
        owner: u64,
        /// A [`GroupId`] with the row's generation.
        group: u64,
    }

    #[derive(Clone, Debug)]
    pub struct Row {
        /// The sum of all words from `calls` to `own`. The daemon copies a row while its thread
        /// writes, in no promised order, and this shows a torn copy whatever that order is.
        pub checksum: Word,
        pub calls: Word,
        /// A [`pair`]: the calls inside another call of the same function, and those that were only
        /// counted at their entry. The latter are not among `calls`.
        pub recursive_and_counted: Word,
        /// A [`pair`]: the calls that were ended at a tail call to unknown code, and those that were
        /// passes through a region or a copy.
        pub cut_and_passes: Word,
        /// For a coroutine, the calls that were the first of a run.
        pub starts: Word,
        /// The probe hits of these calls themselves, by kind.
        pub hits: [Word; ProbeHitKind::OWN],
        /// The drops for each reason, as [`pair`]s.
        dropped: [Word; DropReason::ALL.len().div_ceil(2)],
        /// A [`pair`] for each quantity: the calls in which it was not measured, and the measured
        /// ones that add nothing to `own`, since some of their probed callees may not have been.
        pub left_out_and_without_self: [Word; MEASURED],
        /// Each quantity with the callees, and in `own` without the probed ones (`self`).
        pub total: [Word; QUANTITIES],
        pub own: [Word; QUANTITIES],
        /// The monotonic time of the thread's first probe hit.
        pub born_ns: Word,
        /// The tag of the link set whose entry probe was hit last, plus one, and that of the set
        /// which it is replacing.
        pub(crate) tags: [Cell<u32>; 2],
        pub pid: Cell<u32>,
        pub tid: Cell<u32>,
        pub name: Cell<[u8; 16]>,
        /// The calls by wall time. The counts wrap, and the daemon adds up their changes.
        pub histogram: [Cell<u32>; BUCKETS],
    }
}

/// Puts two counts into one word, which keeps a row within an allocation of 1 KiB. Either may wrap.
#[inline(always)]
pub const fn pair(first: u64, second: u64) -> u64 {
    first.wrapping_add(second << 32)
}

/// Returns the two counts of a [`pair`], given what they were less than 2³² counts ago.
pub fn unpair(word: &Word, before: [u64; 2]) -> [u64; 2] {
    let growth = word.get().wrapping_sub(pair(before[0], before[1]));
    [
        before[0] + (growth & 0xffff_ffff),
        before[1] + (growth >> 32),
    ]
}

impl RowKey {
    /// The row of the calls that are in no group.
    #[inline(always)]
    pub const fn new(thread: u64, function: FunctionId) -> Self {
        Self::of_group(thread, function, 0)
    }

    #[inline(always)]
    pub const fn of_group(thread: u64, function: FunctionId, group: u64) -> Self {
        let owner = thread << FunctionId::BITS | function.0 as u64;
        Self { owner, group }
    }

    /// The thread's serial number.
    pub const fn thread(self) -> u64 {
        self.owner >> FunctionId::BITS
    }

    pub const fn function(self) -> FunctionId {
        FunctionId(self.owner as u32 & (FunctionId::LIMIT - 1))
    }

    pub const fn group(self) -> GroupId {
        GroupId::of(self.group)
    }

    /// The generation of a group's row.
    pub fn generation(self) -> Option<u64> {
        (self.group != 0).then_some(self.group & GroupId::LOW_BITS)
    }
}

impl Row {
    #[inline(always)]
    pub(crate) fn add(&self, word: &Word, amount: u64) {
        word.add(amount);
        self.checksum.add(amount);
    }

    /// `reason` is a [`DropReason`].
    #[inline(always)]
    pub(crate) fn count_drop(&self, reason: u64) {
        if let Some(word) = self.dropped.get(reason as usize / 2) {
            self.add(word, pair(!reason & 1, reason & 1));
        }
    }

    /// Returns the drops for each reason, given what they were at the last reading.
    pub fn dropped(&self, before: [u64; DropReason::ALL.len()]) -> [u64; DropReason::ALL.len()] {
        core::array::from_fn(|reason| {
            let before = [reason & !1, reason | 1].map(|it| before.get(it).copied().unwrap_or(0));
            unpair(&self.dropped[reason / 2], before)[reason % 2]
        })
    }

    /// Every word that `checksum` covers.
    pub fn sums(&self) -> impl Iterator<Item = &Word> {
        [
            &self.calls,
            &self.recursive_and_counted,
            &self.cut_and_passes,
            &self.starts,
        ]
        .into_iter()
        .chain(&self.hits)
        .chain(&self.dropped)
        .chain(&self.left_out_and_without_self)
        .chain(&self.total)
        .chain(&self.own)
    }

    /// False for a copy taken in the middle of an update.
    pub fn is_consistent(&self) -> bool {
        let sum = self
            .sums()
            .fold(0u64, |sum, word| sum.wrapping_add(word.get()));
        let binned = self
            .histogram
            .iter()
            .fold(0u32, |sum, count| sum.wrapping_add(count.get()));
        sum == self.checksum.get() && binned == self.calls.get() as u32
    }
}
