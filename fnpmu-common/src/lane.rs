//! Lanes: the quantities that are summed for each call, all by the same arithmetic.
//!
//! First come the clocks (wall time, on-CPU time, then the events), and after them the marks.

/// Events that can be counted in one run.
pub const MAX_EVENTS: usize = 8;

pub const WALL: usize = 0;
pub const CPU: usize = 1;
pub const FIRST_EVENT: usize = 2;
pub const CLOCKS: usize = FIRST_EVENT + MAX_EVENTS;
pub const LANES: usize = CLOCKS + Mark::COUNT;

/// What the probes did, counted so that their cost can be subtracted.
///
/// A call leaves its marks when it ends, and so inside its caller. A mark's `total` therefore
/// covers all probed calls below a function, and its `self` those directly below.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// A call ended by a uretprobe.
    Uretprobe,
    /// A call ended by a plain probe.
    Ret,
    /// An entry probe on an instruction that the kernel single-steps.
    Stepped,
    /// An instruction that ran before an entry probe.
    Moved,
    /// A probe hit that completed no call of its own.
    Stray,
    /// Such a hit on an instruction that the kernel single-steps.
    SteppedStray,
}

impl Mark {
    pub const COUNT: usize = 6;
    /// The first so many are a call's own.
    pub const OWN: usize = 4;

    #[inline(always)]
    pub const fn lane(self) -> usize {
        CLOCKS + self as usize
    }
}

/// Runs `$body` for each of the first `$events` events. It is unrolled, so that the verifier,
/// which knows `$events`, removes the unused ones.
macro_rules! for_events {
    ($event:ident < $events:expr => $body:block) => {{
        let events: usize = $events;
        'all: {
            $crate::lane::for_events!(@ $event events 'all $body 0 1 2 3 4 5 6 7);
        }
    }};
    (@ $event:ident $events:ident $all:lifetime $body:block $($index:literal)*) => {$(
        let $event: usize = $index;
        if $event >= $events {
            break $all;
        }
        $body
    )*};
}
pub(crate) use for_events;
