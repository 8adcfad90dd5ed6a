//! The numbers of a row, as plain values that can be added and subtracted.

use std::array::from_fn;

use fnpmu_common::{CLOCKS, DropReason, LANES, Mark, Row, Word};

use super::legend::Moves;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sums {
    pub calls: u64,
    /// Those that are passes through a region.
    pub passes: u64,
    pub recursive: u64,
    pub cut: u64,
    pub resumed: u64,
    pub marks: [u64; Mark::OWN],
    pub dropped: [u64; DropReason::ALL.len()],
    pub left_out: [u64; CLOCKS],
    pub total: [u64; LANES],
    pub own: [u64; LANES],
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
            marks: words(&row.marks),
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

    /// A lane that is new has been left out of all calls so far.
    pub fn moved(&self, moves: &Moves) -> Self {
        let mut moved = self.clone();
        for (lane, from) in moves.iter().enumerate() {
            moved.left_out[lane] = from.map_or(self.calls, |from| self.left_out[from]);
            moved.total[lane] = from.map_or(0, |from| self.total[from]);
            moved.own[lane] = from.map_or(0, |from| self.own[from]);
        }
        moved
    }

    /// The calls in which a clock was measured.
    pub fn counted(&self, lane: usize) -> u64 {
        self.calls.saturating_sub(self.left_out[lane])
    }

    fn combine(&self, other: &Self, with: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            calls: with(self.calls, other.calls),
            passes: with(self.passes, other.passes),
            recursive: with(self.recursive, other.recursive),
            cut: with(self.cut, other.cut),
            resumed: with(self.resumed, other.resumed),
            marks: from_fn(|index| with(self.marks[index], other.marks[index])),
            dropped: from_fn(|index| with(self.dropped[index], other.dropped[index])),
            left_out: from_fn(|index| with(self.left_out[index], other.left_out[index])),
            total: from_fn(|index| with(self.total[index], other.total[index])),
            own: from_fn(|index| with(self.own[index], other.own[index])),
        }
    }
}
