//! What was spent in the last ten seconds, and what that leaves for the next.

use std::collections::VecDeque;

use super::SECOND_NS;

/// The budget is kept over every stretch of this length.
pub const SPAN_NS: u64 = 10 * SECOND_NS;
const SLOTS: u64 = 100;
const SLOT_NS: u64 = SPAN_NS / SLOTS;

/// The part of the budget that may be planned for. The rest covers the time that it takes to act.
const PLANNED: f64 = 0.95;

/// A sliding sum of CPU time.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// The budget, in CPUs.
    pub budget: f64,
    /// What was spent in each slot, oldest first. The last one is not over yet.
    slots: VecDeque<f64>,
    slot: u64,
}

impl Ledger {
    /// Enters what has been spent since the last call, evenly over that time.
    pub fn spend(&mut self, now_ns: u64, spent_ns: f64) {
        let begun = (now_ns / SLOT_NS).saturating_sub(self.slot);
        self.slot += begun;
        let begun = begun.min(SLOTS) as usize;
        let length = SLOTS as usize + 1;
        self.slots.resize(length + begun, 0.0);
        self.slots.drain(..begun);
        let recent = self.slots.range_mut(length - begun.max(1)..);
        recent.for_each(|slot| *slot += spent_ns / begun.max(1) as f64);
    }

    /// All that ten seconds may cost.
    pub fn cap_ns(&self) -> f64 {
        self.budget * SPAN_NS as f64
    }

    /// By how much the last ten seconds have cost more than they may.
    pub fn overshoot_ns(&self) -> f64 {
        (self.slots.iter().sum::<f64>() - self.cap_ns()).max(0.0)
    }

    /// What can be spent at once, if spending goes on at `rate` besides. It can be negative.
    pub fn room_ns(&self, rate: f64) -> f64 {
        let rooms = self
            .left()
            .map(|(ahead_ns, left_ns)| left_ns - rate * ahead_ns);
        rooms.fold(f64::INFINITY, f64::min)
    }

    /// The highest even rate at which spending can go on.
    pub fn rate(&self) -> f64 {
        let rates = self.left().map(|(ahead_ns, left_ns)| left_ns / ahead_ns);
        rates.fold(self.budget, f64::min).max(0.0)
    }

    /// For each time ahead, what may be spent until then, as older slots leave the sum.
    fn left(&self) -> impl Iterator<Item = (f64, f64)> {
        let mut left_ns = PLANNED * self.cap_ns() - self.slots.iter().sum::<f64>();
        (1..=SLOTS).map(move |ahead| {
            let before_ns = left_ns;
            left_ns += self.slots.get(ahead as usize - 1).unwrap_or(&0.0);
            ((ahead * SLOT_NS) as f64, before_ns)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_percent() -> Ledger {
        Ledger {
            budget: 0.01,
            ..Ledger::default()
        }
    }

    #[test]
    fn the_greediest_spender_stays_within_the_budget_in_every_ten_seconds() {
        let (mut ledger, mut spent) = (one_percent(), Vec::new());
        for step in 0..3000 {
            let now_ns = step * 10_000_000;
            ledger.spend(now_ns, 0.0);
            spent.push(ledger.room_ns(0.0).max(0.0));
            ledger.spend(now_ns, spent[step as usize]);
        }
        let sums = spent.windows(1000).map(|it| it.iter().sum::<f64>());
        let most = sums.fold(0.0, f64::max);
        assert!((0.09e9..=0.1e9).contains(&most), "{most}");
    }

    #[test]
    fn a_burst_lowers_the_rate_until_it_is_ten_seconds_old() {
        let mut ledger = one_percent();
        ledger.spend(0, 65e6);
        assert!((ledger.rate() - 0.003).abs() < 1e-4, "{}", ledger.rate());
        assert!(ledger.room_ns(0.002) > 0.0 && ledger.room_ns(0.004) < 0.0);
        ledger.spend(SPAN_NS + SLOT_NS, 0.0);
        assert!(ledger.rate() > 0.009);
    }
}
