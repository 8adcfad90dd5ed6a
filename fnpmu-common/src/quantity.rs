//! The quantities that are summed for each call, and the indexes of events.
//!
//! Each array of them takes only its own type of index, so the two cannot be mixed up.

use core::ops::{Index, IndexMut};

/// How many events one run can count.
pub const MAX_EVENTS: usize = 8;
/// How many quantities come from a [`crate::Reading`]: wall time, on-CPU time and the events.
pub const MEASURED: usize = FIRST_EVENT.0 + MAX_EVENTS;
/// How many quantities there are: the measured ones, and then one for each [`ProbeHitKind`].
pub const QUANTITIES: usize = MEASURED + ProbeHitKind::COUNT;

pub const WALL: Quantity = Quantity(0);
pub const CPU: Quantity = Quantity(1);
pub const FIRST_EVENT: Quantity = Quantity(2);

/// Something that is summed for each call. All quantities go through the same arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quantity(pub usize);

/// A perf event's position among the events of a run, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventIndex(pub usize);

/// A set of events, with a bit for each [`EventIndex`].
pub type EventMask = u8;
const _: () = assert!(MAX_EVENTS <= EventMask::BITS as usize);

impl Quantity {
    #[inline(always)]
    pub fn all() -> impl Iterator<Item = Self> {
        (0..QUANTITIES).map(Self)
    }

    #[inline(always)]
    pub fn measured() -> impl Iterator<Item = Self> {
        (0..MEASURED).map(Self)
    }

    /// The event that this quantity counts, if it counts one.
    pub fn event(self) -> Option<EventIndex> {
        EventIndex::all().find(|event| event.quantity() == self)
    }
}

impl EventIndex {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..MAX_EVENTS).map(Self)
    }

    #[inline(always)]
    pub const fn quantity(self) -> Quantity {
        Quantity(FIRST_EVENT.0 + self.0)
    }

    pub const fn bit(self) -> EventMask {
        1 << self.0
    }

    pub fn mask(events: impl Iterator<Item = Self>) -> EventMask {
        events.fold(0, |mask, event| mask | event.bit())
    }

    pub fn in_mask(mask: EventMask) -> impl Iterator<Item = Self> {
        Self::all().filter(move |event| mask & event.bit() != 0)
    }
}

macro_rules! index_arrays {
    ($($length:ident by $index:ty),*) => {$(
        impl<T> Index<$index> for [T; $length] {
            type Output = T;

            #[inline(always)]
            fn index(&self, index: $index) -> &T {
                &self[index.0]
            }
        }

        impl<T> IndexMut<$index> for [T; $length] {
            #[inline(always)]
            fn index_mut(&mut self, index: $index) -> &mut T {
                &mut self[index.0]
            }
        }
    )*};
}
index_arrays!(MEASURED by Quantity, QUANTITIES by Quantity, MAX_EVENTS by EventIndex);

/// A kind of probe hit. Hits are counted as quantities, so that their cost can be subtracted.
///
/// A call's hits are counted when it ends, and so inside its caller. The `total` of a kind
/// therefore covers all probed calls below a function, and its `self` those directly below.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeHitKind {
    /// A call ended by a uretprobe.
    Uretprobe,
    /// A call ended by a plain uprobe.
    Plain,
    /// The single step of an entry probe's instruction, which falls inside the call.
    SteppedEntry,
    /// An instruction that ran before an entry probe, or after an exit probe.
    Moved,
    /// The single step of an exit probe's instruction, or a stray hit's.
    SteppedOther,
    /// A probe hit that completed no call of its own.
    Stray,
}

impl ProbeHitKind {
    pub const COUNT: usize = 6;
    /// How many kinds, from the first, describe a completed call's own probes.
    pub const OWN: usize = 5;

    #[inline(always)]
    pub const fn quantity(self) -> Quantity {
        Quantity(MEASURED + self as usize)
    }
}

/// Runs `$body` for each of the first `$events` events. It is unrolled, so that the verifier,
/// which knows `$events`, removes the unused ones.
macro_rules! for_events {
    ($event:ident < $events:expr => $body:block) => {{
        let events: usize = $events;
        'all: {
            $crate::quantity::for_events!(@ $event events 'all $body 0 1 2 3 4 5 6 7);
        }
    }};
    (@ $event:ident $events:ident $all:lifetime $body:block $($index:literal)*) => {$(
        let $event = $crate::EventIndex($index);
        if $event.0 >= $events {
            break $all;
        }
        $body
    )*};
}
pub(crate) use for_events;
