//! The open calls of one execution context: a thread, or a goroutine.

use crate::{FunctionId, Kernel, Map, Probe, ProbeHitKind, QUANTITIES, Short, WALL, Word};

/// Calls that can be open at once in one context.
pub const MAX_DEPTH: u32 = 1024;

/// How many frames a stack holds itself, where they need no look-up. Deeper ones are in a map.
const INLINE: usize = 3;

shared! {
    /// One quantity of an open call.
    #[derive(Clone, Debug, Default)]
    pub struct Span {
        /// The reading at the entry.
        pub start: Word,
        /// The stack's `self_sum` at the entry. Once the call is complete, its own `self`.
        pub self_sum: Word,
        /// What recursive calls inside this one have already added to the function's total.
        pub in_total: Word,
    }

    /// One open call, or one open pass through a region.
    #[derive(Clone, Debug, Default)]
    pub struct Frame {
        /// The entry probe, or 0 once the call is over.
        pub(crate) probe: Word,
        pub sp: Word,
        /// It is 0 for a call that only its own exit probes can end, or a uretprobe.
        pub(crate) return_address: Word,
        /// A bit for this function and for each one below, to find recursion without a search.
        pub(crate) functions: Word,
        /// While its fiber waits: the stack pointer of the frame above, or 0.
        pub(crate) above: Word,
        /// How many frames below share this stack pointer, because they made tail calls. In a pass
        /// through a region: how many calls were open when the pass began.
        pub(crate) chain: Short,
        /// The depth of the nearest call of the same function below, plus one, or 0.
        pub outer: Short,
        /// Like `outer`, for the outermost call, this one included, that `--inside` names. In a pass
        /// through a copy: for the call of its function, if that is nearer than any pass.
        pub(crate) enclosing: Short,
        /// Not 0 if this call is counted in `FunctionState::begun`, and so must be in `ended`.
        pub(crate) is_tallied: Short,
        pub(crate) epoch: Word,
        pub(crate) sequence: Word,
        /// The serial number of the thread in which the call began.
        pub thread: Word,
        /// A [`crate::GroupId`], with a bit for each key that is taken when the call ends.
        pub group: Word,
        /// The stack's `key_ns` at the entry. Once the call has ended, how much that has grown.
        pub key_ns: Word,
        pub(crate) spans: [Span; QUANTITIES],
    }

    /// The open calls of one thread or goroutine, innermost on top.
    #[derive(Clone, Debug, Default)]
    pub struct Stack {
        pub(crate) depth: Word,
        /// How many passes through regions its thread or goroutine has open.
        pub(crate) passes: Word,
        /// The [`crate::RegionKey::owner`] of those passes.
        pub(crate) pass_owner: Word,
        /// The stack pointer and start of the outermost copy that `--inside` names. The first is 0
        /// while none is running.
        pub(crate) enclosing_sp: Word,
        pub(crate) enclosing_ns: Word,
        /// The stack pointer of the last exit, until the next entry. A return can fire many probes.
        pub(crate) last_exit: Word,
        /// The last probe that needed no frame, which shows a second link set's repeat.
        pub(crate) last_instant: Word,
        /// The key of its deep frames, and of a goroutine's regions. It is 0 until first needed.
        pub serial: Word,
        /// How many frames it has in the map of deep frames. They are kept for reuse.
        deep: Word,
        pub(crate) hits: [Word; ProbeHitKind::COUNT],
        /// The sum of `self` over all completed calls. Its growth during a call is what that
        /// call's probed callees used, even if some between them never returned.
        pub(crate) self_sum: [Word; QUANTITIES],
        /// The time that probes have spent on reading keys, which is no call's.
        pub key_ns: Word,
        pub frames: [Frame; INLINE],
    }

    /// A stack's serial number and a depth.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct DeepKey(u64);

    /// Finds a frame that was suspended when its thread moved to another stack.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct SuspendedKey {
        pub(crate) sp: u64,
        pub pid: u32,
        pub(crate) chain: u32,
    }
}

impl DeepKey {
    #[inline(always)]
    const fn new(stack: u64, depth: u64) -> Self {
        Self(stack << 16 | depth)
    }

    pub const fn stack(self) -> u64 {
        self.0 >> 16
    }
}

impl Frame {
    #[inline(always)]
    pub fn probe(&self) -> Probe {
        Probe(self.probe.get())
    }

    #[inline(always)]
    pub fn start_ns(&self) -> u64 {
        self.spans[WALL].start.get()
    }

    /// Linux 6.1 does not take a global function's argument as a map's value (`check_reg_type` in
    /// kernel/bpf/verifier.c), so frames are copied word by word.
    #[inline(always)]
    pub(crate) fn copy_from(&self, kernel: impl Kernel, other: &Self) {
        let copy = |to: &Word, from: &Word| to.set(kernel.opaque(from.get()));
        macro_rules! fields {
            ($($field:ident)*) => {
                let Self { $($field,)* spans: _ } = other;
                $(self.$field.set(kernel.opaque($field.get()));)*
            };
        }
        fields!(probe sp return_address chain functions outer enclosing above is_tallied epoch sequence thread group key_ns);
        for (to, from) in self.spans.iter().zip(&other.spans) {
            copy(&to.start, &from.start);
            copy(&to.self_sum, &from.self_sum);
            copy(&to.in_total, &from.in_total);
        }
    }

    /// The function whose call is open in this frame.
    pub fn open_function(&self) -> Option<FunctionId> {
        (self.probe.get() != 0).then(|| self.probe().function())
    }
}

impl Stack {
    #[inline(always)]
    pub(crate) fn is_in_use(&self) -> bool {
        self.depth.get() | self.passes.get() | self.enclosing_sp.get() != 0
    }

    /// A fiber can find passes that one before it has left at the same address, and never counted.
    #[inline(always)]
    pub(crate) fn count_pass_end(&self) {
        self.passes.set(self.passes.get().saturating_sub(1));
    }

    #[inline(always)]
    pub(crate) fn serial(&self, kernel: impl Kernel) -> u64 {
        if self.serial.get() == 0 {
            self.serial.set(kernel.serial());
        }
        self.serial.get()
    }

    #[inline(always)]
    pub(crate) fn frame(&self, kernel: impl Kernel, depth: u64) -> Option<&Frame> {
        match self.frames.get(kernel.opaque(depth) as usize) {
            None => kernel
                .deep_frames()
                .find(DeepKey::new(self.serial.get(), depth)),
            inline => inline,
        }
    }

    #[inline(always)]
    pub(crate) fn top(&self, kernel: impl Kernel) -> Option<&Frame> {
        self.frame(kernel, self.depth.get().checked_sub(1)?)
    }

    /// The frame above the top, which still holds whatever it held last.
    #[inline(always)]
    pub(crate) fn vacant(&self, kernel: impl Kernel) -> Option<&Frame> {
        let depth = self.depth.get();
        if depth < INLINE as u64 + self.deep.get() {
            return self.frame(kernel, depth);
        }
        let frame = kernel
            .deep_frames()
            .create(DeepKey::new(self.serial(kernel), depth))?;
        self.deep.add(1);
        Some(frame)
    }

    #[inline(always)]
    pub(crate) fn pop(&self, top: &Frame) {
        top.probe.set(0);
        self.depth.sub(1);
    }

    #[inline(always)]
    pub(crate) fn count_hits(&self, kind: ProbeHitKind, count: u64) {
        self.hits[kind as usize].add(count);
    }

    /// Counts a probe hit that completes no call.
    #[inline(always)]
    pub(crate) fn count_stray_hit(&self, kernel: impl Kernel, probe: Probe) {
        self.count_hits(ProbeHitKind::Stray, 1);
        let stepped = kernel.opaque(u64::from(probe.has(Probe::STEPPED)));
        self.count_hits(ProbeHitKind::SteppedOther, stepped);
    }

    /// Frees the stack's deep frames.
    #[inline(always)]
    pub(crate) fn release(&self, kernel: impl Kernel) {
        if self.deep.get() != 0 {
            kernel.repeat(self.deep.get() as u32, move |index| {
                let depth = INLINE as u64 + u64::from(index);
                kernel
                    .deep_frames()
                    .remove(DeepKey::new(self.serial.get(), depth));
                true
            });
        }
    }
}
