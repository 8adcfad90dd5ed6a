//! The numbers of a row, as plain values that can be added and subtracted.

use std::array::from_fn;

use fnpmu_common::{DropReason, MEASURED, ProbeHitKind, QUANTITIES, Quantity, Row, Word};

/// For each measured quantity, the one that held the same thing before a change of events.
pub type Remapping = [Option<Quantity>; MEASURED];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sums {
    pub calls: u64,
    /// How many of the calls are passes through a region.
    pub passes: u64,
    pub recursive: u64,
    pub cut: u64,
    pub resumed: u64,
    pub hits: [u64; ProbeHitKind::OWN],
    pub dropped: [u64; DropReason::ALL.len()],
    pub left_out: [u64; MEASURED],
    pub total: [u64; QUANTITIES],
    pub own: [u64; QUANTITIES],
}

impl Sums {
    pub fn of(row: &Row) -> Self {
        fn words<const N: usize>(words: &[Word; N]) -> [u64; N] {
            from_fn(|index| words[index].get())
        }
        Self {
            calls: row.calls.get(),
            passes: 0,
            recursive: row.recursive.get(),
            cut: row.cut.get(),
            resumed: row.resumed.get(),
            hits: words(&row.hits),
            dropped: words(&row.dropped),
            left_out: words(&row.left_out),
            total: words(&row.total),
            own: words(&row.own),
        }
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub fn since(&self, earlier: &Self) -> Self {
        self.combine(earlier, u64::wrapping_sub)
    }

    /// Moves the sums to their new quantities. A new quantity was left out of all calls so far.
    pub fn moved(&self, remapping: &Remapping) -> Self {
        let mut moved = self.clone();
        for (quantity, from) in Quantity::measured().zip(remapping) {
            moved.left_out[quantity] = from.map_or(self.calls, |from| self.left_out[from]);
            moved.total[quantity] = from.map_or(0, |from| self.total[from]);
            moved.own[quantity] = from.map_or(0, |from| self.own[from]);
        }
        moved
    }

    /// How many calls `quantity` was measured in.
    pub fn counted(&self, quantity: Quantity) -> u64 {
        self.calls.saturating_sub(self.left_out[quantity])
    }

    fn combine(&self, other: &Self, with: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            calls: with(self.calls, other.calls),
            passes: with(self.passes, other.passes),
            recursive: with(self.recursive, other.recursive),
            cut: with(self.cut, other.cut),
            resumed: with(self.resumed, other.resumed),
            hits: from_fn(|index| with(self.hits[index], other.hits[index])),
            dropped: from_fn(|index| with(self.dropped[index], other.dropped[index])),
            left_out: from_fn(|index| with(self.left_out[index], other.left_out[index])),
            total: from_fn(|index| with(self.total[index], other.total[index])),
            own: from_fn(|index| with(self.own[index], other.own[index])),
        }
    }
}

/// The budget's estimate of a function's calls while its probes were off. No field ever falls.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct UnprobedCalls {
    pub off_ns: u64,
    pub calls: f64,
    pub range: [f64; 2],
}
