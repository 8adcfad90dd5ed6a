//! The numbers of a row, as plain values that can be added and subtracted.

use std::array::from_fn;

use fnpmu_common::{DropReason, MEASURED, ProbeHitKind, QUANTITIES, Quantity, Row, Word, unpair};

/// For each measured quantity, the one that held the same thing before a change of events.
pub type Remapping = [Option<Quantity>; MEASURED];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sums {
    pub calls: u64,
    /// Calls that were counted at their entry, and not measured. They are not among `calls`.
    pub only_counted: u64,
    /// How many of the calls are passes through a region or an inlined copy.
    pub passes: u64,
    pub recursive: u64,
    pub cut: u64,
    pub starts: u64,
    pub hits: [u64; ProbeHitKind::OWN],
    pub dropped: [u64; DropReason::ALL.len()],
    pub left_out: [u64; MEASURED],
    /// For each quantity, the calls in which it was measured but that add nothing to `own`.
    pub without_self: [u64; MEASURED],
    pub total: [u64; QUANTITIES],
    pub own: [u64; QUANTITIES],
}

impl Sums {
    /// Reads a row, whose counts were those of `before` at its last reading.
    pub fn of(row: &Row, before: &Self) -> Self {
        fn words<const N: usize>(words: &[Word; N]) -> [u64; N] {
            from_fn(|index| words[index].get())
        }
        let [recursive, only_counted] = unpair(
            &row.recursive_and_counted,
            [before.recursive, before.only_counted],
        );
        let [cut, passes] = unpair(&row.cut_and_passes, [before.cut, before.passes]);
        let excluded: [_; MEASURED] = from_fn(|index| {
            let before = [before.left_out[index], before.without_self[index]];
            unpair(&row.left_out_and_without_self[index], before)
        });
        Self {
            calls: row.calls.get(),
            only_counted,
            passes,
            recursive,
            cut,
            starts: row.starts.get(),
            hits: words(&row.hits),
            dropped: row.dropped(before.dropped),
            left_out: excluded.map(|[calls, _]| calls),
            without_self: excluded.map(|[_, calls]| calls),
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
            moved.without_self[quantity] = from.map_or(0, |from| self.without_self[from]);
            moved.total[quantity] = from.map_or(0, |from| self.total[from]);
            moved.own[quantity] = from.map_or(0, |from| self.own[from]);
        }
        moved
    }

    /// How many calls `quantity` was measured in.
    pub fn counted(&self, quantity: Quantity) -> u64 {
        self.calls.saturating_sub(self.left_out[quantity])
    }

    /// Gives every call its total as its `self`, as is right for a function that calls nothing.
    pub fn of_leaf(mut self) -> Self {
        if self.without_self != [0; MEASURED] {
            (self.own, self.without_self) = (self.total, [0; MEASURED]);
        }
        self
    }

    /// How many calls the `self` of `quantity` was measured in.
    pub fn counted_for_self(&self, quantity: Quantity) -> u64 {
        let counted = self.counted(quantity);
        counted.saturating_sub(self.without_self[quantity])
    }

    fn combine(&self, other: &Self, with: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            calls: with(self.calls, other.calls),
            only_counted: with(self.only_counted, other.only_counted),
            passes: with(self.passes, other.passes),
            recursive: with(self.recursive, other.recursive),
            cut: with(self.cut, other.cut),
            starts: with(self.starts, other.starts),
            hits: from_fn(|index| with(self.hits[index], other.hits[index])),
            dropped: from_fn(|index| with(self.dropped[index], other.dropped[index])),
            left_out: from_fn(|index| with(self.left_out[index], other.left_out[index])),
            without_self: from_fn(|index| {
                with(self.without_self[index], other.without_self[index])
            }),
            total: from_fn(|index| with(self.total[index], other.total[index])),
            own: from_fn(|index| with(self.own[index], other.own[index])),
        }
    }
}
