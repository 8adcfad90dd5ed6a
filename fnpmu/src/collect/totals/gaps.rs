//! The time for which a function lacked its probes in some process, though the budget allowed them.

use std::ops::Range;

#[derive(Default)]
pub struct Gaps {
    ns: u64,
    /// When the latest gap ended.
    end_ns: u64,
}

impl Gaps {
    /// Adds the part of `gap` that comes after all earlier ones, since processes' gaps overlap.
    pub fn add(&mut self, gap: Range<u64>) {
        self.ns += gap.end.saturating_sub(gap.start.max(self.end_ns));
        self.end_ns = self.end_ns.max(gap.end);
    }

    pub fn ns(&self) -> u64 {
        self.ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_that_overlap_count_once() {
        let mut gaps = Gaps::default();
        [10..20, 15..25, 12..18, 40..41]
            .into_iter()
            .for_each(|gap| gaps.add(gap));
        assert_eq!(gaps.ns(), 16);
    }
}
