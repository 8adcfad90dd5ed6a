//! What the lanes of a row hold, and what the probes add to each.

use std::collections::BTreeMap;

use fnpmu_common::{CLOCKS, CPU, FIRST_EVENT, WALL};

use super::bias::Prices;
use super::ledger::Derived;
use super::sums::Sums;
use crate::model::Totals;

/// For each clock lane, the lane that held the same quantity before, if one did.
pub type Moves = [Option<usize>; CLOCKS];

#[derive(Clone, Default)]
pub struct Legend {
    /// Each event's lane and name.
    pub events: Vec<(usize, String)>,
    pub prices: [Option<Prices>; CLOCKS],
}

impl Legend {
    /// The legend of a target that counts only the events with these names.
    pub fn narrowed(&self, names: Option<&[String]>) -> Self {
        let mut legend = self.clone();
        legend
            .events
            .retain(|(_, name)| names.is_none_or(|names| names.contains(name)));
        legend
    }

    pub fn lanes(&self) -> impl Iterator<Item = usize> {
        (0..FIRST_EVENT).chain(self.events.iter().map(|(lane, _)| *lane))
    }

    /// A bit for each event's counter.
    pub fn counters(&self) -> u8 {
        let bits = self
            .events
            .iter()
            .map(|(lane, _)| 1 << (lane - FIRST_EVENT));
        bits.sum()
    }

    pub fn moves_from(&self, old: &Self) -> Moves {
        let mut moves = std::array::from_fn(|lane| (lane < FIRST_EVENT).then_some(lane));
        for (lane, name) in &self.events {
            let before = old.events.iter().find(|(_, old)| old == name);
            moves[*lane] = before.map(|(lane, _)| *lane);
        }
        moves
    }

    pub fn correct(&self, sums: &Sums, lane: usize) -> [f64; 2] {
        self.prices[lane].unwrap_or_default().correct(sums, lane)
    }

    /// Wall time, on-CPU time, and the events that have been counted.
    pub fn totals(
        &self,
        sums: &Sums,
        derived: impl Fn(usize) -> Derived,
    ) -> (Totals, Totals, BTreeMap<String, Totals>) {
        let totals = |lane: usize| derived(lane).totals(sums, lane, self.prices[lane]);
        let events = (self.events.iter())
            .filter(|(lane, _)| sums.counted(*lane) > 0)
            .map(|(lane, name)| (name.clone(), totals(*lane)));
        (totals(WALL), totals(CPU), events.collect())
    }
}
