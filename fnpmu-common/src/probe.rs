//! What a program knows about the probe that has fired, in one word.

shared! {
    /// Identifies a function, a region or a pair of markers within one target.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct FunctionId(pub u32);
}

impl FunctionId {
    /// The id of no function. Its `FunctionState` holds what hits on Go's scheduler and on switches
    /// of fibers have cost, and since when the functions that `--inside` names have been probed without a break.
    pub const NONE: Self = Self(0);
    pub const BITS: u32 = 16;
    /// One more than the largest id.
    pub const LIMIT: u32 = 1 << Self::BITS;
}

/// From bit 0: function (16 bits), flags (12), moved instructions (5), variant or marker (5), tag
/// (4), PID (22). The bits between the function and the tag come from the probe's [`crate::Site`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Probe(pub u64);

const MOVED_SHIFT: u32 = 28;
const INDEX_SHIFT: u32 = 33;
const TAG_SHIFT: u32 = 38;
const PID_SHIFT: u32 = 42;

impl Probe {
    /// How many link sets [`Self::tagged`] can tell apart.
    pub const TAGS: u64 = 16;
    /// The bits that say what kind of site this is, and not whose it is.
    pub(crate) const TRAITS: u64 = (1 << TAG_SHIFT) - (1 << FunctionId::BITS);

    /// The call belongs to the goroutine in the g register.
    pub const GO: u64 = 1 << 16;
    /// Entry: the call will end in a uretprobe.
    pub const URETPROBE: u64 = 1 << 17;
    /// The kernel single-steps this instruction.
    pub const STEPPED: u64 = 1 << 18;
    /// Entry: the function makes tail calls.
    pub const TAIL_CALLS: u64 = 1 << 19;
    /// Entry: the function can jump back here.
    pub const LOOPS: u64 = 1 << 20;
    /// Entry: this is a part that the compiler split off the function.
    pub const PART: u64 = 1 << 21;
    /// Entry: this instruction is also the function's exit.
    pub const INSTANT: u64 = 1 << 22;
    /// Exit: other calls than this function's measured ones pass here too. Entry: the function has
    /// such an exit.
    pub const BORROWED: u64 = 1 << 23;
    /// Exit: a tail call to unknown code.
    pub const CUT: u64 = 1 << 24;
    /// Exit: a uretprobe, which fires after the return.
    pub const RETURNED: u64 = 1 << 25;
    /// Entry: this is the function that `--inside` names.
    pub const ENCLOSES: u64 = 1 << 26;
    /// Entry, or a region's probe: the hit counts only inside that function.
    pub const INSIDE: u64 = 1 << 27;

    // A region's probes have their own program, so their flags reuse the bits of an entry's.
    pub const BEGINS: u64 = Self::LOOPS;
    pub const ENDS: u64 = Self::PART;
    /// The function is a set of markers, and a pass counts for the pair at its ends.
    pub(crate) const MARKER: u64 = Self::INSTANT;
    /// The probe is in an inlined copy of its function.
    pub const COPY: u64 = Self::TAIL_CALLS;
    /// A copy's own code can lead to where it begins, so an open pass goes on.
    pub const REENTERS: u64 = 1 << INDEX_SHIFT;

    // So do the probes on switches of fibers. Without either flag, the first argument is the stack
    // pointer of the next fiber, as in Boost.Context.
    /// The second argument is the next fiber's `ucontext_t`, as in `swapcontext`.
    pub const SWAPS: u64 = Self::LOOPS;
    /// The first argument is, as in `setcontext`.
    pub const ONE_WAY: u64 = Self::PART;

    /// How many markers a set can have.
    pub const MARKERS: usize = 32;

    pub const fn new(function: FunctionId) -> Self {
        Self(function.0 as u64)
    }

    #[must_use]
    pub const fn with(self, flag: u64, on: bool) -> Self {
        Self(if on { self.0 | flag } else { self.0 })
    }

    /// Whether this is a copy's probe, and has `flag`, which means something else in other probes.
    #[inline(always)]
    pub(crate) const fn is_copy_with(self, flag: u64) -> bool {
        self.0 & (Self::COPY | flag) == Self::COPY | flag
    }

    /// Notes how many of the function's instructions run before this entry, or after this exit.
    #[must_use]
    #[inline(always)]
    pub const fn moved_past(self, instructions: u8) -> Self {
        Self(self.0 | (instructions as u64 & 31) << MOVED_SHIFT)
    }

    /// Tells apart the entries of one function: its clones and overloads.
    #[must_use]
    pub const fn variant(self, index: usize) -> Self {
        Self(self.0 | (index as u64 & 31) << INDEX_SHIFT)
    }

    /// Makes this the probe of the marker at `index` in its set. It ends a pass and begins one.
    #[must_use]
    pub const fn marker(self, index: usize) -> Self {
        let index = (index % Self::MARKERS) as u64;
        Self(self.0 | Self::BEGINS | Self::ENDS | Self::MARKER | index << INDEX_SHIFT)
    }

    /// The key of the passes from this marker to `next`.
    #[inline(always)]
    pub const fn pair_key(self, next: Self) -> u32 {
        let (from, to) = (self.0 >> INDEX_SHIFT & 31, next.0 >> INDEX_SHIFT & 31);
        self.function().0 | (from << 16 | to << 24) as u32
    }

    /// The word with which a pass that began at this marker is added to the row of `pair`.
    #[inline(always)]
    pub(crate) const fn as_pair(self, pair: FunctionId) -> Self {
        Self(self.0 & !(31 << INDEX_SHIFT)).of(pair)
    }

    /// The same probe, for another function.
    #[inline(always)]
    pub(crate) const fn of(self, function: FunctionId) -> Self {
        Self(self.0 & !(FunctionId::LIMIT as u64 - 1) | function.0 as u64)
    }

    /// The key of an entry probe: its function and variant.
    #[inline(always)]
    pub const fn entry(self) -> u32 {
        self.function().0 + (self.0 >> INDEX_SHIFT & 31) as u32 * FunctionId::LIMIT
    }

    /// Tells apart the link sets that cover one site at the same time, as an old set and its
    /// replacement do. Only the low four bits of `tag` are kept.
    #[must_use]
    pub const fn tagged(self, tag: u64) -> Self {
        Self(self.0 | (tag & 15) << TAG_SHIFT)
    }

    #[inline(always)]
    pub(crate) const fn tag(self) -> u32 {
        (self.0 >> TAG_SHIFT & 15) as u32 + 16 * (self.pid() == 0) as u32
    }

    /// Whether this is the same probe as `other`, from another link set. One may be file-wide.
    #[inline(always)]
    pub const fn duplicates(self, other: Self) -> bool {
        let difference = self.0 ^ other.0;
        difference != 0 && difference & !(15 << TAG_SHIFT | u64::MAX << PID_SHIFT) == 0
    }

    /// Limits the probe to one process. The kernel filters by memory map, which another process can
    /// share (`uprobe_perf_func` in kernel/trace/trace_uprobe.c).
    #[must_use]
    pub const fn for_process(self, pid: u32) -> Self {
        Self(self.0 | (pid as u64) << PID_SHIFT)
    }

    #[inline(always)]
    pub const fn function(self) -> FunctionId {
        FunctionId(self.0 as u32 & (FunctionId::LIMIT - 1))
    }

    /// Whether any of `flags` is set.
    #[inline(always)]
    pub const fn has(self, flags: u64) -> bool {
        self.0 & flags != 0
    }

    #[inline(always)]
    pub const fn moved(self) -> u64 {
        self.0 >> MOVED_SHIFT & 31
    }

    /// The probe's process, or 0 for a file-wide probe.
    #[inline(always)]
    pub const fn pid(self) -> u64 {
        self.0 >> PID_SHIFT
    }
}
